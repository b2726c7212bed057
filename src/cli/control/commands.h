/* The commands that reach running processes. Each takes the words from its name on, which end with
 * NULL, and returns the exit code. */
#pragma once

#include "cli/base/text.h"
#include "cli/base/words.h"
#include "core/base/status.h"

#include <stdlib.h>

int top_main(char **words);
int metrics_main(char **words);
int limit_main(char **words);
int trim_main(char **words);
int reload_main(char **words);
int sleep_main(char **words);
int wake_main(char **words);

#define SECOND INT64_C(1000000000)

static inline int control_complain(const char *command, const char *usage) {
    write_escaped(stderr, FOR_LINE, "cumr %s: %s\n", command, cumr_last_error());
    fputs(usage, stderr);
    return EXIT_FAILURE;
}

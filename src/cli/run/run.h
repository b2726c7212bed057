/* cumr run. It checks what it can, puts the job's terms into the environment, and becomes the
 * program. So the process id, signals, the terminal and the exit code are the program's own. */
#pragma once

#include "core/base/status.h"
#include "core/group/terms.h"
#include "hosts/run/job.h"

#include <cumr/policy.h>

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

/* Takes the words from "run" on, which end with NULL. It returns only if the program is not run. */
int run_main(char **words);

typedef struct {
    char **program;                       /* and its arguments */
    const char *policy, *trace, *backend; /* a script's path is made absolute before it is tried */
    size_t limit, share;                  /* CUMR_NO_LIMIT and RUN_WHOLE_DEVICE if there is none */
    cumr_setting settings[RUN_MOST_SETTINGS];
    size_t setting_count;
    cumr_group_terms group; /* with no name, the job stays in that of the job around it */
    bool wants_stacks, is_quiet, wants_help;
} run_options;

/* options.c. The settings are never freed. */
extern const char run_usage[];
cumr_status run_options_parse(run_options *self, char **words);

/* trial.c. Both load a back end, and so do that in a child. */
cumr_status run_choose_backend(const run_options *options, bool *is_simulated);
cumr_status run_try_policy(const run_options *options, bool is_simulated);

/* environment.c */
cumr_status run_export_job(const run_options *options, bool is_simulated);

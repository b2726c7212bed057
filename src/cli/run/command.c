#include "cli/replay/text.h"
#include "cli/run/run.h"

#include <errno.h>
#include <stdlib.h>

/* As env and timeout have them. */
enum { NOT_STARTED = 125, CANNOT_RUN = 126, NOT_FOUND = 127 };

static int complain(const char *advice) {
    write_escaped(stderr, FOR_TERMINAL, "cumr run: %s\n%s", cumr_last_error(), advice);
    return NOT_STARTED;
}

static int cannot_run(const char *name, int cause) {
    write_escaped(stderr, FOR_TERMINAL, "cumr run: cannot run %s: %s\n", name, strerror(cause));
    return cause == ENOENT ? NOT_FOUND : CANNOT_RUN;
}

static cumr_status prepare(const run_options *options, const char *path) {
    bool is_simulated;
    CUMR_TRY(run_program_check(path));
    CUMR_TRY(run_choose_backend(options, &is_simulated));
    if (options->policy) CUMR_TRY(run_try_policy(options, is_simulated));
    return run_export_job(options, is_simulated);
}

int run_main(char **words) {
    static run_options options;
    char path[PATH_MAX];
    if (run_options_parse(&options, words) != CUMR_OK) return complain(run_usage);
    if (options.wants_help) return fputs(run_usage, stdout) < 0;
    int cause = run_program_find(*options.program, path);
    if (cause) return cannot_run(*options.program, cause);
    if (prepare(&options, path) != CUMR_OK) return complain("");
    execvp(path, options.program);
    return cannot_run(*options.program, errno);
}

#include "cli/base/text.h"
#include "cli/run/run.h"
#include "hosts/run/program.h"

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

static cumr_status check_program(const char *path) {
    run_obstacle found = run_program_check(path);
    if (found.kind == RUN_OPEN) return CUMR_OK;
    return CUMR_FAIL(
        CUMR_ERROR_NOT_SUPPORTED,
        "%s %s, so cumr cannot get into it and nothing would be counted or limited. If "
        "it only starts the real program, put cumr run before that",
        *found.interpreter ? found.interpreter : path, found.cause);
}

static cumr_status locate_script(run_options *options) {
    static char path[PATH_MAX];
    struct stat file;
    if (strcmp(options->policy, RUN_PLAIN_CACHE) == 0) return CUMR_OK;
    if (stat(options->policy, &file) == 0 && S_ISFIFO(file.st_mode))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "%s is a pipe, but each process reads the policy; save it as a file",
                         options->policy);
    if (!realpath(options->policy, path))
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot open %s: %s", options->policy, strerror(errno));
    options->policy = path;
    return CUMR_OK;
}

static cumr_status prepare(run_options *options, const char *path) {
    bool is_simulated;
    CUMR_TRY(check_program(path));
    CUMR_TRY(run_choose_backend(options, &is_simulated));
    if (options->policy) {
        CUMR_TRY(locate_script(options));
        CUMR_TRY(run_try_policy(options, is_simulated));
    }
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

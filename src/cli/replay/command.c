/* Gives each policy a process of its own, one after the other. What one leaves in the driver, such
 * as the memory of a borrowed pool, would otherwise be in the figures of the next. */
#include "cli/replay/command.h"

#include "adaptors/trace_file.h"
#include "cli/replay/replay.h"
#include "core/base/background.h"
#include "core/base/status.h"
#include "core/device/backend.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ALL_SERVED = 0, NO_FIGURES = 1, SOME_FAILED = 2 };

/* A policy that prints must not spoil the figures, nor one that reads eat the log. */
static void redirect_standard_files(void) {
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (nothing >= 0) dup2(nothing, STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

static cumr_status play_in_child(const replay_options *options, size_t policy, log_source source,
                                 replay_outcome *outcome) {
    const char *name = options_policy_name(options, policy);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        cumr_trace_paths_spare_files();
        redirect_standard_files();
        cumr_error_save(&outcome->error, play_log(options, policy, source, outcome));
        outcome->is_finished = true;
        exit(EXIT_SUCCESS);
    }
    int ending;
    if (child < 0 || waitpid(child, &ending, 0) < 0)
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot run a process for %s: %s", name, strerror(errno));
    if (WIFSIGNALED(ending))
        return CUMR_FAIL(CUMR_ERROR_SCRIPT, "the replay under %s was ended by signal %d (%s)", name,
                         WTERMSIG(ending), strsignal(WTERMSIG(ending)));
    if (WEXITSTATUS(ending) || !outcome->is_finished)
        return CUMR_FAIL(CUMR_ERROR_SCRIPT, "the replay under %s exited with code %d", name,
                         WEXITSTATUS(ending));
    return cumr_error_restore(&outcome->error);
}

static cumr_status refuse_unread_setting(const replay_options *options,
                                         const replay_outcome *outcomes) {
    for (size_t setting = 0; setting < options->setting_count; setting++) {
        bool was_read = false;
        for (size_t i = 0; i < options->policy_count; i++)
            was_read |= outcomes[i].was_read[setting];
        if (!was_read)
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                             "no policy read the setting \"%.64s\" while it loaded",
                             options->settings[setting].name);
    }
    return CUMR_OK;
}

static cumr_status play_all(const replay_options *options, replay_outcome *outcomes) {
    log_source source;
    cumr_status status = files_open_log(options, &source);
    signal(SIGCHLD, SIG_DFL); /* if it was inherited as ignored, waitpid would learn nothing */
    for (size_t i = 0; i < options->policy_count && status == CUMR_OK; i++) {
        status = play_in_child(options, i, source, &outcomes[i]);
        /* So that "auto" is settled, and announced, only once. */
        if (status == CUMR_OK) status = cumr_backend_select(outcomes[i].backend);
    }
    if (source.fd >= 0) close(source.fd);
    return status;
}

static cumr_status save_report(const replay_options *options, const replay_outcome *outcomes) {
    FILE *file = fopen(options->report, "we");
    if (file) {
        write_report(file, options, outcomes);
        bool is_written = !ferror(file);
        if (fclose(file) == 0 && is_written) return CUMR_OK;
    }
    return CUMR_FAIL(CUMR_ERROR_IO, "cannot write %s: %s", options->report, strerror(errno));
}

static cumr_status replay(const replay_options *options, replay_outcome *outcomes) {
    CUMR_TRY(files_check_policies(options));
    if (options->report) CUMR_TRY(files_check_report(options));
    CUMR_TRY(play_all(options, outcomes));
    if (options_share_settings(options)) CUMR_TRY(refuse_unread_setting(options, outcomes));
    (options->wants_json ? write_json : write_summary)(stdout, options, outcomes);
    if (fflush(stdout) != 0 || ferror(stdout))
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot write the figures: %s", strerror(errno));
    return options->report ? save_report(options, outcomes) : CUMR_OK;
}

static int complain(const char *program) {
    write_escaped(stderr, FOR_TERMINAL, "%s replay: %s\n", program, cumr_last_error());
    return NO_FIGURES;
}

static int run(const char *program, const replay_options *options) {
    size_t size = options->policy_count * sizeof(replay_outcome);
    replay_outcome *outcomes =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcomes == MAP_FAILED) {
        cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY, CUMR_NO_HOST_MEMORY_TEXT);
        return complain(program);
    }
    int code = replay(options, outcomes) == CUMR_OK ? ALL_SERVED : complain(program);
    for (size_t i = 0; i < options->policy_count && code == ALL_SERVED; i++)
        if (outcomes[i].failures) code = SOME_FAILED;
    munmap(outcomes, size);
    return code;
}

int replay_main(const char *program, char **words, const char *backend) {
    replay_options options;
    int code = EXIT_SUCCESS;
    cumr_is_rehearsal = true;
    if (options_parse(&options, words, backend) != CUMR_OK) {
        code = complain(program);
        options_write_usage(stderr, program);
    } else if (options.wants_help) {
        options_write_usage(stdout, program);
    } else {
        code = run(program, &options);
    }
    options_free(&options);
    return code;
}

/* Reads the log once, plays it under each policy in turn, and writes the outcome. */
#include "cli/replay/command.h"

#include "cli/base/progress.h"
#include "cli/replay/replay.h"
#include "core/base/background.h"
#include "core/device/backend.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALL_SERVED = 0, NO_FIGURES = 1, SOME_FAILED = 2 };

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

static cumr_status play_all(replay_job *job) {
    progress_start();
    CUMR_TRY(tape_open(&job->tape));
    CUMR_TRY(log_read(&job->options.log, &job->tape));
    stripes_choose(&job->stripes, &job->tape);
    for (size_t i = 0; i < job->options.policy_count; i++) {
        CUMR_TRY(play_log(job, i));
        /* So that "auto" is settled, and announced, only once. */
        CUMR_TRY(cumr_backend_select(job->outcomes[i].backend));
        find_device_sizes(job, i);
    }
    return CUMR_OK;
}

static cumr_status save_report(const replay_job *job) {
    FILE *file = fopen(job->options.report, "we");
    if (file) {
        write_report(file, job);
        bool is_written = !ferror(file);
        if (fclose(file) == 0 && is_written) return CUMR_OK;
    }
    return CUMR_FAIL(CUMR_ERROR_IO, "cannot write %s: %s", job->options.report, strerror(errno));
}

static cumr_status replay(replay_job *job) {
    const replay_options *options = &job->options;
    CUMR_TRY(files_check_policies(options));
    if (options->report) CUMR_TRY(files_check_report(options));
    CUMR_TRY(play_all(job));
    if (options_share_settings(options)) CUMR_TRY(refuse_unread_setting(options, job->outcomes));
    (options->wants_json ? write_json : write_summary)(stdout, job);
    if (fflush(stdout) != 0 || ferror(stdout))
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot write the figures: %s", strerror(errno));
    return options->report ? save_report(job) : CUMR_OK;
}

static int complain(const char *program) {
    write_escaped(stderr, FOR_TERMINAL, "%s replay: %s\n", program, cumr_last_error());
    return NO_FIGURES;
}

static int run(const char *program, replay_job *job) {
    size_t size = job->options.policy_count * sizeof *job->outcomes;
    job->outcomes = rehearsal_share(size);
    if (!job->outcomes) return complain(program);
    int code = replay(job) == CUMR_OK ? ALL_SERVED : complain(program);
    for (size_t i = 0; i < job->options.policy_count && code == ALL_SERVED; i++)
        if (job->outcomes[i].failures) code = SOME_FAILED;
    munmap(job->outcomes, size);
    tape_close(&job->tape);
    return code;
}

int replay_main(const char *program, char **words, const char *backend) {
    replay_job job = {.tape.fd = -1};
    int code = EXIT_SUCCESS;
    cumr_is_rehearsal = true;
    if (options_parse(&job.options, words, backend) != CUMR_OK) {
        code = complain(program);
        options_write_usage(stderr, program);
    } else if (job.options.wants_help) {
        options_write_usage(stdout, program);
    } else {
        code = run(program, &job);
    }
    options_free(&job.options);
    return code;
}

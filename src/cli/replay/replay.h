/* What the parts of replay share: the request, and the outcome under each policy. */
#pragma once

#include "cli/base/text.h"
#include "cli/judge/rehearsal.h"
#include "cli/log/reader.h"
#include "cli/replay/moment.h"

typedef struct {
    log_request log;
    const char *report, *backend;
    const char **policies; /* at least one; NULL is the plain cache */
    size_t policy_count;
    cumr_setting *settings;
    size_t setting_count;
    size_t device_memory; /* 0 if it was not given */
    bool wants_json, wants_smallest, wants_help;
} replay_options;

typedef struct {
    uint64_t line, size;
    double position;
    bool is_free;
    char code[32], message[CUMR_ERROR_SIZE];
} replay_failure;

enum { MOST_SETTINGS = 4096, DEVICE_PAGE = 2 << 20 };

/* It passes between processes, so it holds no pointer. */
typedef struct {
    bool was_read[MOST_SETTINGS];
    char backend[8], device[128];
    uint64_t device_memory, streams;
    uint64_t peak_requested; /* by the requests that were served */
    uint64_t measured_reserved;
    uint64_t peak_reserved;    /* that, or more if the log does not replay on such a device */
    uint64_t smallest_device;  /* 0 if there is none, or it was not asked for */
    uint64_t failures, faults; /* the second are those that no larger device would mend */
    replay_failure first_failure;
    replay_moment moment;
    memory_curve curve;
} replay_outcome;

typedef struct {
    replay_options options;
    log_tape tape;
    memory_stripes stripes;
    replay_outcome *outcomes; /* one for each policy */
} replay_job;

static inline bool has_spilled(const replay_outcome *outcome) {
    return outcome->measured_reserved < outcome->peak_requested;
}

/* options.c. The options point into words. Free them also after a failure. */
void options_write_usage(FILE *file, const char *program);
cumr_status options_parse(replay_options *self, char **words, const char *backend);
void options_free(replay_options *self);
const char *options_policy_name(const replay_options *self, size_t policy);

/* Then a setting needs only one of the policies to read it. */
static inline bool options_share_settings(const replay_options *self) {
    return self->policy_count > 1 || !self->policies[0];
}

/* files.c */
bool files_is_pipe(const char *policy);
cumr_status files_check_policies(const replay_options *options);
cumr_status files_check_report(const replay_options *options);

/* play.c. The first fills in the policy's outcome. The second only says whether every request is
 * served on a simulated device of that size. */
cumr_status play_log(const replay_job *job, size_t policy);
bool play_fits(const replay_job *job, size_t policy, uint64_t device_memory);

/* sizing.c. It follows the policy's replay, and sets the peak and the smallest device. */
void find_device_sizes(const replay_job *job, size_t policy);

/* summary.c, json.c and report.c */
void write_summary(FILE *file, const replay_job *job);
void write_json(FILE *file, const replay_job *job);
void write_report(FILE *file, const replay_job *job);

/* sentences.c, which the summary and the report share. Each goes between before and after. */
typedef struct {
    FILE *file;
    text_target target;
    const char *before, *after;
} sentence_writer;

void say_overview(const sentence_writer *to, const replay_job *job);
void say_sizes(const sentence_writer *to, const replay_job *job, size_t policy);
void say_failure(const sentence_writer *to, const replay_job *job, size_t policy);
void say_request(const sentence_writer *to, const log_tape *tape, const replay_moment *moment);
void say_verdict(const sentence_writer *to, const log_tape *tape, const replay_moment *moment);

/* The innermost frame, and the next two of the program's own. */
void write_place(FILE *file, text_target target, const char *stack);

/* chart.c. SVG elements; the first has room for most_bytes. */
void write_chart(FILE *file, const log_tape *tape, const replay_outcome *outcome,
                 uint64_t most_bytes);
void write_address_map(FILE *file, const address_map *map);

/* What the parts of replay share: the request, and the outcome under each policy. */
#pragma once

#include "cli/replay/curve.h"
#include "cli/replay/input.h"
#include "cli/replay/peak.h"
#include "cli/replay/text.h"
#include "core/base/status.h"

#include <cumr/policy.h>

typedef struct {
    const char *log, *report, *backend;
    const char **policies; /* at least one; NULL is the plain cache */
    size_t policy_count;
    cumr_setting *settings;
    size_t setting_count;
    size_t device_memory; /* 0 if it was not given */
    bool wants_json, wants_help;
} replay_options;

/* The same under every policy. */
typedef struct {
    uint64_t rows, allocations, frees, logged_failures, unmatched_frees, never_freed;
    uint64_t streams, peak_requested, cut_line;
    uint64_t doubtful_line; /* the last, if the file ends in the size that it allocates */
} log_figures;

typedef struct {
    uint64_t line, elapsed, size;
    bool is_free;
    cumr_saved_error error;
} replay_failure;

enum { MOST_SETTINGS = 4096 };

/* It passes between processes, so it holds no pointer. */
typedef struct {
    bool is_finished;
    cumr_saved_error error; /* why there are no figures */
    bool was_read[MOST_SETTINGS];
    char backend[8], device[128];
    uint64_t device_memory;
    log_figures log;
    uint64_t peak_reserved, failures;
    replay_failure first_failure;
    peak_contents peak; /* of the requests that were served */
    uint64_t peak_elapsed;
    bool has_times;
    memory_curve by_time, by_line;
} replay_outcome;

static inline bool has_spilled(const replay_outcome *outcome) {
    return outcome->peak_reserved < outcome->peak.bytes;
}

/* options.c. The options point into words. Free them also after a failure. */
void options_write_usage(FILE *file, const char *program);
cumr_status options_parse(replay_options *self, char **words, const char *backend);
void options_free(replay_options *self);
const char *options_log_name(const replay_options *self);
const char *options_policy_name(const replay_options *self, size_t policy);

/* Then a setting needs only one of the policies to read it. */
static inline bool options_share_settings(const replay_options *self) {
    return self->policy_count > 1 || !self->policies[0];
}

/* sparing.c. For the option prepare: what a script writes changes no file that exists. */
void spare_files(struct lua_State *L, void *unused);

/* files.c. The source's descriptor is the caller's to close, unless it is negative. */
cumr_status files_open_log(const replay_options *options, log_source *source);
cumr_status files_check_policies(const replay_options *options);
cumr_status files_check_report(const replay_options *options);

/* play.c. It loads the back end, so it has a process to itself. outcome starts as zeros. */
cumr_status play_log(const replay_options *options, size_t policy, log_source source,
                     replay_outcome *outcome);

/* summary.c, json.c and report.c. There is an outcome for each policy. */
void write_summary(FILE *file, const replay_options *options, const replay_outcome *outcomes);
void write_json(FILE *file, const replay_options *options, const replay_outcome *outcomes);
void write_report(FILE *file, const replay_options *options, const replay_outcome *outcomes);

/* Sentences of the summary that the report has too. A remark goes between before and after. */
void write_overview(FILE *file, text_target target, const replay_outcome *outcome);
void write_remarks(FILE *file, const log_figures *log, const char *before, const char *after);
void write_spill(FILE *file, const replay_outcome *outcome);
void write_failure(FILE *file, text_target target, const replay_failure *failure);

/* chart.c. An SVG element whose scale has room for most_bytes. */
void write_chart(FILE *file, const replay_outcome *outcome, uint64_t most_bytes);

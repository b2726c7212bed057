/* The figures as text for people. */
#include "cli/replay/replay.h"

#include <inttypes.h>

void write_overview(FILE *file, text_target target, const replay_outcome *outcome) {
    const log_figures *log = &outcome->log;
    write_escaped(file, target,
                  "%s row%s on %s stream%s, asking for %s at the peak. Device: %s, %s.",
                  format_count(log->rows).text, plural(log->rows), format_count(log->streams).text,
                  plural(log->streams), format_bytes(log->peak_requested).text, outcome->device,
                  format_bytes(outcome->device_memory).text);
}

void write_remarks(FILE *file, const log_figures *log, const char *before, const char *after) {
    if (log->unmatched_frees)
        fprintf(file, "%sSkipped %s free%s with no allocation, as in a log begun mid-run.%s",
                before, format_count(log->unmatched_frees).text, plural(log->unmatched_frees),
                after);
    if (log->logged_failures)
        fprintf(file, "%sSkipped %s allocation%s that failed in the job itself.%s", before,
                format_count(log->logged_failures).text, plural(log->logged_failures), after);
    if (log->cut_line)
        fprintf(file, "%sThe log is cut at line %" PRIu64 ", which was skipped.%s", before,
                log->cut_line, after);
    if (log->doubtful_line)
        fprintf(file,
                "%sLine %" PRIu64 " has no newline, so its size may be cut. It was replayed.%s",
                before, log->doubtful_line, after);
}

void write_spill(FILE *file, const replay_outcome *outcome) {
    fprintf(file,
            "at least %s of the peak was not in the device's memory, as when a policy spills to "
            "managed or host memory.",
            format_bytes(outcome->peak.bytes - outcome->peak_reserved).text);
}

void write_failure(FILE *file, text_target target, const replay_failure *failure) {
    fprintf(file, "at line %" PRIu64 ", %s %s: ", failure->line,
            failure->is_free ? "freeing" : "allocating", format_bytes(failure->size).text);
    write_escaped(file, target, "%s", failure->error.text);
}

void write_summary(FILE *file, const replay_options *options, const replay_outcome *outcomes) {
    static const char columns[] = "%14s  %13s  %6s  %8s  ";
    write_escaped(file, FOR_TERMINAL, "%s\n", options_log_name(options));
    write_overview(file, FOR_TERMINAL, outcomes);
    fputc('\n', file);
    write_remarks(file, &outcomes->log, "", "\n");
    fputc('\n', file);
    fprintf(file, columns, "peak requested", "peak reserved", "ratio", "failures");
    fputs("policy\n", file);
    for (size_t i = 0; i < options->policy_count; i++) {
        const replay_outcome *outcome = &outcomes[i];
        fprintf(file, columns, format_bytes(outcome->peak.bytes).text,
                format_bytes(outcome->peak_reserved).text,
                format_ratio(outcome->peak_reserved, outcome->peak.bytes).text,
                format_count(outcome->failures).text);
        write_escaped(file, FOR_TERMINAL, "%s\n", options_policy_name(options, i));
    }
    for (size_t i = 0; i < options->policy_count; i++) {
        const char *name = options_policy_name(options, i);
        if (has_spilled(&outcomes[i])) {
            write_escaped(file, FOR_TERMINAL, "\n%s: ", name);
            write_spill(file, &outcomes[i]);
            fputc('\n', file);
        }
        if (!outcomes[i].failures) continue;
        write_escaped(file, FOR_TERMINAL, "\n%s: first failure ", name);
        write_failure(file, FOR_TERMINAL, &outcomes[i].first_failure);
        fputc('\n', file);
    }
}

/* The figures as JSON. Programs rely on the keys: add to them, and never change one. */
#include "cli/replay/json_writer.h"
#include "cli/replay/replay.h"

static void put_log(json_writer *self, const char *name, const log_figures *log) {
    json_open(self, "log", '{');
    json_put_text(self, "name", name);
    json_put_number(self, "rows", log->rows);
    json_put_number(self, "allocations", log->allocations);
    json_put_number(self, "frees", log->frees);
    json_put_number(self, "logged_failures", log->logged_failures);
    json_put_number(self, "unmatched_frees", log->unmatched_frees);
    json_put_number(self, "never_freed", log->never_freed);
    json_put_number(self, "streams", log->streams);
    json_put_number(self, "peak_requested_bytes", log->peak_requested);
    if (log->cut_line) json_put_number(self, "cut_line", log->cut_line);
    else json_put_null(self, "cut_line");
    json_close(self, '}');
}

static void put_failure(json_writer *self, const char *key, const replay_failure *failure) {
    json_open(self, key, '{');
    json_put_number(self, "line", failure->line);
    json_put_text(self, "action", failure->is_free ? "free" : "allocate");
    json_put_number(self, "size_bytes", failure->size);
    json_put_text(self, "code", cumr_status_name(failure->error.status));
    json_put_text(self, "message", failure->error.text);
    json_close(self, '}');
}

static void put_policy(json_writer *self, const char *name, const replay_outcome *outcome) {
    json_open(self, NULL, '{');
    json_put_text(self, "name", name);
    json_put_number(self, "peak_requested_bytes", outcome->peak.bytes);
    json_put_number(self, "peak_reserved_bytes", outcome->peak_reserved);
    json_put_number(self, "failures", outcome->failures);
    if (outcome->failures) put_failure(self, "first_failure", &outcome->first_failure);
    else json_put_null(self, "first_failure");
    json_close(self, '}');
}

void write_json(FILE *file, const replay_options *options, const replay_outcome *outcomes) {
    json_writer self = {.file = file};
    json_open(&self, NULL, '{');
    put_log(&self, options->log, &outcomes->log);
    json_open(&self, "device", '{');
    json_put_text(&self, "backend", outcomes->backend);
    json_put_text(&self, "name", outcomes->device);
    json_put_number(&self, "memory_bytes", outcomes->device_memory);
    json_close(&self, '}');
    json_open(&self, "policies", '[');
    for (size_t i = 0; i < options->policy_count; i++)
        put_policy(&self, options_policy_name(options, i), &outcomes[i]);
    json_close(&self, ']');
    json_close(&self, '}');
    fputc('\n', file);
}

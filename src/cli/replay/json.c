/* The figures as JSON. Programs rely on the keys: add to them, and never change one. */
#include "cli/replay/replay.h"

#include <inttypes.h>

typedef struct {
    FILE *file;
    int depth;
    bool has_member; /* in the innermost object or array */
} json_writer;

/* key is NULL in an array. */
static void begin_member(json_writer *self, const char *key) {
    fprintf(self->file, "%s\n%*s", self->has_member ? "," : "", 2 * self->depth, "");
    if (key) fprintf(self->file, "\"%s\": ", key);
    self->has_member = true;
}

static void open_group(json_writer *self, const char *key, char bracket) {
    if (self->depth) begin_member(self, key);
    fputc(bracket, self->file);
    self->depth++;
    self->has_member = false;
}

static void close_group(json_writer *self, char bracket) {
    fprintf(self->file, "\n%*s%c", 2 * --self->depth, "", bracket);
    self->has_member = true;
}

static void put_null(json_writer *self, const char *key) {
    begin_member(self, key);
    fputs("null", self->file);
}

static void put_number(json_writer *self, const char *key, uint64_t value) {
    begin_member(self, key);
    fprintf(self->file, "%" PRIu64, value);
}

static void put_text(json_writer *self, const char *key, const char *text) {
    begin_member(self, key);
    write_escaped(self->file, FOR_JSON, "\"%s\"", text);
}

static void put_log(json_writer *self, const char *name, const log_figures *log) {
    open_group(self, "log", '{');
    put_text(self, "name", name);
    put_number(self, "rows", log->rows);
    put_number(self, "allocations", log->allocations);
    put_number(self, "frees", log->frees);
    put_number(self, "logged_failures", log->logged_failures);
    put_number(self, "unmatched_frees", log->unmatched_frees);
    put_number(self, "never_freed", log->never_freed);
    put_number(self, "streams", log->streams);
    put_number(self, "peak_requested_bytes", log->peak_requested);
    if (log->cut_line) put_number(self, "cut_line", log->cut_line);
    else put_null(self, "cut_line");
    close_group(self, '}');
}

static void put_failure(json_writer *self, const char *key, const replay_failure *failure) {
    open_group(self, key, '{');
    put_number(self, "line", failure->line);
    put_text(self, "action", failure->is_free ? "free" : "allocate");
    put_number(self, "size_bytes", failure->size);
    put_text(self, "code", cumr_status_name(failure->error.status));
    put_text(self, "message", failure->error.text);
    close_group(self, '}');
}

static void put_policy(json_writer *self, const char *name, const replay_outcome *outcome) {
    open_group(self, NULL, '{');
    put_text(self, "name", name);
    put_number(self, "peak_requested_bytes", outcome->peak.bytes);
    put_number(self, "peak_reserved_bytes", outcome->peak_reserved);
    put_number(self, "failures", outcome->failures);
    if (outcome->failures) put_failure(self, "first_failure", &outcome->first_failure);
    else put_null(self, "first_failure");
    close_group(self, '}');
}

void write_json(FILE *file, const replay_options *options, const replay_outcome *outcomes) {
    json_writer self = {.file = file};
    open_group(&self, NULL, '{');
    put_log(&self, options->log, &outcomes->log);
    open_group(&self, "device", '{');
    put_text(&self, "backend", outcomes->backend);
    put_text(&self, "name", outcomes->device);
    put_number(&self, "memory_bytes", outcomes->device_memory);
    close_group(&self, '}');
    open_group(&self, "policies", '[');
    for (size_t i = 0; i < options->policy_count; i++)
        put_policy(&self, options_policy_name(options, i), &outcomes[i]);
    close_group(&self, ']');
    close_group(&self, '}');
    fputc('\n', file);
}

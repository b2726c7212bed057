/* The figures as JSON. Programs rely on the keys: add to them, and never change one. */
#include "cli/base/json_writer.h"
#include "cli/replay/replay.h"

static void put_unless_0(json_writer *self, const char *key, uint64_t number) {
    if (number) json_put_number(self, key, number);
    else json_put_null(self, key);
}

static void put_flag(json_writer *self, const char *key, bool value) {
    json_begin_member(self, key);
    fputs(value ? "true" : "false", self->file);
}

static void put_log(json_writer *self, const replay_job *job) {
    const log_figures *log = &job->tape.figures;
    json_open(self, "log", '{');
    json_put_text(self, "name", job->options.log.path);
    json_put_number(self, "rows", log->rows);
    json_put_number(self, "allocations", log->allocations);
    json_put_number(self, "frees", log->frees);
    json_put_number(self, "logged_failures", log->logged_failures);
    json_put_number(self, "absurd_failures", log->absurd_failures);
    json_put_number(self, "unmatched_frees", log->unmatched_frees);
    json_put_number(self, "inferred_frees", log->inferred_frees);
    json_put_number(self, "never_freed", log->never_freed);
    json_put_number(self, "streams", job->outcomes->streams);
    json_put_number(self, "peak_requested_bytes", log->peak_requested);
    put_unless_0(self, "cut_line", log->cut_line);
    put_flag(self, "is_last_state", log->is_last_state);
    json_close(self, '}');
}

static void put_failure(json_writer *self, const char *key, const replay_failure *failure) {
    json_open(self, key, '{');
    json_put_number(self, "line", failure->line);
    json_put_text(self, "action", failure->is_free ? "free" : "allocate");
    json_put_number(self, "size_bytes", failure->size);
    json_put_text(self, "code", failure->code);
    json_put_text(self, "message", failure->message);
    json_close(self, '}');
}

static void put_stack(json_writer *self, const char *stack) {
    json_open(self, "stack", '[');
    for (char frame[CUMR_LONGEST_FRAME]; stack_next_frame(&stack, frame);)
        json_put_text(self, NULL, frame);
    json_close(self, ']');
}

static void put_origin(json_writer *self, const log_tape *tape, uint32_t tag, uint32_t stack) {
    json_put_text(self, "tag", names_text(&tape->tags, tag));
    put_stack(self, names_text(&tape->stacks, stack));
}

static void put_memory(json_writer *self, const char *key, const log_tape *tape,
                       const replay_moment *moment, const cumr_memory_state *memory) {
    tag_text tag = moment_limit_tag(moment, tape, memory);
    if (!memory) {
        json_put_null(self, key);
        return;
    }
    json_open(self, key, '{');
    json_put_text(self, "limit", cumr_limit_name(memory->limit));
    json_put_text(self, "limit_tag", *tag.text ? tag.text : NULL);
    json_put_number(self, "room_bytes", memory->room);
    json_put_number(self, "reserved_bytes", memory->reserved);
    json_put_number(self, "live_bytes", memory->live);
    json_put_number(self, "cached_bytes", cumr_memory_cached(memory));
    json_put_number(self, "pending_bytes", memory->pending);
    json_put_number(self, "graph_bytes", memory->graphs);
    json_close(self, '}');
}

static void put_holders(json_writer *self, const holder_list *list, const name_table *names,
                        bool is_by_stack) {
    json_open(self, is_by_stack ? "by_stack" : "by_tag", '[');
    for (const holder *at = list->largest; at < list->largest + MOST_HOLDERS && at->bytes; at++) {
        json_open(self, NULL, '{');
        if (is_by_stack) put_stack(self, names_text(names, at->name));
        else json_put_text(self, "tag", names_text(names, at->name));
        json_put_number(self, "bytes", at->bytes);
        json_put_number(self, "blocks", at->blocks);
        json_close(self, '}');
    }
    json_close(self, ']');
}

static void put_explanation(json_writer *self, const log_tape *tape, const replay_moment *moment) {
    static const char *const verdicts[] = {"unknown", "real_need", "fragmentation", "leak",
                                           "policy"};
    json_open(self, "explanation", '{');
    json_put_number(self, "line", moment->row.line);
    json_put_number(self, "size_bytes", moment->row.size);
    put_origin(self, tape, moment->row.tag, moment->row.stack);
    put_flag(self, "failed_in_job", moment->failed_in_job);
    put_flag(self, "failed_in_replay", moment->failed_in_replay);
    json_put_number(self, "live_bytes", moment->live_bytes);
    put_memory(self, "job_memory", tape, moment, tape_memory_at(tape, &moment->row));
    put_memory(self, "replay_memory", tape, moment,
               moment->failed_in_replay ? &moment->memory : NULL);
    put_holders(self, &moment->by_tag, &tape->tags, false);
    put_holders(self, &moment->by_stack, &tape->stacks, true);
    json_open(self, "growth", '[');
    for (const growth *at = moment->growing; at < moment->growing + MOST_GROWING && at->bytes;
         at++) {
        json_open(self, NULL, '{');
        put_origin(self, tape, at->tag, at->stack);
        json_put_number(self, "bytes", at->bytes);
        json_put_number(self, "blocks", at->blocks);
        put_unless_0(self, "example_line", at->example_line);
        json_close(self, '}');
    }
    json_close(self, ']');
    json_put_text(self, "verdict", verdicts[moment->verdict]);
    json_close(self, '}');
}

static void put_policy(json_writer *self, const replay_job *job, size_t policy) {
    const replay_outcome *outcome = &job->outcomes[policy];
    json_open(self, NULL, '{');
    json_put_text(self, "name", options_policy_name(&job->options, policy));
    json_put_number(self, "peak_requested_bytes", outcome->peak_requested);
    json_put_number(self, "peak_reserved_bytes", outcome->peak_reserved);
    json_put_number(self, "measured_reserved_bytes", outcome->measured_reserved);
    put_unless_0(self, "smallest_device_bytes", outcome->smallest_device);
    json_put_number(self, "failures", outcome->failures);
    if (outcome->failures) put_failure(self, "first_failure", &outcome->first_failure);
    else json_put_null(self, "first_failure");
    if (moment_is_failure(&outcome->moment)) put_explanation(self, &job->tape, &outcome->moment);
    else json_put_null(self, "explanation");
    json_close(self, '}');
}

void write_json(FILE *file, const replay_job *job) {
    json_writer self = {.file = file};
    json_open(&self, NULL, '{');
    put_log(&self, job);
    json_open(&self, "device", '{');
    json_put_text(&self, "backend", job->outcomes->backend);
    json_put_text(&self, "name", job->outcomes->device);
    json_put_number(&self, "memory_bytes", job->outcomes->device_memory);
    json_close(&self, '}');
    json_open(&self, "policies", '[');
    for (size_t i = 0; i < job->options.policy_count; i++) put_policy(&self, job, i);
    json_close(&self, ']');
    json_close(&self, '}');
    fputc('\n', file);
}

/* One pass over a log, under one policy, in a process of its own. */
#include "cli/base/progress.h"
#include "cli/replay/replay.h"
#include "core/allocation/failure.h"
#include "core/device/backend.h"
#include "policy/compile.h"

#include <string.h>

typedef struct {
    const replay_job *job;
    size_t index;
    uint64_t device_memory;
    replay_outcome *outcome; /* NULL in a pass that only looks for a failure */
    cumr_policy *policy;
    cumr_resource *mr;
    memory_gauge gauge;
    stream_set streams;
    played_block *blocks; /* by slot */
    uint64_t served_bytes;
    bool is_moment_final;
    uint32_t tags[MOST_NAMES + 1]; /* cumr's number for each of the log's, plus one */
    tape_cursor cursor;
} player;

static void note_failure(player *self, const tape_row *row, const char *code, bool is_fault) {
    replay_failure *first = &self->outcome->first_failure;
    self->outcome->faults += is_fault;
    if (self->outcome->failures++) return;
    *first = (replay_failure){row->line, row->size, curve_position(&self->job->tape, row),
                              .is_free = row->action == LOG_FREE};
    snprintf(first->code, sizeof first->code, "%s", code);
    snprintf(first->message, sizeof first->message, "%s", cumr_last_error());
}

/* A text that can be no tag, as from a column of someone's notes, stands for none. One that finds
 * no room stands for the nearest above it, which the policy's limits are among. */
static cumr_tag_id tag_for(player *self, uint32_t name) {
    if (name && !self->tags[name]) {
        const char *text = names_text(&self->job->tape.tags, name);
        cumr_tag_id tag;
        if (cumr_tag_intern(text, &tag) != CUMR_OK) cumr_tag_find_nearest(text, &tag, &(bool){0});
        self->tags[name] = 1U + tag;
    }
    return name ? (cumr_tag_id)(self->tags[name] - 1) : CUMR_NO_TAG;
}

static CUstream handle_of(const replay_stream *stream) {
    return cumr_stream_handle(stream->owned);
}

static void examine(player *self, const tape_row *row, const replay_stream *stream) {
    replay_moment *moment = &self->outcome->moment;
    cumr_order order = {cumr_bind_token(handle_of(stream)), NULL, self->mr->context};
    cumr_shortage request = {.size = row->size, .tag = tag_for(self, row->tag), .order = &order};
    cumr_memory_state *memory = &moment->memory;
    cumr_examine_failure(self->mr, REPLAY_DEVICE, &request, memory);
    memory->live =
        cumr_min(memory->live, self->served_bytes); /* the rest is in the script's lists */
}

static cumr_status capture(player *self, const tape_row *row, bool in_job, bool in_replay) {
    const replay_job *job = self->job;
    replay_moment *moment = &self->outcome->moment;
    *moment = (replay_moment){*row, in_job, in_replay, .live_bytes = self->served_bytes};
    played_block *live = calloc(job->tape.slot_count + 1, sizeof *live);
    if (!live) return CUMR_NO_HOST_MEMORY();
    size_t count = 0;
    for (uint32_t slot = 0; slot < job->tape.slot_count; slot++)
        if (self->blocks[slot].place.ptr) live[count++] = self->blocks[slot];
    cumr_status status =
        moment_describe(moment, live, count, job->options.report ? &job->stripes : NULL);
    free(live);
    return status;
}

/* The moment is the first failure that the job did not get over, or else its last logged one. */
static cumr_status consider(player *self, const tape_row *row, const played_block *block,
                            bool is_short) {
    const log_tape *tape = &self->job->tape;
    bool is_logged = row->action == LOG_ALLOCATE_FAILURE;
    if (self->is_moment_final || !(is_logged ? row->line == tape->failure_line : is_short))
        return CUMR_OK;
    self->is_moment_final = !is_logged;
    CUMR_TRY(capture(self, row, is_logged, is_short));
    if (is_short) examine(self, row, block->stream);
    return CUMR_OK;
}

static cumr_status account(player *self, const tape_row *row, uint32_t tag, uint64_t change) {
    replay_outcome *outcome = self->outcome;
    CUMR_TRY(gauge_after_call(&self->gauge));
    self->served_bytes += change;
    outcome->peak_requested = cumr_max(outcome->peak_requested, self->served_bytes);
    outcome->measured_reserved = cumr_max(outcome->measured_reserved, self->gauge.reserved);
    if (self->job->options.report)
        curve_add(&outcome->curve, curve_position(&self->job->tape, row),
                  self->job->stripes.of_tag[tag], change, self->gauge.reserved);
    return CUMR_OK;
}

static cumr_status allocate(player *self, const tape_row *row) {
    played_block *block = &self->blocks[row->slot];
    void *ptr;
    *block = (played_block){{.size = row->size}, row->line, row->tag, row->stack, NULL};
    CUMR_TRY(streams_take(&self->streams, row->stream, &block->stream));
    cumr_thread_state.tag = tag_for(self, row->tag);
    cumr_status status = cumr_allocate(self->mr, row->size, handle_of(block->stream), &ptr);
    cumr_thread_state.tag = CUMR_NO_TAG;
    if (!self->outcome) {
        block->place.ptr = (uintptr_t)ptr;
        return status;
    }
    bool is_short = status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_ERROR_REFUSED;
    if (status != CUMR_OK) note_failure(self, row, cumr_status_name(status), false);
    CUMR_TRY(consider(self, row, block, is_short));
    block->place.ptr = (uintptr_t)ptr;
    const char *fault =
        ptr ? judge_allocation(&block->place, handle_of(block->stream), row->line, 0) : NULL;
    if (fault) note_failure(self, row, fault, true);
    CUMR_TRY(account(self, row, row->tag, ptr ? row->size : 0));
    if (row->line == self->job->tape.peak_line && !self->outcome->moment.row.line)
        CUMR_TRY(capture(self, row, false, false));
    return CUMR_OK;
}

static cumr_status deallocate(player *self, const tape_row *row, played_block *block,
                              CUstream stream) {
    void *ptr = (void *)block->place.ptr;
    const char *fault = self->outcome ? judge_release(&block->place, stream, row->line, 0) : NULL;
    if (fault) note_failure(self, row, fault, true);
    block->place.ptr = 0;
    cumr_status status = cumr_deallocate_on(self->mr, ptr, stream);
    if (!self->outcome) return status;
    if (status != CUMR_OK) note_failure(self, row, cumr_status_name(status), true);
    return account(self, row, block->tag, -row->size);
}

static cumr_status release(player *self, const tape_row *row) {
    played_block *block = &self->blocks[row->slot];
    replay_stream *stream;
    CUMR_TRY(streams_take(&self->streams, row->stream, &stream));
    cumr_status status =
        block->place.ptr ? deallocate(self, row, block, handle_of(stream)) : CUMR_OK;
    streams_let_go(&self->streams, block->stream);
    streams_let_go(&self->streams, stream);
    return status;
}

/* A request that failed in the job is freed at once, unless the log ends with it. */
static cumr_status play_row(player *self, const tape_row *row) {
    if (row->action == LOG_UNMATCHED_FREE || tape_row_is_absurd(row)) return CUMR_OK;
    if (row->action != LOG_FREE) CUMR_TRY(allocate(self, row));
    if (row->action == LOG_ALLOCATE ||
        (row->action != LOG_FREE && row->line == self->job->tape.last_line))
        return CUMR_OK;
    return release(self, row);
}

static cumr_status play_rows(player *self) {
    const replay_options *options = &self->job->options;
    char doing[96] = "replaying: ";
    if (options->policy_count > 1)
        snprintf(doing, sizeof doing, "replaying: policy %zu of %zu, ", self->index + 1,
                 options->policy_count);
    for (const tape_row *row;;) {
        CUMR_TRY(tape_next(&self->cursor, &row));
        if (!row) return CUMR_OK;
        CUMR_TRY(play_row(self, row));
        uint64_t done = self->cursor.position;
        if (done % ROWS_BETWEEN_UPDATES == 0 && self->outcome)
            progress_update(doing, done, done, self->job->tape.count);
    }
}

static cumr_status open_device(player *self) {
    replay_outcome *outcome = self->outcome;
    const char *backend, *device;
    cumr_sim_options options = {.struct_size = sizeof options, .memory = self->device_memory};
    if (!outcome) CUMR_TRY(cumr_backend_select("sim"));
    if (self->device_memory) CUMR_TRY(cumr_sim_configure(&options));
    if (!outcome) return CUMR_OK;
    CUMR_TRY(cumr_device_name(REPLAY_DEVICE, &device));
    CUMR_TRY(cumr_backend_name(&backend));
    judge_start("line");
    self->gauge.is_costly = strcmp(backend, "cuda") == 0;
    CUMR_TRY(gauge_discount(&self->gauge));
    snprintf(outcome->backend, sizeof outcome->backend, "%s", backend);
    snprintf(outcome->device, sizeof outcome->device, "%s", device);
    outcome->device_memory = self->gauge.total;
    return CUMR_OK;
}

static cumr_status open_policy(player *self) {
    const replay_options *options = &self->job->options;
    const char *path = options->policies[self->index];
    bool *was_read = self->job->outcomes[self->index].was_read;
    cumr_policy_options given = {.struct_size = sizeof given,
                                 .settings = options->settings,
                                 .setting_count = options->setting_count,
                                 .prepare = spare_files};
    if (!path) return cumr_caching_memory_resource_create(REPLAY_DEVICE, NULL, &self->mr);
    CUMR_TRY(cumr_policy_load_among_others(
        path, &given, options_share_settings(options) ? was_read : NULL, &self->policy));
    return cumr_policy_resource(self->policy, REPLAY_DEVICE, &self->mr);
}

static cumr_status play(player *self) {
    replay_outcome *outcome = self->outcome;
    const log_tape *tape = self->cursor.tape = &self->job->tape;
    self->blocks = calloc(tape->slot_count + 1, sizeof *self->blocks);
    if (!self->blocks) return CUMR_NO_HOST_MEMORY();
    CUMR_TRY(open_device(self));
    CUMR_TRY(open_policy(self));
    if (!outcome) return play_rows(self);
    CUMR_TRY(gauge_read(&self->gauge));
    outcome->measured_reserved = self->gauge.reserved;
    CUMR_TRY(play_rows(self));
    outcome->streams = self->streams.opened;
    return moment_is_failure(&outcome->moment) ? moment_judge(&outcome->moment, tape) : CUMR_OK;
}

/* The policy ends first, so that it sees what the job left live, as at the job's exit. */
static void end_player(player *self) {
    if (self->outcome) progress_erase();
    judge_end();
    cumr_policy_close(self->policy);
    for (uint32_t slot = 0; self->blocks && slot < self->job->tape.slot_count; slot++)
        if (self->blocks[slot].place.ptr)
            cumr_deallocate(self->mr, (void *)self->blocks[slot].place.ptr);
    cumr_resource_release(self->mr);
    streams_end(&self->streams);
    free(self->blocks);
}

static cumr_status play_to_end(void *user) {
    player *self = user;
    streams_start(&self->streams, &self->job->tape, self->outcome ? &self->gauge : NULL);
    return CUMR_CLEAN_UP(play(self), end_player(self));
}

static cumr_status play_apart(const replay_job *job, size_t policy, uint64_t device_memory,
                              replay_outcome *outcome) {
    char what[CUMR_ERROR_SIZE / 2];
    player *self = calloc(1, sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    self->job = job;
    self->index = policy;
    self->device_memory = device_memory;
    self->outcome = outcome;
    snprintf(what, sizeof what, "the replay under %s", options_policy_name(&job->options, policy));
    cumr_status status = rehearse(what, !outcome, play_to_end, self);
    free(self);
    return status;
}

cumr_status play_log(const replay_job *job, size_t policy) {
    return play_apart(job, policy, job->options.device_memory, &job->outcomes[policy]);
}

bool play_fits(const replay_job *job, size_t policy, uint64_t device_memory) {
    return play_apart(job, policy, device_memory, NULL) == CUMR_OK;
}

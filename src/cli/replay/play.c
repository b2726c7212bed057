/* One pass over a log, under one policy. */
#include "cli/replay/clock.h"
#include "cli/replay/progress.h"
#include "cli/replay/replay.h"
#include "core/base/status.h"
#include "policy/compile.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS_BETWEEN_UPDATES = 64 };

typedef struct {
    uint64_t pointer; /* the log's */
    uint64_t size, line;
    void *ptr; /* NULL if the allocation failed */
    replay_stream *stream;
} live_block;

/* Allocations of no bytes may share a pointer, with each other and with a live block. */
typedef struct {
    uint64_t pointer, count;
} empty_blocks;

typedef struct {
    replay_outcome *outcome;
    cumr_policy *policy;
    cumr_resource *mr;
    memory_gauge gauge;
    stream_set streams;
    record_table blocks, empties;
    log_clock clock;
    uint64_t asked_bytes, served_bytes;
    log_input input;
    log_reader reader;
} player;

static void note_failure(player *self, const log_row *row, uint64_t size, cumr_status status) {
    if (self->outcome->failures++) return;
    replay_failure *first = &self->outcome->first_failure;
    first->line = row->line;
    first->elapsed = self->clock.elapsed;
    first->size = size;
    first->is_free = row->action == LOG_FREE;
    cumr_error_save(&first->error, status);
}

static cumr_status add_empty(player *self, uint64_t pointer) {
    if (!pointer) return CUMR_OK;
    empty_blocks *empty = table_find(&self->empties, pointer);
    if (!empty) empty = table_add(&self->empties, pointer);
    if (!empty) return CUMR_NO_HOST_MEMORY();
    empty->count++;
    return CUMR_OK;
}

static bool remove_empty(player *self, uint64_t pointer) {
    empty_blocks *empty = table_find(&self->empties, pointer);
    if (empty && !--empty->count) table_remove(&self->empties, empty);
    return empty != NULL;
}

static cumr_status play_allocation(player *self, const log_row *row) {
    replay_outcome *outcome = self->outcome;
    outcome->log.allocations++;
    if (row->size_may_be_cut) outcome->log.doubtful_line = row->line;
    if (!row->size) return add_empty(self, row->pointer);
    live_block *block = table_find(&self->blocks, row->pointer);
    if (block)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "0x%" PRIx64 " is allocated again, with no free since line %" PRIu64,
                         row->pointer, block->line);
    if (row->size > CUMR_MAX_SIZE - self->asked_bytes)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the live blocks add up to 8 EiB or more");
    block = table_add(&self->blocks, row->pointer);
    if (!block) return CUMR_NO_HOST_MEMORY();
    block->size = row->size;
    block->line = row->line;
    CUMR_TRY(streams_take(&self->streams, row, &block->stream));
    self->asked_bytes += row->size;
    if (self->asked_bytes > outcome->log.peak_requested)
        outcome->log.peak_requested = self->asked_bytes;

    gauge_before_call(&self->gauge);
    cumr_status status =
        cumr_allocate(self->mr, row->size, cumr_stream_handle(block->stream->owned), &block->ptr);
    if (status == CUMR_OK) self->served_bytes += row->size;
    else note_failure(self, row, row->size, status);
    peak_note_total(&outcome->peak, self->served_bytes, row->line);
    if (outcome->peak.line == row->line) outcome->peak_elapsed = self->clock.elapsed;
    return gauge_after_call(&self->gauge);
}

static cumr_status deallocate(player *self, const log_row *row, const live_block *block,
                              const replay_stream *stream) {
    self->served_bytes -= block->size;
    peak_note_end_of_block(&self->outcome->peak, block->size, block->line, block->stream->name);
    gauge_before_call(&self->gauge);
    cumr_status status =
        cumr_deallocate_on(self->mr, block->ptr, cumr_stream_handle(stream->owned));
    if (status != CUMR_OK) note_failure(self, row, block->size, status);
    return gauge_after_call(&self->gauge);
}

static bool has_other_size(const live_block *block, const log_row *row) {
    return block && row->size && row->size != block->size;
}

/* A last row with no newline may be whole. Only the rows before it can show that it is not. */
static bool is_cut_in_last_cell(const player *self, const log_row *row) {
    if (row->stream_may_be_cut) return streams_know_longer(&self->streams, row->stream);
    return row->size_may_be_cut && row->action == LOG_FREE &&
           has_other_size(table_find(&self->blocks, row->pointer), row);
}

static cumr_status play_free(player *self, const log_row *row) {
    live_block *block = table_find(&self->blocks, row->pointer);
    if (has_other_size(block, row))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "0x%" PRIx64 " is freed with %" PRIu64 " bytes, but line %" PRIu64
                         " allocated %" PRIu64,
                         row->pointer, row->size, block->line, block->size);
    self->outcome->log.frees++;
    if (!row->size && remove_empty(self, row->pointer)) return CUMR_OK;
    if (!block) {
        self->outcome->log.unmatched_frees += row->pointer != 0;
        return CUMR_OK;
    }
    replay_stream *stream;
    CUMR_TRY(streams_take(&self->streams, row, &stream));
    cumr_status status = block->ptr ? deallocate(self, row, block, stream) : CUMR_OK;
    self->asked_bytes -= block->size;
    streams_let_go(&self->streams, block->stream);
    streams_let_go(&self->streams, stream);
    table_remove(&self->blocks, block);
    return status;
}

static cumr_status play_row(player *self, const log_row *row, bool draws) {
    replay_outcome *outcome = self->outcome;
    log_figures *log = &outcome->log;
    if (draws) clock_advance(&self->clock, row->time);
    if (row->action == LOG_ALLOCATE) CUMR_TRY(play_allocation(self, row));
    else if (row->action == LOG_FREE) CUMR_TRY(play_free(self, row));
    else log->logged_failures++;
    log->rows = log->allocations + log->frees + log->logged_failures;
    size_t reserved = self->gauge.reserved;
    if (reserved > outcome->peak_reserved) outcome->peak_reserved = reserved;
    if (!draws) return CUMR_OK;
    curve_add(&outcome->by_line, row->line, self->served_bytes, reserved);
    if (!self->clock.is_unreadable)
        curve_add(&outcome->by_time, self->clock.elapsed, self->served_bytes, reserved);
    return CUMR_OK;
}

static cumr_status play_rows(player *self, log_source source, progress_meter *progress,
                             bool draws) {
    CUMR_TRY(input_open(&self->input, source));
    CUMR_TRY(log_open(&self->reader, &self->input.bytes));
    for (;;) {
        log_row row;
        CUMR_TRY(log_next(&self->reader, &row));
        self->outcome->log.cut_line =
            is_cut_in_last_cell(self, &row) ? row.line : self->reader.cut_line;
        if (row.action == LOG_END || self->outcome->log.cut_line) return CUMR_OK;
        CUMR_TRY(log_blame_line(&self->reader, play_row(self, &row, draws)));
        uint64_t rows = self->outcome->log.rows;
        if (rows % ROWS_BETWEEN_UPDATES == 0) progress_update(progress, rows, &self->input);
    }
}

static void conclude(player *self) {
    replay_outcome *outcome = self->outcome;
    outcome->log.never_freed = self->blocks.count;
    outcome->log.streams = self->streams.opened;
    outcome->has_times = !self->clock.is_unreadable && self->clock.elapsed;
    for (live_block *block = NULL; (block = table_next(&self->blocks, block));)
        if (block->ptr)
            peak_note_end_of_block(&outcome->peak, block->size, block->line, block->stream->name);
}

static cumr_status open_device(player *self, size_t memory) {
    replay_outcome *outcome = self->outcome;
    const char *backend, *device;
    cumr_sim_options options = {.struct_size = sizeof options, .memory = memory};
    if (memory) CUMR_TRY(cumr_sim_configure(&options));
    CUMR_TRY(cumr_device_name(REPLAY_DEVICE, &device));
    CUMR_TRY(cumr_backend_name(&backend));
    self->gauge.is_costly = strcmp(backend, "cuda") == 0;
    CUMR_TRY(gauge_discount(&self->gauge));
    snprintf(outcome->backend, sizeof outcome->backend, "%s", backend);
    snprintf(outcome->device, sizeof outcome->device, "%s", device);
    outcome->device_memory = self->gauge.total;
    return CUMR_OK;
}

static cumr_status open_policy(player *self, const replay_options *options, const char *path) {
    cumr_policy_options given = {.struct_size = sizeof given,
                                 .settings = options->settings,
                                 .setting_count = options->setting_count,
                                 .prepare = spare_files};
    if (path) {
        bool *was_read = options_share_settings(options) ? self->outcome->was_read : NULL;
        CUMR_TRY(cumr_policy_load_among_others(path, &given, was_read, &self->policy));
        CUMR_TRY(cumr_policy_resource(self->policy, REPLAY_DEVICE, &self->mr));
    } else {
        CUMR_TRY(cumr_caching_memory_resource_create(REPLAY_DEVICE, NULL, &self->mr));
    }
    CUMR_TRY(gauge_read(&self->gauge));
    self->outcome->peak_reserved = self->gauge.reserved;
    return CUMR_OK;
}

/* The policy ends first, so that it sees what the job left live, as at the job's exit. */
static void end_player(player *self) {
    cumr_policy_close(self->policy);
    for (live_block *block = NULL; (block = table_next(&self->blocks, block));)
        if (block->ptr) cumr_deallocate(self->mr, block->ptr);
    cumr_resource_release(self->mr);
    table_free(&self->blocks);
    table_free(&self->empties);
    streams_end(&self->streams);
    log_close(&self->reader);
    input_close(&self->input);
    free(self);
}

static cumr_status play(player *self, const replay_options *options, size_t policy,
                        log_source source) {
    CUMR_TRY(open_device(self, options->device_memory));
    CUMR_TRY(open_policy(self, options, options->policies[policy]));
    progress_meter progress;
    cumr_saved_error error;
    progress_start(&progress, policy, options->policy_count);
    cumr_error_save(&error, play_rows(self, source, &progress, options->report != NULL));
    progress_end(&progress);
    if (error.status != CUMR_OK)
        return CUMR_FAIL(error.status, "%.512s: %s", options_log_name(options), error.text);
    conclude(self);
    return CUMR_OK;
}

cumr_status play_log(const replay_options *options, size_t policy, log_source source,
                     replay_outcome *outcome) {
    player *self = calloc(1, sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    self->outcome = outcome;
    self->blocks.record_size = sizeof(live_block);
    self->empties.record_size = sizeof(empty_blocks);
    streams_start(&self->streams, &self->gauge);
    cumr_saved_error error;
    cumr_error_save(&error, play(self, options, policy, source));
    end_player(self);
    return cumr_error_restore(&error);
}

/* A log that has been read and checked, in a form that is quick to play many times. All but a short
 * one lies in a nameless file. */
#pragma once

#include "cli/base/words.h"
#include "cli/log/names.h"
#include "core/records/holders.h"

typedef enum {
    LOG_END,
    LOG_ALLOCATE,
    LOG_FREE,
    LOG_ALLOCATE_FAILURE,
    LOG_UNMATCHED_FREE /* only on a tape */
} log_action;

/* The per-thread default stream, with the number of the thread's name in the low bits. */
#define THREADS_STREAM (UINT64_C(1) << 63)
enum { PER_THREAD_HANDLE = 2 }; /* what a log has for it */

typedef struct {
    uint64_t line, size, pointer, stream;
    uint64_t time; /* in microseconds */
    uint32_t slot; /* a small number that no other live block has */
    uint32_t tag, stack;
    log_action action;
} tape_row;

typedef struct {
    uint64_t rows, allocations, frees, logged_failures, unmatched_frees, never_freed;
    uint64_t peak_requested, cut_line;
    uint64_t doubtful_line; /* the last, if the file ends in the size that it allocates */
    uint64_t absurd_failures, absurd_line, absurd_size; /* and the first of them */
    uint64_t inferred_frees;                            /* of a snapshot, as are the next */
    bool lacks_frees, is_last_state;
} log_figures;

typedef struct {
    log_figures figures;
    name_table tags, stacks, threads;
    uint64_t *tag_peaks; /* the most bytes that each tag had live */
    uint32_t slot_count;
    uint64_t first_time, last_time, last_line;
    bool has_times;

    /* These are lines, or 0. The failure is the last. */
    uint64_t peak_line, last_allocation_line, failure_line;
    bool has_failure_memory;
    cumr_memory_state failure_memory; /* as the job saw it */

    int fd;
    uint64_t count, stored;
    tape_row *rows;

    /* While it is being recorded. */
    record_table blocks, empties;
    uint32_t *free_slots;
    size_t free_slot_count;
    uint64_t live_bytes, *tag_bytes;
} log_tape;

/* Close it also after a failure. */
cumr_status tape_open(log_tape *self);
void tape_close(log_tape *self);

/* The row needs no slot, and a free needs no size or tag. memory is for a failure, or NULL. */
cumr_status tape_record(log_tape *self, tape_row *row, const cumr_memory_state *memory);
cumr_status tape_finish(log_tape *self);

uint64_t tape_live_size(const log_tape *self, uint64_t pointer); /* 0 if there is no such block */

/* What the job has logged of the failure in that row, or NULL. Only the last is kept. */
static inline const cumr_memory_state *tape_memory_at(const log_tape *self, const tape_row *row) {
    return row->line == self->failure_line && self->has_failure_memory ? &self->failure_memory
                                                                       : NULL;
}

/* All that the job could have had at its last failure, or 0 if the log does not say. */
static inline uint64_t tape_job_room(const log_tape *self) {
    const cumr_memory_state *memory = &self->failure_memory;
    if (!self->has_failure_memory || memory->limit == CUMR_LIMIT_OF_RESOURCE || memory->tag_parts)
        return 0;
    return (memory->limit == CUMR_LIMIT_OF_QUOTA ? memory->live : memory->reserved) + memory->room;
}

static inline bool tape_row_is_absurd(const tape_row *row) {
    return row->action == LOG_ALLOCATE_FAILURE && row->size > LARGEST_DEVICE;
}

enum { TAPE_BATCH = 1024 };

/* It starts as zeros, but for the tape. */
typedef struct {
    const log_tape *tape;
    uint64_t position;
    tape_row batch[TAPE_BATCH];
} tape_cursor;

/* Gives NULL at the end. The row is good until the next. */
cumr_status tape_next(tape_cursor *self, const tape_row **row);

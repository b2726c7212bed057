#include "cli/log/tape.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { ROWS_IN_MEMORY = 64 * TAPE_BATCH };

typedef struct {
    uint64_t pointer, size, line;
    uint32_t slot, tag;
} live_block;

/* Allocations of no bytes may share a pointer, with each other and with a live block. */
typedef struct {
    uint64_t pointer, count;
} empty_blocks;

cumr_status tape_open(log_tape *self) {
    *self = (log_tape){.fd = -1,
                       .tag_peaks = calloc(MOST_NAMES + 1, sizeof *self->tag_peaks),
                       .tag_bytes = calloc(MOST_NAMES + 1, sizeof *self->tag_bytes),
                       .rows = malloc(ROWS_IN_MEMORY * sizeof *self->rows),
                       .blocks.record_size = sizeof(live_block),
                       .empties.record_size = sizeof(empty_blocks)};
    return self->tag_peaks && self->tag_bytes && self->rows ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

static void end_recording(log_tape *self) {
    table_free(&self->blocks);
    table_free(&self->empties);
    free(self->free_slots);
    self->free_slots = NULL;
}

void tape_close(log_tape *self) {
    end_recording(self);
    names_free(&self->tags);
    names_free(&self->stacks);
    names_free(&self->threads);
    free(self->tag_peaks);
    free(self->tag_bytes);
    free(self->rows);
    if (self->fd >= 0) close(self->fd);
}

static cumr_status store(log_tape *self) {
    const char *folder = getenv("TMPDIR"), *bytes = (const char *)self->rows;
    if (!folder || !*folder) folder = "/tmp";
    if (self->fd < 0) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/cumr-replay-XXXXXX", folder);
        self->fd = mkostemp(path, O_CLOEXEC);
        if (self->fd >= 0) unlink(path);
    }
    size_t left = (self->count - self->stored) * sizeof *self->rows;
    for (ssize_t written; left; left -= (size_t)written, bytes += written)
        if (self->fd < 0 || (written = write(self->fd, bytes, left)) < 0)
            return CUMR_FAIL(CUMR_ERROR_IO, "cannot keep a copy of the log in %s: %s; set TMPDIR",
                             folder, strerror(errno));
    self->stored = self->count;
    return CUMR_OK;
}

static cumr_status append(log_tape *self, const tape_row *row) {
    if (self->count - self->stored == ROWS_IN_MEMORY) CUMR_TRY(store(self));
    if (!self->count) self->first_time = row->time;
    self->rows[self->count++ - self->stored] = *row;
    self->last_time = cumr_max(self->last_time, row->time);
    self->last_line = row->line;
    return CUMR_OK;
}

static void note_need(log_tape *self, const tape_row *row) {
    uint64_t *tag_peak = &self->tag_peaks[row->tag];
    *tag_peak = cumr_max(*tag_peak, self->tag_bytes[row->tag] + row->size);
    if (self->live_bytes + row->size <= self->figures.peak_requested) return;
    self->figures.peak_requested = self->live_bytes + row->size;
    self->peak_line = row->line;
}

/* The stack of free slots has room for all that there are. */
static cumr_status take_slot(log_tape *self, uint32_t *slot) {
    if (self->free_slot_count) {
        *slot = self->free_slots[--self->free_slot_count];
        return CUMR_OK;
    }
    if (!(self->slot_count & (self->slot_count - 1))) {
        uint32_t *grown =
            self->slot_count >> 31
                ? NULL
                : realloc(self->free_slots, (2 * self->slot_count + 1) * sizeof *grown);
        if (!grown) return CUMR_NO_HOST_MEMORY();
        self->free_slots = grown;
    }
    *slot = self->slot_count++;
    return CUMR_OK;
}

static cumr_status add_empty(log_tape *self, uint64_t pointer) {
    if (!pointer) return CUMR_OK;
    empty_blocks *empty = table_find(&self->empties, pointer);
    if (!empty) empty = table_add(&self->empties, pointer);
    if (!empty) return CUMR_NO_HOST_MEMORY();
    empty->count++;
    return CUMR_OK;
}

static bool remove_empty(log_tape *self, uint64_t pointer) {
    empty_blocks *empty = table_find(&self->empties, pointer);
    if (empty && !--empty->count) table_remove(&self->empties, empty);
    return empty != NULL;
}

static cumr_status record_allocation(log_tape *self, tape_row *row) {
    self->figures.allocations++;
    if (!row->size) return add_empty(self, row->pointer);
    live_block *block = table_find(&self->blocks, row->pointer);
    if (block)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "0x%" PRIx64 " is allocated again, with no free since line %" PRIu64,
                         row->pointer, block->line);
    if (row->size > CUMR_MAX_SIZE - self->live_bytes)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the live blocks add up to 8 EiB or more");
    CUMR_TRY(take_slot(self, &row->slot));
    block = table_add(&self->blocks, row->pointer);
    if (!block) return CUMR_NO_HOST_MEMORY();
    *block = (live_block){row->pointer, row->size, row->line, row->slot, row->tag};
    note_need(self, row);
    self->live_bytes += row->size;
    self->tag_bytes[row->tag] += row->size;
    self->last_allocation_line = row->line;
    return append(self, row);
}

static cumr_status record_free(log_tape *self, tape_row *row) {
    live_block *block = table_find(&self->blocks, row->pointer);
    if (block && row->size && row->size != block->size)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "0x%" PRIx64 " is freed with %" PRIu64 " bytes, but line %" PRIu64
                         " allocated %" PRIu64,
                         row->pointer, row->size, block->line, block->size);
    self->figures.frees++;
    if (!row->pointer || (!row->size && remove_empty(self, row->pointer))) return CUMR_OK;
    if (!block) {
        self->figures.unmatched_frees++;
        row->action = LOG_UNMATCHED_FREE;
        return append(self, row);
    }
    row->size = block->size;
    row->tag = block->tag;
    row->slot = self->free_slots[self->free_slot_count++] = block->slot;
    self->live_bytes -= row->size;
    self->tag_bytes[row->tag] -= row->size;
    table_remove(&self->blocks, block);
    return append(self, row);
}

static cumr_status record_failure(log_tape *self, tape_row *row, const cumr_memory_state *memory) {
    log_figures *figures = &self->figures;
    figures->logged_failures++;
    if (!row->size) return CUMR_OK;
    if (tape_row_is_absurd(row)) {
        if (!figures->absurd_failures++) {
            figures->absurd_line = row->line;
            figures->absurd_size = row->size;
        }
        return append(self, row);
    }
    self->failure_line = row->line;
    self->has_failure_memory = memory;
    if (memory) self->failure_memory = *memory;
    CUMR_TRY(take_slot(self, &row->slot));
    self->free_slots[self->free_slot_count++] = row->slot;
    note_need(self, row);
    return append(self, row);
}

cumr_status tape_record(log_tape *self, tape_row *row, const cumr_memory_state *memory) {
    self->figures.rows++;
    if (row->action == LOG_ALLOCATE) return record_allocation(self, row);
    return row->action == LOG_FREE ? record_free(self, row) : record_failure(self, row, memory);
}

cumr_status tape_finish(log_tape *self) {
    self->figures.never_freed = self->blocks.count;
    self->has_times = self->has_times && self->last_time > self->first_time;
    end_recording(self);
    return self->stored ? store(self) : CUMR_OK;
}

uint64_t tape_live_size(const log_tape *self, uint64_t pointer) {
    const live_block *block = table_find(&self->blocks, pointer);
    return block ? block->size : 0;
}

cumr_status tape_next(tape_cursor *self, const tape_row **row) {
    const log_tape *tape = self->tape;
    uint64_t position = self->position;
    *row = NULL;
    if (position == tape->count) return CUMR_OK;
    if (tape->stored && position % TAPE_BATCH == 0) {
        size_t size = cumr_min(tape->count - position, TAPE_BATCH) * sizeof **row;
        if (pread(tape->fd, self->batch, size, (off_t)(position * sizeof **row)) != (ssize_t)size)
            return CUMR_FAIL(CUMR_ERROR_IO, "cannot read the copy of the log: %s", strerror(errno));
    }
    *row = tape->stored ? &self->batch[position % TAPE_BATCH] : &tape->rows[position];
    self->position++;
    return CUMR_OK;
}

#include "support/log.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uintptr_t address;
    log_step step;
} live_block;

typedef struct {
    allocation_log *log;
    size_t capacity, live_bytes;
    void *live;
    uintptr_t streams[LOG_MOST_STREAMS];
} reader;

static int by_address(const void *left, const void *right) {
    uintptr_t a = ((const live_block *)left)->address, b = ((const live_block *)right)->address;
    return (a > b) - (a < b);
}

static void append(reader *self, log_step step) {
    allocation_log *log = self->log;
    if (log->step_count == self->capacity) {
        self->capacity = 2 * self->capacity + 1024;
        log->steps = realloc(log->steps, self->capacity * sizeof step);
        if (!log->steps) abort();
    }
    log->steps[log->step_count++] = step;
    self->live_bytes += step.is_free ? -step.size : step.size;
    if (self->live_bytes > log->peak_bytes) log->peak_bytes = self->live_bytes;
}

static size_t number_stream(reader *self, uintptr_t handle) {
    size_t number = 0;
    while (number < self->log->stream_count && self->streams[number] != handle) number++;
    if (number == LOG_MOST_STREAMS) abort();
    if (number == self->log->stream_count) self->streams[self->log->stream_count++] = handle;
    return number;
}

static void free_block(reader *self, live_block *block, size_t stream) {
    append(self, (log_step){block->step.size, block->step.block, stream, true});
    tdelete(block, &self->live, by_address);
    free(block);
}

static void read_row(reader *self, char *row) {
    enum { ACTION = 2, POINTER, SIZE, STREAM, COLUMNS };
    const char *cells[COLUMNS];
    for (int i = 0; i < COLUMNS; i++) cells[i] = row ? strsep(&row, ",") : "";
    live_block found = {.address = strtoull(cells[POINTER], NULL, 16),
                        .step = {.size = strtoull(cells[SIZE], NULL, 10)}};
    if (!found.step.size) return;
    found.step.stream = number_stream(self, strtoull(cells[STREAM], NULL, 16));
    live_block **known = tfind(&found, &self->live, by_address);
    if (known && strcmp(cells[ACTION], "free") == 0) free_block(self, *known, found.step.stream);
    if (known || strcmp(cells[ACTION], "allocate") != 0) return;
    live_block *block = malloc(sizeof *block);
    if (!block) abort();
    *block = found;
    block->step.block = self->log->block_count++;
    self->log->total_bytes += block->step.size;
    append(self, block->step);
    tsearch(block, &self->live, by_address);
}

bool log_read(const char *path, allocation_log *log) {
    *log = (allocation_log){.stream_count = 1};
    reader self = {.log = log};
    char row[256];
    setenv("CUMR_SPEC_LOG", path, 1); /* so that the shell needs no quoting */
    FILE *rows = popen("xz -dc -- \"$CUMR_SPEC_LOG\"", "r");
    while (rows && fgets(row, sizeof row, rows)) read_row(&self, row);
    while (self.live) {
        live_block *block = *(live_block **)self.live;
        free_block(&self, block, block->step.stream);
    }
    log->pointers = calloc(log->block_count + 1, sizeof(void *));
    return rows && pclose(rows) == 0 && log->block_count && log->pointers;
}

void log_free(allocation_log *log) {
    free(log->steps);
    free(log->pointers);
}

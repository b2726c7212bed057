/* What was live at the peak, in one pass and fixed memory: a block that is older than the peak so
 * far is counted when it is freed, or at the end, and a new peak starts the count afresh. */
#pragma once

#include "cli/replay/streams.h"

enum { PEAK_CLASSES = 7, PEAK_LARGEST = 10 };

typedef struct {
    uint64_t size, line;
    char stream[STREAM_NAME_SIZE];
} peak_block;

/* It starts as zeros. */
typedef struct {
    uint64_t bytes, line, block_count;
    struct {
        uint64_t block_count, bytes;
    } classes[PEAK_CLASSES];
    peak_block largest[PEAK_LARGEST]; /* by falling size, and then by line */
} peak_contents;

/* The largest size in a class. The last one has no limit. */
uint64_t peak_class_limit(size_t size_class);

void peak_note_total(peak_contents *self, uint64_t bytes, uint64_t line);
void peak_note_end_of_block(peak_contents *self, uint64_t size, uint64_t line, const char *stream);

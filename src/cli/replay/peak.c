#include "cli/replay/peak.h"

#include <string.h>

uint64_t peak_class_limit(size_t size_class) {
    static const unsigned powers[PEAK_CLASSES] = {12, 16, 20, 24, 27, 30, 63};
    return UINT64_C(1) << powers[size_class];
}

void peak_note_total(peak_contents *self, uint64_t bytes, uint64_t line) {
    if (bytes <= self->bytes) return;
    if (self->block_count) memset(self, 0, sizeof *self);
    self->bytes = bytes;
    self->line = line;
}

static bool ranks_above(uint64_t size, uint64_t line, const peak_block *other) {
    return size > other->size || (size == other->size && line < other->line);
}

void peak_note_end_of_block(peak_contents *self, uint64_t size, uint64_t line, const char *stream) {
    if (line > self->line) return;
    size_t size_class = 0, rank = PEAK_LARGEST;
    while (size > peak_class_limit(size_class)) size_class++;
    self->block_count++;
    self->classes[size_class].block_count++;
    self->classes[size_class].bytes += size;

    while (rank && ranks_above(size, line, &self->largest[rank - 1])) rank--;
    if (rank == PEAK_LARGEST) return;
    peak_block *block = &self->largest[rank];
    memmove(block + 1, block, (PEAK_LARGEST - 1 - rank) * sizeof *block);
    block->size = size;
    block->line = line;
    memcpy(block->stream, stream, sizeof block->stream);
}

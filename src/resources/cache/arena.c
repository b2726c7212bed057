#include "resources/cache/arena.h"

void cache_arena_add_chunk(cache_arena *self, size_t chunk) {
    cache_unit *block = self->chunks[chunk].headers;
    *block = (cache_unit){.units = CACHE_CHUNK_UNITS};
    cache_arena_list(self, block, (uint32_t)(chunk * CACHE_CHUNK_UNITS));
    self->chunk_count++;
}

bool cache_arena_remove_chunk(cache_arena *self, size_t *chunk) {
    cache_arena_settle(self);
    if (!cache_arena_has_bin(self, CACHE_CHUNK_UNITS - 1)) return false;
    *chunk = self->bins[CACHE_CHUNK_UNITS - 1] / CACHE_CHUNK_UNITS;
    cache_arena_unlist(self, self->chunks[*chunk].headers);
    self->chunk_count--;
    return true;
}

size_t cache_arena_largest_free(cache_arena *self) {
    cache_arena_settle(self);
    if (!self->used_words) return 0;
    size_t word = CACHE_WORD_BITS - 1 - (size_t)__builtin_clzll(self->used_words);
    size_t units = (word + 1) * CACHE_WORD_BITS - (size_t)__builtin_clzll(self->used_bins[word]);
    return units * CACHE_UNIT;
}

#include "resources/cache/arena.h"

void cache_arena_add_superblock(cache_arena *self, size_t superblock) {
    cache_unit *block = self->superblocks[superblock].headers;
    *block = (cache_unit){.units = CACHE_SUPERBLOCK_UNITS};
    cache_arena_list(self, block, (uint32_t)(superblock * CACHE_SUPERBLOCK_UNITS));
    self->superblock_count++;
}

bool cache_arena_remove_superblock(cache_arena *self, size_t *superblock) {
    cache_arena_settle(self);
    if (!cache_arena_has_bin(self, CACHE_SUPERBLOCK_UNITS - 1)) return false;
    *superblock = self->bins[CACHE_SUPERBLOCK_UNITS - 1] / CACHE_SUPERBLOCK_UNITS;
    cache_arena_unlist(self, self->superblocks[*superblock].headers);
    self->superblock_count--;
    return true;
}

uint32_t cache_arena_detach(cache_arena *self, size_t superblock) {
    CUMR_ASSERT(self->superblock_count);
    cache_unit *headers = self->superblocks[superblock].headers;
    uint32_t first = CACHE_NO_UNIT;
    cache_arena_settle(self);
    for (unsigned unit = 0; unit < CACHE_SUPERBLOCK_UNITS; unit += headers[unit].units) {
        if (headers[unit].state != CACHE_FREE) continue;
        cache_arena_unlist(self, &headers[unit]);
        headers[unit].next = first;
        first = (uint32_t)(superblock * CACHE_SUPERBLOCK_UNITS + unit);
    }
    self->superblock_count--;
    return first;
}

void cache_arena_merge_chain(cache_arena *self, uint32_t first) {
    while (first != CACHE_NO_UNIT) {
        uint32_t next = cache_arena_unit(self, first)->next;
        cache_arena_merge(self, first);
        first = next;
    }
}

static unsigned highest_bit(uint64_t bits) {
    return CACHE_WORD_BITS - 1 - (unsigned)__builtin_clzll(bits);
}

uint32_t cache_arena_find_largest(const cache_arena *self) {
    if (!self->used_words) return CACHE_NO_UNIT;
    unsigned word = highest_bit(self->used_words);
    return self->bins[word * CACHE_WORD_BITS + highest_bit(self->used_bins[word])];
}

size_t cache_arena_largest_free(cache_arena *self) {
    cache_arena_settle(self);
    uint32_t number = cache_arena_find_largest(self);
    return number == CACHE_NO_UNIT ? 0 : (size_t)cache_arena_unit(self, number)->units * CACHE_UNIT;
}

size_t cache_arena_spare(const cache_arena *self, unsigned units, size_t *steps) {
    size_t bytes = 0;
    for (uint64_t words = self->used_words; words; words ^= 1ULL << highest_bit(words)) {
        unsigned word = highest_bit(words);
        for (uint64_t bits = self->used_bins[word]; bits; bits ^= 1ULL << highest_bit(bits)) {
            unsigned bin = word * CACHE_WORD_BITS + highest_bit(bits);
            if (bin + 1 < units || !*steps) return bytes;
            for (uint32_t at = self->bins[bin]; at != CACHE_NO_UNIT && *steps; --*steps) {
                bytes += (size_t)(bin + 1) * CACHE_UNIT;
                at = cache_arena_unit(self, at)->next;
            }
        }
    }
    return bytes;
}

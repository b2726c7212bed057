/* One stream's small blocks: exact best fit over the 2 MiB chunks that it has been given.
 *
 * Each 512-byte unit of the small range has a header on the host, found by arithmetic, so a block's
 * neighbours lie beside it. A unit's number is its offset in the range over 512. The caller holds
 * the lock of the arena's stream. */
#ifndef CUMR_CACHE_ARENA_H
#define CUMR_CACHE_ARENA_H

#include "core/holds.h"

enum {
    CACHE_UNIT = 512,
    CACHE_CHUNK_UNITS = 4096,
    CACHE_CHUNK = CACHE_UNIT * CACHE_CHUNK_UNITS,
    CACHE_LARGEST_SMALL = CACHE_CHUNK / 2,
    CACHE_WORD_BITS = 64
};

#define CACHE_NO_UNIT UINT32_MAX

typedef enum { CACHE_INSIDE, CACHE_FREE, CACHE_TAKEN } cache_unit_state;

typedef struct {
    uint16_t units;
    uint16_t units_before; /* of the block before it; 0 at the start of a chunk */
    cumr_tag_id tag;       /* of a raw pointer */
    unsigned slack : 9;    /* bytes beyond the request */
    unsigned state : 2;
    bool owns_stream : 1; /* a reference to the stream in its owner's order */
    union {
        cumr_holds *held; /* for a taken block whose header is its ledger entry */
        struct {
            uint32_t next, previous;
        };
    };
} cache_unit;

/* The headers stay when a chunk is given back, so that a wrong pointer can always be looked up. */
typedef struct {
    _Atomic(struct cache_stream *) owner;
    cache_unit *headers;
    struct cache_span *span;
} cache_chunk;

typedef struct {
    cache_chunk *chunks;
    size_t chunk_count;
    /* The last block freed is merged only when it turns out not to be the next one wanted. */
    cache_unit *last_freed;
    uint32_t last_freed_number;
    uint64_t used_words;
    uint64_t used_bins[CACHE_CHUNK_UNITS / CACHE_WORD_BITS];
    uint32_t bins[CACHE_CHUNK_UNITS]; /* by size in units, less one */
} cache_arena;

static inline cache_unit *cache_arena_unit(const cache_arena *self, uint32_t number) {
    return &self->chunks[number / CACHE_CHUNK_UNITS].headers[number % CACHE_CHUNK_UNITS];
}

static inline bool cache_arena_has_bin(const cache_arena *self, unsigned bin) {
    return self->used_bins[bin / CACHE_WORD_BITS] >> bin % CACHE_WORD_BITS & 1;
}

static inline void cache_arena_list(cache_arena *self, cache_unit *block, uint32_t number) {
    unsigned bin = block->units - 1U;
    block->state = CACHE_FREE;
    block->previous = block->next = CACHE_NO_UNIT;
    if (cache_arena_has_bin(self, bin)) {
        block->next = self->bins[bin];
        cache_arena_unit(self, block->next)->previous = number;
    }
    self->bins[bin] = number;
    self->used_bins[bin / CACHE_WORD_BITS] |= 1ULL << bin % CACHE_WORD_BITS;
    self->used_words |= 1ULL << bin / CACHE_WORD_BITS;
}

static inline void cache_arena_unlist(cache_arena *self, cache_unit *block) {
    unsigned bin = block->units - 1U;
    block->state = CACHE_INSIDE;
    if (block->next != CACHE_NO_UNIT)
        cache_arena_unit(self, block->next)->previous = block->previous;
    if (block->previous != CACHE_NO_UNIT)
        cache_arena_unit(self, block->previous)->next = block->next;
    else if (block->next != CACHE_NO_UNIT) self->bins[bin] = block->next;
    else if (!(self->used_bins[bin / CACHE_WORD_BITS] &= ~(1ULL << bin % CACHE_WORD_BITS)))
        self->used_words &= ~(1ULL << bin / CACHE_WORD_BITS);
}

/* The first unit of the smallest free block that has that many, or CACHE_NO_UNIT. */
static inline uint32_t cache_arena_find(const cache_arena *self, unsigned units) {
    unsigned bin = units - 1, word = bin / CACHE_WORD_BITS;
    uint64_t bits = self->used_bins[word] & ~0ULL << bin % CACHE_WORD_BITS;
    if (!bits) {
        uint64_t words = self->used_words & ~1ULL << word;
        if (!words) return CACHE_NO_UNIT;
        word = (unsigned)__builtin_ctzll(words);
        bits = self->used_bins[word];
    }
    return self->bins[word * CACHE_WORD_BITS + (unsigned)__builtin_ctzll(bits)];
}

static inline void cache_unit_resize(cache_unit *block, uint32_t number, unsigned units) {
    block->units = (uint16_t)units;
    if ((number + units) % CACHE_CHUNK_UNITS) block[units].units_before = (uint16_t)units;
}

static inline cache_unit *cache_arena_split(cache_arena *self, uint32_t number, unsigned units) {
    cache_unit *block = cache_arena_unit(self, number);
    unsigned rest = block->units - units;
    cache_arena_unlist(self, block);
    if (rest) {
        cache_unit_resize(block, number, units);
        cache_unit_resize(block + units, number + units, rest);
        cache_arena_list(self, block + units, number + units);
    }
    block->state = CACHE_TAKEN;

    return block;
}

static inline size_t cache_unit_requested(const cache_unit *block) {
    return (size_t)block->units * CACHE_UNIT - block->slack;
}

static inline void cache_arena_merge(cache_arena *self, uint32_t number) {
    cache_unit *block = cache_arena_unit(self, number);
    unsigned units = block->units;
    if ((number + units) % CACHE_CHUNK_UNITS && block[units].state == CACHE_FREE) {
        cache_arena_unlist(self, block + units);
        units += block[units].units;
    }
    unsigned before = block->units_before;
    if (before && (block - before)->state == CACHE_FREE) {
        block->state = CACHE_INSIDE;
        block -= before;
        number -= before;
        units += before;
        cache_arena_unlist(self, block);
    }
    cache_unit_resize(block, number, units);
    cache_arena_list(self, block, number);
}

static inline void cache_arena_settle(cache_arena *self) {
    if (self->last_freed) cache_arena_merge(self, self->last_freed_number);
    self->last_freed = NULL;
}

/* NULL if no free block is large enough. */
static inline cache_unit *cache_arena_take(cache_arena *self, size_t size, uint32_t *number) {
    unsigned units = (unsigned)((size + CACHE_UNIT - 1) / CACHE_UNIT);
    cache_unit *block = self->last_freed;
    if (block && block->units == units) {
        *number = self->last_freed_number;
        self->last_freed = NULL;
    } else {
        cache_arena_settle(self);
        *number = cache_arena_find(self, units);
        if (CUMR_UNLIKELY(*number == CACHE_NO_UNIT)) return NULL;
        block = cache_arena_split(self, *number, units);
    }
    block->slack = -size % CACHE_UNIT;
    return block;
}

static inline void cache_arena_give(cache_arena *self, cache_unit *block, uint32_t number) {
    cache_arena_settle(self);
    block->held = NULL;
    self->last_freed = block;
    self->last_freed_number = number;
}

/* The chunk must have its headers. */
void cache_arena_add_chunk(cache_arena *self, size_t chunk);

/* Takes out a chunk in which nothing is taken; false if there is none. */
bool cache_arena_remove_chunk(cache_arena *self, size_t *chunk);

size_t cache_arena_largest_free(cache_arena *self);

#endif

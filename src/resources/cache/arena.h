/* One stream's small blocks: exact best fit over the 2 MiB superblocks that it has been given.
 *
 * Each 512-byte unit of the small range has a header on the host, found by arithmetic, so a block's
 * neighbours lie beside it. A unit's number is its offset in the range over 512. The caller holds
 * the lock of the arena's stream. */
#pragma once

#include "core/base/holds.h"
#include "core/stream/order.h"

enum {
    CACHE_UNIT = 512,
    CACHE_SUPERBLOCK_UNITS = 4096,
    CACHE_SUPERBLOCK = CACHE_UNIT * CACHE_SUPERBLOCK_UNITS,
    CACHE_LARGEST_SMALL = CACHE_SUPERBLOCK / 2,
    CACHE_HARMLESS_WASTE = CACHE_SUPERBLOCK_UNITS / 40, /* in units */
    CACHE_WORD_BITS = 64
};

#define CACHE_NO_UNIT UINT32_MAX

typedef enum { CACHE_INSIDE, CACHE_FREE, CACHE_TAKEN } cache_unit_state;

/* What a raw pointer's header cannot hold once its superblock has left the stream of its
 * allocation. */
typedef struct {
    cumr_holds *held;
    cumr_order order;
} cache_origin;

typedef struct {
    uint16_t units;
    uint16_t units_before; /* of the block before it; 0 at the start of a superblock */
    cumr_tag_id tag;       /* of a raw pointer */
    unsigned slack : 9;    /* bytes beyond the request */
    unsigned state : 2;
    bool owns_stream : 1; /* a reference to the stream in its owner's order */
    bool has_origin : 1;
    union {
        cumr_holds *held;     /* for a taken block whose header is its ledger entry */
        cache_origin *origin; /* in its place, with has_origin */
        struct {
            uint32_t next, previous;
        };
    };
} cache_unit;

/* The headers stay when a superblock is given back, so that a wrong pointer can always be looked
 * up. */
typedef struct {
    _Atomic(struct cache_stream *) owner;
    cache_unit *headers;
    struct cache_span *span;
    unsigned waste; /* the units that its blocks may leave over, as the cache has counted them */
} cache_superblock;

typedef struct {
    cache_superblock *superblocks;
    size_t superblock_count;
    /* The last block freed is merged only when it turns out not to be the next one wanted. */
    cache_unit *last_freed;
    uint32_t last_freed_number;
    uint64_t used_words;
    uint64_t used_bins[CACHE_SUPERBLOCK_UNITS / CACHE_WORD_BITS];
    uint32_t bins[CACHE_SUPERBLOCK_UNITS]; /* by size in units, less one */
} cache_arena;

static inline cache_unit *cache_arena_unit(const cache_arena *self, uint32_t number) {
    return &self->superblocks[number / CACHE_SUPERBLOCK_UNITS]
                .headers[number % CACHE_SUPERBLOCK_UNITS];
}

static inline bool cache_arena_has_bin(const cache_arena *self, unsigned bin) {
    return self->used_bins[bin / CACHE_WORD_BITS] >> bin % CACHE_WORD_BITS & 1;
}

static inline void cache_arena_list(cache_arena *self, cache_unit *block, uint32_t number) {
    CUMR_ASSERT(block == cache_arena_unit(self, number));
    CUMR_ASSERT(block->units &&
                number % CACHE_SUPERBLOCK_UNITS + block->units <= CACHE_SUPERBLOCK_UNITS);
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
    CUMR_ASSERT(block->state == CACHE_FREE && cache_arena_has_bin(self, block->units - 1U));
    CUMR_ASSERT(block->next == CACHE_NO_UNIT ||
                cache_arena_unit(self, block->next)->units == block->units);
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
    if ((number + units) % CACHE_SUPERBLOCK_UNITS) block[units].units_before = (uint16_t)units;
}

static inline cache_unit *cache_arena_split(cache_arena *self, uint32_t number, unsigned units) {
    cache_unit *block = cache_arena_unit(self, number);
    unsigned rest = block->units - units;
    CUMR_ASSERT(units && units <= block->units);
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
    if ((number + units) % CACHE_SUPERBLOCK_UNITS && block[units].state == CACHE_FREE) {
        cache_arena_unlist(self, block + units);
        units += block[units].units;
    }
    unsigned before = block->units_before;
    CUMR_ASSERT(block->state != CACHE_FREE && (!before || (block - before)->units == before));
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

/* The units that blocks of one size leave over in a superblock; 0 if they are too few to matter. */
static inline unsigned cache_waste_of(unsigned units) {
    unsigned waste = CACHE_SUPERBLOCK_UNITS % units;
    return waste > CACHE_HARMLESS_WASTE ? waste : 0;
}

static inline bool cache_arena_would_waste(const cache_arena *self, uint32_t number,
                                           unsigned units) {
    return units > CACHE_HARMLESS_WASTE &&
           cache_arena_unit(self, number)->units == CACHE_SUPERBLOCK_UNITS &&
           cache_waste_of(units) > self->superblocks[number / CACHE_SUPERBLOCK_UNITS].waste;
}

static inline unsigned cache_units_for(size_t size) {
    return (unsigned)((size + CACHE_UNIT - 1) / CACHE_UNIT);
}

/* NULL if no free block is large enough, or only an empty superblock of which it would waste more
 * than is counted. */
static inline cache_unit *cache_arena_take(cache_arena *self, size_t size, uint32_t *number) {
    unsigned units = cache_units_for(size);
    cache_unit *block = self->last_freed;
    if (block && block->units == units) {
        *number = self->last_freed_number;
        self->last_freed = NULL;
    } else {
        cache_arena_settle(self);
        *number = cache_arena_find(self, units);
        if (CUMR_UNLIKELY(*number == CACHE_NO_UNIT ||
                          cache_arena_would_waste(self, *number, units)))
            return NULL;
        block = cache_arena_split(self, *number, units);
    }
    block->slack = -size % CACHE_UNIT;
    return block;
}

static inline void cache_arena_give(cache_arena *self, cache_unit *block, uint32_t number) {
    CUMR_ASSERT(block->state == CACHE_TAKEN && block != self->last_freed);
    cache_arena_settle(self);
    block->held = NULL;
    self->last_freed = block;
    self->last_freed_number = number;
}

/* The superblock must have its headers. */
void cache_arena_add_superblock(cache_arena *self, size_t superblock);

/* Takes out a superblock in which nothing is taken; false if there is none. */
bool cache_arena_remove_superblock(cache_arena *self, size_t *superblock);

/* Takes out a superblock, and returns its free blocks as a chain for the second, which makes them
 * free in the arena that has the superblock by then. */
uint32_t cache_arena_detach(cache_arena *self, size_t superblock);
void cache_arena_merge_chain(cache_arena *self, uint32_t first);

/* The first unit of the largest free block, or CACHE_NO_UNIT. */
uint32_t cache_arena_find_largest(const cache_arena *self);
size_t cache_arena_largest_free(cache_arena *self);

/* The bytes in free blocks of at least that many units, largest first, over *steps at most. */
size_t cache_arena_spare(const cache_arena *self, unsigned units, size_t *steps);

/* One address range, cut into spans: exact best fit by size and then address, with the free tail
 * used last. It knows nothing of the driver. The caller holds the cache's lock.
 *
 * Free neighbours merge whoever freed them. So that a taker waits only for those who used the very
 * bytes that it gets, a free span lists its pieces: the ranges that a stream may still be using. */
#pragma once

#include "core/base/holds.h"
#include "core/stream/order.h"

/* A point in a stream's work; see timeline.h. */
typedef struct {
    struct cache_stream *stream;
    uint64_t serial;
} cache_mark;

typedef struct cache_piece {
    struct cache_piece *next; /* by address; they never overlap */
    uintptr_t start, end;
    cache_mark mark;
} cache_piece;

typedef struct cache_span {
    uintptr_t start;
    size_t size;
    struct cache_span *previous, *next; /* by address */
    bool is_free;
    struct cache_stream *reuser; /* the graph that has it on its list, if any */
    cache_piece *pieces; /* of a span that was just taken: the taker's to wait for, and to drop */
    union {
        struct { /* while it is free */
            struct cache_span *left, *right;
            cache_piece *last_piece;
        };
        struct { /* while it is a block */
            cumr_tag_id tag;
            cumr_holds *held; /* this, tag and order only if the header is its ledger entry */
            cumr_order order;
            size_t requested;
        };
        struct cache_span *next_aside; /* while it is in some other list */
    };
} cache_span;

enum { CACHE_BINS_PER_DOUBLING = 16, CACHE_BIN_WORDS = 16, CACHE_BINS = CACHE_BIN_WORDS * 64 };

typedef struct {
    cache_span *tail; /* always free, if only of no bytes, and in no bin */
    uint64_t used_words;
    uint64_t used_bins[CACHE_BIN_WORDS];
    cache_span *bins[CACHE_BINS]; /* a treap each */

    union cache_cell *spare;
    struct cache_batch *batches;
    size_t spare_count, taken_count;
} cache_heap;

bool cache_heap_init(cache_heap *self, uintptr_t start, size_t size);
void cache_heap_destroy(cache_heap *self);

bool cache_heap_grow_spares(cache_heap *self);

/* Sets host memory aside for one take, some new pieces, and giving back every span that is taken.
 */
static inline bool cache_heap_prepare_for(cache_heap *self, size_t pieces) {
    while (CUMR_UNLIKELY(self->spare_count < self->taken_count + pieces + 8))
        if (!cache_heap_grow_spares(self)) return false;
    return true;
}

static inline bool cache_heap_prepare(cache_heap *self) {
    return cache_heap_prepare_for(self, 0);
}

cache_span *cache_heap_find(cache_heap *self, size_t size); /* NULL if the range is used up */

/* The free span that best fit would choose after that one, or NULL. */
cache_span *cache_heap_find_next(cache_heap *self, const cache_span *span);

/* Takes part of a free span, after cache_heap_prepare. If that part is not at the span's start, the
 * span's header goes on standing for what is before it. */
cache_span *cache_heap_take(cache_heap *self, cache_span *span, uintptr_t start, size_t size);

/* For taken spans with no pieces. The first needs cache_heap_prepare, and returns the rest. */
cache_span *cache_heap_cut(cache_heap *self, cache_span *span, size_t size);
void cache_heap_join_next(cache_heap *self, cache_span *span);

/* The span must have no pieces. mark is NULL if nobody is using it. */
void cache_heap_give(cache_heap *self, cache_span *span, const cache_mark *mark);

/* Gives back a span with the pieces that it was taken with. */
void cache_heap_untake(cache_heap *self, cache_span *span);
void cache_heap_drop_pieces(cache_heap *self, cache_span *span);

/* For a free span, in a range where it has no piece, after cache_heap_prepare. */
void cache_heap_add_piece(cache_heap *self, cache_span *span, uintptr_t start, uintptr_t end,
                          const cache_mark *mark);

static inline uintptr_t cache_span_end(const cache_span *span) {
    return span->start + span->size;
}

#include "resources/cache/heap.h"

#include <stdlib.h>

enum { CELLS_PER_BATCH = 128, WORD_BITS = 64, SUB_BIN_BITS = 4 };

typedef union cache_cell {
    union cache_cell *next;
    cache_span span;
    cache_piece piece;
} cell;

typedef struct cache_batch {
    struct cache_batch *next;
    cell cells[CELLS_PER_BATCH];
} batch;

static void put_cell(cache_heap *self, void *unused) {
    ((cell *)unused)->next = self->spare;
    self->spare = unused;
    self->spare_count++;
}

static cell *get_cell(cache_heap *self) {
    CUMR_ASSERT(self->spare_count);
    cell *taken = self->spare;
    self->spare = taken->next;
    self->spare_count--;
    return taken;
}

CUMR_NOT_INLINE bool cache_heap_grow_spares(cache_heap *self) {
    batch *fresh = malloc(sizeof *fresh);
    if (!fresh) return false;
    fresh->next = self->batches;
    self->batches = fresh;
    for (int i = CELLS_PER_BATCH - 1; i >= 0; i--) put_cell(self, &fresh->cells[i]);
    return true;
}

bool cache_heap_init(cache_heap *self, uintptr_t start, size_t size) {
    if (!cache_heap_grow_spares(self)) return false;
    self->tail = &get_cell(self)->span;
    *self->tail = (cache_span){.start = start, .size = size, .is_free = true};
    return true;
}

void cache_heap_destroy(cache_heap *self) {
    while (self->batches) {
        batch *old = self->batches;
        self->batches = old->next;
        free(old);
    }
}

/* Sizes are multiples of 512, so they have more bits than a bin's number takes from them. */
static unsigned bin_of(size_t size) {
    unsigned top = WORD_BITS - 1 - (unsigned)__builtin_clzll(size);
    return top * CACHE_BINS_PER_DOUBLING +
           (unsigned)(size >> (top - SUB_BIN_BITS)) % CACHE_BINS_PER_DOUBLING;
}

static bool is_before(const cache_span *a, const cache_span *b) {
    return a->size != b->size ? a->size < b->size : a->start < b->start;
}

static uint64_t priority(const cache_span *span) {
    uint64_t mixed = span->start * 0x9E3779B97F4A7C15ULL;
    return (mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15ULL;
}

#if CUMR_ASSERTIONS
/* A listed span is the parent of its children in its bin's treap, has no gap beside it, and has its
 * pieces in order within it. */
static void check_listed(const cache_heap *self, const cache_span *span) {
    CUMR_ASSERT(span->is_free && span->size && self->bins[bin_of(span->size)]);
    CUMR_ASSERT(!span->left ||
                (is_before(span->left, span) && priority(span->left) <= priority(span)));
    CUMR_ASSERT(!span->right ||
                (is_before(span, span->right) && priority(span->right) <= priority(span)));
    CUMR_ASSERT(span->next->previous == span && span->next->start == cache_span_end(span));
    CUMR_ASSERT(!span->previous || cache_span_end(span->previous) == span->start);
    uintptr_t end = span->start;
    for (const cache_piece *piece = span->pieces; piece; end = piece->end, piece = piece->next)
        CUMR_ASSERT(end <= piece->start && piece->start < piece->end &&
                    (piece->next || piece == span->last_piece));
    CUMR_ASSERT(end <= cache_span_end(span));
}
#else
#define check_listed(self, span) (void)0
#endif

static void list(cache_heap *self, cache_span *span) {
    if (span == self->tail) return;
    unsigned bin = bin_of(span->size);
    self->used_bins[bin / WORD_BITS] |= 1ULL << bin % WORD_BITS;
    self->used_words |= 1ULL << bin / WORD_BITS;
    cache_span **link = &self->bins[bin];
    while (*link && priority(*link) > priority(span))
        link = is_before(span, *link) ? &(*link)->left : &(*link)->right;
    cache_span *rest = *link, **left = &span->left, **right = &span->right;
    while (rest)
        if (is_before(rest, span)) {
            *left = rest;
            left = &rest->right;
            rest = rest->right;
        } else {
            *right = rest;
            right = &rest->left;
            rest = rest->left;
        }
    *left = *right = NULL;
    *link = span;
    check_listed(self, span);
}

static void unlist(cache_heap *self, cache_span *span) {
    if (span == self->tail) return;
    check_listed(self, span);
    unsigned bin = bin_of(span->size);
    cache_span **link = &self->bins[bin], *left = span->left, *right = span->right;
    while (*link != span) link = is_before(span, *link) ? &(*link)->left : &(*link)->right;
    while (left && right)
        if (priority(left) > priority(right)) {
            *link = left;
            link = &left->right;
            left = left->right;
        } else {
            *link = right;
            link = &right->left;
            right = right->left;
        }
    *link = left ? left : right;
    if (!self->bins[bin] && !(self->used_bins[bin / WORD_BITS] &= ~(1ULL << bin % WORD_BITS)))
        self->used_words &= ~(1ULL << bin / WORD_BITS);
}

cache_span *cache_heap_find(cache_heap *self, size_t size) {
    unsigned bin = bin_of(size), word = bin / WORD_BITS;
    cache_span *best = NULL;
    for (cache_span *at = self->bins[bin]; at; at = at->size >= size ? at->left : at->right)
        if (at->size >= size) best = at;
    if (best) return best;
    uint64_t bits = self->used_bins[word] & ~1ULL << bin % WORD_BITS;
    if (!bits) {
        uint64_t words = self->used_words & ~1ULL << word;
        if (!words) return self->tail->size >= size ? self->tail : NULL;
        word = (unsigned)__builtin_ctzll(words);
        bits = self->used_bins[word];
    }
    best = self->bins[word * WORD_BITS + (unsigned)__builtin_ctzll(bits)];
    while (best->left) best = best->left;
    return best;
}

cache_span *cache_heap_find_next(cache_heap *self, const cache_span *span) {
    if (span == self->tail) return NULL;
    cache_span *best = NULL;
    for (cache_span *at = self->bins[bin_of(span->size)]; at;
         at = is_before(span, at) ? at->left : at->right)
        if (is_before(span, at)) best = at;
    if (!best) best = cache_heap_find(self, span->size + 1);
    return best ? best : self->tail;
}

/* Leaves the pieces below the second span with the first, and moves the others over. */
static void divide_pieces(cache_heap *self, cache_span *first, cache_span *second) {
    cache_piece *last = NULL, *piece = first->pieces;
    for (; piece && piece->end <= second->start; piece = piece->next) last = piece;
    if (!piece) return;
    second->pieces = piece;
    second->last_piece = first->last_piece;
    if (piece->start < second->start) {
        cache_piece *front = &get_cell(self)->piece;
        *front = (cache_piece){NULL, piece->start, second->start, piece->mark};
        piece->start = second->start;
        *(last ? &last->next : &first->pieces) = front;
        last = front;
    }
    *(last ? &last->next : &first->pieces) = NULL;
    first->last_piece = last;
}

/* Returns the part from at on. Neither part is listed. */
static cache_span *split(cache_heap *self, cache_span *span, uintptr_t at) {
    CUMR_ASSERT(span->start < at && at <= cache_span_end(span));
    cache_span *rest = &get_cell(self)->span;
    *rest = (cache_span){.start = at,
                         .size = cache_span_end(span) - at,
                         .previous = span,
                         .next = span->next,
                         .is_free = true};
    *(span->next ? &span->next->previous : &self->tail) = rest;
    span->next = rest;
    span->size = at - span->start;
    if (span->pieces) divide_pieces(self, span, rest);
    return rest;
}

cache_span *cache_heap_take(cache_heap *self, cache_span *span, uintptr_t start, size_t size) {
    CUMR_ASSERT(span->is_free && span->start <= start && start + size <= cache_span_end(span));
    unlist(self, span);
    if (CUMR_UNLIKELY(start != span->start)) {
        cache_span *front = span;
        span = split(self, front, start);
        list(self, front);
    }
    if (span->size != size || span == self->tail) list(self, split(self, span, start + size));
    span->is_free = false;

    self->taken_count++;
    return span;
}

/* Two pieces of one stream that touch become one, under the later mark. */
static void join_pieces(cache_heap *self, cache_span *first, const cache_span *second) {
    cache_piece *next = second->pieces, *last = first->pieces ? first->last_piece : NULL;
    if (last && last->end == next->start && last->mark.stream == next->mark.stream) {
        last->end = next->end;
        if (next->mark.serial > last->mark.serial) last->mark.serial = next->mark.serial;
        cache_piece *absorbed = next;
        next = next->next;
        put_cell(self, absorbed);
        if (!next) return;
    }
    *(last ? &last->next : &first->pieces) = next;
    first->last_piece = second->last_piece;
}

static void absorb_next(cache_heap *self, cache_span *span) {
    CUMR_ASSERT(span->is_free == span->next->is_free);
    CUMR_ASSERT(cache_span_end(span) == span->next->start);
    cache_span *next = span->next;
    if (next->pieces) join_pieces(self, span, next);
    span->size += next->size;
    span->next = next->next;
    *(next->next ? &next->next->previous : &self->tail) = span;
    put_cell(self, next);
}

cache_span *cache_heap_cut(cache_heap *self, cache_span *span, size_t size) {
    CUMR_ASSERT(!span->is_free && !span->pieces);
    cache_span *rest = split(self, span, span->start + size);
    rest->is_free = false;
    self->taken_count++;
    return rest;
}

void cache_heap_join_next(cache_heap *self, cache_span *span) {
    absorb_next(self, span);
    self->taken_count--;
}

static void merge_and_list(cache_heap *self, cache_span *span) {
    CUMR_ASSERT(!span->is_free && self->taken_count && span != self->tail);
    span->is_free = true;
    self->taken_count--;
    if (span->next->is_free) {
        unlist(self, span->next);
        absorb_next(self, span);
    }
    if (span->previous && span->previous->is_free) {
        span = span->previous;
        unlist(self, span);
        absorb_next(self, span);
    }
    list(self, span);
}

void cache_heap_give(cache_heap *self, cache_span *span, const cache_mark *mark) {
    CUMR_ASSERT(!span->pieces);
    if (mark) {
        span->pieces = span->last_piece = &get_cell(self)->piece;
        *span->pieces = (cache_piece){NULL, span->start, cache_span_end(span), *mark};
    }
    merge_and_list(self, span);
}

void cache_heap_untake(cache_heap *self, cache_span *span) {
    for (cache_piece *piece = span->pieces; piece; piece = piece->next) span->last_piece = piece;
    merge_and_list(self, span);
}

void cache_heap_drop_pieces(cache_heap *self, cache_span *span) {
    while (span->pieces) {
        cache_piece *piece = span->pieces;
        span->pieces = piece->next;
        put_cell(self, piece);
    }
}

void cache_heap_add_piece(cache_heap *self, cache_span *span, uintptr_t start, uintptr_t end,
                          const cache_mark *mark) {
    cache_piece **link = &span->pieces, *piece = &get_cell(self)->piece;
    while (*link && (*link)->start < start) link = &(*link)->next;
    CUMR_ASSERT(span->is_free && (!*link || end <= (*link)->start));
    *piece = (cache_piece){*link, start, end, *mark};
    *link = piece;
    if (!piece->next) span->last_piece = piece;
}

/* A circular list with a head of its own. Work that would be too long for one call is done on a few
 * members at a time, by turning the ring. */
#pragma once

#include "core/base/compiler.h"

typedef struct cache_link {
    struct cache_link *next, *previous; /* NULL outside a ring */
} cache_link;

typedef struct {
    cache_link head;
    size_t count;
} cache_ring;

static inline void cache_ring_init(cache_ring *ring) {
    *ring = (cache_ring){{&ring->head, &ring->head}, 0};
}

/* These do nothing if it is already so. */
static inline void cache_ring_add(cache_ring *ring, cache_link *link) {
    if (link->next) return;
    *link = (cache_link){&ring->head, ring->head.previous};
    link->previous->next = ring->head.previous = link;
    ring->count++;
}

static inline void cache_ring_remove(cache_ring *ring, cache_link *link) {
    if (!link->next) return;
    CUMR_ASSERT(ring->count && link->next->previous == link && link->previous->next == link);
    link->next->previous = link->previous;
    link->previous->next = link->next;
    *link = (cache_link){NULL, NULL};
    ring->count--;
}

/* Makes the first member the last, and returns it. The ring must have one. */
static inline cache_link *cache_ring_turn(cache_ring *ring) {
    CUMR_ASSERT(ring->count);
    cache_link *first = ring->head.next;
    cache_ring_remove(ring, first);
    cache_ring_add(ring, first);
    return first;
}

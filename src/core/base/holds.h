/* A reference count that threads do not contend for.
 *
 * While it is open it cannot reach zero, so each thread counts in a shard of its own. Closing it
 * moves the shards' sum to one shared counter, where the last leaver can see that it is the last.
 */
#pragma once

#include "core/base/thread.h"

#include <cumr/resource.h>

enum { CUMR_HOLD_SHARDS = 64, CUMR_SHARD_CLOSED = 1, CUMR_ONE_HOLD = 2 };

typedef struct cumr_holds {
    atomic_long shared;
    void (*drained)(struct cumr_holds *holds);
    cumr_resource *resource; /* that they keep */
    struct {
        alignas(CUMR_APART) atomic_long word;
    } shards[CUMR_HOLD_SHARDS];
} cumr_holds;

/* It starts closed and drained. */
void cumr_holds_init(cumr_holds *holds, void (*drained)(cumr_holds *holds));

/* The caller serializes these two. Each returns true if the count is or was zero; after a close
 * that did, the caller calls drained. */
bool cumr_holds_open(cumr_holds *holds);
bool cumr_holds_close(cumr_holds *holds);

bool cumr_holds_enter_closed(cumr_holds *holds);

/* The first threads have a shard each, and the rest share the one of the shared slot. */
static inline unsigned cumr_holds_shard(void) {
    unsigned slot = cumr_this_thread()->slot;
    return slot < CUMR_HOLD_SHARDS ? slot : CUMR_SHARED_SLOT;
}

static inline bool cumr_holds_add_to_shard(cumr_holds *holds, long change) {
    atomic_long *word = &holds->shards[cumr_holds_shard()].word;
    long value = atomic_load_explicit(word, memory_order_relaxed);
    while (!CUMR_UNLIKELY(value & CUMR_SHARD_CLOSED))
        if (atomic_compare_exchange_weak(word, &value, value + change * CUMR_ONE_HOLD)) return true;
    return false;
}

/* Fails once it has drained. */
static inline bool cumr_holds_enter(cumr_holds *holds) {
    return cumr_holds_add_to_shard(holds, 1) || cumr_holds_enter_closed(holds);
}

/* For a caller that keeps it from being closed meanwhile, which spares the atomic operation. */
static inline bool cumr_holds_enter_kept_open(cumr_holds *holds) {
    unsigned shard = cumr_holds_shard();
    atomic_long *word = &holds->shards[shard].word;
    long value = atomic_load_explicit(word, memory_order_relaxed);
    if (CUMR_UNLIKELY(shard == CUMR_SHARED_SLOT || value & CUMR_SHARD_CLOSED))
        return cumr_holds_enter(holds);
    atomic_store_explicit(word, value + CUMR_ONE_HOLD, memory_order_relaxed);
    return true;
}

static inline void cumr_holds_leave(cumr_holds *holds, long count) {
    if (!cumr_holds_add_to_shard(holds, -count) && atomic_fetch_sub(&holds->shared, count) == count)
        holds->drained(holds);
}

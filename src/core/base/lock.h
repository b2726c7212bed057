/* The spin lock, and the order in which locks are taken. */
#pragma once

#include "core/base/compiler.h"

/* Under a lock, only those of a lower rank may be taken. */
typedef enum {
    CUMR_LOCK_LEAF,
    CUMR_LOCK_METER,
    CUMR_LOCK_OUTER_METER,
    CUMR_LOCK_ADAPTOR,
    CUMR_LOCK_SHARD,
    CUMR_LOCK_CACHE_STREAM,
    CUMR_LOCK_CACHE,
    CUMR_LOCK_OUTERMOST
} cumr_lock_rank;

/* A spin lock, for sections that are nearly always short. Under one, no script runs, and no thread
 * sleeps or waits for a stream; it may take a mutex whose holders do none of these either. Zeroed,
 * it is a free leaf. */
typedef struct {
    atomic_bool taken;
    uint8_t rank;
} cumr_lock;

/* Only with assertions: a bit for each rank that this thread holds. */
CUMR_INTERNAL unsigned *cumr_held_ranks(void);
#define CUMR_ASSERT_NO_LOCK() CUMR_ASSERT(!*cumr_held_ranks())

CUMR_INTERNAL void cumr_sleep(long nanoseconds);
CUMR_INTERNAL int64_t cumr_now(void); /* in nanoseconds of a monotonic clock */

static inline void cumr_spin_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

CUMR_INTERNAL void cumr_lock_contended(cumr_lock *lock);

/* Without the check of the order, for one of many that are always taken along a list. */
static inline void cumr_lock_acquire_next(cumr_lock *lock) {
    if (CUMR_UNLIKELY(atomic_exchange_explicit(&lock->taken, true, memory_order_acquire)))
        cumr_lock_contended(lock);
    if (CUMR_ASSERTIONS) *cumr_held_ranks() |= 1U << lock->rank;
}

static inline void cumr_lock_acquire(cumr_lock *lock) {
    CUMR_ASSERT(!(*cumr_held_ranks() & ((2U << lock->rank) - 1)));
    cumr_lock_acquire_next(lock);
}

static inline void cumr_lock_release(cumr_lock *lock) {
    CUMR_ASSERT(lock->taken);
    if (CUMR_ASSERTIONS) *cumr_held_ranks() &= ~(1U << lock->rank);
    atomic_store_explicit(&lock->taken, false, memory_order_release);
}

/* The lock of a Lua state that cumr owns.
 *
 * A state is slow to move between cores, and waking a thread is slower than most callbacks. So a
 * thread that keeps coming back keeps the lock for a whole turn, and its release is only a store.
 * Of those that wait, the first watches the lock, and the rest sleep in the order of their coming.
 * The first takes it as soon as it lies idle, and claims it when the turn is over. */
#pragma once

#include "core/base/compiler.h"

#include <pthread.h>
#include <semaphore.h>

typedef struct {
    alignas(CUMR_APART) atomic_bool is_taken;
    atomic_bool is_claimed;  /* newcomers have to queue */
    atomic_bool has_sleeper; /* the first, on freed */
    atomic_uint releases;
    alignas(CUMR_APART) sem_t freed;
    pthread_mutex_t queue_lock;
    struct cumr_waiter *first, *last;
} cumr_turns;

void cumr_turns_init(cumr_turns *self);
void cumr_turns_wait(cumr_turns *self);

static inline bool cumr_turns_try(cumr_turns *self) {
    return !atomic_load_explicit(&self->is_claimed, memory_order_relaxed) &&
           !atomic_exchange_explicit(&self->is_taken, true, memory_order_acquire);
}

static inline void cumr_turns_take(cumr_turns *self) {
    if (CUMR_UNLIKELY(!cumr_turns_try(self))) cumr_turns_wait(self);
}

/* It may miss a thread that is just falling asleep, so that one sleeps only briefly. */
static inline void cumr_turns_give(cumr_turns *self) {
    unsigned releases = atomic_load_explicit(&self->releases, memory_order_relaxed);
    atomic_store_explicit(&self->releases, releases + 1, memory_order_relaxed);
    atomic_store_explicit(&self->is_taken, false, memory_order_release);
    if (CUMR_UNLIKELY(atomic_load_explicit(&self->has_sleeper, memory_order_relaxed)) &&
        atomic_exchange(&self->has_sleeper, false))
        sem_post(&self->freed);
}

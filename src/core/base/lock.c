#include "core/base/lock.h"

#include <sched.h>
#include <time.h>

enum { SPINS_BEFORE_YIELD = 200, SPINS_BEFORE_SLEEP = 1000, SLEEP_NANOSECONDS = 50 * 1000 };

unsigned *cumr_held_ranks(void) {
    static _Thread_local unsigned ranks;
    return &ranks;
}

void cumr_sleep(long nanoseconds) {
    CUMR_ASSERT_NO_LOCK();
    nanosleep(&(struct timespec){0, nanoseconds}, NULL);
}

int64_t cumr_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

CUMR_SLOW_PATH void cumr_lock_contended(cumr_lock *lock) {
    for (unsigned spins = 0;; spins++) {
        if (!atomic_load_explicit(&lock->taken, memory_order_relaxed) &&
            !atomic_exchange_explicit(&lock->taken, true, memory_order_acquire))
            return;
        if (spins >= SPINS_BEFORE_SLEEP) nanosleep(&(struct timespec){0, SLEEP_NANOSECONDS}, NULL);
        else if (spins >= SPINS_BEFORE_YIELD) sched_yield();
        cumr_spin_pause();
    }
}

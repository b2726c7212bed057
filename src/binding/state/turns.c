#include "binding/state/turns.h"

#include "core/base/lock.h"

#include <time.h>

/* In nanoseconds. */
enum {
    TURN = 1000 * 1000,
    IDLE = 600,            /* a thread that is busy allocating is back sooner than this */
    GLANCE = 1000,         /* between the first looks; each costs the holder a cache miss */
    LONG_WAIT = 20 * 1000, /* from here on it is worth sleeping */
    PAUSE = 50 * 1000,     /* between the later looks */
    NAP = 2 * 1000 * 1000
};

typedef struct cumr_waiter {
    struct cumr_waiter *next;
    sem_t is_first;
} waiter;

void cumr_turns_init(cumr_turns *self) {
    sem_init(&self->freed, 0, 0);
    pthread_mutex_init(&self->queue_lock, NULL);
}

static int64_t spin_for(int64_t nanoseconds) {
    int64_t now = cumr_now();
    for (int64_t end = now + nanoseconds; now < end; now = cumr_now()) cumr_spin_pause();
    return now;
}

static bool take_if_free(cumr_turns *self) {
    return !self->is_taken && !atomic_exchange(&self->is_taken, true);
}

/* False when the turn is over, or one call has held the lock for long. */
static bool take_when_idle(cumr_turns *self) {
    int64_t start = cumr_now(), last_release = start;
    for (int64_t now = start; now < start + TURN && now < last_release + LONG_WAIT;) {
        unsigned releases = self->releases;
        now = spin_for(self->is_taken ? GLANCE : IDLE);
        if (self->releases == releases) {
            if (take_if_free(self)) return true;
            continue;
        }
        if (now > start + LONG_WAIT) cumr_sleep(PAUSE);
        last_release = now = cumr_now();
    }
    return false;
}

static void nap(cumr_turns *self) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + NAP;
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    self->has_sleeper = true;
    if (self->is_taken) sem_timedwait(&self->freed, &until);
    self->has_sleeper = false;
}

static void claim(cumr_turns *self) {
    self->is_claimed = true;
    for (int64_t end = cumr_now() + LONG_WAIT; !take_if_free(self); cumr_spin_pause())
        if (cumr_now() > end) nap(self);
    self->is_claimed = false;
}

CUMR_SLOW_PATH void cumr_turns_wait(cumr_turns *self) {
    waiter own = {0};
    sem_init(&own.is_first, 0, 0);
    pthread_mutex_lock(&self->queue_lock);
    bool is_first = !self->first;
    *(is_first ? &self->first : &self->last->next) = &own;
    self->last = &own;
    pthread_mutex_unlock(&self->queue_lock);
    while (!is_first) is_first = sem_wait(&own.is_first) == 0; /* a signal may interrupt it */

    if (!take_when_idle(self)) claim(self);

    pthread_mutex_lock(&self->queue_lock);
    waiter *next = self->first = own.next;
    pthread_mutex_unlock(&self->queue_lock);
    if (next) sem_post(&next->is_first);
    sem_destroy(&own.is_first);
}

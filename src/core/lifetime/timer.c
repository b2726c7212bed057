#include "core/lifetime/timer.h"

#include "core/base/background.h"

#include <pthread.h>

typedef struct timer {
    struct timer *next;
    cumr_resource *mr;
    int64_t interval, due;
} timer;

enum { SECOND = 1000 * 1000 * 1000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static timer *timers;
static bool has_thread;

static timer *earliest(void) {
    timer *first = timers;
    for (timer *at = timers; at; at = at->next)
        if (at->due < first->due) first = at;
    return first;
}

static void ring(cumr_resource *mr) {
    if (!cumr_background_begin()) return;
    cumr_hooks *hooks = mr->hooks;
    hooks->functions->signal(hooks, &(cumr_signal){0});
    cumr_background_end();
}

/* An interval that is missed is not made up for. */
static void *run(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) {
        timer *next = earliest();
        if (!next) {
            pthread_cond_wait(&changed, &lock);
        } else if (next->due > cumr_now()) {
            struct timespec due = {next->due / SECOND, next->due % SECOND};
            pthread_cond_timedwait(&changed, &lock, &due);
        } else {
            cumr_resource *mr = next->mr;
            next->due = cumr_now() + next->interval;
            cumr_resource_watch(mr);
            pthread_mutex_unlock(&lock);
            ring(mr);
            cumr_resource_unwatch(mr);
            pthread_mutex_lock(&lock);
        }
    }
    return unused;
}

static cumr_status start_thread(void) {
    cumr_init_condition(&changed);
    CUMR_TRY(cumr_background_start("cumr-timer", run));
    has_thread = true;
    return CUMR_OK;
}

static cumr_status set(cumr_resource *mr, int64_t interval) {
    timer **link = &timers;
    while (*link && (*link)->mr != mr) link = &(*link)->next;
    timer *self = *link;
    if (!interval) {
        if (self) *link = self->next;
        free(self);
        return CUMR_OK;
    }
    if (!has_thread) CUMR_TRY(start_thread());
    if (!self) self = *link = calloc(1, sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    *self = (timer){self->next, mr, interval, cumr_now() + interval};
    pthread_cond_signal(&changed);
    return CUMR_OK;
}

cumr_status cumr_timer_set(cumr_resource *mr, int64_t nanoseconds) {
    if (cumr_is_rehearsal || cumr_is_forked) return CUMR_OK;
    pthread_mutex_lock(&lock);
    cumr_status status = set(mr, nanoseconds);
    pthread_mutex_unlock(&lock);
    return status;
}

#include "core/base/background.h"

#include "core/base/thread.h"

#include <signal.h>
#include <string.h>

enum { MOST_NAPS = 2000, NAP_NANOSECONDS = 1000 * 1000 };

bool cumr_is_rehearsal;
static atomic_int pauses, workers;

bool cumr_background_begin(void) {
    workers++;
    cumr_thread_state.works_in_background = true;
    if (!pauses) return true;
    cumr_background_end();
    return false;
}

void cumr_background_end(void) {
    cumr_thread_state.works_in_background = false;
    workers--;
}

/* The work may be waiting for a script whose lock this thread has. */
void cumr_background_pause(void) {
    int own = cumr_thread_state.works_in_background;
    pauses++;
    for (int naps = 0; !cumr_is_forked && workers > own && naps < MOST_NAPS; naps++)
        nanosleep(&(struct timespec){0, NAP_NANOSECONDS}, NULL);
}

void cumr_background_resume(void) {
    pauses--;
}

int cumr_create_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return cause;
}

void cumr_init_condition(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

cumr_status cumr_background_start(const char *name, void *(*run)(void *)) {
    pthread_t thread;
    cumr_watch_for_fork();
    int cause = cumr_create_thread(&thread, run, NULL);
    if (cause)
        return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY, "cannot start a thread: %s", strerror(cause));
    pthread_setname_np(thread, name);
    pthread_detach(thread);
    atexit(cumr_background_pause);
    return CUMR_OK;
}

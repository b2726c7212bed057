#include "core/base/background.h"

#include "core/base/thread.h"

#include <pthread.h>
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

void cumr_background_stop_at_exit(void) {
    atexit(cumr_background_pause);
}

cumr_status cumr_background_start(const char *name, void *(*run)(void *)) {
    sigset_t all, before;
    pthread_t thread;
    cumr_watch_for_fork();
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY, "cannot start a thread: %s", strerror(cause));
    pthread_setname_np(thread, name);
    pthread_detach(thread);
    cumr_background_stop_at_exit();
    return CUMR_OK;
}

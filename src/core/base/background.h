/* cumr's own threads, which work while the program does something else or nothing. */
#pragma once

#include "core/base/status.h"

#include <pthread.h>

/* Set in a process that only tries a policy out. It joins no group, does not listen, and runs no
 * timer, so that nothing outside it changes its result. */
CUMR_INTERNAL bool cumr_is_rehearsal;

/* As pthread_create, for a thread that takes none of the host's signals. */
int cumr_create_thread(pthread_t *thread, void *(*run)(void *), void *argument);

/* For timed waits by the clock of cumr_now. */
void cumr_init_condition(pthread_cond_t *condition);

/* Such a thread that is never joined. The process's exit is a pause without end, which begins
 * before the exit handlers that are registered by now. */
cumr_status cumr_background_start(const char *name, void *(*run)(void *));

/* Work that calls the driver or a script lies between these. The first gives false, and then there
 * is nothing to end, during a pause and once the process is exiting. */
bool cumr_background_begin(void);
void cumr_background_end(void);

/* The first waits a few seconds at most for the work that is under way. */
void cumr_background_pause(void);
void cumr_background_resume(void);

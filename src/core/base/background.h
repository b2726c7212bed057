/* cumr's own threads, which work while the program does something else or nothing. */
#pragma once

#include "core/base/status.h"

/* Set in a process that only tries a policy out. It joins no group, does not listen, and runs no
 * timer, so that nothing outside it changes its result. */
CUMR_INTERNAL bool cumr_is_rehearsal;

/* The thread gets no signals, and is never joined. */
cumr_status cumr_background_start(const char *name, void *(*run)(void *));

/* Work that calls the driver or a script lies between these. The first gives false, and then there
 * is nothing to end, during a pause and once the process is exiting. */
bool cumr_background_begin(void);
void cumr_background_end(void);

/* The first waits a few seconds at most for the work that is under way. */
void cumr_background_pause(void);
void cumr_background_resume(void);

/* The process's exit is a pause without end. Each call makes it begin before the exit handlers that
 * are registered by now. */
void cumr_background_stop_at_exit(void);

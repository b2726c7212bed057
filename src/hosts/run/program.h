/* Finding a program, and whether the loader will preload a library into it. Both take no memory but
 * the stack's, so they can run between vfork and exec. */
#pragma once

#include <limits.h>

/* It searches PATH as a shell does. Gives 0, or the cause as errno. */
int run_program_find(const char *name, char path[PATH_MAX]);

typedef enum {
    RUN_OPEN,
    RUN_OPAQUE,     /* static or unreadable: it passes its environment on, and is best left alone */
    RUN_FOREIGN,    /* its loader would fail at the library */
    RUN_PRIVILEGED, /* its loader drops LD_PRELOAD */
} run_obstacle_kind;

enum { RUN_HEAD_SIZE = 256 }; /* what Linux reads of a script's first line */

typedef struct {
    run_obstacle_kind kind;
    const char *cause;               /* such as "is setuid" */
    char interpreter[RUN_HEAD_SIZE]; /* if it is a script's interpreter that has it, or else "" */
} run_obstacle;

run_obstacle run_program_check(const char *path);

/* How much memory the host can give. The kernel grants far more than that, and then kills the
 * process that touches it. */
#pragma once

#include "core/base/compiler.h"

/* CUMR_NO_LIMIT where the system does not tell. */
typedef struct {
    size_t total;
    size_t available; /* less a margin for the rest of the program */
} cumr_host_room;

/* The least of the machine's and of each control group's that the process is in. */
cumr_host_room cumr_host_room_read(void);

/* The folder that has proc/ and sys/. A test may change it. */
CUMR_INTERNAL const char *cumr_system_root;

/* How a process answers the other members of its group, and the commands that reach it. A
 * thread listens from the first use of a device on. */
#pragma once

#include "core/group/call.h"

#include <cumr/policy.h>

/* connection.c. Reads a request, sees to its reply, and closes the descriptor. */
void cumr_control_serve(int fd);

/* answers.c. The reply is zeroed, and for the figures has room for every device. */
void cumr_control_answer(const cumr_call_request *request, cumr_call_reply *reply);

/* Reloads every policy of the process, and counts them. The library that has policies sets it. */
typedef cumr_status (*cumr_reloader)(const cumr_setting *settings, size_t setting_count,
                                     uint32_t *policy_count);
CUMR_INTERNAL _Atomic cumr_reloader cumr_control_reloader;

/* sleep.c */
cumr_status cumr_control_shift(const cumr_call_request *request, cumr_call_reply *reply);

/* figures.c */
void cumr_control_read_figures(int device, cumr_device_figures *figures);

/* For a host that knows the program's live bytes better than the resources do. */
extern uint64_t (*cumr_control_live_bytes)(int device);

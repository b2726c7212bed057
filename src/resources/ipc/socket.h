/* Waiting on sockets, and their failures. */
#pragma once

#include "core/base/compiler.h"

#define CUMR_NO_DEADLINE INT64_MAX

/* In milliseconds of a monotonic clock. A negative timeout gives none. */
CUMR_INTERNAL int64_t cumr_deadline_after(int timeout_milliseconds);

/* Fails unless it is a Unix stream socket. */
CUMR_INTERNAL cumr_status cumr_socket_check(int socket);

/* Returns 0 once poll has one of the events or an error for the socket, else a value for errno. */
CUMR_INTERNAL int cumr_socket_wait(int socket, short events, int64_t deadline);

/* Sets the last error and errno, and returns CUMR_ERROR_IO. */
CUMR_INTERNAL cumr_status cumr_socket_failure(const char *action, int cause);

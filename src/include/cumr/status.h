/* Versions, errors, reports and live counts. */
#ifndef CUMR_STATUS_H
#define CUMR_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CUMR_VERSION "0.1.0"

#define CUMR_NO_LIMIT SIZE_MAX

#ifdef __cplusplus
#define CUMR_API extern "C" __attribute__((visibility("default")))
#else
#define CUMR_API extern __attribute__((visibility("default")))
#endif

typedef enum cumr_status {
    CUMR_OK = 0,
    CUMR_ERROR_OUT_OF_MEMORY = 1,
    CUMR_ERROR_REFUSED = 2, /* a policy said no */
    CUMR_ERROR_INVALID_ARGUMENT = 3,
    CUMR_ERROR_NOT_SUPPORTED = 4,
    CUMR_ERROR_DRIVER = 5,
    CUMR_ERROR_SCRIPT = 6,
    CUMR_ERROR_STATE_CLOSED = 7, /* the call needs a Lua state that is gone */
    CUMR_ERROR_IO = 8            /* a socket or file descriptor failed */
} cumr_status;

/* The loaded library's CUMR_VERSION. */
CUMR_API const char *cumr_version(void);

/* A static name such as "out_of_memory", the same that Lua sees. */
CUMR_API const char *cumr_status_name(cumr_status status);

/* This thread's last failure in words; never NULL. Read it before the thread's next cumr call. */
CUMR_API const char *cumr_last_error(void);

/* Sets cumr_last_error() and returns status, for the callbacks that a host gives to cumr. */
CUMR_API cumr_status cumr_set_error(cumr_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Receives the failures that have no caller to return to. It may run on any thread, also inside
 * a Lua finalizer. NULL restores the default, which is stderr or a Lua warning. message lasts until
 * it returns. A callback that was replaced may still be running, so its user must outlast that. */
typedef void (*cumr_report_callback)(void *user, cumr_status status, const char *message);
CUMR_API void cumr_set_report_callback(cumr_report_callback callback, void *user);

typedef enum cumr_live_kind {
    CUMR_LIVE_ALLOCATIONS = 0,          /* blocks that are out or kept, each counted once */
    CUMR_LIVE_POOLS = 1,                /* pools that cumr created or mapped */
    CUMR_LIVE_RESERVATIONS = 2,         /* address ranges */
    CUMR_LIVE_PHYSICAL_ALLOCATIONS = 3, /* the memory mapped into those ranges */
    CUMR_LIVE_STREAMS = 4,              /* streams from cumr_stream_create */
    CUMR_LIVE_GRAPHS = 5,
    CUMR_LIVE_IPC_DESCRIPTORS = 6
} cumr_live_kind;

/* Counts over the whole process: exact while no other thread is in cumr, 0 for an unknown kind. */
CUMR_API size_t cumr_live_count(cumr_live_kind kind);

/* Reads "4096", "512MiB" or "1.5 GB". KiB and K are 1024 bytes and KB is 1000, in either letter
 * case. A fraction of a larger unit is rounded down to whole bytes. Fails with INVALID_ARGUMENT for
 * other text, and from 2^63 bytes on. */
CUMR_API cumr_status cumr_parse_size(const char *text, size_t *size);

#endif

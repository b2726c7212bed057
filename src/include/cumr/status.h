/* Versions, errors, reports, live counts and sizes. */
#ifndef CUMR_STATUS_H
#define CUMR_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The version of these headers. Compare it with cumr_version to see whether the loaded library
 * matches. */
#define CUMR_VERSION "0.1.0"

/* Pass this as a limit to lift it. Functions that report a limit give it where there is none. */
#define CUMR_NO_LIMIT SIZE_MAX

#ifdef __cplusplus
#define CUMR_API extern "C" __attribute__((visibility("default")))
#else
#define CUMR_API extern __attribute__((visibility("default")))
#endif

/* What most functions return. cumr_last_error has the details of a failure. A device fault, such as
 * a device-side assert, makes every later call that needs the driver fail with CUMR_ERROR_DRIVER;
 * see docs/lifetime.md#after-a-device-fault. */
typedef enum cumr_status {
    /* The call succeeded. */
    CUMR_OK = 0,
    /* The device or the host has no memory left, or a Faults adaptor injected the failure. */
    CUMR_ERROR_OUT_OF_MEMORY = 1,
    /* A policy or a quota turned the request down. */
    CUMR_ERROR_REFUSED = 2,
    /* The caller made a mistake, or an IPC descriptor is bad. */
    CUMR_ERROR_INVALID_ARGUMENT = 3,
    /* This resource, device, driver or thread cannot do what was asked. */
    CUMR_ERROR_NOT_SUPPORTED = 4,
    /* A driver call failed, a device has faulted, or there is no driver. */
    CUMR_ERROR_DRIVER = 5,
    /* A Lua script raised an error or exceeded one of its limits. */
    CUMR_ERROR_SCRIPT = 6,
    /* The call needs a Lua state that has been closed. */
    CUMR_ERROR_STATE_CLOSED = 7,
    /* A socket or a file failed. */
    CUMR_ERROR_IO = 8
} cumr_status;

/* Returns the CUMR_VERSION that the loaded library was built with, as a static string. */
CUMR_API const char *cumr_version(void);

/* Returns a static string such as "out_of_memory". Lua scripts see the same names as error
 * codes. */
CUMR_API const char *cumr_status_name(cumr_status status);

/* Describes the calling thread's last failure. The result is never NULL. cumr owns it, and the
 * thread's next call into cumr may overwrite it. */
CUMR_API const char *cumr_last_error(void);

/* Sets the text of cumr_last_error from a printf format, and returns `status`. A callback that you
 * give to cumr uses it to explain a failure: `return cumr_set_error(status, "why");`. */
CUMR_API cumr_status cumr_set_error(cumr_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Receives the failures that have no caller to return to, such as that of a release by the garbage
 * collector. It may run on any thread, and inside a Lua finalizer, and it may call cumr. `message`
 * is valid until it returns. */
typedef void (*cumr_report_callback)(void *user, cumr_status status, const char *message);

/* Sets the process's report callback. NULL restores the default, which writes to stderr or gives a
 * Lua warning. The callback that was replaced may still be running on another thread, so its `user`
 * data must stay valid until it has returned. */
CUMR_API void cumr_set_report_callback(cumr_report_callback callback, void *user);

/* The kinds of object that cumr_live_count counts. */
typedef enum cumr_live_kind {
    /* Blocks that a caller holds or a script keeps for reuse. Each counts once. */
    CUMR_LIVE_ALLOCATIONS = 0,
    /* Driver pools that cumr created, or mapped from another process. */
    CUMR_LIVE_POOLS = 1,
    /* Reserved ranges of virtual addresses. */
    CUMR_LIVE_RESERVATIONS = 2,
    /* Pieces of physical memory that are mapped into those ranges. */
    CUMR_LIVE_PHYSICAL_ALLOCATIONS = 3,
    /* Streams from cumr_stream_create. */
    CUMR_LIVE_STREAMS = 4,
    /* Graphs from cumr_stream_begin_capture. */
    CUMR_LIVE_GRAPHS = 5,
    /* IPC descriptors, whether made here or received. */
    CUMR_LIVE_IPC_DESCRIPTORS = 6
} cumr_live_kind;

/* Counts the objects of one kind in the whole process, which is how a test finds leaks. The count
 * is exact while no other thread is in cumr. An unknown kind gives 0. */
CUMR_API size_t cumr_live_count(cumr_live_kind kind);

/* Converts text such as "4096", "512MiB" or "1.5 GB" to bytes. KiB and K are 1024 bytes and KB is
 * 1000, in either letter case. A fraction is rounded down to whole bytes. Fails with
 * CUMR_ERROR_INVALID_ARGUMENT for any other text, and for 2^63 bytes or more. */
CUMR_API cumr_status cumr_parse_size(const char *text, size_t *size);

#endif

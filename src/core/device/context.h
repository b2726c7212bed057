/* A device's primary context. It is retained at first use and lives as long as the process. */
#pragma once

#include "core/device/backend.h"

enum { CUMR_MAX_DEVICES = 64 };

typedef struct cumr_context {
    int ordinal;
    CUdevice device;
    CUcontext handle;
    char name[128];
} cumr_context;

/* Enough to index a table of devices; it loads no driver. */
static inline cumr_status cumr_check_device_number(int device) {
    if (device >= 0 && device < CUMR_MAX_DEVICES) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "device %d does not exist", device);
}

CUMR_INTERNAL cumr_status cumr_context_get(int ordinal, cumr_context **context);

CUMR_INTERNAL cumr_context *cumr_context_if_open(int ordinal); /* else NULL */

/* The bytes that a fraction of the device's memory stands for. */
cumr_status cumr_device_share(int device, double share, size_t *bytes);

/* These open no context. The UUID is as NVML writes it, less "GPU-", in up to 40 bytes. */
CUMR_INTERNAL cumr_status cumr_device_total_memory(int device, size_t *bytes);
CUMR_INTERNAL cumr_status cumr_device_uuid(int device, char *text);

/* NULL if no driver is loaded, or it does not know the argument. Neither loads one. */
cumr_context *cumr_context_of_stream(CUstream handle);
cumr_status cumr_context_of_pointer(uintptr_t ptr, cumr_context **context);

/* Fails with NOT_SUPPORTED, naming the feature, unless the attribute is set. */
cumr_status cumr_context_require(const cumr_context *context, CUdevice_attribute attribute,
                                 const char *feature);

/* Sets the error for a request that the device has no room for. */
cumr_status cumr_context_out_of_memory(cumr_context *context, size_t size);

/* Every driver call is made inside a scope. It makes a context current, and puts the thread in
 * relaxed capture mode so that the call ruins no capture on another stream. */
typedef struct {
    bool pushed;
    CUstreamCaptureMode mode;
} cumr_scope;

/* context may be NULL for calls that need none. After a failure there is nothing to leave. */
static inline cumr_status cumr_scope_enter(cumr_scope *scope, const cumr_context *context) {
    if (CUMR_UNLIKELY(atomic_load_explicit(&cumr_driver_is_down, memory_order_relaxed)))
        return CUMR_DRIVER_IS_DOWN();
    scope->pushed = false;
    if (context) {
        CUcontext current;
        CUMR_TRY(CUMR_DRIVER(context_get_current, &current));
        scope->pushed = current != context->handle;
        if (scope->pushed) CUMR_TRY(CUMR_DRIVER(context_push, context->handle));
    }
    scope->mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cumr_driver.exchange_capture_mode(&scope->mode);
    return CUMR_OK;
}

/* Returns status, so that a scope's last call can be its argument. */
static inline cumr_status cumr_scope_leave(cumr_scope *scope, cumr_status status) {
    if (scope->mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        cumr_driver.exchange_capture_mode(&scope->mode);
    CUcontext popped;
    if (scope->pushed) cumr_driver.context_pop(&popped);
    return status;
}

/* The status of a call that is made inside a scope, or of the failure to enter that. */
#define CUMR_IN_SCOPE(context, call)                                                               \
    __extension__({                                                                                \
        cumr_scope cumr_own_scope;                                                                 \
        cumr_status cumr_entered = cumr_scope_enter(&cumr_own_scope, context);                     \
        cumr_entered == CUMR_OK ? cumr_scope_leave(&cumr_own_scope, call) : cumr_entered;          \
    })

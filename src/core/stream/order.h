/* An order names the stream that an operation is ordered on. It is a value, so that the warm path
 * can pass a host's handle along without making an object for it. */
#pragma once

#include "core/stream/stream.h"

typedef struct cumr_order {
    CUstream handle;
    cumr_stream *stream;   /* NULL for a token, and for a host's handle that is good now */
    cumr_context *context; /* NULL if no device is involved: then there is nothing to order */
} cumr_order;

/* An order in a struct owns a reference to its stream; one passed as an argument borrows it. */
static inline cumr_order cumr_order_copy(const cumr_order *order) {
    if (order->stream) cumr_stream_retain(order->stream);
    return *order;
}

static inline void cumr_order_drop(cumr_order *order) {
    if (order->stream) cumr_stream_release(order->stream);
    order->stream = NULL;
}

static inline void cumr_order_assign(cumr_order *owned, const cumr_order *value) {
    cumr_order previous = *owned;
    *owned = *value;
    if (value->stream == previous.stream) return;
    cumr_stream_retain(value->stream);
    cumr_order_drop(&previous);
}

static inline cumr_order cumr_order_default(cumr_context *context) {
    return (cumr_order){NULL, NULL, context};
}

static inline cumr_order cumr_order_of_stream(cumr_stream *stream) {
    return (cumr_order){stream->handle, stream->kind == CUMR_STREAM_DEFAULT ? NULL : stream,
                        stream->context};
}

/* Binds a token to context, which is NULL for a resource with no device. */
static inline cumr_order cumr_order_of_handle(CUstream handle, cumr_context *context) {
    if (cumr_is_token(handle)) return (cumr_order){cumr_bind_token(handle), NULL, context};
    cumr_stream *owned = cumr_stream_find_owned(handle);
    if (owned) return (cumr_order){handle, owned, owned->context};
    return (cumr_order){handle, NULL, context ? context : cumr_context_of_stream(handle)};
}

/* The same order, for memory on a device, if it came by way of a resource with none. */
static inline cumr_order cumr_order_within(const cumr_order *order, cumr_context *context) {
    return (cumr_order){order->handle, order->stream, order->context ? order->context : context};
}

/* True for a host's bare handle, which must not be stored past the call as it is. */
static inline bool cumr_order_is_bare(const cumr_order *order) {
    return !order->stream && order->context && !cumr_is_token(order->handle);
}

CUMR_INTERNAL cumr_order cumr_order_locate(const cumr_order *order);
bool cumr_order_equal(const cumr_order *a, const cumr_order *b);

/* Makes an owned order good after this call, and for all the work queued on its stream so far. */
CUMR_INTERNAL void cumr_order_outlive(cumr_order *owned);

/* A scope in which the driver can be given the order's stream. */
typedef struct {
    cumr_scope scope;
    CUstream handle;
    bool capturing;
    bool lapsed; /* handle is a stand-in, so the host's stream will not wait for work put on it */
} cumr_use;

enum {
    CUMR_USE_CONTEXT = 1,      /* the calls need a current context whatever the stream */
    CUMR_USE_CHECK_CAPTURE = 2 /* without it, capturing may be false for a capturing stream */
};

cumr_status cumr_use_begin_lapsed(cumr_use *use, const cumr_order *order);

/* The order must have a context. After a failure there is nothing to end. */
static inline cumr_status cumr_use_begin(cumr_use *use, const cumr_order *order, unsigned flags) {
    if (CUMR_UNLIKELY(order->stream && cumr_stream_has_lapsed(order->stream)))
        return cumr_use_begin_lapsed(use, order);
    bool token = cumr_is_token(order->handle);
    CUMR_TRY(
        cumr_scope_enter(&use->scope, token || flags & CUMR_USE_CONTEXT ? order->context : NULL));
    use->handle = cumr_unbind_token(order->handle);
    use->capturing = use->lapsed = false;
    /* Any use of the legacy stream ruins a blocking stream's capture, so a token is always asked.
     */
    if (!token && !(flags & CUMR_USE_CHECK_CAPTURE)) return CUMR_OK;
    cumr_status status = cumr_handle_is_capturing(use->handle, &use->capturing);
    return status == CUMR_OK ? CUMR_OK : cumr_scope_leave(&use->scope, status);
}

static inline cumr_status cumr_use_end(cumr_use *use, cumr_status status) {
    return cumr_scope_leave(&use->scope, status);
}

/* As CUMR_IN_SCOPE, for a use. It declares that under the given name, for call to refer to. */
#define CUMR_IN_USE(use, order, flags, call)                                                       \
    __extension__({                                                                                \
        cumr_use use;                                                                              \
        cumr_status cumr_begun = cumr_use_begin(&(use), order, flags);                             \
        cumr_begun == CUMR_OK ? cumr_use_end(&(use), call) : cumr_begun;                           \
    })

/* Call it after queuing work that the order's later work must follow. */
static inline cumr_status cumr_use_settle(const cumr_use *use) {
    return use->lapsed ? CUMR_DRIVER(stream_synchronize, use->handle) : CUMR_OK;
}

static inline bool cumr_handle_is_plain(CUstream handle) {
    CUstreamCaptureStatus state;
    return cumr_driver.stream_is_capturing(handle, &state) == CUDA_SUCCESS &&
           state == CU_STREAM_CAPTURE_STATUS_NONE;
}

CUMR_INTERNAL bool cumr_per_thread_is_plain(const cumr_order *order);

/* Whether the stream can be used from here and is known not to capture. The legacy stream cannot
 * capture, so it takes no question to the driver. The order must have a context. */
static inline bool cumr_order_is_plain(const cumr_order *order) {
    if (CUMR_UNLIKELY(atomic_load_explicit(&cumr_driver_is_down, memory_order_relaxed)))
        return false;
    if (cumr_is_token(order->handle))
        return cumr_is_legacy(order->handle) || cumr_per_thread_is_plain(order);
    return !(order->stream && cumr_stream_has_lapsed(order->stream)) &&
           cumr_handle_is_plain(order->handle);
}

/* False also if the driver cannot say. */
bool cumr_order_is_capturing(const cumr_order *order);

cumr_status cumr_order_sync(const cumr_order *order);

/* Orders waiter's later work after other's. With for_release, that work is only cumr's own free. */
CUMR_INTERNAL cumr_status cumr_order_wait(const cumr_order *waiter, const cumr_order *other,
                                          bool for_release);

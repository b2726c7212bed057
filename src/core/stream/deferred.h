/* Releases that failed, or wait for a stream capture to end. Later calls try them again. */
#pragma once

#include "core/stream/order.h"

typedef struct cumr_deferred {
    struct cumr_deferred *next;
    void (*retry)(struct cumr_deferred *deferred); /* it may add itself again */
    /* A host's stream that it waits for. Finishing then takes an event for the whole context, which
     * would ruin that stream's next capture, so only a call on it or cumr_poll tries. */
    CUstream host_stream;
} cumr_deferred;

/* A bit for each group of handles whose calls have something to try. */
extern __attribute__((visibility("hidden"))) _Atomic uint64_t cumr_deferred_handles;

void cumr_deferred_add(cumr_deferred *deferred);
void cumr_deferred_add_harmless(cumr_deferred *deferred); /* it is tried during a capture too */
void cumr_deferred_try(const cumr_order *order);
CUMR_INTERNAL void cumr_deferred_finish(void); /* tries every one, as cumr_poll does */

static inline CUstream cumr_order_host_stream(const cumr_order *order) {
    return order->stream && order->stream->kind == CUMR_STREAM_HOST ? order->handle : NULL;
}

static inline bool cumr_deferred_concerns(CUstream handle) {
    uint64_t handles = atomic_load_explicit(&cumr_deferred_handles, memory_order_relaxed);
    return CUMR_UNLIKELY(handles) && handles >> cumr_stream_bucket(handle) % 64 & 1;
}

static inline void cumr_deferred_poll(const cumr_order *order) {
    if (cumr_deferred_concerns(order->handle)) cumr_deferred_try(order);
}

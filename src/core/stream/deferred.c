#include "core/stream/deferred.h"

_Atomic uint64_t cumr_deferred_handles;

static _Atomic(cumr_deferred *) list, harmless;

static void push(_Atomic(cumr_deferred *) *first, cumr_deferred *deferred) {
    CUstream handle = deferred->host_stream;
    deferred->next = *first;
    while (!atomic_compare_exchange_weak(first, &deferred->next, deferred)) {
    }
    cumr_deferred_handles |= handle ? 1ULL << cumr_stream_bucket(handle) % 64 : UINT64_MAX;
}

void cumr_deferred_add(cumr_deferred *deferred) {
    push(&list, deferred);
}

void cumr_deferred_add_harmless(cumr_deferred *deferred) {
    push(&harmless, deferred);
}

/* With no order, every one is tried. */
static void retry(_Atomic(cumr_deferred *) *first, const cumr_order *order) {
    for (cumr_deferred *next = atomic_exchange(first, NULL); next;) {
        cumr_deferred *deferred = next;
        next = deferred->next;
        if (order && deferred->host_stream && deferred->host_stream != order->handle)
            push(first, deferred);
        else deferred->retry(deferred);
    }
}

static void retry_all(const cumr_order *order) {
    cumr_deferred_handles = 0;
    retry(&harmless, NULL);
    retry(&list, order);
}

CUMR_SLOW_PATH void cumr_deferred_try(const cumr_order *order) {
    if (cumr_order_is_capturing(order)) retry(&harmless, NULL);
    else retry_all(order);
}

void cumr_deferred_finish(void) {
    if (!cumr_is_forked) retry_all(NULL);
}

#include "core/deferred.h"

_Atomic uint64_t cumr_deferred_handles;

static _Atomic(cumr_deferred *) list;

void cumr_deferred_add(cumr_deferred *deferred) {
    CUstream handle = deferred->host_stream;
    deferred->next = list;
    while (!atomic_compare_exchange_weak(&list, &deferred->next, deferred)) {
    }
    cumr_deferred_handles |= handle ? 1ULL << cumr_stream_bucket(handle) % 64 : UINT64_MAX;
}

/* With no order, every one is tried. */
static void retry(const cumr_order *order) {
    cumr_deferred_handles = 0;
    for (cumr_deferred *next = atomic_exchange(&list, NULL); next;) {
        cumr_deferred *deferred = next;
        next = deferred->next;
        if (order && deferred->host_stream && deferred->host_stream != order->handle)
            cumr_deferred_add(deferred);
        else deferred->retry(deferred);
    }
}

CUMR_SLOW_PATH void cumr_deferred_try(const cumr_order *order) {
    if (!cumr_order_is_capturing(order)) retry(order);
}

void cumr_poll(void) {
    if (!cumr_is_forked) retry(NULL);
}

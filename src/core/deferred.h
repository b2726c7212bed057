/* Releases that wait for a stream capture to end. Later calls try them again. */
#ifndef CUMR_CORE_DEFERRED_H
#define CUMR_CORE_DEFERRED_H

#include "core/order.h"

typedef struct cumr_deferred {
    struct cumr_deferred *next;
    void (*retry)(struct cumr_deferred *deferred); /* it may add itself again */
} cumr_deferred;

extern __attribute__((visibility("hidden"))) _Atomic(cumr_deferred *) cumr_deferred_list;

void cumr_deferred_add(cumr_deferred *deferred);

/* For a call on order. While that stream captures, trying would only take time. */
static inline void cumr_deferred_poll(const cumr_order *order) {
    if (CUMR_UNLIKELY(atomic_load_explicit(&cumr_deferred_list, memory_order_relaxed)) &&
        !cumr_order_is_capturing(order))
        cumr_poll();
}

#endif

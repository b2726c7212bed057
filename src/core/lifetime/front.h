/* A front is a handle that stays the same while the resource behind it is replaced. It has no
 * blocks: a pointer holds the generation that it came from, and that holds the resource. */
#pragma once

#include "core/lifetime/resource.h"

/* Generations are reused and never unlinked, so a reader needs no lock. */
typedef struct cumr_generation {
    cumr_holds holds; /* their resource is its target */
    struct cumr_front *front;
    struct cumr_generation *next;
    atomic_bool is_vacant;
} cumr_generation;

typedef struct cumr_front {
    cumr_resource base;
    _Atomic(cumr_generation *) current;
    _Atomic(cumr_generation *) generations;
    cumr_generation *reserved;

    /* The generation, while there is just one. A pointer's own hold then keeps it for a release. */
    _Atomic(cumr_generation *) only;
    cumr_lock lock; /* for that, and for vacating */
} cumr_front;

CUMR_INTERNAL const cumr_resource_ops cumr_front_ops;

/* Its owner serializes these. A switch needs a reserve before it, and retains target. A front
 * that is only watched is safe to use: it has nothing behind it once its references are gone. */
CUMR_INTERNAL cumr_status cumr_front_create(cumr_resource **front);
CUMR_INTERNAL cumr_status cumr_front_reserve(cumr_resource *front);
CUMR_INTERNAL void cumr_front_switch(cumr_resource *front, cumr_resource *target);

/* NULL for any other resource. Those that can be entered still have something behind them. */
static inline cumr_generation *cumr_generations_of(const cumr_resource *mr) {
    return mr->ops == &cumr_front_ops ? ((const cumr_front *)mr)->generations : NULL;
}

/* The resource that serves a C caller's handle, and one hold that the caller must leave. */
typedef struct {
    cumr_resource *mr;
    cumr_holds *holds;
} cumr_entry;

static inline cumr_status cumr_resource_enter(cumr_resource *mr, cumr_entry *entry) {
    CUMR_REFUSE_IF_FORKED();
    if (mr->ops != &cumr_front_ops) {
        *entry = (cumr_entry){mr, &mr->holds};
        if (cumr_holds_enter_kept_open(entry->holds)) return CUMR_OK;
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the resource has been released");
    }
    for (;;) {
        cumr_generation *generation = ((cumr_front *)mr)->current;
        if (CUMR_UNLIKELY(!generation))
            return CUMR_FAIL(CUMR_ERROR_STATE_CLOSED, "the policy is closed");
        if (cumr_holds_enter(&generation->holds)) {
            *entry = (cumr_entry){generation->holds.resource, &generation->holds};
            return CUMR_OK;
        }
    }
}

/* The same, but for a front that still has wanted behind it, that one. */
cumr_status cumr_resource_enter_own(cumr_resource *mr, const cumr_resource *wanted,
                                    cumr_entry *entry);

static inline cumr_status cumr_resource_leave(const cumr_entry *entry, cumr_status status) {
    cumr_holds_leave(entry->holds, 1);
    return status;
}

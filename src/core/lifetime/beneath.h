/* Finding the resources that a handle stands on. The search follows every branch of a router. */
#pragma once

#include "core/lifetime/resource.h"

enum { CUMR_FEW_FOUND = 4 };

/* Distinct resources, each with a reference. Zeroed, it is empty. It must not be copied. */
typedef struct {
    cumr_resource **items;
    size_t count, room;
    cumr_resource *few[CUMR_FEW_FOUND];
    cumr_resource **table; /* once there are more: by address, with twice the room */
} cumr_found;

/* Counts up whenever something may have come to stand on more, or on something else. */
extern __attribute__((visibility("hidden"))) _Atomic uint64_t cumr_shape_changes;
void cumr_shape_note_change(void);

typedef bool (*cumr_is_wanted)(cumr_resource *mr, const void *user);

/* Takes a reference, unless it has the resource already. */
cumr_status cumr_found_add(cumr_found *found, cumr_resource *mr);

/* Empties it, and returns status. */
cumr_status cumr_found_drop(cumr_found *found, cumr_status status);

/* Adds the first resource that is wanted on each way down from mr, which may be that itself. The
 * caller keeps mr alive, and drops found whether this fails or not. */
cumr_status cumr_find_beneath(cumr_resource *mr, cumr_is_wanted is_wanted, const void *user,
                              cumr_found *found);

/* The same for a handle and a kind of resource. It fails if there is none, and then leaves nothing
 * to drop. */
cumr_status cumr_find_all(cumr_resource *mr, const cumr_resource_ops *kind, cumr_found *found);

/* For sums: it leaves out one that stands on another, which counts the same blocks. */
cumr_status cumr_find_disjoint(cumr_resource *mr, const cumr_resource_ops *kind, cumr_found *found);

/* For what makes sense only for one resource: it also fails if there are several. It gives a
 * reference, for the second to drop. */
cumr_status cumr_find_one(cumr_resource *mr, const cumr_resource_ops *kind, cumr_resource **one);

static inline cumr_status cumr_done_with(cumr_resource *one, cumr_status status) {
    cumr_resource_unref(one);
    return status;
}

bool cumr_is_of_kind(cumr_resource *mr, const void *kind); /* a cumr_is_wanted */

/* Whether a handle may yet come to stand on more than it does now. */
CUMR_INTERNAL bool cumr_resource_has_router(cumr_resource *mr);

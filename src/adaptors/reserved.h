/* The sum of the reserved bytes beneath an adaptor, for a caller that asks at each request. */
#pragma once

#include "core/device/footprint.h"
#include "core/lifetime/resource.h"

/* Zeroed, it has not looked yet. */
typedef struct {
    _Atomic uint64_t seen_changes; /* of the footprint, at the last sum */
    atomic_bool has_unseen_growth;
    bool has_searched;
    uint64_t seen_shape;     /* at the last search */
    cumr_resource **sources; /* watched, so that one that a router has let go can end */
    size_t count;
} cumr_reserved;

static inline bool cumr_reserved_may_have_changed(const cumr_reserved *self) {
    return self->seen_changes != cumr_footprint_changes || self->has_unseen_growth;
}

/* The caller serializes these. After a failure of the first, the next call looks again. */
cumr_status cumr_reserved_sum(cumr_reserved *self, cumr_resource *mr, size_t *sum);
void cumr_reserved_free(cumr_reserved *self);

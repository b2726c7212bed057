/* A cache keeps for a graph what was allocated, recorded or released in its capture, so a quota
 * goes on counting that until the graph is gone. What a capture has released pays for those of its
 * later requests that the cache reuses it for. */
#pragma once

#include "core/lifetime/resource.h"

typedef struct {
    cumr_resource *quota;
    void (*refund)(cumr_resource *quota, cumr_tag_id tag, size_t size);
    atomic_size_t count; /* of its charges */
    cumr_lock lock;      /* for the trees, and for all that is in them */
    void *charges, *blocks;
} cumr_graph_charges;

/* Of one tag's small or large blocks, on one stream of one capture. */
typedef struct cumr_graph_charge cumr_graph_charge;

/* NULL unless the order is capturing. It lasts at least as long as the capture. */
cumr_graph_charge *cumr_graph_charge_find(cumr_graph_charges *all, const cumr_order *order,
                                          cumr_tag_id tag, bool is_small);

/* The first gives how much of a request is paid for already. The second undoes that for one that
 * has failed, and gives the same. */
size_t cumr_graph_charge_spend(cumr_graph_charge *self, size_t size);
size_t cumr_graph_charge_unspend(cumr_graph_charge *self, size_t size);

/* For a live block that the capture has allocated, which makes it its origin, or recorded. */
void cumr_graph_charge_own(cumr_graph_charge *self, uintptr_t ptr, bool is_origin);

/* For a release, in that capture if it is not NULL. True if graphs take over the charge. */
bool cumr_graph_charges_take_over(cumr_graph_charges *all, cumr_graph_charge *capture,
                                  const cumr_request *request, size_t size);

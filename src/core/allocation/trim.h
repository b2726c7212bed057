/* Giving unused memory back. */
#pragma once

#include "core/lifetime/resource.h"

/* Memory is taken in pieces of up to this size. So a request takes at most this much more of the
 * device than its size, and at most this much less once all that is idle has gone back. */
#define CUMR_LARGEST_PIECE ((size_t)64 << 20)
#define CUMR_SMALLEST_PAGE ((size_t)2 << 20)

/* These are for a caller that has a reference and no handle; the second skips the
 * override. */
cumr_status cumr_resource_trim_through(cumr_resource *mr, size_t keep_bytes);
CUMR_INTERNAL cumr_status cumr_resource_trim_itself(cumr_resource *mr, size_t keep_bytes);

/* Reclaims all that is idle, for a call that found no memory: true if it is worth repeating. */
bool cumr_resource_make_room(cumr_resource *mr);

/* A layer above the resources may hold memory that nobody uses, as PyTorch's allocator does with a
 * finished graph's pool. It is asked for that at a trim, at a policy's end, and before a shortage
 * counts. There is one for the process, which says whether it released anything. */
CUMR_INTERNAL void cumr_idle_set_reclaimer(bool (*reclaim)(int device));

/* It leaves cumr_last_error() alone. */
CUMR_INTERNAL bool cumr_idle_reclaim(int device);

/* For a source that found no memory for that size, or with 0 for an unknown one: if the
 * device is short, its other sources give back what is idle. It says whether there were any. */
bool cumr_trim_neighbours(const cumr_resource *mr, size_t size);

/* The same for memory that no source asks for. It leaves cumr_last_error() alone. */
bool cumr_trim_device(const cumr_context *context);

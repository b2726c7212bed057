/* A layer above the resources may hold memory that nobody uses, as PyTorch's allocator does with a
 * finished graph's pool. It is asked for that at a trim, at a policy's end, and before a shortage
 * counts. */
#ifndef CUMR_CORE_IDLE_H
#define CUMR_CORE_IDLE_H

#include "core/context.h"

/* One for the process. It says whether it released anything. */
CUMR_INTERNAL void cumr_idle_set_reclaimer(bool (*reclaim)(int device));

/* It leaves cumr_last_error() alone. */
CUMR_INTERNAL bool cumr_idle_reclaim(int device);

/* trim.c. For a source that found no memory for that size, or with 0 for an unknown one: if the
 * device is short, its other sources give back what is idle. It says whether there were any. */
bool cumr_trim_neighbours(const cumr_resource *mr, size_t size);

/* The same for memory that no source asks for. It leaves cumr_last_error() alone. */
bool cumr_trim_device(const cumr_context *context);

/* What the process's limit on the device leaves. The sources keep that account, in sources.c. */
size_t cumr_room_under_limit(int device);

#endif

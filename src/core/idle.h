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

#endif

/* The resources whose scripts are called at intervals. One thread serves them all. */
#pragma once

#include "core/lifetime/resource.h"

/* Starts the interval afresh, or with 0 ends the timer, which cannot fail. The resource has hooks,
 * and its owner ends the timer before it lets go. */
CUMR_INTERNAL cumr_status cumr_timer_set(cumr_resource *mr, int64_t nanoseconds);

#ifndef CUMR_CACHE_CAPACITY_H
#define CUMR_CACHE_CAPACITY_H

#include "core/base.h"

/* The most that the cache may reserve: its limit, or else the device's memory. It finds the cache
 * as cumr_cache_get_usage does. */
CUMR_INTERNAL cumr_status cumr_cache_get_capacity(cumr_resource *mr, size_t *bytes);

#endif

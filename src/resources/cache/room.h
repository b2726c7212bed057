#ifndef CUMR_CACHE_ROOM_H
#define CUMR_CACHE_ROOM_H

#include "core/base.h"

/* The largest block that the cache can give without reclaiming, if the device has room for that
 * many bytes more. It finds the cache as cumr_cache_get_usage does. */
CUMR_INTERNAL cumr_status cumr_cache_largest_request(cumr_resource *mr, size_t room, size_t *size);

/* The limit that a share of the device stands for. Fails unless a cache can have it. */
CUMR_INTERNAL cumr_status cumr_cache_share_in_bytes(int device, double share, size_t *limit);

#endif

/* What other layers need of the cache beyond its public functions. */
#pragma once

#include "core/lifetime/resource.h"

CUMR_INTERNAL bool cumr_resource_is_cache(const cumr_resource *mr);
bool cumr_cache_is_small(size_t size);

/* Whether it would serve a large request from what the order's capture has released. */
bool cumr_cache_reuses_in_capture(cumr_resource *mr, const cumr_request *request);

/* What its limit and its quotas let it reserve, or CUMR_NO_LIMIT. */
size_t cumr_cache_most_bytes(cumr_resource *mr);

/* A quota that stands on it changes its total; 0 is a quota that is not there. */
void cumr_cache_follow_quota(cumr_resource *mr, size_t before, size_t after);

/* The largest block that the cache can give without reclaiming, if the device has room for that
 * many bytes more. It finds caches as cumr_cache_get_usage does, and takes the least of them. */
CUMR_INTERNAL cumr_status cumr_cache_largest_request(cumr_resource *mr, size_t room, size_t *size);

/* The limit that a share of the device stands for. Fails unless a cache can have it. */
CUMR_INTERNAL cumr_status cumr_cache_share_in_bytes(int device, double share, size_t *limit);

/* The per-thread stream is the one token that can capture, and cumr_stream_identify sees only the
 * captures of real handles. */
CUMR_INTERNAL bool cumr_per_thread_stream_is_capturing(cumr_context *context);

/* Whether a pointer that cumr_allocate has just returned is a block that a cache allocated in a
 * capture, with no other owner. Fails only for lack of host memory. */
CUMR_INTERNAL cumr_status cumr_cache_is_captured(cumr_resource *mr, void *ptr, bool *is_captured);

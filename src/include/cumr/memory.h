/* The cache, and the synchronous sources of memory. Creation fails as cumr_device_name does, and
 * with NOT_SUPPORTED on a device that lacks the feature. */
#ifndef CUMR_MEMORY_H
#define CUMR_MEMORY_H

#include <cumr/resource.h>

/* cuMemAlloc, and page-locked host memory from cuMemHostAlloc that every device can reach. A
 * release blocks until its stream is done, and the driver may wait for the whole device. */
CUMR_API cumr_status cumr_synchronous_memory_resource_create(int device, cumr_resource **mr);
CUMR_API cumr_status cumr_legacy_pinned_memory_resource_create(int device, cumr_resource **mr);

typedef struct cumr_caching_memory_options {
    size_t struct_size;
    size_t limit; /* on physical bytes, at least 2 MiB; by default the device's memory */
} cumr_caching_memory_options;

/* A stream-ordered cache over virtual memory: the fastest and tightest of these. It can allocate
 * during a capture. Its end blocks until every stream that used it is done. options may be NULL. */
CUMR_API cumr_status cumr_caching_memory_resource_create(int device,
                                                         const cumr_caching_memory_options *options,
                                                         cumr_resource **mr);

typedef struct cumr_cache_usage {
    size_t struct_size;
    size_t live_bytes;         /* as requested */
    size_t reserved_bytes;     /* physical memory taken from the device */
    size_t pending_bytes;      /* released, but waiting for another stream or a graph */
    size_t largest_free_block; /* among the memory that is reserved */
} cumr_cache_usage;

/* Fails with INVALID_ARGUMENT unless mr is a cache, or a policy or adaptor that stands on one. */
CUMR_API cumr_status cumr_cache_get_usage(cumr_resource *mr, cumr_cache_usage *usage);

/* Changes the limit of the cache that cumr_cache_get_usage would find: to at least 2 MiB, to
 * CUMR_NO_LIMIT, or to a share of the device's memory from 0 to 1. A lower limit trims the cache to
 * it. Live blocks stay, and their pages go back as they are released, until the limit is met. */
CUMR_API cumr_status cumr_cache_set_limit(cumr_resource *mr, size_t bytes);
CUMR_API cumr_status cumr_cache_set_share(cumr_resource *mr, double share);

#endif

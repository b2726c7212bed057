/* The cache, and the synchronous sources of memory.
 *
 * Start with the cache, which docs/cache.md describes. Creating any of these fails as
 * cumr_device_name does, and with CUMR_ERROR_NOT_SUPPORTED if the device lacks a feature that it
 * needs. */
#ifndef CUMR_MEMORY_H
#define CUMR_MEMORY_H

#include <cumr/resource.h>

/* Creates a resource that calls cuMemAlloc for each allocation. A release blocks until its stream
 * is done, and the driver may then wait for the whole device. */
CUMR_API cumr_status cumr_synchronous_memory_resource_create(int device, cumr_resource **mr);

/* Creates a resource of page-locked host memory from cuMemHostAlloc, which every device can reach.
 * A release blocks until its stream is done, and the driver may then wait for the whole device. */
CUMR_API cumr_status cumr_legacy_pinned_memory_resource_create(int device, cumr_resource **mr);

/* The options of cumr_caching_memory_resource_create. */
typedef struct cumr_caching_memory_options {
    size_t struct_size;
    /* The most physical memory that the cache may take, at least 2 MiB. By default it is all of the
     * device's. */
    size_t limit;
} cumr_caching_memory_options;

/* Creates a stream-ordered cache of device memory, built on CUDA's virtual memory functions. Of the
 * resources in this header it is the fastest and wastes the least memory. It can allocate during a
 * stream capture. The call that ends it blocks until every stream that used it is done. `options`
 * may be NULL. */
CUMR_API cumr_status cumr_caching_memory_resource_create(int device,
                                                         const cumr_caching_memory_options *options,
                                                         cumr_resource **mr);

/* What a cache holds at one moment, from cumr_cache_get_usage. */
typedef struct cumr_cache_usage {
    size_t struct_size;
    size_t live_bytes;         /* The live allocations, at the sizes that were requested. */
    size_t reserved_bytes;     /* The physical memory that it has taken from the device. */
    size_t pending_bytes;      /* Released, but still waiting for another stream or a graph. */
    size_t largest_free_block; /* The largest free block within the reserved memory. */
    size_t sleeping_bytes;     /* The pages that are asleep, which no other figure includes. */
} cumr_cache_usage;

/* Fills in `usage` for a cache. `mr` may also be a policy's resource or an adaptor, and the nearest
 * cache beneath it is then used, or the sum of all that are behind a Router. Fails with
 * CUMR_ERROR_INVALID_ARGUMENT if there is none. */
CUMR_API cumr_status cumr_cache_get_usage(cumr_resource *mr, cumr_cache_usage *usage);

/* Changes the limit of the cache that cumr_cache_get_usage would find, to at least 2 MiB or to
 * CUMR_NO_LIMIT. A lower limit trims the cache. Live blocks stay valid, and their pages go back to
 * the device as they are released, until the limit is met. Fails with
 * CUMR_ERROR_INVALID_ARGUMENT if there are several caches. */
CUMR_API cumr_status cumr_cache_set_limit(cumr_resource *mr, size_t bytes);

/* Works as cumr_cache_set_limit does, with the limit given as a share of the device's memory, from
 * 0 to 1. */
CUMR_API cumr_status cumr_cache_set_share(cumr_resource *mr, double share);

#endif

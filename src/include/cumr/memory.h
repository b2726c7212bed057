/* The built-in sources of memory. Creation fails as cumr_device_name does, and with NOT_SUPPORTED
 * on a device that lacks the feature. */
#ifndef CUMR_MEMORY_H
#define CUMR_MEMORY_H

#include <cumr/resource.h>

/* The same type as CUmemoryPool and cudaMemPool_t. */
typedef struct CUmemPoolHandle_st *cumr_cuda_pool;

typedef struct cumr_device_memory_options {
    size_t struct_size;
    size_t max_size;            /* the driver rounds it up to 32 MiB, so it is no quota */
    size_t release_threshold;   /* unused memory above this goes back at a synchronization */
    bool has_release_threshold; /* makes a threshold of 0 count; by default the pool keeps all */
} cumr_device_memory_options;

/* A stream-ordered pool. NULL options borrow the device's current one; any others make a new one.
 */
CUMR_API cumr_status cumr_device_memory_resource_create(int device,
                                                        const cumr_device_memory_options *options,
                                                        cumr_resource **mr);

typedef enum cumr_pool_attribute {
    CUMR_POOL_REUSE_FOLLOW_EVENT_DEPENDENCIES = 1,
    CUMR_POOL_REUSE_ALLOW_OPPORTUNISTIC = 2,
    CUMR_POOL_REUSE_ALLOW_INTERNAL_DEPENDENCIES = 3,
    CUMR_POOL_RELEASE_THRESHOLD = 4,
    CUMR_POOL_RESERVED_MEM_CURRENT = 5, /* read only */
    CUMR_POOL_RESERVED_MEM_HIGH = 6,    /* can only be reset, by setting 0 */
    CUMR_POOL_USED_MEM_CURRENT = 7,     /* read only */
    CUMR_POOL_USED_MEM_HIGH = 8         /* can only be reset, by setting 0 */
} cumr_pool_attribute;

/* Each fails with INVALID_ARGUMENT unless mr is a pool resource. The handle stays mr's. */
CUMR_API cumr_status cumr_pool_get_attribute(cumr_resource *mr, cumr_pool_attribute attribute,
                                             uint64_t *value);
CUMR_API cumr_status cumr_pool_set_attribute(cumr_resource *mr, cumr_pool_attribute attribute,
                                             uint64_t value);
CUMR_API cumr_status cumr_pool_handle(cumr_resource *mr, cumr_cuda_pool *pool);

typedef struct cumr_virtual_memory_options {
    size_t struct_size;
} cumr_virtual_memory_options;

/* Gives each allocation its own address range and physical memory, in multiples of the device's
 * granularity. A release blocks until its stream is done. options may be NULL. */
CUMR_API cumr_status cumr_virtual_memory_resource_create(int device,
                                                         const cumr_virtual_memory_options *options,
                                                         cumr_resource **mr);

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

/* Fails with INVALID_ARGUMENT unless mr is a cache. */
CUMR_API cumr_status cumr_cache_get_usage(cumr_resource *mr, cumr_cache_usage *usage);

#endif

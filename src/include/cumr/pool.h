/* The driver's stream-ordered pools: of device and pinned memory. With NULL options a
 * resource borrows the current pool of its kind; any others make a new one. Creation fails as
 * cumr_device_name does, and with NOT_SUPPORTED, naming it, for what the device or driver lacks.
 * A pool refuses to allocate on a stream that is capturing. */
#ifndef CUMR_POOL_H
#define CUMR_POOL_H

#include <cumr/ipc.h>
#include <cumr/managed.h>

/* The same type as CUmemoryPool and cudaMemPool_t. */
typedef struct CUmemPoolHandle_st *cumr_cuda_pool;

typedef struct cumr_device_memory_options {
    size_t struct_size;
    size_t max_size;            /* the driver rounds it up to 32 MiB, so it is no quota */
    size_t release_threshold;   /* unused memory above this goes back at a synchronization */
    bool has_release_threshold; /* makes a threshold of 0 count; by default the pool keeps all */
    bool ipc_enabled;           /* its buffers can be shared with other processes */
    /* Maps the pool of the process that made this descriptor, in place of making one. The resource
     * can then import that pool's buffers, and do nothing else. */
    const cumr_ipc_descriptor *ipc_descriptor;
    const int *peers; /* as for cumr_pool_set_peers */
    size_t peer_count;
} cumr_device_memory_options;

CUMR_API cumr_status cumr_device_memory_resource_create(int device,
                                                        const cumr_device_memory_options *options,
                                                        cumr_resource **mr);

/* The fields that it shares with cumr_device_memory_options mean the same. */
typedef struct cumr_pinned_memory_options {
    size_t struct_size;
    size_t max_size;
    size_t release_threshold;
    bool has_release_threshold;
    bool ipc_enabled;
    bool has_numa_id; /* makes node 0 count; by default it is the one nearest to the device */
    int numa_id;
    const cumr_ipc_descriptor *ipc_descriptor;
    const int *peers;
    size_t peer_count;
} cumr_pinned_memory_options;

/* Page-locked host memory that the device can reach. Borrowing needs a driver for CUDA 13, and
 * gives the device access to that pool for good. */
CUMR_API cumr_status cumr_pinned_memory_resource_create(int device,
                                                        const cumr_pinned_memory_options *options,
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

/* The rest fail with INVALID_ARGUMENT unless mr is a pool resource. The graph resource has the last
 * four attributes too, and a mapped pool none. The handle stays mr's. */
CUMR_API cumr_status cumr_pool_get_attribute(cumr_resource *mr, cumr_pool_attribute attribute,
                                             uint64_t *value);
CUMR_API cumr_status cumr_pool_set_attribute(cumr_resource *mr, cumr_pool_attribute attribute,
                                             uint64_t value);
CUMR_API cumr_status cumr_pool_handle(cumr_resource *mr, cumr_cuda_pool *pool);

/* Lets these devices and no other peers read and write the pool's memory, old and new. The
 * resource's own device always can. Fails with NOT_SUPPORTED for one that has no link to it, for
 * managed memory, which every device can reach, and for shutting one out of the borrowed pinned
 * pool; a failure changes nothing. */
CUMR_API cumr_status cumr_pool_set_peers(cumr_resource *mr, const int *devices, size_t count);
CUMR_API cumr_status cumr_pool_is_accessible_by(cumr_resource *mr, int device, bool *is_accessible);

#endif

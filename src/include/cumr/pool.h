/* The driver's stream-ordered pools of device memory and of pinned host memory.
 *
 * With NULL for its options, a resource borrows the driver's current pool of its kind. With any
 * options, it creates a pool of its own. A pool refuses to allocate on a stream that is capturing.
 * See docs/memory.md#pools.
 *
 * Creation fails as cumr_device_name does, and with CUMR_ERROR_NOT_SUPPORTED, naming the feature,
 * if the device or the driver lacks one. The functions on an existing pool fail with
 * CUMR_ERROR_INVALID_ARGUMENT if `mr` is another kind of resource. */
#ifndef CUMR_POOL_H
#define CUMR_POOL_H

#include <cumr/ipc.h>
#include <cumr/managed.h>

/* The same type as CUmemoryPool and cudaMemPool_t, so that no CUDA header is needed. */
typedef struct CUmemPoolHandle_st *cumr_cuda_pool;

/* The options of cumr_device_memory_resource_create. */
typedef struct cumr_device_memory_options {
    size_t struct_size;
    /* The pool's largest size. The driver rounds it up to a multiple of 32 MiB, so use a quota for
     * an exact limit. */
    size_t max_size;
    /* Unused memory above this goes back to the device at a synchronization. By default the pool
     * keeps all of it. */
    size_t release_threshold;
    /* Set this to ask for a threshold of 0, which would otherwise mean the default. */
    bool has_release_threshold;
    /* Lets the pool's buffers be shared with other processes. */
    bool ipc_enabled;
    /* Maps the pool of the process that made this descriptor, instead of creating one. The resource
     * can then import that pool's buffers, and do nothing else. */
    const cumr_ipc_descriptor *ipc_descriptor;
    /* Other devices that may use the memory, as for cumr_pool_set_peers. */
    const int *peers;
    size_t peer_count;
} cumr_device_memory_options;

/* Creates a resource that allocates device memory from a driver pool, as cudaMallocAsync does. */
CUMR_API cumr_status cumr_device_memory_resource_create(int device,
                                                        const cumr_device_memory_options *options,
                                                        cumr_resource **mr);

/* The options of cumr_pinned_memory_resource_create. */
typedef struct cumr_pinned_memory_options {
    size_t struct_size;
    size_t max_size;            /* As in cumr_device_memory_options. */
    size_t release_threshold;   /* As in cumr_device_memory_options. */
    bool has_release_threshold; /* As in cumr_device_memory_options. */
    bool ipc_enabled;           /* As in cumr_device_memory_options. */
    /* Set this to ask for node 0, which would otherwise mean the default. */
    bool has_numa_id;
    /* The NUMA node that holds the memory. By default it is the one nearest to the device. */
    int numa_id;
    const cumr_ipc_descriptor *ipc_descriptor; /* As in cumr_device_memory_options. */
    const int *peers;                          /* As in cumr_device_memory_options. */
    size_t peer_count;
} cumr_pinned_memory_options;

/* Creates a resource that allocates from a pool of page-locked host memory, which the device can
 * reach. Borrowing the current pool needs a driver for CUDA 13, and gives the device access to that
 * pool permanently. */
CUMR_API cumr_status cumr_pinned_memory_resource_create(int device,
                                                        const cumr_pinned_memory_options *options,
                                                        cumr_resource **mr);

/* A pool's settings and counters. They mean what CUDA's CU_MEMPOOL_ATTR_ attributes of the same
 * names do. A graph memory resource has the last four too. A pool that is mapped from another
 * process has none. */
typedef enum cumr_pool_attribute {
    /* Whether a stream may reuse another's freed memory when an event orders the two. */
    CUMR_POOL_REUSE_FOLLOW_EVENT_DEPENDENCIES = 1,
    /* Whether a stream may reuse another's freed memory once the free has completed. */
    CUMR_POOL_REUSE_ALLOW_OPPORTUNISTIC = 2,
    /* Whether the driver may make one stream wait for another in order to reuse memory. */
    CUMR_POOL_REUSE_ALLOW_INTERNAL_DEPENDENCIES = 3,
    /* The bytes that the pool may keep at a synchronization. */
    CUMR_POOL_RELEASE_THRESHOLD = 4,
    /* The bytes that the pool has taken from the device. It is read-only. */
    CUMR_POOL_RESERVED_MEM_CURRENT = 5,
    /* The peak of the reserved bytes. It can only be set to 0, which resets it. */
    CUMR_POOL_RESERVED_MEM_HIGH = 6,
    /* The bytes that are allocated from the pool. It is read-only. */
    CUMR_POOL_USED_MEM_CURRENT = 7,
    /* The peak of the used bytes. It can only be set to 0, which resets it. */
    CUMR_POOL_USED_MEM_HIGH = 8
} cumr_pool_attribute;

/* Asks the driver for an attribute's current value. A switch reads as 0 or 1. */
CUMR_API cumr_status cumr_pool_get_attribute(cumr_resource *mr, cumr_pool_attribute attribute,
                                             uint64_t *value);

/* Changes one of the pool's settings, or resets a peak. On a borrowed pool, this affects everyone
 * who uses that pool. */
CUMR_API cumr_status cumr_pool_set_attribute(cumr_resource *mr, cumr_pool_attribute attribute,
                                             uint64_t value);

/* Gives the driver's handle of the pool, for use with CUDA directly. It still belongs to `mr`, so
 * do not destroy it. */
CUMR_API cumr_status cumr_pool_handle(cumr_resource *mr, cumr_cuda_pool *pool);

/* Lets these devices, and no other peers, read and write the pool's memory, both what is allocated
 * now and what will be. The resource's own device always can.
 *
 * Fails with CUMR_ERROR_NOT_SUPPORTED for a device that has no link to the resource's, for managed
 * memory, which every device can reach, and for an attempt to shut a device out of the borrowed
 * pinned pool. A failure changes nothing. */
CUMR_API cumr_status cumr_pool_set_peers(cumr_resource *mr, const int *devices, size_t count);

/* Says whether kernels on `device` can use the pool's memory. */
CUMR_API cumr_status cumr_pool_is_accessible_by(cumr_resource *mr, int device, bool *is_accessible);

#endif

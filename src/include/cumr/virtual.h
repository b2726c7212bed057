/* Virtual memory, for buffers that grow without a copy, sleep, or are shared between processes.
 *
 * Each allocation gets an address range and physical memory of its own. See docs/virtual.md. */
#ifndef CUMR_VIRTUAL_H
#define CUMR_VIRTUAL_H

#include <cumr/managed.h>
#include <cumr/sleep.h>

/* Whether the physical memory can be exported to another process. */
typedef enum cumr_handle_type {
    /* It can, as a file descriptor. This is the default for device memory, where the device
     * supports it. */
    CUMR_HANDLE_POSIX_FD = 1,
    /* It cannot be shared. */
    CUMR_HANDLE_NONE = 2
} cumr_handle_type;

/* Which of the driver's two page sizes an allocation is rounded up to. */
typedef enum cumr_granularity {
    CUMR_GRANULARITY_RECOMMENDED = 1, /* The one that performs best, and the default. */
    CUMR_GRANULARITY_MINIMUM = 2      /* The smallest that the driver allows. */
} cumr_granularity;

/* What a device may do with the memory. A kernel that does more faults. */
typedef enum cumr_access {
    CUMR_ACCESS_READ_WRITE = 1, /* It may read and write. This is the default. */
    CUMR_ACCESS_READ = 2,       /* It may only read. */
    CUMR_ACCESS_NONE = 3        /* It may not touch the memory. */
} cumr_access;

/* The options of cumr_virtual_memory_resource_create and cumr_virtual_modify_allocation. */
typedef struct cumr_virtual_memory_options {
    size_t struct_size;
    /* Where the physical memory is, by default on the device. CUMR_LOCATION_HOST needs a driver for
     * CUDA 13. */
    cumr_location_type location_type;
    /* The node, for CUMR_LOCATION_HOST_NUMA. */
    int numa_id;
    /* Whether the memory can be shared with other processes. */
    cumr_handle_type handle_type;
    /* The page size that sizes are rounded up to. */
    cumr_granularity granularity;
    /* What the resource's own device may do, and what the devices in peers may do. */
    cumr_access self_access, peer_access;
    /* The other devices that get access. */
    const int *peers;
    size_t peer_count;
    /* The address to ask for, a multiple of the granularity. The driver may ignore it. */
    uintptr_t addr_hint;
    /* The alignment of the address, a power of two. */
    size_t addr_align;
    /* Makes the memory usable for GPUDirect RDMA. */
    bool gpu_direct_rdma;
} cumr_virtual_memory_options;

/* Creates a resource of virtual memory. It rounds sizes up to the granularity, and a release blocks
 * until its stream is done. `options` may be NULL. Fails as cumr_device_name does, and with
 * CUMR_ERROR_NOT_SUPPORTED if the device lacks a feature that it needs. */
CUMR_API cumr_status cumr_virtual_memory_resource_create(int device,
                                                         const cumr_virtual_memory_options *options,
                                                         cumr_resource **mr);

/* Grows an allocation without copying it. `result` gets a new buffer of at least `size` bytes that
 * begins with the same physical memory. It has the same address if the addresses after `buffer` are
 * free, and another one otherwise.
 *
 * `buffer` must come from `mr`. It stays valid, and either buffer may be released first. A script's
 * `allocate` override does not run, but its `deallocate` sees both buffers.
 *
 * `options` may be NULL. They apply only to the added memory, a field that is zero means the
 * resource's setting, and they cannot change the handle type or the location.
 *
 * Fails as cumr_allocate does. It also fails with CUMR_ERROR_NOT_SUPPORTED for an imported buffer
 * that ends in the middle of a chunk of physical memory, because the rest of that chunk is the
 * exporter's. */
CUMR_API cumr_status cumr_virtual_modify_allocation(cumr_resource *mr, cumr_buffer *buffer,
                                                    size_t size,
                                                    const cumr_virtual_memory_options *options,
                                                    cumr_buffer **result);

#endif

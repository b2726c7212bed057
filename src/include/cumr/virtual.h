/* Virtual memory: an address range and physical memory for each allocation. */
#ifndef CUMR_VIRTUAL_H
#define CUMR_VIRTUAL_H

#include <cumr/managed.h>

typedef enum cumr_handle_type {
    CUMR_HANDLE_POSIX_FD = 1, /* can be shared; the default for device memory, where supported */
    CUMR_HANDLE_NONE = 2
} cumr_handle_type;

typedef enum cumr_granularity {
    CUMR_GRANULARITY_RECOMMENDED = 1, /* the default */
    CUMR_GRANULARITY_MINIMUM = 2
} cumr_granularity;

typedef enum cumr_access {
    CUMR_ACCESS_READ_WRITE = 1, /* the default */
    CUMR_ACCESS_READ = 2,
    CUMR_ACCESS_NONE = 3
} cumr_access;

typedef struct cumr_virtual_memory_options {
    size_t struct_size;
    cumr_location_type location_type; /* DEVICE by default. HOST needs a driver for CUDA 13 */
    int numa_id;                      /* for HOST_NUMA */
    cumr_handle_type handle_type;
    cumr_granularity granularity;
    cumr_access self_access, peer_access; /* of the resource's device, and of these others: */
    const int *peers;
    size_t peer_count;
    uintptr_t addr_hint; /* a multiple of the granularity, which the driver may ignore */
    size_t addr_align;   /* a power of two */
    bool gpu_direct_rdma;
} cumr_virtual_memory_options;

/* Sizes round up to the granularity. A release blocks until its stream is done. options may be
 * NULL. Fails as cumr_device_name does, and with NOT_SUPPORTED for what the device lacks. */
CUMR_API cumr_status cumr_virtual_memory_resource_create(int device,
                                                         const cumr_virtual_memory_options *options,
                                                         cumr_resource **mr);

/* Gives a new buffer of at least size bytes over the same memory: at the same address if the next
 * ones are free, else at another, without copying. buffer must be one of mr's. It stays valid, and
 * either may be released first. No allocate override runs; deallocate sees both.
 *
 * options may be NULL. They apply to the added memory only, a zero field means the resource's, and
 * they cannot change its handle type or location. Fails as cumr_allocate does, and with
 * NOT_SUPPORTED for an import that ends inside a chunk, whose rest is the exporter's. */
CUMR_API cumr_status cumr_virtual_modify_allocation(cumr_resource *mr, cumr_buffer *buffer,
                                                    size_t size,
                                                    const cumr_virtual_memory_options *options,
                                                    cumr_buffer **result);

/* The bytes that a sleep was asked for and could not give back: in all, and by cause. */
typedef struct cumr_left_awake {
    size_t struct_size;
    size_t bytes;
    size_t exported, imported; /* another process may have them */
    size_t other_tags;         /* in an allocation that has also served a tag outside the sleep's */
} cumr_left_awake;

typedef struct cumr_sleep_options {
    size_t struct_size;
    const char *tag;             /* only the allocations with this one, or one beneath it */
    bool discard;                /* makes no copy on the host, so they wake with any contents */
    cumr_left_awake *left_awake; /* is filled in, unless it is NULL */
} cumr_sleep_options;

/* Waits for the device, and gives it back the memory of mr's allocations. They keep their
 * addresses, and until they wake can only be released. What is asleep already, or was ever shared
 * between processes, stays as it is. mr may also be a policy or adaptor that stands on virtual
 * memory; for a policy, the allocations from before a reload count too.
 *
 * options may be NULL, as may bytes, which gets how many went to sleep. Fails with INVALID_ARGUMENT
 * during a capture, and with OUT_OF_MEMORY if the host has no room for the copy; then none sleeps.
 * The host keeps that room for the next sleep, until a trim or the allocation's end. */
CUMR_API cumr_status cumr_virtual_sleep(cumr_resource *mr, const cumr_sleep_options *options,
                                        size_t *bytes);

typedef struct cumr_wake_options {
    size_t struct_size;
    const char *tag; /* as for a sleep */
} cumr_wake_options;

/* Wakes all that sleep; after a failure, such as OUT_OF_MEMORY, none of them. options and bytes may
 * be NULL. */
CUMR_API cumr_status cumr_virtual_wake(cumr_resource *mr, const cumr_wake_options *options,
                                       size_t *bytes);
CUMR_API bool cumr_buffer_is_asleep(const cumr_buffer *buffer);

#endif

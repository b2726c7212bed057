/* Managed memory, which moves to whichever processor uses it.
 *
 * The functions on a buffer also take a slice. They fail with CUMR_ERROR_INVALID_ARGUMENT unless
 * its memory is managed. See docs/memory.md#managed-memory. */
#ifndef CUMR_MANAGED_H
#define CUMR_MANAGED_H

#include <cumr/buffer.h>

/* The kinds of place where memory can be. */
typedef enum cumr_location_type {
    CUMR_LOCATION_NONE = 0,     /* No place is named. */
    CUMR_LOCATION_DEVICE = 1,   /* The memory of one device. */
    CUMR_LOCATION_HOST = 2,     /* Host memory, on any NUMA node. */
    CUMR_LOCATION_HOST_NUMA = 3 /* Host memory on one NUMA node. */
} cumr_location_type;

/* A place where memory is, or should be. */
typedef struct cumr_location {
    cumr_location_type type; /* Whether it is a device, the host or a NUMA node. */
    int id;                  /* The number of the device or the NUMA node. */
} cumr_location;

/* The options of cumr_managed_memory_resource_create. */
typedef struct cumr_managed_memory_options {
    size_t struct_size;
    /* Where the driver should try to keep the memory. By default there is no preference. */
    cumr_location preferred_location;
    /* Takes the memory from a new stream-ordered pool, which needs a driver for CUDA 13 and may
     * refuse advice. Otherwise it comes from cuMemAllocManaged, and a release blocks until its
     * stream is done. */
    bool pooled;
} cumr_managed_memory_options;

/* Creates a resource of managed memory. `options` may be NULL. Fails as cumr_device_name does, and
 * with CUMR_ERROR_NOT_SUPPORTED if the device or the driver lacks a feature that it needs. */
CUMR_API cumr_status cumr_managed_memory_resource_create(int device,
                                                         const cumr_managed_memory_options *options,
                                                         cumr_resource **mr);

/* Queues a move of the buffer's pages to `location` on `stream`, which must not be capturing. */
CUMR_API cumr_status cumr_buffer_prefetch(cumr_buffer *buffer, cumr_location location,
                                          cumr_cuda_stream stream);

/* Hints on how managed memory will be used, as for cuMemAdvise. */
typedef enum cumr_advice {
    /* Each processor that reads the memory may keep a copy of it. */
    CUMR_ADVICE_SET_READ_MOSTLY = 1,
    /* Goes back to a single copy. */
    CUMR_ADVICE_UNSET_READ_MOSTLY = 2,
    /* The memory should stay at a location, which must be given. */
    CUMR_ADVICE_SET_PREFERRED_LOCATION = 3,
    /* Removes that preference. */
    CUMR_ADVICE_UNSET_PREFERRED_LOCATION = 4,
    /* Keeps the memory mapped for the location, which must be a device or the host. */
    CUMR_ADVICE_SET_ACCESSED_BY = 5,
    /* Undoes that for the location, which must be a device or the host. */
    CUMR_ADVICE_UNSET_ACCESSED_BY = 6
} cumr_advice;

/* Gives the driver a hint about the buffer. The driver applies it to whole pages, so it can reach a
 * neighbouring buffer. Fails with CUMR_ERROR_NOT_SUPPORTED for memory on which the driver takes no
 * advice. */
CUMR_API cumr_status cumr_buffer_advise(cumr_buffer *buffer, cumr_advice advice,
                                        cumr_location location);

/* The advice and the last prefetch of a buffer. A field is set only if it holds for all of the
 * buffer's pages. */
typedef struct cumr_managed_state {
    size_t struct_size;
    cumr_location preferred_location;     /* From CUMR_ADVICE_SET_PREFERRED_LOCATION. */
    cumr_location last_prefetch_location; /* Where the last prefetch asked to move it. */
    uint64_t accessed_by_devices;         /* Bit n is set if it stays mapped for device n. */
    bool accessed_by_host;                /* Whether it stays mapped for the host. */
    bool read_mostly;                     /* From CUMR_ADVICE_SET_READ_MOSTLY. */
} cumr_managed_state;

/* Asks the driver which advice is in force for the buffer, and where it was last prefetched to. */
CUMR_API cumr_status cumr_buffer_get_managed_state(cumr_buffer *buffer, cumr_managed_state *state);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_prefetch,
                        (cumr_buffer * buffer, cumr_location location, cumr_cuda_stream stream),
                        (buffer, location, stream))
#define cumr_buffer_prefetch cumr_buffer_prefetch_ptsz
#endif

#endif

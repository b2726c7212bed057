/* Memory that moves to whichever processor uses it. The functions on a buffer take a slice too, and
 * fail with INVALID_ARGUMENT unless its memory is managed. */
#ifndef CUMR_MANAGED_H
#define CUMR_MANAGED_H

#include <cumr/buffer.h>

typedef enum cumr_location_type {
    CUMR_LOCATION_NONE = 0,
    CUMR_LOCATION_DEVICE = 1,
    CUMR_LOCATION_HOST = 2,
    CUMR_LOCATION_HOST_NUMA = 3
} cumr_location_type;

typedef struct cumr_location {
    cumr_location_type type;
    int id; /* of the device or NUMA node */
} cumr_location;

typedef struct cumr_managed_memory_options {
    size_t struct_size;
    cumr_location preferred_location;
    /* From a new stream-ordered pool, which needs a driver for CUDA 13 and may refuse advice. Else
     * it is from cuMemAllocManaged, and a release blocks as a synchronous resource's does. */
    bool pooled;
} cumr_managed_memory_options;

/* options may be NULL. Fails as cumr_device_name does, and with NOT_SUPPORTED for what is lacking.
 */
CUMR_API cumr_status cumr_managed_memory_resource_create(int device,
                                                         const cumr_managed_memory_options *options,
                                                         cumr_resource **mr);

/* Queues a move on stream, which must not be capturing. */
CUMR_API cumr_status cumr_buffer_prefetch(cumr_buffer *buffer, cumr_location location,
                                          cumr_cuda_stream stream);

typedef enum cumr_advice {
    CUMR_ADVICE_SET_READ_MOSTLY = 1,
    CUMR_ADVICE_UNSET_READ_MOSTLY = 2,
    CUMR_ADVICE_SET_PREFERRED_LOCATION = 3, /* needs a location */
    CUMR_ADVICE_UNSET_PREFERRED_LOCATION = 4,
    CUMR_ADVICE_SET_ACCESSED_BY = 5,  /* needs a device or the host */
    CUMR_ADVICE_UNSET_ACCESSED_BY = 6 /* likewise */
} cumr_advice;

/* The driver applies it to whole pages, and fails with NOT_SUPPORTED for memory that takes none. */
CUMR_API cumr_status cumr_buffer_advise(cumr_buffer *buffer, cumr_advice advice,
                                        cumr_location location);

/* What holds for all of a buffer's pages. */
typedef struct cumr_managed_state {
    size_t struct_size;
    cumr_location preferred_location, last_prefetch_location;
    uint64_t accessed_by_devices; /* bit n for device n */
    bool accessed_by_host;
    bool read_mostly;
} cumr_managed_state;

CUMR_API cumr_status cumr_buffer_get_managed_state(cumr_buffer *buffer, cumr_managed_state *state);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_prefetch,
                        (cumr_buffer * buffer, cumr_location location, cumr_cuda_stream stream),
                        (buffer, location, stream))
#define cumr_buffer_prefetch cumr_buffer_prefetch_ptsz
#endif

#endif

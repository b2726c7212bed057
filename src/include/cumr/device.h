/* Back ends, devices and streams. A device is its ordinal; cumr uses its primary context. */
#ifndef CUMR_DEVICE_H
#define CUMR_DEVICE_H

#include <cumr/status.h>

#define CUMR_NO_DEVICE (-1)

/* The same type as CUstream and cudaStream_t. NULL is the default stream: the legacy one, or
 * the calling thread's in a file that is compiled with CUDA_API_PER_THREAD_DEFAULT_STREAM. */
typedef struct CUstream_st *cumr_cuda_stream;

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
/* As in CUDA's headers, each function that takes a stream then stands for a variant of itself. */
#define CUMR_PER_THREAD_VARIANT(result, name, parameters, arguments)                               \
    static inline result name##_ptsz parameters {                                                  \
        if (!stream) stream = (cumr_cuda_stream)2;                                                 \
        return name arguments;                                                                     \
    }
#endif

/* Chooses "cuda", "sim" or "auto" in place of CUMR_BACKEND. Fails with INVALID_ARGUMENT once
 * another back end is loaded, which the first use of a device does. */
CUMR_API cumr_status cumr_backend_select(const char *name);

/* Gives the static text "cuda" or "sim". It loads a back end only to settle "auto". */
CUMR_API cumr_status cumr_backend_name(const char **name);

/* Each fails with DRIVER if no driver can be loaded, NOT_SUPPORTED if it is older than CUDA 12.2,
 * and INVALID_ARGUMENT if there is no such device. A name lives as long as the process. */
CUMR_API cumr_status cumr_device_count(int *count);
CUMR_API cumr_status cumr_device_name(int device, const char **name);
CUMR_API cumr_status cumr_device_memory_info(int device, size_t *free_bytes, size_t *total_bytes);
CUMR_API cumr_status cumr_device_sync(int device);

/* From now on, kernels on peer can read and write all of cumr's memory on device, present and
 * future, and whatever else cuMemAlloc or the device's current pool gives. Only a graph's own
 * memory from an earlier capture is left out. It cannot be undone, and may be repeated, also after
 * a failure. Fails with NOT_SUPPORTED if the two have no link, and else as cumr_device_name does.
 */
CUMR_API cumr_status cumr_device_enable_peer_access(int device, int peer);

/* A counted stream. Memory allocated on its handle keeps it alive. */
typedef struct cumr_stream cumr_stream;

/* Creates a stream that does not synchronize with the default stream. Fails with OUT_OF_MEMORY
 * while the process has 32768 of them. */
CUMR_API cumr_status cumr_stream_create(int device, cumr_stream **stream);
CUMR_API cumr_stream *cumr_stream_retain(cumr_stream *stream);
CUMR_API void cumr_stream_release(cumr_stream *stream); /* NULL is allowed */

CUMR_API cumr_cuda_stream cumr_stream_handle(const cumr_stream *stream);
CUMR_API uint64_t cumr_stream_id(const cumr_stream *stream); /* never reused, unlike a handle */
CUMR_API int cumr_stream_device(const cumr_stream *stream);

/* Blocks until the stream's work is done. Fails with INVALID_ARGUMENT while it is capturing. */
CUMR_API cumr_status cumr_stream_sync(cumr_stream *stream);

/* Orders the stream's later work after what is queued on other now. It does not block. */
CUMR_API cumr_status cumr_stream_wait(cumr_stream *stream, cumr_stream *other);

#endif

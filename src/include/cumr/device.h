/* Back ends, devices, peer access and streams.
 *
 * A device is named by its CUDA ordinal. The back end is the CUDA driver or cumr's simulator, and
 * the first use of a device loads it. */
#ifndef CUMR_DEVICE_H
#define CUMR_DEVICE_H

#include <cumr/status.h>

/* Stands in for the device of plain host memory, which belongs to none. */
#define CUMR_NO_DEVICE (-1)

/* The same type as CUstream and cudaStream_t, so either can be passed without a cast. NULL is the
 * default stream. As in CUDA's own headers, that is the legacy stream, or the calling thread's
 * stream in a file that is compiled with CUDA_API_PER_THREAD_DEFAULT_STREAM. */
typedef struct CUstream_st *cumr_cuda_stream;

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
/* As in CUDA's headers, each function that takes a stream is then replaced by a variant that turns
 * NULL into CU_STREAM_PER_THREAD. */
#define CUMR_PER_THREAD_VARIANT(result, name, parameters, arguments)                               \
    static inline result name##_ptsz parameters {                                                  \
        if (!stream) stream = (cumr_cuda_stream)2;                                                 \
        return name arguments;                                                                     \
    }
#endif

/* Chooses the back end, "cuda", "sim" or "auto", and overrides the environment variable
 * CUMR_BACKEND. Call it before the first use of a device: once another back end is loaded, it fails
 * with CUMR_ERROR_INVALID_ARGUMENT. See docs/simulator.md. */
CUMR_API cumr_status cumr_backend_select(const char *name);

/* Gives the name of the back end as a static string, "cuda" or "sim". It loads the back end only if
 * it has to decide what "auto" means. */
CUMR_API cumr_status cumr_backend_name(const char **name);

/* Counts the devices that the back end sees. Fails with CUMR_ERROR_DRIVER if no driver can be
 * loaded, and with CUMR_ERROR_NOT_SUPPORTED if the driver is older than CUDA 12.2. */
CUMR_API cumr_status cumr_device_count(int *count);

/* Gives the device's model name, which stays valid for the life of the process. Fails as
 * cumr_device_count does, and with CUMR_ERROR_INVALID_ARGUMENT if there is no such device. */
CUMR_API cumr_status cumr_device_name(int device, const char **name);

/* Gives the device's free and total memory as the driver sees them, so memory that a cache or a
 * pool holds does not count as free. Fails as cumr_device_name does. */
CUMR_API cumr_status cumr_device_memory_info(int device, size_t *free_bytes, size_t *total_bytes);

/* Blocks until the work on all the device's streams is done. Fails as cumr_device_name does. */
CUMR_API cumr_status cumr_device_sync(int device);

/* Lets kernels on `peer` read and write all of cumr's memory on `device`, present and future, and
 * any other memory from cuMemAlloc or the device's current pool. The only exception is graph memory
 * from an earlier capture. See docs/memory.md#peers.
 *
 * It cannot be undone. It may be repeated, also to finish a call that failed. Fails with
 * CUMR_ERROR_NOT_SUPPORTED if the two devices have no link, and otherwise as cumr_device_name
 * does. */
CUMR_API cumr_status cumr_device_enable_peer_access(int device, int peer);

/* A CUDA stream that cumr owns, with a reference count. Memory that was allocated on its handle
 * keeps it alive. You need one only for cumr's graphs or to pass a stream to Lua, since allocations
 * take any CUDA stream. */
typedef struct cumr_stream cumr_stream;

/* Creates a non-blocking stream, which does not synchronize with the default stream. Fails with
 * CUMR_ERROR_OUT_OF_MEMORY while the process has 32768 such streams. */
CUMR_API cumr_status cumr_stream_create(int device, cumr_stream **stream);

/* Adds a reference, and returns `stream`. NULL is allowed. */
CUMR_API cumr_stream *cumr_stream_retain(cumr_stream *stream);

/* Drops a reference. The CUDA stream is destroyed once no reference and no allocation needs it.
 * NULL is allowed. */
CUMR_API void cumr_stream_release(cumr_stream *stream);

/* Returns the CUDA stream, to allocate or launch kernels on. It still belongs to `stream`, so do
 * not destroy it. */
CUMR_API cumr_cuda_stream cumr_stream_handle(const cumr_stream *stream);

/* Returns a number that identifies the stream for the life of the process. The driver reuses the
 * handles of destroyed streams, but an id is never reused. */
CUMR_API uint64_t cumr_stream_id(const cumr_stream *stream);

/* Returns the ordinal of the device that runs the stream's work. */
CUMR_API int cumr_stream_device(const cumr_stream *stream);

/* Blocks until the stream's work is done. Fails with CUMR_ERROR_INVALID_ARGUMENT while the stream
 * is capturing. */
CUMR_API cumr_status cumr_stream_sync(cumr_stream *stream);

/* Makes the work that is queued on `stream` from now on wait for the work that is queued on `other`
 * now. It does not block the host. */
CUMR_API cumr_status cumr_stream_wait(cumr_stream *stream, cumr_stream *other);

#endif

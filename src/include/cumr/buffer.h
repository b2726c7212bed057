/* Buffers, which are handles to memory with a reference count.
 *
 * Unlike a raw pointer, a buffer knows its size, resource and stream. C, Lua, graphs and DLPack
 * consumers can share it, and whoever lets go last releases the memory to its resource. */
#ifndef CUMR_BUFFER_H
#define CUMR_BUFFER_H

#include <cumr/resource.h>

/* A handle to an allocation, to a part of one, or to memory that cumr only borrows. */
typedef struct cumr_buffer cumr_buffer;

/* Allocates memory as cumr_allocate does, and fails in the same ways. Under a script's override,
 * the buffer may be larger than `size`, or belong to another resource. */
CUMR_API cumr_status cumr_buffer_allocate(cumr_resource *mr, size_t size, cumr_cuda_stream stream,
                                          cumr_buffer **buffer);

/* Wraps an existing pointer in a buffer. With `mr`, the buffer owns the pointer and releases it to
 * that resource. With `owner`, it keeps that other buffer alive. With neither, it only borrows the
 * memory, which the caller must keep valid.
 *
 * Fails with CUMR_ERROR_INVALID_ARGUMENT if the pointer is already a live allocation of `mr`. */
CUMR_API cumr_status cumr_buffer_from_handle(void *ptr, size_t size, cumr_resource *mr,
                                             cumr_buffer *owner, cumr_cuda_stream stream,
                                             cumr_buffer **buffer);

/* Makes a buffer over a part of another, without copying. The slice keeps the whole alive, and the
 * release of the whole waits for the slice's stream. Fails with CUMR_ERROR_INVALID_ARGUMENT if the
 * range is out of bounds. */
CUMR_API cumr_status cumr_buffer_slice(cumr_buffer *buffer, size_t offset, size_t size,
                                       cumr_buffer **slice);

/* Adds a reference, and returns `buffer`. NULL is allowed. */
CUMR_API cumr_buffer *cumr_buffer_retain(cumr_buffer *buffer);

/* Drops a reference, even if it fails. The last reference releases the memory, on the stream from
 * cumr_buffer_set_deallocation_stream or else the one that it was allocated on. That can fail as
 * cumr_deallocate does. NULL is allowed. */
CUMR_API cumr_status cumr_buffer_release(cumr_buffer *buffer);

/* Works as cumr_buffer_release does, but orders the release on `stream`. */
CUMR_API cumr_status cumr_buffer_release_on(cumr_buffer *buffer, cumr_cuda_stream stream);

/* Sets the stream that the memory is released on if the release names none. The stream must exist
 * until that release. */
CUMR_API cumr_status cumr_buffer_set_deallocation_stream(cumr_buffer *buffer,
                                                         cumr_cuda_stream stream);

/* Does what cumr_record_stream does, for the allocation that the buffer covers or is a part of. */
CUMR_API cumr_status cumr_buffer_record_stream(cumr_buffer *buffer, cumr_cuda_stream stream);

/* Returns the address of the first byte, which is valid while the caller holds its reference. */
CUMR_API void *cumr_buffer_ptr(const cumr_buffer *buffer);

/* Returns the size in bytes. An override may have made it larger than the size that was
 * requested. */
CUMR_API size_t cumr_buffer_size(const cumr_buffer *buffer);

/* Returns the ordinal of the device that the memory belongs to, or CUMR_NO_DEVICE. */
CUMR_API int cumr_buffer_device(const cumr_buffer *buffer);

/* Says whether kernels on the buffer's device can use the memory. */
CUMR_API bool cumr_buffer_is_device_accessible(const cumr_buffer *buffer);

/* Says whether the CPU can dereference the buffer's pointer. Wait for the buffer's stream before
 * doing so. */
CUMR_API bool cumr_buffer_is_host_accessible(const cumr_buffer *buffer);

/* Says whether the memory is CUDA managed memory, on which the functions of managed.h work. */
CUMR_API bool cumr_buffer_is_managed(const cumr_buffer *buffer);

/* Queues work on `stream` that fills the buffer with a repeated pattern. `pattern_size` must be 1,
 * 2 or 4, and must divide both the buffer's address and its size. Otherwise it fails with
 * CUMR_ERROR_INVALID_ARGUMENT. */
CUMR_API cumr_status cumr_buffer_fill(cumr_buffer *buffer, const void *pattern, size_t pattern_size,
                                      cumr_cuda_stream stream);

/* Queues a copy of the whole of `source` on `stream`. Fails with CUMR_ERROR_INVALID_ARGUMENT unless
 * the two buffers have the same size. */
CUMR_API cumr_status cumr_buffer_copy(cumr_buffer *destination, cumr_buffer *source,
                                      cumr_cuda_stream stream);

/* Copies host memory into the buffer on `stream`, and waits for that stream. Fails with
 * CUMR_ERROR_INVALID_ARGUMENT if the range is out of bounds. */
CUMR_API cumr_status cumr_buffer_write(cumr_buffer *buffer, size_t offset, const void *data,
                                       size_t size, cumr_cuda_stream stream);

/* Copies from the buffer into host memory on `stream`, and waits for that stream. Fails with
 * CUMR_ERROR_INVALID_ARGUMENT if the range is out of bounds. */
CUMR_API cumr_status cumr_buffer_read(cumr_buffer *buffer, size_t offset, void *data, size_t size,
                                      cumr_cuda_stream stream);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_allocate,
                        (cumr_resource * mr, size_t size, cumr_cuda_stream stream,
                         cumr_buffer **buffer),
                        (mr, size, stream, buffer))
#define cumr_buffer_allocate cumr_buffer_allocate_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_from_handle,
                        (void *ptr, size_t size, cumr_resource *mr, cumr_buffer *owner,
                         cumr_cuda_stream stream, cumr_buffer **buffer),
                        (ptr, size, mr, owner, stream, buffer))
#define cumr_buffer_from_handle cumr_buffer_from_handle_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_release_on,
                        (cumr_buffer * buffer, cumr_cuda_stream stream), (buffer, stream))
#define cumr_buffer_release_on cumr_buffer_release_on_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_set_deallocation_stream,
                        (cumr_buffer * buffer, cumr_cuda_stream stream), (buffer, stream))
#define cumr_buffer_set_deallocation_stream cumr_buffer_set_deallocation_stream_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_record_stream,
                        (cumr_buffer * buffer, cumr_cuda_stream stream), (buffer, stream))
#define cumr_buffer_record_stream cumr_buffer_record_stream_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_fill,
                        (cumr_buffer * buffer, const void *pattern, size_t pattern_size,
                         cumr_cuda_stream stream),
                        (buffer, pattern, pattern_size, stream))
#define cumr_buffer_fill cumr_buffer_fill_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_copy,
                        (cumr_buffer * destination, cumr_buffer *source, cumr_cuda_stream stream),
                        (destination, source, stream))
#define cumr_buffer_copy cumr_buffer_copy_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_write,
                        (cumr_buffer * buffer, size_t offset, const void *data, size_t size,
                         cumr_cuda_stream stream),
                        (buffer, offset, data, size, stream))
#define cumr_buffer_write cumr_buffer_write_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_read,
                        (cumr_buffer * buffer, size_t offset, void *data, size_t size,
                         cumr_cuda_stream stream),
                        (buffer, offset, data, size, stream))
#define cumr_buffer_read cumr_buffer_read_ptsz
#endif

#endif

/* Counted handles to memory. The last one to let go releases it to its resource. */
#ifndef CUMR_BUFFER_H
#define CUMR_BUFFER_H

#include <cumr/resource.h>

typedef struct cumr_buffer cumr_buffer;

/* Fails as cumr_allocate does. An override may give a larger buffer, or another resource's. */
CUMR_API cumr_status cumr_buffer_allocate(cumr_resource *mr, size_t size, cumr_cuda_stream stream,
                                          cumr_buffer **buffer);

/* Wraps a pointer. With mr the buffer owns it and releases it there; a pointer that is already out
 * from mr is an INVALID_ARGUMENT. With owner it keeps that buffer alive. With neither it borrows.
 */
CUMR_API cumr_status cumr_buffer_from_handle(void *ptr, size_t size, cumr_resource *mr,
                                             cumr_buffer *owner, cumr_cuda_stream stream,
                                             cumr_buffer **buffer);

/* A part of a buffer. It keeps the whole alive, and the whole's release waits for its stream. A
 * range out of bounds is an INVALID_ARGUMENT. */
CUMR_API cumr_status cumr_buffer_slice(cumr_buffer *buffer, size_t offset, size_t size,
                                       cumr_buffer **slice);

CUMR_API cumr_buffer *cumr_buffer_retain(cumr_buffer *buffer);

/* Drops a reference, also when it fails. The last fails as cumr_deallocate does. NULL is allowed.
 */
CUMR_API cumr_status cumr_buffer_release(cumr_buffer *buffer);
CUMR_API cumr_status cumr_buffer_release_on(cumr_buffer *buffer, cumr_cuda_stream stream);

/* The stream of a release that is given none. It must live until that release. */
CUMR_API cumr_status cumr_buffer_set_deallocation_stream(cumr_buffer *buffer,
                                                         cumr_cuda_stream stream);

/* As cumr_record_stream, for the block that the buffer is, or is a part of. */
CUMR_API cumr_status cumr_buffer_record_stream(cumr_buffer *buffer, cumr_cuda_stream stream);

CUMR_API void *cumr_buffer_ptr(const cumr_buffer *buffer);
CUMR_API size_t cumr_buffer_size(const cumr_buffer *buffer);
CUMR_API int cumr_buffer_device(const cumr_buffer *buffer); /* or CUMR_NO_DEVICE */
CUMR_API bool cumr_buffer_is_device_accessible(const cumr_buffer *buffer);
CUMR_API bool cumr_buffer_is_host_accessible(const cumr_buffer *buffer);
CUMR_API bool cumr_buffer_is_managed(const cumr_buffer *buffer);

/* Queue work on stream. The pattern has 1, 2 or 4 bytes and must divide the buffer's address and
 * size; a copy needs equal sizes. Anything else is an INVALID_ARGUMENT. */
CUMR_API cumr_status cumr_buffer_fill(cumr_buffer *buffer, const void *pattern, size_t pattern_size,
                                      cumr_cuda_stream stream);
CUMR_API cumr_status cumr_buffer_copy(cumr_buffer *destination, cumr_buffer *source,
                                      cumr_cuda_stream stream);

/* Copy from and to the host, and wait for stream. A range out of bounds is an INVALID_ARGUMENT. */
CUMR_API cumr_status cumr_buffer_write(cumr_buffer *buffer, size_t offset, const void *data,
                                       size_t size, cumr_cuda_stream stream);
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

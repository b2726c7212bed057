/* Passing buffers to other frameworks as DLPack tensors.
 *
 * To look inside a tensor, include DLPack's own dlpack.h, version 1.0 or later. See
 * docs/memory.md#dlpack. */
#ifndef CUMR_DLPACK_H
#define CUMR_DLPACK_H

#include <cumr/buffer.h>

struct DLManagedTensorVersioned;

/* How cumr_buffer_to_dlpack presents the buffer's bytes. */
typedef struct cumr_dlpack_options {
    size_t struct_size;
    /* The element type, such as "float32", "bfloat16", "int64" or "bool". By default it is
     * "uint8". */
    const char *dtype;
    /* The extent of each dimension, in row-major order. NULL means one dimension over the whole
     * buffer. */
    const int64_t *shape;
    /* The length of shape. */
    size_t ndim;
} cumr_dlpack_options;

/* Makes a tensor over the buffer's memory, without copying. The tensor keeps the memory alive until
 * its deleter is called, which must happen once, on any thread. `options` may be NULL.
 *
 * `stream` is the one on which the consumer will use the tensor. It is made to wait for the
 * buffer's stream now, and the memory's release will wait for it. It may be destroyed before that
 * release.
 *
 * Fails with CUMR_ERROR_INVALID_ARGUMENT if the shape needs more bytes than the buffer has, or the
 * address is not aligned for the type. */
CUMR_API cumr_status cumr_buffer_to_dlpack(cumr_buffer *buffer, const cumr_dlpack_options *options,
                                           cumr_cuda_stream stream,
                                           struct DLManagedTensorVersioned **tensor);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_buffer_to_dlpack,
                        (cumr_buffer * buffer, const cumr_dlpack_options *options,
                         cumr_cuda_stream stream, struct DLManagedTensorVersioned **tensor),
                        (buffer, options, stream, tensor))
#define cumr_buffer_to_dlpack cumr_buffer_to_dlpack_ptsz
#endif

#endif

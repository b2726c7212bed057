/* Buffers as DLPack tensors. To look inside one, include DLPack's own dlpack.h, 1.0 or later. */
#ifndef CUMR_DLPACK_H
#define CUMR_DLPACK_H

#include <cumr/buffer.h>

struct DLManagedTensorVersioned;

typedef struct cumr_dlpack_options {
    size_t struct_size;
    const char *dtype;    /* such as "float32", "bfloat16", "int64" or "bool"; by default "uint8" */
    const int64_t *shape; /* row-major; NULL is one dimension over the whole buffer */
    size_t ndim;
} cumr_dlpack_options;

/* The tensor keeps the memory alive until its deleter is called, once, on any thread. stream is the
 * consumer's: it waits for the buffer's stream now, and the release waits for it. It may be
 * destroyed before then. options may be NULL. A shape that needs more than the buffer has, or an
 * address that is not aligned for the type, is an INVALID_ARGUMENT. */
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

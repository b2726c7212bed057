#pragma once

#include "core/lifetime/buffer.h"

#include <cumr/dlpack.h>

/* consumer is NULL where the tensor is used on the buffer's own stream. */
CUMR_INTERNAL cumr_status cumr_dlpack_export(cumr_buffer *buffer,
                                             const cumr_dlpack_options *options,
                                             const cumr_order *consumer,
                                             struct DLManagedTensorVersioned **tensor);

/* As cumr_buffer_to_dlpack, with the DLPack device that the caller names, which must be able to
 * reach the memory. For a consumer on the host, it also blocks until the work on both streams is
 * done. */
CUMR_INTERNAL cumr_status cumr_dlpack_export_as(cumr_buffer *buffer,
                                                const cumr_dlpack_options *options,
                                                cumr_cuda_stream stream, int device_type,
                                                int device_id, bool is_for_host,
                                                struct DLManagedTensorVersioned **tensor);

/* A kDLCPU tensor that owns a copy, made on stream after the buffer's work, and holds no buffer. */
CUMR_INTERNAL cumr_status cumr_dlpack_copy_to_host(cumr_buffer *buffer,
                                                   const cumr_dlpack_options *options,
                                                   cumr_cuda_stream stream,
                                                   struct DLManagedTensorVersioned **tensor);

/* Calls its deleter. */
CUMR_INTERNAL void cumr_dlpack_delete(struct DLManagedTensorVersioned *tensor);

enum { CUMR_DLPACK_MOST_DIMENSIONS = 64 };

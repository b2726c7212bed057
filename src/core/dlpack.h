#ifndef CUMR_CORE_DLPACK_H
#define CUMR_CORE_DLPACK_H

#include "core/buffer.h"

/* consumer is NULL where the tensor is used on the buffer's own stream. */
CUMR_INTERNAL cumr_status cumr_dlpack_export(cumr_buffer *buffer,
                                             const cumr_dlpack_options *options,
                                             const cumr_order *consumer,
                                             struct DLManagedTensorVersioned **tensor);

/* Calls its deleter. */
CUMR_INTERNAL void cumr_dlpack_delete(struct DLManagedTensorVersioned *tensor);

enum { CUMR_DLPACK_MOST_DIMENSIONS = 64 };

#endif

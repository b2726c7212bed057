/* Filling, copying, writing and reading a buffer, on an order. */
#pragma once

#include "core/lifetime/buffer.h"

cumr_status cumr_buffer_check_access(const cumr_buffer *buffer, size_t offset, size_t size,
                                     const cumr_context *device, bool writes);
CUMR_INTERNAL cumr_status cumr_transfer_fill(cumr_buffer *buffer, const void *pattern,
                                             size_t pattern_size, const cumr_order *order);
CUMR_INTERNAL cumr_status cumr_transfer_copy(cumr_buffer *destination, cumr_buffer *source,
                                             const cumr_order *order);
CUMR_INTERNAL cumr_status cumr_transfer_write(cumr_buffer *buffer, size_t offset, const void *data,
                                              size_t size, const cumr_order *order);
CUMR_INTERNAL cumr_status cumr_transfer_read(cumr_buffer *buffer, size_t offset, void *data,
                                             size_t size, const cumr_order *order);

/* The ways to get a new buffer from a resource. */
#pragma once

#include "core/allocation/neighbours.h"
#include "core/lifetime/buffer.h"

/* With is_base, mr's allocate override does not run. The caller keeps mr alive. */
CUMR_INTERNAL cumr_status cumr_allocate_buffer(cumr_resource *mr, size_t size,
                                               const cumr_order *order, bool is_base,
                                               cumr_buffer **buffer);

/* The base allocate, for a C caller's request that has reached mr's override. It sets the ptr. */
CUMR_INTERNAL cumr_status cumr_allocate_base_pointer(cumr_resource *mr, cumr_request *request);

/* As the first, for a caller that has a handle, which may be a front. The buffer holds the
 * resource. */
cumr_status cumr_allocate_held_buffer(cumr_resource *mr, size_t size, const cumr_order *order,
                                      cumr_buffer **buffer);

/* make.c. The maker sets a zeroed block's ptr, size and data. held is a hold for the buffer to take
 * over unless this fails, or NULL for a buffer that refers to the resource. */
typedef cumr_status (*cumr_block_maker)(cumr_resource *mr, cumr_block *block, const void *argument);
cumr_status cumr_buffer_make(cumr_resource *mr, cumr_holds *held, const cumr_order *order,
                             cumr_block_maker make, const void *argument, cumr_buffer **buffer);

/* After each try that has failed: true if there is to be another. After the last, the error names
 * the holders. */
CUMR_INTERNAL bool cumr_allocate_again(cumr_wait *wait, cumr_status status, cumr_resource *mr,
                                       size_t size, const cumr_order *order);

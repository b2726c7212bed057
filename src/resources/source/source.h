/* What the sources of memory share. */
#pragma once

#include "core/lifetime/resource.h"

/* No device has this much, and the driver calls some larger sizes invalid instead of too large. */
#define CUMR_BEYOND_ANY_DEVICE ((size_t)1 << 47)

cumr_status cumr_source_out_of_memory(const cumr_resource *mr, size_t size);

/* Whether a failure is for lack of the source's memory, and not of the host's heap. */
bool cumr_source_is_exhausted(cumr_status status);

/* For a free that the driver does not order after the stream's work. It may give CUMR_PUT_OFF. */
cumr_status cumr_source_wait_for_release(const cumr_order *order);

/* Whether a free that returns this is the last that the block gets. */
static inline bool cumr_source_is_done_with_block(const cumr_resource *mr, cumr_status status) {
    return status == CUMR_OK || cumr_driver_is_down || (status != CUMR_PUT_OFF && mr->is_ending);
}

/* These fail with NOT_SUPPORTED. The second is for an attribute that older drivers do not know,
 * although they have the feature. */
cumr_status cumr_source_require_cuda_13(const char *feature);
cumr_status cumr_source_require_newer(const cumr_context *context, CUdevice_attribute attribute,
                                      const char *feature);

/* Checks a list of devices, and gives a bit for each that is not the context's own. */
cumr_status cumr_source_peers(const cumr_context *context, const int *devices, size_t count,
                              bool needs_link, uint64_t *peers);

#pragma once

#include "core/lifetime/buffer.h"

/* Checks a caller's location, which name describes. One of no type passes only if is_optional. */
cumr_status cumr_location_convert(cumr_location location, const char *name, bool is_optional,
                                  CUmemLocation *converted);

/* For a driver call that refused a NUMA node, which only the driver knows of. */
cumr_status cumr_check_located(CUresult result, const char *call, const CUmemLocation *location);

/* Fails unless the buffer is managed memory. */
CUMR_INTERNAL cumr_status cumr_managed_check(const cumr_buffer *buffer);

CUMR_INTERNAL cumr_status cumr_managed_prefetch(cumr_buffer *buffer, cumr_location location,
                                                const cumr_order *order);

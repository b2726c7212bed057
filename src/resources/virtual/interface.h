/* What other layers need of virtual memory beyond its public functions. */
#pragma once

#include "core/lifetime/resource.h"

#include <cumr/virtual.h>

/* held is a hold for the new buffer to take over, or NULL for one that refers to the resource. */
CUMR_INTERNAL cumr_status cumr_virtual_modify(cumr_resource *mr, cumr_holds *held,
                                              cumr_buffer *buffer, size_t size,
                                              const cumr_virtual_memory_options *options,
                                              cumr_buffer **result);

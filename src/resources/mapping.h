/* The driver's virtual memory calls, with the live counts kept beside them. All but the first run
 * inside a scope. Those that undo something zero its variable, and skip one that is zero, so a
 * teardown that failed halfway can be run again. */
#ifndef CUMR_RESOURCES_MAPPING_H
#define CUMR_RESOURCES_MAPPING_H

#include "core/context.h"

typedef CUmemGenericAllocationHandle cumr_physical;

/* Fails with NOT_SUPPORTED on a device without virtual memory management. */
cumr_status cumr_mapping_granularity(const cumr_context *context, size_t *granularity);

cumr_status cumr_address_reserve(size_t size, size_t alignment, CUdeviceptr hint,
                                 CUdeviceptr *start);
cumr_status cumr_address_free(CUdeviceptr *start, size_t size);
cumr_status cumr_physical_create(const cumr_context *context, size_t size, cumr_physical *physical);
cumr_status cumr_physical_release(cumr_physical *physical);

/* Lets the device read and write whole mappings. */
cumr_status cumr_mapping_grant(const cumr_context *context, CUdeviceptr start, size_t size);

#endif

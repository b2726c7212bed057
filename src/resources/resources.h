/* What the binding needs of the built-in sources of memory, beyond their public functions. */
#ifndef CUMR_RESOURCES_RESOURCES_H
#define CUMR_RESOURCES_RESOURCES_H

#include "core/resource.h"

/* No device has this much, and the driver calls some larger sizes invalid instead of too large. */
#define CUMR_BEYOND_ANY_DEVICE ((size_t)1 << 47)

/* The base of a resource written wholly in a script: it has no memory of its own. */
CUMR_INTERNAL cumr_status cumr_abstract_resource_create(cumr_context *context, unsigned access,
                                                        cumr_resource **mr);

/* For a caller that has a reference and no handle. */
CUMR_INTERNAL cumr_status cumr_cache_read_usage(cumr_resource *mr, cumr_cache_usage *usage);
CUMR_INTERNAL bool cumr_resource_is_cache(const cumr_resource *mr);
CUMR_INTERNAL bool cumr_resource_is_pool(const cumr_resource *mr);
CUMR_INTERNAL bool cumr_resource_owns_pool(const cumr_resource *mr);
CUMR_INTERNAL cumr_cuda_pool cumr_pool_own_handle(const cumr_resource *mr);
CUMR_INTERNAL cumr_status cumr_pool_read(cumr_resource *mr, cumr_pool_attribute attribute,
                                         uint64_t *value);
CUMR_INTERNAL cumr_status cumr_pool_write(cumr_resource *mr, cumr_pool_attribute attribute,
                                          uint64_t value);

#endif

/* What the sources of memory share, and what the binding needs beyond their public functions. */
#ifndef CUMR_RESOURCES_RESOURCES_H
#define CUMR_RESOURCES_RESOURCES_H

#include "core/resource.h"

/* No device has this much, and the driver calls some larger sizes invalid instead of too large. */
#define CUMR_BEYOND_ANY_DEVICE ((size_t)1 << 47)

/* sources.c */
cumr_status cumr_source_out_of_memory(const cumr_resource *mr, size_t size);

/* Whether a failure is for lack of the source's memory, and not of the host's heap. */
bool cumr_source_is_exhausted(cumr_status status);

/* For a free that the driver does not order after the stream's work. It may give CUMR_PUT_OFF. */
cumr_status cumr_source_wait_for_release(const cumr_order *order);

/* Whether a free that returns this is the last that the block gets. */
static inline bool cumr_source_is_done_with_block(const cumr_resource *mr, cumr_status status) {
    return status == CUMR_OK || cumr_driver_is_down || (status != CUMR_PUT_OFF && mr->is_ending);
}

/* The second is for an attribute that older drivers do not know, although they have the feature. */
cumr_status cumr_source_require_cuda_13(const char *feature);
cumr_status cumr_source_require_newer(const cumr_context *context, CUdevice_attribute attribute,
                                      const char *feature);

/* Checks a list of devices, and gives a bit for each that is not the context's own. */
cumr_status cumr_source_peers(const cumr_context *context, const int *devices, size_t count,
                              bool needs_link, uint64_t *peers);

/* pool/create.c */
cumr_status cumr_managed_pool_create(cumr_context *context, CUmemLocation preferred,
                                     cumr_resource **mr);

/* pool/peers.c, inside a scope with that context: for every pool of the device's memory. */
cumr_status cumr_pools_add_peer(const cumr_context *context, int peer);

/* graph_memory.c */
cumr_status cumr_graph_memory_attribute(const cumr_resource *mr, cumr_pool_attribute attribute,
                                        bool is_write, uint64_t *value);

/* abstract.c: the base of a resource written wholly in a script: it has no memory of its own. */
CUMR_INTERNAL cumr_status cumr_abstract_resource_create(cumr_context *context, unsigned access,
                                                        cumr_resource **mr);

/* The rest are for a caller that has a reference and no handle. */

/* cache/cache.c */
CUMR_INTERNAL bool cumr_resource_is_cache(const cumr_resource *mr);
bool cumr_cache_is_small(size_t size);

/* Whether it would serve a large request from what the order's capture has released. */
bool cumr_cache_reuses_in_capture(cumr_resource *mr, size_t size, const cumr_order *order);

/* cache/limit.c. A quota that stands on it changes its total; 0 is a quota that is not there. */
void cumr_cache_follow_quota(cumr_resource *mr, size_t before, size_t after);

/* pool/ */
typedef struct {
    cumr_cuda_pool handle;
    bool is_owned, is_mapped;
} cumr_pool_facts;

CUMR_INTERNAL const cumr_pool_facts *cumr_pool_facts_of(const cumr_resource *mr); /* or NULL */
CUMR_INTERNAL cumr_status cumr_pool_read(cumr_resource *mr, cumr_pool_attribute attribute,
                                         uint64_t *value);
CUMR_INTERNAL cumr_status cumr_pool_write(cumr_resource *mr, cumr_pool_attribute attribute,
                                          uint64_t value);
CUMR_INTERNAL cumr_status cumr_pool_read_peers(cumr_resource *mr, uint64_t *peers);
CUMR_INTERNAL cumr_status cumr_pool_write_peers(cumr_resource *mr, const int *devices,
                                                size_t count);

/* virtual/ and ipc/. held is a hold for the new buffer to take over, or NULL for one that refers to
 * the resource. */
CUMR_INTERNAL cumr_status cumr_virtual_modify(cumr_resource *mr, cumr_holds *held,
                                              cumr_buffer *buffer, size_t size,
                                              const cumr_virtual_memory_options *options,
                                              cumr_buffer **result);
CUMR_INTERNAL cumr_status cumr_ipc_import(cumr_resource *mr, cumr_holds *held,
                                          const cumr_ipc_descriptor *descriptor,
                                          const cumr_order *order, cumr_buffer **buffer);

#endif

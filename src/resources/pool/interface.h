/* What other layers need of pools beyond their public functions. */
#pragma once

#include "core/lifetime/resource.h"

#include <cumr/pool.h>

/* create.c */
cumr_status cumr_managed_pool_create(cumr_context *context, CUmemLocation preferred,
                                     cumr_resource **mr);

/* peers.c, inside a scope with that context: for every pool of the device's memory. */
cumr_status cumr_pools_add_peer(const cumr_context *context, int peer);

/* limit.c */
typedef struct {
    int device;
    CUmemoryPool handle;
    struct cumr_counted_pool *counted;
} cumr_limited_pool;

size_t cumr_pool_growth_for(size_t size); /* what a pool with no room takes of the device */

/* An allocation while the device has a limit. It enters a scope of its own. */
cumr_status cumr_pool_allocate_within_limit(const cumr_limited_pool *self, size_t size,
                                            CUstream stream, CUdeviceptr *ptr);

/* graph_memory.c */
cumr_status cumr_graph_memory_attribute(const cumr_resource *mr, cumr_pool_attribute attribute,
                                        bool is_write, uint64_t *value);

/* The rest are for a caller that has a reference and no handle. */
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

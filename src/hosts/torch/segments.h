/* The memory that a pool gets in one piece. None of this runs under a lock. */
#pragma once

#include "core/base/thread.h"
#include "hosts/torch/host.h"

/* A policy, or else the allocator that a MemPool brought. */
typedef struct {
    cumr_instance *instance;
    void *source;
} torch_origin;

typedef struct torch_segment {
    struct torch_segment *next;
    struct torch_pool *pool;
    cumr_torch_extent extent;
    bool is_large;
    uintptr_t range; /* 0 unless it may be joined to its neighbours in that address range */
    int run;
    bool is_retired; /* it is in no span any more, and waits to be freed */
} torch_segment;

/* The size to ask for, so that the next blocks of that kind fit as well. */
size_t torch_segment_size(size_t block_size, bool may_join);

/* Fills in the address, and with may_join the range. The memory is ready for the segment's stream.
 */
cumr_status torch_segment_allocate(const torch_origin *origin, cumr_tag_id tag, bool may_join,
                                   torch_segment *segment);

/* No kernel may still be using it. */
void torch_segment_free(const torch_origin *origin, const torch_segment *segment);

/* What every adaptor does: it adopts what its upstream allocates.
 *
 * Over the cache, and with no override on the way, a C caller's pointer needs no block at any
 * level: the cache's header has its size, its tag and its hold. They are made later if it
 * needs them after all. */
#ifndef CUMR_ADAPTORS_ADAPTOR_H
#define CUMR_ADAPTORS_ADAPTOR_H

#include "core/buffer.h"
#include "core/front.h"

typedef struct {
    cumr_resource base;
    bool has_handle; /* on its upstream; else a reference */
    unsigned depth;  /* how many adaptors it stands on */
    /* What its release_raw does once upstream has the pointer, if anything. A Stats above it goes
     * past release_raw, and calls this last. */
    void (*refund)(cumr_resource *mr, const cumr_raw *raw);
} cumr_adaptor;

/* A call passes down through them by recursion. */
enum { CUMR_MOST_ADAPTORS = 128 };

static inline bool cumr_adaptor_is_quota(const cumr_resource *mr) {
    return mr->upstream && ((const cumr_adaptor *)mr)->refund;
}

/* Allocates a zeroed struct that begins with a cumr_adaptor. */
cumr_status cumr_adaptor_new(size_t size, const cumr_resource_ops *ops, cumr_resource *upstream,
                             cumr_resource **mr);

/* Stops a new one from pinning its upstream's table, because the script's own table for it refers
 * to that. A cycle between the two can then be collected. */
CUMR_INTERNAL void cumr_adaptor_link(cumr_resource *mr);

/* quota.c. Finds the first tag from *key on that has a limit, where 0 is the total. With none,
 * *limit is CUMR_NO_LIMIT. */
CUMR_INTERNAL cumr_status cumr_quota_find_limit(cumr_resource *mr, size_t *key, size_t *limit);

/* The ops of one that adds nothing. The first sets the block's metered. */
cumr_status cumr_adaptor_allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order);
cumr_status cumr_adaptor_release(cumr_resource *mr, cumr_block *block);
cumr_status cumr_adaptor_trim(cumr_resource *mr, size_t keep_bytes);
cumr_status cumr_adaptor_surrender_raw(cumr_resource *mr, uintptr_t ptr, cumr_block *block);
void cumr_adaptor_end(cumr_resource *mr);

static inline bool cumr_adaptor_allocate_raw(cumr_resource *mr, cumr_raw *raw,
                                             const cumr_order *order) {
    return cumr_resource_allocate_raw(mr->upstream, raw, order);
}

static inline bool cumr_adaptor_release_raw(cumr_resource *mr, cumr_raw *raw,
                                            const CUstream *stream) {
    return cumr_resource_release_raw(mr->upstream, raw, stream);
}

#endif

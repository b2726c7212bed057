/* The one way out for a block. Callers keep the resource alive until these return. */
#pragma once

#include "core/lifetime/branch.h"
#include "core/lifetime/unfreed.h"

/* Releases the out block of a buffer whose last reference is gone. */
cumr_status cumr_release_block(cumr_resource *mr, cumr_block *block, const cumr_order *order);

/* Releases an out block of mr on behalf of the adaptors from top down to it. It unlocks the shard.
 * A NULL order keeps the block's. */
cumr_status cumr_release_through(cumr_resource *top, cumr_resource *mr, cumr_shard *shard,
                                 cumr_block *block, const cumr_order *order);

/* These three are for the adaptors from top down to the one above end. Past a router, the request's
 * holds say the way. */
static inline void cumr_tell_releasing(cumr_resource *top, const cumr_resource *end,
                                       cumr_request *request) {
    for (cumr_resource *at = top; at != end; at = cumr_resource_next(at, request->held))
        if (at->ops->on.releasing) at->ops->on.releasing(at, request);
}

static inline void cumr_tell_released(cumr_resource *top, const cumr_resource *end,
                                      cumr_request *request) {
    for (cumr_resource *at = top; at != end; at = cumr_resource_next(at, request->held))
        if (at->ops->on.released) at->ops->on.released(at, request);
}

/* After a release that may have failed, whose status it returns. */
static inline cumr_status cumr_tell_outcome(cumr_resource *top, const cumr_resource *end,
                                            cumr_request *request, cumr_status status) {
    if (CUMR_UNLIKELY(status != CUMR_OK)) cumr_unfreed_owe(top, end, request);
    else cumr_tell_released(top, end, request);
    return status;
}

/* For the hooks, which get a claimed block: either run the override between begin and end, or free
 * the block without one. Meanwhile block is NULL once the script has freed or reissued it. */
typedef struct cumr_release {
    cumr_resource *mr;
    _Atomic(cumr_block *) block;
    uintptr_t ptr;
} cumr_release;

CUMR_INTERNAL void cumr_release_begin(cumr_release *release, cumr_resource *mr, cumr_block *block);
CUMR_INTERNAL void cumr_release_end(cumr_release *release, bool give_up);
CUMR_INTERNAL cumr_status cumr_release_alone(cumr_resource *mr, cumr_block *block);

static inline bool cumr_release_has_block(const cumr_release *release) {
    return atomic_load_explicit(&release->block, memory_order_acquire) != NULL;
}

/* The base deallocate: frees a kept block, on its release stream if order is NULL. */
CUMR_INTERNAL cumr_status cumr_release_kept(cumr_resource *mr, uintptr_t ptr, size_t size,
                                            const cumr_order *order);

/* Under the ledger's lock: a kept block stops being the concern of an override in progress. */
static inline void cumr_block_leave_release(cumr_block *block) {
    if (block->release) atomic_store_explicit(&block->release->block, NULL, memory_order_release);
    block->release = NULL;
}

/* Makes a block that the caller owns kept, or forgets it if only the script could free it. */
void cumr_block_keep(cumr_resource *mr, cumr_block *block);

static inline void cumr_report_release(cumr_status status) {
    if (status != CUMR_OK) cumr_report(status, "a release failed: %s", cumr_last_error());
}

/* Lets go of what an adopted, foreign or routed block stands for, on its stream. */
cumr_status cumr_block_drop_backing(cumr_resource *mr, cumr_block *block);

/* For a block that is in no ledger; the second, with nobody to return a failure to. */
cumr_status cumr_block_free(cumr_resource *mr, cumr_block *block);
void cumr_block_free_or_report(cumr_resource *mr, cumr_block *block);

/* What a host can ask of a capture and of the blocks that it allocates. */
#include "resources/cache/interface.h"

#include "core/allocation/pointers.h"
#include "core/lifetime/buffer.h"
#include "core/lifetime/front.h"
#include "resources/cache/cache.h"

bool cumr_per_thread_stream_is_capturing(cumr_context *context) {
    cumr_order order = cumr_order_of_handle(CU_STREAM_PER_THREAD, context);
    return cumr_order_is_capturing(&order);
}

/* A buffer with a second owner is a script's slab, whose parts are reused without the cache. A new
 * block of a cache has data only if it is used by a graph. */
static bool is_captured_block(const cumr_resource *mr, const cumr_block *block) {
    while (block->kind != CUMR_BLOCK_NATIVE) {
        const cumr_buffer *buffer = block->backing;
        for (block = NULL; !block; buffer = buffer->parent) {
            if (!buffer || buffer->references != 1) return false;
            mr = buffer->resource;
            block = buffer->block;
        }
    }
    return mr->ops->end == cache_end && block->data;
}

/* Returns false unless the pointer was handed out under holds. */
static bool look_under(cumr_holds *holds, uintptr_t ptr, bool *is_captured, cumr_status *status) {
    cumr_shard *shard;
    if (!cumr_holds_enter(holds)) return false;
    const cumr_block *block = cumr_pointer_lock(holds->resource, holds, ptr, &shard, status);
    if (block) {
        cumr_shard_unlock(shard);
        *is_captured = is_captured_block(holds->resource, block);
    }
    cumr_holds_leave(holds, 1);
    return block != NULL;
}

cumr_status cumr_cache_is_captured(cumr_resource *mr, void *ptr, bool *is_captured) {
    cumr_status status = CUMR_OK;
    *is_captured = false;
    if (mr->ops != &cumr_front_ops) look_under(&mr->holds, (uintptr_t)ptr, is_captured, &status);
    cumr_generation *at = cumr_generations_of(mr);
    while (at && !look_under(&at->holds, (uintptr_t)ptr, is_captured, &status)) at = at->next;
    return status;
}

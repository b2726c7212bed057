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

cumr_status cumr_cache_is_captured(cumr_resource *mr, void *ptr, bool *is_captured) {
    cumr_entry entry;
    cumr_block *block;
    *is_captured = false;
    CUMR_TRY(cumr_pointer_find(mr, (uintptr_t)ptr, &entry, &block));
    *is_captured = is_captured_block(entry.mr, block);
    return cumr_resource_leave(&entry, CUMR_OK);
}

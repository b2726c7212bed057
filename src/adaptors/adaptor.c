#include "adaptors/adaptor.h"

#include "core/release.h"
#include "core/reserve.h"

cumr_status cumr_adaptor_allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    cumr_buffer *inner;
    CUMR_TRY(((cumr_adaptor *)mr)->has_handle
                 ? cumr_allocate_held_buffer(mr->upstream, block->size, order, &inner)
                 : cumr_allocate_buffer(mr->upstream, block->size, order, false, &inner));
    block->metered = block->size;
    block->is_charged = cumr_adaptor_is_quota(mr);
    cumr_block_back_with(block, inner);
    return CUMR_OK;
}

cumr_status cumr_adaptor_release(cumr_resource *mr, cumr_block *block) {
    (void)mr;
    return cumr_buffer_drop(block->backing, &block->order, true);
}

/* Several adaptors can stand on one upstream, and only the hold says which of them a pointer
 * passed. */
static bool has_passed(const cumr_holds *held, const cumr_resource *mr) {
    const cumr_resource *at = held->resource;
    while (at && at != mr) at = at->upstream;
    return at != NULL;
}

cumr_status cumr_adaptor_surrender_raw(cumr_resource *mr, uintptr_t ptr, cumr_block *block) {
    cumr_resource *upstream = mr->upstream;
    if (!upstream->ops->surrender_raw) return CUMR_OK;
    cumr_buffer *buffer = cumr_or_reserve(malloc(sizeof *buffer), sizeof *buffer);
    if (!buffer) return CUMR_NO_HOST_MEMORY();
    cumr_status status = cumr_enter_raw(upstream, ptr);
    cumr_shard *shard = cumr_ledger_lock(&upstream->ledger, ptr);
    cumr_block *inner = cumr_shard_find_raw(shard, ptr);
    if (inner && has_passed(inner->held, mr)) {
        block->held = inner->held;
        inner->held = NULL;
        inner->owner = NULL;
    }
    cumr_shard_unlock(shard);
    if (!inner || !block->held) {
        free(buffer);
        return status;
    }
    *buffer = (cumr_buffer){.references = 1};
    cumr_buffer_own(buffer, upstream, inner, false);
    cumr_block_back_with(block, buffer);
    block->metered = inner->size;
    block->is_charged = cumr_adaptor_is_quota(mr);
    block->tag = inner->tag;
    block->order = cumr_order_copy(&inner->order);
    return CUMR_OK;
}

cumr_status cumr_adaptor_trim(cumr_resource *mr, size_t keep_bytes) {
    return ((cumr_adaptor *)mr)->has_handle ? cumr_resource_trim(mr->upstream, keep_bytes)
                                            : cumr_resource_trim_through(mr->upstream, keep_bytes);
}

void cumr_adaptor_end(cumr_resource *mr) {
    if (((cumr_adaptor *)mr)->has_handle) cumr_resource_release(mr->upstream);
    else cumr_resource_unref(mr->upstream);
}

cumr_status cumr_adaptor_new(size_t size, const cumr_resource_ops *ops, cumr_resource *upstream,
                             cumr_resource **mr) {
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(upstream, &entry));
    unsigned depth = entry.mr->upstream ? ((cumr_adaptor *)entry.mr)->depth + 1 : 0;
    if (depth == CUMR_MOST_ADAPTORS)
        return cumr_resource_leave(&entry, CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                                                     "cannot stack more than %d adaptors",
                                                     CUMR_MOST_ADAPTORS));
    cumr_status status = cumr_resource_new(size, ops, entry.mr->context, entry.mr->access, mr);
    if (status == CUMR_OK) {
        (*mr)->is_ipc_enabled = entry.mr->is_ipc_enabled;
        (*mr)->upstream = cumr_resource_retain(upstream);
        ((cumr_adaptor *)*mr)->has_handle = true;
        ((cumr_adaptor *)*mr)->depth = depth;
    }
    return cumr_resource_leave(&entry, status);
}

void cumr_adaptor_link(cumr_resource *mr) {
    ((cumr_adaptor *)mr)->has_handle = false;
    cumr_resource_ref(mr->upstream);
    cumr_resource_release(mr->upstream);
}

cumr_status cumr_adaptor_create(cumr_resource *upstream, cumr_resource **mr) {
    static const cumr_resource_ops ops = {.name = "Adaptor",
                                          .allocate = cumr_adaptor_allocate,
                                          .trim = cumr_adaptor_trim,
                                          .end = cumr_adaptor_end,
                                          .allocate_raw = cumr_adaptor_allocate_raw,
                                          .release_raw = cumr_adaptor_release_raw,
                                          .surrender_raw = cumr_adaptor_surrender_raw};
    CUMR_REQUIRE(mr);
    *mr = NULL;
    CUMR_REQUIRE(upstream);
    return cumr_adaptor_new(sizeof(cumr_adaptor), &ops, upstream, mr);
}

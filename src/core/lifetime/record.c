/* record_stream: a block that is used on more streams than the one that releases it. */
#include "core/lifetime/buffer.h"

static cumr_status add_user(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    cumr_user *user = malloc(sizeof *user);
    if (!user) return CUMR_NO_HOST_MEMORY();
    user->order = cumr_order_copy(order);
    cumr_order_outlive(&user->order);
    cumr_users_add(&block->users, &cumr_ledger_shard(&mr->ledger, block->ptr)->lock, user);
    return CUMR_OK;
}

/* Every block on the way down hears of it, since a script may keep and reuse any of them. */
cumr_status cumr_block_record(cumr_resource *mr, cumr_block *block, const cumr_order *requested) {
    while (block) {
        cumr_order order = cumr_order_within(requested, mr->context);
        bool is_native = block->kind == CUMR_BLOCK_NATIVE;
        bool is_own_business = is_native && mr->ops->record_stream;
        if (is_own_business) CUMR_TRY(mr->ops->record_stream(mr, block, &order));
        if (block->metered && mr->ops->on.recorded)
            mr->ops->on.recorded(mr, &(cumr_request){.ptr = block->ptr, .order = &order});
        bool may_be_kept = mr->hooks && block->kind != CUMR_BLOCK_ROUTED;
        bool is_freed_here = is_native ? !is_own_business : !block->backing;
        if (order.context && (may_be_kept || is_freed_here)) CUMR_TRY(add_user(mr, block, &order));
        const cumr_buffer *root = is_native ? NULL : cumr_buffer_root(block->backing);
        if (!root) break;
        mr = root->resource;
        block = root->block;
    }
    return CUMR_OK;
}

cumr_status cumr_buffer_record(cumr_buffer *buffer, const cumr_order *order) {
    CUMR_REFUSE_IF_FORKED();
    const cumr_buffer *root = cumr_buffer_root(buffer);
    return root ? cumr_block_record(root->resource, root->block, order) : CUMR_OK;
}

cumr_status cumr_buffer_record_stream(cumr_buffer *buffer, cumr_cuda_stream stream) {
    CUMR_REQUIRE(buffer);
    CUMR_REFUSE_IF_FORKED();
    cumr_order order = cumr_order_of_handle(stream, buffer->context);
    return cumr_buffer_record(buffer, &order);
}

/* A host's stream may have been given more work since it was recorded, and may be gone. */
CUMR_SLOW_PATH cumr_status cumr_block_join_users(cumr_block *block) {
    if (cumr_driver_is_down) return CUMR_OK;
    for (const cumr_user *user = block->users; user; user = user->next)
        if (user->order.stream && cumr_stream_has_lapsed(user->order.stream) &&
            user->order.handle != block->order.handle)
            cumr_stream_uncover(user->order.stream);
    bool is_joined = !cumr_users_involve_capture(block->users, &block->order) &&
                     cumr_users_join(&block->users, &block->order) == CUMR_OK;
    return is_joined || cumr_driver_is_down ? CUMR_OK
                                            : CUMR_PUT_OFF; /* a fault may show only now */
}

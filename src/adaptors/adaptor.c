/* Adaptor: adopts what its upstream allocates. */
#include "adaptors/adaptor.h"

#include "core/buffer.h"
#include "core/front.h"

typedef struct {
    cumr_resource base;
    cumr_resource *upstream;
    bool has_handle; /* else a reference */
} adaptor;

static cumr_status adaptor_allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    const adaptor *self = (adaptor *)mr;
    cumr_buffer *inner;
    CUMR_TRY(self->has_handle
                 ? cumr_allocate_held_buffer(self->upstream, block->size, order, &inner)
                 : cumr_allocate_buffer(self->upstream, block->size, order, false, &inner));
    cumr_block_back_with(block, inner);
    return CUMR_OK;
}

static cumr_status adaptor_trim(cumr_resource *mr, size_t keep_bytes) {
    const adaptor *self = (adaptor *)mr;
    return self->has_handle ? cumr_resource_trim(self->upstream, keep_bytes)
                            : cumr_resource_trim_itself(self->upstream, keep_bytes);
}

static void adaptor_end(cumr_resource *mr) {
    const adaptor *self = (adaptor *)mr;
    if (self->has_handle) cumr_resource_release(self->upstream);
    else cumr_resource_unref(self->upstream);
}

static const cumr_resource_ops ops = {
    .name = "Adaptor", .allocate = adaptor_allocate, .trim = adaptor_trim, .end = adaptor_end};

static cumr_status create(const cumr_resource *model, cumr_resource *upstream, bool has_handle,
                          cumr_resource **mr) {
    CUMR_TRY(cumr_resource_new(sizeof(adaptor), &ops, model->context, model->access, mr));
    adaptor *self = (adaptor *)*mr;
    self->base.is_ipc_enabled = model->is_ipc_enabled;
    self->upstream = upstream;
    self->has_handle = has_handle;
    if (has_handle) cumr_resource_retain(upstream);
    else cumr_resource_ref(upstream);
    return CUMR_OK;
}

cumr_status cumr_adaptor_create_linked(cumr_resource *upstream, cumr_resource **mr) {
    return create(upstream, upstream, false, mr);
}

cumr_status cumr_adaptor_create(cumr_resource *upstream, cumr_resource **mr) {
    CUMR_REQUIRE(mr);
    *mr = NULL;
    CUMR_REQUIRE(upstream);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(upstream, &entry));
    return cumr_resource_leave(&entry, create(entry.mr, upstream, true, mr));
}

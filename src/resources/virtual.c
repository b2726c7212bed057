/* VirtualMemoryResource: an address range and physical memory for each allocation. */
#include "resources/mapping.h"
#include "resources/resources.h"

#include <stdlib.h>

typedef struct {
    cumr_resource base;
    size_t granularity;
} virtual_resource;

typedef struct {
    CUdeviceptr start;
    size_t size;
    cumr_physical physical;
    bool is_mapped;
} mapping;

static cumr_status build(const cumr_context *context, mapping *self) {
    CUMR_TRY(cumr_physical_create(context, self->size, &self->physical));
    CUMR_TRY(cumr_address_reserve(self->size, &self->start));
    CUMR_TRY(CUMR_DRIVER(map, self->start, self->size, 0, self->physical, 0));
    self->is_mapped = true;
    return cumr_mapping_grant(context, self->start, self->size);
}

static cumr_status tear_down(mapping *self) {
    if (self->is_mapped && !cumr_driver_is_down)
        CUMR_TRY(CUMR_DRIVER(unmap, self->start, self->size));
    self->is_mapped = false;
    CUMR_TRY(cumr_physical_release(&self->physical));
    return cumr_address_free(&self->start, self->size);
}

static cumr_status build_or_undo(const cumr_context *context, mapping *self) {
    cumr_scope scope;
    cumr_saved_error error;
    CUMR_TRY(cumr_scope_enter(&scope, context));
    cumr_error_save(&error, build(context, self));
    if (error.status != CUMR_OK) cumr_driver_destroyed(tear_down(self), "a mapping");
    return cumr_scope_leave(&scope, cumr_error_restore(&error));
}

static cumr_status virtual_allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    (void)order; /* the memory is ready at once, for every stream */
    size_t unit = ((virtual_resource *)mr)->granularity;
    if (block->size >= CUMR_BEYOND_ANY_DEVICE)
        return cumr_context_out_of_memory(mr->context, block->size);
    mapping *self = malloc(sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    *self = (mapping){.size = (block->size + unit - 1) / unit * unit};
    cumr_status status = build_or_undo(mr->context, self);
    if (status != CUMR_OK) {
        free(self);
        return status == CUMR_ERROR_OUT_OF_MEMORY
                   ? cumr_context_out_of_memory(mr->context, block->size)
                   : status;
    }
    block->ptr = self->start;
    block->data = self;
    return CUMR_OK;
}

/* The driver unmaps at once, whatever is queued, so the wait is ours to make. */
static cumr_status wait_and_tear_down(mapping *self, const cumr_order *order) {
    cumr_use use;
    CUMR_TRY(cumr_use_begin(&use, order, CUMR_USE_CONTEXT | CUMR_USE_CHECK_CAPTURE));
    cumr_status status = use.capturing ? CUMR_PUT_OFF : CUMR_DRIVER(stream_synchronize, use.handle);
    return cumr_use_end(&use, status == CUMR_OK ? tear_down(self) : status);
}

static cumr_status virtual_free(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    cumr_status status = wait_and_tear_down(block->data, order);
    if (status != CUMR_OK && cumr_driver_is_down) status = tear_down(block->data);
    if (status == CUMR_OK || (status != CUMR_PUT_OFF && mr->is_ending)) free(block->data);
    return status;
}

static const cumr_resource_ops ops = {
    .name = "VirtualMemoryResource", .allocate = virtual_allocate, .free = virtual_free};

cumr_status cumr_virtual_memory_resource_create(int device,
                                                const cumr_virtual_memory_options *options,
                                                cumr_resource **mr) {
    CUMR_REQUIRE(mr);
    *mr = NULL;
    cumr_virtual_memory_options own;
    cumr_context *context;
    size_t granularity;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    CUMR_TRY(cumr_context_get(device, &context));
    CUMR_TRY(cumr_mapping_granularity(context, &granularity));
    CUMR_TRY(
        cumr_resource_new(sizeof(virtual_resource), &ops, context, CUMR_DEVICE_ACCESSIBLE, mr));
    ((virtual_resource *)*mr)->granularity = granularity;
    return CUMR_OK;
}

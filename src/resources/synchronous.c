/* SynchronousMemoryResource and LegacyPinnedMemoryResource: a driver call for each allocation. */
#include "resources/resources.h"

static cumr_status allocate_in_scope(const cumr_resource *mr, cumr_block *block) {
    CUdeviceptr on_device = 0;
    void *on_host = NULL;
    if (mr->access & CUMR_HOST_ACCESSIBLE)
        CUMR_TRY(CUMR_DRIVER(host_allocate, &on_host, block->size,
                             CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    else CUMR_TRY(CUMR_DRIVER(memory_allocate, &on_device, block->size));
    block->ptr = on_host ? (uintptr_t)on_host : on_device;
    return CUMR_OK;
}

static cumr_status synchronous_allocate(cumr_resource *mr, cumr_block *block,
                                        const cumr_order *order) {
    (void)order; /* the memory is ready at once, for every stream */
    cumr_scope scope;
    cumr_status status = CUMR_ERROR_OUT_OF_MEMORY;
    if (block->size < CUMR_BEYOND_ANY_DEVICE) {
        CUMR_TRY(cumr_scope_enter(&scope, mr->context));
        status = cumr_scope_leave(&scope, allocate_in_scope(mr, block));
    }
    return status == CUMR_ERROR_OUT_OF_MEMORY ? cumr_source_out_of_memory(mr, block->size) : status;
}

/* The driver's free may wait for the whole device, which would ruin a capture on any stream. */
static cumr_status synchronous_free(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    cumr_scope scope;
    if (cumr_stream_any_capturing(mr->context)) return CUMR_PUT_OFF;
    CUMR_TRY(cumr_source_wait_for_release(order));
    CUMR_TRY(cumr_scope_enter(&scope, mr->context));
    return cumr_scope_leave(&scope, mr->access & CUMR_HOST_ACCESSIBLE
                                        ? CUMR_DRIVER(host_free, (void *)block->ptr)
                                        : CUMR_DRIVER(memory_free, block->ptr));
}

static cumr_status create(const cumr_resource_ops *ops, int device, unsigned access,
                          cumr_resource **mr) {
    cumr_context *context;
    *mr = NULL;
    CUMR_TRY(cumr_context_get(device, &context));
    return cumr_resource_new(sizeof **mr, ops, context, access, mr);
}

cumr_status cumr_synchronous_memory_resource_create(int device, cumr_resource **mr) {
    static const cumr_resource_ops ops = {.name = "SynchronousMemoryResource",
                                          .allocate = synchronous_allocate,
                                          .free = synchronous_free};
    CUMR_REQUIRE(mr);
    return create(&ops, device, CUMR_DEVICE_ACCESSIBLE, mr);
}

cumr_status cumr_legacy_pinned_memory_resource_create(int device, cumr_resource **mr) {
    static const cumr_resource_ops ops = {.name = "LegacyPinnedMemoryResource",
                                          .allocate = synchronous_allocate,
                                          .free = synchronous_free};
    CUMR_REQUIRE(mr);
    return create(&ops, device, CUMR_DEVICE_ACCESSIBLE | CUMR_HOST_ACCESSIBLE, mr);
}

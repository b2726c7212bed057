/* The resources that make a driver call for each allocation: of device, pinned and managed memory.
 */
#include "core/base/values.h"
#include "core/device/charges.h"
#include "core/ops/managed.h"
#include "core/stream/captures.h"
#include "resources/pool/interface.h"
#include "resources/source/source.h"

#include <cumr/memory.h>

static cumr_status allocate_managed(const cumr_resource *mr, cumr_block *block) {
    CUmemLocation preferred = {(CUmemLocationType)mr->location.type, mr->location.id};
    CUdeviceptr ptr;
    CUMR_TRY(CUMR_DRIVER(managed_allocate, &ptr, block->size, CU_MEM_ATTACH_GLOBAL));
    block->ptr = ptr;
    if (!preferred.type) return CUMR_OK;
    CUresult result =
        cumr_driver.advise(ptr, block->size, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, preferred);
    if (result != CUDA_SUCCESS) cumr_driver.memory_free(ptr);
    return cumr_check_located(result, cumr_driver_name_advise, &preferred);
}

static cumr_status allocate_on_device(int device, cumr_block *block) {
    CUdeviceptr ptr = 0;
    CUMR_TRY(cumr_footprint_precharge(device, block->size));
    cumr_status status = CUMR_DRIVER(memory_allocate, &ptr, block->size);
    if (status == CUMR_OK)
        cumr_footprint_keep(device, cumr_size_class_of(block->size), block->size);
    else cumr_footprint_cancel(device, block->size);
    block->ptr = ptr;
    return status;
}

static cumr_status allocate_in_scope(const cumr_resource *mr, cumr_block *block) {
    void *on_host;
    if (mr->access & CUMR_MANAGED) return allocate_managed(mr, block);
    if (!(mr->access & CUMR_HOST_ACCESSIBLE))
        return allocate_on_device(mr->context->ordinal, block);
    CUMR_TRY(CUMR_DRIVER(host_allocate, &on_host, block->size,
                         CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    block->ptr = (uintptr_t)on_host;
    return CUMR_OK;
}

static cumr_status synchronous_allocate(cumr_resource *mr, cumr_block *block,
                                        const cumr_order *order) {
    (void)order; /* the memory is ready at once, for every stream */
    if (block->size >= CUMR_BEYOND_ANY_DEVICE) return cumr_source_out_of_memory(mr, block->size);
    cumr_status status = CUMR_IN_SCOPE(mr->context, allocate_in_scope(mr, block));
    return status == CUMR_ERROR_OUT_OF_MEMORY ? cumr_source_out_of_memory(mr, block->size) : status;
}

static cumr_status free_in_scope(const cumr_resource *mr, const cumr_block *block) {
    bool is_pinned = mr->access & CUMR_HOST_ACCESSIBLE && !(mr->access & CUMR_MANAGED);
    return is_pinned ? CUMR_DRIVER(host_free, (void *)block->ptr)
                     : CUMR_DRIVER(memory_free, block->ptr);
}

/* The driver's free may wait for the whole device, which would ruin a capture on any stream. */
static cumr_status free_memory(const cumr_resource *mr, const cumr_block *block,
                               const cumr_order *order) {
    if (!cumr_captures_exclude(mr->context)) return CUMR_PUT_OFF;
    cumr_status status = cumr_source_wait_for_release(order);
    if (status == CUMR_OK) status = CUMR_IN_SCOPE(mr->context, free_in_scope(mr, block));
    cumr_captures_allow(mr->context);
    return status;
}

static cumr_status synchronous_free(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    cumr_status status = free_memory(mr, block, order);
    if (!(mr->access & CUMR_HOST_ACCESSIBLE) && (status == CUMR_OK || cumr_driver_is_down))
        cumr_footprint_refund(mr->context->ordinal, cumr_size_class_of(block->capacity),
                              block->capacity);
    return status;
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

/* Only the driver knows which NUMA nodes there are, and says so only of an allocation. */
static cumr_status try_node(cumr_resource **mr) {
    void *ptr;
    cumr_status status = cumr_allocate(*mr, 1, NULL, &ptr);
    if (status == CUMR_OK) status = cumr_deallocate(*mr, ptr);
    if (status == CUMR_OK) return CUMR_OK;
    cumr_resource_release(*mr);
    *mr = NULL;
    return status;
}

cumr_status cumr_managed_memory_resource_create(int device,
                                                const cumr_managed_memory_options *options,
                                                cumr_resource **mr) {
    static const cumr_resource_ops ops = {.name = "ManagedMemoryResource",
                                          .allocate = synchronous_allocate,
                                          .free = synchronous_free};
    CUMR_REQUIRE_RESULT(mr);
    cumr_managed_memory_options own;
    cumr_context *context;
    CUmemLocation preferred;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    CUMR_TRY(cumr_context_get(device, &context));
    CUMR_TRY(cumr_context_require(context, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
                                  "concurrent access to managed memory"));
    CUMR_TRY(cumr_location_convert(own.preferred_location, "preferred_location", true, &preferred));
    if (own.pooled) return cumr_managed_pool_create(context, preferred, mr);
    CUMR_TRY(
        create(&ops, device, CUMR_DEVICE_ACCESSIBLE | CUMR_HOST_ACCESSIBLE | CUMR_MANAGED, mr));
    (*mr)->location = (cumr_location){own.preferred_location.type, preferred.id};
    return preferred.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ? try_node(mr) : CUMR_OK;
}

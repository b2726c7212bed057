#include "resources/mapping.h"

#include "core/thread.h"

static CUmemAllocationProp device_memory(const cumr_context *context) {
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = context->ordinal}};
}

cumr_status cumr_mapping_granularity(const cumr_context *context, size_t *granularity) {
    CUMR_TRY(cumr_context_require(context, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                                  "virtual memory management"));
    CUmemAllocationProp properties = device_memory(context);
    return CUMR_DRIVER(get_granularity, granularity, &properties,
                       CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
}

cumr_status cumr_address_reserve(size_t size, size_t alignment, CUdeviceptr hint,
                                 CUdeviceptr *start) {
    CUdeviceptr reserved;
    CUMR_TRY(CUMR_DRIVER(address_reserve, &reserved, size, alignment, hint, 0));
    *start = reserved;
    cumr_live_add(CUMR_LIVE_RESERVATIONS, 1);
    return CUMR_OK;
}

cumr_status cumr_address_free(CUdeviceptr *start, size_t size) {
    if (!*start) return CUMR_OK;
    if (!cumr_driver_is_down) CUMR_TRY(CUMR_DRIVER(address_free, *start, size));
    *start = 0;
    cumr_live_add(CUMR_LIVE_RESERVATIONS, -1);
    return CUMR_OK;
}

cumr_status cumr_physical_create(const cumr_context *context, size_t size,
                                 cumr_physical *physical) {
    CUmemAllocationProp properties = device_memory(context);
    cumr_physical created;
    CUMR_TRY(CUMR_DRIVER(physical_create, &created, size, &properties, 0));
    *physical = created;
    cumr_live_add(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 1);
    return CUMR_OK;
}

cumr_status cumr_physical_release(cumr_physical *physical) {
    if (!*physical) return CUMR_OK;
    if (!cumr_driver_is_down) CUMR_TRY(CUMR_DRIVER(physical_release, *physical));
    *physical = 0;
    cumr_live_add(CUMR_LIVE_PHYSICAL_ALLOCATIONS, -1);
    return CUMR_OK;
}

cumr_status cumr_mapping_grant(const cumr_context *context, CUdeviceptr start, size_t size) {
    CUmemAccessDesc access = {device_memory(context).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return CUMR_DRIVER(set_access, start, size, &access, 1);
}

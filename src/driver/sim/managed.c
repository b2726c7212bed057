/* Simulated prefetch and advice. Nothing moves; each is noted for a whole allocation. */
#include "driver/sim/sim.h"

static CUresult find_managed(CUdeviceptr ptr, size_t size, sim_managed **managed) {
    sim_region *block = sim_region_find(ptr, 1);
    if (!block || !block->is_managed || !size || ptr - block->start >= block->size ||
        size > block->size - (ptr - block->start))
        return CUDA_ERROR_INVALID_VALUE;
    *managed = &block->managed;
    return CUDA_SUCCESS;
}

CUresult sim_prefetch(CUdeviceptr ptr, size_t size, CUmemLocation location, unsigned flags,
                      CUstream handle) {
    SIM_CALL();
    sim_stream *stream;
    sim_managed *managed;
    SIM_TRY(sim_stream_for_work(handle, &stream));
    SIM_TRY(sim_capture_forbid(stream));
    SIM_TRY(find_managed(ptr, size, &managed));
    if (flags || !sim_locate(&location)) return CUDA_ERROR_INVALID_VALUE;
    managed->last_prefetch = location;
    return CUDA_SUCCESS;
}

CUresult sim_advise(CUdeviceptr ptr, size_t size, CUmem_advise advice, CUmemLocation location) {
    SIM_CALL();
    sim_managed *managed;
    SIM_TRY(find_managed(ptr, size, &managed));
    const sim_device *device = sim_locate(&location);
    if (!device) return CUDA_ERROR_INVALID_VALUE;
    if (sim_region_find(ptr, 1)->pool) return CUDA_ERROR_NOT_SUPPORTED;
    switch (advice) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY: managed->read_mostly = true; break;
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY: managed->read_mostly = false; break;
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION: managed->preferred = location; break;
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION: managed->preferred = (CUmemLocation){0}; break;
    case CU_MEM_ADVISE_SET_ACCESSED_BY: managed->accessed_by |= sim_device_bit(device); break;
    case CU_MEM_ADVISE_UNSET_ACCESSED_BY: managed->accessed_by &= ~sim_device_bit(device); break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

static void list_accessors(uint32_t accessed_by, int *list, size_t room) {
    size_t count = 0;
    for (int bit = 0; bit <= SIM_MAX_DEVICES && count < room; bit++)
        if (accessed_by >> bit & 1) list[count++] = bit == SIM_MAX_DEVICES ? CU_DEVICE_CPU : bit;
    while (count < room) list[count++] = CU_DEVICE_INVALID;
}

CUresult sim_range_get_attribute(void *data, size_t data_size, CUmem_range_attribute attribute,
                                 CUdeviceptr ptr, size_t size) {
    SIM_CALL();
    sim_managed *managed;
    int *value = data;
    SIM_TRY(find_managed(ptr, size, &managed));
    if (data_size < sizeof *value) return CUDA_ERROR_INVALID_VALUE;
    const CUmemLocation *preferred = &managed->preferred, *last = &managed->last_prefetch;
    switch (attribute) {
    case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY: *value = managed->read_mostly; break;
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE: *value = (int)preferred->type; break;
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID: *value = preferred->id; break;
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE: *value = (int)last->type; break;
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID: *value = last->id; break;
    case CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY:
        list_accessors(managed->accessed_by, value, data_size / sizeof *value);
        break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

/* More ways to allocate, and questions about a pointer. */
#include "hosts/run/simulator/library.h"

#include <search.h>
#include <string.h>

enum { PITCH_UNIT = 512 };

static const sim_device *ending; /* under the simulator's lock */

static void free_if_ending(const void *node, VISIT visit, int depth) {
    sim_region *block = *(sim_region *const *)node;
    (void)depth;
    if ((visit == leaf || visit == postorder) && block->kind == SIM_SYNCHRONOUS &&
        block->device == ending && !block->freed_on)
        sim_synchronous_end(block);
}

void library_free_all(const sim_device *device) {
    sim_wait_for_device(device);
    sim_synchronous_sweep();
    ending = device;
    twalk(sim_regions, free_if_ending);
}

LIBRARY_CALL(library_allocate_pitch, cuMemAllocPitch, "_v2", 3020,
             (CUdeviceptr * ptr, size_t *pitch, size_t width, size_t height, unsigned element)) {
    size_t size;
    if (element != 4 && element != 8 && element != 16) return CUDA_ERROR_INVALID_VALUE;
    *pitch = sim_round_up(width, PITCH_UNIT);
    if (__builtin_mul_overflow(*pitch, height, &size)) return CUDA_ERROR_OUT_OF_MEMORY;
    return sim_memory_allocate(ptr, size);
}

LIBRARY_CALL(library_allocate_host, cuMemAllocHost, "_v2", 3020, (void **ptr, size_t size)) {
    return sim_host_allocate(ptr, size, 0);
}

LIBRARY_CALL(library_default_pool, cuDeviceGetDefaultMemPool, "", 11020,
             (CUmemoryPool * pool, CUdevice device)) {
    return sim_device_get_pool(pool, device);
}

LIBRARY_CALL(library_address_range, cuMemGetAddressRange, "_v2", 3020,
             (CUdeviceptr * start, size_t *size, CUdeviceptr ptr)) {
    SIM_CALL();
    const sim_region *region = sim_region_find(ptr, 1);
    if (!region || ptr - region->start >= region->size) return CUDA_ERROR_NOT_FOUND;
    if (start) *start = region->start;
    if (size) *size = region->size;
    return CUDA_SUCCESS;
}

/* What the simulator does not know of a pointer is left as it is. */
LIBRARY_CALL(library_attributes, cuPointerGetAttributes, "", 7000,
             (unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr ptr)) {
    for (unsigned i = 0; i < count; i++) sim_pointer_get_attribute(values[i], attributes[i], ptr);
    return CUDA_SUCCESS;
}

/* No process can open it. */
LIBRARY_CALL(library_ipc_handle, cuIpcGetMemHandle, "", 4010,
             (CUipcMemHandle * handle, CUdeviceptr ptr)) {
    SIM_CALL();
    const sim_region *region = sim_region_find(ptr, 1);
    if (!region || region->kind != SIM_SYNCHRONOUS) return CUDA_ERROR_INVALID_VALUE;
    memset(handle, 0, sizeof *handle);
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_retain, cuMemRetainAllocationHandle, "", 11000,
             (CUmemGenericAllocationHandle * handle, void *address)) {
    SIM_CALL();
    const sim_region *region = sim_region_find((uintptr_t)address, 1);
    if (!region || !region->physical) return CUDA_ERROR_INVALID_VALUE;
    return sim_physical_retain(region->physical, handle);
}

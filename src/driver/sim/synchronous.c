/* Simulated cuMemAlloc, cuMemHostAlloc and cuMemAllocManaged. */
#include "driver/sim/sim.h"

static sim_region *lingering;

static CUresult allocate(sim_device *device, size_t size, CUdeviceptr *ptr) {
    if (!sim_current_device()) return CUDA_ERROR_INVALID_CONTEXT;
    SIM_TRY(sim_capture_check_unsafe_call());
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    sim_region *block = sim_device_has_room(device, size)
                            ? sim_block_take(size, SIM_SYNCHRONOUS, device, false)
                            : NULL;
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
    block->size = size;
    block->freed_on = 0;
    block->generation++;
    device->used += size;
    *ptr = block->start;
    return CUDA_SUCCESS;
}

CUresult sim_memory_allocate(CUdeviceptr *ptr, size_t size) {
    SIM_CALL();
    return allocate(sim_current_device(), size, ptr);
}

CUresult sim_host_allocate(void **ptr, size_t size, unsigned flags) {
    (void)flags;
    SIM_CALL();
    CUdeviceptr address;
    SIM_TRY(allocate(sim_host(), size, &address));
    *ptr = (void *)address;
    return CUDA_SUCCESS;
}

CUresult sim_managed_allocate(CUdeviceptr *ptr, size_t size, unsigned flags) {
    SIM_CALL();
    if (flags != CU_MEM_ATTACH_GLOBAL) return CUDA_ERROR_NOT_SUPPORTED;
    SIM_TRY(allocate(sim_host(), size, ptr));
    sim_region_find(*ptr, 1)->is_managed = true;
    return CUDA_SUCCESS;
}

void sim_synchronous_end(sim_region *block) {
    block->device->used -= block->size;
    block->size = 0;
    block->retired = block->generation;
    sim_block_return(block);
}

/* As in the driver, a block that is freed in stream order stays until the host has waited. */
CUresult sim_synchronous_free_later(sim_region *block) {
    if (block->freed_on) return CUDA_ERROR_INVALID_VALUE;
    block->freed_on = sim_last_ticket() + 1;
    block->next = lingering;
    lingering = block;
    return CUDA_SUCCESS;
}

void sim_synchronous_sweep(void) {
    for (sim_region **link = &lingering, *block; (block = *link);) {
        const sim_stream *busy = sim_busy_streams();
        while (busy && sim_has_reached(busy, block->freed_on - 1)) busy = busy->next_busy;
        if (busy) {
            link = &block->next;
        } else {
            *link = block->next;
            sim_synchronous_end(block);
        }
    }
}

static CUresult free_block(CUdeviceptr ptr, bool is_on_host) {
    sim_region *block = sim_region_find(ptr, 1);
    SIM_TRY(sim_capture_check_unsafe_call());
    if (!ptr && !is_on_host) return CUDA_SUCCESS;
    if (!block || block->start != ptr) return CUDA_ERROR_INVALID_VALUE;
    if (block->kind == SIM_IMPORTED && !is_on_host) return sim_pool_unmap_import(block);
    if (block->kind == SIM_POOLED && !is_on_host) return sim_pool_free_at_once(block);
    bool is_pinned = block->device == sim_host() && !block->is_managed;
    if (block->kind != SIM_SYNCHRONOUS || block->freed_on || is_pinned != is_on_host)
        return CUDA_ERROR_INVALID_VALUE;
    sim_wait_for_device(block->device == sim_host() ? sim_current_device() : block->device);
    sim_synchronous_end(block);
    return CUDA_SUCCESS;
}

CUresult sim_memory_free(CUdeviceptr ptr) {
    SIM_CALL();
    return free_block(ptr, false);
}

CUresult sim_host_free(void *ptr) {
    SIM_CALL();
    return free_block((uintptr_t)ptr, true);
}

/* Simulated address ranges, and the mappings in them. Two of the same memory are true aliases. */
#include "driver/sim/sim.h"

#include <sys/mman.h>

static void *reservations;

static void *map_nothing(void *address, size_t size, int placement) {
    return mmap(address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | placement,
                -1, 0);
}

CUresult sim_get_granularity(size_t *granularity, const CUmemAllocationProp *properties,
                             CUmemAllocationGranularity_flags option) {
    (void)properties;
    (void)option;
    SIM_CALL();
    *granularity = SIM_GRANULARITY;
    return CUDA_SUCCESS;
}

/* 0 if there is no room. The kernel takes a hint where those addresses are free. */
static uintptr_t find_addresses(size_t size, size_t alignment, uintptr_t hint) {
    char *start = hint && hint % alignment == 0 ? map_nothing((void *)hint, size, 0) : MAP_FAILED;
    if ((uintptr_t)start == hint) return hint;
    if (start != MAP_FAILED) munmap(start, size);
    start = size <= SIZE_MAX - alignment ? map_nothing(NULL, size + alignment, 0) : MAP_FAILED;
    if (start == MAP_FAILED) return 0;
    size_t lead = -(uintptr_t)start & (alignment - 1);
    if (lead) munmap(start, lead);
    munmap(start + lead + size, alignment - lead);
    return (uintptr_t)start + lead;
}

CUresult sim_address_reserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    SIM_QUERY();
    if (!size || (size | hint) % SIM_GRANULARITY || alignment & (alignment - 1) || flags)
        return CUDA_ERROR_INVALID_VALUE;
    uintptr_t start =
        find_addresses(size, alignment < SIM_GRANULARITY ? SIM_GRANULARITY : alignment, hint);
    if (!start) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!sim_tree_add(&reservations, &(sim_region){.start = start, .extent = size})) {
        munmap((void *)start, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *ptr = start;
    return CUDA_SUCCESS;
}

CUresult sim_address_free(CUdeviceptr ptr, size_t size) {
    SIM_CALL();
    sim_region *range = sim_tree_find(&reservations, ptr, 1);
    if (!range || range->start != ptr || range->extent != size || sim_region_find(ptr, size))
        return CUDA_ERROR_INVALID_VALUE;
    munmap((void *)ptr, size);
    sim_tree_delete(&reservations, range);
    return CUDA_SUCCESS;
}

CUresult sim_map(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                 unsigned long long flags) {
    SIM_QUERY();
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(sim_physical_check_whole(handle, offset, size));
    const sim_region *range = sim_tree_find(&reservations, ptr, 1);
    if (!range || ptr % SIM_GRANULARITY || size > range->start + range->extent - ptr ||
        sim_region_find(ptr, size))
        return CUDA_ERROR_INVALID_VALUE;
    sim_region *mapping =
        sim_tree_add(&sim_regions, &(sim_region){SIM_MAPPING, ptr, .extent = size});
    if (!mapping) return CUDA_ERROR_OUT_OF_MEMORY;
    if (sim_physical_map(handle, mapping)) return CUDA_SUCCESS;
    map_nothing((void *)ptr, size, MAP_FIXED);
    sim_tree_delete(&sim_regions, mapping);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static bool is_whole_mappings(CUdeviceptr ptr, size_t size) {
    size_t covered = 0;
    while (covered < size) {
        const sim_region *mapping = sim_region_find(ptr + covered, 1);
        if (!mapping || !mapping->physical || mapping->start != ptr + covered) return false;
        covered += mapping->extent;
    }
    return size && covered == size;
}

CUresult sim_unmap(CUdeviceptr ptr, size_t size) {
    SIM_CALL();
    if (!is_whole_mappings(ptr, size)) return CUDA_ERROR_INVALID_VALUE;
    if (sim_memory_cancel(ptr, size))
        sim_violation("unmap with work pending: a stream has not finished with 0x%llx", ptr);
    map_nothing((void *)ptr, size, MAP_FIXED);
    for (sim_region *mapping; (mapping = sim_region_find(ptr, size));) {
        sim_physical_unref(mapping->physical);
        sim_tree_delete(&sim_regions, mapping);
    }
    return CUDA_SUCCESS;
}

static void set_bit(uint32_t *bits, uint32_t bit, bool is_set) {
    *bits = is_set ? *bits | bit : *bits & ~bit;
}

CUresult sim_set_access(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *access, size_t count) {
    SIM_QUERY();
    if (!is_whole_mappings(ptr, size) || !count) return CUDA_ERROR_INVALID_VALUE;
    if (mprotect((void *)ptr, size, PROT_READ | PROT_WRITE) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t covered = 0; covered < size;) {
        sim_region *mapping = sim_region_find(ptr + covered, 1);
        for (const CUmemAccessDesc *at = access; at < access + count; at++) {
            const sim_device *device = sim_locate(&at->location);
            if (!device || (device == sim_host() && mapping->device != device))
                return CUDA_ERROR_INVALID_VALUE;
            set_bit(&mapping->readers, sim_device_bit(device), at->flags);
            set_bit(&mapping->writers, sim_device_bit(device),
                    at->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        }
        mapping->size = mapping->extent;
        covered += mapping->extent;
    }
    return CUDA_SUCCESS;
}

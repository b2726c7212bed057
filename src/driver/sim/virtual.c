/* Simulated virtual memory management. Physical memory is a range of one sparse memfd, so two
 * mappings of it are true aliases. */
#include "driver/sim/sim.h"

#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define GRANULARITY (2 * SIM_MIB)

typedef struct sim_physical {
    size_t references; /* its handle and its mappings */
    sim_device *device;
    size_t size;
    off_t offset;
} physical;

typedef struct {
    uintptr_t start;
    size_t size;
} reservation;

static void *reservations;
static int backing_file = -1;
static off_t backing_end;

static int by_range(const void *left, const void *right) {
    const reservation *a = left, *b = right;
    return a->start + a->size <= b->start ? -1 : b->start + b->size <= a->start;
}

static reservation *find_reservation(CUdeviceptr address) {
    reservation **node = tfind(&(reservation){address, 1}, &reservations, by_range);
    return node ? *node : NULL;
}

static void *map_nothing(void *address, size_t size) {
    int placement = address ? MAP_FIXED : 0;
    return mmap(address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | placement,
                -1, 0);
}

CUresult sim_get_granularity(size_t *granularity, const CUmemAllocationProp *properties,
                             CUmemAllocationGranularity_flags option) {
    (void)properties;
    (void)option;
    SIM_CALL();
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult sim_address_reserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    (void)hint;
    SIM_CALL();
    if (!size || size % GRANULARITY || alignment & (alignment - 1) || flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (alignment < GRANULARITY) alignment = GRANULARITY;
    if (size > SIZE_MAX - alignment) return CUDA_ERROR_OUT_OF_MEMORY;
    char *padded = map_nothing(NULL, size + alignment);
    if (padded == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    size_t lead = -(uintptr_t)padded & (alignment - 1);
    if (lead) munmap(padded, lead);
    munmap(padded + lead + size, alignment - lead);
    reservation *range = malloc(sizeof *range);
    if (range) *range = (reservation){(uintptr_t)padded + lead, size};
    if (!range || !tsearch(range, &reservations, by_range)) {
        munmap(padded + lead, size);
        free(range);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *ptr = range->start;
    return CUDA_SUCCESS;
}

CUresult sim_address_free(CUdeviceptr ptr, size_t size) {
    SIM_CALL();
    reservation *range = find_reservation(ptr);
    if (!range || range->start != ptr || range->size != size || sim_region_find(ptr, size))
        return CUDA_ERROR_INVALID_VALUE;
    munmap((void *)ptr, size);
    tdelete(range, &reservations, by_range);
    free(range);
    return CUDA_SUCCESS;
}

CUresult sim_physical_create(CUmemGenericAllocationHandle *handle, size_t size,
                             const CUmemAllocationProp *properties, unsigned long long flags) {
    SIM_CALL();
    sim_device *device = sim_locate(&properties->location);
    if (!device || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED || !size ||
        size % GRANULARITY || flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (size > sim_device_free(device)) sim_pools_give_back(device);
    if (size > sim_device_free(device)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (backing_file < 0) backing_file = memfd_create("cumr-sim", MFD_CLOEXEC);
    if (backing_file < 0 || ftruncate(backing_file, backing_end + (off_t)size) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    physical *memory = calloc(1, sizeof *memory);
    if (!memory || !sim_handle_add(memory)) {
        free(memory);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *memory = (physical){1, device, size, backing_end};
    backing_end += (off_t)size;
    device->used += size;
    *handle = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

static void release_physical(physical *memory) {
    if (--memory->references) return;
    fallocate(backing_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, memory->offset,
              (off_t)memory->size);
    memory->device->used -= memory->size;
    free(memory);
}

CUresult sim_physical_release(CUmemGenericAllocationHandle handle) {
    SIM_CALL();
    if (!sim_handle_exists((void *)handle)) return CUDA_ERROR_INVALID_VALUE;
    sim_handle_remove((void *)handle);
    release_physical((physical *)handle);
    return CUDA_SUCCESS;
}

CUresult sim_map(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                 unsigned long long flags) {
    SIM_CALL();
    physical *memory = (physical *)handle;
    if (!sim_handle_exists(memory) || flags) return CUDA_ERROR_INVALID_VALUE;
    if (offset || size != memory->size) return CUDA_ERROR_NOT_SUPPORTED;
    const reservation *range = find_reservation(ptr);
    if (!range || ptr % GRANULARITY || size > range->start + range->size - ptr ||
        sim_region_find(ptr, size))
        return CUDA_ERROR_INVALID_VALUE;
    sim_region *mapping = malloc(sizeof *mapping);
    if (!mapping) return CUDA_ERROR_OUT_OF_MEMORY;
    *mapping =
        (sim_region){.start = ptr, .extent = size, .device = memory->device, .physical = memory};
    if (mmap((void *)ptr, size, PROT_NONE, MAP_SHARED | MAP_FIXED, backing_file, memory->offset) ==
            MAP_FAILED ||
        !sim_region_add(mapping)) {
        map_nothing((void *)ptr, size);
        free(mapping);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    memory->references++;
    return CUDA_SUCCESS;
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
    map_nothing((void *)ptr, size);
    for (sim_region *mapping = sim_region_find(ptr, size); mapping;
         mapping = sim_region_find(ptr, size)) {
        sim_region_remove(mapping);
        release_physical(mapping->physical);
        free(mapping);
    }
    return CUDA_SUCCESS;
}

CUresult sim_set_access(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *access, size_t count) {
    SIM_CALL();
    if (!is_whole_mappings(ptr, size) || count != 1 || !sim_locate(&access->location))
        return CUDA_ERROR_INVALID_VALUE;
    if (access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) return CUDA_ERROR_NOT_SUPPORTED;
    if (mprotect((void *)ptr, size, PROT_READ | PROT_WRITE) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t covered = 0; covered < size;) {
        sim_region *mapping = sim_region_find(ptr + covered, 1);
        mapping->size = mapping->extent;
        covered += mapping->extent;
    }
    return CUDA_SUCCESS;
}

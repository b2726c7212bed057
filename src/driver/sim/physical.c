/* Simulated physical memory for VMM, and its way between processes. */
#include "driver/sim/sim.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct sim_physical {
    size_t references; /* its handles and its mappings */
    sim_device *device;
    CUmemAllocationProp properties;
    size_t size;
    off_t offset;
    void *imported; /* a mapping of another's memory, which saves keeping a file descriptor */
    bool was_exported;
    size_t handles; /* the releases that it takes */
    struct sim_physical *next_lingering;
};

/* What this process has released and an export still keeps. */
static sim_physical *lingering;

static void end(sim_physical *memory) {
    if (memory->imported) {
        munmap(memory->imported, memory->size);
    } else {
        sim_backing_clear(memory->offset, memory->size);
        memory->device->used -= memory->size;
    }
    free(memory);
}

void sim_physical_sweep(void) {
    for (sim_physical **link = &lingering; *link;) {
        sim_physical *memory = *link;
        if (sim_backing_is_shared(memory->offset)) {
            link = &memory->next_lingering;
        } else {
            *link = memory->next_lingering;
            end(memory);
        }
    }
}

void sim_physical_unref(sim_physical *memory) {
    if (--memory->references) return;
    if (memory->was_exported) {
        memory->next_lingering = lingering;
        lingering = memory;
    } else {
        end(memory);
    }
    sim_physical_sweep();
}

static CUresult add(const sim_physical *value, CUmemGenericAllocationHandle *handle) {
    sim_physical *memory = sim_handle_new(sizeof *memory);
    if (!memory) return CUDA_ERROR_OUT_OF_MEMORY;
    *memory = *value;
    memory->handles = 1;
    *handle = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

CUresult sim_physical_create(CUmemGenericAllocationHandle *handle, size_t size,
                             const CUmemAllocationProp *properties, unsigned long long flags) {
    SIM_QUERY();
    sim_physical memory = {1, sim_locate(&properties->location), *properties, .size = size};
    if (!memory.device || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED || !size ||
        size % SIM_GRANULARITY || flags ||
        (properties->location.type == CU_MEM_LOCATION_TYPE_HOST &&
         properties->requestedHandleTypes))
        return CUDA_ERROR_INVALID_VALUE;
    if (!sim_device_has_room(memory.device, size) || !sim_backing_take(size, &memory.offset))
        return CUDA_ERROR_OUT_OF_MEMORY;
    SIM_TRY(add(&memory, handle));
    memory.device->used += size;
    return CUDA_SUCCESS;
}

static CUresult find(CUmemGenericAllocationHandle handle, sim_physical **memory) {
    *memory = (sim_physical *)handle;
    return sim_handle_exists(*memory) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult sim_physical_retain(sim_physical *memory, CUmemGenericAllocationHandle *handle) {
    if (!sim_handle_add(memory)) return CUDA_ERROR_OUT_OF_MEMORY;
    memory->handles++;
    memory->references++;
    *handle = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

CUresult sim_physical_release(CUmemGenericAllocationHandle handle) {
    SIM_CALL();
    sim_physical *memory;
    SIM_TRY(find(handle, &memory));
    if (--memory->handles == 0) sim_handle_remove(memory);
    sim_physical_unref(memory);
    return CUDA_SUCCESS;
}

CUresult sim_physical_get_properties(CUmemAllocationProp *properties,
                                     CUmemGenericAllocationHandle handle) {
    SIM_CALL();
    sim_physical *memory;
    SIM_TRY(find(handle, &memory));
    *properties = memory->properties;
    return CUDA_SUCCESS;
}

CUresult sim_physical_check_whole(CUmemGenericAllocationHandle handle, size_t offset, size_t size) {
    sim_physical *memory;
    SIM_TRY(find(handle, &memory));
    return offset || size != memory->size ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

bool sim_physical_map(CUmemGenericAllocationHandle handle, sim_region *mapping) {
    sim_physical *memory = (sim_physical *)handle;
    bool is_mapped = memory->imported
                         ? mremap(memory->imported, 0, memory->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                                  (void *)mapping->start) != MAP_FAILED
                         : sim_backing_map(mapping->start, memory->size, memory->offset, PROT_NONE);
    if (!is_mapped) return false;
    mapping->device = memory->device;
    mapping->physical = memory;
    memory->references++;
    return true;
}

/* Like the driver, it reports success with a negative number when there is no descriptor left. */
CUresult sim_physical_export(void *fd, CUmemGenericAllocationHandle handle,
                             CUmemAllocationHandleType type, unsigned long long flags) {
    SIM_CALL();
    sim_physical *memory;
    SIM_TRY(find(handle, &memory));
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags || memory->imported ||
        !(memory->properties.requestedHandleTypes & type))
        return CUDA_ERROR_INVALID_VALUE;
    sim_label label = {
        .kind = SIM_LABEL_PHYSICAL, .size = memory->size, .location = memory->properties.location};
    if (!sim_backing_label(memory->offset, label)) return CUDA_ERROR_OUT_OF_MEMORY;
    memory->was_exported = true;
    *(int *)fd = sim_backing_export(memory->offset);
    return CUDA_SUCCESS;
}

CUresult sim_physical_import(CUmemGenericAllocationHandle *handle, void *shared,
                             CUmemAllocationHandleType type) {
    SIM_CALL();
    int fd = (int)(intptr_t)shared;
    off_t offset = lseek(fd, 0, SEEK_CUR);
    sim_label label;
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_INVALID_VALUE;
    if (!sim_backing_read_label(fd, offset, SIM_LABEL_PHYSICAL, &label)) return CUDA_ERROR_UNKNOWN;
    sim_physical memory = {1,
                           sim_locate(&label.location),
                           {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                            .requestedHandleTypes = type,
                            .location = label.location},
                           .size = label.size};
    if (!memory.device) return CUDA_ERROR_INVALID_DEVICE;
    memory.imported = mmap(NULL, label.size, PROT_NONE, MAP_SHARED, fd, offset);
    if (memory.imported == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = add(&memory, handle);
    if (result != CUDA_SUCCESS) munmap(memory.imported, label.size);
    return result;
}

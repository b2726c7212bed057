/* Who else can reach a simulated pool: other devices, and other processes. */
#include "driver/sim/pool.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* What the driver's opaque record of an exported pointer holds here. */
typedef struct {
    off_t file_offset;
    uint64_t generation;
} pointer_record;

CUresult sim_pool_set_access(CUmemoryPool handle, const CUmemAccessDesc *access, size_t count) {
    SIM_CALL();
    sim_pool *pool;
    SIM_TRY(sim_pool_find(handle, &pool));
    SIM_TRY(sim_capture_check_unsafe_call());
    for (size_t i = 0; i < count; i++) {
        const sim_device *device = sim_locate(&access[i].location);
        bool is_granted = access[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        if (!device || (device == pool->device && !is_granted)) return CUDA_ERROR_INVALID_DEVICE;
        if (is_granted) pool->accessible_by |= sim_device_bit(device);
        else pool->accessible_by &= ~sim_device_bit(device);
    }
    return CUDA_SUCCESS;
}

CUresult sim_pool_get_access(CUmemAccess_flags *flags, CUmemoryPool handle,
                             CUmemLocation *location) {
    SIM_CALL();
    sim_pool *pool;
    SIM_TRY(sim_pool_find(handle, &pool));
    const sim_device *device = sim_locate(location);
    if (!device) return CUDA_ERROR_INVALID_VALUE;
    *flags = pool->accessible_by & sim_device_bit(device) ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                          : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return CUDA_SUCCESS;
}

CUresult sim_pool_export(void *fd, CUmemoryPool handle, CUmemAllocationHandleType type,
                         unsigned long long flags) {
    SIM_CALL();
    sim_pool *pool;
    SIM_TRY(sim_pool_find(handle, &pool));
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags || !pool->file_offset ||
        pool->imports)
        return CUDA_ERROR_INVALID_VALUE;
    if (!sim_backing_label(pool->file_offset,
                           (sim_label){.kind = SIM_LABEL_POOL, .location = pool->location}))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *(int *)fd = sim_backing_export(pool->file_offset);
    return CUDA_SUCCESS;
}

CUresult sim_pool_import(CUmemoryPool *handle, void *shared, CUmemAllocationHandleType type,
                         unsigned long long flags) {
    SIM_CALL();
    int fd = (int)(intptr_t)shared;
    off_t offset = lseek(fd, 0, SEEK_CUR);
    sim_label label;
    struct stat file;
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags) return CUDA_ERROR_INVALID_VALUE;
    if (!sim_backing_read_label(fd, offset, SIM_LABEL_POOL, &label) || fstat(fd, &file) != 0)
        return CUDA_ERROR_UNKNOWN;
    sim_pool *pool = sim_pools;
    while (pool &&
           !(pool->imports && pool->file_identity == file.st_ino && pool->file_offset == offset))
        pool = pool->next;
    if (!pool) {
        CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = label.location};
        int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        if (own < 0) return CUDA_ERROR_OPERATING_SYSTEM;
        CUresult result = sim_pool_new(&properties, &pool);
        if (result != CUDA_SUCCESS) {
            close(own);
            return result;
        }
        pool->file = own;
        pool->file_identity = file.st_ino;
        pool->file_offset = offset;
    }
    pool->imports++;
    *handle = (CUmemoryPool)pool;
    return CUDA_SUCCESS;
}

CUresult sim_pool_export_pointer(CUmemPoolPtrExportData *data, CUdeviceptr ptr) {
    SIM_CALL();
    const sim_region *block = sim_region_find(ptr, 1);
    if (!block || block->kind != SIM_POOLED || block->start != ptr || !block->size ||
        !block->file_offset)
        return CUDA_ERROR_INVALID_VALUE;
    sim_label label = {.kind = SIM_LABEL_POOL_BLOCK,
                       .size = block->size,
                       .pool_offset = block->pool->file_offset,
                       .generation = block->generation};
    if (!sim_backing_label(block->file_offset, label)) return CUDA_ERROR_OUT_OF_MEMORY;
    memset(data, 0, sizeof *data);
    memcpy(data, &(pointer_record){block->file_offset, block->generation}, sizeof(pointer_record));
    return CUDA_SUCCESS;
}

static sim_region *map_import(sim_pool *pool, off_t offset, size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, pool->file, offset);
    if (start == MAP_FAILED) return NULL;
    sim_region *block = sim_tree_add(&sim_regions, &(sim_region){.kind = SIM_IMPORTED,
                                                                 .start = (uintptr_t)start,
                                                                 .extent = size,
                                                                 .size = size,
                                                                 .device = pool->device,
                                                                 .pool = pool,
                                                                 .file_offset = offset,
                                                                 .next = pool->imported_blocks});
    if (block) pool->imported_blocks = block;
    else munmap(start, size);
    return block;
}

/* Device memory that is imported twice has one address, which its first free unmaps. */
CUresult sim_pool_import_pointer(CUdeviceptr *ptr, CUmemoryPool handle,
                                 CUmemPoolPtrExportData *data) {
    SIM_CALL();
    sim_pool *pool;
    pointer_record record;
    sim_label label;
    SIM_TRY(sim_pool_find(handle, &pool));
    memcpy(&record, data, sizeof record);
    if (!pool->imports ||
        !sim_backing_read_label(pool->file, record.file_offset, SIM_LABEL_POOL_BLOCK, &label) ||
        label.pool_offset != pool->file_offset || label.generation != record.generation)
        return CUDA_ERROR_INVALID_VALUE;
    sim_region *block = pool->imported_blocks;
    while (block && block->file_offset != record.file_offset) block = block->next;
    if (block && pool->device == sim_host()) return CUDA_ERROR_ALREADY_MAPPED;
    if (!block) block = map_import(pool, record.file_offset, label.size);
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
    *ptr = block->start;
    return CUDA_SUCCESS;
}

CUresult sim_pool_unmap_import(sim_region *block) {
    sim_pool *pool = block->pool;
    if (sim_memory_cancel(block->start, block->size))
        sim_violation("unmap with work pending: a stream has not finished with imported %p",
                      (void *)block->start);
    sim_region **link = &pool->imported_blocks;
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    munmap((void *)block->start, block->extent);
    sim_tree_delete(&sim_regions, block);
    sim_pool_end_if_unused(pool);
    return CUDA_SUCCESS;
}

/* A pool's buffers in other processes, and another process's pool in this one. */
#include "resources/pool/pool.h"

#include <search.h>
#include <string.h>

/* The driver does not count a pointer's imports: a second one is refused for pinned memory, and for
 * device memory the first free unmaps both. So they are counted here, for the whole process and
 * under the sharing lock. An allocation's record is the same in every export of it. */
typedef struct {
    CUmemoryPool pool;
    CUmemPoolPtrExportData record;
    CUdeviceptr ptr;
    size_t count;
} import;

static void *imports;

static int by_record(const void *left, const void *right) {
    return memcmp(left, right, offsetof(import, ptr));
}

static cumr_ipc_kind kind_of(const pool *self) {
    return self->kind == POOL_DEVICE ? CUMR_IPC_DEVICE_POOL : CUMR_IPC_PINNED_POOL;
}

cumr_status pool_export(cumr_resource *mr, const cumr_block *block, uintptr_t ptr, size_t size,
                        cumr_ipc_descriptor **descriptor) {
    const pool *self = (pool *)mr;
    if (self->facts.is_mapped) return cumr_ipc_refuse_imported();
    cumr_ipc_header header = {
        .kind = (uint16_t)kind_of(self), .size = size, .offset = ptr - block->ptr};
    cumr_ipc_descriptor *made;
    memcpy(header.pool, self->id, sizeof header.pool);
    if (self->kind == POOL_DEVICE) CUMR_TRY(cumr_ipc_name_device(mr->context, &header));
    CUMR_TRY(cumr_ipc_begin(&header, 1, &made));
    made->sizes[0] = block->capacity;
    pthread_mutex_lock(&pool_sharing_lock);

    cumr_status status =
        cumr_ipc_check_export(cumr_driver.pool_export(made->fds, self->facts.handle,
                                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                              cumr_driver_name_pool_export, 0, made->fds);
    if (status == CUMR_OK)
        status = CUMR_DRIVER(pool_export_pointer, &made->header.pointer, block->ptr);
    pthread_mutex_unlock(&pool_sharing_lock);
    return cumr_ipc_finish(made, status, descriptor);
}

cumr_status pool_map(pool *self, const cumr_ipc_descriptor *descriptor) {
    CUMR_TRY(cumr_ipc_check_origin(self->base.context, &descriptor->header, kind_of(self)));
    pthread_mutex_lock(&pool_sharing_lock);
    CUresult result =
        cumr_driver.pool_import(&self->facts.handle, (void *)(intptr_t)descriptor->fds[0],
                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    self->imports = result == CUDA_SUCCESS;
    pthread_mutex_unlock(&pool_sharing_lock);
    CUMR_TRY(cumr_ipc_check_import(result, cumr_driver_name_pool_import, 0,
                                   "pool that can be imported"));
    self->facts.is_owned = true;
    memcpy(self->id, descriptor->header.pool, sizeof self->id);
    cumr_live_add(CUMR_LIVE_POOLS, 1);
    return CUMR_OK;
}

cumr_status pool_refuse_import(cumr_resource *mr, cumr_block *block,
                               const cumr_ipc_descriptor *descriptor) {
    (void)block;
    CUMR_TRY(cumr_ipc_check_origin(mr->context, &descriptor->header, kind_of((pool *)mr)));
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "the resource does not map the descriptor's pool; make a %s with the option "
                     "ipc_descriptor",
                     mr->ops->name);
}

cumr_status pool_refuse_mapped(const char *action) {
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                     "cannot %s a pool that is mapped from another process", action);
}

static cumr_status check_extent(CUdeviceptr ptr, size_t claimed) {
    size_t extent = 0;
    CUMR_TRY(CUMR_DRIVER(pointer_get_attribute, &extent, CU_POINTER_ATTRIBUTE_RANGE_SIZE, ptr));
    if (claimed <= extent) return CUMR_OK;
    return CUMR_IPC_REFUSE("chunk 0 has a size of %zu, and its allocation only %zu", claimed,
                           extent);
}

static cumr_status import_anew(import *fresh, size_t size) {
    CUmemPoolPtrExportData record = fresh->record;
    CUMR_TRY(cumr_ipc_check_import(
        cumr_driver.pool_import_pointer(&fresh->ptr, fresh->pool, &record),
        cumr_driver_name_pool_import_pointer, 0, "live allocation of that pool"));
    cumr_status status = check_extent(fresh->ptr, size);
    if (status == CUMR_OK && !tsearch(fresh, &imports, by_record)) status = CUMR_NO_HOST_MEMORY();
    if (status != CUMR_OK) cumr_driver.memory_free(fresh->ptr);
    return status;
}

/* It takes over fresh if the pointer is new to the process. */
static cumr_status import_locked(import *fresh, size_t size, import **found) {
    import *const *known = tfind(fresh, &imports, by_record);
    CUMR_TRY(known ? check_extent((*known)->ptr, size) : import_anew(fresh, size));
    *found = known ? *known : fresh;
    (*found)->count++;
    return CUMR_OK;
}

static cumr_status mapped_import(cumr_resource *mr, cumr_block *block,
                                 const cumr_ipc_descriptor *descriptor) {
    const pool *self = (pool *)mr;
    CUMR_TRY(cumr_ipc_check_origin(mr->context, &descriptor->header, kind_of(self)));
    if (memcmp(self->id, descriptor->header.pool, sizeof self->id) != 0)
        return CUMR_IPC_REFUSE("chunk 0 is in another pool than the one that the resource maps");
    import *fresh = calloc(1, sizeof *fresh), *found = NULL;
    if (!fresh) return CUMR_NO_HOST_MEMORY();
    fresh->pool = self->facts.handle;
    fresh->record = descriptor->header.pointer;
    pthread_mutex_lock(&pool_sharing_lock);
    cumr_status status = import_locked(fresh, descriptor->sizes[0], &found);
    pthread_mutex_unlock(&pool_sharing_lock);
    if (found != fresh) free(fresh);
    if (status != CUMR_OK) return status;
    block->ptr = found->ptr + descriptor->header.offset;
    block->data = found;
    return CUMR_OK;
}

/* The free is over before the lock is, so an import never meets one in flight; and before this
 * returns, so that the owner can be told. */
static cumr_status mapped_free(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    import *self = block->data;
    cumr_status status = cumr_source_wait_for_release(order);
    pthread_mutex_lock(&pool_sharing_lock);
    if (status == CUMR_OK && self->count == 1)
        status = CUMR_IN_SCOPE(mr->context, CUMR_DRIVER(memory_free, self->ptr));
    if (cumr_source_is_done_with_block(mr, status) && --self->count == 0) {
        tdelete(self, &imports, by_record);
        free(self);
    }
    pthread_mutex_unlock(&pool_sharing_lock);
    return status;
}

static cumr_status mapped_allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    (void)mr, (void)block, (void)order;
    return pool_refuse_mapped("allocate from");
}

static cumr_status mapped_trim(cumr_resource *mr, size_t keep_bytes) {
    (void)mr, (void)keep_bytes;
    return pool_refuse_mapped("trim");
}

#define MAPPED_OPS(class)                                                                          \
    {                                                                                              \
        .name = (class), .allocate = mapped_allocate, .free = mapped_free, .trim = mapped_trim,    \
        .end = pool_end, .export_range = pool_export, .import = mapped_import, .has_aliases = true \
    }

const cumr_resource_ops pool_mapped_ops[] = {[POOL_DEVICE] = MAPPED_OPS("DeviceMemoryResource"),
                                             [POOL_PINNED] = MAPPED_OPS("PinnedMemoryResource")};

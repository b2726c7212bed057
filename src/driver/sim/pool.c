/* Simulated stream-ordered pools. They count bytes as the driver does, but never fragment. */
#include "driver/sim/pool.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    SMALLEST_BLOCK = 512,
    DEFAULT_SIZE_POOLS = 816 /* then an H100 has no address space left */
};

#define GRANULE (32 * SIM_MIB)

sim_pool *sim_pools;
static sim_pool *default_pinned_pool;
static size_t default_size_pools;
static uint32_t peers_left_behind; /* a new pool gets the handle of the last, and its peers */

static void shrink(sim_pool *pool, size_t target) {
    if (target >= pool->reserved) return;
    if (target < pool->occupied) target = pool->occupied;
    target = sim_round_up(target, GRANULE);
    if (target >= pool->reserved) return;
    pool->device->used -= pool->reserved - target;
    pool->reserved = target;
}

void sim_pools_synchronized(const sim_device *device) {
    sim_synchronous_sweep();
    for (sim_pool *pool = sim_pools; pool; pool = pool->next)
        if (pool->device == device) shrink(pool, pool->release_threshold);
}

void sim_pools_give_back(const sim_device *device) {
    for (sim_pool *pool = sim_pools; pool; pool = pool->next)
        if (pool->device == device) shrink(pool, 0);
}

/* The last granule may be short, so that a test can have a device of any size. */
static CUresult make_room(sim_pool *pool, size_t size) {
    size_t needed = pool->occupied + size;
    if (needed <= pool->reserved) return CUDA_SUCCESS;
    if (pool->max_size && needed > pool->max_size) return CUDA_ERROR_OUT_OF_MEMORY;
    if (needed - pool->reserved > sim_device_free(pool->device)) sim_pools_give_back(pool->device);
    size_t available = sim_device_free(pool->device);
    if (needed - pool->reserved > available) return CUDA_ERROR_OUT_OF_MEMORY;
    size_t growth = sim_round_up(needed, GRANULE) - pool->reserved;
    if (growth > available) growth = available;
    pool->reserved += growth;
    pool->device->used += growth;
    if (pool->reserved > pool->reserved_high) pool->reserved_high = pool->reserved;
    return CUDA_SUCCESS;
}

void sim_pool_end_if_unused(sim_pool *pool) {
    if (!pool->destroyed || pool->occupied || pool->imported_blocks) return;
    if (pool->file_identity) close(pool->file);
    else if (pool->file_offset) sim_backing_clear(pool->file_offset, 0);
    sim_pool **link = &sim_pools;
    while (*link != pool) link = &(*link)->next;
    *link = pool->next;
    pool->device->used -= pool->reserved;
    default_size_pools -= !pool->max_size;
    free(pool);
}

CUresult sim_pool_new(const CUmemPoolProps *properties, sim_pool **pool) {
    bool is_managed = properties->allocType == CUMR_ALLOCATION_TYPE_MANAGED;
    sim_device *device = sim_locate(&properties->location);
    size_t max_size = properties->maxSize;
    off_t file_offset = 0;
    if (is_managed ? (!device && properties->location.type) || max_size || properties->handleTypes
                   : !device || properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    if (properties->location.type == CU_MEM_LOCATION_TYPE_HOST && properties->handleTypes)
        return CUDA_ERROR_INVALID_VALUE;
    if ((!max_size && default_size_pools == DEFAULT_SIZE_POOLS) ||
        (properties->handleTypes && !sim_backing_take(0, &file_offset)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    sim_pool *self = sim_handle_new(sizeof *self);
    if (!self) return CUDA_ERROR_OUT_OF_MEMORY;
    if (is_managed) device = sim_host();
    *self = (sim_pool){.next = sim_pools,
                       .device = device,
                       .location = properties->location,
                       .accessible_by = sim_device_bit(device) | peers_left_behind,
                       .is_managed = is_managed,
                       .max_size = sim_round_up(max_size, GRANULE),
                       .reuse = {1, 1, 1},
                       .file_offset = file_offset};
    peers_left_behind = 0;
    default_size_pools += !max_size;
    *pool = sim_pools = self;
    return CUDA_SUCCESS;
}

CUresult sim_pool_find(CUmemoryPool handle, sim_pool **pool) {
    *pool = (sim_pool *)handle;
    return sim_handle_exists(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* An imported pool refuses all but importing pointers and setting access. */
static CUresult find_own_pool(CUmemoryPool handle, sim_pool **pool) {
    SIM_TRY(sim_pool_find(handle, pool));
    return (*pool)->imports ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static CUresult get_default(sim_pool **home, CUmemLocation location, CUmemAllocationType type,
                            CUmemoryPool *handle) {
    if (!*home) SIM_TRY(sim_pool_new(&(CUmemPoolProps){type, .location = location}, home));
    (*home)->is_default = true;
    *handle = (CUmemoryPool)*home;
    return CUDA_SUCCESS;
}

static CUresult get_device_pool(sim_device *device, CUmemoryPool *handle) {
    if (!device) return CUDA_ERROR_INVALID_VALUE;
    CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, sim_device_ordinal(device)};
    return get_default(&device->default_pool, location, CU_MEM_ALLOCATION_TYPE_PINNED, handle);
}

CUresult sim_device_get_pool(CUmemoryPool *handle, CUdevice ordinal) {
    SIM_CALL();
    return get_device_pool(sim_device_at(ordinal), handle);
}

CUresult sim_location_get_pool(CUmemoryPool *handle, CUmemLocation *location,
                               CUmemAllocationType type) {
    SIM_CALL();
    if (type != CU_MEM_ALLOCATION_TYPE_PINNED) return CUDA_ERROR_NOT_SUPPORTED;
    if (sim_locate(location) != sim_host()) return get_device_pool(sim_locate(location), handle);
    return get_default(&default_pinned_pool, *location, type, handle);
}

CUresult sim_pool_create(CUmemoryPool *handle, const CUmemPoolProps *properties) {
    SIM_CALL();
    sim_pool *pool;
    SIM_TRY(sim_capture_check_unsafe_call());
    SIM_TRY(sim_pool_new(properties, &pool));
    *handle = (CUmemoryPool)pool;
    return CUDA_SUCCESS;
}

CUresult sim_pool_destroy(CUmemoryPool handle) {
    SIM_CALL();
    sim_pool *pool;
    SIM_TRY(sim_pool_find(handle, &pool));
    SIM_TRY(sim_capture_check_unsafe_call());
    if (pool->is_default || pool->imported_blocks) return CUDA_ERROR_INVALID_VALUE;
    if (pool->imports && --pool->imports) return CUDA_SUCCESS;
    if (pool->pending)
        sim_violation("a pool was destroyed with frees pending, which can crash the driver");
    if (pool->device != sim_host())
        peers_left_behind = pool->accessible_by & ~sim_device_bit(pool->device);
    sim_handle_remove(pool);
    pool->destroyed = true;
    sim_pool_end_if_unused(pool);
    return CUDA_SUCCESS;
}

CUresult sim_pool_get_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value) {
    SIM_CALL();
    sim_pool *pool;
    cuuint64_t *bytes = value;
    SIM_TRY(find_own_pool(handle, &pool));
    SIM_TRY(sim_capture_check_unsafe_call());
    switch (attribute) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
        *(int *)value = pool->reuse[attribute - 1];
        break;
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: *bytes = pool->release_threshold; break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: *bytes = pool->reserved; break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: *bytes = pool->reserved_high; break;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: *bytes = pool->used; break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: *bytes = pool->used_high; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

static CUresult reset_high(size_t *high, size_t current, const cuuint64_t *value) {
    if (*value) return CUDA_ERROR_INVALID_VALUE;
    *high = current;
    return CUDA_SUCCESS;
}

CUresult sim_pool_set_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value) {
    SIM_CALL();
    sim_pool *pool;
    SIM_TRY(find_own_pool(handle, &pool));
    SIM_TRY(sim_capture_check_unsafe_call());
    switch (attribute) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
        pool->reuse[attribute - 1] = *(int *)value != 0;
        return CUDA_SUCCESS;
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        pool->release_threshold = *(cuuint64_t *)value;
        return CUDA_SUCCESS;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return reset_high(&pool->reserved_high, pool->reserved, value);
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: return reset_high(&pool->used_high, pool->used, value);
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult sim_pool_trim(CUmemoryPool handle, size_t keep) {
    SIM_CALL();
    sim_pool *pool;
    SIM_TRY(find_own_pool(handle, &pool));
    SIM_TRY(sim_capture_check_unsafe_call());
    shrink(pool, keep);
    return CUDA_SUCCESS;
}

/* A stream may have back what it freed, before it has reached the free. */
static sim_region *take_pending(sim_pool *pool, const sim_stream *stream, size_t charge) {
    for (sim_region **link = &pool->pending; *link; link = &(*link)->next) {
        sim_region *block = *link;
        if (block->freed_on != stream->id || block->charged < charge) continue;
        *link = block->next;
        return block;
    }
    return NULL;
}

static CUresult allocate(CUdeviceptr *ptr, size_t size, sim_pool *pool, sim_stream *stream) {
    if (stream->capture) return sim_graph_allocate(stream, size, pool->accessible_by, ptr);
    SIM_TRY(sim_capture_check_unsafe_call());
    if (!size) return CUDA_SUCCESS;
    if (size > SIZE_MAX / 2) return CUDA_ERROR_OUT_OF_MEMORY;
    size_t charge = sim_round_up(size, SMALLEST_BLOCK);
    sim_region *block = take_pending(pool, stream, charge);
    if (!block) {
        SIM_TRY(make_room(pool, charge));
        block = sim_block_take(charge, SIM_POOLED, pool->device, pool->file_offset != 0);
        if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
        block->pool = pool;
        block->charged = charge;
        pool->occupied += charge;
    }
    block->size = size;
    block->generation++;
    block->is_managed = pool->is_managed;
    if (pool->is_managed) block->managed = (sim_managed){.preferred = pool->location};
    pool->used += size;
    if (pool->used > pool->used_high) pool->used_high = pool->used;
    *ptr = block->start;
    return CUDA_SUCCESS;
}

CUresult sim_pool_allocate(CUdeviceptr *ptr, size_t size, CUmemoryPool handle, CUstream on) {
    SIM_CALL();
    sim_pool *pool;
    sim_stream *stream;
    *ptr = 0;
    SIM_TRY(find_own_pool(handle, &pool));
    SIM_TRY(sim_stream_for_work(on, &stream));
    return allocate(ptr, size, pool, stream);
}

CUresult sim_stream_allocate(CUdeviceptr *ptr, size_t size, CUstream on) {
    SIM_CALL();
    CUmemoryPool pool;
    sim_stream *stream;
    *ptr = 0;
    SIM_TRY(sim_stream_for_work(on, &stream));
    SIM_TRY(get_device_pool(stream->device, &pool));
    return allocate(ptr, size, (sim_pool *)pool, stream);
}

void sim_pool_finish_free(const sim_work *work) {
    sim_region *block = work->target.block;
    if (work->target.generation > block->retired) block->retired = work->target.generation;
    if (work->target.generation != block->generation) return; /* its stream has it again */
    sim_pool *pool = block->pool;
    sim_region **link = &pool->pending;
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    pool->occupied -= block->charged;
    sim_block_return(block);
    sim_pool_end_if_unused(pool);
}

/* The caller of cuMemFree vouches that the block's work is done. */
CUresult sim_pool_free_at_once(sim_region *block) {
    if (!block->size) return CUDA_ERROR_INVALID_VALUE;
    block->pool->used -= block->size;
    block->size = 0;
    block->next = block->pool->pending;
    block->pool->pending = block;
    sim_pool_finish_free(&(sim_work){.target = {block->start, block, block->generation}});
    return CUDA_SUCCESS;
}

CUresult sim_pool_free(CUdeviceptr ptr, CUstream on) {
    SIM_CALL();
    sim_stream *stream;
    SIM_TRY(sim_stream_for_work(on, &stream));
    if (!ptr) return CUDA_SUCCESS;
    sim_region *block = sim_region_find(ptr, 1);
    if (!block || block->start != ptr) return CUDA_ERROR_INVALID_VALUE;
    if (block->kind == SIM_GRAPHS) return sim_graph_free(stream, block);
    if (block->kind == SIM_IMPORTED && !stream->capture) return sim_pool_unmap_import(block);
    if (block->kind == SIM_SYNCHRONOUS && block->device != sim_host() && !stream->capture)
        return sim_synchronous_free_later(block);
    if (stream->capture || block->kind != SIM_POOLED || !block->size)
        return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(sim_capture_check_unsafe_call());
    sim_pool *pool = block->pool;
    size_t size = block->size;
    pool->used -= size;
    block->size = 0;
    block->freed_on = stream->id;
    block->next = pool->pending;
    pool->pending = block;
    CUresult result = sim_submit(
        stream, &(sim_work){.kind = SIM_FREE, .target = {ptr, block, block->generation}});
    if (result != CUDA_SUCCESS) {
        pool->pending = block->next;
        pool->used += size;
        block->size = size;
    }
    return result;
}

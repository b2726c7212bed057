/* Simulated stream-ordered pools. They count bytes as the driver does, but never fragment:
 * addresses come from lists of power-of-two blocks that all pools share. */
#include "driver/sim/sim.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    SMALLEST_BLOCK = 512,
    SIZE_CLASSES = 64,
    DEFAULT_SIZE_POOLS = 816, /* then an H100 has no address space left */
    REUSE_FLAGS = 3,
    MANAGED_TYPE = 2 /* named only since CUDA 13 */
};

#define GRANULE (32 * SIM_MIB)

struct sim_pool {
    sim_pool *next;
    sim_device *device;
    size_t max_size;
    cuuint64_t release_threshold;
    size_t used, used_high;
    size_t occupied; /* used, plus the frees that their streams have not reached */
    size_t reserved, reserved_high;
    sim_region *pending;
    int reuse[REUSE_FLAGS];
    bool destroyed;
};

static sim_pool *pools;
static size_t default_size_pools;
static sim_region *free_blocks[SIZE_CLASSES];

static size_t round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

static uintptr_t map_addresses(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? 0 : (uintptr_t)start;
}

static uintptr_t carve(size_t extent) {
    static uintptr_t next, end;
    if (extent >= GRANULE) return map_addresses(extent);
    if (end - next < extent) {
        uintptr_t fresh = map_addresses(GRANULE);
        if (!fresh) return 0;
        next = fresh;
        end = fresh + GRANULE;
    }
    next += extent;
    return next - extent;
}

static int size_class(size_t size) {
    return SIZE_CLASSES - __builtin_clzll(size - 1);
}

static sim_region *take_block(size_t size) {
    sim_region **list = &free_blocks[size_class(size)];
    sim_region *block = *list;
    if (block) {
        *list = block->next;
        return block;
    }
    block = calloc(1, sizeof *block);
    if (!block) return NULL;
    block->extent = (size_t)1 << size_class(size);
    block->start = carve(block->extent);
    if (block->start && sim_region_add(block)) return block;
    free(block);
    return NULL;
}

static void return_block(sim_region *block) {
    uintptr_t first_page = round_up(block->start, SIM_MIB);
    uintptr_t end = (block->start + block->extent) / SIM_MIB * SIM_MIB;
    if (first_page < end) madvise((void *)first_page, end - first_page, MADV_DONTNEED);
    block->pool = NULL;
    block->next = free_blocks[size_class(block->extent)];
    free_blocks[size_class(block->extent)] = block;
}

static void shrink(sim_pool *pool, size_t target) {
    if (target >= pool->reserved) return;
    if (target < pool->occupied) target = pool->occupied;
    target = round_up(target, GRANULE);
    if (target >= pool->reserved) return;
    pool->device->used -= pool->reserved - target;
    pool->reserved = target;
}

void sim_pools_synchronized(const sim_device *device) {
    for (sim_pool *pool = pools; pool; pool = pool->next)
        if (pool->device == device) shrink(pool, pool->release_threshold);
}

void sim_pools_give_back(const sim_device *device) {
    for (sim_pool *pool = pools; pool; pool = pool->next)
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
    size_t growth = round_up(needed, GRANULE) - pool->reserved;
    if (growth > available) growth = available;
    pool->reserved += growth;
    pool->device->used += growth;
    if (pool->reserved > pool->reserved_high) pool->reserved_high = pool->reserved;
    return CUDA_SUCCESS;
}

static void end_if_unused(sim_pool *pool) {
    if (!pool->destroyed || pool->occupied) return;
    sim_pool **link = &pools;
    while (*link != pool) link = &(*link)->next;
    *link = pool->next;
    pool->device->used -= pool->reserved;
    default_size_pools -= !pool->max_size;
    free(pool);
}

static CUresult new_pool(sim_device *device, size_t max_size, sim_pool **made) {
    if (!max_size && default_size_pools == DEFAULT_SIZE_POOLS) return CUDA_ERROR_OUT_OF_MEMORY;
    sim_pool *pool = calloc(1, sizeof *pool);
    if (!pool || !sim_handle_add(pool)) {
        free(pool);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *pool = (sim_pool){.next = pools,
                       .device = device,
                       .max_size = round_up(max_size, GRANULE),
                       .reuse = {1, 1, 1}};
    default_size_pools += !max_size;
    *made = pools = pool;
    return CUDA_SUCCESS;
}

static CUresult find_pool(CUmemoryPool handle, sim_pool **pool) {
    *pool = (sim_pool *)handle;
    return sim_handle_exists(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult sim_device_get_pool(CUmemoryPool *handle, CUdevice ordinal) {
    SIM_CALL();
    sim_device *device = sim_device_at(ordinal);
    if (!device) return CUDA_ERROR_INVALID_VALUE;
    if (!device->default_pool) SIM_TRY(new_pool(device, 0, &device->default_pool));
    *handle = (CUmemoryPool)device->default_pool;
    return CUDA_SUCCESS;
}

CUresult sim_pool_create(CUmemoryPool *handle, const CUmemPoolProps *properties) {
    SIM_CALL();
    sim_device *device = sim_locate(&properties->location);
    sim_pool *pool;
    SIM_TRY(sim_capture_check_unsafe_call());
    int type = (int)properties->allocType;
    if (!device || (type != CU_MEM_ALLOCATION_TYPE_PINNED && type != MANAGED_TYPE) ||
        (properties->location.type == CU_MEM_LOCATION_TYPE_HOST && properties->handleTypes))
        return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(new_pool(device, properties->maxSize, &pool));
    *handle = (CUmemoryPool)pool;
    return CUDA_SUCCESS;
}

CUresult sim_pool_destroy(CUmemoryPool handle) {
    SIM_CALL();
    sim_pool *pool;
    SIM_TRY(find_pool(handle, &pool));
    SIM_TRY(sim_capture_check_unsafe_call());
    if (pool == pool->device->default_pool) return CUDA_ERROR_INVALID_VALUE;
    sim_handle_remove(pool);
    pool->destroyed = true;
    end_if_unused(pool);
    return CUDA_SUCCESS;
}

CUresult sim_pool_get_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value) {
    SIM_CALL();
    sim_pool *pool;
    cuuint64_t *bytes = value;
    SIM_TRY(find_pool(handle, &pool));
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
    SIM_TRY(find_pool(handle, &pool));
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
    SIM_TRY(find_pool(handle, &pool));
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

CUresult sim_pool_allocate(CUdeviceptr *ptr, size_t size, CUmemoryPool handle, CUstream on) {
    SIM_CALL();
    sim_pool *pool;
    sim_stream *stream;
    *ptr = 0;
    SIM_TRY(find_pool(handle, &pool));
    SIM_TRY(sim_stream_for_work(on, &stream));
    if (stream->capture) return CUDA_ERROR_NOT_SUPPORTED; /* graph memory is not simulated */
    SIM_TRY(sim_capture_check_unsafe_call());
    if (!size) return CUDA_SUCCESS;
    if (size > SIZE_MAX / 2) return CUDA_ERROR_OUT_OF_MEMORY;
    size_t charge = round_up(size, SMALLEST_BLOCK);
    sim_region *block = take_pending(pool, stream, charge);
    if (!block) {
        SIM_TRY(make_room(pool, charge));
        block = take_block(charge);
        if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
        block->pool = pool;
        block->device = pool->device;
        block->charged = charge;
        pool->occupied += charge;
    }
    block->size = size;
    block->generation++;
    pool->used += size;
    if (pool->used > pool->used_high) pool->used_high = pool->used;
    *ptr = block->start;
    return CUDA_SUCCESS;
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
    return_block(block);
    end_if_unused(pool);
}

CUresult sim_pool_free(CUdeviceptr ptr, CUstream on) {
    SIM_CALL();
    sim_stream *stream;
    SIM_TRY(sim_stream_for_work(on, &stream));
    if (!ptr) return CUDA_SUCCESS;
    sim_region *block = sim_region_find(ptr, 1);
    if (stream->capture || !block || block->physical || block->start != ptr || !block->size)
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

/* Stream-ordered memory. What counts is a pool's reserve, and not the blocks that are cut from it.
 */
#include "hosts/run/engine/engine.h"

#include "resources/pool/interface.h"

#include <pthread.h>
#include <stdlib.h>

/* The records are never freed, so that they can be searched without a lock. */
typedef struct pool {
    struct pool *next;
    _Atomic(CUmemoryPool) handle; /* NULL while the record is unused */
    cumr_limited_pool limited;    /* counted is NULL for host memory and for an import */
    bool is_servable;             /* the program cannot tell its memory from the policy's */
} pool;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(pool *) pools;

static pool *find(CUmemoryPool handle) {
    pool *at = pools;
    while (at && at->handle != handle) at = at->next;
    return at;
}

static pool *add_locked(CUmemoryPool handle, int device, bool is_servable) {
    pool *self = find(handle);
    if (self) return self;
    self = find(NULL);
    if (!self) {
        self = calloc(1, sizeof *self);
        if (!self) return NULL;
        self->next = pools;
        pools = self;
    }
    self->limited = (cumr_limited_pool){device, handle, NULL};
    self->is_servable = is_servable;
    if (device != CUMR_NO_DEVICE &&
        cumr_footprint_add_pool(device, handle, &self->limited.counted) != CUMR_OK)
        return NULL;
    self->handle = handle;
    return self;
}

/* NULL without host memory. */
static pool *add(CUmemoryPool handle, int device, bool is_servable) {
    pthread_mutex_lock(&lock);
    pool *self = add_locked(handle, device, is_servable);
    pthread_mutex_unlock(&lock);
    return self;
}

/* Managed memory may move anywhere, so it counts on the device that is named or current. */
static CUresult add_described(CUmemoryPool handle, CUmemLocation location, CUmemAllocationType type,
                              bool is_exportable) {
    run_place place = {.device = 0};
    bool is_on_device =
        location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id < run_device_count;
    bool is_managed = type == CUMR_ALLOCATION_TYPE_MANAGED;
    if (is_on_device) place.device = location.id;
    else if (!is_managed) place.device = CUMR_NO_DEVICE;
    else if (!run_current_place(&place)) place.device = 0;
    return add(handle, place.device, is_on_device && !is_managed && !is_exportable)
               ? CUDA_SUCCESS
               : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult pool_create(CUmemoryPool *handle, const CUmemPoolProps *properties) {
    CUresult result = run_driver.pool_create(handle, properties);
    if (result != CUDA_SUCCESS) return result;
    result = add_described(*handle, properties->location, properties->allocType,
                           properties->handleTypes != CU_MEM_HANDLE_TYPE_NONE);
    if (result != CUDA_SUCCESS) run_driver.pool_destroy(*handle);
    return result;
}

static CUresult pool_get_default(CUmemoryPool *handle, CUmemLocation *location,
                                 CUmemAllocationType type) {
    CUresult result = run_driver.pool_get_default(handle, location, type);
    return result == CUDA_SUCCESS ? add_described(*handle, *location, type, false) : result;
}

static CUresult pool_get_current(CUmemoryPool *handle, CUmemLocation *location,
                                 CUmemAllocationType type) {
    CUresult result = run_driver.pool_get_current(handle, location, type);
    return result == CUDA_SUCCESS ? add_described(*handle, *location, type, false) : result;
}

int run_device_of_pool(CUmemoryPool handle) {
    const pool *known = handle ? find(handle) : NULL;
    if (known) return known->limited.device;
    for (int device = 0; device < run_device_count; device++) {
        CUmemoryPool usual;
        if (run_ask.default_pool(&usual, device) == CUDA_SUCCESS && usual == handle) return device;
    }
    return CUMR_NO_DEVICE;
}

/* A destroyed pool keeps its whole reserve until its last block is freed. */
typedef struct {
    const pool *origin;
    size_t bytes;
    atomic_size_t references;
} remnant;

static bool hand_over(run_block *block, void *user) {
    remnant *left = user;
    if (block->kind != RUN_POOLED || block->owner != left->origin) return false;
    block->kind = RUN_LEFT_BY_POOL;
    block->owner = left;
    left->references++;
    return false;
}

static void drop_remnant(remnant *left, int device) {
    if (--left->references) return;
    cumr_footprint_adjust(device, -(int64_t)left->bytes);
    free(left);
}

void run_leave_destroyed_pool(const run_block *block) {
    drop_remnant(block->owner, block->device);
}

/* The pool must not be asked once it is destroyed, and its handle may be reused at once. */
static CUresult destroy_counted(pool *self) {
    remnant *left = malloc(sizeof *left);
    if (!left) return CUDA_ERROR_OUT_OF_MEMORY;
    cumr_footprint_pause_pool(self->limited.counted);
    CUresult result = run_driver.pool_destroy(self->handle);
    if (result != CUDA_SUCCESS) {
        cumr_footprint_resume_pool(self->limited.counted, 0, false);
        free(left);
        return result;
    }
    *left = (remnant){self, cumr_footprint_leave_pool(&self->limited.counted), 1};
    run_ledger_take_all(hand_over, left, NULL);
    drop_remnant(left, self->limited.device);
    return CUDA_SUCCESS;
}

static CUresult pool_destroy(CUmemoryPool handle) {
    pthread_mutex_lock(&lock);
    pool *self = handle ? find(handle) : NULL;
    CUresult result =
        self && self->limited.counted ? destroy_counted(self) : run_driver.pool_destroy(handle);
    if (self && result == CUDA_SUCCESS) self->handle = NULL;
    pthread_mutex_unlock(&lock);
    return result;
}

CUMR_SLOW_PATH static CUresult allocate_near_limit(const pool *self, CUdeviceptr *ptr, size_t size,
                                                   CUstream stream) {
    if (size > CUMR_MAX_SIZE / 2)
        return run_abandon(self->limited.device, 0, CUDA_ERROR_OUT_OF_MEMORY);
    run_graphs_refresh(self->limited.device);
    cumr_status status = cumr_pool_allocate_within_limit(&self->limited, size, stream, ptr);
    if (status == CUMR_OK) return CUDA_SUCCESS;
    *ptr = 0;
    if (status == CUMR_ERROR_OUT_OF_MEMORY) return CUDA_ERROR_OUT_OF_MEMORY;
    /* A driver that is down has its own code for that. */
    return cumr_driver_is_down
               ? run_driver.allocate_from_pool(ptr, size, self->limited.handle, stream)
               : CUDA_ERROR_INVALID_VALUE;
}

/* Far from the limit, one question after the call is enough. */
static CUresult attempt(pool *self, CUdeviceptr *ptr, size_t size, CUstream stream) {
    int device = self->limited.device;
    size_t growth = cumr_pool_growth_for(size);
    CUresult result;
    if (size <= CUMR_MAX_SIZE / 2 && cumr_footprint_precharge_if_ample(device, growth)) {
        result = run_driver.allocate_from_pool(ptr, size, self->limited.handle, stream);
        cumr_footprint_settle_pool(self->limited.counted, growth, result == CUDA_SUCCESS);
        if (result != CUDA_SUCCESS) return run_abandon(device, 0, result);
    } else {
        result = allocate_near_limit(self, ptr, size, stream);
        if (result != CUDA_SUCCESS) return result;
    }
    if (run_ledger_add((run_block){*ptr, size, self, .device = device, .kind = RUN_POOLED}, stream))
        return CUDA_SUCCESS;
    run_driver.free_async(*ptr, stream);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult allocate(CUdeviceptr *ptr, size_t size, CUmemoryPool handle, CUstream stream) {
    run_place place;
    CUresult result;
    pool *self = find(handle);
    if (CUMR_UNLIKELY(!self)) {
        int device = run_device_of_pool(handle);
        if (device == CUMR_NO_DEVICE)
            return run_driver.allocate_from_pool(ptr, size, handle, stream);
        self = add(handle, device, true);
        if (!self) return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (!self->limited.counted) return run_driver.allocate_from_pool(ptr, size, handle, stream);
    if (run_job.policy && self->is_servable && run_place_of_stream(stream, &place)) {
        place.device = self->limited.device;
        if (run_serve_async(place, size, stream, ptr, &result)) return result;
    }
    return RUN_ALLOCATE(self->limited.device, size, stream, attempt(self, ptr, size, stream));
}

/* In a capture the call only adds a node to the graph, whose memory is counted at its launch. */
static bool takes_memory(const CUdeviceptr *ptr, size_t size, CUstream stream) {
    CUstreamCaptureStatus state;
    return ptr && size && cumr_driver.stream_is_capturing(stream, &state) == CUDA_SUCCESS &&
           state == CU_STREAM_CAPTURE_STATUS_NONE;
}

static CUresult allocate_from_pool(CUdeviceptr *ptr, size_t size, CUmemoryPool handle,
                                   CUstream stream) {
    if (handle && takes_memory(ptr, size, stream)) return allocate(ptr, size, handle, stream);
    return run_driver.allocate_from_pool(ptr, size, handle, stream);
}

static CUresult allocate_async(CUdeviceptr *ptr, size_t size, CUstream stream) {
    run_place place;
    CUmemoryPool handle;
    if (takes_memory(ptr, size, stream) && run_place_of_stream(stream, &place) &&
        cumr_driver.device_get_pool(&handle, place.device) == CUDA_SUCCESS)
        return allocate(ptr, size, handle, stream);
    return run_driver.allocate_async(ptr, size, stream);
}

void run_add_pool_calls(run_calls *calls) {
    calls->pool_create = pool_create;
    calls->pool_destroy = pool_destroy;
    calls->pool_get_default = pool_get_default;
    calls->pool_get_current = pool_get_current;
    calls->allocate_async = allocate_async;
    calls->allocate_from_pool = allocate_from_pool;
}

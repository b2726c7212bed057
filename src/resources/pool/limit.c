/* Keeping a pool within the device's limit. The driver cannot be told of one, so the growth that a
 * request is sure to cause is precharged before it, and any more is precharged after it or undone.
 */
#include "resources/pool/pool.h"

/* One request at a time on a device, so that each knows the growth for its own. */
static pthread_mutex_t turns[CUMR_MAX_DEVICES];

typedef struct {
    const cumr_limited_pool *pool;
    size_t size;
    CUstream stream;
    cuuint64_t reserved; /* before it */
    size_t precharged;
    CUdeviceptr ptr;
} request;

size_t cumr_pool_growth_for(size_t size) {
    return (size + POOL_GRANULARITY - 1) / POOL_GRANULARITY * POOL_GRANULARITY;
}

static cumr_status ask(const cumr_limited_pool *self, CUmemPool_attribute attribute,
                       cuuint64_t *bytes) {
    return CUMR_DRIVER(pool_get_attribute, self->handle, attribute, bytes);
}

static cumr_status precharge_up_to(request *self, size_t growth) {
    if (growth <= self->precharged) return CUMR_OK;
    CUMR_TRY(cumr_footprint_precharge(self->pool->device, growth - self->precharged));
    self->precharged = growth;
    return CUMR_OK;
}

static cumr_status attempt(request *self) {
    cuuint64_t used, reserved;
    CUdeviceptr ptr;
    CUMR_TRY(ask(self->pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &self->reserved));
    CUMR_TRY(ask(self->pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used));
    size_t lack = used + self->size > self->reserved ? used + self->size - self->reserved : 0;
    CUMR_TRY(precharge_up_to(self, cumr_pool_growth_for(lack)));
    CUMR_TRY(CUMR_DRIVER(pool_allocate, &ptr, self->size, self->pool->handle, self->stream));
    self->ptr = ptr;
    CUMR_TRY(ask(self->pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    return precharge_up_to(self, reserved > self->reserved ? reserved - self->reserved : 0);
}

/* A trim keeps the memory of a free until the host has waited for it. */
static cumr_status take_back(const request *self) {
    CUMR_TRY(CUMR_DRIVER(pool_free, self->ptr, self->stream));
    CUMR_TRY(CUMR_DRIVER(stream_synchronize, self->stream));
    return CUMR_DRIVER(pool_trim, self->pool->handle, self->reserved);
}

static cumr_status allocate_in_scope(request *self) {
    pthread_mutex_t *turn = &turns[self->pool->device];
    cumr_saved_error error;
    pthread_mutex_lock(turn);
    cumr_footprint_pause_pool(self->pool->counted);
    cumr_error_save(&error, attempt(self));
    bool is_to_undo = error.status != CUMR_OK && self->ptr;
    if (!is_to_undo)
        cumr_footprint_resume_pool(self->pool->counted, self->precharged, error.status == CUMR_OK);
    pthread_mutex_unlock(turn);
    if (is_to_undo) {
        cumr_driver_destroyed(take_back(self), "a pool's memory beyond the limit");
        cumr_footprint_resume_pool(self->pool->counted, self->precharged, false);
    }
    return cumr_error_restore(&error);
}

/* The current context stays, since it says whose default stream is meant. */
CUMR_SLOW_PATH cumr_status cumr_pool_allocate_within_limit(const cumr_limited_pool *self,
                                                           size_t size, CUstream stream,
                                                           CUdeviceptr *ptr) {
    request wanted = {.pool = self, .size = size, .stream = stream};
    cumr_status status = CUMR_IN_SCOPE(NULL, allocate_in_scope(&wanted));
    *ptr = wanted.ptr;
    return status;
}

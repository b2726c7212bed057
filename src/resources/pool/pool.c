/* Allocating from a pool. */
#include "resources/pool/pool.h"

pthread_mutex_t pool_sharing_lock = PTHREAD_MUTEX_INITIALIZER;

CUMR_SLOW_PATH static cumr_status out_of_memory(const pool *self, size_t size) {
    cumr_status status = cumr_source_out_of_memory(&self->base, size);
    if (!self->max_size) return status;
    return CUMR_FAIL(status, "%s; the pool's max_size is %zu", cumr_last_error(), self->max_size);
}

static cumr_status allocate_on(const pool *self, cumr_block *block, const cumr_use *use) {
    if (CUMR_UNLIKELY(use->capturing))
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "a pool cannot allocate on a stream that is capturing");
    CUdeviceptr ptr;
    int device = self->base.context->ordinal;
    if (CUMR_UNLIKELY(cumr_footprint_is_bound(device)) && self->counted) {
        cumr_limited_pool limited = {device, self->facts.handle, self->counted};
        CUMR_TRY(cumr_pool_allocate_within_limit(&limited, block->size, use->handle, &ptr));
    } else {
        CUMR_TRY(CUMR_DRIVER(pool_allocate, &ptr, block->size, self->facts.handle, use->handle));
    }
    cumr_status status = cumr_use_settle(use);
    if (status != CUMR_OK) cumr_driver.pool_free(ptr, use->handle);
    block->ptr = ptr;
    return status;
}

CUMR_WARM_PATH static cumr_status pool_allocate(cumr_resource *mr, cumr_block *block,
                                                const cumr_order *order) {
    cumr_use use;
    cumr_status status = CUMR_ERROR_OUT_OF_MEMORY;
    if (block->size < CUMR_BEYOND_ANY_DEVICE) {
        CUMR_TRY(cumr_use_begin(&use, order, CUMR_USE_CHECK_CAPTURE));
        status = cumr_use_end(&use, allocate_on((pool *)mr, block, &use));
    }
    if (CUMR_UNLIKELY(status == CUMR_ERROR_OUT_OF_MEMORY))
        return out_of_memory((pool *)mr, block->size);
    return status;
}

CUMR_SLOW_PATH static void track_free(const pool *self, const cumr_order *order) {
    cumr_order frees = {self->frees, NULL, self->base.context};
    if (cumr_order_wait(&frees, order, true) != CUMR_OK) cumr_order_sync(order);
}

cumr_status pool_track_frees(pool *self) {
    CUstream stream;
    if (self->frees) return CUMR_OK;
    CUMR_TRY(CUMR_DRIVER(stream_create, &stream, CU_STREAM_NON_BLOCKING));
    self->frees = stream;
    return CUMR_OK;
}

CUMR_NOT_INLINE static void remember_stream(pool *self, const cumr_order *order) {
    atomic_store_explicit(&self->last_freed_on, ~(uintptr_t)order->handle, memory_order_relaxed);
    if (order->stream ? order->stream->kind != CUMR_STREAM_OWNED : !cumr_is_token(order->handle))
        return;
    CUstream handle = order->handle ? order->handle : CU_STREAM_LEGACY;
    _Atomic(CUstream) *slot = &self->freed_on[cumr_stream_bucket(handle) % POOL_KNOWN_STREAMS];
    if (atomic_load_explicit(slot, memory_order_relaxed) != handle) *slot = handle;
}

/* A capturing stream refuses the free and survives that, so it is asked only after a failure. */
CUMR_WARM_PATH static cumr_status pool_free(cumr_resource *mr, cumr_block *block,
                                            const cumr_order *order) {
    pool *self = (pool *)mr;
    cumr_use use;
    if (CUMR_UNLIKELY(atomic_load_explicit(&self->last_freed_on, memory_order_relaxed) !=
                      ~(uintptr_t)order->handle))
        remember_stream(self, order);
    CUMR_TRY(cumr_use_begin(&use, order, 0));
    if (CUMR_UNLIKELY(use.capturing)) return cumr_use_end(&use, CUMR_PUT_OFF);
    cumr_status status = cumr_use_end(&use, CUMR_DRIVER(pool_free, block->ptr, use.handle));
    if (CUMR_UNLIKELY(status != CUMR_OK) && cumr_order_is_capturing(order)) return CUMR_PUT_OFF;
    if (CUMR_UNLIKELY(atomic_load_explicit(&self->frees, memory_order_acquire)) &&
        status == CUMR_OK)
        track_free(self, order);
    return status;
}

static cumr_status pool_trim(cumr_resource *mr, size_t keep_bytes) {
    return CUMR_IN_SCOPE(mr->context,
                         CUMR_DRIVER(pool_trim, ((pool *)mr)->facts.handle, keep_bytes));
}

/* It gives 0 if the driver will not say. */
static size_t reserved_bytes(cumr_resource *mr) {
    cumr_scope scope;
    cuuint64_t bytes = 0;
    if (cumr_driver_is_down || cumr_scope_enter(&scope, NULL) != CUMR_OK) return 0;
    cumr_driver.pool_get_attribute(((pool *)mr)->facts.handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                   &bytes);
    cumr_scope_leave(&scope, CUMR_OK);
    return bytes;
}

#define POOL_OPS(class)                                                                            \
    .name = (class), .allocate = pool_allocate, .free = pool_free, .trim = pool_trim,              \
    .reserved_bytes = reserved_bytes, .end = pool_end, .frees_foreign = true, .grows_unseen = true
#define SHARING_OPS .export_range = pool_export, .import = pool_refuse_import

const cumr_resource_ops pool_ops[] = {
    [POOL_DEVICE] = {POOL_OPS("DeviceMemoryResource"), SHARING_OPS},
    [POOL_PINNED] = {POOL_OPS("PinnedMemoryResource"), SHARING_OPS},
    [POOL_MANAGED] = {POOL_OPS("ManagedMemoryResource")}};

const cumr_pool_facts *cumr_pool_facts_of(const cumr_resource *mr) {
    return mr->ops->end == pool_end ? &((const pool *)mr)->facts : NULL;
}

cumr_status pool_check(const cumr_resource *mr) {
    CUMR_REFUSE_IF_FORKED();
    if (cumr_pool_facts_of(mr)) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the resource is a %s, not a pool",
                     mr->ops->name);
}

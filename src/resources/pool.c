/* DeviceMemoryResource: the driver's stream-ordered pools. */
#include "core/front.h"
#include "resources/resources.h"

#define POOL_GRANULARITY ((size_t)32 << 20)

typedef struct {
    cumr_resource base;
    CUmemoryPool handle;
    bool is_owned;
    size_t max_size; /* 0 for none */
} pool;

CUMR_SLOW_PATH static cumr_status out_of_memory(const pool *self, size_t size) {
    cumr_status status = cumr_context_out_of_memory(self->base.context, size);
    if (!self->max_size) return status;
    return CUMR_FAIL(status, "%s; the pool's max_size is %zu", cumr_last_error(), self->max_size);
}

static cumr_status allocate_on(const pool *self, cumr_block *block, const cumr_use *use) {
    if (CUMR_UNLIKELY(use->capturing))
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "a pool cannot allocate on a stream that is capturing");
    CUdeviceptr ptr;
    CUMR_TRY(CUMR_DRIVER(pool_allocate, &ptr, block->size, self->handle, use->handle));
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

/* A capturing stream refuses the free and survives that, so it is asked only after a failure. */
CUMR_WARM_PATH static cumr_status pool_free(cumr_resource *mr, cumr_block *block,
                                            const cumr_order *order) {
    (void)mr;
    cumr_use use;
    CUMR_TRY(cumr_use_begin(&use, order, 0));
    if (CUMR_UNLIKELY(use.capturing)) return cumr_use_end(&use, CUMR_PUT_OFF);
    cumr_status status = cumr_use_end(&use, CUMR_DRIVER(pool_free, block->ptr, use.handle));
    if (CUMR_UNLIKELY(status != CUMR_OK) && cumr_order_is_capturing(order)) return CUMR_PUT_OFF;
    return status;
}

static cumr_status pool_trim(cumr_resource *mr, size_t keep_bytes) {
    cumr_scope scope;
    CUMR_TRY(cumr_scope_enter(&scope, mr->context));
    return cumr_scope_leave(&scope, CUMR_DRIVER(pool_trim, ((pool *)mr)->handle, keep_bytes));
}

static cumr_status destroy_handle(const pool *self) {
    cumr_scope scope;
    CUMR_TRY(cumr_scope_enter(&scope, NULL));
    return cumr_scope_leave(&scope, CUMR_DRIVER(pool_destroy, self->handle));
}

static void pool_end(cumr_resource *mr) {
    const pool *self = (pool *)mr;
    if (self->is_owned && cumr_driver_destroyed(destroy_handle(self), "a pool"))
        cumr_live_add(CUMR_LIVE_POOLS, -1);
}

static const cumr_resource_ops ops = {.name = "DeviceMemoryResource",
                                      .allocate = pool_allocate,
                                      .free = pool_free,
                                      .trim = pool_trim,
                                      .end = pool_end,
                                      .frees_foreign = true};

static cumr_status create_handle(pool *self, const cumr_device_memory_options *options) {
    CUmemPoolProps properties = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = self->base.context->ordinal},
        .maxSize =
            (options->max_size + POOL_GRANULARITY - 1) / POOL_GRANULARITY * POOL_GRANULARITY};
    CUMR_TRY(CUMR_DRIVER(pool_create, &self->handle, &properties));
    self->is_owned = true;
    self->max_size = options->max_size;
    cumr_live_add(CUMR_LIVE_POOLS, 1);
    cuuint64_t threshold = options->has_release_threshold ? options->release_threshold : UINT64_MAX;
    return CUMR_DRIVER(pool_set_attribute, self->handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                       &threshold);
}

static cumr_status open_pool(pool *self, const cumr_device_memory_options *options) {
    const cumr_context *context = self->base.context;
    cumr_scope scope;
    CUMR_TRY(cumr_scope_enter(&scope, context));
    return cumr_scope_leave(&scope,
                            options ? create_handle(self, options)
                                    : CUMR_DRIVER(device_get_pool, &self->handle, context->device));
}

cumr_status cumr_device_memory_resource_create(int device,
                                               const cumr_device_memory_options *options,
                                               cumr_resource **mr) {
    CUMR_REQUIRE(mr);
    *mr = NULL;
    cumr_device_memory_options own;
    cumr_context *context;
    cumr_resource *made;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    if (own.max_size > CUMR_MAX_SIZE)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "max_size %zu is too large", own.max_size);
    if (own.release_threshold) own.has_release_threshold = true;
    CUMR_TRY(cumr_context_get(device, &context));
    CUMR_TRY(
        cumr_context_require(context, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "memory pools"));
    CUMR_TRY(cumr_resource_new(sizeof(pool), &ops, context, CUMR_DEVICE_ACCESSIBLE, &made));
    cumr_status status = open_pool((pool *)made, options ? &own : NULL);
    if (status == CUMR_OK) *mr = made;
    else cumr_resource_release(made);
    return status;
}

bool cumr_resource_is_pool(const cumr_resource *mr) {
    return mr->ops == &ops;
}

bool cumr_resource_owns_pool(const cumr_resource *mr) {
    return cumr_resource_is_pool(mr) && ((const pool *)mr)->is_owned;
}

cumr_cuda_pool cumr_pool_own_handle(const cumr_resource *mr) {
    return ((const pool *)mr)->handle;
}

static cumr_status check_pool(const cumr_resource *mr) {
    if (cumr_resource_is_pool(mr)) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the resource is a %s, not a pool",
                     mr->ops->name);
}

/* The public attributes have the driver's numbers. The first three are ints there. */
static cumr_status access_attribute(cumr_resource *mr, cumr_pool_attribute attribute, bool is_write,
                                    uint64_t *value) {
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(check_pool(mr));
    if (attribute < CUMR_POOL_REUSE_FOLLOW_EVENT_DEPENDENCIES ||
        attribute > CUMR_POOL_USED_MEM_HIGH)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%d is not a pool attribute", (int)attribute);
    bool is_flag = attribute < CUMR_POOL_RELEASE_THRESHOLD;
    int flag = *value != 0;
    void *slot = is_flag ? (void *)&flag : (void *)value;
    CUmemoryPool handle = ((pool *)mr)->handle;
    CUmemPool_attribute code = (CUmemPool_attribute)attribute;
    cumr_scope scope;
    CUMR_TRY(cumr_scope_enter(&scope, mr->context));
    cumr_status status = is_write ? CUMR_DRIVER(pool_set_attribute, handle, code, slot)
                                  : CUMR_DRIVER(pool_get_attribute, handle, code, slot);
    if (is_flag) *value = flag != 0;
    return cumr_scope_leave(&scope, status);
}

cumr_status cumr_pool_read(cumr_resource *mr, cumr_pool_attribute attribute, uint64_t *value) {
    *value = 0;
    return access_attribute(mr, attribute, false, value);
}

cumr_status cumr_pool_write(cumr_resource *mr, cumr_pool_attribute attribute, uint64_t value) {
    if (attribute == CUMR_POOL_RESERVED_MEM_CURRENT || attribute == CUMR_POOL_USED_MEM_CURRENT)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "a pool's current figures are read-only");
    if (value && (attribute == CUMR_POOL_RESERVED_MEM_HIGH || attribute == CUMR_POOL_USED_MEM_HIGH))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "a high-water mark can only be reset to 0");
    return access_attribute(mr, attribute, true, &value);
}

cumr_status cumr_pool_get_attribute(cumr_resource *mr, cumr_pool_attribute attribute,
                                    uint64_t *value) {
    CUMR_REQUIRE(value);
    *value = 0;
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    return cumr_resource_leave(&entry, cumr_pool_read(entry.mr, attribute, value));
}

cumr_status cumr_pool_set_attribute(cumr_resource *mr, cumr_pool_attribute attribute,
                                    uint64_t value) {
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    return cumr_resource_leave(&entry, cumr_pool_write(entry.mr, attribute, value));
}

cumr_status cumr_pool_handle(cumr_resource *mr, cumr_cuda_pool *handle) {
    CUMR_REQUIRE(handle);
    *handle = NULL;
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    if (cumr_resource_is_pool(entry.mr)) *handle = cumr_pool_own_handle(entry.mr);
    return cumr_resource_leave(&entry, check_pool(entry.mr));
}

/* Making, borrowing and mapping a pool. */
#include "core/base/values.h"
#include "core/ops/managed.h"
#include "resources/pool/pool.h"

#include <sys/random.h>

/* The options of every kind. */
typedef struct {
    pool_kind kind;
    bool is_borrowed;
    cumr_device_memory_options common;
    CUmemLocation location;
} recipe;

static cumr_status borrow(pool *self, CUmemLocation location) {
    if (self->kind == POOL_DEVICE)
        return CUMR_DRIVER(device_get_pool, &self->facts.handle, self->base.context->device);
    if (!cumr_driver.location_get_pool)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "the driver lacks cuMemGetMemPool");
    return cumr_driver_check(cumr_driver.location_get_pool(&self->facts.handle, &location,
                                                           CU_MEM_ALLOCATION_TYPE_PINNED),
                             "cuMemGetMemPool");
}

static cumr_status make(pool *self, const recipe *wanted) {
    const cumr_device_memory_options *options = &wanted->common;
    CUmemPoolProps properties = {
        .allocType = self->kind == POOL_MANAGED ? CUMR_ALLOCATION_TYPE_MANAGED
                                                : CU_MEM_ALLOCATION_TYPE_PINNED,
        .handleTypes = options->ipc_enabled ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
        .location = wanted->location,
        .maxSize =
            (options->max_size + POOL_GRANULARITY - 1) / POOL_GRANULARITY * POOL_GRANULARITY};
    CUMR_TRY(cumr_check_located(cumr_driver.pool_create(&self->facts.handle, &properties),
                                cumr_driver_name_pool_create, &wanted->location));
    self->facts.is_owned = true;
    self->max_size = options->max_size;
    cumr_live_add(CUMR_LIVE_POOLS, 1);
    bool has_threshold = options->has_release_threshold || options->release_threshold;
    cuuint64_t threshold = has_threshold ? options->release_threshold : UINT64_MAX;
    CUMR_TRY(CUMR_DRIVER(pool_set_attribute, self->facts.handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                         &threshold));
    if (!options->ipc_enabled) return CUMR_OK;
    if (getrandom(self->id, sizeof self->id, 0) != sizeof self->id)
        return CUMR_FAIL(CUMR_ERROR_IO, "the system gave no random bytes for the pool's id");
    return pool_track_frees(self);
}

/* A pool of host memory starts with no access for any device, also where it is mapped. */
static cumr_status open_pool(pool *self, const recipe *wanted) {
    const cumr_device_memory_options *options = &wanted->common;
    if (wanted->is_borrowed) CUMR_TRY(borrow(self, wanted->location));
    else if (options->ipc_descriptor) CUMR_TRY(pool_map(self, options->ipc_descriptor));
    else CUMR_TRY(make(self, wanted));
    if (self->kind == POOL_DEVICE && !self->facts.is_mapped)
        CUMR_TRY(cumr_footprint_add_pool(self->base.context->ordinal, self->facts.handle,
                                         &self->counted));
    if (self->kind == POOL_PINNED)
        CUMR_TRY(pool_set_access(self, self->base.context->ordinal, true));
    if (self->kind == POOL_DEVICE) CUMR_TRY(pool_admit_device_peers(self));
    if (!options->peer_count) return CUMR_OK;
    return cumr_pool_write_peers(&self->base, options->peers, options->peer_count);
}

static cumr_status check_options(const cumr_context *context,
                                 const cumr_device_memory_options *options) {
    if (options->max_size > CUMR_MAX_SIZE)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "max_size %zu is too large",
                         options->max_size);
    if (options->ipc_descriptor &&
        (options->max_size || options->release_threshold || options->has_release_threshold))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "a pool mapped from an ipc_descriptor takes no max_size or "
                         "release_threshold; those are its owner's to set");
    CUMR_TRY(
        cumr_context_require(context, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "memory pools"));
    if (!options->ipc_enabled && !options->ipc_descriptor) return CUMR_OK;
    return cumr_context_require(context, CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES,
                                "sharing pools between processes");
}

static cumr_status create(cumr_context *context, const recipe *wanted, cumr_resource **mr) {
    static const unsigned access[] = {[POOL_DEVICE] = CUMR_DEVICE_ACCESSIBLE,
                                      [POOL_PINNED] = CUMR_DEVICE_ACCESSIBLE | CUMR_HOST_ACCESSIBLE,
                                      [POOL_MANAGED] = CUMR_DEVICE_ACCESSIBLE |
                                                       CUMR_HOST_ACCESSIBLE | CUMR_MANAGED};
    bool is_mapped = wanted->common.ipc_descriptor != NULL;
    const cumr_resource_ops *ops = is_mapped ? pool_mapped_ops : pool_ops;
    cumr_resource *made;
    CUMR_TRY(check_options(context, &wanted->common));
    CUMR_TRY(
        cumr_resource_new(sizeof(pool), &ops[wanted->kind], context, access[wanted->kind], &made));
    pool *self = (pool *)made;
    self->kind = wanted->kind;
    self->facts.is_mapped = is_mapped;
    made->location =
        (cumr_location){(cumr_location_type)wanted->location.type, wanted->location.id};
    made->is_ipc_enabled = is_mapped || wanted->common.ipc_enabled;
    cumr_status status = CUMR_IN_SCOPE(context, open_pool(self, wanted));
    made->is_open = status == CUMR_OK;
    if (status == CUMR_OK) *mr = made;
    else cumr_resource_release(made);
    return status;
}

cumr_status cumr_device_memory_resource_create(int device,
                                               const cumr_device_memory_options *options,
                                               cumr_resource **mr) {
    CUMR_REQUIRE_RESULT(mr);
    recipe wanted = {POOL_DEVICE, !options, .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    cumr_context *context;
    CUMR_TRY(cumr_read_struct("options", options, &wanted.common, sizeof wanted.common));
    CUMR_TRY(cumr_context_get(device, &context));
    return create(context, &wanted, mr);
}

/* Only a pool on a NUMA node can be shared, or made before CUDA 13. */
static cumr_status place_on_host(const cumr_context *context, const cumr_pinned_memory_options *own,
                                 recipe *wanted) {
    int node = own->numa_id;
    wanted->location = (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST, 0};
    if (wanted->is_borrowed) {
        CUMR_TRY(
            cumr_source_require_cuda_13("borrowing the pinned pool; give options for a new one"));
        return cumr_context_require(context, CUMR_ATTRIBUTE_HOST_POOLS, "pools of pinned memory");
    }
    CUMR_TRY(cumr_source_require_newer(context, CUMR_ATTRIBUTE_HOST_NUMA_POOLS,
                                       "pools of pinned memory"));
    bool is_given = own->has_numa_id || node;
    if (own->ipc_descriptor && is_given)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "a pool mapped from an ipc_descriptor takes no numa_id");
    if (own->ipc_descriptor) return CUMR_OK;
    if (!is_given) {
        CUMR_TRY(CUMR_DRIVER(device_get_attribute, &node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID,
                             context->device));
        if (node < 0) node = 0; /* a system without NUMA */
    }
    return cumr_location_convert((cumr_location){CUMR_LOCATION_HOST_NUMA, node}, "numa_id", false,
                                 &wanted->location);
}

cumr_status cumr_pinned_memory_resource_create(int device,
                                               const cumr_pinned_memory_options *options,
                                               cumr_resource **mr) {
    CUMR_REQUIRE_RESULT(mr);
    cumr_pinned_memory_options own;
    cumr_context *context;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    CUMR_TRY(cumr_context_get(device, &context));
    recipe wanted = {POOL_PINNED, !options,
                     .common = {.max_size = own.max_size,
                                .release_threshold = own.release_threshold,
                                .has_release_threshold = own.has_release_threshold,
                                .ipc_enabled = own.ipc_enabled,
                                .ipc_descriptor = own.ipc_descriptor,
                                .peers = own.peers,
                                .peer_count = own.peer_count}};
    CUMR_TRY(place_on_host(context, &own, &wanted));
    return create(context, &wanted, mr);
}

cumr_status cumr_managed_pool_create(cumr_context *context, CUmemLocation preferred,
                                     cumr_resource **mr) {
    CUMR_TRY(cumr_source_require_cuda_13("pools of managed memory"));
    return create(context, &(recipe){POOL_MANAGED, .location = preferred}, mr);
}

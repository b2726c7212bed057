/* Which other devices can reach a pool. */
#include "core/lifetime/front.h"
#include "resources/pages/pages.h"
#include "resources/pool/pool.h"

/* One device a call, so that a failure leaves no doubt of what changed. */
static cumr_status set_access(CUmemoryPool handle, int device, bool is_granted) {
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              is_granted ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                         : CU_MEM_ACCESS_FLAGS_PROT_NONE};
    return CUMR_DRIVER(pool_set_access, handle, &access, 1);
}

cumr_status pool_set_access(const pool *self, int device, bool is_granted) {
    return set_access(self->facts.handle, device, is_granted);
}

/* Moves the pool's peers towards wanted, as far as it gets. */
static cumr_status change(pool *self, uint64_t wanted) {
    while (self->peers != wanted) {
        int device = __builtin_ctzll(self->peers ^ wanted);
        CUMR_TRY(pool_set_access(self, device, wanted >> device & 1));
        self->peers ^= (uint64_t)1 << device;
    }
    return CUMR_OK;
}

static bool is_twin(const pool *self, const cumr_resource *mr) {
    const pool *other = (const pool *)mr;
    return cumr_pool_facts_of(mr) && other->imports && other->facts.handle == self->facts.handle;
}

static bool inherit_if_twin(cumr_resource *mr, void *user) {
    const pool *ending = user;
    pool *other = (pool *)mr;
    if (!is_twin(ending, mr)) return false;
    other->peers |= ending->peers;
    other->imports += ending->imports;
    return true;
}

/* Two resources that map one pool have the same handle, and the driver destroys none while it has
 * pointers. So the last of them revokes and destroys for all. */
bool pool_leave_to_twin(pool *self) {
    return self->facts.is_mapped && cumr_resource_visit(inherit_if_twin, self);
}

/* The next pool may get this one's handle, and would inherit them. */
cumr_status pool_revoke_peers(pool *self) {
    return change(self, 0);
}

static cumr_status ask(const pool *self, uint64_t *peers) {
    int count;
    CUMR_TRY(cumr_device_count(&count));
    for (int device = 0; device < count; device++) {
        CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
        if (device == self->base.context->ordinal) continue;
        if (self->kind != POOL_MANAGED)
            CUMR_TRY(CUMR_DRIVER(pool_get_access, &flags, self->facts.handle, &location));
        if (flags) *peers |= (uint64_t)1 << device;
    }
    return CUMR_OK;
}

cumr_status cumr_pool_read_peers(cumr_resource *mr, uint64_t *peers) {
    *peers = 0;
    CUMR_TRY(pool_check(mr));
    return CUMR_IN_SCOPE(mr->context, ask((pool *)mr, peers));
}

typedef struct {
    const pool *self;
    uint64_t devices;
} twin_search;

static bool add_device_if_twin(cumr_resource *mr, void *user) {
    twin_search *found = user;
    if (is_twin(found->self, mr) && mr->context != found->self->base.context)
        found->devices |= (uint64_t)1 << mr->context->ordinal;
    return false;
}

/* Twins share their access, and each one's own device must keep it. */
static uint64_t devices_of_twins(const pool *self) {
    twin_search found = {self, 0};
    if (self->facts.is_mapped) cumr_resource_visit(add_device_if_twin, &found);
    return found.devices;
}

static uint64_t peers_of_device(const pool *self) {
    return self->kind == POOL_DEVICE ? cumr_mapping_peers(self->base.context->ordinal) : 0;
}

static cumr_status prepare_for_peers(pool *self) {
    return self->facts.is_owned && !self->facts.is_mapped ? pool_track_frees(self) : CUMR_OK;
}

static cumr_status admit(pool *self, uint64_t peers) {
    if (peers) CUMR_TRY(prepare_for_peers(self));
    return change(self, self->peers | peers);
}

cumr_status pool_admit_device_peers(pool *self) {
    pthread_mutex_lock(&pool_sharing_lock);
    cumr_status status = admit(self, peers_of_device(self));
    self->has_device_peers = status == CUMR_OK;
    pthread_mutex_unlock(&pool_sharing_lock);
    return status;
}

typedef struct {
    const cumr_context *context;
    int peer;
    cumr_status status;
} admission;

/* Another resource with the same pool may have put the peer out, unknown to this one. */
static bool admit_until_failure(cumr_resource *mr, void *user) {
    admission *job = user;
    pool *self = (pool *)mr;
    if (mr->context != job->context || !cumr_pool_facts_of(mr) || !self->has_device_peers)
        return false;
    job->status = prepare_for_peers(self);
    if (job->status == CUMR_OK) job->status = pool_set_access(self, job->peer, true);
    if (job->status == CUMR_OK) self->peers |= (uint64_t)1 << job->peer;
    return job->status != CUMR_OK;
}

/* A graph's memory has the peers that this pool had at the capture. */
static cumr_status admit_to_current_pool(const cumr_context *context, int peer) {
    int has_pools;
    CUmemoryPool handle;
    CUMR_TRY(CUMR_DRIVER(device_get_attribute, &has_pools,
                         CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, context->device));
    if (!has_pools) return CUMR_OK;
    CUMR_TRY(CUMR_DRIVER(device_get_pool, &handle, context->device));
    return set_access(handle, peer, true);
}

cumr_status cumr_pools_add_peer(const cumr_context *context, int peer) {
    pthread_mutex_lock(&pool_sharing_lock);
    admission job = {context, peer, admit_to_current_pool(context, peer)};
    if (job.status == CUMR_OK) cumr_resource_visit(admit_until_failure, &job);
    pthread_mutex_unlock(&pool_sharing_lock);
    return job.status;
}

static cumr_status set_locked(pool *self, uint64_t wanted) {
    uint64_t before = 0;
    CUMR_TRY(ask(self, &before));
    wanted |= (before & devices_of_twins(self)) | peers_of_device(self);
    /* Another device's resource may have borrowed the same pool, and counts on its access. */
    if (self->kind == POOL_PINNED && !self->facts.is_owned && before & ~wanted)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "all devices share the borrowed pinned pool, so device %d cannot lose its "
                         "access; give options for a new pool",
                         __builtin_ctzll(before & ~wanted));
    if (wanted) CUMR_TRY(prepare_for_peers(self));
    self->peers = before;
    cumr_status status = change(self, wanted);
    return status == CUMR_OK ? CUMR_OK : CUMR_CLEAN_UP(status, change(self, before));
}

cumr_status cumr_pool_write_peers(cumr_resource *mr, const int *devices, size_t count) {
    pool *self = (pool *)mr;
    uint64_t wanted;
    CUMR_TRY(pool_check(mr));
    if (self->kind == POOL_MANAGED)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "managed memory has no peer access to set: every device can reach it");
    CUMR_TRY(cumr_source_peers(mr->context, devices, count, self->kind == POOL_DEVICE, &wanted));
    pthread_mutex_lock(&pool_sharing_lock);
    cumr_status status = CUMR_IN_SCOPE(mr->context, set_locked(self, wanted));
    pthread_mutex_unlock(&pool_sharing_lock);
    return status;
}

cumr_status cumr_pool_set_peers(cumr_resource *mr, const int *devices, size_t count) {
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    return cumr_resource_leave(&entry, cumr_pool_write_peers(entry.mr, devices, count));
}

cumr_status cumr_pool_is_accessible_by(cumr_resource *mr, int device, bool *is_accessible) {
    CUMR_REQUIRE_RESULT(is_accessible);
    CUMR_REQUIRE(mr);
    cumr_context *context;
    cumr_entry entry;
    uint64_t peers;
    CUMR_TRY(cumr_context_get(device, &context));
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    cumr_status status = cumr_pool_read_peers(entry.mr, &peers);
    *is_accessible = status == CUMR_OK && (context == entry.mr->context || peers >> device & 1);
    return cumr_resource_leave(&entry, status);
}

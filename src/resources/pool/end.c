/* Destroying a pool. If that is done before the host has seen its frees finish, the driver can
 * crash in a later wait, so they are waited for first. */
#include "resources/pool/pool.h"

#include "core/stream/captures.h"

static cumr_status wait_for_tracked_frees(pool *self) {
    CUstream frees = atomic_exchange(&self->frees, NULL);
    if (!frees) return CUMR_OK;
    return CUMR_CLEAN_UP(CUMR_DRIVER(stream_synchronize, frees),
                         cumr_driver_destroyed(CUMR_DRIVER(stream_destroy, frees), "a stream"));
}

static cumr_status wait_for_context(const cumr_context *context) {
    CUevent event;
    CUMR_TRY(CUMR_DRIVER(event_create, &event, CU_EVENT_DISABLE_TIMING));
    cumr_status status = CUMR_PUT_OFF;
    if (cumr_captures_exclude(context)) {
        status = cumr_context_record_event(context, event);
        cumr_captures_allow(context);
    }
    if (status == CUMR_OK) status = CUMR_DRIVER(event_synchronize, event);
    return CUMR_CLEAN_UP(status,
                         cumr_driver_destroyed(CUMR_DRIVER(event_destroy, event), "an event"));
}

/* A trim keeps the memory of a free until the host has waited for its stream, or that stream is
 * destroyed and done. */
static bool may_have_frees(const pool *self) {
    cuuint64_t reserved;
    return cumr_driver.pool_trim(self->facts.handle, 0) != CUDA_SUCCESS ||
           cumr_driver.pool_get_attribute(self->facts.handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                          &reserved) != CUDA_SUCCESS ||
           reserved;
}

static void wait_for_known_streams(const pool *self) {
    for (size_t i = 0; i < POOL_KNOWN_STREAMS; i++) {
        CUstream handle = self->freed_on[i];
        cumr_stream *own = cumr_is_token(handle) ? NULL : cumr_stream_retain_owned(handle, 0);
        cumr_order order = {handle, own, own ? own->context : self->base.context};
        cumr_captures_hold_off(order.context);
        if (handle && (own || cumr_is_token(handle))) cumr_order_sync(&order);
        cumr_captures_allow(order.context);
        cumr_stream_release(own);
    }
}

/* An event at each free would slow them all. So what is left on a host's stream takes the last
 * resort, after a moment for streams that were just destroyed. */
static cumr_status wait_for_other_frees(const pool *self) {
    enum { TRIES = 10, PAUSE_NS = 100000 };
    bool has_tracked_all = self->base.is_ipc_enabled && !self->base.has_lost_block;
    if (has_tracked_all || self->facts.is_mapped || !may_have_frees(self)) return CUMR_OK;
    wait_for_known_streams(self);
    for (int tries = 0; tries < TRIES; tries++) {
        if (!may_have_frees(self)) return CUMR_OK;
        cumr_sleep(PAUSE_NS);
    }
    CUMR_TRY(CUMR_IN_SCOPE(self->base.context, wait_for_context(self->base.context)));
    for (int device = 0; device < CUMR_MAX_DEVICES; device++) {
        const cumr_context *other = cumr_context_if_open(device);
        if (other && other != self->base.context && may_have_frees(self))
            CUMR_TRY(CUMR_IN_SCOPE(other, wait_for_context(other)));
    }
    return CUMR_OK;
}

static cumr_status destroy_locked(pool *self) {
    CUMR_TRY(pool_revoke_peers(self));
    for (; self->imports > 1; self->imports--)
        CUMR_TRY(CUMR_DRIVER(pool_destroy, self->facts.handle));
    return CUMR_DRIVER(pool_destroy, self->facts.handle);
}

static cumr_status destroy_in_scope(pool *self) {
    CUMR_TRY(wait_for_tracked_frees(self));
    CUMR_TRY(wait_for_other_frees(self));
    cumr_footprint_remove_pool(&self->counted);
    pthread_mutex_lock(&pool_sharing_lock);
    cumr_status status = pool_leave_to_twin(self) ? CUMR_OK : destroy_locked(self);
    pthread_mutex_unlock(&pool_sharing_lock);
    return status;
}

static void retry_end(cumr_deferred *deferred) {
    pool *self = CUMR_CONTAINER_OF(deferred, pool, deferred);
    pool_end(&self->base);
    cumr_resource_unwatch(&self->base);
}

void pool_end(cumr_resource *mr) {
    pool *self = (pool *)mr;
    if (!self->facts.is_owned) {
        cumr_footprint_remove_pool(&self->counted);
        return;
    }
    cumr_status status = CUMR_IN_SCOPE(mr->context, destroy_in_scope(self));
    if (status == CUMR_PUT_OFF) {
        cumr_resource_watch(mr);
        self->deferred.retry = retry_end;
        cumr_deferred_add(&self->deferred);
        return;
    }
    cumr_footprint_remove_pool(&self->counted);
    if (cumr_driver_destroyed(status, "a pool")) cumr_live_add(CUMR_LIVE_POOLS, -1);
}

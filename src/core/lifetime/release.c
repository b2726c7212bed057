#include "core/lifetime/release.h"

#include "core/base/reserve.h"
#include "core/device/footprint.h"
#include "core/lifetime/buffer.h"
#include "core/lifetime/pins.h"
#include "core/lifetime/unfreed.h"
#include "core/stream/deferred.h"

#include <cumr/sleep.h>

#include <inttypes.h>
#include <stdlib.h>

static inline void forget(cumr_block *block) {
    if (CUMR_UNLIKELY(block->users)) cumr_users_forget(&block->users);
    if (CUMR_UNLIKELY(block->is_unfreed)) cumr_unfreed_settle(block);
    if (block->is_counted) cumr_live_add(CUMR_LIVE_ALLOCATIONS, -1);
    cumr_order_drop(&block->order);
    cumr_block_delete(block);
}

static bool only_script_can_free(const cumr_resource *mr, const cumr_block *block) {
    return block->kind == CUMR_BLOCK_FOREIGN && !block->backing && !mr->ops->frees_foreign;
}

typedef struct {
    cumr_deferred deferred;
    cumr_resource *mr;
    cumr_block *block;
} deferred_free;

static void retry_free(cumr_deferred *deferred) {
    deferred_free *self = (deferred_free *)deferred;
    if (cumr_order_is_capturing(&self->block->order)) {
        cumr_deferred_add(deferred);
        return;
    }
    cumr_block_free_or_report(self->mr, self->block);
    cumr_resource_unref(self->mr);
    free(self);
}

static cumr_status put_off(cumr_resource *mr, cumr_block *block) {
    deferred_free *later = cumr_or_reserve(malloc(sizeof *later), sizeof *later);
    if (!later) return CUMR_NO_HOST_MEMORY();
    *later = (deferred_free){
        {.retry = retry_free, .host_stream = cumr_order_host_stream(&block->order)}, mr, block};
    cumr_resource_ref(mr);
    cumr_deferred_add(&later->deferred);
    return CUMR_OK;
}

/* A native block that could not be freed is kept, for later calls and the resource's end to try. */
CUMR_SLOW_PATH static cumr_status recover(cumr_resource *mr, cumr_block *block,
                                          cumr_status status) {
    if (cumr_driver_is_down) {
        forget(block);
        return CUMR_OK;
    }
    cumr_saved_error error;
    cumr_error_save(&error, status);
    cumr_order_outlive(&block->order);
    if (status == CUMR_PUT_OFF) {
        block->is_freed_by_script = false;
        cumr_error_save(&error, put_off(mr, block));
    }
    if (error.status == CUMR_OK) return CUMR_OK;
    if (block->kind == CUMR_BLOCK_NATIVE && !mr->is_ending) {
        cumr_block_set_state(block, CUMR_BLOCK_KEPT);
        block->release = NULL;
        if (!block->is_freed_by_script) cumr_unfreed_add(mr, block);
        cumr_ledger_add(&mr->ledger, block);
    } else {
        if (block->kind == CUMR_BLOCK_NATIVE) block->is_counted = false; /* it stays counted */
        forget(block);
    }
    return cumr_error_restore(&error);
}

static inline cumr_status free_memory(cumr_resource *mr, cumr_block *block) {
    cumr_status status = CUMR_OK;
    if (CUMR_UNLIKELY(block->users) && !mr->ops->record_stream)
        status = cumr_block_join_users(block);
    if (status == CUMR_OK) status = mr->ops->free(mr, block, &block->order);
    if (CUMR_UNLIKELY(status != CUMR_OK)) return recover(mr, block, status);
    forget(block);
    return CUMR_OK;
}

typedef struct {
    uintptr_t ptr;
    cumr_block *taken;
} search;

static bool take_if_kept(cumr_resource *mr, void *user) {
    search *wanted = user;
    cumr_shard *shard = cumr_ledger_lock(&mr->ledger, wanted->ptr);
    cumr_block *block = cumr_shard_find(shard, wanted->ptr);
    bool found = block && block->kind == CUMR_BLOCK_NATIVE;
    if (found && cumr_block_state_of(block) == CUMR_BLOCK_KEPT && mr->ops->frees_foreign &&
        !(block->was_pinned && cumr_slab_is_pinned(block))) {
        cumr_block_leave_release(block);
        cumr_shard_unlink(shard, block);
        wanted->taken = block;
        mr->has_lost_block = true;
    }
    cumr_shard_unlock(shard);
    return found;
}

/* A pool can free any pool's pointer, so it makes sure that no other resource will do so too. */
static cumr_status check_foreign(const cumr_resource *mr, const cumr_block *block) {
    search wanted = {block->ptr, NULL};
    const char *cause = NULL;
    if (!mr->ops->frees_foreign) cause = "never allocated it and cannot free it";
    else if (cumr_resource_visit(take_if_kept, &wanted) && !wanted.taken)
        cause = "cannot free it, because another resource still has it";
    if (wanted.taken) forget(wanted.taken);
    if (!cause) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "foreign pointer 0x%" PRIxPTR " (%zu bytes): %s %s",
                     block->ptr, block->size, mr->ops->name, cause);
}

CUMR_SLOW_PATH static bool is_asleep(const cumr_resource *mr, const cumr_block *block) {
    if (block->kind != CUMR_BLOCK_NATIVE) return cumr_buffer_is_asleep(block->backing);
    return mr->ops->is_asleep && mr->ops->is_asleep(mr, block);
}

static inline cumr_request release_of(const cumr_resource *mr, const cumr_block *block,
                                      const cumr_order *order) {
    bool may_be_asleep =
        mr->context &&
        atomic_load_explicit(&cumr_sleeping_bytes[mr->context->ordinal], memory_order_relaxed);
    return (cumr_request){.ptr = block->ptr,
                          .size = cumr_block_requested(block),
                          .tag = block->tag,
                          .is_asleep = CUMR_UNLIKELY(may_be_asleep) && is_asleep(mr, block),
                          .order = order,
                          .page_bytes = cumr_block_page_bytes(block)};
}

cumr_status cumr_block_drop_backing(cumr_resource *mr, cumr_block *block) {
    if (!block->metered) return cumr_buffer_drop(block->backing, &block->order, true);
    cumr_request request = release_of(mr, block, &block->order);
    cumr_tell_releasing(mr, mr->upstream, &request);
    return cumr_tell_outcome(mr, mr->upstream, &request,
                             cumr_buffer_drop(block->backing, &block->order, true));
}

/* A base that is asked to free the whole of another's block cannot, while that has an owner. */
CUMR_SLOW_PATH static cumr_status free_part(cumr_resource *mr, cumr_block *block) {
    const cumr_buffer *slab = block->backing;
    bool is_refused =
        block->size == slab->size && (slab->tie == CUMR_TIE_PIN || slab->references > 1);
    cumr_status status = is_refused ? check_foreign(mr, block) : CUMR_OK;
    if (status == CUMR_OK) return cumr_block_drop_backing(mr, block);
    return CUMR_CLEAN_UP(status, cumr_report_release(cumr_block_drop_backing(mr, block)));
}

CUMR_NOT_INLINE static cumr_status free_other(cumr_resource *mr, cumr_block *block) {
    cumr_status status;
    if (block->backing) {
        status = block->is_part ? free_part(mr, block) : cumr_block_drop_backing(mr, block);
    } else {
        status = check_foreign(mr, block);
        if (status == CUMR_OK) return free_memory(mr, block);
    }
    forget(block);
    return status;
}

/* Consumes a block that is in no ledger, on the stream in its order. */
static inline cumr_status free_block(cumr_resource *mr, cumr_block *block) {
    CUMR_ASSERT(!block->held || cumr_block_state_of(block) == CUMR_BLOCK_OUT);
    if (CUMR_UNLIKELY(block->was_pinned) && cumr_slab_free_later(block)) return CUMR_OK;
    return block->kind == CUMR_BLOCK_NATIVE ? free_memory(mr, block) : free_other(mr, block);
}

cumr_status cumr_block_free(cumr_resource *mr, cumr_block *block) {
    block->is_freed_by_script = false;
    return free_block(mr, block);
}

void cumr_block_free_or_report(cumr_resource *mr, cumr_block *block) {
    cumr_report_release(cumr_block_free(mr, block));
}

static inline void set_order(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    if (!order) return;
    cumr_order bound = cumr_order_within(order, mr->context);
    cumr_order_assign(&block->order, &bound);
}

static inline cumr_status hand_over(cumr_resource *mr, cumr_hooks *hooks, cumr_block *block) {
    CUMR_ASSERT_NO_LOCK();
    return hooks ? hooks->functions->deallocate(hooks, block) : free_block(mr, block);
}

cumr_status cumr_release_through(cumr_resource *top, cumr_resource *mr, cumr_shard *shard,
                                 cumr_block *block, const cumr_order *order) {
    CUMR_ASSERT(cumr_block_state_of(block) == CUMR_BLOCK_OUT);
    cumr_hooks *hooks = block->kind == CUMR_BLOCK_ROUTED
                            ? NULL
                            : cumr_resource_hooks_for(mr, CUMR_OVERRIDES_DEALLOCATE);
    cumr_holds *held = block->held;
    block->held = NULL;
    cumr_block_set_state(block, CUMR_BLOCK_CLAIMED);
    if (!hooks) cumr_shard_unlink(shard, block);
    cumr_shard_unlock(shard);
    set_order(mr, block, order);
    cumr_deferred_poll(&block->order);
    if (top == mr) return hand_over(mr, hooks, block);
    cumr_order own = cumr_order_copy(&block->order); /* it has to outlast the block */
    cumr_request request = release_of(mr, block, &own);
    request.held = held;
    cumr_tell_releasing(top, mr, &request);
    cumr_status status = cumr_tell_outcome(top, mr, &request, hand_over(mr, hooks, block));
    cumr_order_drop(&own);
    return status;
}

cumr_status cumr_release_block(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    return cumr_release_through(mr, mr, cumr_ledger_lock(&mr->ledger, block->ptr), block, order);
}

static void unlink_block(cumr_resource *mr, cumr_block *block) {
    cumr_shard *shard = cumr_ledger_lock(&mr->ledger, block->ptr);
    cumr_shard_unlink(shard, block);
    cumr_shard_unlock(shard);
}

/* For a foreign block that is in no ledger: nothing is freed, and what it stands on is let go. */
static cumr_status let_go(cumr_resource *mr, cumr_block *block) {
    cumr_status status = block->backing ? cumr_block_drop_backing(mr, block) : CUMR_OK;
    forget(block);
    return status;
}

cumr_status cumr_release_alone(cumr_resource *mr, cumr_block *block) {
    CUMR_ASSERT(cumr_block_state_of(block) == CUMR_BLOCK_CLAIMED);
    unlink_block(mr, block);
    if (block->is_part) return let_go(mr, block);
    if (!only_script_can_free(mr, block)) return free_block(mr, block);
    cumr_report(CUMR_ERROR_STATE_CLOSED,
                "leaked %zu bytes at 0x%" PRIxPTR ": only the script knew how to free them",
                block->size, block->ptr);
    forget(block);
    return CUMR_OK;
}

static void set_kept(cumr_block *block, cumr_release *release) {
    block->release = release;
    cumr_block_set_state(block, CUMR_BLOCK_KEPT);
}

void cumr_block_keep(cumr_resource *mr, cumr_block *block) {
    CUMR_ASSERT(cumr_block_state_of(block) != CUMR_BLOCK_KEPT);
    if (block->users) cumr_block_join_users(block); /* the script may reuse it on its stream */
    cumr_order_outlive(&block->order);
    if (only_script_can_free(mr, block)) {
        unlink_block(mr, block);
        forget(block);
    } else if (block->is_part) {
        unlink_block(mr, block);
        cumr_report_release(let_go(mr, block));
    } else {
        set_kept(block, NULL);
    }
}

void cumr_release_begin(cumr_release *release, cumr_resource *mr, cumr_block *block) {
    CUMR_ASSERT(cumr_block_state_of(block) == CUMR_BLOCK_CLAIMED);
    *release = (cumr_release){mr, block, block->ptr};
    set_kept(block, release);
}

/* The script has taken charge of a foreign pointer, so only its owner is let go. */
static cumr_status forget_foreign(cumr_resource *mr, cumr_block *block) {
    unlink_block(mr, block);
    if (block->users) cumr_block_join_users(block);
    cumr_order_outlive(&block->order);
    return let_go(mr, block);
}

/* A script that has not caught its base's failure will not try again itself. */
CUMR_SLOW_PATH static void take_over_failed_free(cumr_resource *mr, uintptr_t ptr) {
    cumr_shard *shard = cumr_ledger_lock(&mr->ledger, ptr);
    for (cumr_block *block = *cumr_shard_bucket(shard, ptr); block; block = block->next)
        if (block->ptr == ptr && cumr_block_state_of(block) == CUMR_BLOCK_KEPT &&
            block->is_freed_by_script)
            cumr_unfreed_add(mr, block);
    cumr_shard_unlock(shard);
}

void cumr_release_end(cumr_release *release, bool give_up) {
    cumr_resource *mr = release->mr;
    if (!cumr_release_has_block(release)) {
        if (CUMR_UNLIKELY(give_up)) take_over_failed_free(mr, release->ptr);
        return;
    }
    cumr_shard *shard = cumr_ledger_lock(&mr->ledger, release->ptr);
    cumr_block *block = release->block;
    if (block) cumr_block_set_state(block, CUMR_BLOCK_CLAIMED);
    cumr_shard_unlock(shard);
    if (!block) return;
    cumr_status status = CUMR_OK;
    if (give_up) status = cumr_release_alone(mr, block);
    else if (block->kind == CUMR_BLOCK_FOREIGN) status = forget_foreign(mr, block);
    else block->was_released = true, cumr_block_keep(mr, block);
    cumr_report_release(status);
}

CUMR_WARM_PATH cumr_status cumr_release_kept(cumr_resource *mr, uintptr_t ptr, size_t size,
                                             const cumr_order *order) {
    if (cumr_is_forked || (!ptr && !size)) return CUMR_OK;
    cumr_shard *shard = cumr_ledger_lock(&mr->ledger, ptr);
    cumr_block *block = cumr_resource_find(mr, shard, ptr, size);
    const char *cause = NULL;
    if (!block) cause = "is not a block of this resource (double free?)";
    else if (cumr_block_state_of(block) == CUMR_BLOCK_OUT)
        cause = "is still in use; close or detach its Buffer";
    else if (cumr_block_state_of(block) == CUMR_BLOCK_CLAIMED) cause = "is already being released";
    else if (size > block->capacity) cause = "is a smaller block than the size given";
    if (!cause) {
        cumr_block_leave_release(block);
        cumr_shard_unlink(shard, block);
    }
    cumr_shard_unlock(shard);
    if (cause) return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "ptr 0x%" PRIxPTR " %s", ptr, cause);
    /* A bare handle is good only in its own release, so the same handle is the same stream. */
    if (!order || !cumr_order_is_bare(&block->order) || order->handle != block->order.handle)
        set_order(mr, block, order);
    block->is_freed_by_script = true;
    return free_block(mr, block);
}

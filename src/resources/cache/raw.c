/* The warm path for C callers: a block's header stands in for its ledger entry, so a call takes one
 * lookup and one lock. Whatever is out of the ordinary is left to the general path. */
#include "resources/cache/cache.h"

#include <stdlib.h>

static inline bool is_known_not_to_capture(CUstream handle) {
    CUstreamCaptureStatus state;
    return cumr_driver.stream_is_capturing(handle, &state) == CUDA_SUCCESS &&
           state == CU_STREAM_CAPTURE_STATUS_NONE;
}

CUMR_NOT_INLINE static bool identify_per_thread(const cumr_order *order, cache_caller *caller) {
    cumr_scope scope;
    caller->handle = cumr_unbind_token(order->handle);
    if (caller->handle != CU_STREAM_PER_THREAD ||
        cumr_scope_enter(&scope, order->context) != CUMR_OK)
        return false;
    bool is_plain = is_known_not_to_capture(caller->handle);
    cumr_scope_leave(&scope, CUMR_OK);
    return is_plain;
}

/* The legacy stream cannot capture, so it takes no question to the driver. */
bool cache_identify_quickly(const cumr_order *order, cache_caller *caller) {
    *caller = (cache_caller){.handle = order->handle, .context = order->context};
    if (CUMR_UNLIKELY(atomic_load_explicit(&cumr_driver_is_down, memory_order_relaxed)))
        return false;
    if (cumr_is_token(order->handle)) {
        caller->id = cumr_token_id(order->context, order->handle);
        return cumr_is_legacy(order->handle) || identify_per_thread(order, caller);
    }
    if (order->stream && cumr_stream_has_lapsed(order->stream)) return false;
    if (!is_known_not_to_capture(order->handle)) return false;
    if (order->stream && order->stream->kind == CUMR_STREAM_OWNED) {
        caller->id = order->stream->id;
        return true;
    }
    unsigned long long id;
    if (cumr_driver.stream_get_id(order->handle, &id) != CUDA_SUCCESS) return false;
    caller->id = id;
    return true;
}

CUMR_WARM_PATH bool cache_allocate_raw(cumr_resource *mr, cumr_raw *raw, const cumr_order *order) {
    cache_caller caller;
    return cache_identify_quickly(order, &caller) &&
           cache_allocate((cache *)mr, raw->size, &caller, &(cache_raw){raw->held, order, raw->tag},
                          &raw->ptr) == CUMR_OK;
}

/* Returns the header of a raw pointer, with its owner locked; or NULL. A chunk can change owners
 * while its blocks are out. */
static inline cache_unit *lock_small(cache *self, uintptr_t ptr, cache_stream **owner) {
    cache_chunk *chunk = cache_chunk_of(self, ptr);
    bool has_moved;
    do {
        *owner = atomic_load_explicit(&chunk->owner, memory_order_acquire);
        if (!*owner || ptr % CACHE_UNIT) return NULL;
        cache_unit *block = cache_header_of(self, ptr);
        __builtin_prefetch(block);
        cumr_lock_acquire(&(*owner)->lock);
        has_moved = atomic_load_explicit(&chunk->owner, memory_order_relaxed) != *owner;
        if (!has_moved && block->state == CACHE_TAKEN && block->held) return block;
        cumr_lock_release(&(*owner)->lock);
    } while (CUMR_UNLIKELY(has_moved));
    return NULL;
}

static inline cumr_order order_of_small(const cache_stream *owner, const cache_unit *block) {
    cumr_order order = owner->order;
    if (!block->owns_stream) order.stream = NULL;
    return order;
}

/* Returns the header of a raw pointer, which is then no ledger entry any more; or NULL. */
static inline cache_span *claim_large(cache *self, uintptr_t ptr) {
    cache_slots *slots = cache_slots_of(self, ptr);
    uintptr_t expected = ptr;
    if (atomic_compare_exchange_strong(&slots->only.raw, &expected, 0)) return slots->only.span;
    cache_slot *slot = cache_unit_slot(slots, ptr);
    return slot && atomic_compare_exchange_strong(&slot->raw, &ptr, 0) ? slot->span : NULL;
}

/* The stream's id is not asked for. Should the handle belong to a new stream by now, the arena is a
 * dead stream's whose frees have no marks, and its room goes to nobody before an event for the
 * whole context. */
static inline bool is_same_stream(const cumr_order *own, const CUstream *given) {
    if (cumr_is_legacy(own->handle)) return !given || cumr_is_legacy(*given);
    if (given && cumr_bind_token(*given) != own->handle) return false;
    cache_caller caller;
    if (cumr_is_token(own->handle)) return identify_per_thread(own, &caller);
    return is_known_not_to_capture(own->handle);
}

static inline bool release_small(cache *self, cumr_raw *raw, const CUstream *stream) {
    uintptr_t ptr = raw->ptr;
    cache_stream *owner;
    const cache_unit *block = lock_small(self, ptr, &owner);
    if (!block) return false;
    cumr_order order = order_of_small(owner, block);
    bool is_plain = block->held == raw->held && !owner->timeline.is_wanted &&
                    !atomic_load_explicit(&owner->marked_frees, memory_order_relaxed) &&
                    (!stream || order.context == self->base.context) &&
                    is_same_stream(&order, stream);
    raw->size = cache_unit_requested(block);
    raw->tag = block->tag;
    if (is_plain) cache_free_small(self, owner, ptr);
    cumr_lock_release(&owner->lock);
    if (is_plain) cumr_order_drop(&order);
    return is_plain;
}

CUMR_WARM_PATH CUMR_NOT_INLINE static bool release_large(cache *self, cumr_raw *raw,
                                                         const CUstream *stream) {
    uintptr_t ptr = raw->ptr;
    const cache_span *span = claim_large(self, ptr);
    if (!span) return false;
    cumr_order own = span->order;
    raw->size = span->requested;
    raw->tag = span->tag;
    cumr_order order = stream ? cumr_order_of_handle(*stream, self->base.context) : own;
    cache_caller caller;
    bool is_freed = span->held == raw->held && cache_identify_quickly(&order, &caller) &&
                    cache_free_large(self, ptr, &caller) == CUMR_OK;
    if (is_freed) cumr_order_drop(&own);
    else cache_block_slot(self, ptr)->raw = ptr;
    return is_freed;
}

CUMR_WARM_PATH bool cache_release_raw(cumr_resource *mr, cumr_raw *raw, const CUstream *stream) {
    uintptr_t ptr = raw->ptr;
    cache *self = (cache *)mr;
    if (CUMR_UNLIKELY(atomic_load_explicit(&cumr_driver_is_down, memory_order_relaxed)))
        return false;
    if (cache_range_has(&self->small, ptr)) return release_small(self, raw, stream);
    return cache_range_has(&self->large, ptr) && release_large(self, raw, stream);
}

static void fill_in(cumr_block *block, cumr_raw raw, cumr_order order) {
    *block = (cumr_block){.ptr = raw.ptr,
                          .held = raw.held,
                          .is_counted = true,
                          .tag = raw.tag,
                          .size = raw.size,
                          .order = order,
                          .capacity = raw.size};
}

cumr_status cache_surrender_raw(cumr_resource *mr, uintptr_t ptr, cumr_block *block) {
    cache *self = (cache *)mr;
    cache_stream *owner;
    cache_unit *unit = cache_range_has(&self->small, ptr) ? lock_small(self, ptr, &owner) : NULL;
    if (unit) {
        cache_origin origin = unit->has_origin
                                  ? *unit->origin
                                  : (cache_origin){unit->held, order_of_small(owner, unit)};
        fill_in(block, (cumr_raw){ptr, cache_unit_requested(unit), origin.held, unit->tag},
                origin.order);
        if (unit->has_origin) free(unit->origin);
        unit->has_origin = false;
        unit->held = NULL;
        cumr_lock_release(&owner->lock);
    }
    cache_span *span = cache_range_has(&self->large, ptr) ? claim_large(self, ptr) : NULL;
    if (span) fill_in(block, (cumr_raw){ptr, span->requested, span->held, span->tag}, span->order);
    return CUMR_OK;
}

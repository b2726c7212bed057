/* The warm path for C callers: a block's header stands in for its ledger entry, so a call takes one
 * lookup and one lock. Whatever is out of the ordinary is left to the general path. */
#include "resources/cache/cache.h"

#include <stdlib.h>

/* For an order that is plain. */
static inline bool identify_plain(const cumr_order *order, cache_caller *caller) {
    *caller = (cache_caller){.handle = order->handle, .context = order->context};
    unsigned long long id;
    if (cumr_is_token(order->handle)) {
        id = cumr_token_id(order->context, order->handle);
        caller->handle = cumr_unbind_token(order->handle);
    } else if (order->stream && order->stream->kind == CUMR_STREAM_OWNED) {
        id = order->stream->id;
    } else if (cumr_driver.stream_get_id(order->handle, &id) != CUDA_SUCCESS) {
        return false;
    }
    caller->id = id;
    return true;
}

bool cache_identify_quickly(const cumr_order *order, cache_caller *caller) {
    return cumr_order_is_plain(order) && identify_plain(order, caller);
}

CUMR_WARM_PATH bool cache_allocate_raw(cumr_resource *mr, cumr_request *request) {
    cache_caller caller;
    return !CUMR_UNLIKELY(cumr_sleep_cohort_of(request->tag)) &&
           !cumr_request_may_capture(request) && identify_plain(request->order, &caller) &&
           cache_allocate((cache *)mr, request->size, &caller, request, &request->ptr) == CUMR_OK;
}

/* Returns the header of a raw pointer, with its owner locked; or NULL. A superblock can change
 * owners while its blocks are out. */
static inline cache_unit *lock_small(cache *self, uintptr_t ptr, cache_stream **owner) {
    cache_superblock *superblock = cache_superblock_of(self, ptr);
    bool has_moved;
    do {
        *owner = atomic_load_explicit(&superblock->owner, memory_order_acquire);
        if (!*owner || ptr % CACHE_UNIT) return NULL;
        cache_unit *block = cache_header_of(self, ptr);
        __builtin_prefetch(block);
        cumr_lock_acquire(&(*owner)->lock);
        has_moved = atomic_load_explicit(&superblock->owner, memory_order_relaxed) != *owner;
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
    cache_starts *starts = cache_starts_of(self, ptr);
    uintptr_t expected = ptr;
    if (atomic_compare_exchange_strong(&starts->only.raw, &expected, 0)) return starts->only.span;
    cache_start *entry = cache_unit_start(starts, ptr);
    return entry && atomic_compare_exchange_strong(&entry->raw, &ptr, 0) ? entry->span : NULL;
}

/* The stream's id is not asked for. Should the handle belong to a new stream by now, the arena is a
 * dead stream's whose frees have no marks, and its room goes to nobody before an event for the
 * whole context. */
static inline bool is_same_stream(const cumr_order *own, const cumr_request *raw,
                                  const CUstream *given) {
    if (cumr_is_legacy(own->handle)) return !given || cumr_is_legacy(*given);
    if (given && cumr_bind_token(*given) != own->handle) return false;
    if (cumr_is_token(own->handle)) return cumr_per_thread_is_plain(own);
    return (raw->order && raw->capture == CUMR_CAPTURE_NONE) || cumr_handle_is_plain(own->handle);
}

static inline bool release_small(cache *self, cumr_request *raw, const CUstream *stream) {
    uintptr_t ptr = raw->ptr;
    cache_stream *owner;
    const cache_unit *block = lock_small(self, ptr, &owner);
    if (!block) return false;
    cumr_order order = order_of_small(owner, block);
    bool is_plain = block->held == raw->held && !owner->timeline.is_wanted &&
                    !atomic_load_explicit(&owner->marked_frees, memory_order_relaxed) &&
                    (!stream || order.context == self->base.context) &&
                    is_same_stream(&order, raw, stream);
    raw->size = cache_unit_requested(block);
    raw->tag = block->tag;
    if (is_plain) cache_free_small(self, owner, ptr);
    cumr_lock_release(&owner->lock);
    if (is_plain) cumr_order_drop(&order);
    return is_plain;
}

CUMR_WARM_PATH CUMR_NOT_INLINE static bool release_large(cache *self, cumr_request *raw,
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
    else cache_block_start(self, ptr)->raw = ptr;
    return is_freed;
}

CUMR_WARM_PATH bool cache_release_raw(cumr_resource *mr, cumr_request *raw,
                                      const CUstream *stream) {
    uintptr_t ptr = raw->ptr;
    cache *self = (cache *)mr;
    if (CUMR_UNLIKELY(atomic_load_explicit(&cumr_driver_is_down, memory_order_relaxed)))
        return false;
    if (cache_range_has(&self->small, ptr)) return release_small(self, raw, stream);
    return cache_range_has(&self->large, ptr) && release_large(self, raw, stream);
}

CUMR_WARM_PATH bool cache_disown_raw(cumr_resource *mr, cumr_request *raw, cumr_holds *heir,
                                     cumr_order *order) {
    cache *self = (cache *)mr;
    uintptr_t ptr = raw->ptr;
    cache_stream *owner = NULL;
    cache_unit *unit = cache_range_has(&self->small, ptr) ? lock_small(self, ptr, &owner) : NULL;
    cache_span *span = cache_range_has(&self->large, ptr) ? claim_large(self, ptr) : NULL;
    if (!unit && !span) return false;
    cumr_holds **held = unit ? &unit->held : &span->held;
    bool is_callers = *held == raw->held;
    if (is_callers) *held = heir;
    raw->size = unit ? cache_unit_requested(unit) : span->requested;
    raw->tag = unit ? unit->tag : span->tag;
    *order = unit ? order_of_small(owner, unit) : span->order;
    if (unit) cumr_lock_release(&owner->lock);
    else cache_block_start(self, ptr)->raw = ptr;
    return is_callers;
}

bool cache_surrender_raw(cumr_resource *mr, uintptr_t ptr, cumr_block *block) {
    cache *self = (cache *)mr;
    cache_stream *owner;
    cache_unit *unit = cache_range_has(&self->small, ptr) ? lock_small(self, ptr, &owner) : NULL;
    const cache_span *span = cache_range_has(&self->large, ptr) ? claim_large(self, ptr) : NULL;
    if (!unit && !span) return false;
    cache_origin origin = !unit ? (cache_origin){span->held, span->order}
                          : unit->has_origin
                              ? *unit->origin
                              : (cache_origin){unit->held, order_of_small(owner, unit)};
    size_t size = unit ? cache_unit_requested(unit) : span->requested;
    *block = (cumr_block){.ptr = ptr,
                          .held = origin.held,
                          .is_counted = true,
                          .tag = unit ? unit->tag : span->tag,
                          .size = size,
                          .order = origin.order,
                          .capacity = size};
    if (!unit) return true;
    if (unit->has_origin) free(unit->origin);
    unit->has_origin = false;
    unit->held = NULL;
    cumr_lock_release(&owner->lock);
    return true;
}

CUMR_WARM_PATH cumr_holds *cache_holder_of_raw(cumr_resource *mr, uintptr_t ptr) {
    cache *self = (cache *)mr;
    cache_stream *owner;
    const cache_unit *unit =
        cache_range_has(&self->small, ptr) ? lock_small(self, ptr, &owner) : NULL;
    const cache_span *span = cache_range_has(&self->large, ptr) ? claim_large(self, ptr) : NULL;
    if (!unit && !span) return NULL;
    cumr_holds *held = !unit ? span->held : unit->has_origin ? unit->origin->held : unit->held;
    if (unit) cumr_lock_release(&owner->lock);
    else cache_block_start(self, ptr)->raw = ptr;
    return held;
}

/* The cache's lock keeps a superblock with its owner, and that one's lock keeps the headers. */
uintptr_t cache_find_raw(cumr_resource *mr, uintptr_t address) {
    cache *self = (cache *)mr;
    bool is_small = cache_range_has(&self->small, address);
    if (!is_small && !cache_range_has(&self->large, address)) return 0;
    uintptr_t start = 0;
    cache_lock(self);
    cache_stream *owner = is_small ? cache_superblock_of(self, address)->owner : NULL;
    if (owner) {
        cumr_lock_acquire(&owner->lock);
        start = address - (address - self->small.start) % CACHE_SUPERBLOCK;
        for (size_t size;
             (size = (size_t)cache_header_of(self, start)->units * CACHE_UNIT) <= address - start;)
            start += size;
        cumr_lock_release(&owner->lock);
    } else if (!is_small) {
        const cache_span *span = self->large.heap.tail;
        while (span->start > address) span = span->previous;
        start = span->start;
    }
    cache_unlock(self);
    return start;
}

/* Finding a span and memory for it, with more and more effort. */
#include "resources/cache/cache.h"

#include "core/device/charges.h"

typedef struct {
    cache *cache;
    cache_range *range;
    size_t size;
    const cache_caller *caller;
    cache_span *taken;
} request;

static cumr_status take_at(request *wanted, cache_span *span, uintptr_t start, bool may_move) {
    cache_range *range = wanted->range;
    if (!span) return CUMR_ERROR_OUT_OF_MEMORY;
    cumr_status status =
        cache_populate(wanted->cache, range, &span, start, start + wanted->size, may_move);
    if (status == CUMR_OK && !cache_heap_prepare(&range->heap)) status = CUMR_NO_HOST_MEMORY();
    if (status == CUMR_OK) wanted->taken = cache_heap_take(&range->heap, span, start, wanted->size);
    cache_finish_moves(wanted->cache);
    return status;
}

static cumr_status take_best_fit(request *wanted, bool may_move) {
    cache_span *span = cache_heap_find(&wanted->range->heap, wanted->size);
    return take_at(wanted, span, span ? span->start : 0, may_move);
}

/* A page that a block only touches cannot be moved, so where a block goes decides how many more it
 * needs. */
static cumr_status take_fewest_pages(request *wanted) {
    const cache_range *range = wanted->range;
    cache_span *best = NULL;
    uintptr_t best_start = 0;
    size_t fewest = SIZE_MAX;
    for (cache_span *span = range->heap.tail; span; span = span->previous) {
        if (!span->is_free || span->size < wanted->size) continue;
        const uintptr_t ends[] = {span->start, cache_span_end(span) - wanted->size};
        for (size_t i = 0; i < sizeof ends / sizeof *ends; i++) {
            size_t pages = cache_whole_pages_touched(range, span, ends[i], ends[i] + wanted->size);
            if (pages >= fewest) continue;
            fewest = pages;
            best = span;
            best_start = ends[i];
        }
    }
    return take_at(wanted, best, best_start, true);
}

/* A graph runs whenever it is launched and cannot wait for work outside it, so it gets only memory
 * that nobody is using. */
static cumr_status take_unused(request *wanted) {
    cache_heap *heap = &wanted->range->heap;
    for (cache_span *span = cache_heap_find(heap, wanted->size); span;
         span = cache_heap_find_next(heap, span)) {
        uintptr_t start = span->start;
        for (const cache_piece *piece = span->pieces; piece && piece->start < start + wanted->size;
             piece = piece->next)
            if (!cache_mark_is_done(&piece->mark)) start = piece->end;
        if (cache_span_end(span) - start >= wanted->size)
            return take_at(wanted, span, start, false);
    }
    return CUMR_ERROR_OUT_OF_MEMORY;
}

/* Other threads go on meanwhile: one of them may be what a stream is waiting for. */
cumr_status cache_wait_on_host(cache *self) {
    cumr_status status = CUMR_OK;
    for (cache_stream *stream = self->streams; stream && status == CUMR_OK; stream = stream->next) {
        cache_mark last = cache_mark_last(stream);
        cache_unlock(self);
        status = cache_mark_sync(&last);
        cache_lock(self);
    }
    cache_pending_poll(self);
    return status;
}

/* Pages of another size cannot be moved, and a graph cannot wait for those that could. They go back
 * to the device, for which the host may have to wait. */
static cumr_status give_back(cache *self, cache_range *range, bool may_wait) {
    bool is_unfinished = false;
    CUMR_TRY(cache_release_pages(self, range, 0, &is_unfinished));
    if (!is_unfinished || !may_wait) return CUMR_OK;
    CUMR_TRY(cache_wait_on_host(self));
    return cache_release_pages(self, range, 0, &is_unfinished);
}

static cumr_status reclaim_for_graph(request *wanted) {
    cache *self = wanted->cache;
    cache_collect_all(self, NULL, false);
    bool may_wait = cache_must_not_grow(self, wanted->size);
    if (may_wait && cache_pending_will_advance(self)) CUMR_TRY(cache_wait_on_host(self));
    cumr_status status = take_unused(wanted);
    if (status != CUMR_ERROR_OUT_OF_MEMORY) return status;
    CUMR_TRY(give_back(self, &self->large, may_wait));
    CUMR_TRY(give_back(self, &self->small, may_wait));
    return take_unused(wanted);
}

static cumr_status take_from_others(request *wanted, bool last_resort) {
    cache_collect_all(wanted->cache, wanted->caller, last_resort);
    CUMR_TRY(cache_pending_force(wanted->cache, wanted->caller));
    cumr_status status = take_best_fit(wanted, true);
    return status == CUMR_ERROR_OUT_OF_MEMORY ? take_fewest_pages(wanted) : status;
}

/* What the cache has reserved stays its own under a limit that was set below it. */
static bool is_hopeless(const request *wanted) {
    const cache *self = wanted->cache;
    size_t needed = self->large_span_bytes + wanted->size;
    return needed > self->capacity || (needed > self->reserved_bytes &&
                                       needed > cumr_footprint_limit(self->base.context->ordinal));
}

static cumr_status reclaim(request *wanted) {
    cache *self = wanted->cache;
    CUMR_TRY(cache_go_multi_stream(self, wanted->caller));
    cumr_status status = take_best_fit(wanted, true);
    if (status == CUMR_ERROR_OUT_OF_MEMORY) status = take_from_others(wanted, false);
    if (status != CUMR_ERROR_OUT_OF_MEMORY || is_hopeless(wanted)) return status;
    bool may_wait = cache_must_not_grow(self, wanted->size);
    if (may_wait && self->pending_bytes) status = take_from_others(wanted, true);
    if (status != CUMR_ERROR_OUT_OF_MEMORY) return status;
    /* No stream can be made to wait for a small block, as an arena has no pieces; nor for the old
     * addresses of moved pages, which matter once the range is used up. */
    if (may_wait && (cache_pending_has(self, CACHE_SMALL_BLOCKS) ||
                     (!cache_heap_find(&wanted->range->heap, wanted->size) &&
                      cache_pending_has(self, CACHE_OLD_ADDRESS)))) {
        CUMR_TRY(cache_wait_on_host(self));
        status = take_from_others(wanted, true);
    }
    if (status != CUMR_ERROR_OUT_OF_MEMORY || self->large.page_size == self->small.page_size)
        return status;
    CUMR_TRY(
        give_back(self, wanted->range == &self->large ? &self->small : &self->large, may_wait));
    return take_fewest_pages(wanted);
}

cumr_status cache_take(cache *self, cache_range *range, size_t size, const cache_caller *caller,
                       bool may_reclaim, cache_span **span) {
    CUMR_ASSERT(self->lock.taken && size % CACHE_UNIT == 0);
    request wanted = {self, range, size, caller, NULL};
    const cache_span *fit = cache_heap_find(&range->heap, size);
    if (self->pending_bytes >= size &&
        !(fit && cache_is_mapped(range, fit->start, fit->start + size)))
        cache_keep_promises(self, caller);
    cumr_status status = caller->graph ? take_unused(&wanted) : take_best_fit(&wanted, false);
    if (status == CUMR_ERROR_OUT_OF_MEMORY && may_reclaim)
        status = caller->graph ? reclaim_for_graph(&wanted) : reclaim(&wanted);
    *span = wanted.taken;
    return status;
}

/* Allocating and freeing blocks, small and large. */
#include "resources/cache/cache.h"

#include <stdlib.h>

enum { MARKS_AT_ONCE = 8 };

typedef struct {
    size_t count;
    cache_mark marks[MARKS_AT_ONCE];
} waits;

static bool is_behind(const cache_mark *mark, const cache_caller *caller) {
    const cache_stream *source = mark->stream;
    size_t slot = caller->id % CACHE_WAITERS;
    return source->id == caller->id || mark->serial <= source->timeline.done ||
           (source->waiters[slot].id == caller->id && mark->serial <= source->waiters[slot].serial);
}

static void note_wait(const cache_mark *mark, const cache_caller *caller) {
    size_t slot = caller->id % CACHE_WAITERS;
    mark->stream->waiters[slot].id = caller->id;
    mark->stream->waiters[slot].serial = mark->serial;
}

/* Lists the latest mark of each other stream among a span's pieces. Where there are too many, the
 * caller waits for some at once. */
static cumr_status list_waits(const cache_span *span, const cache_caller *caller, waits *found) {
    for (const cache_piece *piece = span->pieces; piece; piece = piece->next) {
        const cache_mark *mark = &piece->mark;
        if (is_behind(mark, caller)) continue;
        size_t i = 0;
        while (i < found->count && found->marks[i].stream != mark->stream) i++;
        if (i == MARKS_AT_ONCE) {
            CUMR_TRY(cache_marks_wait(caller, found->marks, found->count));
            i = found->count = 0;
        }
        if (i == found->count) found->marks[found->count++] = *mark;
        else if (mark->serial > found->marks[i].serial) found->marks[i] = *mark;
    }
    return CUMR_OK;
}

/* Called with the cache's lock. It lets go of it for the driver's calls, unless keeps_lock. After a
 * failure the span is back in its heap. */
CUMR_NOT_INLINE static cumr_status wait_for_pieces(cache *self, cache_range *range,
                                                   cache_span *span, const cache_caller *caller,
                                                   bool keeps_lock) {
    waits needed;
    needed.count = 0;
    cumr_status status = list_waits(span, caller, &needed);
    if (status == CUMR_OK && needed.count) {
        if (!keeps_lock) cache_unlock(self);
        status = cache_marks_wait(caller, needed.marks, needed.count);
        if (!keeps_lock) cache_lock(self);
    }
    for (size_t i = 0; status == CUMR_OK && i < needed.count; i++)
        note_wait(&needed.marks[i], caller);
    if (status == CUMR_OK) cache_heap_drop_pieces(&range->heap, span);
    else cache_heap_untake(&range->heap, span);
    return status;
}

cumr_status cache_wait_for_superblock(cache *self, cache_span *span, const cache_caller *caller) {
    return wait_for_pieces(self, &self->small, span, caller, true);
}

static inline void give_large(cache *self, cache_span *span, const cache_mark *mark) {
    cache_forget_span(self, span);
    cache_heap_give(&self->large.heap, span, mark);
}

CUMR_SLOW_PATH static cumr_status take_large_slowly(cache *self, size_t size,
                                                    const cache_caller *caller, bool may_reclaim,
                                                    cache_span **span) {
    CUMR_TRY(cache_admit(self, caller));
    *span = caller->graph ? cache_graph_reuse(self, caller->graph, size) : NULL;
    if (*span) return CUMR_OK;
    if (self->is_over_limit && !cache_fits_lowered_limit(self, size, caller))
        return CUMR_ERROR_OUT_OF_MEMORY;
    return cache_take(self, &self->large, size, caller, may_reclaim, span);
}

static inline bool is_routine(const cache *self, const cache_caller *caller) {
    uint64_t sole_id = atomic_load_explicit(&self->sole_id, memory_order_relaxed);
    return !self->with_pending.count &&
           (sole_id == caller->id || (sole_id == CACHE_MULTI_STREAM && !self->sole &&
                                      !caller->graph && !self->is_over_limit));
}

static inline cumr_status take_large(cache *self, size_t size, const cache_caller *caller,
                                     bool may_reclaim, cache_span **span) {
    cache_range *range = &self->large;
    cache_span *found = is_routine(self, caller) ? cache_heap_find(&range->heap, size) : NULL;
    if (found && found->start + size <= range->dense_end && cache_heap_prepare(&range->heap))
        *span = cache_heap_take(&range->heap, found, found->start, size);
    else CUMR_TRY(take_large_slowly(self, size, caller, may_reclaim, span));
    return (*span)->pieces ? wait_for_pieces(self, range, *span, caller, false) : CUMR_OK;
}

static inline void hand_out(cache *self, cache_span *span, size_t size, const cumr_request *raw,
                            uintptr_t *ptr) {
    CUMR_ASSERT(!span->is_free && !span->pieces && size <= span->size);
    cache_starts *starts = cache_starts_of(self, span->start);
    cache_start *entry = cache_unit_start(starts, span->start);
    if (!entry) entry = &starts->only;
    entry->span = span;
    __atomic_store_n(&span->requested, size, __ATOMIC_RELAXED); /* see holders.c */
    *ptr = span->start;
    if (!raw) return;
    span->held = raw->held;
    __atomic_store_n(&span->tag, raw->tag, __ATOMIC_RELAXED);
    span->order = cumr_order_copy(raw->order);
    atomic_store_explicit(&entry->raw, span->start, memory_order_release);
}

/* Returns false if it could not count the block as the stream's. */
static inline bool take_stashed(cache *self, size_t size, size_t rounded,
                                const cache_caller *caller, cache_span **span) {
    cache_stream *stream =
        cache_is_multi_stream(self) ? cache_stream_lock_recent(self, caller->id) : NULL;
    if (!stream) return false;
    if (CUMR_UNLIKELY(stream->timeline.is_wanted)) cache_mark_if_wanted(stream, caller);
    *span = cache_stash_take(stream, rounded);
    if (*span) stream->live_bytes += size - (*span)->requested;
    stream->stash.live++;
    cumr_lock_release(&stream->lock);
    return true;
}

/* With the cache's lock. A stream whose first block went uncounted would seem to have none left at
 * each free, and never earn its stash. */
CUMR_SLOW_PATH static void correct_count(cache *self, const cache_caller *caller, bool is_missing) {
    cache_stream *stream;
    if (caller->graph || cache_stream_get(self, caller, &stream) != CUMR_OK) return;
    cumr_lock_acquire(&stream->lock);
    if (is_missing) stream->stash.live++;
    else stream->stash.live -= stream->stash.live > 0;
    cumr_lock_release(&stream->lock);
}

static inline cumr_status take_block(cache *self, size_t size, const cache_caller *caller,
                                     bool may_reclaim, cache_span **span) {
    size_t rounded = (size + CACHE_UNIT - 1) / CACHE_UNIT * CACHE_UNIT;
    *span = NULL;
    bool is_counted = take_stashed(self, size, rounded, caller, span);
    if (*span) return CUMR_OK;
    cache_lock(self);
    cumr_status status = take_large(self, rounded, caller, may_reclaim, span);
    if (status == CUMR_OK) {
        self->large_live_bytes += size;
        self->large_span_bytes += rounded;
        self->large_live_count++;
    }
    if (cache_is_multi_stream(self) && is_counted != (status == CUMR_OK))
        correct_count(self, caller, !is_counted);
    cache_unlock(self);
    return status;
}

CUMR_WARM_PATH CUMR_NOT_INLINE static cumr_status allocate_large(cache *self, size_t size,
                                                                 const cache_caller *caller,
                                                                 const cumr_request *raw,
                                                                 uintptr_t *ptr) {
    if (CUMR_UNLIKELY(size > atomic_load_explicit(&self->capacity, memory_order_relaxed)))
        return CUMR_ERROR_OUT_OF_MEMORY;
    cache_span *span;
    CUMR_TRY(take_block(self, size, caller, !raw, &span));
    hand_out(self, span, size, raw, ptr);
    return CUMR_OK;
}

/* The starts that it may need are set aside first, as a block that was waited for cannot go back.
 */
cumr_status cache_promote(cache *self, size_t size, const cache_caller *caller,
                          const cumr_request *raw, bool may_reclaim, uintptr_t *ptr) {
    cache_start *each = atomic_exchange(&self->spare_starts, NULL), *none = NULL;
    if (!each) each = calloc(CACHE_UNITS_PER_MIB, sizeof *each);
    if (!each) return CUMR_NO_HOST_MEMORY();
    cache_span *span;
    cumr_status status = take_block(self, size, caller, may_reclaim, &span);
    if (status != CUMR_OK ||
        !atomic_compare_exchange_strong(&cache_starts_of(self, span->start)->each, &none, each))
        free(atomic_exchange(&self->spare_starts, each));
    if (status == CUMR_OK) hand_out(self, span, size, raw, ptr);
    return status;
}

/* With the stream's lock. */
static inline bool take_small(cache *self, cache_stream *stream, size_t size,
                              const cumr_request *raw, uintptr_t *ptr) {
    uint32_t unit;
    cache_unit *block = cache_arena_take(&stream->arena, size, &unit);
    if (CUMR_UNLIKELY(!block)) return false;
    block->held = raw ? raw->held : NULL;
    if (raw) {
        stream->order = cumr_order_copy(raw->order);
        block->tag = raw->tag;
        block->owns_stream = raw->order->stream != NULL;
    }
    stream->live_bytes += size;
    *ptr = self->small.start + (uintptr_t)unit * CACHE_UNIT;
    return true;
}

bool cache_take_small(cache *self, cache_stream *stream, size_t size, const cumr_request *raw,
                      uintptr_t *ptr) {
    cumr_lock_acquire(&stream->lock);
    bool is_taken = take_small(self, stream, size, raw, ptr);
    cumr_lock_release(&stream->lock);
    return is_taken;
}

cumr_status cache_allocate(cache *self, size_t size, const cache_caller *caller,
                           const cumr_request *raw, uintptr_t *ptr) {
    if (size > CACHE_LARGEST_SMALL) return allocate_large(self, size, caller, raw, ptr);
    cache_stream *stream = cache_stream_lock_recent(self, caller->id);
    if (stream) {
        if (CUMR_UNLIKELY(stream->timeline.is_wanted)) cache_mark_if_wanted(stream, caller);
        bool is_taken = take_small(self, stream, size, raw, ptr);
        cumr_lock_release(&stream->lock);
        if (is_taken) return CUMR_OK;
    }
    return cache_allocate_small_slowly(self, size, caller, raw, ptr);
}

void cache_retire(cache *self, uintptr_t ptr, cache_pending *entry) {
    if (cache_range_has(&self->large, ptr)) {
        cache_span *span = cache_block_start(self, ptr)->span;
        cache_forget_span(self, span);
        cache_pending_add_span(self, entry, &self->large, span);
        return;
    }
    cache_stream *owner = cache_superblock_of(self, ptr)->owner;
    cumr_lock_acquire(&owner->lock);
    const cache_unit *block = cache_header_of(self, ptr);
    owner->live_bytes -= cache_unit_requested(block);
    entry->bytes = (size_t)block->units * CACHE_UNIT;
    cumr_lock_release(&owner->lock);
    entry->kind = CACHE_SMALL_BLOCKS;
    entry->ptr = ptr;
    cache_pending_add(self, entry);
}

CUMR_SLOW_PATH static cumr_status free_large_slowly(cache *self, cache_span *span,
                                                    const cache_caller *caller) {
    cache_stream *stream;
    cache_mark mark;
    CUMR_TRY(cache_admit(self, caller));
    if (self->sole_id == caller->id) {
        cumr_lock_acquire(&self->sole->lock);
        cache_mark_for_free(self->sole, caller);
        cumr_lock_release(&self->sole->lock);
        give_large(self, span, NULL);
        return CUMR_OK;
    }
    CUMR_TRY(cache_stream_get(self, caller, &stream));
    CUMR_TRY(cache_mark_caller(stream, caller, &mark));
    correct_count(self, caller, false);
    size_t size = span->size;
    give_large(self, span, &mark);
    if (self->is_over_limit) cache_shed_after_release(self, size, caller);
    return CUMR_OK;
}

/* Called with the stream's lock. The mark is made outside the cache's, as threads record slowly. */
CUMR_NOT_INLINE static cumr_status free_with_stash(cache *self, cache_stream *stream,
                                                   cache_span *span, const cache_caller *caller) {
    cache_span *spans[CACHE_STASH_SLOTS + 1];
    cache_mark mark;
    cumr_status status = cache_mark_caller_locked(stream, caller, &mark);
    size_t count = status == CUMR_OK ? cache_stash_empty(stream, spans) : 0;
    cumr_lock_release(&stream->lock);
    CUMR_TRY(status);
    spans[count++] = span;
    size_t size = span->size;
    cache_lock(self);
    while (count) give_large(self, spans[--count], &mark);
    if (CUMR_UNLIKELY(self->is_over_limit)) cache_shed_after_release(self, size, caller);
    else cache_stash_resize(stream, self->large_span_bytes);
    if (self->sole == stream) cache_admit(self, caller); /* it may have spans unmarked */
    cache_unlock(self);
    return CUMR_OK;
}

cumr_status cache_free_large(cache *self, uintptr_t ptr, const cache_caller *caller) {
    cache_span *span = cache_block_start(self, ptr)->span;
    cache_stream *stream =
        cache_is_multi_stream(self) ? cache_stream_lock_recent(self, caller->id) : NULL;
    if (stream) {
        if (!cache_stash_put(stream, span)) return free_with_stash(self, stream, span, caller);
        cumr_lock_release(&stream->lock);
        return CUMR_OK;
    }
    cumr_status status = CUMR_OK;
    cache_lock(self);
    if (self->sole_id == caller->id && !self->with_pending.count &&
        !atomic_load_explicit(&self->sole->marked_frees, memory_order_relaxed))
        give_large(self, span, NULL);
    else status = free_large_slowly(self, span, caller);
    cache_unlock(self);
    return status;
}

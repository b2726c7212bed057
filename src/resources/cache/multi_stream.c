/* Going from one stream to several, and collecting what streams have left lying. */
#include "resources/cache/cache.h"

enum { MOST_ROUNDS = 4, MOST_ASKED = 64 };

#define MUCH_PENDING ((size_t)32 << 20)

static bool is_caller(const cache_stream *stream, const cache_caller *caller) {
    return caller && !caller->graph && stream->id == caller->id;
}

static bool mark_now(cache_stream *stream, const cache_caller *caller, bool last_resort,
                     cache_mark *mark) {
    if (is_caller(stream, caller)) return cache_mark_caller(stream, caller, mark) == CUMR_OK;
    return cache_mark_absent(stream, last_resort, mark);
}

static cache_span *take_unmarked(cache *self) {
    cache_span *span = self->unmarked;
    self->unmarked = span->next_aside;
    self->pending_bytes -= span->size;
    return span;
}

/* A stream that is out of reach may never be seen again, so nobody is made to wait for it. */
static void mark_and_return(cache *self, const cache_caller *caller) {
    cache_mark mark;
    if (self->unmarked && !mark_now(self->sole, caller, false, &mark) &&
        !(cache_mark_frees(self->sole, false, &mark) && cache_mark_is_done(&mark)))
        return;
    while (self->unmarked) cache_heap_give(&self->large.heap, take_unmarked(self), &mark);
    self->sole = NULL;
}

/* The last resort's mark is for all streams, so it must not become a piece that others wait for. */
static void make_unmarked_pending(cache *self) {
    while (self->unmarked) {
        cache_pending *entry = cache_pending_new(1);
        if (!entry) return;
        cumr_lock_acquire(&self->sole->lock);
        entry->marks[entry->count++] = cache_mark_frees_locked(self->sole);
        cumr_lock_release(&self->sole->lock);
        cache_pending_add_span(self, entry, &self->large, take_unmarked(self));
    }
    self->sole = NULL;
}

void cache_keep_promise(cache *self, cache_stream *stream, const cache_caller *caller,
                        bool last_resort) {
    if (stream == self->sole && cache_is_multi_stream(self)) mark_and_return(self, caller);
    if (stream == self->sole && cache_is_multi_stream(self)) make_unmarked_pending(self);
    cache_mark mark;
    if (cache_mark_is_wanted(stream)) mark_now(stream, caller, last_resort, &mark);
}

void cache_keep_promises(cache *self, const cache_caller *caller) {
    if (self->unmarked && cache_is_multi_stream(self)) mark_and_return(self, caller);
    if (self->pending_bytes < MUCH_PENDING && self->pending_bytes < self->capacity / 8) return;
    bool has_issued = false;
    for (size_t turns = cumr_min(self->with_pending.count, MOST_ASKED); turns--;) {
        cache_stream *stream = cache_pending_turn(self);
        cache_mark mark;
        has_issued |= cache_mark_is_wanted(stream) && mark_now(stream, caller, false, &mark);
    }
    /* On an idle device the new events are done within microseconds. */
    for (int pause = 0; has_issued && !cache_pending_poll(self) && pause < CACHE_SHORT_PAUSES;
         pause++)
        cache_pause(self, 1);
}

/* What the sole stream freed has no mark, and nobody else may have it until it has one. Only the
 * mapped pages can be in use, and a piece must not lie where there is none. */
static cumr_status set_aside_unmarked(cache *self) {
    cache_range *range = &self->large;
    for (cache_span *span = range->heap.tail; span; span = span->previous) {
        uintptr_t start, end;
        while (span && span->is_free && cache_last_mapped_run(range, span, &start, &end)) {
            if (!cache_heap_prepare(&range->heap)) return CUMR_NO_HOST_MEMORY();
            cache_span *run = cache_heap_take(&range->heap, span, start, end - start);
            run->next_aside = self->unmarked;
            self->unmarked = run;
            self->pending_bytes += run->size;
            span = run->previous;
        }
        if (!span) break;
    }
    return CUMR_OK;
}

cumr_status cache_go_multi_stream(cache *self, const cache_caller *caller) {
    if (self->sole_id == CACHE_MULTI_STREAM) return CUMR_OK;
    CUMR_TRY(set_aside_unmarked(self));
    if (self->sole) {
        cumr_lock_acquire(&self->sole->lock);
        self->sole->stash.live = self->large_live_count;
        cumr_lock_release(&self->sole->lock);
    }
    self->sole_id = CACHE_MULTI_STREAM;
    mark_and_return(self, caller);
    return CUMR_OK;
}

cumr_status cache_admit(cache *self, const cache_caller *caller) {
    cache_stream *stream;
    CUMR_TRY(cache_stream_get(self, caller, &stream));
    if (!self->sole_id && !caller->graph) {
        self->sole = stream;
        self->sole_id = caller->id;
    }
    if (self->sole_id != caller->id) CUMR_TRY(cache_go_multi_stream(self, caller));
    if (self->sole_id == CACHE_MULTI_STREAM && stream == self->sole) mark_and_return(self, caller);
    cache_mark_visit(stream, caller);
    cache_pending_poll_some(self);
    return CUMR_OK;
}

void cache_collect_stash(cache *self, cache_stream *stream) {
    for (;;) {
        cumr_lock_acquire(&stream->lock);
        cache_pending *entry = stream->stash.count ? cache_pending_new(1) : NULL;
        cache_span *span = entry ? cache_stash_take(stream, stream->stash.sizes[0]) : NULL;
        cumr_lock_release(&stream->lock);
        if (!entry) return;
        entry->marks[entry->count++] = cache_mark_promise(stream);
        cache_retire(self, span->start, entry);
    }
}

void cache_collect_from(cache *self, cache_stream *stream, const cache_caller *caller,
                        bool last_resort) {
    if (stream->is_graph) return;
    cache_superblocks_collect(self, stream, CACHE_SUPERBLOCK_UNITS);
    cache_collect_stash(self, stream);
    cache_keep_promise(self, stream, caller, last_resort);
}

/* A small block that stops being pending may leave its superblock empty, so it goes round again. */
void cache_collect_all(cache *self, const cache_caller *caller, bool last_resort) {
    int rounds = 0;
    cache_pending_poll(self);
    do {
        for (cache_stream *stream = self->streams; stream; stream = stream->next)
            cache_collect_from(self, stream, caller, last_resort);
    } while (cache_pending_poll(self) && ++rounds < MOST_ROUNDS);
}

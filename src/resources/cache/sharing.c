/* Going from one stream to several, and collecting what streams have left lying. */
#include "resources/cache/cache.h"

#include <stdlib.h>
#include <time.h>

enum { MOST_ROUNDS = 4, SHORT_PAUSES = 4 };

#define MUCH_PENDING ((size_t)32 << 20)

static bool is_caller(const cache_stream *stream, const cache_caller *caller) {
    return caller && !caller->graph && stream->id == caller->id;
}

static bool mark_now(cache_stream *stream, const cache_caller *caller, bool last_resort,
                     cache_mark *mark) {
    if (is_caller(stream, caller)) return cache_mark_caller(stream, caller, mark) == CUMR_OK;
    return cache_mark_absent(stream, last_resort, mark);
}

static cache_span *take_stranded(cache *self) {
    cache_span *span = self->stranded;
    self->stranded = span->next_aside;
    self->pending_bytes -= span->size;
    return span;
}

static void rescue_stranded(cache *self, const cache_caller *caller) {
    cache_mark mark;
    if (self->stranded && !mark_now(self->sole, caller, false, &mark)) return;
    while (self->stranded) cache_heap_give(&self->large.heap, take_stranded(self), &mark);
    self->sole = NULL;
}

/* The last resort's mark is for all streams, so it must not become a piece that others wait for. */
static void make_stranded_pending(cache *self) {
    while (self->stranded) {
        cache_pending *entry = cache_pending_new(1);
        if (!entry) return;
        entry->marks[entry->count++] = cache_mark_promise(self->sole);
        cache_pending_add_span(self, entry, &self->large, take_stranded(self));
    }
    self->sole = NULL;
}

static void keep_promise(cache *self, cache_stream *stream, const cache_caller *caller) {
    if (stream == self->sole && cache_is_shared(self)) rescue_stranded(self, caller);
    if (stream == self->sole && cache_is_shared(self)) make_stranded_pending(self);
    cumr_lock_acquire(&stream->lock);
    bool is_wanted = stream->timeline.is_wanted;
    cumr_lock_release(&stream->lock);
    cache_mark mark;
    if (is_wanted) mark_now(stream, caller, true, &mark);
}

bool cache_keep_promises(cache *self, const cache_caller *caller) {
    if (self->pending_bytes < MUCH_PENDING && self->pending_bytes < self->capacity / 8)
        return false;
    uint64_t issued = 0;
    for (cache_stream *stream = self->streams; stream; stream = stream->next) {
        if (stream->is_graph) continue;
        uint64_t before = cache_mark_last(stream).serial;
        keep_promise(self, stream, caller);
        issued += cache_mark_last(stream).serial - before;
    }
    /* On an idle device the new events are done within microseconds. */
    for (int pause = 0; issued && !cache_pending_poll(self) && pause < SHORT_PAUSES; pause++)
        nanosleep(&(struct timespec){0, 1}, NULL);
    return issued != 0;
}

/* What the sole stream freed has no mark, and nobody else may have it until it has one. Only the
 * mapped pages can be in use, and a piece must not lie where there is none. */
static cumr_status strand_free_spans(cache *self) {
    cache_range *range = &self->large;
    for (cache_span *span = range->heap.tail; span; span = span->previous) {
        uintptr_t start, end;
        while (span && span->is_free && cache_last_mapped_run(range, span, &start, &end)) {
            if (!cache_heap_prepare(&range->heap)) return CUMR_NO_HOST_MEMORY();
            cache_span *run = cache_heap_take(&range->heap, span, start, end - start);
            run->next_aside = self->stranded;
            self->stranded = run;
            self->pending_bytes += run->size;
            span = run->previous;
        }
        if (!span) break;
    }
    return CUMR_OK;
}

cumr_status cache_share(cache *self, const cache_caller *caller) {
    if (self->sole_id == CACHE_SHARED) return CUMR_OK;
    CUMR_TRY(strand_free_spans(self));
    if (self->sole) {
        cumr_lock_acquire(&self->sole->lock);
        self->sole->stash.live = self->large_live_count;
        cumr_lock_release(&self->sole->lock);
    }
    self->sole_id = CACHE_SHARED;
    rescue_stranded(self, caller);
    return CUMR_OK;
}

cumr_status cache_admit(cache *self, const cache_caller *caller) {
    cache_stream *stream;
    CUMR_TRY(cache_stream_get(self, caller, &stream));
    if (!self->sole_id && !caller->graph) {
        self->sole = stream;
        self->sole_id = caller->id;
    }
    if (self->sole_id != caller->id) CUMR_TRY(cache_share(self, caller));
    if (self->sole_id == CACHE_SHARED && stream == self->sole) rescue_stranded(self, caller);
    cumr_lock_acquire(&stream->lock);
    cache_mark_if_wanted(stream, caller);
    cumr_lock_release(&stream->lock);
    cache_pending_poll(self);
    return CUMR_OK;
}

/* The chunk waits for the stream's next mark, which covers every free that went into it. */
static bool collect_chunk(cache *self, cache_stream *stream) {
    cache_pending *entry = cache_pending_new(1);
    size_t chunk;
    cumr_lock_acquire(&stream->lock);
    bool is_found = entry && cache_arena_remove_chunk(&stream->arena, &chunk);
    if (is_found) self->chunks[chunk].owner = NULL;
    cumr_lock_release(&stream->lock);
    if (!is_found) {
        free(entry);
        return false;
    }
    entry->marks[entry->count++] = cache_mark_promise(stream);
    cache_pending_add_span(self, entry, &self->small, self->chunks[chunk].span);
    return true;
}

static bool collect_stashed(cache *self, cache_stream *stream) {
    cumr_lock_acquire(&stream->lock);
    cache_pending *entry = stream->stash.count ? cache_pending_new(1) : NULL;
    cache_span *span = entry ? cache_stash_take(stream, stream->stash.sizes[0]) : NULL;
    cumr_lock_release(&stream->lock);
    if (!entry) return false;
    entry->marks[entry->count++] = cache_mark_promise(stream);
    cache_retire(self, span->start, entry);
    return true;
}

void cache_collect_from(cache *self, cache_stream *stream, const cache_caller *caller) {
    if (stream->is_graph) return;
    while (collect_chunk(self, stream) || collect_stashed(self, stream)) {
    }
    keep_promise(self, stream, caller);
}

/* A small block that stops being pending may leave its chunk empty, so it goes round again. */
void cache_collect_all(cache *self, const cache_caller *caller) {
    int rounds = 0;
    cache_pending_poll(self);
    do {
        for (cache_stream *stream = self->streams; stream; stream = stream->next)
            cache_collect_from(self, stream, caller);
    } while (cache_pending_poll(self) && ++rounds < MOST_ROUNDS);
}

/* Each entry waits in the queue of its last unfinished mark's stream, then in the next one's. */
#include "resources/cache/cache.h"

#include "core/base/reserve.h"

#include <stdlib.h>
#include <string.h>

cache_pending *cache_pending_new(size_t most_marks) {
    size_t size = sizeof(cache_pending) + most_marks * sizeof(cache_mark);
    cache_pending *entry = cumr_or_reserve(malloc(size), size);
    return entry ? memset(entry, 0, size) : NULL;
}

cache_pending *cache_pending_for_pieces(const cache_span *span) {
    size_t count = 0;
    for (const cache_piece *piece = span->pieces; piece; piece = piece->next) count++;
    cache_pending *entry = cache_pending_new(count);
    for (const cache_piece *piece = span->pieces; entry && piece; piece = piece->next)
        entry->marks[entry->count++] = piece->mark;
    return entry;
}

static cumr_status unmap(const cache *self, const cache_span *span) {
    return CUMR_IN_SCOPE(NULL,
                         cumr_mapping_unmap(self->base.context->ordinal, span->start, span->size));
}

static void finish(cache *self, cache_pending *entry, const cache_mark *mark) {
    CUMR_ASSERT(self->pending_bytes >= entry->bytes);
    self->pending_bytes -= entry->bytes;
    if (entry->kind == CACHE_SMALL_BLOCKS) {
        cache_superblocks_free_pending(self, entry);
    } else if (entry->kind == CACHE_SPAN ||
               cumr_driver_destroyed(unmap(self, entry->span), "a moved page's old address")) {
        cache_heap_give(&entry->range->heap, entry->span, mark);
    }
    free(entry);
}

static void enqueue(cache *self, cache_pending *entry) {
    CUMR_ASSERT(self->lock.taken && entry->count);
    cache_stream *stream = entry->marks[entry->count - 1].stream;
    entry->next = NULL;
    *(stream->first_pending ? &stream->last_pending->next : &stream->first_pending) = entry;
    if (!stream->is_graph) cache_ring_add(&self->with_pending, &stream->in_with_pending);
    stream->last_pending = entry;
}

static void advance(cache *self, cache_pending *entry) {
    while (entry->count && cache_mark_is_done(&entry->marks[entry->count - 1])) entry->count--;
    if (entry->count) enqueue(self, entry);
    else finish(self, entry, NULL);
}

void cache_pending_add(cache *self, cache_pending *entry) {
    self->pending_bytes += entry->bytes;
    advance(self, entry);
}

void cache_pending_add_span(cache *self, cache_pending *entry, cache_range *range,
                            cache_span *span) {
    entry->kind = CACHE_SPAN;
    entry->range = range;
    entry->span = span;
    entry->bytes = span->size;
    cache_pending_add(self, entry);
}

cache_stream *cache_pending_turn(cache *self) {
    return CUMR_CONTAINER_OF(cache_ring_turn(&self->with_pending), cache_stream, in_with_pending);
}

typedef bool (*mark_test)(const cache_mark *mark);

/* Adds to a list the entries that lead the stream's queue and pass the test. Returns its end. */
static cache_pending **take_from(cache *self, cache_stream *stream, mark_test test,
                                 cache_pending **end) {
    cache_pending *entry = stream->first_pending;
    for (; entry && (!test || test(&entry->marks[entry->count - 1])); entry = entry->next) {
        *end = entry;
        end = &entry->next;
    }
    *end = NULL;
    stream->first_pending = entry;
    if (entry) cache_ring_add(&self->with_pending, &stream->in_with_pending);
    else cache_ring_remove(&self->with_pending, &stream->in_with_pending);
    return end;
}

static cache_pending *take_while(cache *self, mark_test test, size_t most_streams) {
    cache_pending *taken = NULL, **end = &taken;
    for (size_t turns = cumr_min(self->with_pending.count, most_streams); turns--;)
        end = take_from(self, cache_pending_turn(self), test, end);
    return taken;
}

static bool advance_all(cache *self, cache_pending *next) {
    bool has_moved = next != NULL;
    while (next) {
        cache_pending *entry = next;
        next = entry->next;
        advance(self, entry);
    }
    return has_moved;
}

bool cache_pending_poll(cache *self) {
    return advance_all(self, take_while(self, cache_mark_is_done, SIZE_MAX));
}

bool cache_pending_poll_some(cache *self) {
    enum { FEW_STREAMS = 8 };
    return advance_all(self, take_while(self, cache_mark_is_done, FEW_STREAMS));
}

void cache_pending_poll_stream(cache *self, cache_stream *stream) {
    cache_pending *taken;
    take_from(self, stream, cache_mark_is_done, &taken);
    advance_all(self, taken);
}

static bool can_be_waited_for(const cache_pending *entry) {
    for (size_t i = 0; i < entry->count; i++)
        if (entry->marks[i].serial > cache_mark_last(entry->marks[i].stream).serial) return false;
    return true;
}

bool cache_pending_has(cache *self, cache_pending_kind kind) {
    for (size_t turns = self->with_pending.count; turns--;)
        for (const cache_pending *entry = cache_pending_turn(self)->first_pending; entry;
             entry = entry->next)
            if (entry->kind == kind && can_be_waited_for(entry)) return true;
    return false;
}

bool cache_pending_will_advance(cache *self) {
    for (size_t turns = self->with_pending.count; turns--;)
        if (can_be_waited_for(cache_pending_turn(self)->first_pending)) return true;
    return false;
}

/* A piece has one mark, so several become the caller's, once it has waited for them. */
static cumr_status fold_marks(const cache_pending *entry, cache_stream *own,
                              const cache_caller *caller, cache_mark *mark) {
    *mark = entry->marks[0];
    if (entry->count == 1) return CUMR_OK;
    CUMR_TRY(cache_marks_wait(caller, entry->marks, entry->count));
    return cache_mark_caller(own, caller, mark);
}

cumr_status cache_pending_force(cache *self, const cache_caller *caller) {
    cache_stream *own;
    CUMR_TRY(cache_stream_get(self, caller, &own));
    cumr_status status = CUMR_OK;
    for (cache_pending *next = take_while(self, NULL, SIZE_MAX); next;) {
        cache_pending *entry = next;
        cache_mark mark;
        next = entry->next;
        bool is_forced = status == CUMR_OK && entry->kind == CACHE_SPAN && can_be_waited_for(entry);
        if (is_forced) status = fold_marks(entry, own, caller, &mark);
        if (is_forced && status == CUMR_OK) finish(self, entry, &mark);
        else advance(self, entry);
    }
    return status;
}

void cache_pending_discard(cache *self) {
    for (cache_pending *next = take_while(self, NULL, SIZE_MAX); next;) {
        cache_pending *entry = next;
        next = entry->next;
        finish(self, entry, NULL);
    }
}

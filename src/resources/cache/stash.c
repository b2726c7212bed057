/* A busy stream's last few large blocks, which it can have again without an event and without the
 * cache's lock. When they go back to the heap, one event serves them all. */
#include "resources/cache/cache.h"

/* A stream has to earn its stash, and loses it with its last block. So one that goes quiet leaves
 * nothing lying, and a job that repeats itself gets the same addresses each time. */
enum { FREES_BEFORE_STASHING = 64, LIVE_BYTES_PER_STASHED = 32 };

/* The cache goes on counting a stashed block as live, and the stream makes up for that. */
bool cache_stash_put(cache_stream *stream, cache_span *span) {
    CUMR_ASSERT(stream->lock.taken && !span->is_free);
    cache_stash *stash = &stream->stash;
    stash->live -= stash->live > 0;
    stash->frees = stash->live ? stash->frees + 1 : 0;
    if (stash->frees <= FREES_BEFORE_STASHING || stream->timeline.is_wanted ||
        stash->count == CACHE_STASH_SLOTS || stash->bytes + span->size > stash->most_bytes)
        return false;
    stash->sizes[stash->count] = span->size;
    stash->spans[stash->count++] = span;
    stash->bytes += span->size;
    stream->live_bytes -= span->requested;
    return true;
}

static cache_span *remove_at(cache_stream *stream, size_t index) {
    cache_stash *stash = &stream->stash;
    cache_span *span = stash->spans[index];
    stash->spans[index] = stash->spans[--stash->count];
    stash->sizes[index] = stash->sizes[stash->count];
    stash->bytes -= span->size;
    stream->live_bytes += span->requested;
    return span;
}

cache_span *cache_stash_take(cache_stream *stream, size_t size) {
    for (size_t i = stream->stash.count; i--;)
        if (stream->stash.sizes[i] == size) return remove_at(stream, i);
    return NULL;
}

/* What a stash holds cannot merge, so it stays small beside what is in use. */
void cache_stash_resize(cache_stream *stream, size_t live_bytes) {
    static const size_t least = (size_t)16 << 20, most = (size_t)128 << 20;
    size_t bytes = cumr_min(cumr_max(live_bytes / LIVE_BYTES_PER_STASHED, least), most);
    atomic_store_explicit(&stream->stash.most_bytes, bytes, memory_order_relaxed);
}

size_t cache_stash_empty(cache_stream *stream, cache_span **spans) {
    size_t count = stream->stash.count;
    for (size_t i = count; i--;) spans[i] = remove_at(stream, i);
    return count;
}

/* A busy stream's last few large blocks, which it can have again without an event and without the
 * cache's lock. When they go back to the heap, one event serves them all. */
#include "resources/cache/cache.h"

/* A stream has to earn its stash, or short-lived ones would each leave some memory lying. */
enum { FREES_BEFORE_STASHING = 64 };

#define MOST_STASHED_BYTES ((size_t)128 << 20)

/* The cache goes on counting a stashed block as live, and the stream makes up for that. */
bool cache_stash_put(cache_stream *stream, cache_span *span) {
    cache_stash *stash = &stream->stash;
    if (stash->frees < FREES_BEFORE_STASHING) {
        stash->frees++;
        return false;
    }
    if (stash->count == CACHE_STASH_SLOTS || stash->bytes + span->size > MOST_STASHED_BYTES)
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

size_t cache_stash_empty(cache_stream *stream, cache_span **spans) {
    size_t count = stream->stash.count;
    for (size_t i = count; i--;) spans[i] = remove_at(stream, i);
    return count;
}

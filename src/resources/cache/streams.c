/* The streams that the cache knows. Nobody tells it when one is destroyed, so as new ones come it
 * collects from those that have gone quiet and gives their records to the new. */
#include "resources/cache/cache.h"

#include <stdlib.h>
#include <string.h>

enum { FEWEST_BEFORE_RETIRING = 64, MOST_USUAL_STREAMS = 1024, TURNS_PER_ARRIVAL = 8 };

/* Nothing can be asked of a stream that may be gone, so one that is short-lived has to leave marks
 * as it goes. */
enum { FIRST_MARKED_FREES = 256 };

/* Records that wait for the last resort would pile up without end. */
enum { MOST_STUCK = 256, MOST_STUCK_WITH_MEMORY = 64, MUCH_STUCK_MEMORY = 128 << 20 };

#define FIRST_UNNAMED_ID ((uint64_t)1 << 62)

/* Ids rise with age within each of the driver's, the legacy streams' and the per-thread streams'.
 */
static uint64_t *newest_retired_like(cache *self, uint64_t id) {
    return &self->newest_retired_id[id >> 48 < CACHE_ID_CLASSES ? id >> 48 : CACHE_ID_CLASSES - 1];
}

void cache_bucket_add(cache *self, uint64_t key, cache_stream *stream) {
    cache_stream **bucket = cache_bucket(self, key);
    stream->next_in_bucket = *bucket;
    *bucket = stream;
}

void cache_bucket_remove(cache *self, uint64_t key, const cache_stream *stream) {
    cache_stream **link = cache_bucket(self, key);
    while (*link && *link != stream) link = &(*link)->next_in_bucket;
    if (*link) *link = stream->next_in_bucket;
}

static void set_stuck(cache *self, cache_stream *stream, bool is_stuck) {
    self->stuck_count += (size_t)is_stuck - stream->is_stuck;
    stream->is_stuck = is_stuck;
}

void cache_stream_put_unnamed(cache *self, cache_stream *stream) {
    stream->next_in_bucket = self->spare_records;
    self->spare_records = stream;
}

static void try_to_retire(cache *self, cache_stream *stream) {
    uint64_t id = stream->id;
    cache_pending_poll_stream(self, stream);
    cache_mark last = cache_mark_last(stream);
    if (stream->references || stream->first_pending || stream == self->sole ||
        !cache_mark_is_done(&last))
        return;
    cumr_lock_acquire(&stream->lock);
    bool is_idle = stream->timeline.issued == last.serial && !stream->timeline.is_wanted &&
                   !stream->stash.count && !stream->arena.superblock_count;
    if (is_idle) stream->id = 0;
    cumr_lock_release(&stream->lock);
    if (!is_idle) return;
    if (id > *newest_retired_like(self, id)) *newest_retired_like(self, id) = id;
    cache_bucket_remove(self, id, stream);
    cache_ring_remove(&self->named, &stream->in_named);
    cache_stream_put_unnamed(self, stream);
}

/* Without its slot, a stream that is in use has to be looked up, which shows that it is. */
static void take_turn(cache *self, cache_stream *stream) {
    if (stream->handle == CU_STREAM_LEGACY) return;
    if (!stream->is_quiet) {
        _Atomic(cache_stream *) *slot = cache_stream_slot(self, stream->id);
        if (*slot == stream) *slot = NULL;
        stream->is_quiet = true;
        return;
    }
    cache_superblocks_collect(self, stream, 0);
    cache_collect_from(self, stream, NULL, false);
    set_stuck(self, stream, cache_mark_is_wanted(stream));
    if (!stream->is_stuck) try_to_retire(self, stream);
}

static cache_stream *turn(cache *self) {
    return CUMR_CONTAINER_OF(cache_ring_turn(&self->named), cache_stream, in_named);
}

/* Marks the stuck streams by the last resort. If a capture refuses that for one, it would for all;
 * those that are still stuck count again at their next turns. */
static void free_the_stuck(cache *self) {
    bool is_possible = true;
    for (size_t turns = self->named.count; turns--;) {
        cache_stream *stream = turn(self);
        cache_mark mark;
        if (is_possible && stream->is_stuck && cache_mark_is_wanted(stream))
            is_possible = cache_mark_absent(stream, true, &mark);
        set_stuck(self, stream, false);
    }
}

static void retire_some(cache *self) {
    if (self->named.count < FEWEST_BEFORE_RETIRING + self->usual_streams) return;
    for (int i = 0; i < TURNS_PER_ARRIVAL; i++) take_turn(self, turn(self));
    size_t most = self->pending_bytes < MUCH_STUCK_MEMORY ? MOST_STUCK : MOST_STUCK_WITH_MEMORY;
    if (self->stuck_count >= most && self->stuck_count >= self->named.count / TURNS_PER_ARRIVAL)
        free_the_stuck(self);
}

/* A record's events are of one context. */
static cache_stream *take_spare(cache *self, const cumr_context *context) {
    cache_stream **link = &self->spare_records;
    while (*link && (*link)->context != context) link = &(*link)->next_in_bucket;
    cache_stream *stream = *link;
    if (stream) *link = stream->next_in_bucket;
    return stream;
}

static cumr_status add(cache *self, uint64_t id, CUstream handle, cumr_context *context,
                       cache_stream **added) {
    cache_stream *stream = take_spare(self, context);
    if (!stream) {
        stream = aligned_alloc(alignof(cache_stream), sizeof *stream);
        if (!stream) return CUMR_NO_HOST_MEMORY();
        memset(stream, 0, sizeof *stream);
        stream->arena.superblocks = self->superblocks;
        stream->lock.rank = CUMR_LOCK_CACHE_STREAM;
        stream->cache = self;
        stream->context = context;
        stream->next = self->streams;
        self->streams = stream;
    }
    stream->handle = handle;
    stream->is_own = !cumr_is_token(handle) && cumr_stream_find_owned(handle);
    stream->has_lost_room = false;
    cumr_lock_acquire(&stream->lock);
    stream->id = id;
    stream->marked_frees = cumr_is_legacy(handle) ? 0 : FIRST_MARKED_FREES;
    stream->stash.frees = stream->stash.live = 0;
    cumr_lock_release(&stream->lock);
    *added = stream;
    return CUMR_OK;
}

static cumr_status add_named(cache *self, const cache_caller *caller, cache_stream **added) {
    /* One that comes back after it was retired shows that the host keeps that many. */
    if (caller->id <= *newest_retired_like(self, caller->id) &&
        self->usual_streams < MOST_USUAL_STREAMS)
        self->usual_streams++;
    retire_some(self);
    CUstream handle = caller->handle ? caller->handle : CU_STREAM_LEGACY;
    cumr_order order = cumr_order_locate(&(cumr_order){handle, NULL, caller->context});
    CUMR_TRY(add(self, caller->id, handle, order.context, added));
    cache_bucket_add(self, caller->id, *added);
    cache_ring_add(&self->named, &(*added)->in_named);
    return CUMR_OK;
}

cache_stream *cache_stream_find(cache *self, uint64_t id) {
    cache_stream *stream = *cache_bucket(self, id);
    while (stream && stream->id != id) stream = stream->next_in_bucket;
    return stream;
}

cumr_status cache_stream_get(cache *self, const cache_caller *caller, cache_stream **found) {
    *found = caller->graph;
    if (*found) return CUMR_OK;
    cache_stream *stream = cache_stream_find(self, caller->id);
    if (!stream) CUMR_TRY(add_named(self, caller, &stream));
    stream->is_quiet = false;
    set_stuck(self, stream, false);
    atomic_store_explicit(cache_stream_slot(self, caller->id), stream, memory_order_release);
    *found = stream;
    return CUMR_OK;
}

cumr_status cache_stream_get_unnamed(cache *self, cumr_context *context, cache_stream **stream) {
    return add(self, FIRST_UNNAMED_ID + ++self->last_own_id, NULL, context, stream);
}

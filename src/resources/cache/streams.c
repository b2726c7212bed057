/* The streams that the cache knows. Nobody tells it when one is destroyed, so as new ones come it
 * collects from the old and gives their records to the new. */
#include "resources/cache/cache.h"

#include <stdlib.h>
#include <string.h>

/* A sweep takes the last resort, so one happens only on good evidence that streams come and go. */
enum {
    DEAD_BEFORE_SWEEP = 16,
    FEWEST_BEFORE_SWEEP = 64,
    MOST_USUAL_STREAMS = 1024,
    SPARE_RECORDS = 16
};

#define FIRST_UNNAMED_ID ((uint64_t)1 << 62)

/* Ids rise with age within each of the driver's, the legacy streams' and the per-thread streams'.
 */
static size_t id_class(uint64_t id) {
    return id >> 48 < CACHE_ID_CLASSES ? id >> 48 : CACHE_ID_CLASSES - 1;
}

/* A dead stream's chunks pass on with its record, live blocks and all. A stream that is only
 * suspected may still free into its arena, so it has to be left with none. */
static bool try_to_retire(cache *self, cache_stream *stream) {
    if (!stream->is_retiring || stream->pins || stream->first_pending || stream->is_graph ||
        stream == self->sole)
        return false;
    cache_mark last = cache_mark_last(stream);
    if (!cache_mark_is_done(&last)) return false;
    cumr_lock_acquire(&stream->lock);
    bool is_idle = stream->timeline.issued == last.serial && !stream->timeline.is_wanted &&
                   !stream->stash.count && (stream->is_dead || !stream->arena.chunk_count);
    if (is_idle) stream->id = 0;
    cumr_lock_release(&stream->lock);
    stream->is_retiring = !is_idle && stream->is_dead;
    return is_idle;
}

static void sweep(cache *self, bool takes_all) {
    self->newly_dead = 0;
    for (cache_stream *stream = self->streams; stream; stream = stream->next) {
        if (stream->is_graph || stream->is_retiring || !(takes_all || stream->is_dead)) continue;
        cache_mark mark;
        cache_collect_from(self, stream, NULL);
        stream->is_retiring = !stream->is_dead || cache_mark_absent(stream, true, &mark);
    }
    if (!takes_all) return;
    self->arrivals_since_sweep = 0;
    memcpy(self->newest_swept_id, self->newest_id, sizeof self->newest_id);
}

static cache_stream *find_retired(cache *self, const cumr_context *context) {
    cache_pending_poll(self);
    cache_stream *stream = self->streams;
    while (stream && !(stream->context == context && try_to_retire(self, stream)))
        stream = stream->next;
    return stream;
}

static bool is_short_of_records(const cache *self) {
    size_t spare = 0;
    for (const cache_stream *stream = self->streams; stream; stream = stream->next)
        spare += stream->is_retiring && !stream->pins;
    return spare < SPARE_RECORDS;
}

/* It sweeps before the spare records run out, as a swept one is of no use until its work is done.
 */
static cache_stream *find_unused(cache *self, const cumr_context *context) {
    if (self->newly_dead >= DEAD_BEFORE_SWEEP) sweep(self, false);
    if (++self->arrivals_since_sweep >= SPARE_RECORDS &&
        self->stream_count >= FEWEST_BEFORE_SWEEP + self->usual_streams &&
        is_short_of_records(self))
        sweep(self, true);
    return find_retired(self, context);
}

static cumr_status add(cache *self, uint64_t id, CUstream handle, cumr_context *context,
                       cache_stream **added) {
    cache_stream *stream = find_unused(self, context);
    if (!stream) {
        stream = aligned_alloc(alignof(cache_stream), sizeof *stream);
        if (!stream) return CUMR_NO_HOST_MEMORY();
        memset(stream, 0, sizeof *stream);
        stream->arena.chunks = self->chunks;
        stream->cache = self;
        stream->context = context;
        stream->next = self->streams;
        self->streams = stream;
        self->stream_count++;
    }
    stream->handle = handle;
    cumr_lock_acquire(&stream->lock);
    stream->id = id;
    stream->is_dead = false;
    stream->is_order_own = false;
    stream->stash.frees = stream->stash.live = 0;
    cumr_lock_release(&stream->lock);
    *added = stream;
    return CUMR_OK;
}

static void note_arrival(cache *self, const cache_caller *caller) {
    size_t class = id_class(caller->id);
    if (caller->id > self->newest_id[class]) self->newest_id[class] = caller->id;
    /* One that comes back after a sweep shows that the host keeps that many. */
    if (caller->id <= self->newest_swept_id[class] && self->usual_streams < MOST_USUAL_STREAMS)
        self->usual_streams++;
    if (cumr_is_token(caller->handle)) return;
    for (cache_stream *old = self->streams; old; old = old->next) {
        if (old->handle != caller->handle || old->is_dead || old->is_graph) continue;
        cumr_lock_acquire(&old->lock);
        old->is_dead = true;
        cumr_lock_release(&old->lock);
        old->is_retiring = false;
        self->newly_dead++;
    }
}

cumr_status cache_stream_get(cache *self, const cache_caller *caller, cache_stream **found) {
    *found = caller->graph;
    if (*found) return CUMR_OK;
    _Atomic(cache_stream *) *slot = cache_stream_slot(self, caller->id);
    cache_stream *stream = *slot;
    if (!stream || stream->id != caller->id) stream = self->streams;
    while (stream && stream->id != caller->id) stream = stream->next;
    if (!stream) {
        note_arrival(self, caller);
        CUstream handle = caller->handle ? caller->handle : CU_STREAM_LEGACY;
        cumr_order order = cumr_order_locate(&(cumr_order){handle, NULL, caller->context});
        CUMR_TRY(add(self, caller->id, handle, order.context, &stream));
    }
    *slot = *found = stream;
    return CUMR_OK;
}

cumr_status cache_stream_get_unnamed(cache *self, cumr_context *context, cache_stream **stream) {
    return add(self, FIRST_UNNAMED_ID + ++self->last_own_id, NULL, context, stream);
}

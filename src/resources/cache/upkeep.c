/* The cache's figures, its trim and its end. */
#include "resources/cache/family.h"
#include "resources/cache/interface.h"

#include <stdlib.h>

/* Even on an idle device a new event takes a moment to read as done. */
enum { TRIM_PAUSES = 200, TRIM_PAUSE_NANOSECONDS = 500 * 1000 };

size_t cache_live_bytes(cache *self) {
    size_t bytes = self->large_live_bytes;
    for (cache_stream *stream = self->streams; stream; stream = stream->next) {
        cumr_lock_acquire(&stream->lock);
        bytes += stream->live_bytes;
        cumr_lock_release(&stream->lock);
    }
    return bytes;
}

/* A wing that sleeps has live blocks and no pages. */
static size_t live_on_device(cache *self) {
    size_t live = cache_live_bytes(self);
    return self == self->head ? live : cumr_min(live, self->reserved_bytes);
}

size_t cumr_cache_most_bytes(cumr_resource *mr) {
    cache *self = (cache *)mr;
    cache_lock(self);
    bool follows_quotas = self->capacity < self->limit;
    size_t most = follows_quotas    ? self->quota_bytes
                  : self->has_limit ? self->limit
                                    : CUMR_NO_LIMIT;
    cache_unlock(self);
    return most;
}

static size_t largest_free_block(cache *self) {
    size_t largest = cumr_max(cache_largest_mapped(&self->large),
                              cache_largest_mapped(&self->small) ? CACHE_SUPERBLOCK : 0);
    for (cache_stream *stream = self->streams; stream; stream = stream->next) {
        cumr_lock_acquire(&stream->lock);
        if (!stream->is_graph)
            largest = cumr_max(largest, cache_arena_largest_free(&stream->arena));
        for (size_t i = 0; i < stream->stash.count; i++)
            largest = cumr_max(largest, stream->stash.sizes[i]);
        cumr_lock_release(&stream->lock);
    }
    return largest;
}

/* A wing's free blocks are only for its own tag. */
void cache_read_usage(cache *self, cumr_cache_usage *usage) {
    *usage = (cumr_cache_usage){0};
    CACHE_FOR_FAMILY(member, self->head) {
        cache_lock(member);
        cache_pending_poll(member);
        if (member->is_over_limit) cache_shed(member, NULL);
        size_t live = live_on_device(member), asleep = member->wing.asleep_bytes;
        usage->live_bytes += live;
        usage->reserved_bytes += member->reserved_bytes;
        usage->pending_bytes += asleep ? 0 : member->pending_bytes;
        usage->sleeping_bytes += asleep;
        if (member == self) usage->largest_free_block = largest_free_block(self);
        cache_unlock(member);
    }
}

/* The sole stream's frees have no marks, so it takes one to cover them all. That stays good during
 * a pause only if its next frees get marks too. */
static bool may_trim_large(cache *self, bool last_resort, bool *is_unfinished) {
    enum { FREES_IN_A_PAUSE = 8 };
    cache_stream *sole = self->sole;
    if (!sole || cache_is_multi_stream(self) || !cache_largest_mapped(&self->large)) return true;
    cumr_lock_acquire(&sole->lock);
    bool is_covered = sole->marked_frees;
    if (sole->marked_frees < FREES_IN_A_PAUSE) sole->marked_frees = FREES_IN_A_PAUSE;
    cache_mark mark = {sole, sole->timeline.issued};
    cumr_lock_release(&sole->lock);
    if (is_covered || cache_mark_absent(sole, last_resort, &mark)) {
        *is_unfinished = !cache_mark_is_done(&mark);
        return !*is_unfinished;
    }
    cumr_lock_acquire(&sole->lock);
    sole->marked_frees = 0;
    cumr_lock_release(&sole->lock);
    return false;
}

cumr_status cache_trim_own(cache *self, size_t keep_bytes, bool last_resort) {
    for (int pause = 0; cache_has_more_than(self, keep_bytes) && !self->wing.is_frozen; pause++) {
        bool is_unfinished = false;
        cache_collect_all(self, NULL, last_resort);
        if (may_trim_large(self, last_resort, &is_unfinished))
            CUMR_TRY(cache_release_pages(self, &self->large, keep_bytes, &is_unfinished));
        CUMR_TRY(cache_release_pages(self, &self->small, keep_bytes, &is_unfinished));
        if (!cache_has_more_than(self, keep_bytes) ||
            pause == (last_resort ? TRIM_PAUSES : CACHE_SHORT_PAUSES) ||
            !(is_unfinished || cache_pending_will_advance(self)))
            break;
        cache_pause(self, last_resort ? TRIM_PAUSE_NANOSECONDS : 1);
    }
    return CUMR_OK;
}

cumr_status cache_trim(cumr_resource *mr, size_t keep_bytes) {
    cache *self = (cache *)mr;
    cumr_status status = CUMR_OK;
    CUMR_REFUSE_IF_FORKED();
    bool has_wings = self->next_wing;
    for (cache *member = self; member && status == CUMR_OK; member = member->next_wing) {
        cache_lock(member);
        status = cache_trim_own(member, cache_own_part(member, keep_bytes), true);
        if (member == self) cache_store_limit(self, self->limit);
        if (member == self) cache_fit_pages_to_limit(self);
        cache_unlock(member);
    }
    if (has_wings) cumr_copies_tidy();
    return status;
}

/* False if a capture or a fault is in the way. */
static bool wait_for_all_streams(cache *self) {
    for (cache_stream *stream = self->streams; stream; stream = stream->next) {
        cache_mark mark;
        bool has_frees =
            stream == self->sole || (stream->arena.superblock_count && stream != self->commons);
        bool has_unmarked_work = (has_frees && !stream->marked_frees) || stream->stash.count ||
                                 stream->timeline.is_wanted;
        if (has_unmarked_work && !cache_mark_absent(stream, true, &mark)) return false;
        mark = cache_mark_last(stream);
        if (cache_mark_sync(&mark) != CUMR_OK) return false;
    }
    return true;
}

static void dismantle(cache *self) {
    cache_pending_discard(self);
    while (self->streams) {
        cache_stream *stream = self->streams;
        self->streams = stream->next;
        cache_timeline_drop_events(&stream->timeline);
        free(stream);
    }
    for (size_t i = 0; self->superblocks && i < self->small.size / CACHE_SUPERBLOCK; i++)
        free(self->superblocks[i].headers);
    free(self->superblocks);
    for (size_t i = 0; self->has_promoted && i < self->large.size / CACHE_LARGEST_SMALL; i++)
        free(self->blocks[i].each);
    free(self->spare_starts);
    free(self->blocks);
    cache_range_close(self, &self->large);
    cache_range_close(self, &self->small);
}

/* The driver unmaps at once, so the end waits for every stream, and for a later call if it must. */
static void try_to_end(cumr_deferred *deferred) {
    cache *self = CUMR_CONTAINER_OF(deferred, cache, ending);
    cumr_scope scope;
    bool has_scope = cumr_scope_enter(&scope, self->base.context) == CUMR_OK;
    bool can_end =
        (has_scope && (!self->reserved_bytes || wait_for_all_streams(self))) || cumr_driver_is_down;
    if (can_end) dismantle(self);
    if (has_scope) cumr_scope_leave(&scope, CUMR_OK);
    if (can_end && self != self->head) {
        cumr_copies_tidy();
        cumr_resource_unwatch(&self->head->base);
    }
    if (can_end) cumr_resource_unwatch(&self->base);
    else cumr_deferred_add(deferred);
}

void cache_end(cumr_resource *mr) {
    cache *self = (cache *)mr;
    for (cache *wing = self == self->head ? self->next_wing : NULL, *next; wing; wing = next) {
        next = wing->next_wing;
        cumr_resource_release(&wing->base);
    }
    cumr_capture_stop_listening(&self->listener);
    cumr_resource_watch(mr);
    self->ending.retry = try_to_end;
    try_to_end(&self->ending);
}

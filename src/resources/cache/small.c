/* Finding room for a small block that its stream's arena has none for. A block that a superblock
 * would serve badly, or that no superblock can be had for, is promoted: it goes among the large
 * ones. */
#include "resources/cache/cache.h"

enum { MOST_WASTE = 16 << 20, MOST_PROMOTED_BY_A_GRAPH = 256 << 10 };

typedef struct {
    cache *cache;
    cache_stream *stream;
    size_t size;
    const cache_caller *caller;
    const cumr_request *raw;
    uintptr_t ptr;
} request;

static bool take_own(request *wanted) {
    return cache_take_small(wanted->cache, wanted->stream, wanted->size, wanted->raw, &wanted->ptr);
}

static bool can_afford(const cache *self, unsigned more_waste) {
    size_t bytes = (self->wasted_units + more_waste) * CACHE_UNIT;
    return !more_waste || (bytes <= MOST_WASTE && bytes <= self->capacity / 64);
}

/* An empty superblock of the arena's own, which the block would waste more of than is counted. */
static bool take_wastefully(request *wanted, bool at_any_cost) {
    cache *self = wanted->cache;
    cache_arena *arena = &wanted->stream->arena;
    unsigned units = cache_units_for(wanted->size), waste = cache_waste_of(units);
    if (!waste) return false;
    cumr_lock_acquire(&wanted->stream->lock);
    uint32_t number = cache_arena_find(arena, units);
    if (number != CACHE_NO_UNIT && cache_arena_would_waste(arena, number, units)) {
        cache_superblock *superblock = &self->superblocks[number / CACHE_SUPERBLOCK_UNITS];
        if (at_any_cost || can_afford(self, waste - superblock->waste)) {
            self->wasted_units += waste - superblock->waste;
            superblock->waste = waste;
        }
    }
    cumr_lock_release(&wanted->stream->lock);
    return number != CACHE_NO_UNIT && take_own(wanted);
}

/* Another thread on the same stream may use up a superblock first, here and below. */
static bool take_adopted(request *wanted) {
    while (cache_superblock_adopt(wanted->cache, wanted->stream, wanted->size))
        if (take_own(wanted)) return true;
    return false;
}

static cumr_status take_from_new_superblock(request *wanted, bool may_reclaim) {
    do {
        CUMR_TRY(cache_superblock_add(wanted->cache, wanted->stream, wanted->size, wanted->caller,
                                      may_reclaim));
    } while (!take_own(wanted) && !take_wastefully(wanted, true));
    return CUMR_OK;
}

static cumr_status promote(request *wanted, bool may_reclaim) {
    cache *self = wanted->cache;
    self->has_promoted = true;
    cache_unlock(self);
    cumr_status status =
        cache_promote(self, wanted->size, wanted->caller, wanted->raw, may_reclaim, &wanted->ptr);
    cache_lock(self);
    return status;
}

/* A graph keeps its superblocks to itself, so among many graphs one has to earn its first. */
static bool is_too_little_for_a_graph(const request *wanted) {
    cache_stream *graph = wanted->caller->graph;
    if (!graph || graph->arena.superblock_count ||
        (wanted->cache->graph_count - 1) * CACHE_SUPERBLOCK <= cache_tolerated_spare(wanted->cache))
        return false;
    graph->promoted_bytes += (size_t)cache_units_for(wanted->size) * CACHE_UNIT;
    return graph->promoted_bytes <= MOST_PROMOTED_BY_A_GRAPH;
}

/* A block from another stream's arena, after that stream's work. The block is taken before the mark
 * is made, so that the mark covers its last free. */
static cumr_status borrow(request *wanted, bool last_resort) {
    cache *self = wanted->cache;
    for (size_t turns = self->with_superblocks.count; turns--;) {
        cache_stream *other = CUMR_CONTAINER_OF(cache_ring_turn(&self->with_superblocks),
                                                cache_stream, in_with_superblocks);
        if (!cache_take_small(self, other, wanted->size, NULL, &wanted->ptr)) continue;
        cache_mark mark;
        cumr_status status = CUMR_ERROR_OUT_OF_MEMORY;
        if (other == wanted->stream) status = CUMR_OK;
        else if (cache_mark_frees(other, last_resort, &mark))
            status = cache_marks_wait(wanted->caller, &mark, 1);
        if (status == CUMR_OK) return CUMR_OK;
        cumr_lock_acquire(&other->lock);
        cache_free_small(self, other, wanted->ptr);
        cumr_lock_release(&other->lock);
        if (status != CUMR_ERROR_OUT_OF_MEMORY) return status;
    }
    return CUMR_ERROR_OUT_OF_MEMORY;
}

/* A graph cannot wait for a stream, so the host does. */
static cumr_status take_from_streams_for_graph(request *wanted) {
    cache *self = wanted->cache;
    for (cache_stream *other = self->streams; other; other = other->next)
        if (!other->is_graph) cache_superblocks_collect(self, other, cache_units_for(wanted->size));
    cache_collect_all(self, NULL, false);
    CUMR_TRY(cache_wait_on_host(self));
    return take_adopted(wanted) ? CUMR_OK : CUMR_ERROR_OUT_OF_MEMORY;
}

static cumr_status reclaim(request *wanted) {
    const cache *self = wanted->cache;
    cumr_status status = CUMR_ERROR_OUT_OF_MEMORY;
    /* Pages of another size cannot be moved, but they can be used where they are. */
    if (self->large.page_size != self->small.page_size) status = promote(wanted, false);
    if (status == CUMR_ERROR_OUT_OF_MEMORY) status = take_from_new_superblock(wanted, true);
    if (status != CUMR_ERROR_OUT_OF_MEMORY) return status;
    if (take_own(wanted) || take_adopted(wanted)) return CUMR_OK;
    bool may_wait = cache_must_not_grow(self, CACHE_SUPERBLOCK);
    if (!wanted->caller->graph) status = borrow(wanted, may_wait);
    else if (may_wait) status = take_from_streams_for_graph(wanted);
    return status == CUMR_ERROR_OUT_OF_MEMORY ? promote(wanted, true) : status;
}

static cumr_status find_room(request *wanted) {
    cache *self = wanted->cache;
    if (take_own(wanted)) return CUMR_OK;
    if (self->is_over_limit && !cache_fits_lowered_limit(self, wanted->size, wanted->caller))
        return CUMR_ERROR_OUT_OF_MEMORY;
    if (take_wastefully(wanted, !self->has_limit)) return CUMR_OK;
    cache_superblock_note_need(self, wanted->stream);
    bool is_promoted = is_too_little_for_a_graph(wanted);
    if (!is_promoted && take_adopted(wanted)) return CUMR_OK;
    if (is_promoted || !can_afford(self, cache_waste_of(cache_units_for(wanted->size)))) {
        cumr_status status = promote(wanted, !wanted->raw);
        if (status != CUMR_ERROR_OUT_OF_MEMORY || wanted->raw) return status;
        if (take_wastefully(wanted, true)) return CUMR_OK;
        if (is_promoted && !cache_must_not_grow(self, CACHE_SUPERBLOCK)) return status;
    }
    if (cache_superblock_adopt_idle(self, wanted->stream, wanted->size) && take_own(wanted))
        return CUMR_OK;
    cumr_status status = take_from_new_superblock(wanted, false);
    return status == CUMR_ERROR_OUT_OF_MEMORY && !wanted->raw ? reclaim(wanted) : status;
}

CUMR_SLOW_PATH cumr_status cache_allocate_small_slowly(cache *self, size_t size,
                                                       const cache_caller *caller,
                                                       const cumr_request *raw, uintptr_t *ptr) {
    request wanted = {self, NULL, size, caller, raw, 0};
    cache_lock(self);
    cumr_status status = cache_stream_get(self, caller, &wanted.stream);
    if (status == CUMR_OK) {
        cache_mark_visit(wanted.stream, caller);
        cache_pending_poll_some(self);
        wanted.stream->references++;
        status = find_room(&wanted);
        wanted.stream->references--;
    }
    cache_unlock(self);
    if (status == CUMR_OK) *ptr = wanted.ptr;
    return status;
}

/* The end of a pool without users. Its segments go one by one, as their last blocks do. */
#include "hosts/torch/pools.h"

/* The segments that were taken from one pool. */
typedef struct harvest {
    struct harvest *next;
    torch_pool *pool;
    torch_segment *segments;
} harvest;

static bool retire(torch_pool *pool, torch_segment *segment) {
    const cumr_torch_extent *extent = &segment->extent;
    if (segment->is_retired) return true;
    torch_span *span = torch_span_at(&pool->free_spans, extent->address);
    if (!span || span->start + span->size < extent->address + extent->size) return false;
    span = torch_span_take(span, extent->address, extent->size);
    segment->is_retired = span;
    if (span) torch_pool_count(pool, segment, false);
    free(span);
    return segment->is_retired;
}

static void gather(torch_pool *pool, harvest **all) {
    harvest *self = calloc(1, sizeof *self);
    for (torch_segment **link = &pool->segments; self && *link;) {
        torch_segment *segment = *link;
        if (retire(pool, segment)) {
            *link = segment->next;
            segment->next = self->segments;
            self->segments = segment;
        } else {
            link = &segment->next;
        }
    }
    if (!self || !self->segments) {
        free(self);
        return;
    }
    pool->calls++;
    self->pool = pool;
    self->next = *all;
    *all = self;
}

static void free_segments(harvest *self, size_t *bytes) {
    while (self->segments) {
        torch_segment *segment = self->segments;
        self->segments = segment->next;
        torch_tell_of_segment(&segment->extent, segment->range, false);
        torch_segment_free(&self->pool->origin, segment);
        if (self->pool->origin.instance == torch_instance) *bytes += segment->extent.size;
        free(segment);
    }
}

/* What could not be freed goes back to its pool, for the next time. */
static void hand_back(harvest *self) {
    while (self->segments) {
        torch_segment *segment = self->segments;
        self->segments = segment->next;
        segment->next = self->pool->segments;
        self->pool->segments = segment;
    }
    self->pool->calls--;
    free(self);
}

static bool is_due(const torch_pool *pool, bool may_call_out) {
    return !pool->users && !pool->calls &&
           (may_call_out || pool->origin.instance == torch_instance);
}

static torch_pool *unlink_empty(torch_pools *pools, bool may_call_out) {
    torch_pool *empty = NULL;
    for (torch_pool **link = &pools->list; *link;) {
        torch_pool *pool = *link;
        if (is_due(pool, may_call_out) && !pool->segments) {
            *link = pool->next;
            pool->next = empty;
            empty = pool;
        } else {
            link = &pool->next;
        }
    }
    return empty;
}

static void destroy(torch_pool *pool) {
    for (torch_arena *arena = pool->arenas, *next; arena; arena = next) {
        next = arena->next;
        free(arena);
    }
    if (pool->origin.source) torch_host.drop(pool->origin.source);
    free(pool);
}

bool torch_pools_reclaim(int device, bool may_call_out, size_t *bytes) {
    torch_pools *pools = &torch_pools_of[device];
    harvest *all = NULL;
    pthread_mutex_lock(&pools->lock);
    for (torch_pool *pool = pools->list; pool; pool = pool->next)
        if (is_due(pool, may_call_out)) gather(pool, &all);
    pthread_mutex_unlock(&pools->lock);

    /* A graph may still be running, on any stream. The wait is refused during a capture. */
    bool may_free = all && cumr_device_sync(device) == CUMR_OK;
    for (harvest *at = all; at && may_free; at = at->next) free_segments(at, bytes);

    pthread_mutex_lock(&pools->lock);
    for (harvest *next; all; all = next) {
        next = all->next;
        hand_back(all);
    }
    torch_pool *empty = unlink_empty(pools, may_call_out);
    pthread_mutex_unlock(&pools->lock);
    for (torch_pool *next; empty; empty = next) {
        next = empty->next;
        destroy(empty);
    }
    return may_free;
}

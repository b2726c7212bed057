/* The end of a pool without users. Its segments go one by one, as their last blocks do. */
#include "hosts/torch/pools.h"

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

/* Each segment that is taken counts as a call, which keeps its pool. */
static void take_unused(torch_pool *pool, torch_segment **taken) {
    for (torch_segment **link = &pool->segments; *link;) {
        torch_segment *segment = *link;
        if (retire(pool, segment)) {
            *link = segment->next;
            segment->next = *taken;
            *taken = segment;
            pool->calls++;
        } else {
            link = &segment->next;
        }
    }
}

/* What could not be freed goes back to its pool, for the next time. */
static void hand_back(torch_segment *segment) {
    segment->next = segment->pool->segments;
    segment->pool->segments = segment;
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
    torch_segment *taken = NULL;
    pthread_mutex_lock(&pools->lock);
    for (torch_pool *pool = pools->list; pool; pool = pool->next)
        if (is_due(pool, may_call_out)) take_unused(pool, &taken);
    pthread_mutex_unlock(&pools->lock);

    /* A graph may still be running, on any stream. The wait is refused during a capture. */
    bool may_free = taken && cumr_device_sync(device) == CUMR_OK;
    for (const torch_segment *at = taken; at && may_free; at = at->next) {
        torch_tell_of_segment(&at->extent, at->range, false);
        torch_segment_free(&at->pool->origin, at);
        if (at->pool->origin.instance == torch_instance) *bytes += at->extent.size;
    }

    pthread_mutex_lock(&pools->lock);
    for (torch_segment *next; taken; taken = next) {
        next = taken->next;
        taken->pool->calls--;
        if (may_free) free(taken);
        else hand_back(taken);
    }
    torch_pool *empty = unlink_empty(pools, may_call_out);
    pthread_mutex_unlock(&pools->lock);
    for (torch_pool *next; empty; empty = next) {
        next = empty->next;
        destroy(empty);
    }
    return may_free;
}

/* Cutting blocks from a pool, and growing it. All that is static runs under the pools' lock. */
#include "core/base/tag.h"
#include "hosts/python/native/native.h"
#include "hosts/torch/pools.h"

#include <inttypes.h>

enum { EXTENSION_UNIT = 2 << 20 };

static torch_arena_key key_of(const cumr_torch_extent *extent, cumr_tag_id fallback) {
    cumr_tag_id tag = torch_tag_for(extent->device, extent->stream);
    return (torch_arena_key){extent->stream, tag ? tag : cumr_python_usable_tag(fallback),
                             torch_size_class(extent->requested) == CUMR_LARGE};
}

static torch_arena *find_arena(const torch_pool *pool, torch_arena_key key) {
    torch_arena *at = pool->arenas;
    while (at && !(at->key.stream == key.stream && at->key.tag == key.tag &&
                   at->key.is_large == key.is_large))
        at = at->next;
    return at;
}

static torch_arena *add_arena(torch_pool *pool, torch_arena_key key) {
    torch_arena *arena = malloc(sizeof *arena);
    if (!arena) return NULL;
    *arena = (torch_arena){
        .next = pool->arenas, .pool = pool, .key = key, .by_address = &pool->free_spans};
    return pool->arenas = arena;
}

static cumr_status cut(torch_block *block, torch_span *span, uintptr_t start, size_t size) {
    block->span = torch_span_take(span, start, size);
    if (!block->span) return CUMR_NO_HOST_MEMORY();
    block->extent.address = start;
    block->extent.size = size;
    block->extent.pool = block->span->arena->pool->id;
    return CUMR_OK;
}

static cumr_status cut_from_start(torch_block *block, torch_span *span) {
    return cut(block, span, span->start,
               span->arena->pool->is_unsplit ? span->size : block->extent.size);
}

static bool continues(const torch_arena *arena, const torch_segment *segment) {
    return segment->range && segment->range == arena->range &&
           segment->extent.address == arena->end;
}

static void add_segment(torch_arena *arena, torch_segment *segment, torch_span *span) {
    const cumr_torch_extent *extent = &segment->extent;
    if (!continues(arena, segment)) arena->run = ++torch_pools_of[extent->device].last_run;
    arena->end = extent->address + extent->size;
    arena->range = segment->range;
    segment->run = arena->run;
    segment->pool = arena->pool;
    segment->next = arena->pool->segments;
    arena->pool->segments = segment;
    torch_pool_count(arena->pool, segment, true);
    *span = (torch_span){extent->address, extent->size, arena, arena->run};
    torch_span_give(span);
}

/* Whether a new segment is joined to the arena's last, if it comes right after that. With the
 * third, it is not kept otherwise. */
typedef enum { STAYS_APART, MAY_JOIN, MUST_JOIN } joining;

/* The lock is given up meanwhile. */
static cumr_status grow_by(torch_arena *arena, int device, size_t size, joining how) {
    torch_pool *pool = arena->pool;
    pthread_mutex_t *lock = &torch_pools_of[device].lock;
    const torch_arena before = *arena;
    torch_segment *segment = malloc(sizeof *segment);
    torch_span *span = malloc(sizeof *span);
    cumr_status status = segment && span ? CUMR_OK : CUMR_NO_HOST_MEMORY();
    bool is_kept = false;
    if (status == CUMR_OK) {
        *segment = (torch_segment){.extent = {.size = size,
                                              .stream = arena->key.stream,
                                              .pool = pool->id,
                                              .device = device},
                                   .is_large = arena->key.is_large};
        pool->calls++;
        pthread_mutex_unlock(lock);
        status = torch_segment_allocate(&pool->origin, before.key.tag, how != STAYS_APART, segment);
        is_kept = status == CUMR_OK && (how != MUST_JOIN || continues(&before, segment));
        if (is_kept) torch_tell_of_segment(&segment->extent, segment->range, true);
        else if (status == CUMR_OK) torch_segment_free(&pool->origin, segment);
        pthread_mutex_lock(lock);
        pool->calls--;
    }
    if (is_kept) {
        add_segment(arena, segment, span);
    } else {
        free(segment);
        free(span);
    }
    return status;
}

/* What the free end of the arena's last segment lacks for the block; 0 if that cannot grow. */
static size_t lack_at_end(const torch_arena *arena, size_t size) {
    if (!arena->range || !arena->key.is_large) return 0;
    const torch_span *tail = torch_span_at(arena->by_address, arena->end - 1);
    return tail && tail->arena == arena ? torch_round_up(size - tail->size, EXTENSION_UNIT) : 0;
}

/* A cache often has the addresses that follow, which makes the pool as tight as an expandable
 * segment. Near a limit, no more is asked for than the block needs. */
static cumr_status grow(torch_arena *arena, int device, size_t size, joining how) {
    size_t roomy = torch_segment_size(size, how == MAY_JOIN);
    size_t lack = how == MAY_JOIN ? lack_at_end(arena, size) : 0;
    cumr_status status = lack && lack < roomy ? grow_by(arena, device, lack, MUST_JOIN) : CUMR_OK;
    if (status != CUMR_OK && !torch_is_shortage(status)) return status;
    if (torch_span_best_fit(arena, size)) return CUMR_OK;
    status = grow_by(arena, device, roomy, how);
    if (!torch_is_shortage(status) || roomy == size || arena->pool->origin.source) return status;
    return grow_by(arena, device, size, how);
}

/* NCCL registers a MemPool's segments one by one, and must find the same ones later. */
static joining joining_in(const torch_pool *pool, bool is_captured) {
    if (pool->origin.source || pool->is_unsplit) return STAYS_APART;
    return pool->is_mem_pool && !is_captured ? STAYS_APART : MAY_JOIN;
}

static cumr_status take_from(torch_pool *pool, cumr_tag_id fallback, joining how,
                             torch_block *block) {
    const cumr_torch_extent *extent = &block->extent;
    torch_arena_key key = key_of(extent, fallback);
    torch_arena *arena = find_arena(pool, key);
    if (!arena) arena = add_arena(pool, key);
    if (!arena) return CUMR_NO_HOST_MEMORY();
    for (;;) {
        torch_span *span = torch_span_best_fit(arena, extent->size);
        if (span) return cut_from_start(block, span);
        CUMR_TRY(grow(arena, extent->device, extent->size, how));
    }
}

/* A graph's filter takes nothing once its capture is ruined, and the policy could refuse that. */
static bool takes(const torch_route *route, cumr_cuda_stream stream) {
    return torch_host.filter_takes(route->filter, stream) ||
           (route->watch.handle == stream && torch_is_capturing(stream));
}

static cumr_status take_routed(torch_block *block, bool may_stream_end) {
    const cumr_torch_extent *extent = &block->extent;
    const torch_route *route = torch_pools_of[extent->device].routes;
    while (route && !takes(route, extent->stream)) route = route->next;
    if (route)
        return take_from(route->pool, route->tag, joining_in(route->pool, route->watch.handle),
                         block);
    if (!may_stream_end || cumr_is_token(extent->stream) || torch_is_capturing(extent->stream))
        return CUMR_OK;
    torch_pool *pool = torch_pool_of_no_id(extent->device);
    return pool ? take_from(pool, CUMR_NO_TAG, MAY_JOIN, block) : CUMR_NO_HOST_MEMORY();
}

CUMR_NOT_INLINE cumr_status torch_pool_take_routed(torch_block *block, bool may_stream_end) {
    int device = block->extent.device;
    pthread_mutex_lock(&torch_pools_of[device].lock);
    return torch_pools_unlock(device, take_routed(block, may_stream_end));
}

bool torch_pool_take_spare(torch_block *block) {
    torch_pools *pools = &torch_pools_of[block->extent.device];
    torch_arena_key key = key_of(&block->extent, CUMR_NO_TAG);
    pthread_mutex_lock(&pools->lock);
    for (const torch_pool *pool = pools->list; pool && !block->span; pool = pool->next) {
        const torch_arena *arena =
            pool->users && pool->is_used_on_oom ? find_arena(pool, key) : NULL;
        torch_span *span = arena ? torch_span_best_fit(arena, block->extent.size) : NULL;
        if (span) cut_from_start(block, span);
    }
    pthread_mutex_unlock(&pools->lock);
    return block->span;
}

cumr_status torch_pool_take_at(torch_block *block) {
    cumr_torch_extent *extent = &block->extent;
    torch_pool *pool;
    CUMR_TRY(torch_pool_lock(extent->device, extent->pool, &pool));
    torch_span *span = torch_span_at(&pool->free_spans, extent->address);
    if (!span || extent->size > span->start + span->size - extent->address)
        return torch_pools_unlock(extent->device, CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                                                            "the %zu bytes at 0x%" PRIxPTR
                                                            " are not free in their memory pool",
                                                            extent->size, extent->address));
    extent->stream = span->arena->key.stream;
    return torch_pools_unlock(extent->device, cut(block, span, extent->address, extent->size));
}

CUMR_NOT_INLINE void torch_pool_give(const torch_block *block) {
    pthread_mutex_lock(&torch_pools_of[block->extent.device].lock);
    torch_span_give(block->span);
    torch_pools_unlock(block->extent.device, CUMR_OK);
}

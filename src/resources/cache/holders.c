/* What a cache can tell of who holds its memory. */
#include "resources/cache/family.h"

/* It reads only what is atomic, since a block is handed out without the cache's lock. */
static bool is_raw(const cache *self, uintptr_t ptr) {
    const cache_starts *starts = cache_starts_of(self, ptr);
    const cache_start *entry = cache_unit_start(starts, ptr);
    return starts->only.raw == ptr || (entry && entry->raw == ptr);
}

/* A block that its stream takes from the stash gets a new size and tag without the cache's lock. */
static void visit_large(cache *self, cumr_holder_visitor visit, void *user) {
    cache_lock(self);
    for (const cache_span *span = self->large.heap.tail; span; span = span->previous)
        if (!span->is_free && is_raw(self, span->start))
            visit(user,
                  &(cumr_holder){span->start, __atomic_load_n(&span->requested, __ATOMIC_RELAXED),
                                 __atomic_load_n(&span->tag, __ATOMIC_RELAXED), .level = 1});
    cache_unlock(self);
}

/* False past the last. The locks are held for one superblock at a time. */
static bool visit_small(cache *self, size_t index, cumr_holder_visitor visit, void *user) {
    cache_lock(self);
    bool is_there = index * CACHE_SUPERBLOCK < self->small.page_count * self->small.page_size;
    cache_stream *owner = is_there ? self->superblocks[index].owner : NULL;
    if (owner) {
        const cache_unit *first = self->superblocks[index].headers;
        uintptr_t start = self->small.start + index * CACHE_SUPERBLOCK;
        cumr_lock_acquire(&owner->lock);
        for (const cache_unit *at = first; at < first + CACHE_SUPERBLOCK_UNITS; at += at->units)
            if (at->state == CACHE_TAKEN && at->held)
                visit(user, &(cumr_holder){start + (size_t)(at - first) * CACHE_UNIT,
                                           cache_unit_requested(at), at->tag, .level = 1});
        cumr_lock_release(&owner->lock);
    }
    cache_unlock(self);
    return is_there;
}

void cache_visit_raw(cumr_resource *mr, cumr_holder_visitor visit, void *user) {
    visit_large((cache *)mr, visit, user);
    for (size_t index = 0; visit_small((cache *)mr, index, visit, user); index++) {
    }
}

static size_t held_by_graphs(const cache *self) {
    size_t bytes = 0;
    for (const cache_stream *at = self->graph_count ? self->streams : NULL; at; at = at->next) {
        if (!at->is_graph) continue;
        for (const cache_span *span = at->reusable; span; span = span->next_aside)
            bytes += span->size;
        for (const cache_pending *entry = at->first_pending; entry; entry = entry->next)
            bytes += entry->bytes;
    }
    return bytes;
}

void cache_subtract_idle(cumr_resource *mr, cumr_memory_state *state) {
    CACHE_FOR_FAMILY(member, (cache *)mr) {
        cache_lock(member);
        size_t idle = cumr_less(member->reserved_bytes, cache_live_bytes(member));
        size_t pending = cumr_min(member->pending_bytes, idle);
        size_t graphs = cumr_min(held_by_graphs(member), pending);
        cache_unlock(member);
        state->live = cumr_less(state->live, idle);
        state->pending += pending - graphs;
        state->graphs += graphs;
    }
}

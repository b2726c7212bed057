/* Superblocks on their way to and from arenas. An empty one goes back to the small heap. One with
 * live blocks goes to the commons, where any stream can adopt it for its free room. */
#include "resources/cache/cache.h"

#include <stdlib.h>

#define MIB ((size_t)1 << 20)
#define LEAST_SPARE (32 * MIB)
#define MOST_USUAL_SPARE (256 * MIB)

/* What one growth looks at. A smaller free block is not worth taking a superblock from its stream.
 */
enum { MOST_STREAMS = 256, MOST_BLOCKS = 1024, LEAST_UNITS = (64 << 10) / CACHE_UNIT };
enum { MOST_MARKED_FREES = 256, LEAST_MARKED_ALONE = 64 << 10 };

/* With the stream's lock. */
static void note_superblock_count(cache *self, cache_stream *stream) {
    if (stream->arena.superblock_count && !stream->is_graph && stream != self->commons)
        cache_ring_add(&self->with_superblocks, &stream->in_with_superblocks);
    else cache_ring_remove(&self->with_superblocks, &stream->in_with_superblocks);
}

/* The blocks that make an arena grow get marks, so that it can be collected when they are gone. A
 * stream that is alone is spared that where they are many. A last mark that stands for the arena
 * must also follow the waits for its new superblock. */
static void mark_the_new_blocks(const cache *self, cache_stream *stream, size_t size,
                                const cache_caller *caller) {
    if (caller->graph || cumr_is_legacy(stream->handle)) return;
    bool is_spared = self->named.count == 1 && size < LEAST_MARKED_ALONE;
    size_t count = is_spared ? 0 : cumr_min(CACHE_SUPERBLOCK / size + 1, MOST_MARKED_FREES);
    if (count || stream->marked_frees) cache_mark_next_frees(stream, caller, (unsigned)count);
}

cumr_status cache_superblock_add(cache *self, cache_stream *stream, size_t size,
                                 const cache_caller *caller, bool may_reclaim) {
    cache_span *span;
    if (!self->commons)
        CUMR_TRY(cache_stream_get_unnamed(self, self->base.context, &self->commons));
    CUMR_TRY(cache_take(self, &self->small, CACHE_SUPERBLOCK, caller, may_reclaim, &span));
    cache_superblock *superblock = cache_superblock_of(self, span->start);
    if (!superblock->headers)
        superblock->headers = calloc(CACHE_SUPERBLOCK_UNITS, sizeof(cache_unit));
    if (!superblock->headers) {
        cache_heap_untake(&self->small.heap, span);
        return CUMR_NO_HOST_MEMORY();
    }
    CUMR_TRY(cache_wait_for_superblock(self, span, caller));
    mark_the_new_blocks(self, stream, size, caller);
    superblock->span = span;
    superblock->waste = cache_waste_of(cache_units_for(size));
    self->wasted_units += superblock->waste;
    cumr_lock_acquire(&stream->lock);
    superblock->owner = stream;
    stream->latest_superblock = (size_t)(superblock - self->superblocks);
    cache_arena_add_superblock(&stream->arena, stream->latest_superblock);
    note_superblock_count(self, stream);
    cumr_lock_release(&stream->lock);
    return CUMR_OK;
}

/* With the stream's lock. NULL if it has no empty superblock. */
static cache_span *remove_empty(cache *self, cache_stream *stream) {
    size_t index;
    if (!cache_arena_remove_superblock(&stream->arena, &index)) return NULL;
    cache_superblock *superblock = &self->superblocks[index];
    superblock->owner = NULL;
    self->wasted_units -= superblock->waste;
    return superblock->span;
}

void cache_superblocks_free_pending(cache *self, const cache_pending *entry) {
    cache_stream *owner = cache_superblock_of(self, entry->ptr)->owner;
    cumr_lock_acquire(&owner->lock);
    if (entry->is_chain) cache_arena_merge_chain(&owner->arena, cache_unit_of(self, entry->ptr));
    else cache_arena_merge(&owner->arena, cache_unit_of(self, entry->ptr));
    cache_span *empty = owner == self->commons ? remove_empty(self, owner) : NULL;
    cumr_lock_release(&owner->lock);
    if (empty) cache_heap_give(&self->small.heap, empty, NULL);
}

/* With the stream's lock. A raw pointer is released on the stream of its allocation by default. */
static bool note_origins(const cache_stream *stream, cache_unit *headers) {
    for (cache_unit *at = headers; at < headers + CACHE_SUPERBLOCK_UNITS; at += at->units) {
        if (at->state != CACHE_TAKEN || !at->held || at->has_origin) continue;
        cache_origin *origin = malloc(sizeof *origin);
        if (!origin) return false;
        *origin = (cache_origin){at->held, stream->order};
        if (!at->owns_stream) origin->order.stream = NULL;
        at->origin = origin;
        at->has_origin = true;
    }
    return true;
}

static void receive(cache *self, cache_stream *stream, uint32_t first) {
    cumr_lock_acquire(&stream->lock);
    stream->arena.superblock_count++;
    cache_arena_merge_chain(&stream->arena, first);
    note_superblock_count(self, stream);
    cumr_lock_release(&stream->lock);
}

/* With the stream's lock. False if it has no such superblock. A full one is in no bin, and is
 * looked for downwards from the last that the stream got. */
static bool choose_superblock(const cache *self, cache_stream *stream, unsigned units,
                              size_t *superblock) {
    uint32_t largest = cache_arena_find_largest(&stream->arena);
    *superblock = largest / CACHE_SUPERBLOCK_UNITS;
    if (largest != CACHE_NO_UNIT) return cache_arena_unit(&stream->arena, largest)->units >= units;
    if (units || !stream->arena.superblock_count) return false;
    size_t count = self->small.page_count * (self->small.page_size / CACHE_SUPERBLOCK);
    for (*superblock = stream->latest_superblock; self->superblocks[*superblock].owner != stream;)
        *superblock = (*superblock ? *superblock : count) - 1;
    stream->latest_superblock = *superblock;
    return true;
}

/* With the stream's lock. Fills in the entry for what is free in one superblock. */
static bool detach(cache *self, cache_stream *stream, unsigned units, cache_pending *entry) {
    size_t superblock;
    entry->span = remove_empty(self, stream);
    if (entry->span) return true;
    if (!choose_superblock(self, stream, units, &superblock) ||
        !note_origins(stream, self->superblocks[superblock].headers))
        return false;
    uint32_t first = cache_arena_detach(&stream->arena, superblock);
    self->superblocks[superblock].owner = self->commons;
    entry->kind = CACHE_SMALL_BLOCKS;
    entry->is_chain = true;
    entry->ptr = self->small.start + (uintptr_t)first * CACHE_UNIT;
    for (uint32_t at = first; at != CACHE_NO_UNIT; at = cache_arena_unit(&stream->arena, at)->next)
        entry->bytes += (size_t)cache_arena_unit(&stream->arena, at)->units * CACHE_UNIT;
    return true;
}

/* What is free in it waits for a mark that covers every free that went into it. */
static bool collect_one(cache *self, cache_stream *stream, unsigned units) {
    cache_pending *entry = cache_pending_new(1);
    if (!entry) return false;
    cumr_lock_acquire(&stream->lock);
    bool is_found = detach(self, stream, units, entry);
    if (is_found && (entry->span || entry->bytes))
        entry->marks[entry->count++] = cache_mark_frees_locked(stream);
    note_superblock_count(self, stream);
    cumr_lock_release(&stream->lock);
    if (is_found && !entry->span) receive(self, self->commons, CACHE_NO_UNIT);
    if (!entry->count) free(entry);
    else if (entry->span) cache_pending_add_span(self, entry, &self->small, entry->span);
    else cache_pending_add(self, entry);
    return is_found;
}

void cache_superblocks_collect(cache *self, cache_stream *stream, unsigned units) {
    while (stream != self->commons && stream->arena.superblock_count &&
           collect_one(self, stream, units)) {
    }
}

bool cache_superblock_adopt(cache *self, cache_stream *stream, size_t size) {
    cache_stream *commons = self->commons;
    if (!commons) return false;
    cumr_lock_acquire(&commons->lock);
    uint32_t first = cache_arena_find_largest(&commons->arena);
    bool is_found = first != CACHE_NO_UNIT &&
                    cache_arena_unit(&commons->arena, first)->units >= cache_units_for(size);
    if (is_found) {
        stream->latest_superblock = first / CACHE_SUPERBLOCK_UNITS;
        first = cache_arena_detach(&commons->arena, stream->latest_superblock);
        self->superblocks[stream->latest_superblock].owner = stream;
    }
    cumr_lock_release(&commons->lock);
    if (is_found) receive(self, stream, first);
    return is_found;
}

size_t cache_tolerated_spare(const cache *self) {
    return cumr_min(LEAST_SPARE, self->capacity / 16);
}

static cache_stream *turn(cache *self) {
    return CUMR_CONTAINER_OF(cache_ring_turn(&self->with_superblocks), cache_stream,
                             in_with_superblocks);
}

/* Taking from a stream is of no use unless its progress can be learned. */
static size_t spare_bytes(cache_stream *stream, unsigned units, size_t *steps) {
    if (!stream->marked_frees && !stream->is_own && !cumr_is_legacy(stream->handle)) return 0;
    cumr_lock_acquire(&stream->lock);
    size_t bytes = cache_arena_spare(&stream->arena, units, steps);
    cumr_lock_release(&stream->lock);
    return bytes;
}

static bool collect_idle(cache *self, const cache_stream *taker, unsigned units) {
    cache_stream *found[MOST_STREAMS];
    size_t count = 0, total = 0, steps = MOST_BLOCKS;
    for (size_t turns = cumr_min(self->with_superblocks.count, MOST_STREAMS); turns--;) {
        cache_stream *stream = turn(self);
        size_t bytes = stream == taker ? 0 : spare_bytes(stream, units, &steps);
        if (bytes) found[count++] = stream;
        total += bytes;
    }
    if (total <= cache_tolerated_spare(self) + self->usual_spare_bytes) return false;
    for (size_t i = 0; i < count; i++) {
        found[i]->has_lost_room = true;
        cache_superblocks_collect(self, found[i], units);
        cache_keep_promise(self, found[i], NULL, false);
        cache_pending_poll_stream(self, found[i]);
    }
    return true;
}

bool cache_superblock_adopt_idle(cache *self, cache_stream *stream, size_t size) {
    unsigned units = cache_units_for(size);
    const cache_span *fit = cache_heap_find(&self->small.heap, CACHE_SUPERBLOCK);
    if (fit && cache_is_mapped(&self->small, fit->start, fit->start + CACHE_SUPERBLOCK))
        return false;
    return collect_idle(self, stream, units > LEAST_UNITS ? units : LEAST_UNITS) &&
           cache_superblock_adopt(self, stream, size);
}

/* Streams that take turns would pass one superblock around for ever, so each that comes back for
 * room raises what all may keep. */
void cache_superblock_note_need(cache *self, cache_stream *stream) {
    if (stream->has_lost_room)
        self->usual_spare_bytes = cumr_min(self->usual_spare_bytes + CACHE_SUPERBLOCK,
                                           cumr_min(MOST_USUAL_SPARE, self->capacity / 8));
    stream->has_lost_room = false;
}

/* The blocks that a sleep asks for and that lie outside its wings. */
#include "resources/cache/family.h"

typedef struct {
    cache *head;
    const cumr_side *side;
    size_t bytes;
} tally;

static bool is_asked_for(const tally *self, cumr_tag_id tag) {
    return cumr_sleep_cohort_of(tag) && cumr_side_covers(self->side, tag);
}

static void count_entry(cumr_block *block, void *user) {
    tally *self = user;
    if (block->kind != CUMR_BLOCK_NATIVE || cumr_block_state_of(block) != CUMR_BLOCK_OUT ||
        !is_asked_for(self, block->tag))
        return;
    const cache *owner = cache_owner(&self->head->base, block->ptr);
    if (owner == self->head || !cumr_side_covers(self->side, owner->wing.cohort))
        self->bytes += block->size;
}

static void count_large(tally *self) {
    cache *head = self->head;
    cache_lock(head);
    for (const cache_span *span = head->large.heap.tail; span; span = span->previous)
        if (!span->is_free && cache_block_start(head, span->start)->raw == span->start &&
            is_asked_for(self, span->tag))
            self->bytes += span->requested;
    cache_unlock(head);
}

/* False past the last. The locks are held for one superblock at a time. */
static bool count_small(tally *self, size_t index) {
    cache *head = self->head;
    cache_lock(head);
    bool is_there = index * CACHE_SUPERBLOCK < head->small.page_count * head->small.page_size;
    cache_stream *owner = is_there ? head->superblocks[index].owner : NULL;
    if (owner) {
        const cache_unit *first = head->superblocks[index].headers;
        cumr_lock_acquire(&owner->lock);
        for (const cache_unit *at = first; at < first + CACHE_SUPERBLOCK_UNITS; at += at->units)
            if (at->state == CACHE_TAKEN && at->held && is_asked_for(self, at->tag))
                self->bytes += cache_unit_requested(at);
        cumr_lock_release(&owner->lock);
    }
    cache_unlock(head);
    return is_there;
}

size_t cache_count_strays(cache *head, const cumr_side *side) {
    tally self = {head, side, 0};
    cumr_ledger_visit(&head->base.ledger, count_entry, &self);
    count_large(&self);
    for (size_t index = 0; count_small(&self, index); index++) {
    }
    return self.bytes;
}

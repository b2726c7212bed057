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

static void count_raw(void *user, const cumr_holder *holder) {
    tally *self = user;
    if (is_asked_for(self, holder->tag)) self->bytes += holder->size;
}

size_t cache_count_strays(cache *head, const cumr_side *side) {
    tally self = {head, side, 0};
    cumr_ledger_visit(&head->base.ledger, count_entry, &self);
    cache_visit_raw(&head->base, count_raw, &self);
    return self.bytes;
}

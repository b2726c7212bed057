/* A treap by address, whose nodes know the furthest end beneath them. */
#include "core/records/ranges.h"

enum { FEW_BLOCKS = 4, CHANGES_TO_SPARE = 64 };

typedef struct node {
    struct node *below[2];
    cumr_block *block;
    uintptr_t furthest;
} node;

struct cumr_ranges {
    node *root;
    size_t changes; /* since the last question */
};

typedef struct {
    uintptr_t start, end;
    void (*visit)(cumr_block *block, void *user);
    void *user;
} question;

static uint64_t priority(const node *self) {
    uint64_t hash = cumr_ledger_hash((uintptr_t)self->block);
    return cumr_ledger_hash(hash ^ hash >> 32);
}

static int side_for(const node *self, const cumr_block *block) {
    return block->ptr != self->block->ptr ? block->ptr > self->block->ptr
                                          : (uintptr_t)block > (uintptr_t)self->block;
}

static node *updated(node *self) {
    self->furthest = self->block->ptr + self->block->capacity;
    for (int side = 0; side < 2; side++)
        if (self->below[side] && self->below[side]->furthest > self->furthest)
            self->furthest = self->below[side]->furthest;
    return self;
}

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic */
static node *with(node *self, node *added) {
    if (!self) return updated(added);
    int side = side_for(self, added->block);
    node *child = self->below[side] = with(self->below[side], added);
    if (priority(child) <= priority(self)) return updated(self);
    self->below[side] = child->below[!side];
    child->below[!side] = updated(self);
    return updated(child);
}

static node *joined(node *low, node *high) {
    if (!low || !high) return low ? low : high;
    if (priority(low) > priority(high)) {
        low->below[1] = joined(low->below[1], high);
        return updated(low);
    }
    high->below[0] = joined(low, high->below[0]);
    return updated(high);
}

static node *without(node *self, const cumr_block *block) {
    if (!self) return NULL;
    if (self->block == block) {
        node *rest = joined(self->below[0], self->below[1]);
        free(self);
        return rest;
    }
    int side = side_for(self, block);
    self->below[side] = without(self->below[side], block);
    return updated(self);
}

static void free_nodes(node *self) {
    if (!self) return;
    free_nodes(self->below[0]);
    free_nodes(self->below[1]);
    free(self);
}

static void offer(cumr_block *block, const question *asked) {
    if (block->ptr <= asked->start && block->ptr + block->capacity >= asked->end)
        asked->visit(block, asked->user);
}

static void search(const node *self, const question *asked) {
    for (; self && self->furthest >= asked->end; self = self->below[1]) {
        search(self->below[0], asked);
        if (self->block->ptr > asked->start) return;
        offer(self->block, asked);
    }
}
/* NOLINTEND(misc-no-recursion) */

CUMR_SLOW_PATH void cumr_shard_drop_ranges(cumr_shard *shard) {
    if (shard->ranges) free_nodes(shard->ranges->root);
    free(shard->ranges);
    shard->ranges = NULL;
}

static void add(cumr_shard *shard, cumr_block *block) {
    node *added = calloc(1, sizeof *added);
    if (!added) {
        cumr_shard_drop_ranges(shard);
        return;
    }
    added->block = block;
    shard->ranges->root = with(shard->ranges->root, added);
}

/* Once keeping it has cost more than making it again would, it goes. */
CUMR_SLOW_PATH void cumr_shard_change_ranges(cumr_shard *shard, cumr_block *block, bool is_added) {
    if (++shard->ranges->changes > shard->count + CHANGES_TO_SPARE) cumr_shard_drop_ranges(shard);
    else if (is_added) add(shard, block);
    else shard->ranges->root = without(shard->ranges->root, block);
}

static void build(cumr_shard *shard) {
    shard->ranges = calloc(1, sizeof *shard->ranges);
    for (size_t i = 0; i <= shard->mask; i++)
        for (cumr_block *block = shard->buckets[i]; block && shard->ranges; block = block->next)
            add(shard, block);
}

/* Without host memory, it looks at every block. */
void cumr_shard_visit_around(cumr_shard *shard, uintptr_t ptr, size_t size,
                             void (*visit)(cumr_block *block, void *user), void *user) {
    question asked = {ptr, ptr + (size ? size : 1), visit, user};
    if (!shard->count) return;
    if (!shard->ranges && shard->count > FEW_BLOCKS) build(shard);
    if (shard->ranges) {
        shard->ranges->changes = 0;
        search(shard->ranges->root, &asked);
        return;
    }
    for (size_t i = 0; i <= shard->mask; i++)
        for (cumr_block *block = shard->buckets[i]; block; block = block->next)
            offer(block, &asked);
}

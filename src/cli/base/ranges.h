/* Ranges of addresses that do not overlap, in a treap. A range stays where it is until it is
 * removed, and its owner may move its ends as long as it overlaps no other. */
#pragma once

#include "core/base/compiler.h"

typedef struct range {
    uint64_t start, end;
    struct range *left, *right;
    uint32_t priority;
    uint32_t kind; /* this and the next are the owner's, and a new range has zeros there */
    uint64_t words[4];
} range;

/* It starts as zeros. */
typedef struct {
    range *root, *spare;
    uint64_t random;
} range_set;

/* The lowest that overlaps, or NULL. */
static inline range *ranges_find(const range_set *self, uint64_t start, uint64_t end) {
    range *lowest = NULL;
    for (range *at = self->root; at;) {
        if (at->end <= start) {
            at = at->right;
            continue;
        }
        lowest = at;
        at = at->start <= start ? NULL : at->left;
    }
    return lowest && lowest->start < end ? lowest : NULL;
}

static inline range *ranges_next(const range_set *self, const range *previous) {
    return ranges_find(self, previous ? previous->end : 0, UINT64_MAX);
}

/* These two give NULL for lack of memory. The second joins it to those that it overlaps or touches.
 */
range *ranges_add(range_set *self, uint64_t start, uint64_t end);
range *ranges_merge(range_set *self, uint64_t start, uint64_t end);

/* Takes those addresses out of one range that overlaps them. False for lack of memory. */
bool ranges_cut(range_set *self, range *from, uint64_t start, uint64_t end);

void ranges_remove(range_set *self, range *gone);
void ranges_free(range_set *self);

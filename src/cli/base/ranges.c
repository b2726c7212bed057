#include "cli/base/ranges.h"

#include <stdlib.h>
#include <string.h>

range *ranges_add(range_set *self, uint64_t start, uint64_t end) {
    range *added = self->spare ? self->spare : malloc(sizeof *added), **link = &self->root;
    if (!added) return NULL;
    if (self->spare) self->spare = added->left;
    self->random = self->random * 6364136223846793005U + 1442695040888963407U;
    *added = (range){start, end, .priority = (uint32_t)(self->random >> 32)};
    while (*link && (*link)->priority > added->priority)
        link = start < (*link)->start ? &(*link)->left : &(*link)->right;
    range **below = &added->left, **above = &added->right;
    for (range *at = *link; at;) {
        if (at->start < start) {
            *below = at;
            at = *(below = &at->right);
        } else {
            *above = at;
            at = *(above = &at->left);
        }
    }
    *below = *above = NULL;
    return *link = added;
}

void ranges_remove(range_set *self, range *gone) {
    range **link = &self->root, *below = gone->left, *above = gone->right;
    while (*link != gone) link = gone->start < (*link)->start ? &(*link)->left : &(*link)->right;
    while (below && above) {
        if (below->priority > above->priority) {
            *link = below;
            below = *(link = &below->right);
        } else {
            *link = above;
            above = *(link = &above->left);
        }
    }
    *link = below ? below : above;
    gone->left = self->spare;
    self->spare = gone;
}

range *ranges_merge(range_set *self, uint64_t start, uint64_t end) {
    for (range *at; (at = ranges_find(self, start - (start > 0), end + (end < UINT64_MAX)));) {
        if (at->start <= start && end <= at->end) return at;
        start = cumr_min(start, at->start);
        end = cumr_max(end, at->end);
        ranges_remove(self, at);
    }
    return ranges_add(self, start, end);
}

bool ranges_cut(range_set *self, range *from, uint64_t start, uint64_t end) {
    uint64_t old_end = from->end;
    if (from->start >= start) {
        if (old_end <= end) ranges_remove(self, from);
        else from->start = end;
        return true;
    }
    from->end = start;
    if (old_end <= end) return true;
    range *rest = ranges_add(self, end, old_end);
    if (!rest) return false;
    rest->kind = from->kind;
    memcpy(rest->words, from->words, sizeof rest->words);
    return true;
}

void ranges_free(range_set *self) {
    while (self->root) ranges_remove(self, self->root);
    for (range *next; self->spare; self->spare = next) {
        next = self->spare->left;
        free(self->spare);
    }
}

/* Ranges of addresses that do not overlap, in a tree of <search.h>. The caller locks it. */
#pragma once

#include <search.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
    uintptr_t start;
    size_t size;
    void *owner;
} run_range;

/* Ranges that overlap compare equal. */
static inline int run_compare_ranges(const void *left, const void *right) {
    const run_range *a = left, *b = right;
    if (a->start < b->start) return b->start - a->start >= a->size ? -1 : 0;
    return a->start - b->start >= b->size;
}

/* Any that overlaps, or NULL. */
static inline run_range *run_ranges_find(void *const *tree, uintptr_t start, size_t size) {
    run_range **node = tfind(&(run_range){start, size, NULL}, tree, run_compare_ranges);
    return node ? *node : NULL;
}

/* False without host memory, or if it overlaps another. */
static inline bool run_ranges_add(void **tree, run_range value) {
    run_range *range = malloc(sizeof *range);
    if (range) *range = value;
    run_range **node = range ? tsearch(range, tree, run_compare_ranges) : NULL;
    if (node && *node == range) return true;
    free(range);
    return false;
}

static inline void run_ranges_remove(void **tree, run_range *range) {
    tdelete(range, tree, run_compare_ranges);
    free(range);
}

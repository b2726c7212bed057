#include "c/occupancy.h"

#include <cumr/resource.h>

#include <stdatomic.h>
#include <stdlib.h>

/* A bit for each unit, in leaves that cover 1 GiB each. Devices have 49 bits of address. */
enum { WORD_BITS = 64, LEAF_WORDS = 1 << 16, LEAVES = 1 << 19 };

typedef _Atomic uint64_t word;

static _Atomic(word *) leaves[LEAVES];

static word *word_of(uintptr_t unit) {
    uintptr_t index = unit / WORD_BITS;
    _Atomic(word *) *place = &leaves[index / LEAF_WORDS % LEAVES];
    word *leaf = atomic_load_explicit(place, memory_order_acquire);
    if (!leaf) {
        word *fresh = calloc(LEAF_WORDS, sizeof *fresh);
        if (!fresh) abort();
        if (atomic_compare_exchange_strong(place, &leaf, fresh)) leaf = fresh;
        else free(fresh);
    }
    return &leaf[index % LEAF_WORDS];
}

/* Returns whether all of the range was clear before. */
static bool flip(const void *ptr, size_t size) {
    uintptr_t unit = (uintptr_t)ptr / CUMR_ALIGNMENT;
    uintptr_t end = ((uintptr_t)ptr + size + CUMR_ALIGNMENT - 1) / CUMR_ALIGNMENT;
    uint64_t found = 0;
    while (unit < end) {
        uintptr_t first = unit % WORD_BITS;
        uintptr_t count = end - unit < WORD_BITS - first ? end - unit : WORD_BITS - first;
        uint64_t mask = UINT64_MAX >> (WORD_BITS - count) << first;
        found |= atomic_fetch_xor_explicit(word_of(unit), mask, memory_order_relaxed) & mask;
        unit += count;
    }
    return !found;
}

bool occupy(const void *ptr, size_t size) {
    return flip(ptr, size);
}

void vacate(const void *ptr, size_t size) {
    flip(ptr, size);
}

/* A hash table with open addressing. */
#include "hosts/run/engine/engine.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

static size_t home_of(const run_table *self, uintptr_t key) {
    return (size_t)(key * UINT64_C(0x9E3779B97F4A7C15) >> (64 - __builtin_ctzll(self->capacity)));
}

static size_t after(const run_table *self, size_t place) {
    return (place + 1) & (self->capacity - 1);
}

/* The key's entry, or the empty one that it would get. */
static run_block *probe(const run_table *self, uintptr_t key) {
    size_t place = home_of(self, key);
    while (self->entries[place].key && self->entries[place].key != key) place = after(self, place);
    return &self->entries[place];
}

run_block *run_table_find(const run_table *self, uintptr_t key) {
    run_block *entry = self->count ? probe(self, key) : NULL;
    return entry && entry->key ? entry : NULL;
}

CUMR_SLOW_PATH static void grow(run_table *self) {
    size_t capacity = self->capacity ? 2 * self->capacity : FIRST_CAPACITY;
    run_table larger = {calloc(capacity, sizeof(run_block)), capacity, self->count};
    if (!larger.entries) return;
    for (size_t i = 0; i < self->capacity; i++)
        if (self->entries[i].key) *probe(&larger, self->entries[i].key) = self->entries[i];
    free(self->entries);
    *self = larger;
}

/* One that cannot grow fills up, but for the empty entry that ends every search. */
run_block *run_table_add(run_table *self, uintptr_t key) {
    if (2 * self->count >= self->capacity) grow(self);
    if (self->count + 1 >= self->capacity) return NULL;
    run_block *entry = probe(self, key);
    self->count += !entry->key;
    entry->key = key;
    return entry;
}

/* Each later entry of the run moves into the gap, unless its home lies past that. */
void run_table_remove(run_table *self, run_block *entry) {
    size_t gap = (size_t)(entry - self->entries), mask = self->capacity - 1;
    for (size_t at = after(self, gap); self->entries[at].key; at = after(self, at)) {
        if (((at - home_of(self, self->entries[at].key)) & mask) < ((at - gap) & mask)) continue;
        self->entries[gap] = self->entries[at];
        gap = at;
    }
    self->entries[gap] = (run_block){0};
    self->count--;
}

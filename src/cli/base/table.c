#include "cli/base/table.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 64 };

static uint64_t *key_at(const record_table *self, size_t slot) {
    return (uint64_t *)(void *)(self->records + slot * self->record_size);
}

static size_t slot_of(const record_table *self, const void *record) {
    return (size_t)((const char *)record - self->records) / self->record_size;
}

/* Two rounds, since addresses come in strides that one multiplication would leave in clusters. */
static size_t home_of(const record_table *self, uint64_t key) {
    const uint64_t odd = 0x9E3779B97F4A7C15U;
    key *= odd;
    key = (key ^ key >> 32) * odd;
    return (key ^ key >> 32) & (self->capacity - 1);
}

/* The key's record, or the empty one where it belongs. */
static uint64_t *probe(const record_table *self, uint64_t key) {
    for (size_t slot = home_of(self, key);; slot = (slot + 1) & (self->capacity - 1)) {
        uint64_t *found = key_at(self, slot);
        if (!*found || *found == key) return found;
    }
}

void *table_find(const record_table *self, uint64_t key) {
    uint64_t *found = self->count ? probe(self, key) : NULL;
    return found && *found ? found : NULL;
}

static bool grow(record_table *self) {
    record_table larger = *self;
    larger.capacity = self->capacity ? 2 * self->capacity : FIRST_CAPACITY;
    larger.records = calloc(larger.capacity, self->record_size);
    if (!larger.records) return false;
    for (uint64_t *key = NULL; (key = table_next(self, key));)
        memcpy(probe(&larger, *key), key, self->record_size);
    free(self->records);
    *self = larger;
    return true;
}

void *table_add(record_table *self, uint64_t key) {
    if (self->count >= self->capacity / 4 * 3 && !grow(self)) return NULL;
    uint64_t *record = probe(self, key);
    *record = key;
    self->count++;
    return record;
}

/* Later records move up into the gap, so that a long log leaves no tombstones. */
void table_remove(record_table *self, void *record) {
    size_t mask = self->capacity - 1, gap = slot_of(self, record);
    for (size_t slot = (gap + 1) & mask; *key_at(self, slot); slot = (slot + 1) & mask) {
        if (((slot - home_of(self, *key_at(self, slot))) & mask) < ((slot - gap) & mask)) continue;
        memcpy(key_at(self, gap), key_at(self, slot), self->record_size);
        gap = slot;
    }
    memset(key_at(self, gap), 0, self->record_size);
    self->count--;
}

void *table_next(const record_table *self, void *previous) {
    for (size_t slot = previous ? slot_of(self, previous) + 1 : 0; slot < self->capacity; slot++)
        if (*key_at(self, slot)) return key_at(self, slot);
    return NULL;
}

void table_free(record_table *self) {
    free(self->records);
    *self = (record_table){.record_size = self->record_size};
}

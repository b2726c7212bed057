/* A hash table of records of one size, each of which begins with its key: a uint64_t, never 0.
 * A record's address is good until the next addition or removal. */
#pragma once

#include "core/base/compiler.h"

typedef struct {
    size_t record_size, count, capacity;
    char *records;
} record_table;

void *table_find(const record_table *self, uint64_t key);

/* The key must be absent. Returns a record that is zero but for it, or NULL for lack of memory. */
void *table_add(record_table *self, uint64_t key);
void table_remove(record_table *self, void *record);

/* The record after previous, or the first for NULL, in no particular order. */
void *table_next(const record_table *self, void *previous);
void table_free(record_table *self);

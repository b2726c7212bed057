/* A pickle of plain data, as a tree of values. Nothing here can run code: an instruction that names
 * or calls any is an error. */
#pragma once

#include "cli/log/input.h"

/* The kinds that a snapshot needs. Any other value, such as None or a negative number, is 0. */
typedef uintptr_t pickle_value;
typedef enum { PICKLE_NUMBER = 1, PICKLE_TEXT, PICKLE_LIST, PICKLE_DICTIONARY } pickle_kind;

typedef struct pickle_object {
    struct pickle_object *older;
    pickle_kind kind;
    uint32_t note; /* the reader's, at first 0 */
    size_t count;  /* of items, where keys and values take turns; or the number */
    pickle_value *items;
    char text[];
} pickle_object;

typedef struct {
    pickle_value root;
    pickle_object *newest;
} pickle;

/* Free it also after a failure. */
cumr_status pickle_load(pickle *self, log_input *input);
void pickle_free(pickle *self);

/* NULL for a value of another kind. A tuple is a list. */
static inline pickle_object *pickle_as(pickle_value value, pickle_kind kind) {
    pickle_object *object = value & 1 ? NULL : (pickle_object *)value;
    return object && object->kind == kind ? object : NULL;
}

static inline const char *pickle_text(pickle_value value) {
    const pickle_object *object = pickle_as(value, PICKLE_TEXT);
    return object ? object->text : NULL;
}

bool pickle_number(pickle_value value, uint64_t *number);

/* 0 if it is no dictionary, or has no such key among its first 128. */
pickle_value pickle_get(pickle_value dictionary, const char *key);

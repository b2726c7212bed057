/* Keeping the few largest of many records. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline void cumr_keep_largest(void *array, size_t array_size, const void *record,
                                     size_t record_size, size_t key_offset) {
    char *first = array, *end = first + array_size, *place = end;
    uint64_t key, other;
    memcpy(&key, (const char *)record + key_offset, sizeof key);
    for (; place > first; place -= record_size) {
        memcpy(&other, place - record_size + key_offset, sizeof other);
        if (other >= key) break;
    }
    if (place == end) return;
    memmove(place + record_size, place, (size_t)(end - place) - record_size);
    memcpy(place, record, record_size);
}

/* The array starts as zeros, and stays in falling order of that member, which has 64 bits. */
#define CUMR_KEEP_LARGEST(array, record, member)                                                   \
    cumr_keep_largest(array, sizeof(array), record, sizeof *(array),                               \
                      offsetof(__typeof__(*(array)), member))

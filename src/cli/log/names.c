#include "cli/log/names.h"

#include "core/base/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint64_t hash, number;
} name_entry;

static cumr_status append(name_table *self, uint64_t hash, const char *text) {
    if (!self->texts) self->texts = calloc(MOST_NAMES, sizeof *self->texts);
    char *copy = self->texts ? strdup(text) : NULL;
    name_entry *entry = copy ? table_add(&self->by_hash, hash) : NULL;
    if (!entry) {
        free(copy);
        return CUMR_NO_HOST_MEMORY();
    }
    self->texts[self->count++] = copy;
    entry->number = self->latest = self->count;
    return CUMR_OK;
}

/* A text whose hash another has takes the next odd one. */
cumr_status names_add(name_table *self, const char *text, uint32_t *number) {
    *number = *text ? self->latest : 0;
    if (!*text || (*number && strcmp(text, names_text(self, *number)) == 0)) return CUMR_OK;
    uint64_t hash = 0xCBF29CE484222325U; /* FNV-1a */
    for (const char *at = text; *at; at++) hash = (hash ^ (unsigned char)*at) * 0x100000001B3U;
    self->by_hash.record_size = sizeof(name_entry);
    hash |= 1;
    for (const name_entry *entry; (entry = table_find(&self->by_hash, hash)); hash += 2) {
        *number = self->latest = (uint32_t)entry->number;
        if (strcmp(text, names_text(self, *number)) == 0) return CUMR_OK;
    }
    *number = 0;
    self->is_full = self->count == MOST_NAMES;
    if (self->is_full) return CUMR_OK;
    CUMR_TRY(append(self, hash, text));
    *number = self->count;
    return CUMR_OK;
}

void names_free(name_table *self) {
    for (uint32_t i = 0; i < self->count; i++) free(self->texts[i]);
    free((void *)self->texts);
    table_free(&self->by_hash);
}

bool stack_next_frame(const char **stack, char frame[CUMR_LONGEST_FRAME]) {
    if (!*stack) return false;
    const char *next = strstr(*stack, CUMR_BETWEEN_FRAMES);
    snprintf(frame, CUMR_LONGEST_FRAME, "%.*s",
             next ? (int)(next - *stack) : CUMR_LONGEST_FRAME - 1, *stack);
    *stack = next ? next + strlen(CUMR_BETWEEN_FRAMES) : NULL;
    return true;
}

/* The texts that rows share, by number. 0 stands for none. */
#pragma once

#include "cli/base/table.h"
#include "core/base/stacks.h"

/* It starts as zeros. */
typedef struct {
    char **texts;
    uint32_t count, latest; /* the numbers go from 1 to the count */
    record_table by_hash;
    bool is_full;
} name_table;

enum { MOST_NAMES = 65535 };

/* An empty text has no number, nor has one that finds the table full. */
cumr_status names_add(name_table *self, const char *text, uint32_t *number);
void names_free(name_table *self);

static inline const char *names_text(const name_table *self, uint32_t number) {
    return number ? self->texts[number - 1] : NULL;
}

/* Takes the next frame off the text of a stack, which may be NULL. False after the last. */
bool stack_next_frame(const char **stack, char frame[CUMR_LONGEST_FRAME]);

/* Cuts a job's past into stretches of whole steps. A log does not mark its steps, and the layers of
 * one pass through a model look much like them. docs/failures.md has the rules. */
#pragma once

#include "cli/log/tape.h"

typedef struct {
    uint64_t kept, freed;
    bool has_layers, has_entered, has_repeated;
} stretch_signs;

/* It starts as zeros, but for the first two. */
typedef struct {
    const name_table *stacks;
    uint64_t all_freed; /* before the failure */
    bool is_in_model, has_python;
    stretch_signs signs; /* of the stretch in the making */
    uint8_t places[MOST_NAMES + 1];
} step_finder;

typedef enum { STRETCH_GOES_ON, STRETCH_OF_STEPS, STRETCH_OF_FILLING } stretch_end;

/* A block is kept if it is live at the failure. A stretch can end just before such a block. */
stretch_end steps_note_allocation(step_finder *self, const tape_row *row, bool is_kept);

static inline void steps_note_free(step_finder *self, uint64_t size) {
    self->signs.freed += size;
}

stretch_end steps_judge_stretch(const step_finder *self);

/* Signs of where a job's steps end. A log does not mark them, and the layers of one pass through a
 * model look much like them. docs/failures.md has the rules. */
#pragma once

#include "cli/log/tape.h"

/* How far the job has come. All of these only rise. */
typedef struct {
    uint64_t kept, freed; /* bytes; the first are of blocks that are still live at the failure */
    uint64_t in_model;    /* allocations in a pass through a model, or in loading one */
    uint64_t entries;     /* passes through a model of several layers, begun from other code */
    uint64_t repeats;     /* allocations from a stack at which a pass has begun */
} job_progress;

/* It starts as zeros, but for the stacks. */
typedef struct {
    const name_table *stacks;
    job_progress now;
    uint8_t place;    /* of the latest allocation from Python */
    bool has_entered; /* the pass that it was in is among the entries */
    uint8_t places[MOST_NAMES + 1];
} step_finder;

void steps_note_stack(step_finder *self, uint32_t stack);
bool steps_is_loader(const step_finder *self, uint32_t noted_stack);

typedef enum {
    STRETCH_GOES_ON,
    STRETCH_OF_FILLING, /* the job has kept much of what it took */
    STRETCH_OF_LIKELY_STEPS,
    STRETCH_OF_STEPS
} stretch_kind;

/* What the job has done since start. With no sure sign, it takes that many freed bytes to tell. */
stretch_kind steps_judge(const step_finder *self, const job_progress *start, uint64_t least_freed);

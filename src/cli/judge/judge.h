/* Checks the blocks that a policy gives. A process has one judge. */
#pragma once

#include "cli/judge/witness.h"
#include "core/base/status.h"

/* After the back end has loaded. unit is what numbers count, such as "line". */
void judge_start(const char *unit);
void judge_end(void);

typedef struct {
    uint64_t ptr, size;
    range *record; /* NULL if it overlaps another */
} judged_block;

/* Both return NULL, or a word for the fault, whose text is then cumr_last_error(). The second comes
 * before the release. graph is that which the stream is capturing, or 0. */
const char *judge_allocation(judged_block *block, CUstream stream, uint64_t number, uint32_t graph);
const char *judge_release(const judged_block *block, CUstream stream, uint64_t number,
                          uint32_t graph);

/* The block is in use on that stream too, up to its release. The judge knows of one such. */
void judge_record_stream(const judged_block *block, CUstream stream);

/* Graphs count from 1, and end in that order. */
void judge_end_graphs(uint32_t last);

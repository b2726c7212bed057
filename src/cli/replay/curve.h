/* Memory over a log, in a fixed number of spans that keep their extremes. */
#pragma once

#include "cli/log/tape.h"

/* The tags with the highest peaks have a stripe each, between these two. */
enum { STRIPE_WITHOUT_TAG, STRIPE_OF_OTHER_TAGS = 8, STRIPES, CURVE_SPANS = 1024 };

typedef struct {
    uint32_t tags[STRIPES];
    uint8_t of_tag[MOST_NAMES + 1];
} memory_stripes;

void stripes_choose(memory_stripes *self, const log_tape *tape);

typedef struct {
    uint64_t least, most, reserved;
    uint64_t stripes[STRIPES]; /* when the most was requested */
} curve_span;

/* It starts as zeros. */
typedef struct {
    size_t count;
    curve_span latest, spans[CURVE_SPANS];
} memory_curve;

/* From 0 to 1, by time if the log has that, and else by line. */
double curve_position(const log_tape *tape, const tape_row *row);

/* A stripe changes by that much, which may wrap around. Positions must not fall. */
void curve_add(memory_curve *self, double position, unsigned stripe, uint64_t change,
               uint64_t reserved);

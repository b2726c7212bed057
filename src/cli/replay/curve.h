/* Memory over a log, in a fixed number of spans that keep their extremes. */
#pragma once

#include "cli/log/tape.h"

/* The tags with the highest peaks have a band each, between these two. */
enum { BAND_WITHOUT_TAG, BAND_OF_OTHER_TAGS = 8, BANDS, CURVE_SPANS = 1024 };

typedef struct {
    uint32_t tags[BANDS];
    uint8_t of_tag[MOST_NAMES + 1];
} memory_bands;

void bands_choose(memory_bands *self, const log_tape *tape);

typedef struct {
    uint64_t least, most, reserved;
    uint64_t bands[BANDS]; /* when the most was requested */
} curve_span;

/* It starts as zeros. */
typedef struct {
    size_t count;
    curve_span latest, spans[CURVE_SPANS];
} memory_curve;

/* From 0 to 1, by time if the log has that, and else by line. */
double curve_position(const log_tape *tape, const tape_row *row);

/* A band changes by that much, which may wrap around. Positions must not fall. */
void curve_add(memory_curve *self, double position, unsigned band, uint64_t change,
               uint64_t reserved);

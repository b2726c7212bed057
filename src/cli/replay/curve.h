/* Memory along an axis of unknown length, in a fixed number of spans that keep their extremes. */
#pragma once

#include "core/base/compiler.h"

enum { CURVE_SPANS = 1024 };

typedef enum { LEAST_REQUESTED, MOST_REQUESTED, MOST_RESERVED, CURVE_LEVELS } curve_level;

typedef struct {
    uint64_t bytes[CURVE_LEVELS];
} curve_span;

/* It starts as zeros. Span i covers the positions from i << shift. */
typedef struct {
    unsigned shift;
    size_t count;
    curve_span latest, spans[CURVE_SPANS];
} memory_curve;

/* Positions must not fall. */
void curve_add(memory_curve *self, uint64_t position, uint64_t requested, uint64_t reserved);

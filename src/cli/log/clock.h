/* Turns a log's times of day into microseconds since its first row. */
#pragma once

#include "core/base/compiler.h"

/* It starts as zeros. */
typedef struct {
    uint64_t first, elapsed, latest;
    bool has_started, is_unreadable;
} log_clock;

void clock_advance(log_clock *self, const char *time);

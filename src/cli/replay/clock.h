/* Turns a log's times of day into microseconds since its first row. */
#ifndef CUMR_CLI_REPLAY_CLOCK_H
#define CUMR_CLI_REPLAY_CLOCK_H

#include "core/base/compiler.h"

/* It starts as zeros. */
typedef struct {
    uint64_t elapsed, latest;
    bool has_started, is_unreadable;
} log_clock;

void clock_advance(log_clock *self, const char *time);

#endif

/* Progress on stderr, once a run has proved long. */
#pragma once

#include "cli/replay/input.h"

typedef struct {
    size_t policy, policy_count;
    uint64_t start, due;
    bool is_terminal, needs_erasing;
} progress_meter;

void progress_start(progress_meter *self, size_t policy, size_t policy_count);
void progress_update(progress_meter *self, uint64_t rows, const log_input *input);
void progress_end(const progress_meter *self);

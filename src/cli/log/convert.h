/* cumr convert: between traces and PyTorch's memory snapshots. */
#pragma once

#include "cli/log/tape.h"

#include <stdio.h>

/* Takes the words from "convert" on, which end with NULL. Returns the exit code. */
int convert_main(char **words);

/* snapshot_writer.c */
cumr_status write_snapshot(FILE *file, const log_tape *tape);

static inline uint64_t handle_of(uint64_t stream) {
    return stream >> 32 == THREADS_STREAM >> 32 ? PER_THREAD_HANDLE : stream;
}

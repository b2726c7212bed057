/* cumr check: seeded workloads that look for a policy's faults. */
#pragma once

#include "cli/judge/rehearsal.h"

enum { CHECK_MOST_WORDS = 256 };

typedef struct {
    const char *policy; /* NULL is the plain cache */
    cumr_setting settings[CHECK_MOST_WORDS];
    const char *tags[CHECK_MOST_WORDS];
    size_t setting_count, tag_count, device_memory;
    uint64_t seed;
    struct check_result {
        bool has_loaded;
        uint64_t step, served, refused, captures, reloads;
        char doing[32];
    } * result; /* in shared memory */
} check_run;

/* Takes the words from "check" on, which end with NULL. Returns the exit code. */
int check_main(char **words);

/* workload.c. It takes a check_run and has a process to itself. A fault is its failure. */
cumr_status check_workload(void *run);

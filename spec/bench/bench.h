/* What the benchmarks share. Each prints "name value" lines, which run.lua turns into ratios. */
#ifndef CUMR_SPEC_BENCH_H
#define CUMR_SPEC_BENCH_H

#include "core/stream/order.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline void must(cumr_status status) {
    if (status == CUMR_OK) return;
    fprintf(stderr, "%s\n", cumr_last_error());
    exit(EXIT_FAILURE);
}

static inline void must_drive(CUresult result) {
    if (result != CUDA_SUCCESS) must(cumr_set_error(CUMR_ERROR_DRIVER, "driver error %d", result));
}

/* library is what dlopen gave, and function points to a function pointer. */
static inline void find_function(void *library, const char *name, void *function) {
    void *address = library ? dlsym(library, name) : NULL;
    if (!address) must(cumr_set_error(CUMR_ERROR_DRIVER, "%s", dlerror()));
    memcpy(function, &address, sizeof address);
}

static inline double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static inline int by_value(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static inline double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, by_value);
    return values[count / 2];
}

/* The numbers below count in a random order that is the same in every run. The caller frees them.
 */
static inline uint32_t *shuffled(size_t count) {
    uint32_t *order = calloc(count, sizeof *order);
    uint64_t state = 1;
    if (!order) abort();
    for (uint32_t i = 0; i < count; i++) {
        state = state * 6364136223846793005ULL + 1442695040888963407ULL;
        uint32_t other = (uint32_t)(state >> 33) % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

/* Makes device 0's context current, as a CUDA program has it, and returns a stream of the host's.
 */
static inline CUstream open_device(void) {
    cumr_context *context;
    CUstream stream;
    must(cumr_context_get(0, &context));
    must_drive(cumr_driver.context_push(context->handle));
    must_drive(cumr_driver.stream_create(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

#endif

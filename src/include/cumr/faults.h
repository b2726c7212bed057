/* The Faults adaptor, which fails chosen allocations to test how a program handles a lack of
 * memory.
 *
 * An injected failure is a CUMR_ERROR_OUT_OF_MEMORY, and its message has the options that reproduce
 * it. cumr itself does not retry it, but a script's `on_exhausted` may. See
 * docs/adaptors.md#faults.
 *
 * In these functions, `mr` is such an adaptor, or a policy's resource or an adaptor that has one
 * beneath it. Any other resource fails with CUMR_ERROR_INVALID_ARGUMENT. */
#ifndef CUMR_FAULTS_H
#define CUMR_FAULTS_H

#include <cumr/tag.h>

/* Chooses the allocations that fail. `min_size`, `max_size` and `tag` say which requests are
 * candidates, by default all of them. `nth` and `chance` say which candidates fail. If both are 0,
 * the candidates are only counted. */
typedef struct cumr_faults_options {
    size_t struct_size;
    /* Requests that are smaller or larger than these are not candidates. */
    size_t min_size, max_size;
    /* Only requests with this tag, or with one beneath it, are candidates. */
    const char *tag;
    /* This candidate fails, counted from 1. */
    uint64_t nth;
    /* All candidates after the first failure fail too. It is refused without nth or chance. */
    bool persist;
    /* The probability that each candidate fails, from 0 to 1. */
    double chance;
    /* The same seed makes the same candidates fail. It is refused without a chance above 0. */
    uint64_t seed;
} cumr_faults_options;

/* Creates a Faults adaptor, which keeps a reference to `upstream`. With NULL for `options`, it only
 * counts the requests. */
CUMR_API cumr_status cumr_faults_create(cumr_resource *upstream, const cumr_faults_options *options,
                                        cumr_resource **mr);

/* Replaces all the options, and starts counting from zero again. */
CUMR_API cumr_status cumr_faults_configure(cumr_resource *mr, const cumr_faults_options *options);

/* What a Faults adaptor has seen since it was created or last configured. */
typedef struct cumr_faults_counts {
    size_t struct_size;
    uint64_t candidates; /* The requests that matched the sizes and the tag. */
    uint64_t injected;   /* Those of them that it made fail. */
} cumr_faults_counts;

/* Fills in `counts`. Count a job's candidates first, and you can then fail each of them in turn
 * with `nth`. */
CUMR_API cumr_status cumr_faults_get_counts(cumr_resource *mr, cumr_faults_counts *counts);

#endif

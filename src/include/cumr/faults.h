/* An adaptor that fails chosen allocations with OUT_OF_MEMORY, to test what happens then. The
 * message has the options that repeat the failure. cumr does not retry it; on_exhausted may.
 *
 * For mr, the functions take such an adaptor, or a policy or adaptor that stands on one, and fail
 * with INVALID_ARGUMENT for any other. */
#ifndef CUMR_FAULTS_H
#define CUMR_FAULTS_H

#include <cumr/tag.h>

typedef struct cumr_faults_options {
    size_t struct_size;
    /* Which requests are candidates; by default all. */
    size_t min_size, max_size;
    const char *tag;
    /* Which candidates fail: all at a chance of 1. With nth and chance both 0 they are only
     * counted, and persist is refused. A seed is refused without a chance above 0. */
    uint64_t nth;  /* counted from 1 */
    bool persist;  /* all after the first failure too */
    double chance; /* of each, from 0 to 1; the same ones for the same seed */
    uint64_t seed;
} cumr_faults_options;

/* It retains upstream. With no options it only counts. */
CUMR_API cumr_status cumr_faults_create(cumr_resource *upstream, const cumr_faults_options *options,
                                        cumr_resource **mr);

/* Replaces all the options, and counts from the start again. */
CUMR_API cumr_status cumr_faults_configure(cumr_resource *mr, const cumr_faults_options *options);

typedef struct cumr_faults_counts {
    size_t struct_size;
    uint64_t candidates, injected;
} cumr_faults_counts;

CUMR_API cumr_status cumr_faults_get_counts(cumr_resource *mr, cumr_faults_counts *counts);

#endif

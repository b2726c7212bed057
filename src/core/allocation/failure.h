/* A request that has failed for good. */
#pragma once

#include "core/allocation/census.h"

typedef struct {
    int device;
    cumr_shortage request;
    cumr_memory_state memory;
    cumr_census holders;
} cumr_failure;

/* limits.c. Finds the limit that a request has met at a level or beneath it. mr is NULL for memory
 * that no resource serves. It leaves cumr_last_error() alone. */
CUMR_INTERNAL void cumr_examine_failure(cumr_resource *mr, int device, cumr_shortage *request,
                                        cumr_memory_state *memory);

/* For a lack of memory or a refusal: adds the largest tags to the error's text, and has the report
 * written. device may be CUMR_NO_DEVICE. */
CUMR_INTERNAL void cumr_explain_failure(cumr_status status, cumr_resource *mr, int device,
                                        size_t size, const cumr_order *order);

/* Set while reports are wanted. The request's error is the last one. */
extern __attribute__((visibility("hidden"))) _Atomic(void (*)(
    const cumr_failure *)) cumr_write_failure_report;

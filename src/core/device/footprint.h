/* The memory that cumr holds of each device, over all resources in the process, and one limit on
 * it. Sources charge memory before they take it. Nothing here opens a context, and device is below
 * CUMR_MAX_DEVICES. Host memory, managed memory and imports are not counted. */
#pragma once

#include "core/device/context.h"

/* Small memory is what is cut into blocks of 1 MiB or less. */
typedef enum { CUMR_ALL_SIZES, CUMR_SMALL, CUMR_LARGE, CUMR_SIZE_CLASSES } cumr_size_class;

typedef struct {
    int64_t current, peak, added, removed;
} cumr_gauge;

typedef struct {
    cumr_gauge bytes[CUMR_SIZE_CLASSES];
    cumr_gauge count[CUMR_SIZE_CLASSES]; /* of the driver's allocations: a page is one */
    size_t limit;                        /* or CUMR_NO_LIMIT */
} cumr_footprint;

/* Fails with OUT_OF_MEMORY, naming the limit, where it would be passed. What a failed request took
 * for a moment shows in no peak and no total. */
CUMR_INTERNAL cumr_status cumr_footprint_charge(int device, cumr_size_class size_class,
                                                size_t bytes);
CUMR_INTERNAL void cumr_footprint_refund(int device, cumr_size_class size_class, size_t bytes);

/* A limit below the footprint frees nothing, and stops all growth. */
CUMR_INTERNAL void cumr_footprint_set_limit(int device, size_t bytes);

CUMR_INTERNAL void cumr_footprint_read(int device, cumr_footprint *footprint);
CUMR_INTERNAL void cumr_footprint_reset_peaks(int device);
CUMR_INTERNAL void cumr_footprint_reset_totals(int device); /* added and removed */

/* The memory that has left each device for a sleep. It is no part of the footprint. */
CUMR_INTERNAL atomic_size_t cumr_sleeping_bytes[CUMR_MAX_DEVICES];

/* Counts up whenever the reserved bytes beneath some resource may have changed. */
extern __attribute__((visibility("hidden"))) _Atomic uint64_t cumr_footprint_changes;

static inline void cumr_footprint_note_change(void) {
    cumr_footprint_changes++;
}

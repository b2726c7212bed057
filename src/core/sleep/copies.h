/* The host's room for the contents of sleeping memory. A copy is a list of parcels, each in pinned
 * memory, in ordinary memory or in a file.
 *
 * Pinning takes longer than copying, so pinned parcels are kept for whichever memory sleeps next.
 * Memory that has slept has a claim on them, and no more is kept than the claims add up to. */
#pragma once

#include "core/device/context.h"
#include "core/sleep/copy_file.h"

/* While it pins a parcel, the driver keeps other threads waiting: for this size, a millisecond. */
#define CUMR_PARCEL_SIZE ((size_t)16 << 20)

typedef enum { CUMR_PINNED, CUMR_ORDINARY, CUMR_IN_FILE, CUMR_PARCEL_KINDS } cumr_parcel_kind;

typedef struct cumr_parcel {
    struct cumr_parcel *next;
    cumr_parcel_kind kind;
    size_t size;
    char *memory;
    const cumr_context *pinned_in; /* NULL until it really is pinned */
    cumr_copy_file *file;
    size_t offset;
    atomic_bool is_touched; /* its pages exist */
} cumr_parcel;

typedef struct {
    size_t size;
    cumr_parcel **copy; /* where to put it */
} cumr_copy_need;

/* Makes room for all of them, or none. New memory is neither touched nor pinned yet. */
cumr_status cumr_copies_take(const cumr_copy_need *needs, size_t count);

/* One parcel to stage others through, which the limit does not count. */
cumr_status cumr_copies_take_ring(cumr_parcel **ring);

/* Any thread may touch. Pinning runs in a scope; a parcel that the driver will not pin still works,
 * only slower. */
void cumr_parcel_touch(cumr_parcel *parcel);
cumr_status cumr_parcel_pin(cumr_parcel *parcel, const cumr_context *context);

/* These two call no driver. The first empties the list. */
void cumr_copies_give(cumr_parcel **copy);
void cumr_copies_change_claim(size_t before, size_t after);

/* Frees the pinned parcels that are not to be kept, unless a capture is in the way. */
void cumr_copies_tidy(void);

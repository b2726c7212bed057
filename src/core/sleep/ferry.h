/* One direction's copies between the device and the host, on a stream of their own. All of it runs
 * in a scope. */
#pragma once

#include "core/sleep/copies.h"

#include <pthread.h>

enum { CUMR_RING_SLOTS = 4, CUMR_MOST_TOUCHERS = 8 };

/* Zeroed but for its context, it is ready. */
typedef struct {
    const cumr_context *context;
    CUstream stream;

    cumr_parcel *ring;
    size_t turn;
    struct cumr_ring_slot {
        CUevent copied;
        cumr_parcel *bound_for; /* where its bytes go once they are there */
        size_t offset, size;
    } slots[CUMR_RING_SLOTS];

    /* New parcels, in the order of their use, which other threads touch ahead of it. */
    cumr_parcel **fresh;
    size_t fresh_count, toucher_count;
    atomic_size_t next_fresh;
    pthread_t touchers[CUMR_MOST_TOUCHERS];
} cumr_ferry;

cumr_status cumr_ferry_open(cumr_ferry *self);

/* For copies that were just taken. Their parcels that are not to be pinned must be saved first. */
cumr_status cumr_ferry_prepare(cumr_ferry *self, const cumr_copy_need *needs, size_t count);

/* The first saves the parcels that go through the ring, which are safe after the second. The third
 * queues the copies of the others, and needs no more of the host. */
cumr_status cumr_ferry_save_staged(cumr_ferry *self, CUdeviceptr start, size_t size,
                                   cumr_parcel *copy);
cumr_status cumr_ferry_flush(cumr_ferry *self);
cumr_status cumr_ferry_save_pinned(cumr_ferry *self, CUdeviceptr start, size_t size,
                                   cumr_parcel *copy);

cumr_status cumr_ferry_load(cumr_ferry *self, CUdeviceptr start, size_t size, cumr_parcel *copy);

/* Waits for all that was queued, also after a failure, which it then returns. */
cumr_status cumr_ferry_close(cumr_ferry *self, cumr_status status);

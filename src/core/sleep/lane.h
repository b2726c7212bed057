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

    cumr_piece *ring;
    size_t turn;
    struct cumr_ring_slot {
        CUevent copied;
        cumr_piece *bound_for; /* where its bytes go once they are there */
        size_t offset, size;
    } slots[CUMR_RING_SLOTS];

    /* New pieces, in the order of their use, which other threads touch ahead of it. */
    cumr_piece **fresh;
    size_t fresh_count, toucher_count;
    atomic_size_t next_fresh;
    pthread_t touchers[CUMR_MOST_TOUCHERS];
} cumr_lane;

cumr_status cumr_lane_open(cumr_lane *self);

/* For copies that were just taken. Their pieces that are not to be pinned must be saved first. */
cumr_status cumr_lane_prepare(cumr_lane *self, const cumr_copy_need *needs, size_t count);

/* The first saves the pieces that go through the ring, which are safe after the second. The third
 * queues the copies of the others, and needs no more of the host. */
cumr_status cumr_lane_save_staged(cumr_lane *self, CUdeviceptr start, size_t size,
                                  cumr_piece *copy);
cumr_status cumr_lane_flush(cumr_lane *self);
cumr_status cumr_lane_save_pinned(cumr_lane *self, CUdeviceptr start, size_t size,
                                  cumr_piece *copy);

cumr_status cumr_lane_load(cumr_lane *self, CUdeviceptr start, size_t size, cumr_piece *copy);

/* Waits for all that was queued, also after a failure, which it then returns. */
cumr_status cumr_lane_close(cumr_lane *self, cumr_status status);

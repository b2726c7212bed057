/* How the sources of memory keep the footprint. A precharge counts against the limit and shows in
 * no figure until it is kept, so a request that fails halfway leaves no trace. */
#pragma once

#include "core/device/footprint.h"

static inline cumr_size_class cumr_size_class_of(size_t block_size) {
    return block_size <= (size_t)1 << 20 ? CUMR_SMALL : CUMR_LARGE;
}

extern __attribute__((visibility("hidden")))
atomic_size_t cumr_footprint_inverted_limits[CUMR_MAX_DEVICES]; /* so that 0 is none */

static inline size_t cumr_footprint_limit(int device) {
    return ~atomic_load_explicit(&cumr_footprint_inverted_limits[device], memory_order_relaxed);
}

/* Whether it has a limit or a group. */
bool cumr_footprint_is_bound(int device);

/* What the limit and the group leave. If that is less than wanted, the pools first give up their
 * idle memory, as the driver has them do on a full device. A precharge does the same. */
CUMR_INTERNAL size_t cumr_footprint_room(int device, size_t wanted);

cumr_status cumr_footprint_precharge(int device, size_t bytes);
void cumr_footprint_keep(int device, cumr_size_class size_class, size_t bytes);
void cumr_footprint_cancel(int device, size_t bytes);

/* A precharge that asks no pool, and so may fail where the other would not. It sets no error. */
bool cumr_footprint_precharge_if_ample(int device, size_t bytes);

/* For memory that the driver has taken or given back already, whatever the limit says. */
void cumr_footprint_adjust(int device, int64_t bytes);

/* One allocation changes between small and large. */
void cumr_footprint_move(int device, cumr_size_class from, cumr_size_class to, size_t bytes);

/* Adds the device's limit and group, if it has them, to the text of an OUT_OF_MEMORY, which it
 * returns. */
cumr_status cumr_footprint_name_limit(int device);

/* A pool grows and shrinks by itself, so the driver is asked whenever the figures matter. Resources
 * that have the same pool share one of these. The second zeroes its variable, and skips NULL. */
typedef struct cumr_counted_pool cumr_counted_pool;
cumr_status cumr_footprint_add_pool(int device, CUmemoryPool handle, cumr_counted_pool **pool);
void cumr_footprint_remove_pool(cumr_counted_pool **pool);

/* For all of a device's pools. */
void cumr_footprint_trim_pools(int device);
size_t cumr_footprint_idle_in_pools(int device);

/* As cumr_footprint_remove_pool, for a paused pool. Its reserve stays counted, and is given, for
 * the caller to adjust away later. */
size_t cumr_footprint_leave_pool(cumr_counted_pool **pool);

/* Between these the pool counts as it was, and precharges stand for its growth. The second ends
 * them. */
void cumr_footprint_pause_pool(cumr_counted_pool *pool);
void cumr_footprint_resume_pool(cumr_counted_pool *pool, size_t precharged, bool has_grown);

/* The same for a precharge that covered all that the pool could grow by, and so needed no pause. */
void cumr_footprint_settle_pool(cumr_counted_pool *pool, size_t precharged, bool has_grown);

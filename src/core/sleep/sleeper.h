/* What a source of memory does so that it can sleep.
 *
 * A sleeper is a resource with a lock of its own for this: a VirtualMemoryResource, or the part of
 * a cache that one tag has. It lists its memory as extents, each of which sleeps as a whole. An
 * extent counts as asleep from when its copy is safe until the end of its waking. Every step skips
 * what is done already, so after a failure either call can finish what the other left. */
#pragma once

#include "core/lifetime/beneath.h"
#include "core/sleep/copies.h"
#include "core/sleep/rules.h"

/* An extent's lasting state, which its sleeper stores. */
typedef struct {
    atomic_bool is_asleep;
    cumr_parcel *copy; /* NULL if the contents were discarded */
} cumr_slumber;

/* For an extent that has woken or is gone. It calls no driver. */
void cumr_slumber_end(cumr_slumber *self, const cumr_context *context, size_t size);

typedef struct {
    cumr_resource *sleeper, *source; /* the second is what adaptors stand on */
    void *item;                      /* the sleeper's own */
    cumr_slumber *slumber;
    CUdeviceptr start;
    size_t size;
    size_t requested; /* no more than this of it was charged to the adaptors above */
    cumr_tag_id tag;
    bool is_on_host, has_memory;
    size_t stays_awake; /* of that tag in that source, as far as the sleeper knows */
} cumr_extent;

/* The device memory that its waking takes, or that its sleep frees. */
static inline size_t cumr_extent_change(const cumr_extent *self, bool is_waking) {
    return self->is_on_host || self->has_memory == is_waking ? 0 : self->size;
}

/* One direction of a call. */
typedef struct {
    bool is_wanted, is_waking, discards, is_from_outside;
    cumr_tag_id tag;
    cumr_extent *extents;
    size_t count, room, bytes;
    uint64_t devices; /* a bit for each that may be using them */
    cumr_left_awake left;
} cumr_side;

/* Whether the call is about memory of that tag. */
bool cumr_side_covers(const cumr_side *self, cumr_tag_id tag);
cumr_status cumr_side_add(cumr_side *self, const cumr_extent *extent);

static inline void cumr_side_leave_awake(cumr_side *self, size_t *cause, size_t bytes) {
    self->left.bytes += bytes;
    *cause += bytes;
}

/* Physical memory that one extent has given up, and that the next to wake may take. */
typedef struct {
    void *physical;
    cumr_resource *source;
} cumr_spare_page;

enum { CUMR_MOST_SLEEPERS = 256 }; /* of one source */

typedef struct cumr_sleep_ops {
    /* For a source, under no lock. The first adds its sleepers that the side may be about, and
     * counts what else stays awake. The rest are optional. */
    cumr_status (*find)(cumr_resource *source, cumr_side *side, cumr_found *sleepers);
    /* Gives the count. A source that has this has a sleeper for each cohort, and no other. */
    size_t (*list)(cumr_resource *source, int64_t now, cumr_sleeper *rows);
    /* Its idle memory goes back to the device. */
    void (*give_back)(cumr_resource *source);

    /* For a sleeper. The lock is recursive. */
    void (*lock)(cumr_resource *sleeper);
    void (*unlock)(cumr_resource *sleeper);
    /* They add extents and devices. The second is optional, and follows a sleep's wait for those.
     */
    cumr_status (*choose)(cumr_resource *sleeper, cumr_side *side);
    cumr_status (*choose_at_rest)(cumr_resource *sleeper, cumr_side *side);

    /* Optional: whether a source can have that much more, of which the device must give some. */
    bool (*has_room)(cumr_resource *source, size_t bytes, size_t on_device);

    /* These run in a scope, and the first and the last are optional. put_away may fill a spare
     * that is empty, and take may empty one. */
    cumr_status (*make_readable)(const cumr_extent *extent);
    cumr_status (*put_away)(const cumr_extent *extent, cumr_spare_page *spare);
    cumr_status (*take)(const cumr_extent *extent, cumr_spare_page *spare);
    cumr_status (*map)(const cumr_extent *extent);
    void (*drop_spare)(cumr_spare_page *spare);
    cumr_status (*finish)(const cumr_extent *extent);
} cumr_sleep_ops;

/* One try at a sleep, a wake, or both at once. */
#pragma once

#include "core/sleep/sleeper.h"

typedef struct {
    cumr_resource *mr; /* the caller's handle */
    cumr_side out, in;

    /* If the wake has found no room: the source that lacked it, and the Quota that refused if one
     * did. Each has a reference. */
    cumr_resource *source, *quota;
    size_t lack;     /* the device memory that it had to get */
    cumr_tag_id tag; /* of some of that */
} cumr_shift;

/* shift.c. It runs no script, and leaves the bytes of each side that has moved. A wake that finds
 * no room still puts the other side to sleep. The second lets go of what a try has left. */
cumr_status cumr_shift_run(cumr_shift *self);
void cumr_shift_clear(cumr_shift *self);

/* sleep.c. The sources that can sleep beneath a handle, or were so before a reload. */
cumr_status cumr_sleep_find_sources(cumr_resource *mr, cumr_found *sources);

/* Fails, and names the cause, if nothing beneath the handle could ever sleep under that tag. */
cumr_status cumr_sleep_check_tag(cumr_resource *mr, cumr_tag_id tag, bool is_waking);

/* The side has its tag and its options, and gets the results. */
cumr_status cumr_sleep_tag(cumr_resource *mr, cumr_side *side);

/* move.c. For sides whose sleepers are locked, in a scope. It sets what has moved: the other side
 * is as it was, or after a failure of the driver partly asleep. */
cumr_status cumr_move(cumr_side *out, cumr_side *in, bool *has_slept, bool *has_woken);

/* standing.c. The adaptors of the process that count sleeping bytes, each with a reference. */
typedef struct {
    cumr_resource **items;
    size_t count;
} cumr_listeners;

cumr_status cumr_listeners_find(cumr_listeners *self);
void cumr_listeners_drop(cumr_listeners *self);

/* They tell those that stand on the extents' sources. In the third a Quota may refuse. It then
 * gives a reference to that one, and nobody has been told. */
void cumr_tell_slept(const cumr_listeners *all, const cumr_side *side);
void cumr_tell_awake(const cumr_listeners *all, const cumr_side *side);
cumr_status cumr_ask_to_wake(const cumr_listeners *all, const cumr_side *side,
                             cumr_resource **quota);

/* Events on their way from many threads to one reader.
 *
 * Each thread appends to a lane of its own, and the reader merges the lanes by their events'
 * stamps. A stamp is a shared clock that stands still while each address stays with one thread. It
 * advances when a thread meets an address that another has met last. So the events of one address
 * are read in the order in which they happened, and threads that share no memory write to no shared
 * line. */
#pragma once

#include "core/base/thread.h"

#include <cumr/trace.h>

enum { CUMR_EVENTS_IN_CHUNK = 512, CUMR_EVENT_OWNER_BITS = 13 };

typedef struct {
    uint64_t stamp;
    uintptr_t ptr;
    size_t size;
    uintptr_t stream;
    cumr_tag_id tag;
    uint8_t action; /* a cumr_trace_action */
} cumr_event;

typedef struct cumr_event_chunk {
    struct cumr_event_chunk *next;
    cumr_event events[CUMR_EVENTS_IN_CHUNK];
} cumr_event_chunk;

/* A side moves on to the next chunk only when it has an event there. */
typedef struct cumr_lane {
    alignas(CUMR_APART) _Atomic uint64_t written;
    cumr_event_chunk *last;
    alignas(CUMR_APART) cumr_event_chunk *first; /* this and the rest are the reader's */
    uint64_t position, end, first_position;
    _Atomic uint64_t read; /* the position, for the writer to see now and then */
    struct cumr_lane *next_in_batch;
} cumr_lane;

typedef struct {
    _Atomic(cumr_lane *) lanes[CUMR_THREAD_SLOTS];
    alignas(CUMR_APART) _Atomic uint64_t clock;
    atomic_uint last_slot; /* that has a lane */
    cumr_lock shared_lock; /* for the lane of the shared slot */
    alignas(CUMR_APART) _Atomic uint8_t owners[1 << CUMR_EVENT_OWNER_BITS]; /* slots, by address */
} cumr_events;

/* For a zeroed one. */
cumr_status cumr_events_open(cumr_events *self);
void cumr_events_close(cumr_events *self);

uint64_t cumr_events_take_over(cumr_events *self, _Atomic uint8_t *owner, unsigned slot);

/* The lane must have room. */
static inline void cumr_events_write(cumr_events *self, cumr_lane *lane, unsigned slot,
                                     cumr_event event) {
    uint64_t written = atomic_load_explicit(&lane->written, memory_order_relaxed);
    _Atomic uint8_t *owner =
        &self->owners[event.ptr * 0x9E3779B97F4A7C15ULL >> (64 - CUMR_EVENT_OWNER_BITS)];
    event.stamp = self->clock;
    if (CUMR_UNLIKELY(*owner != slot)) event.stamp = cumr_events_take_over(self, owner, slot);
    lane->last->events[written % CUMR_EVENTS_IN_CHUNK] = event;
    atomic_store_explicit(&lane->written, written + 1, memory_order_release);
}

/* False, with nothing done, where the second is needed. */
static inline bool cumr_events_add_quickly(cumr_events *self, const cumr_event *event) {
    unsigned slot = cumr_thread_state.slot;
    cumr_lane *lane = atomic_load_explicit(&self->lanes[slot], memory_order_acquire);
    if (CUMR_UNLIKELY(
            slot == CUMR_SHARED_SLOT || !lane ||
            atomic_load_explicit(&lane->written, memory_order_relaxed) % CUMR_EVENTS_IN_CHUNK == 0))
        return false;
    cumr_events_write(self, lane, slot, *event);
    return true;
}

/* Fails only without host memory. *is_due says that the thread has filled another chunk. */
cumr_status cumr_events_add(cumr_events *self, const cumr_event *event, bool *is_due);

/* How many of this thread's events are unread. */
size_t cumr_events_backlog(cumr_events *self);

/* The events that had happened when it began. There is one at a time. */
typedef struct {
    cumr_lane *lanes, *current;
    uint64_t last_stamp, until; /* the current lane is first up to that stamp */
} cumr_batch;

/* False if it is empty. */
CUMR_INTERNAL bool cumr_batch_begin(cumr_batch *batch, cumr_events *events);

/* Chooses the lane with the next event, and returns false if none is left. */
CUMR_INTERNAL bool cumr_batch_turn(cumr_batch *batch);

/* The next event, or NULL at the end. It stays the next one until cumr_batch_pop. */
static inline const cumr_event *cumr_batch_peek(cumr_batch *batch) {
    cumr_lane *lane = batch->current;
    if (CUMR_UNLIKELY(
            !lane || lane->position == lane->end || lane->position % CUMR_EVENTS_IN_CHUNK == 0 ||
            lane->first->events[lane->position % CUMR_EVENTS_IN_CHUNK].stamp > batch->until)) {
        if (!cumr_batch_turn(batch)) return NULL;
        lane = batch->current;
    }
    return &lane->first->events[lane->position % CUMR_EVENTS_IN_CHUNK];
}

static inline void cumr_batch_pop(cumr_batch *batch) {
    batch->current->position++;
}

#include "adaptors/events.h"

static cumr_lane *new_lane(void) {
    cumr_lane *lane = aligned_alloc(alignof(cumr_lane), sizeof *lane);
    cumr_event_chunk *chunk = lane ? malloc(sizeof *chunk) : NULL;
    if (!chunk) {
        free(lane);
        return NULL;
    }
    chunk->next = NULL;
    *lane = (cumr_lane){.first = chunk, .last = chunk};
    return lane;
}

cumr_status cumr_events_open(cumr_events *self) {
    self->lanes[CUMR_SHARED_SLOT] = new_lane();
    return self->lanes[CUMR_SHARED_SLOT] ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

void cumr_events_close(cumr_events *self) {
    for (int slot = 0; slot < CUMR_THREAD_SLOTS; slot++) {
        cumr_lane *lane = self->lanes[slot];
        for (cumr_event_chunk *chunk = lane ? lane->first : NULL, *next; chunk; chunk = next) {
            next = chunk->next;
            free(chunk);
        }
        free(lane);
    }
}

/* Many addresses share an owner's entry. The first tick puts this event after all earlier ones. The
 * second puts the thread's later events after any that still saw the old owner. */
CUMR_NOT_INLINE uint64_t cumr_events_take_over(cumr_events *self, _Atomic uint8_t *owner,
                                               unsigned slot) {
    uint64_t stamp = ++self->clock;
    *owner = (uint8_t)slot;
    self->clock++;
    return stamp;
}

static bool add_to_lane(cumr_events *self, unsigned slot, const cumr_event *event, bool *is_due) {
    if (!self->lanes[slot]) self->lanes[slot] = new_lane();
    for (unsigned last = self->last_slot; last < slot;)
        if (atomic_compare_exchange_weak(&self->last_slot, &last, slot)) break;
    cumr_lane *lane = self->lanes[slot];
    if (!lane) return false;
    if (lane->written && lane->written % CUMR_EVENTS_IN_CHUNK == 0) {
        *is_due = true;
        lane->last->next = malloc(sizeof *lane->last);
        if (!lane->last->next) return false;
        lane->last = lane->last->next;
        lane->last->next = NULL;
    }
    cumr_events_write(self, lane, slot, *event);
    return true;
}

/* The shared lane also takes what a thread has no memory for, since a release cannot refuse. The
 * ticks keep such an event in its place among those in the thread's own lane. */
cumr_status cumr_events_add(cumr_events *self, const cumr_event *event, bool *is_due) {
    unsigned slot = cumr_this_thread()->slot;
    *is_due = false;
    if (slot != CUMR_SHARED_SLOT && add_to_lane(self, slot, event, is_due)) return CUMR_OK;
    cumr_lock_acquire(&self->shared_lock);
    self->clock++;
    bool is_added = add_to_lane(self, CUMR_SHARED_SLOT, event, is_due);
    self->clock++;
    cumr_lock_release(&self->shared_lock);
    return is_added ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

size_t cumr_events_backlog(cumr_events *self) {
    const cumr_lane *lane = self->lanes[cumr_this_thread()->slot];
    uint64_t read = lane ? lane->read : 0;
    return lane ? lane->written - read : 0;
}

/* An event that follows one which the batch has missed gets a later stamp, and is left out too. */
bool cumr_batch_begin(cumr_batch *batch, cumr_events *events) {
    *batch = (cumr_batch){.last_stamp = events->clock++};
    for (unsigned slot = 0, last = events->last_slot; slot <= last; slot++) {
        cumr_lane *lane = events->lanes[slot];
        if (!lane || (lane->end = lane->written) == lane->position) continue;
        lane->next_in_batch = batch->lanes;
        batch->lanes = lane;
    }
    return cumr_batch_turn(batch);
}

/* UINT64_MAX if the lane has no more. */
static uint64_t next_stamp(cumr_lane *lane) {
    atomic_store_explicit(&lane->read, lane->position, memory_order_release);
    if (lane->position == lane->end) return UINT64_MAX;
    if (lane->position == lane->first_position + CUMR_EVENTS_IN_CHUNK) {
        cumr_event_chunk *done = lane->first;
        lane->first = done->next;
        lane->first_position = lane->position;
        free(done);
    }
    return lane->first->events[lane->position % CUMR_EVENTS_IN_CHUNK].stamp;
}

bool cumr_batch_turn(cumr_batch *batch) {
    uint64_t least = UINT64_MAX;
    batch->current = NULL;
    batch->until = batch->last_stamp;
    for (cumr_lane *lane = batch->lanes; lane; lane = lane->next_in_batch) {
        uint64_t stamp = next_stamp(lane), other = stamp < least ? least : stamp;
        if (other < batch->until) batch->until = other;
        if (stamp >= least || stamp > batch->last_stamp) continue;
        least = stamp;
        batch->current = lane;
    }
    return batch->current != NULL;
}

/* What the cache knows of one stream's progress. A mark is a point in that stream's work.
 *
 * Marks are numbers that rise, also when a timeline passes to another stream, so one that is left
 * over from an earlier stream simply reads as done. A few events serve all marks, since a later
 * event covers every earlier one. All functions need its stream's lock, and a scope. */
#pragma once

#include "core/stream/order.h"

enum { CACHE_EVENTS = 8 };

typedef struct {
    _Atomic uint64_t done; /* may be read without the lock */
    uint64_t issued;
    bool is_wanted; /* someone has the mark after issued, for which there is no event yet */
    unsigned next_slot, event_count;
    struct {
        CUevent event;
        uint64_t serial;
    } slots[CACHE_EVENTS];
} cache_timeline;

/* Issues a mark for all that is queued on the stream now. With whole_context, for a stream whose
 * handle may be dead, it is for all that is queued anywhere, and ruins any capture. */
cumr_status cache_timeline_issue(cache_timeline *self, CUstream handle,
                                 const cumr_context *whole_context);

static inline bool cache_timeline_has_all_events(const cache_timeline *self) {
    return self->event_count == CACHE_EVENTS;
}

/* For an issued mark; NULL if that is known to be done. */
CUevent cache_timeline_event_for(const cache_timeline *self, uint64_t serial);

/* Brings done up to date, at least as far as serial if that is done. */
bool cache_timeline_has_passed(cache_timeline *self, uint64_t serial);

void cache_timeline_drop_events(cache_timeline *self);

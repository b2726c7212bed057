#include "resources/cache/timeline.h"

#include "core/stream/captures.h"

enum { NO_SLOT = -1 };

/* The slot with the earliest event that covers the mark. */
static int slot_covering(const cache_timeline *self, uint64_t serial) {
    int best = NO_SLOT;
    for (int i = 0; i < CACHE_EVENTS; i++)
        if (self->slots[i].serial >= serial &&
            (best == NO_SLOT || self->slots[i].serial < self->slots[best].serial))
            best = i;
    return best;
}

cumr_status cache_timeline_issue(cache_timeline *self, CUstream handle,
                                 const cumr_context *whole_context) {
    /* The oldest unfinished event stays, or a stream that is always busy would never be seen to
     * finish anything. */
    int slot = (int)(self->next_slot++ % CACHE_EVENTS);
    if (slot == slot_covering(self, self->done + 1)) slot = (int)(self->next_slot++ % CACHE_EVENTS);
    CUevent event = self->slots[slot].event;
    if (!event) CUMR_TRY(CUMR_DRIVER(event_create, &event, CU_EVENT_DISABLE_TIMING));
    self->event_count += !self->slots[slot].event;
    self->slots[slot].event = event;
    CUMR_TRY(whole_context ? cumr_context_record_event(whole_context, event)
                           : CUMR_DRIVER(event_record, event, handle));
    self->slots[slot].serial = ++self->issued;
    self->is_wanted = false;
    return CUMR_OK;
}

CUevent cache_timeline_event_for(const cache_timeline *self, uint64_t serial) {
    CUMR_ASSERT(self->done <= self->issued && serial <= self->issued);
    return serial <= self->done ? NULL : self->slots[slot_covering(self, serial)].event;
}

static bool is_reached(CUevent event) {
    CUresult result = cumr_driver.event_query(event);
    if (CUMR_UNLIKELY(result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY))
        cumr_driver_notice(result);
    return result == CUDA_SUCCESS;
}

bool cache_timeline_has_passed(cache_timeline *self, uint64_t serial) {
    if (serial <= self->done) return true;
    int slot = slot_covering(self, serial);
    if (slot == NO_SLOT) return false;
    int oldest = slot_covering(self, self->done + 1);
    if (oldest != slot) {
        if (!is_reached(self->slots[oldest].event)) return false;
        self->done = self->slots[oldest].serial;
    }
    if (!is_reached(self->slots[slot].event)) return false;
    self->done = self->slots[slot].serial;
    return true;
}

void cache_timeline_drop_events(cache_timeline *self) {
    for (int i = 0; i < CACHE_EVENTS; i++) {
        if (self->slots[i].event && !cumr_driver_is_down)
            cumr_driver_destroyed(CUMR_DRIVER(event_destroy, self->slots[i].event), "an event");
        self->slots[i].event = NULL;
    }
}

/* Getting room from the other members of the process's group.
 *
 * A source that finds no memory asks them for what is idle, which is quick. The scripts above it
 * then have their turn. Only the outermost call waits until the deadline, since it holds no script
 * that other threads need. */
#pragma once

#include "core/lifetime/resource.h"

/* True if the request is worth repeating. It leaves cumr_last_error() alone. */
bool cumr_ask_neighbours(int device, size_t size);

/* One call's waiting. It begins before the first try. */
typedef struct {
    uint16_t refusals;
    bool is_nested; /* in a callback of a script, whose caller will wait */
    bool has_asked, is_last_try;
    int64_t start;
} cumr_wait;

static inline cumr_wait cumr_wait_since(uint16_t refusals) {
    return (cumr_wait){.refusals = refusals};
}

static inline cumr_wait cumr_wait_begin(void) {
    return cumr_wait_since(cumr_thread_state.group_refusals);
}

/* Whether no caller inside cumr will hear of its failure, and perhaps try something else. */
static inline bool cumr_wait_is_outermost(const cumr_wait *self) {
    return !self->is_nested && !cumr_thread_state.scripts_locked &&
           !cumr_thread_state.parked_nesting;
}

/* After each try that has failed: true if there is to be another. Else a shortage counts as a
 * refusal on the device, which may be CUMR_NO_DEVICE. The second is for memory that no source asks
 * for, and so asks first. */
CUMR_INTERNAL bool cumr_wait_for_room(cumr_wait *self, cumr_status failure, int device,
                                      size_t size);
CUMR_INTERNAL bool cumr_ask_and_wait(cumr_wait *self, int device, size_t size);

uint64_t cumr_refusals(int device);

/* Gives back all that the process has idle on a device, and returns how much that was. */
size_t cumr_give_back_idle(int device);

static inline int cumr_device_of_memory(const cumr_resource *mr) {
    return mr->context && !(mr->access & CUMR_HOST_ACCESSIBLE) ? mr->context->ordinal
                                                               : CUMR_NO_DEVICE;
}

#include "cli/replay/gauge.h"
#include "core/base/status.h"

#include <cumr/device.h>

#include <time.h>

/* Asking a GPU costs as much as a hundred warm calls. But the driver needs tens of microseconds to
 * give or take memory, so a quick call has changed nothing. The readings in between are for what
 * the driver does by itself. */
enum { QUICK_CALL_NS = 3000, MOST_UNREAD_CALLS = 1024 };

uint64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

cumr_status gauge_read(memory_gauge *self) {
    size_t free_bytes;
    CUMR_TRY(cumr_device_memory_info(REPLAY_DEVICE, &free_bytes, &self->total));
    self->reserved = free_bytes < self->baseline ? self->baseline - free_bytes : 0;
    self->unread_calls = 0;
    return CUMR_OK;
}

void gauge_before_call(memory_gauge *self) {
    if (self->is_costly) self->call_start = monotonic_ns();
}

cumr_status gauge_after_call(memory_gauge *self) {
    if (self->is_costly && monotonic_ns() - self->call_start < QUICK_CALL_NS &&
        ++self->unread_calls < MOST_UNREAD_CALLS)
        return CUMR_OK;
    return gauge_read(self);
}

cumr_status gauge_discount(memory_gauge *self) {
    size_t free_bytes;
    CUMR_TRY(cumr_device_memory_info(REPLAY_DEVICE, &free_bytes, &self->total));
    self->baseline = free_bytes + self->reserved;
    return CUMR_OK;
}

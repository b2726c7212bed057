#include "cli/replay/gauge.h"
#include "cli/judge/witness.h"
#include "core/base/lock.h"
#include "core/base/status.h"

#include <cumr/device.h>

/* Asking a GPU costs as much as a hundred warm calls. But the driver needs tens of microseconds to
 * give or take memory, so a quick call has changed nothing. The readings in between are for what
 * the driver does by itself. The simulator is asked whenever memory has come or gone. */
enum { QUICK_CALL_NS = 3000, MOST_UNREAD_CALLS = 1024 };

cumr_status gauge_read(memory_gauge *self) {
    size_t free_bytes;
    CUMR_TRY(cumr_device_memory_info(REPLAY_DEVICE, &free_bytes, &self->total));
    self->reserved = free_bytes < self->baseline ? self->baseline - free_bytes : 0;
    self->unread_calls = 0;
    self->changes = witness_changes;
    if (self->is_costly) self->call_start = cumr_now();
    return CUMR_OK;
}

/* A call is timed from the end of the one before, which spares a reading of the clock. */
cumr_status gauge_after_call(memory_gauge *self) {
    int64_t start = self->call_start;
    if (self->is_costly) self->call_start = cumr_now();
    bool is_quiet = self->is_costly ? self->call_start - start < QUICK_CALL_NS
                                    : self->changes == witness_changes;
    return is_quiet && ++self->unread_calls < MOST_UNREAD_CALLS ? CUMR_OK : gauge_read(self);
}

cumr_status gauge_discount(memory_gauge *self) {
    size_t free_bytes;
    CUMR_TRY(cumr_device_memory_info(REPLAY_DEVICE, &free_bytes, &self->total));
    self->baseline = free_bytes + self->reserved;
    return CUMR_OK;
}

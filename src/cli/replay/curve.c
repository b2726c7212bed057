#include "cli/replay/curve.h"

#include "cli/replay/cells.h"

#include <sys/param.h>

static curve_span join(curve_span a, curve_span b) {
    return (curve_span){MIN(a.least_requested, b.least_requested),
                        MAX(a.most_requested, b.most_requested),
                        MAX(a.most_reserved, b.most_reserved)};
}

static void halve(memory_curve *self) {
    for (size_t i = 0; i < self->count; i += 2)
        self->spans[i / 2] = join(self->spans[i], self->spans[MIN(i + 1, self->count - 1)]);
    self->count = (self->count + 1) / 2;
    self->shift++;
}

void curve_add(memory_curve *self, uint64_t position, uint64_t requested, uint64_t reserved) {
    while (position >> self->shift >= CURVE_SPANS) halve(self);
    size_t index = position >> self->shift;
    while (self->count <= index) self->spans[self->count++] = self->latest;
    self->latest = (curve_span){requested, requested, reserved};
    self->spans[index] = join(self->spans[index], self->latest);
}

/* Threads write their rows slightly out of order, and the clock waits for them. A step back of
 * more than a second is midnight, or else the start of another run. */
void clock_advance(log_clock *self, const char *time) {
    const uint64_t second = 1000000, day = 86400 * second;
    uint64_t now;
    self->is_unreadable = self->is_unreadable || !cell_read_time(time, &now);
    if (self->is_unreadable) return;
    if (!self->has_started) self->latest = now;
    self->has_started = true;
    uint64_t ahead = now - self->latest, behind = self->latest - now;
    if (now >= self->latest) {
        if (ahead < day && day - ahead <= second) return; /* a straggler from before midnight */
        self->is_unreadable = __builtin_add_overflow(self->elapsed, ahead, &self->elapsed);
    } else if (behind <= second) {
        return;
    } else if (behind > day / 2 && self->latest < day) {
        self->is_unreadable = __builtin_add_overflow(self->elapsed, day - behind, &self->elapsed);
    }
    self->latest = now;
}

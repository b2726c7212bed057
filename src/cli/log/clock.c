#include "cli/log/clock.h"

#include "cli/log/cells.h"

/* Threads write their rows slightly out of order, and the clock waits for them. A step back of
 * more than a second is midnight, or else the start of another run. */
void clock_advance(log_clock *self, const char *time) {
    const uint64_t second = 1000000, day = 86400 * second;
    uint64_t now;
    self->is_unreadable = self->is_unreadable || !cell_read_time(time, &now);
    if (self->is_unreadable) return;
    if (!self->has_started) self->first = self->latest = now;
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

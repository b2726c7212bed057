/* The time of day for a trace's events, under the trace's lock. Asking the system can take as long
 * as the request that is timed. So it is asked every 0.1 ms or so, and the processor's counter
 * gives the time in between. A counter that jumps, as between cores, only makes it ask again. */
#pragma once

#include "core/base/compiler.h"

#include <time.h>

/* It starts as zeros. */
typedef struct {
    uint64_t ticks, nanoseconds; /* when the system was last asked */
    uint64_t rate;               /* the nanoseconds in a period; 0 while that is unknown */
    uint64_t latest;
} cumr_trace_clock;

enum { CUMR_CLOCK_PERIOD = 1 << 18 }; /* in ticks, of which none is longer than a nanosecond */

static inline uint64_t cumr_trace_clock_ticks(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

static inline uint64_t cumr_trace_clock_ask(cumr_trace_clock *self, uint64_t ticks) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    uint64_t now = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
    uint64_t ticked = ticks - self->ticks, passed = now - self->nanoseconds;
    if (ticked < CUMR_CLOCK_PERIOD) return now;
    self->rate = passed <= cumr_min(ticked, UINT32_MAX) ? passed * CUMR_CLOCK_PERIOD / ticked : 0;
    self->ticks = ticks;
    return self->nanoseconds = now;
}

/* It goes back only if the system's clock is set back. */
static inline uint64_t cumr_trace_clock_microseconds(cumr_trace_clock *self) {
    uint64_t ticks = cumr_trace_clock_ticks(), ticked = ticks - self->ticks;
    uint64_t now = ticked < CUMR_CLOCK_PERIOD && self->rate
                       ? self->nanoseconds + ticked * self->rate / CUMR_CLOCK_PERIOD
                       : cumr_trace_clock_ask(self, ticks);
    if (self->latest - now > CUMR_CLOCK_PERIOD) self->latest = now;
    return self->latest / 1000;
}

#include "cli/replay/curve.h"

#include <string.h>

void stripes_choose(memory_stripes *self, const log_tape *tape) {
    memset(self->of_tag, STRIPE_OF_OTHER_TAGS, sizeof self->of_tag);
    self->of_tag[0] = STRIPE_WITHOUT_TAG;
    for (unsigned count = 1; count < STRIPE_OF_OTHER_TAGS; count++) {
        uint32_t best = 0;
        for (uint32_t tag = 1; tag <= tape->tags.count; tag++)
            if (self->of_tag[tag] && (!best || tape->tag_peaks[tag] > tape->tag_peaks[best]))
                best = tag;
        self->of_tag[best] = 0;
    }
    /* The oldest lie lowest, since they tend to be the steadiest. */
    uint8_t stripe = 1;
    for (uint32_t tag = 1; tag <= tape->tags.count; tag++) {
        if (self->of_tag[tag]) continue;
        self->tags[stripe] = tag;
        self->of_tag[tag] = stripe++;
    }
}

double curve_position(const log_tape *tape, const tape_row *row) {
    if (!tape->has_times) return (double)row->line / (double)tape->last_line;
    return (double)cumr_less(row->time, tape->first_time) /
           (double)(tape->last_time - tape->first_time);
}

void curve_add(memory_curve *self, double position, unsigned stripe, uint64_t change,
               uint64_t reserved) {
    curve_span *now = &self->latest;
    while (self->count <= cumr_min((size_t)(position * CURVE_SPANS), CURVE_SPANS - 1))
        self->spans[self->count++] = *now;
    now->stripes[stripe] += change;
    now->least = now->most += change;
    now->reserved = reserved;
    curve_span *span = &self->spans[self->count - 1];
    if (now->most > span->most) memcpy(span->stripes, now->stripes, sizeof span->stripes);
    span->most = cumr_max(span->most, now->most);
    span->least = cumr_min(span->least, now->most);
    span->reserved = cumr_max(span->reserved, reserved);
}

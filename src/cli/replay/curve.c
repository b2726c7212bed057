#include "cli/replay/curve.h"

#include <sys/param.h>

static curve_span join(curve_span a, curve_span b) {
    return (curve_span){{MIN(a.bytes[LEAST_REQUESTED], b.bytes[LEAST_REQUESTED]),
                         MAX(a.bytes[MOST_REQUESTED], b.bytes[MOST_REQUESTED]),
                         MAX(a.bytes[MOST_RESERVED], b.bytes[MOST_RESERVED])}};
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
    self->latest = (curve_span){{requested, requested, reserved}};
    self->spans[index] = join(self->spans[index], self->latest);
}

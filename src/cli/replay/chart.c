/* A policy's curves as SVG. The page's style sheet colours them. */
#include "cli/replay/replay.h"

#include <sys/param.h>

enum { WIDTH = 960, HEIGHT = 222, LEFT = 64, RIGHT = 948, TOP = 22, BOTTOM = 198 };
enum { MOST_X_STEPS = 8, MOST_Y_STEPS = 6 };

typedef struct {
    FILE *file;
    const memory_curve *curve;
    bool has_times;
    double x_limit, y_limit;
} chart;

static double x_of(const chart *self, double position) {
    return LEFT + (RIGHT - LEFT) * MIN(position / self->x_limit, 1);
}

static double y_of(const chart *self, uint64_t bytes) {
    return BOTTOM - (BOTTOM - TOP) * (double)bytes / self->y_limit;
}

static void draw_y_axis(const chart *self, uint64_t most_bytes) {
    uint64_t step = 1;
    while (most_bytes / step >= MOST_Y_STEPS) step *= 2;
    for (uint64_t bytes = 0; bytes <= most_bytes; bytes += step)
        fprintf(self->file,
                "<path class='grid' d='M%d %.1fH%d'/>"
                "<text x='%d' y='%.1f' text-anchor='end'>%s</text>\n",
                LEFT, y_of(self, bytes), RIGHT, LEFT - 8, y_of(self, bytes) + 4,
                bytes ? format_bytes(bytes).text : "0");
}

/* The first of 1, 2, 5, 10, 20 and so on that divides the axis into few enough steps. */
static double round_step(double limit) {
    double step = 1;
    for (int i = 0; limit / step > MOST_X_STEPS; i++) step *= i % 3 == 1 ? 2.5 : 2;
    return step;
}

static void draw_x_axis(const chart *self) {
    static const struct {
        const char *name;
        double size;
    } units[] = {{"h", 3600e6}, {"min", 60e6}, {"s", 1e6}, {"ms", 1e3}, {"µs", 1}};
    size_t unit = 0;
    while (units[unit].size > 1 && (!self->has_times || self->x_limit < 4 * units[unit].size))
        unit++;
    double size = units[unit].size, step = round_step(self->x_limit / size);
    for (int i = 0; i * step * size <= self->x_limit; i++) {
        double x = x_of(self, i * step * size);
        fprintf(self->file,
                "<path class='grid' d='M%.1f %dv5'/>"
                "<text x='%.1f' y='%d' text-anchor='%s'>%s%s %s</text>\n",
                x, BOTTOM, x, BOTTOM + 18, x > RIGHT - 40 ? "end" : "middle",
                self->has_times ? "" : "line ", format_count((uint64_t)(i * step)).text,
                self->has_times ? units[unit].name : "");
    }
}

static void draw_area(const chart *self, const char *name, curve_level which) {
    const memory_curve *curve = self->curve;
    fprintf(self->file, "<path class='%s' d='M%d %d", name, LEFT, BOTTOM);
    uint64_t level = 0;
    for (size_t i = 0; i < curve->count; i++) {
        if (curve->spans[i].bytes[which] == level) continue;
        level = curve->spans[i].bytes[which];
        fprintf(self->file, "H%.1fV%.1f", x_of(self, (double)(i << curve->shift)),
                y_of(self, level));
    }
    fprintf(self->file, "H%dV%d'/>\n", RIGHT, BOTTOM);
}

/* It ends in a dot at that height, so as not to hide a spike. The label goes on the side that is
 * away from the other mark, if it has room there. */
static void draw_mark(const chart *self, const char *name, const char *label, uint64_t position,
                      uint64_t bytes, bool prefers_left) {
    enum { LABEL_ROOM = 80 };
    unsigned shift = self->curve->shift;
    double x = x_of(self, ((double)(position >> shift) + 0.5) * (double)(UINT64_C(1) << shift));
    double y = y_of(self, bytes);
    bool is_left = prefers_left ? x > LABEL_ROOM : x > WIDTH - LABEL_ROOM;
    fprintf(self->file,
            "<g class='%s'><path d='M%.1f 4V%.1f'/><circle cx='%.1f' cy='%.1f' r='3'/>"
            "<text x='%.1f' y='13' text-anchor='%s'>%s</text></g>\n",
            name, x, y, x, y, x + (is_left ? -5 : 5), is_left ? "end" : "start", label);
}

void write_chart(FILE *file, const replay_outcome *outcome, uint64_t most_bytes) {
    bool has_times = outcome->has_times;
    const memory_curve *curve = has_times ? &outcome->by_time : &outcome->by_line;
    /* To the end of the last span, so that a peak on the last row has a width. */
    chart self = {file, curve, has_times,
                  (double)MAX(curve->count, 1) * (double)(UINT64_C(1) << curve->shift),
                  (double)MAX(most_bytes, 1)};
    fprintf(file, "<svg viewBox='0 0 %d %d' role='img' aria-label='Memory by %s'>\n", WIDTH, HEIGHT,
            has_times ? "time" : "line");
    draw_y_axis(&self, most_bytes);
    draw_x_axis(&self);
    draw_area(&self, "reserved", MOST_RESERVED);
    draw_area(&self, "most", MOST_REQUESTED);
    draw_area(&self, "least", LEAST_REQUESTED);
    const replay_failure *failure = &outcome->first_failure;
    bool fails_first = outcome->failures && failure->line <= outcome->peak.line;
    if (outcome->peak.line)
        draw_mark(&self, "peak", "peak", has_times ? outcome->peak_elapsed : outcome->peak.line,
                  outcome->peak.bytes, outcome->failures && !fails_first);
    if (outcome->failures)
        draw_mark(&self, "failure", "first failure", has_times ? failure->elapsed : failure->line,
                  0, fails_first);
    fputs("</svg>\n", file);
}

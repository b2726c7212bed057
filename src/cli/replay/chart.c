/* A policy's curves and its address map as SVG. The page's style sheet colours them. */
#include "cli/replay/replay.h"

#include <inttypes.h>
#include <sys/param.h>

enum { WIDTH = 960, HEIGHT = 222, LEFT = 64, RIGHT = 948, TOP = 22, BOTTOM = 198 };
enum { MOST_X_STEPS = 8, MOST_Y_STEPS = 6 };

typedef struct {
    FILE *file;
    const memory_curve *curve;
    bool has_times;
    double x_limit, y_limit;
} chart;

static double x_of(double position) {
    return LEFT + (RIGHT - LEFT) * MIN(position, 1);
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
        double x = x_of(i * step * size / self->x_limit);
        fprintf(self->file,
                "<path class='grid' d='M%.1f %dv5'/>"
                "<text x='%.1f' y='%d' text-anchor='%s'>%s%s %s</text>\n",
                x, BOTTOM, x, BOTTOM + 18, x > RIGHT - 40 ? "end" : "middle",
                self->has_times ? "" : "line ", format_count((uint64_t)(i * step)).text,
                self->has_times ? units[unit].name : "");
    }
}

enum { LEAST = STRIPES, RESERVED };

/* A stripe stands on those before it. */
static uint64_t level_of(const curve_span *span, unsigned which) {
    uint64_t sum = 0;
    if (which >= STRIPES) return which == LEAST ? span->least : span->reserved;
    for (unsigned stripe = 0; stripe <= which; stripe++) sum += span->stripes[stripe];
    return sum;
}

static void draw_area(const chart *self, const char *name, unsigned which) {
    const memory_curve *curve = self->curve;
    fprintf(self->file, "<path class='%s' d='M%d %d", name, LEFT, BOTTOM);
    long drawn = 10L * BOTTOM;
    for (size_t i = 0; i < curve->count; i++) {
        long tenths = (long)(10 * y_of(self, level_of(&curve->spans[i], which)) + 0.5);
        if (tenths != drawn)
            fprintf(self->file, "H%.1fV%.1f", x_of((double)i / CURVE_SPANS), (double)tenths / 10);
        drawn = tenths;
    }
    fprintf(self->file, "H%dV%d'/>\n", RIGHT, BOTTOM);
}

static void draw_stripes(const chart *self) {
    for (unsigned stripe = STRIPES; stripe--;) {
        char name[24];
        bool is_used = false;
        for (size_t i = 0; i < self->curve->count; i++)
            is_used |= self->curve->spans[i].stripes[stripe] != 0;
        snprintf(name, sizeof name, "stripe b%u", stripe);
        if (is_used) draw_area(self, name, stripe);
    }
}

static void draw_limit(const chart *self, const char *label, uint64_t bytes, int label_x) {
    double y = y_of(self, bytes);
    fprintf(self->file,
            "<g class='device'><path d='M%d %.1fH%d'/><text x='%d' y='%.1f'>%s, %s</text></g>\n",
            LEFT, y, RIGHT, label_x + 4, y + 13, label, format_bytes(bytes).text);
}

/* It ends in a dot at that height, so as not to hide a spike. */
static void draw_mark(const chart *self, const char *name, const char *label, double position,
                      uint64_t bytes) {
    enum { LABEL_ROOM = 110 };
    double x = x_of(position), y = y_of(self, bytes);
    bool is_left = x > WIDTH - LABEL_ROOM;
    fprintf(self->file,
            "<g class='%s'><path d='M%.1f 4V%.1f'/><circle cx='%.1f' cy='%.1f' r='3'/>"
            "<text x='%.1f' y='13' text-anchor='%s'>%s</text></g>\n",
            name, x, y, x, y, x + (is_left ? -5 : 5), is_left ? "end" : "start", label);
}

void write_chart(FILE *file, const log_tape *tape, const replay_outcome *outcome,
                 uint64_t most_bytes) {
    const replay_moment *moment = &outcome->moment;
    uint64_t length = tape->has_times ? tape->last_time - tape->first_time : tape->last_line;
    chart self = {file, &outcome->curve, tape->has_times, (double)MAX(length, 1),
                  (double)MAX(most_bytes, 1)};
    fprintf(file, "<svg viewBox='0 0 %d %d' role='img' aria-label='Memory by %s'>\n", WIDTH, HEIGHT,
            tape->has_times ? "time" : "line");
    draw_y_axis(&self, most_bytes);
    draw_x_axis(&self);
    draw_area(&self, "reserved", RESERVED);
    draw_stripes(&self);
    draw_area(&self, "least", LEAST);
    if (outcome->device_memory <= most_bytes)
        draw_limit(&self, "device", outcome->device_memory, LEFT);
    if (tape_job_room(tape)) draw_limit(&self, "room in the job", tape_job_room(tape), WIDTH / 4);
    bool is_failure = moment_is_failure(moment);
    if (is_failure)
        draw_mark(&self, "failure", moment->failed_in_replay ? "failure" : "failure in the job",
                  curve_position(tape, &moment->row), 0);
    else if (outcome->failures)
        draw_mark(&self, "failure", "failure", outcome->first_failure.position, 0);
    else if (moment->row.line)
        draw_mark(&self, "peak", "peak", curve_position(tape, &moment->row), moment->live_bytes);
    fputs("</svg>\n", file);
}

void write_address_map(FILE *file, const address_map *map) {
    enum {
        IN_ROW = MAP_CELLS / MAP_ROWS,
        CELL = 4,
        BAR = 18,
        PITCH = 24,
        START = RIGHT - IN_ROW * CELL
    };
    fprintf(file, "<svg class='map' viewBox='0 0 %d %d' role='img' aria-label='Address space'>\n",
            WIDTH, MAP_ROWS * PITCH);
    for (size_t i = 0; i < map->count; i++) {
        size_t x = START + i % IN_ROW * CELL, y = i / IN_ROW * PITCH;
        if (i % IN_ROW == 0)
            fprintf(file,
                    "<text x='%d' y='%zu' text-anchor='end'>0x%" PRIx64 "</text>"
                    "<path class='reserved' d='M%zu %zuh%zuv%dH%zuz'/>\n",
                    START - 8, y + 13, map->row_starts[i / IN_ROW], x, y,
                    MIN(map->count - i, IN_ROW) * CELL, BAR, x);
        if (map->cells[i].share)
            fprintf(file, "<path class='b%u' d='M%zu %zuv-%.1fh%dV%zu'/>", map->cells[i].stripe, x,
                    y + BAR, MAX(BAR * map->cells[i].share / 255.0, 1), CELL, y + BAR);
        if (map->cells[i].after_gap)
            fprintf(file, "<path class='gap' d='M%zu %zuv%d'/>", x, y, BAR + 3);
    }
    fputs("</svg>\n", file);
}

/* Figures for people, and foreign text made harmless. */
#pragma once

#include <stdint.h>
#include <stdio.h>

/* By value, so that several can be the arguments of one printf. */
typedef struct {
    char text[32];
} short_text;

short_text format_count(uint64_t count); /* 1,234,567 */
short_text format_bytes(uint64_t bytes); /* 1.18 MiB */
short_text format_ratio(uint64_t part, uint64_t whole);

static inline const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

/* FOR_LINE is for a terminal too, and lets no text begin a line or reorder one. FOR_LABEL is for
 * the value of a Prometheus label, where texts that differ must stay different. */
typedef enum { FOR_TERMINAL, FOR_LINE, FOR_JSON, FOR_HTML, FOR_LABEL } text_target;

/* As fprintf with no conversion but %s. Each text becomes valid UTF-8 in which nothing is markup or
 * a control sequence. It adds no quotes. */
void write_escaped(FILE *file, text_target target, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

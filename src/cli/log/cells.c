#include "cli/log/cells.h"

#include "cli/base/words.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define NO_BREAK_SPACE "\xC2\xA0"

static char *skip_blanks(char *at, char separator) {
    for (;;) {
        if (*at == ' ' || (*at == '\t' && separator != '\t')) at++;
        else if (at[0] == NO_BREAK_SPACE[0] && at[1] == NO_BREAK_SPACE[1]) at += 2;
        else return at;
    }
}

static char *trim_end(const char *start, char *end) {
    for (;;) {
        if (end > start && (end[-1] == ' ' || end[-1] == '\t')) end--;
        else if (end - start >= 2 && memcmp(end - 2, NO_BREAK_SPACE, 2) == 0) end -= 2;
        else return end;
    }
}

char *cell_take(char **rest, char separator) {
    char *start = skip_blanks(*rest, separator), *end, *after;
    if (*start == '"') {
        for (after = end = ++start; *after != '"' || *++after == '"'; *end++ = *after++)
            if (!*after) return NULL;
        after = skip_blanks(after, separator);
        if (*after && *after != separator) return NULL;
        *end = '\0';
        start = skip_blanks(start, '"');
    } else {
        after = end = strchrnul(start, separator);
    }
    *rest = *after ? after + 1 : NULL;
    *trim_end(start, end) = '\0';
    return start;
}

static const char *explain(const char *cell, const char *otherwise) {
    if (!*cell) return "is empty";
    const char *exponent = cell + strspn(cell, DIGITS ".,");
    if (exponent == cell || (*exponent != 'E' && *exponent != 'e')) return otherwise;
    exponent += 1 + (exponent[1] == '+');
    if (!*exponent || exponent[strspn(exponent, DIGITS)]) return otherwise;
    return "has an exponent, as when a spreadsheet has rounded it; use the original log";
}

const char *cell_read_handle(const char *cell, uint64_t *handle) {
    const char *digits = cell[0] == '0' && (cell[1] == 'x' || cell[1] == 'X') ? cell + 2 : cell;
    const char *at = digits;
    uint64_t value = 0;
    for (; isxdigit((unsigned char)*at); at++) {
        if (value >> 60) return "has more than 64 bits";
        /* Letters have bit 6 set, and count from 1 in their low bits. */
        value = value << 4 | (uint64_t)((*at & 15) + 9 * (*at >> 6));
    }
    *handle = value;
    if ((at > digits && !*at) || strcasecmp(cell, "(nil)") == 0) return NULL;
    return explain(cell, "is not a hexadecimal number");
}

/* The length of the mark at the start of text, if exactly three digits follow it. */
static size_t thousands_mark(const char *text) {
    static const char *const marks[] = {
        ",", ".", " ", "'", NO_BREAK_SPACE, "\xE2\x80\xAF", "\xE2\x80\x99"};
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++) {
        size_t length = strlen(marks[i]);
        if (strncmp(text, marks[i], length) == 0 && strspn(text + length, DIGITS) == 3)
            return length;
    }
    return 0;
}

/* False if the number passes the largest size. */
static bool add_digits(const char **at, uint64_t *number) {
    for (; isdigit((unsigned char)**at); ++*at) {
        if (*number > CUMR_MAX_SIZE / 10) return false;
        *number = *number * 10 + (uint64_t)(**at - '0');
    }
    return *number <= CUMR_MAX_SIZE;
}

static bool is_point(char c) {
    return c == '.' || c == ',';
}

const char *cell_read_size(const char *cell, uint64_t *size) {
    const char *at = cell;
    *size = 0;
    if (!add_digits(&at, size)) return "is too large";
    if (at == cell) return *cell == '-' ? "is negative" : explain(cell, "is not a number of bytes");
    if (!*at) return NULL;
    const char *first_mark = at;
    size_t mark = at - cell <= 3 && *cell != '0' ? thousands_mark(at) : 0;
    if (mark && is_point(*at) && strcmp(at + 1, "000") == 0)
        return "may have a thousands mark or a decimal one; write plain digits";
    while (mark && *at == *first_mark && thousands_mark(at)) {
        at += thousands_mark(at);
        if (!add_digits(&at, size)) return "is too large";
    }
    if (is_point(at[0]) && at[1] == '0') at += 1 + strspn(at + 1, "0");
    return *at ? explain(cell, "is not a whole number of bytes") : NULL;
}

bool cell_is_absurd_size(const char *cell, uint64_t *size) {
    char text[32], *end;
    snprintf(text, sizeof text, "%s", cell);
    if (strpbrk(text, "eE") && strchr(text, ',')) *strchr(text, ',') = '.';
    double number = strtod(text, &end);
    if (*end || !(number < 0 || number > 1e18)) return false;
    *size = strtoull(text, &end, 10);
    if (*end || (double)*size < 1e18) *size = UINT64_MAX;
    return true;
}

bool cell_read_time(const char *cell, uint64_t *microseconds) {
    enum { MOST_FIELDS = 3 };
    const uint64_t most_seconds = UINT32_MAX;
    const char *date_end = strpbrk(cell, " T"), *at = date_end ? date_end + 1 : cell;
    uint64_t seconds = 0, fraction = 0, unit = 1000000;
    for (int fields = 1;; fields++, at++) {
        uint64_t field = 0;
        if (!isdigit((unsigned char)*at) || !add_digits(&at, &field) || field > most_seconds)
            return false;
        seconds = seconds * 60 + field;
        if (*at != ':' || fields == MOST_FIELDS) break;
    }
    if (is_point(*at))
        for (at++; isdigit((unsigned char)*at); at++)
            fraction += (unit /= 10) * (uint64_t)(*at - '0');
    *microseconds = seconds * 1000000 + fraction;
    return !*at;
}

bool cell_read_memory(const char *text, cumr_memory_state *memory) {
    static const char *const keys[] = {" room=", " reserved=", " live=", " pending=", " graphs="};
    size_t *values[] = {&memory->room, &memory->reserved, &memory->live, &memory->pending,
                        &memory->graphs};
    if (strncmp(text, "limit=", strlen("limit=")) != 0) return false;
    text += strlen("limit=");
    memory->limit = CUMR_LIMIT_OF_RESOURCE;
    for (cumr_limit_kind kind = CUMR_LIMIT_OF_DEVICE; kind <= CUMR_LIMIT_OF_QUOTA; kind++)
        if (strncmp(text, cumr_limit_name(kind), strlen(cumr_limit_name(kind))) == 0)
            memory->limit = kind;
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        const char *found = strstr(text, keys[i]);
        if (!found) return false;
        *values[i] = cumr_min(strtoull(found + strlen(keys[i]), NULL, 10), LARGEST_DEVICE);
    }
    const char *parts = strstr(text, " tag_parts=");
    memory->tag_parts = parts ? (uint8_t)strtoul(parts + strlen(" tag_parts="), NULL, 10) : 0;
    return true;
}

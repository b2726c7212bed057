#include "cli/base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#define REPLACEMENT "\xEF\xBF\xBD"

short_text format_count(uint64_t count) {
    short_text plain, grouped = {{0}};
    int length = snprintf(plain.text, sizeof plain.text, "%" PRIu64, count);
    for (int from = 0, to = 0; from < length; from++) {
        if (from && (length - from) % 3 == 0) grouped.text[to++] = ',';
        grouped.text[to++] = plain.text[from];
    }
    return grouped;
}

short_text format_bytes(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    unsigned power = 0;
    while (bytes >> (10 * power) >= 1024) power++;
    uint64_t unit = UINT64_C(1) << (10 * power);
    short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", bytes % unit ? 2 : 0,
             (double)bytes / (double)unit, units[power]);
    return result;
}

short_text format_ratio(uint64_t part, uint64_t whole) {
    short_text result = {"-"};
    if (whole) snprintf(result.text, sizeof result.text, "%.3f", (double)part / (double)whole);
    return result;
}

/* The length of the UTF-8 character at text, or 0 if there is none. */
static size_t decode(const unsigned char *text, unsigned *code) {
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = *text;
    if (*text < 0x80) return 1;
    if (*text < 0xC0 || *text > 0xF4) return 0;
    size_t length = *text < 0xE0 ? 2 : *text < 0xF0 ? 3 : 4;
    *code &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80) return 0;
        *code = *code << 6 | (text[i] & 0x3FU);
    }
    bool is_surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code < least[length] || *code > 0x10FFFF || is_surrogate ? 0 : length;
}

static bool rearranges_lines(unsigned code) {
    return (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

static void escape(FILE *file, text_target target, const char *text) {
    while (*text) {
        unsigned code;
        size_t length = decode((const unsigned char *)text, &code);
        bool is_control = code < ' ' || (code >= 0x7F && code < 0xA0);
        if (length && target == FOR_JSON && (is_control || code == '"' || code == '\\'))
            fprintf(file, is_control ? "\\u%04x" : "\\%c", code);
        else if (target == FOR_LABEL && (!length || is_control))
            fprintf(file, "\\\\x%02x", length ? code : (unsigned char)*text);
        else if (target == FOR_LABEL && (code == '"' || code == '\\')) fprintf(file, "\\%c", code);
        else if (!length || (is_control && code != '\n' && code != '\t') ||
                 (target == FOR_LINE && (is_control || rearranges_lines(code))))
            fputs(REPLACEMENT, file);
        else if (target == FOR_HTML && strchr("<>&\"'", *text)) fprintf(file, "&#%u;", code);
        else fwrite(text, 1, length, file);
        text += length ? length : 1;
    }
}

void write_escaped(FILE *file, text_target target, const char *format, ...) {
    va_list texts;
    va_start(texts, format);
    for (const char *mark; (mark = strstr(format, "%s")); format = mark + 2) {
        fwrite(format, 1, (size_t)(mark - format), file);
        escape(file, target, va_arg(texts, const char *));
    }
    fputs(format, file);
    va_end(texts);
}

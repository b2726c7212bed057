/* Sizes written as text. */
#include "core/base/values.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { MOST_DIGITS = 20 };

__extension__ typedef unsigned __int128 wide;

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t\r\n");
}

/* Returns 0 for an unknown unit. */
static uint64_t unit_bytes(const char *unit) {
    size_t length = strcspn(unit, " \t\r\n");
    if (*skip_spaces(unit + length)) return 0;
    if (length == 0 || (length == 1 && strncasecmp(unit, "b", 1) == 0)) return 1;
    uint64_t binary = 1, decimal = 1;
    for (const char *prefix = "kmgtp"; *prefix; prefix++) {
        binary *= 1024;
        decimal *= 1000;
        if (strncasecmp(unit, prefix, 1) != 0) continue;
        if (length == 1 || (length == 3 && strncasecmp(unit + 1, "ib", 2) == 0)) return binary;
        if (length == 2 && strncasecmp(unit + 1, "b", 1) == 0) return decimal;
    }
    return 0;
}

static cumr_status refuse(const char *text, const char *cause) {
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "\"%.64s\" %s", text, cause);
}

/* In integers, since strtod follows the locale and rounds. */
cumr_status cumr_parse_size(const char *text, size_t *size) {
    CUMR_REQUIRE_RESULT(size);
    CUMR_REQUIRE(text);
    const char *at = skip_spaces(text);
    if (*at == '-') return refuse(text, "is negative");
    wide digits = 0, divisor = 1;
    int count = 0;
    for (bool fraction = false; isdigit((unsigned char)*at) || (*at == '.' && !fraction); at++) {
        if (*at == '.') {
            fraction = true;
            continue;
        }
        if (++count > MOST_DIGITS) return refuse(text, "has too many digits");
        digits = digits * 10 + (unsigned)(*at - '0');
        if (fraction) divisor *= 10;
    }
    if (!count) return refuse(text, "is not a size such as 4096, \"512MiB\" or \"1.5 GiB\"");
    uint64_t unit = unit_bytes(skip_spaces(at));
    if (!unit)
        return refuse(text, "has an unknown unit; use B, KiB, MiB, GiB, TiB, or KB, MB, GB, TB");
    if (digits * unit / divisor > CUMR_MAX_SIZE) return refuse(text, "is too large");
    if (unit == 1 && digits % divisor) return refuse(text, "is not a whole number of bytes");
    *size = (size_t)(digits * unit / divisor);
    return CUMR_OK;
}

cumr_size_text cumr_format_size(size_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    cumr_size_text made;
    size_t power = 0;
    while (power < sizeof units / sizeof *units && bytes >> 10 * (power + 1)) power++;
    unsigned hundredths =
        (unsigned)(((wide)bytes * 100 + ((wide)1 << 10 * power) / 2) >> 10 * power);
    if (power)
        snprintf(made.text, sizeof made.text, "%u.%02u %s", hundredths / 100, hundredths % 100,
                 units[power - 1]);
    else snprintf(made.text, sizeof made.text, "%zu byte%s", bytes, bytes == 1 ? "" : "s");
    return made;
}

#include "core/group/terms.h"

#include "core/base/values.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define MISUSE(...) CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

enum { SMALLEST_PAGE = 2 << 20 };

char *const *cumr_job_variables;

const char *cumr_group_variable(const char *name, bool is_of_job) {
    char start[64];
    int length = snprintf(start, sizeof start, "CUMR_%s%s=", is_of_job ? "RUN_" : "", name);
    for (char *const *at = cumr_job_variables ? cumr_job_variables : environ; at && *at; at++)
        if (strncmp(*at, start, (size_t)length) == 0) return (*at)[length] ? *at + length : NULL;
    return NULL;
}

void cumr_copy_printable(char *to, size_t size, const char *from) {
    size_t length = strnlen(from, size - 1);
    for (size_t i = 0; i < length; i++)
        to[i] = (char)(from[i] < ' ' || from[i] > '~' ? '?' : from[i]);
    to[length] = '\0';
}

/* A name of digits alone could not be told from a process id. */
cumr_status cumr_group_parse_name(const char *what, const char *text, char *name) {
    const char *start = text + strspn(text, BLANKS);
    size_t length = strspn(start, LETTERS DIGITS "._-");
    bool is_whole = !start[length + strspn(start + length, BLANKS)];
    if (is_whole && length < CUMR_GROUP_NAME_SIZE && strspn(start, DIGITS) < length &&
        *start != '-') {
        snprintf(name, length + 1, "%s", start);
        return CUMR_OK;
    }
    char shown[CUMR_GROUP_NAME_SIZE];
    cumr_copy_printable(shown, sizeof shown, text);
    return MISUSE("%s is \"%s\"; a group's name has up to %d letters, digits, '.', '_' and '-', "
                  "is not just a number, and does not begin with '-'",
                  what, shown, CUMR_GROUP_NAME_SIZE - 1);
}

cumr_status cumr_group_parse_size(const char *what, const char *text, size_t *size) {
    cumr_saved_error error;
    if (strchr(text, '%')) return MISUSE("%s must be a size such as 8GiB, not a percentage", what);
    cumr_error_save(&error, cumr_parse_size(text, size));
    if (error.status != CUMR_OK) return MISUSE("%s %s", what, error.text);
    if (!*size || *size >= SMALLEST_PAGE) return CUMR_OK;
    return MISUSE("%s \"%.64s\" is less than a page of 2 MiB; give a unit, as in 8GiB", what, text);
}

/* In integers, since strtod follows the locale. */
cumr_status cumr_parse_seconds(const char *what, const char *text, int64_t *nanoseconds) {
    enum { SECOND = 1000000000, MOST_DIGITS = 6 };
    const char *at = text + strspn(text, BLANKS);
    size_t whole = strspn(at, DIGITS), part = at[whole] == '.' ? strspn(at + whole + 1, DIGITS) : 0;
    int64_t value = 0;
    for (size_t i = 0; i < whole && i < MOST_DIGITS; i++) value = value * 10 + (at[i] - '0');
    value *= SECOND;
    at += whole + (at[whole] == '.');
    for (int64_t unit = SECOND / 10; *at >= '0' && *at <= '9'; unit /= 10)
        value += unit * (*at++ - '0');
    at += strspn(at, BLANKS);
    at += *at == 's';
    *nanoseconds = value;
    if (whole + part && whole <= MOST_DIGITS && !at[strspn(at, BLANKS)] &&
        value <= (int64_t)CUMR_LONGEST_WAIT_MS * 1000000)
        return CUMR_OK;
    return MISUSE("%s is \"%.64s\"; write seconds from 0 to %d, such as 2.5", what, text,
                  CUMR_LONGEST_WAIT_MS / 1000);
}

cumr_status cumr_group_check_terms(const cumr_group_terms *terms) {
    if (terms->cap < SMALLEST_PAGE)
        return MISUSE("a cap of %s is less than a page of 2 MiB, so nothing would fit",
                      cumr_format_size(terms->cap).text);
    if (terms->share > CUMR_MAX_SIZE >> 8) return MISUSE("the share is larger than any device");
    if (terms->share <= terms->cap) return CUMR_OK;
    return MISUSE("the share of %s is more than the cap of %s", cumr_format_size(terms->share).text,
                  cumr_format_size(terms->cap).text);
}

static cumr_status read_variables(cumr_group_terms *terms, bool is_of_job) {
    const char *name = cumr_group_variable("GROUP", is_of_job),
               *share = cumr_group_variable("GROUP_SHARE", is_of_job),
               *cap = cumr_group_variable("GROUP_CAP", is_of_job),
               *wait = cumr_group_variable("GROUP_WAIT", is_of_job);
    *terms = CUMR_USUAL_TERMS;
    terms->is_of_job = is_of_job;
    if (name) CUMR_TRY(cumr_group_parse_name("CUMR_GROUP", name, terms->name));
    if (share) CUMR_TRY(cumr_group_parse_size("CUMR_GROUP_SHARE", share, &terms->share));
    if (cap) CUMR_TRY(cumr_group_parse_size("CUMR_GROUP_CAP", cap, &terms->cap));
    if (wait) CUMR_TRY(cumr_parse_seconds("CUMR_GROUP_WAIT", wait, &terms->wait));
    return cumr_group_check_terms(terms);
}

cumr_status cumr_group_read_variables(cumr_group_terms *terms) {
    return read_variables(terms, cumr_group_variable("GROUP", true) != NULL);
}

cumr_status cumr_group_read_own_variables(cumr_group_terms *terms) {
    return read_variables(terms, false);
}

#include "cli/log/lines.h"

#include <errno.h>
#include <string.h>

/* Half a character stays for the next call. So does a bad one that has text before it, in order
 * that the failure names the right line. */
static cumr_status convert(log_lines *self) {
    char *from = self->wide, *to = self->text + self->end;
    size_t room = sizeof self->text - 1 - self->end;
    size_t result = iconv(self->converter, &from, &self->wide_count, &to, &room);
    bool is_invalid = result == (size_t)-1 && errno == EILSEQ;
    if (is_invalid && from == self->wide)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the text is not valid UTF-16");
    memmove(self->wide, from, self->wide_count);
    self->end = (size_t)(to - self->text);
    return CUMR_OK;
}

static cumr_status refill(log_lines *self) {
    memmove(self->text, self->text + self->start, self->end - self->start);
    self->end -= self->start;
    self->start = 0;
    size_t count = 1;
    char *to = self->is_utf16 ? self->wide + self->wide_count : self->text + self->end;
    if (self->wide_count < 4) {
        CUMR_TRY(input_read(self->input, to, &count));
        *(self->is_utf16 ? &self->wide_count : &self->end) += count;
    }
    self->is_over = !count;
    if (self->is_utf16) CUMR_TRY(convert(self));
    self->text[self->end] = '\0';
    return CUMR_OK;
}

/* A file in UTF-16 says so with a byte order mark, from which iconv takes the order. */
cumr_status lines_open(log_lines *self, log_input *input) {
    memset(self, 0, sizeof *self);
    self->input = input;
    if (!input_begins_with(input, "\xFF\xFE") && !input_begins_with(input, "\xFE\xFF"))
        return CUMR_OK;
    self->converter = iconv_open("UTF-8", "UTF-16");
    self->is_utf16 = self->converter != (iconv_t)-1;
    return self->is_utf16
               ? CUMR_OK
               : CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "this system cannot convert UTF-16");
}

void lines_close(log_lines *self) {
    if (self->is_utf16) iconv_close(self->converter);
}

/* Where the line ends, or the text that has been read. */
static size_t find_ending(const log_lines *self, size_t from) {
    while ((from += strcspn(self->text + from, "\r\n")) < self->end && !self->text[from]) from++;
    return from;
}

cumr_status lines_next(log_lines *self, log_line *line) {
    *line = (log_line){0};
    self->number++;
    size_t length = 0;
    for (;;) {
        if (self->follows_return && self->start < self->end) {
            self->start += self->text[self->start] == '\n';
            self->follows_return = false;
        }
        length = find_ending(self, self->start + length) - self->start;
        if (length > LONGEST_LINE)
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                             "the line is longer than %d bytes; is this a log?", LONGEST_LINE);
        if (self->start + length < self->end || self->is_over) break;
        CUMR_TRY(refill(self));
    }
    bool lacks_newline = self->start + length == self->end;
    if (lacks_newline && !length) return CUMR_OK;
    *line = (log_line){self->text + self->start, length, lacks_newline};
    self->start += length + !lacks_newline;
    self->follows_return = line->text[length] == '\r';
    line->text[length] = '\0';
    /* On any line, since files that each have a BOM get joined. */
    if (length >= 3 && memcmp(line->text, "\xEF\xBB\xBF", 3) == 0) {
        line->text += 3;
        line->length -= 3;
    }
    return CUMR_OK;
}

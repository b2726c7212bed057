/* The lines of an input, in bounded memory. They end with LF, CRLF or CR. */
#pragma once

#include "cli/log/input.h"

#include <iconv.h>

enum { LONGEST_LINE = 1 << 16 };

typedef struct {
    char *text; /* NULL at the end; the caller may change it, and has it until the next line */
    size_t length;
    bool lacks_newline;
} log_line;

typedef struct {
    log_input *input;
    uint64_t number; /* of the line that was last given, or that failed */
    bool is_utf16, follows_return, is_over;
    iconv_t converter;
    size_t start, end, wide_count;
    char text[LONGEST_LINE + 2 * INPUT_BUFFER_SIZE];
    char wide[INPUT_BUFFER_SIZE + 4]; /* UTF-16 that is yet to be converted */
} log_lines;

/* Close it also after a failure. */
cumr_status lines_open(log_lines *self, log_input *input);
void lines_close(log_lines *self);

cumr_status lines_next(log_lines *self, log_line *line);

/* The lines of an input, in bounded memory. They end with LF, CRLF or CR. */
#pragma once

#include "core/base/status.h"

#include <iconv.h>

enum { LONGEST_LINE = 1 << 16 };

/* Where the bytes come from: input.h for the commands, and memory for the Python package. */
typedef struct log_bytes {
    /* Gives at least one byte, or none at the end. */
    cumr_status (*read)(struct log_bytes *self, char *bytes, size_t room, size_t *count);
    bool is_cut; /* they came from an archive that stops before its end */
} log_bytes;

#define GZIP_MAGIC "\x1F\x8B"
#define XZ_MAGIC "\3757zXZ"

/* Says that the input is such a thing as "a tar archive". */
static inline cumr_status input_refuse(const char *what) {
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "it is %s; a log is CSV, as it is or packed with gzip or xz", what);
}

typedef struct {
    char *text; /* NULL at the end; the caller may change it, and has it until the next line */
    size_t length;
    bool lacks_newline;
} log_line;

typedef struct {
    log_bytes *input;
    uint64_t number; /* of the line that was last given, or that failed */
    bool is_utf16, follows_return, is_over;
    iconv_t converter;
    size_t start, end, wide_count;
    char text[2 * LONGEST_LINE];
    char wide[LONGEST_LINE / 4]; /* UTF-16 that is yet to be converted */
} log_lines;

/* Close it also after a failure. */
cumr_status lines_open(log_lines *self, log_bytes *input);
void lines_close(log_lines *self);

cumr_status lines_next(log_lines *self, log_line *line);

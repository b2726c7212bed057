/* The bytes of a file or a pipe, unpacked if they are gzip or xz. */
#pragma once

#include "cli/replay/lines.h"

#include <lzma.h>
#include <sys/types.h>
#include <zlib.h>

/* A file is read between two offsets, so that every pass sees the same bytes while a job appends
 * to it. A pipe has no end, and is read once. */
typedef struct {
    int fd;
    off_t start, end;
} log_source;

enum { SOURCE_HAS_NO_END = -1, INPUT_BUFFER_SIZE = 1 << 16 };

typedef struct {
    log_bytes bytes;
    log_source source;
    off_t position;
    enum { INPUT_UNKNOWN, INPUT_PLAIN, INPUT_GZIP, INPUT_XZ } format;
    z_stream gzip;
    lzma_stream xz;
    bool is_drained, is_between_members, is_over;
    unsigned char *next;
    size_t available;
    unsigned char buffer[INPUT_BUFFER_SIZE];
} log_input;

/* It borrows the descriptor. Close it also after a failure. */
cumr_status input_open(log_input *self, log_source source);
void input_close(log_input *self);

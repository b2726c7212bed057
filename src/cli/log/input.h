/* The bytes of a file or a pipe. zlib and liblzma each know their own format, and unpack it. */
#pragma once

#include "core/base/status.h"

#include <lzma.h>
#include <sys/types.h>
#include <zlib.h>

enum { INPUT_BUFFER_SIZE = 1 << 16 };

#define WHAT_A_LOG_IS "a log is CSV or a PyTorch snapshot, as it is or packed with gzip or xz"

typedef struct {
    int fd;
    gzFile file;
    lzma_stream xz;
    bool is_xz, is_over;
    bool is_cut; /* the archive stops before its end */
    unsigned char packed[INPUT_BUFFER_SIZE];
    size_t ready; /* the first bytes of the content, which are read at the opening */
    char first[INPUT_BUFFER_SIZE];
} log_input;

/* It takes the descriptor. Close it also after a failure. */
cumr_status input_open(log_input *self, int fd);
void input_close(log_input *self);

/* Gives at least one byte, or none at the end. There must be room for a whole buffer. */
cumr_status input_read(log_input *self, char *bytes, size_t *count);

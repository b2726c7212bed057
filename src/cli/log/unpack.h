/* The content of a file or a pipe. zlib and liblzma each know their own format, and unpack it. */
#pragma once

#include "core/base/status.h"

#include <lzma.h>
#include <zlib.h>

enum { INPUT_BUFFER_SIZE = 1 << 16 };

typedef struct {
    int fd;
    enum { PLAIN, GZIP, XZ } format;
    z_stream gzip;
    lzma_stream xz;
    bool is_between_members, is_drained, is_over;
    bool is_cut; /* the archive stops before its end */
    unsigned char *next;
    size_t available;
    unsigned char packed[INPUT_BUFFER_SIZE];
} unpacker;

/* Close it also after a failure. The descriptor stays open. */
cumr_status unpack_open(unpacker *self, int fd);
void unpack_close(unpacker *self);

/* Fills a whole buffer, but at the end. */
cumr_status unpack(unpacker *self, char *bytes, size_t *count);

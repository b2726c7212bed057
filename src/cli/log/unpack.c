#include "cli/log/unpack.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { MOST_XZ_MEMORY = 1 << 30, GZIP_ONLY = MAX_WBITS + 16, GZIP_MAGIC_SIZE = 2 };

/* Appends to the bytes that are there. */
static cumr_status fetch(unpacker *self) {
    if (!self->available) self->next = self->packed;
    unsigned char *end = self->next + self->available;
    ssize_t count =
        TEMP_FAILURE_RETRY(read(self->fd, end, (size_t)(self->packed + sizeof self->packed - end)));
    if (count < 0) return CUMR_FAIL(CUMR_ERROR_IO, "cannot read: %s", strerror(errno));
    self->available += (size_t)count;
    self->is_drained = !count;
    return CUMR_OK;
}

static void consume(unpacker *self, size_t count) {
    self->next += count;
    self->available -= count;
}

static int inflate_part(unpacker *self, size_t available, char *bytes, size_t room) {
    z_stream *stream = &self->gzip;
    stream->next_in = self->next;
    stream->avail_in = (uInt)available;
    stream->next_out = (Bytef *)bytes;
    stream->avail_out = (uInt)room;
    return inflate(stream, Z_NO_FLUSH);
}

/* gzread would be shorter, but drops in silence whatever follows a member and is not another. */
static cumr_status step_gzip(unpacker *self, char *bytes, size_t room, size_t *count) {
    if (self->is_between_members) {
        while (self->available && !*self->next) consume(self, 1); /* padding */
        self->is_over = self->is_drained;
        if (!self->available) return CUMR_OK;
        inflateReset(&self->gzip);
    }
    int result = inflate_part(self, self->available, bytes, room);
    consume(self, self->available - self->gzip.avail_in);
    *count = room - self->gzip.avail_out;
    self->is_between_members = result == Z_STREAM_END;
    self->is_over = self->is_cut = result == Z_BUF_ERROR;
    if (result == Z_OK || result == Z_STREAM_END || self->is_cut) return CUMR_OK;
    if (result == Z_MEM_ERROR) return CUMR_NO_HOST_MEMORY();
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the gzip archive is damaged (%s)",
                     self->gzip.total_in <= GZIP_MAGIC_SIZE ? "other data follows its end"
                     : self->gzip.msg                       ? self->gzip.msg
                                                            : zError(result));
}

static cumr_status step_xz(unpacker *self, char *bytes, size_t room, size_t *count) {
    lzma_stream *stream = &self->xz;
    stream->next_in = self->next;
    stream->avail_in = self->available;
    stream->next_out = (uint8_t *)bytes;
    stream->avail_out = room;
    lzma_ret result = lzma_code(stream, self->is_drained ? LZMA_FINISH : LZMA_RUN);
    consume(self, self->available - stream->avail_in);
    *count = room - stream->avail_out;
    self->is_cut = result == LZMA_BUF_ERROR;
    self->is_over = self->is_cut || result == LZMA_STREAM_END;
    if (result == LZMA_OK || self->is_over) return CUMR_OK;
    if (result == LZMA_MEM_ERROR) return CUMR_NO_HOST_MEMORY();
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the xz archive %s",
                     result == LZMA_MEMLIMIT_ERROR ? "needs over 1 GiB to unpack" : "is damaged");
}

static cumr_status step(unpacker *self, char *bytes, size_t room, size_t *count) {
    if (self->format == GZIP) return step_gzip(self, bytes, room, count);
    if (self->format == XZ) return step_xz(self, bytes, room, count);
    memcpy(bytes, self->next, *count = cumr_min(room, self->available));
    consume(self, *count);
    self->is_over = !*count;
    return CUMR_OK;
}

cumr_status unpack(unpacker *self, char *bytes, size_t *count) {
    for (*count = 0; *count < INPUT_BUFFER_SIZE && !self->is_over;) {
        size_t added = 0;
        if (!self->available && !self->is_drained) CUMR_TRY(fetch(self));
        CUMR_TRY(step(self, bytes + *count, INPUT_BUFFER_SIZE - *count, &added));
        *count += added;
    }
    return CUMR_OK;
}

cumr_status unpack_open(unpacker *self, int fd) {
    lzma_stream_flags flags;
    memset(self, 0, sizeof *self);
    self->fd = fd;
    while (self->available < LZMA_STREAM_HEADER_SIZE && !self->is_drained) CUMR_TRY(fetch(self));
    if (lzma_stream_header_decode(&flags, self->packed) != LZMA_FORMAT_ERROR) {
        self->format = XZ;
        return lzma_stream_decoder(&self->xz, MOST_XZ_MEMORY, LZMA_CONCATENATED) == LZMA_OK
                   ? CUMR_OK
                   : CUMR_NO_HOST_MEMORY();
    }
    if (inflateInit2(&self->gzip, GZIP_ONLY) != Z_OK) return CUMR_NO_HOST_MEMORY();
    if (inflate_part(self, GZIP_MAGIC_SIZE, &(char){0}, 1) == Z_OK) self->format = GZIP;
    inflateReset(&self->gzip);
    return CUMR_OK;
}

void unpack_close(unpacker *self) {
    inflateEnd(&self->gzip);
    lzma_end(&self->xz);
}

#include "cli/log/input.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { MOST_XZ_MEMORY = 1 << 30 };

static cumr_status read_file(log_input *self, void *bytes, size_t *count) {
    int got = gzread(self->file, bytes, INPUT_BUFFER_SIZE), code, cause = errno;
    const char *message = gzerror(self->file, &code), *colon = strchr(message, ' ');
    *count = got > 0 ? (size_t)got : 0;
    if (code == Z_BUF_ERROR && !*count) self->is_cut = true;
    if (got >= 0) return CUMR_OK;
    if (code == Z_MEM_ERROR) return CUMR_NO_HOST_MEMORY();
    if (code == Z_ERRNO) return CUMR_FAIL(CUMR_ERROR_IO, "cannot read: %s", strerror(cause));
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the gzip archive is damaged (%s)",
                     colon ? colon + 1 : message);
}

static cumr_status read_xz(log_input *self, char *bytes, size_t *count) {
    lzma_stream *stream = &self->xz;
    lzma_ret result = LZMA_OK;
    stream->next_out = (uint8_t *)bytes;
    stream->avail_out = INPUT_BUFFER_SIZE;
    while (!self->is_over && result == LZMA_OK && stream->avail_out == INPUT_BUFFER_SIZE) {
        if (!stream->avail_in) {
            CUMR_TRY(read_file(self, self->packed, &stream->avail_in));
            stream->next_in = self->packed;
        }
        result = lzma_code(stream, stream->avail_in ? LZMA_RUN : LZMA_FINISH);
    }
    *count = INPUT_BUFFER_SIZE - stream->avail_out;
    self->is_cut |= result == LZMA_BUF_ERROR;
    self->is_over |= result == LZMA_BUF_ERROR || result == LZMA_STREAM_END;
    if (result == LZMA_OK || self->is_over) return CUMR_OK;
    if (result == LZMA_MEM_ERROR) return CUMR_NO_HOST_MEMORY();
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the xz archive %s",
                     result == LZMA_MEMLIMIT_ERROR ? "needs over 1 GiB to unpack" : "is damaged");
}

cumr_status input_read(log_input *self, char *bytes, size_t *count) {
    if (!self->ready)
        return (self->is_xz ? read_xz(self, bytes, count) : read_file(self, bytes, count));
    memcpy(bytes, self->first, *count = self->ready);
    self->ready = 0;
    return CUMR_OK;
}

cumr_status input_open(log_input *self, int fd) {
    lzma_stream_flags flags;
    *self = (log_input){.fd = fd, .file = gzdopen(fd, "rb")};
    if (!self->file) return CUMR_NO_HOST_MEMORY();
    CUMR_TRY(read_file(self, self->first, &self->ready));
    if (lzma_stream_header_decode(&flags, (uint8_t *)self->first) == LZMA_FORMAT_ERROR)
        return CUMR_OK;
    if (lzma_stream_decoder(&self->xz, MOST_XZ_MEMORY, LZMA_CONCATENATED) != LZMA_OK)
        return CUMR_NO_HOST_MEMORY();
    self->is_xz = true;
    self->xz.next_in = memcpy(self->packed, self->first, self->xz.avail_in = self->ready);
    return read_xz(self, self->first, &self->ready);
}

void input_close(log_input *self) {
    if (self->file) gzclose(self->file);
    else close(self->fd);
    lzma_end(&self->xz);
}

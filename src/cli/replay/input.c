#include "cli/replay/input.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_MAGIC = 6, GZIP_ONLY = 16, MOST_XZ_MEMORY = 1 << 30 };

/* Appends to what is in the buffer. */
static cumr_status fetch(log_input *self) {
    if (!self->available) self->next = self->buffer;
    unsigned char *free_part = self->next + self->available;
    size_t room = (size_t)(self->buffer + sizeof self->buffer - free_part);
    bool is_pipe = self->source.end == SOURCE_HAS_NO_END;
    if (!is_pipe && self->source.end - self->position < (off_t)room)
        room = (size_t)(self->source.end - self->position);
    ssize_t count;
    do {
        count = is_pipe ? read(self->source.fd, free_part, room)
                        : pread(self->source.fd, free_part, room, self->position);
    } while (count < 0 && errno == EINTR);
    if (count < 0) return CUMR_FAIL(CUMR_ERROR_IO, "cannot read: %s", strerror(errno));
    self->position += count;
    self->available += (size_t)count;
    self->is_drained = count == 0;
    return CUMR_OK;
}

static void consume(log_input *self, size_t count) {
    self->next += count;
    self->available -= count;
}

static bool has_magic(const log_input *self, const char *magic) {
    return self->available >= strlen(magic) && memcmp(self->next, magic, strlen(magic)) == 0;
}

static cumr_status refuse_other_archives(const log_input *self) {
    static const char *const others[][2] = {
        {"PK\3\4", "a zip archive or a workbook"},
        {"7z\xBC\xAF\x27\x1C", "a 7z archive"},
        {"\x28\xB5\x2F\xFD", "packed with zstd"},
        {"\x04\x22\x4D\x18", "packed with lz4"},
    };
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (has_magic(self, others[i][0])) return input_refuse(others[i][1]);
    for (char bzip2[] = "BZh11A"; bzip2[3] <= '9'; bzip2[3]++) /* the level of packing */
        if (has_magic(self, bzip2)) return input_refuse("packed with bzip2");
    return CUMR_OK;
}

static cumr_status step_plain(log_input *self, char *bytes, size_t room, size_t *count) {
    *count = room < self->available ? room : self->available;
    memcpy(bytes, self->next, *count);
    consume(self, *count);
    self->is_over = !*count;
    return CUMR_OK;
}

static cumr_status step_gzip(log_input *self, char *bytes, size_t room, size_t *count) {
    z_stream *stream = &self->gzip;
    if (self->is_between_members) {
        while (self->available && !*self->next) consume(self, 1); /* padding */
        self->is_over = !self->available && self->is_drained;
        if (!self->available) return CUMR_OK;
        inflateReset(stream);
    }
    stream->next_in = self->next;
    stream->avail_in = (uInt)self->available;
    stream->next_out = (Bytef *)bytes;
    stream->avail_out = (uInt)room;
    int result = inflate(stream, Z_NO_FLUSH);
    consume(self, self->available - stream->avail_in);
    *count = room - stream->avail_out;
    self->is_between_members = result == Z_STREAM_END;
    self->is_over = self->bytes.is_cut = result == Z_BUF_ERROR;
    if (result == Z_OK || result == Z_STREAM_END || self->bytes.is_cut) return CUMR_OK;
    if (result == Z_MEM_ERROR) return CUMR_NO_HOST_MEMORY();
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the gzip archive is damaged (%s)",
                     stream->msg ? stream->msg : zError(result));
}

static cumr_status step_xz(log_input *self, char *bytes, size_t room, size_t *count) {
    lzma_stream *stream = &self->xz;
    stream->next_in = self->next;
    stream->avail_in = self->available;
    stream->next_out = (uint8_t *)bytes;
    stream->avail_out = room;
    lzma_ret result = lzma_code(stream, self->is_drained ? LZMA_FINISH : LZMA_RUN);
    consume(self, self->available - stream->avail_in);
    *count = room - stream->avail_out;
    self->bytes.is_cut = result == LZMA_BUF_ERROR;
    self->is_over = self->bytes.is_cut || result == LZMA_STREAM_END;
    if (result == LZMA_OK || self->is_over) return CUMR_OK;
    if (result == LZMA_MEM_ERROR) return CUMR_NO_HOST_MEMORY();
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the xz archive %s",
                     result == LZMA_MEMLIMIT_ERROR ? "needs over 1 GiB to unpack" : "is damaged");
}

static cumr_status read_bytes(log_bytes *input, char *bytes, size_t room, size_t *count) {
    log_input *self = (log_input *)input;
    for (*count = 0; !*count && !self->is_over;) {
        if (!self->available && !self->is_drained) CUMR_TRY(fetch(self));
        if (self->format == INPUT_GZIP) CUMR_TRY(step_gzip(self, bytes, room, count));
        else if (self->format == INPUT_XZ) CUMR_TRY(step_xz(self, bytes, room, count));
        else CUMR_TRY(step_plain(self, bytes, room, count));
    }
    return CUMR_OK;
}

cumr_status input_open(log_input *self, log_source source) {
    *self = (log_input){.bytes.read = read_bytes, .source = source, .position = source.start};
    while (self->available < LONGEST_MAGIC && !self->is_drained) CUMR_TRY(fetch(self));
    if (has_magic(self, GZIP_MAGIC)) {
        if (inflateInit2(&self->gzip, MAX_WBITS + GZIP_ONLY) != Z_OK) return CUMR_NO_HOST_MEMORY();
        self->format = INPUT_GZIP;
    } else if (has_magic(self, XZ_MAGIC)) {
        if (lzma_stream_decoder(&self->xz, MOST_XZ_MEMORY, LZMA_CONCATENATED) != LZMA_OK)
            return CUMR_NO_HOST_MEMORY();
        self->format = INPUT_XZ;
    } else {
        CUMR_TRY(refuse_other_archives(self));
        self->format = INPUT_PLAIN;
    }
    return CUMR_OK;
}

void input_close(log_input *self) {
    if (self->format == INPUT_GZIP) inflateEnd(&self->gzip);
    if (self->format == INPUT_XZ) lzma_end(&self->xz);
    self->format = INPUT_UNKNOWN;
}

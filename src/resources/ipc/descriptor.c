/* A descriptor's lifetime, and the checks that need no device. */
#include "resources/ipc/descriptor.h"
#include "core/base/values.h"
#include "resources/source/source.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define MAGIC "CUMR"

enum { VERSION = 1 };

cumr_status cumr_ipc_out_of_fds(size_t chunk) {
    cumr_set_error(CUMR_ERROR_IO,
                   "chunk %zu: the process is out of file descriptors; raise RLIMIT_NOFILE", chunk);
    errno = EMFILE;
    return CUMR_ERROR_IO;
}

cumr_status cumr_ipc_check_header(const cumr_ipc_header *header) {
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return CUMR_IPC_REFUSE("it does not begin with \"" MAGIC "\"");
    if (header->version != VERSION)
        return CUMR_IPC_REFUSE("it has version %u, and cumr " CUMR_VERSION " reads %d",
                               header->version, VERSION);
    if (header->kind < CUMR_IPC_VIRTUAL || header->kind > CUMR_IPC_PINNED_POOL)
        return CUMR_IPC_REFUSE("its memory is of the unknown kind %u", header->kind);
    return header->reserved ? CUMR_IPC_REFUSE("its reserved field is not zero") : CUMR_OK;
}

static cumr_status check_count(const cumr_ipc_header *header, size_t count) {
    if (!count) return CUMR_IPC_REFUSE("it has a size of %zu but no chunks", header->size);
    if (count > CUMR_IPC_MAX_CHUNKS)
        return CUMR_IPC_REFUSE("it has too many chunks: %zu, and the most is %d", count,
                               CUMR_IPC_MAX_CHUNKS);
    if (header->kind == CUMR_IPC_VIRTUAL || count == 1) return CUMR_OK;
    return CUMR_IPC_REFUSE("it has too many chunks: %zu, and a pool's has one", count);
}

cumr_status cumr_ipc_begin(const cumr_ipc_header *header, size_t count,
                           cumr_ipc_descriptor **made) {
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(check_count(header, count));
    cumr_ipc_descriptor *self = calloc(1, sizeof *self + count * (sizeof(size_t) + sizeof(int)));
    if (!self) return CUMR_NO_HOST_MEMORY();
    self->references = 1;
    self->header = *header;
    memcpy(self->header.magic, MAGIC, sizeof header->magic);
    self->header.version = VERSION;
    self->header.count = (uint32_t)count;
    self->fds = (int *)(self->sizes + count);
    for (size_t i = 0; i < count; i++) self->fds[i] = -1;
    cumr_live_add(CUMR_LIVE_IPC_DESCRIPTORS, 1);
    *made = self;
    return CUMR_OK;
}

static cumr_status add_up(const size_t *sizes, size_t count, size_t *total) {
    *total = 0;
    for (size_t i = 0; i < count; i++) {
        if (!sizes[i]) return CUMR_IPC_REFUSE("chunk %zu has a size of zero", i);
        if (sizes[i] >= CUMR_BEYOND_ANY_DEVICE - *total)
            return CUMR_IPC_REFUSE("chunk %zu has a size of %zu, which is more than any device has",
                                   i, sizes[i]);
        *total += sizes[i];
    }
    return CUMR_OK;
}

static cumr_status check(const cumr_ipc_descriptor *self) {
    const cumr_ipc_header *header = &self->header;
    size_t total;
    CUMR_TRY(add_up(self->sizes, header->count, &total));
    if (header->offset >= total || header->size > total - header->offset)
        return CUMR_IPC_REFUSE(
            "its size of %zu at offset %zu is more than the %zu bytes of its chunks", header->size,
            header->offset, total);
    if (!header->size) return CUMR_IPC_REFUSE("it has a size of zero");
    for (size_t i = 0; i < header->count; i++)
        if (self->fds[i] < 0) return CUMR_IPC_REFUSE("chunk %zu has no file descriptor", i);
    return CUMR_OK;
}

cumr_status cumr_ipc_finish(cumr_ipc_descriptor *self, cumr_status status,
                            cumr_ipc_descriptor **result) {
    if (status == CUMR_OK) status = check(self);
    if (status == CUMR_OK) *result = self;
    else cumr_ipc_descriptor_release(self);
    return status;
}

cumr_ipc_descriptor *cumr_ipc_descriptor_retain(cumr_ipc_descriptor *self) {
    if (self) self->references++;
    return self;
}

void cumr_ipc_descriptor_release(cumr_ipc_descriptor *self) {
    if (!self || atomic_fetch_sub(&self->references, 1) != 1) return;
    int cause = errno; /* of the failure that is being cleaned up */
    for (size_t i = 0; i < self->header.count; i++)
        if (self->fds[i] >= 0) close(self->fds[i]);
    cumr_live_add(CUMR_LIVE_IPC_DESCRIPTORS, -1);
    free(self);
    errno = cause;
}

cumr_status cumr_ipc_descriptor_get_contents(const cumr_ipc_descriptor *descriptor,
                                             cumr_ipc_contents *contents) {
    CUMR_REQUIRE(contents);
    CUMR_TRY(cumr_write_struct("contents", &(cumr_ipc_contents){0}, sizeof *contents, contents));
    CUMR_REQUIRE(descriptor);
    const cumr_ipc_header *header = &descriptor->header;
    cumr_ipc_contents own = {.size = header->size,
                             .offset = header->offset,
                             .chunk_count = header->count,
                             .fds = descriptor->fds,
                             .sizes = descriptor->sizes,
                             .message = header,
                             .message_size = cumr_ipc_message_size(header)};
    return cumr_write_struct("contents", &own, sizeof own, contents);
}

/* All are checked first, since a duplicate could take the number of one that is not open. */
static cumr_status duplicate(cumr_ipc_descriptor *self, const int *fds) {
    for (size_t i = 0; i < self->header.count; i++)
        if (fcntl(fds[i], F_GETFD) < 0)
            return CUMR_IPC_REFUSE("chunk %zu: file descriptor %d is not open", i, fds[i]);
    for (size_t i = 0; i < self->header.count; i++) {
        self->fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);
        if (self->fds[i] < 0) return cumr_ipc_out_of_fds(i);
    }
    return CUMR_OK;
}

cumr_status cumr_ipc_descriptor_from_fds(const int *fds, const size_t *sizes, size_t count,
                                         size_t offset, size_t size,
                                         cumr_ipc_descriptor **descriptor) {
    CUMR_REQUIRE_RESULT(descriptor);
    if (count) CUMR_REQUIRE(fds);
    if (count) CUMR_REQUIRE(sizes);
    cumr_ipc_descriptor *self;
    size_t total;
    cumr_ipc_header header = {.kind = CUMR_IPC_VIRTUAL, .size = size, .offset = offset};
    CUMR_TRY(cumr_ipc_begin(&header, count, &self));
    for (size_t i = 0; i < count; i++) self->sizes[i] = sizes[i];
    cumr_status status = add_up(sizes, count, &total);
    if (!size && offset < total) self->header.size = total - offset;
    return cumr_ipc_finish(self, status == CUMR_OK ? duplicate(self, fds) : status, descriptor);
}

static cumr_status check_length(const cumr_ipc_header *header, size_t length, size_t fd_count) {
    size_t expected = cumr_ipc_message_size(header);
    if (length < expected)
        return CUMR_IPC_REFUSE("it is truncated at chunk %zu of %u",
                               (length - CUMR_IPC_HEADER_SIZE) / CUMR_IPC_CHUNK_RECORD_SIZE,
                               header->count);
    if (length > expected) return CUMR_IPC_REFUSE("%zu bytes follow its end", length - expected);
    if (fd_count < header->count)
        return CUMR_IPC_REFUSE("chunk %zu has no file descriptor", fd_count);
    if (fd_count == header->count) return CUMR_OK;
    return CUMR_IPC_REFUSE("it has %zu file descriptors for %u chunks", fd_count, header->count);
}

cumr_status cumr_ipc_descriptor_from_message(const void *message, size_t message_size,
                                             const int *fds, size_t count,
                                             cumr_ipc_descriptor **descriptor) {
    CUMR_REQUIRE_RESULT(descriptor);
    if (message_size) CUMR_REQUIRE(message);
    if (count) CUMR_REQUIRE(fds);
    if (message_size < CUMR_IPC_HEADER_SIZE)
        return CUMR_IPC_REFUSE("it is truncated: %zu bytes, and its header alone has %d",
                               message_size, CUMR_IPC_HEADER_SIZE);
    cumr_ipc_header header;
    cumr_ipc_descriptor *self;
    memcpy(&header, message, sizeof header);
    CUMR_TRY(cumr_ipc_check_header(&header));
    CUMR_TRY(cumr_ipc_begin(&header, header.count, &self));
    cumr_status status = check_length(&header, message_size, count);
    if (status == CUMR_OK) {
        memcpy(self->sizes, (const char *)message + sizeof header, message_size - sizeof header);
        status = duplicate(self, fds);
    }
    return cumr_ipc_finish(self, status, descriptor);
}

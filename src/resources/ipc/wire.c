/* The bytes of a message. */
#include "resources/ipc/descriptor.h"

#include <string.h>

#define MAGIC "CUMR"

enum { VERSION = 1 };

/* Where each field of the header begins. */
enum {
    AT_VERSION = 4,
    AT_KIND = 6,
    AT_COUNT = 8,
    AT_RESERVED = 12,
    AT_SIZE = 16,
    AT_OFFSET = 24,
    AT_DEVICE = 32,
    AT_POOL = 48,
    AT_POINTER = 64
};

_Static_assert(AT_POINTER + sizeof(CUmemPoolPtrExportData) == CUMR_IPC_HEADER_SIZE,
               "the driver's record of a pointer fills the header");

static void put(unsigned char *bytes, size_t width, uint64_t value) {
    for (size_t i = 0; i < width; i++) bytes[i] = (unsigned char)(value >> 8 * i);
}

static uint64_t get(const unsigned char *bytes, size_t width) {
    uint64_t value = 0;
    for (size_t i = 0; i < width; i++) value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

void cumr_ipc_encode(cumr_ipc_descriptor *descriptor) {
    const cumr_ipc_header *header = &descriptor->header;
    unsigned char *bytes = descriptor->message;
    memcpy(bytes, MAGIC, AT_VERSION); /* NOLINT(bugprone-not-null-terminated-result) */
    put(bytes + AT_VERSION, 2, VERSION);
    put(bytes + AT_KIND, 2, header->kind);
    put(bytes + AT_COUNT, 4, header->count);
    put(bytes + AT_RESERVED, 4, 0);
    put(bytes + AT_SIZE, 8, header->size);
    put(bytes + AT_OFFSET, 8, header->offset);
    memcpy(bytes + AT_DEVICE, header->device, sizeof header->device);
    memcpy(bytes + AT_POOL, header->pool, sizeof header->pool);
    memcpy(bytes + AT_POINTER, &header->pointer, sizeof header->pointer);
    for (size_t i = 0; i < header->count; i++)
        put(bytes + CUMR_IPC_HEADER_SIZE + i * CUMR_IPC_CHUNK_RECORD_SIZE,
            CUMR_IPC_CHUNK_RECORD_SIZE, descriptor->sizes[i]);
}

cumr_status cumr_ipc_decode_header(const unsigned char *bytes, cumr_ipc_header *header) {
    unsigned version = (unsigned)get(bytes + AT_VERSION, 2),
             kind = (unsigned)get(bytes + AT_KIND, 2);
    if (memcmp(bytes, MAGIC, AT_VERSION) != 0)
        return CUMR_IPC_REFUSE("it does not begin with \"" MAGIC "\"");
    if (version != VERSION)
        return CUMR_IPC_REFUSE("it has version %u, and cumr " CUMR_VERSION " reads %d", version,
                               VERSION);
    if (kind < CUMR_IPC_VIRTUAL || kind > CUMR_IPC_PINNED_POOL)
        return CUMR_IPC_REFUSE("its memory is of the unknown kind %u", kind);
    if (get(bytes + AT_RESERVED, 4)) return CUMR_IPC_REFUSE("its reserved field is not zero");
    header->kind = (cumr_ipc_kind)kind;
    header->count = get(bytes + AT_COUNT, 4);
    header->size = get(bytes + AT_SIZE, 8);
    header->offset = get(bytes + AT_OFFSET, 8);
    memcpy(header->device, bytes + AT_DEVICE, sizeof header->device);
    memcpy(header->pool, bytes + AT_POOL, sizeof header->pool);
    memcpy(&header->pointer, bytes + AT_POINTER, sizeof header->pointer);
    return CUMR_OK;
}

void cumr_ipc_decode_sizes(cumr_ipc_descriptor *descriptor, const unsigned char *records) {
    for (size_t i = 0; i < descriptor->header.count; i++)
        descriptor->sizes[i] =
            get(records + i * CUMR_IPC_CHUNK_RECORD_SIZE, CUMR_IPC_CHUNK_RECORD_SIZE);
}

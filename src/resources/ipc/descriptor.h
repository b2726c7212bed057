/* A descriptor, and its message on the wire; docs/ipc.md has the format. */
#pragma once

#include "core/lifetime/resource.h"

enum { CUMR_IPC_HEADER_SIZE = 128, CUMR_IPC_CHUNK_RECORD_SIZE = 8, CUMR_IPC_ID_SIZE = 16 };

typedef enum {
    CUMR_IPC_VIRTUAL = 1,
    CUMR_IPC_DEVICE_POOL = 2,
    CUMR_IPC_PINNED_POOL = 3
} cumr_ipc_kind;

/* As it is on the wire, which is little-endian like every CUDA host. A maker leaves the magic, the
 * version and the count to cumr_ipc_begin. */
typedef struct {
    char magic[4];
    uint16_t version, kind;
    uint32_t count, reserved;
    size_t size, offset;
    unsigned char device[CUMR_IPC_ID_SIZE]; /* its UUID; zeroes if unknown, or for pinned memory */
    unsigned char pool[CUMR_IPC_ID_SIZE];
    CUmemPoolPtrExportData pointer;
} cumr_ipc_header;

struct cumr_ipc_descriptor {
    atomic_size_t references;
    int *fds;               /* -1 until each is there */
    cumr_ipc_header header; /* this and the sizes are its message */
    size_t sizes[];
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ &&
                   sizeof(cumr_ipc_header) == CUMR_IPC_HEADER_SIZE &&
                   sizeof(size_t) == CUMR_IPC_CHUNK_RECORD_SIZE,
               "the structs have the layout of the wire");

static inline size_t cumr_ipc_message_size(const cumr_ipc_header *header) {
    return CUMR_IPC_HEADER_SIZE + (size_t)header->count * CUMR_IPC_CHUNK_RECORD_SIZE;
}

/* descriptor.c. Between the two, the maker fills in sizes and fds. The second checks those, and
 * releases the descriptor unless it and the maker's status are good. */
cumr_status cumr_ipc_begin(const cumr_ipc_header *header, size_t count, cumr_ipc_descriptor **made);
cumr_status cumr_ipc_finish(cumr_ipc_descriptor *self, cumr_status status,
                            cumr_ipc_descriptor **result);

/* Fails with INVALID_ARGUMENT. */
#define CUMR_IPC_REFUSE(...)                                                                       \
    CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "bad IPC descriptor: " __VA_ARGS__)
cumr_status cumr_ipc_out_of_fds(size_t chunk);

/* For one that came from another process, before cumr_ipc_begin. */
cumr_status cumr_ipc_check_header(const cumr_ipc_header *header);

/* sharing.c, for the resources. The first takes what an export call of the driver's gave. */
cumr_status cumr_ipc_check_export(CUresult result, const char *call, size_t chunk, int *fd);
cumr_status cumr_ipc_check_import(CUresult result, const char *call, size_t chunk,
                                  const char *what);
cumr_status cumr_ipc_name_device(const cumr_context *context, cumr_ipc_header *header);
cumr_status cumr_ipc_check_origin(const cumr_context *context, const cumr_ipc_header *header,
                                  cumr_ipc_kind kind);
cumr_status cumr_ipc_refuse_imported(void);

/* held is a hold for the new buffer to take over, or NULL for one that refers to the resource. */
CUMR_INTERNAL cumr_status cumr_ipc_import(cumr_resource *mr, cumr_holds *held,
                                          const cumr_ipc_descriptor *descriptor,
                                          const cumr_order *order, cumr_buffer **buffer);

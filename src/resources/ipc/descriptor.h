/* A descriptor, and its message on the wire; docs/ipc.md has the format. */
#ifndef CUMR_RESOURCES_IPC_DESCRIPTOR_H
#define CUMR_RESOURCES_IPC_DESCRIPTOR_H

#include "core/lifetime/resource.h"

enum { CUMR_IPC_HEADER_SIZE = 128, CUMR_IPC_CHUNK_RECORD_SIZE = 8, CUMR_IPC_ID_SIZE = 16 };

typedef enum {
    CUMR_IPC_VIRTUAL = 1,
    CUMR_IPC_DEVICE_POOL = 2,
    CUMR_IPC_PINNED_POOL = 3
} cumr_ipc_kind;

typedef struct {
    cumr_ipc_kind kind;
    size_t count;
    size_t size, offset;
    unsigned char device[CUMR_IPC_ID_SIZE]; /* its UUID; zeroes if unknown, or for pinned memory */
    unsigned char pool[CUMR_IPC_ID_SIZE];
    CUmemPoolPtrExportData pointer;
} cumr_ipc_header;

struct cumr_ipc_descriptor {
    atomic_size_t references;
    cumr_ipc_header header;
    int *fds; /* -1 until each is there */
    unsigned char *message;
    size_t sizes[];
};

static inline size_t cumr_ipc_message_size(const cumr_ipc_header *header) {
    return CUMR_IPC_HEADER_SIZE + header->count * CUMR_IPC_CHUNK_RECORD_SIZE;
}

/* descriptor.c. Between the two, the maker fills in sizes and fds. The second checks those, and
 * releases the descriptor unless it and the maker's status are good. */
cumr_status cumr_ipc_begin(const cumr_ipc_header *header, cumr_ipc_descriptor **made);
cumr_status cumr_ipc_finish(cumr_ipc_descriptor *self, cumr_status status,
                            cumr_ipc_descriptor **result);

/* Fails with INVALID_ARGUMENT. */
#define CUMR_IPC_REFUSE(...)                                                                       \
    CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "bad IPC descriptor: " __VA_ARGS__)
cumr_status cumr_ipc_out_of_fds(size_t chunk);

/* wire.c */
void cumr_ipc_encode(cumr_ipc_descriptor *descriptor);
cumr_status cumr_ipc_decode_header(const unsigned char *bytes, cumr_ipc_header *header);
void cumr_ipc_decode_sizes(cumr_ipc_descriptor *descriptor, const unsigned char *records);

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

#endif

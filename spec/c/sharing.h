/* What the tests of virtual memory and IPC share. Only the setup and teardown assert, so a peer can
 * use the rest. */
#ifndef CUMR_SPEC_SHARING_H
#define CUMR_SPEC_SHARING_H

#include "c/process.h"

#define PAGE (2 * MIB)
#define SHARED_SIZE (3 * PAGE - 512)
#define VMM_OPTIONS(...)                                                                           \
    (&(cumr_virtual_memory_options){.struct_size = sizeof(cumr_virtual_memory_options),            \
                                    __VA_ARGS__})

enum { PATIENT = 60000 }; /* a timeout that only a hang reaches */

/* Where the fields of a message begin. */
enum {
    WIRE_VERSION = 4,
    WIRE_KIND = 6,
    WIRE_COUNT = 8,
    WIRE_RESERVED = 12,
    WIRE_SIZE = 16,
    WIRE_OFFSET = 24,
    WIRE_DEVICE = 32,
    WIRE_POOL = 48,
    WIRE_POINTER = 64,
    WIRE_CHUNKS = 128
};

typedef enum { SHARED_VMM, SHARED_DEVICE_POOL, SHARED_PINNED_POOL } shared_kind;

/* A resource that can export, or with a descriptor one that can import it. */
cumr_status shared_resource_create(shared_kind kind, const cumr_ipc_descriptor *descriptor,
                                   cumr_resource **mr);
cumr_resource *shared_resource(shared_kind kind, const cumr_ipc_descriptor *descriptor);

/* A marked buffer of SHARED_SIZE bytes. Virtual memory is grown to three chunks of a page. */
cumr_buffer *shared_buffer(shared_kind kind, cumr_resource *mr, uint64_t seed);

/* These must succeed. */
cumr_buffer *grow(cumr_resource *mr, cumr_buffer *buffer, size_t size);
cumr_ipc_descriptor *export_buffer(cumr_buffer *buffer);
cumr_buffer *import_buffer(cumr_resource *mr, const cumr_ipc_descriptor *descriptor);
cumr_ipc_descriptor *receive_descriptor(int socket);
cumr_ipc_contents contents_of(const cumr_ipc_descriptor *descriptor);

/* A mark at the start of each MiB, which depends on the seed and on its place. */
void put_marks(cumr_buffer *buffer, uint64_t seed);
bool has_marks(cumr_buffer *buffer, size_t size, uint64_t seed);

/* Rebuilds a descriptor with one field of its message changed, and imports that. Returns the first
 * failure, and keeps nothing. */
cumr_status import_altered(cumr_resource *mr, const cumr_ipc_descriptor *descriptor, size_t at,
                           size_t width, uint64_t value);

/* The open file descriptors and every live count. The comparison prints what differs. */
typedef struct {
    size_t fds, live[CUMR_LIVE_IPC_DESCRIPTORS + 1];
} holdings;
holdings holdings_now(void);
bool holdings_are(holdings baseline);

/* As check_setup and check_teardown, and the test must leave the holdings as they were. */
int balanced_setup(void **state);
int balanced_teardown(void **state);

#endif

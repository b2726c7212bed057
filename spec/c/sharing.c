#include "c/sharing.h"

#include <stdio.h>

cumr_status shared_resource_create(shared_kind kind, const cumr_ipc_descriptor *descriptor,
                                   cumr_resource **mr) {
    cumr_device_memory_options device = {sizeof device, .ipc_enabled = !descriptor,
                                         .ipc_descriptor = descriptor};
    cumr_pinned_memory_options pinned = {sizeof pinned, .ipc_enabled = !descriptor,
                                         .ipc_descriptor = descriptor};
    if (kind == SHARED_VMM) return cumr_virtual_memory_resource_create(0, NULL, mr);
    if (kind == SHARED_DEVICE_POOL) return cumr_device_memory_resource_create(0, &device, mr);
    return cumr_pinned_memory_resource_create(0, &pinned, mr);
}

cumr_resource *shared_resource(shared_kind kind, const cumr_ipc_descriptor *descriptor) {
    cumr_resource *mr;
    EXPECT_OK(shared_resource_create(kind, descriptor, &mr));
    return mr;
}

cumr_buffer *shared_buffer(shared_kind kind, cumr_resource *mr, uint64_t seed) {
    cumr_buffer *buffer;
    EXPECT_OK(
        cumr_buffer_allocate(mr, kind == SHARED_VMM ? PAGE - 512 : SHARED_SIZE, NULL, &buffer));
    while (cumr_buffer_size(buffer) < SHARED_SIZE) {
        cumr_buffer *grown = grow(mr, buffer, cumr_buffer_size(buffer) + PAGE);
        EXPECT_OK(cumr_buffer_release(buffer));
        buffer = grown;
    }
    put_marks(buffer, seed);
    return buffer;
}

cumr_buffer *grow(cumr_resource *mr, cumr_buffer *buffer, size_t size) {
    cumr_buffer *grown;
    EXPECT_OK(cumr_virtual_modify_allocation(mr, buffer, size, NULL, &grown));
    return grown;
}

cumr_ipc_descriptor *export_buffer(cumr_buffer *buffer) {
    cumr_ipc_descriptor *descriptor;
    EXPECT_OK(cumr_buffer_ipc_descriptor(buffer, &descriptor));
    return descriptor;
}

cumr_buffer *import_buffer(cumr_resource *mr, const cumr_ipc_descriptor *descriptor) {
    cumr_buffer *buffer;
    EXPECT_OK(cumr_buffer_from_ipc_descriptor(mr, descriptor, NULL, &buffer));
    return buffer;
}

cumr_ipc_descriptor *receive_descriptor(int socket) {
    cumr_ipc_descriptor *descriptor;
    EXPECT_OK(cumr_ipc_receive(socket, PATIENT, &descriptor));
    return descriptor;
}

cumr_ipc_contents contents_of(const cumr_ipc_descriptor *descriptor) {
    cumr_ipc_contents contents = {.struct_size = sizeof contents};
    EXPECT_OK(cumr_ipc_descriptor_get_contents(descriptor, &contents));
    return contents;
}

void put_marks(cumr_buffer *buffer, uint64_t seed) {
    for (size_t at = 0; at + sizeof seed <= cumr_buffer_size(buffer); at += MIB) {
        uint64_t mark = seed + at;
        EXPECT_OK(cumr_buffer_write(buffer, at, &mark, sizeof mark, NULL));
    }
}

bool has_marks(cumr_buffer *buffer, size_t size, uint64_t seed) {
    for (size_t at = 0; at + sizeof seed <= size; at += MIB) {
        uint64_t mark;
        EXPECT_OK(cumr_buffer_read(buffer, at, &mark, sizeof mark, NULL));
        if (mark != seed + at) return false;
    }
    return true;
}

cumr_status import_altered(cumr_resource *mr, const cumr_ipc_descriptor *descriptor, size_t at,
                           size_t width, uint64_t value) {
    cumr_ipc_contents contents = contents_of(descriptor);
    unsigned char message[256];
    cumr_ipc_descriptor *altered;
    cumr_buffer *buffer = NULL;
    EXPECT(contents.message_size <= sizeof message);
    memcpy(message, contents.message, contents.message_size);
    for (size_t i = 0; i < width; i++) message[at + i] = (unsigned char)(value >> 8 * i);
    cumr_status status = cumr_ipc_descriptor_from_message(
        message, contents.message_size, contents.fds, contents.chunk_count, &altered);
    if (status == CUMR_OK) status = cumr_buffer_from_ipc_descriptor(mr, altered, NULL, &buffer);
    EXPECT((status == CUMR_OK) == (buffer != NULL));
    EXPECT_OK(cumr_buffer_release(buffer));
    cumr_ipc_descriptor_release(altered);
    return status;
}

holdings holdings_now(void) {
    holdings now = {.fds = open_fd_count()};
    for (cumr_live_kind kind = 0; kind < COUNT_OF(now.live); kind++)
        now.live[kind] = cumr_live_count(kind);
    return now;
}

bool holdings_are(holdings baseline) {
    holdings now = holdings_now();
    if (now.fds != baseline.fds)
        fprintf(stderr, "# open files went from %zu to %zu\n", baseline.fds, now.fds);
    for (size_t kind = 0; kind < COUNT_OF(now.live); kind++)
        if (now.live[kind] != baseline.live[kind])
            fprintf(stderr, "# live count %zu went from %zu to %zu\n", kind, baseline.live[kind],
                    now.live[kind]);
    return memcmp(&now, &baseline, sizeof now) == 0;
}

static holdings before_test;

int balanced_setup(void **state) {
    before_test = holdings_now();
    return check_setup(state);
}

int balanced_teardown(void **state) {
    lift_fd_limit();
    return check_teardown(state) == 0 && holdings_are(before_test) ? 0 : -1;
}

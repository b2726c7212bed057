/* From a buffer to a descriptor and back, for whichever resource has the memory. */
#include "core/allocation/allocate.h"
#include "core/lifetime/buffer.h"
#include "core/lifetime/front.h"
#include "resources/ipc/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool is_out_of_fds(void) {
    int fd = open("/", O_PATH | O_CLOEXEC);
    if (fd >= 0) close(fd);
    return fd < 0 && (errno == EMFILE || errno == ENFILE);
}

/* At the limit the driver may report success with a negative number, or any error. */
cumr_status cumr_ipc_check_export(CUresult result, const char *call, size_t chunk, int *fd) {
    if (result != CUDA_SUCCESS) *fd = -1;
    if (*fd >= 0) {
        fcntl(*fd, F_SETFD, FD_CLOEXEC);
        return CUMR_OK;
    }
    if (result == CUDA_SUCCESS || is_out_of_fds()) return cumr_ipc_out_of_fds(chunk);
    return cumr_driver_check(result, call);
}

/* The driver has no one error for a file that is not what it should be, nor for the limit. */
cumr_status cumr_ipc_check_import(CUresult result, const char *call, size_t chunk,
                                  const char *what) {
    cumr_status status = cumr_driver_check(result, call);
    if (status == CUMR_OK || cumr_driver_is_down) return status;
    if (is_out_of_fds()) return cumr_ipc_out_of_fds(chunk);
    if (status != CUMR_ERROR_DRIVER) return status;
    return CUMR_IPC_REFUSE("chunk %zu is no %s (%s)", chunk, what, cumr_last_error());
}

cumr_status cumr_ipc_refuse_imported(void) {
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                     "the buffer has imported memory, which cannot be exported again; forward the "
                     "descriptor that it came from");
}

cumr_status cumr_ipc_name_device(const cumr_context *context, cumr_ipc_header *header) {
    CUuuid uuid;
    CUMR_TRY(CUMR_DRIVER(device_get_uuid, &uuid, context->device));
    memcpy(header->device, uuid.bytes, sizeof header->device);
    return CUMR_OK;
}

static cumr_status refuse_device(const cumr_context *context, const cumr_ipc_header *header) {
    int count;
    char uuid[2 * CUMR_IPC_ID_SIZE + 1];
    CUMR_TRY(cumr_device_count(&count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUdevice device;
        CUuuid other;
        CUMR_TRY(CUMR_DRIVER(device_get, &device, ordinal));
        CUMR_TRY(CUMR_DRIVER(device_get_uuid, &other, device));
        if (memcmp(other.bytes, header->device, sizeof header->device) == 0)
            return CUMR_IPC_REFUSE(
                "its memory is on another device: %d here, and the resource's is %d", ordinal,
                context->ordinal);
    }
    for (size_t i = 0; i < CUMR_IPC_ID_SIZE; i++)
        snprintf(uuid + 2 * i, 3, "%02x", header->device[i]);
    return CUMR_IPC_REFUSE(
        "its memory is on another device, which this process cannot see (UUID %s)", uuid);
}

cumr_status cumr_ipc_check_origin(const cumr_context *context, const cumr_ipc_header *header,
                                  cumr_ipc_kind kind) {
    static const char *const classes[] = {[CUMR_IPC_VIRTUAL] = "VirtualMemoryResource",
                                          [CUMR_IPC_DEVICE_POOL] = "DeviceMemoryResource",
                                          [CUMR_IPC_PINNED_POOL] = "PinnedMemoryResource"};
    static const unsigned char unknown[CUMR_IPC_ID_SIZE];
    cumr_ipc_header own;
    if (header->kind != kind)
        return CUMR_IPC_REFUSE("its memory needs a %s, not a %s", classes[header->kind],
                               classes[kind]);
    if (memcmp(header->device, unknown, sizeof unknown) == 0) return CUMR_OK;
    CUMR_TRY(cumr_ipc_name_device(context, &own));
    if (memcmp(header->device, own.device, sizeof own.device) == 0) return CUMR_OK;
    return refuse_device(context, header);
}

bool cumr_resource_is_ipc_enabled(const cumr_resource *mr) {
    cumr_entry entry;
    if (!mr || cumr_resource_enter((cumr_resource *)mr, &entry) != CUMR_OK) return false;
    bool is_enabled = entry.mr->is_ipc_enabled;
    cumr_holds_leave(entry.holds, 1);
    return is_enabled;
}

static cumr_status refuse_resource(const cumr_resource *mr) {
    return CUMR_FAIL(
        CUMR_ERROR_NOT_SUPPORTED,
        "this %s cannot share memory; that takes a device or pinned pool with "
        "ipc_enabled, or a cache or virtual device memory with the handle type posix_fd",
        mr->ops->name);
}

/* The other process has no way to wait for the allocation, or for what was written. */
static cumr_status wait_for_contents(cumr_buffer *buffer) {
    cumr_order order = cumr_buffer_copy_order(buffer);
    cumr_status status = cumr_order_sync(&order);
    cumr_order_drop(&order);
    return status;
}

cumr_status cumr_buffer_ipc_descriptor(cumr_buffer *buffer, cumr_ipc_descriptor **descriptor) {
    CUMR_REQUIRE_RESULT(descriptor);
    CUMR_REQUIRE(buffer);
    CUMR_REFUSE_IF_FORKED();
    if (!buffer->size)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "an empty buffer has no memory to share");
    const cumr_buffer *source = cumr_buffer_source(buffer);
    if (!source)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "the buffer cannot be shared: no resource of cumr's allocated its memory");
    cumr_resource *mr = source->resource;
    if (!mr->is_ipc_enabled) return refuse_resource(mr);
    CUMR_TRY(wait_for_contents(buffer));
    return CUMR_IN_SCOPE(mr->context, mr->ops->export_range(mr, source->block, buffer->ptr,
                                                            buffer->size, descriptor));
}

static cumr_status import_block(cumr_resource *mr, cumr_block *block, const void *argument) {
    const cumr_ipc_descriptor *descriptor = argument;
    block->size = descriptor->header.size;
    return CUMR_IN_SCOPE(mr->context, mr->ops->import(mr, block, descriptor));
}

cumr_status cumr_ipc_import(cumr_resource *mr, cumr_holds *held,
                            const cumr_ipc_descriptor *descriptor, const cumr_order *order,
                            cumr_buffer **buffer) {
    if (!mr->ops->import && mr->is_ipc_enabled)
        return CUMR_FAIL(
            CUMR_ERROR_NOT_SUPPORTED,
            "an adaptor cannot import; give the resource that it stands on, and adopt the buffer");
    if (!mr->ops->import) return refuse_resource(mr);
    return cumr_buffer_make(mr, held, order, import_block, descriptor, buffer);
}

cumr_status cumr_buffer_from_ipc_descriptor(cumr_resource *mr,
                                            const cumr_ipc_descriptor *descriptor,
                                            cumr_cuda_stream stream, cumr_buffer **buffer) {
    CUMR_REQUIRE_RESULT(buffer);
    CUMR_REQUIRE(mr);
    CUMR_REQUIRE(descriptor);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    cumr_order order = cumr_order_of_handle(stream, entry.mr->context);
    cumr_status status = cumr_ipc_import(entry.mr, entry.holds, descriptor, &order, buffer);
    return status == CUMR_OK ? CUMR_OK : cumr_resource_leave(&entry, status);
}

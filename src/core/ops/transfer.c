/* Filling, copying, reading and writing a buffer's memory. */
#include "core/ops/transfer.h"
#include "core/ops/graph.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum { HOST_FILL_CHUNK = 4096 };

static bool is_on_device(const cumr_buffer *buffer) {
    return buffer->context && buffer->access & CUMR_DEVICE_ACCESSIBLE;
}

/* For such memory the driver has to work out the direction of a copy. */
static bool may_be_on_host(const cumr_buffer *buffer) {
    return buffer->access & CUMR_HOST_ACCESSIBLE;
}

/* The driver would let the device fault, which ends every context of the process. */
cumr_status cumr_buffer_check_access(const cumr_buffer *buffer, size_t offset, size_t size,
                                     const cumr_context *device, bool writes) {
    const cumr_buffer *source = cumr_buffer_source(buffer);
    const cumr_resource *mr = source ? source->resource : NULL;
    if (!mr || !mr->ops->check_access) return CUMR_OK;
    return mr->ops->check_access(mr, source->block, buffer->ptr + offset, size,
                                 (device ? device : mr->context)->ordinal, writes);
}

/* A script can wrap any number as host memory. The kernel makes the copy, so that a wrong address
 * is an error and no crash; where a sandbox forbids that, the address is trusted. */
static cumr_status copy_on_host(void *target, const void *source, size_t size) {
    for (size_t done = 0; done < size;) {
        struct iovec to = {(char *)target + done, size - done};
        struct iovec from = {(char *)source + done, size - done};
        ssize_t copied = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
        if (copied < 0 && errno != EFAULT) {
            memmove(to.iov_base, from.iov_base, to.iov_len);
            break;
        }
        if (copied <= 0)
            return CUMR_FAIL(
                CUMR_ERROR_INVALID_ARGUMENT,
                "the buffer has no device, and its address is not host memory that allows this");
        done += (size_t)copied;
    }
    return CUMR_OK;
}

static cumr_status reach_from_host(const cumr_buffer *buffer, const cumr_order *order) {
    if (!(buffer->access & CUMR_HOST_ACCESSIBLE))
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "the buffer has no device, and the host cannot reach it");
    return cumr_order_sync(order);
}

/* Work can go into a capture, unless the host is to wait for it. */
static cumr_status begin_work(cumr_use *use, const cumr_buffer *buffer, const cumr_order *order,
                              bool will_wait) {
    cumr_order bound = cumr_order_within(order, buffer->context);
    CUMR_TRY(cumr_use_begin(use, &bound, CUMR_USE_CONTEXT | CUMR_USE_CHECK_CAPTURE));
    bool is_legacy = cumr_is_legacy(use->handle);
    if (!use->capturing || !(will_wait || use->lapsed || is_legacy)) return CUMR_OK;
    cumr_use_end(use, CUMR_OK);
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "cannot do that while the stream is capturing");
}

static cumr_status end_work(cumr_use *use, cumr_status status, bool wait) {
    if (status == CUMR_OK && !wait) status = cumr_use_settle(use);
    else if (status == CUMR_OK) status = CUMR_DRIVER(stream_synchronize, use->handle);
    return cumr_use_end(use, status);
}

static cumr_status fill_on_host(const cumr_buffer *buffer, const char *pattern, size_t width) {
    char chunk[HOST_FILL_CHUNK];
    for (size_t i = 0; i < sizeof chunk; i++) chunk[i] = pattern[i % width];
    for (size_t done = 0; done < buffer->size; done += sizeof chunk) {
        size_t size = cumr_min(buffer->size - done, sizeof chunk);
        CUMR_TRY(copy_on_host((void *)(buffer->ptr + done), chunk, size));
    }
    return CUMR_OK;
}

static cumr_status fill_on_device(const cumr_buffer *buffer, const void *pattern, size_t width,
                                  CUstream stream) {
    uint32_t value = 0; /* every CUDA host is little-endian */
    memcpy(&value, pattern, width);
    size_t count = buffer->size / width;
    if (width == 1) return CUMR_DRIVER(fill_8, buffer->ptr, (uint8_t)value, count, stream);
    if (width == 2) return CUMR_DRIVER(fill_16, buffer->ptr, (uint16_t)value, count, stream);
    return CUMR_DRIVER(fill_32, buffer->ptr, value, count, stream);
}

cumr_status cumr_transfer_fill(cumr_buffer *buffer, const void *pattern, size_t pattern_size,
                               const cumr_order *order) {
    CUMR_REFUSE_IF_FORKED();
    if (pattern_size != 1 && pattern_size != 2 && pattern_size != 4)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "a pattern has 1, 2 or 4 bytes, not %zu",
                         pattern_size);
    if ((buffer->ptr | buffer->size) % pattern_size)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "a pattern of %zu bytes must divide the buffer's address and size",
                         pattern_size);
    if (!buffer->size) return CUMR_OK;
    if (!is_on_device(buffer)) {
        CUMR_TRY(reach_from_host(buffer, order));
        return fill_on_host(buffer, pattern, pattern_size);
    }
    cumr_use use;
    CUMR_TRY(cumr_buffer_check_access(buffer, 0, buffer->size, order->context, true));
    CUMR_TRY(begin_work(&use, buffer, order, false));
    cumr_status status = cumr_graph_keep_operand(&use, buffer);
    if (status == CUMR_OK) status = fill_on_device(buffer, pattern, pattern_size, use.handle);
    return end_work(&use, status, false);
}

static cumr_status queue_exchange(const cumr_buffer *buffer, uintptr_t ptr, void *data, size_t size,
                                  bool writes, CUstream stream) {
    if (may_be_on_host(buffer))
        return CUMR_DRIVER(copy, writes ? ptr : (uintptr_t)data, writes ? (uintptr_t)data : ptr,
                           size, stream);
    return writes ? CUMR_DRIVER(copy_to_device, ptr, data, size, stream)
                  : CUMR_DRIVER(copy_to_host, data, ptr, size, stream);
}

/* Copies between a buffer and the caller's memory, and waits for that. */
static cumr_status exchange(cumr_buffer *buffer, size_t offset, void *data, size_t size,
                            bool writes, const cumr_order *order) {
    CUMR_TRY(cumr_buffer_check_range(buffer, offset, size));
    if (!size) return CUMR_OK;
    uintptr_t ptr = buffer->ptr + offset;
    if (!is_on_device(buffer)) {
        CUMR_TRY(reach_from_host(buffer, order));
        return writes ? copy_on_host((void *)ptr, data, size)
                      : copy_on_host(data, (void *)ptr, size);
    }
    cumr_use use;
    CUMR_TRY(cumr_buffer_check_access(buffer, offset, size, order->context, writes));
    CUMR_TRY(begin_work(&use, buffer, order, true));
    return end_work(&use, queue_exchange(buffer, ptr, data, size, writes, use.handle), true);
}

cumr_status cumr_transfer_write(cumr_buffer *buffer, size_t offset, const void *data, size_t size,
                                const cumr_order *order) {
    return exchange(buffer, offset, (void *)data, size, true, order);
}

cumr_status cumr_transfer_read(cumr_buffer *buffer, size_t offset, void *data, size_t size,
                               const cumr_order *order) {
    return exchange(buffer, offset, data, size, false, order);
}

static cumr_status copy_through_host(cumr_buffer *destination, cumr_buffer *source,
                                     const cumr_order *order) {
    void *staging = malloc(source->size);
    if (!staging) return CUMR_NO_HOST_MEMORY();
    cumr_status status = cumr_transfer_read(source, 0, staging, source->size, order);
    if (status == CUMR_OK)
        status = cumr_transfer_write(destination, 0, staging, source->size, order);
    free(staging);
    return status;
}

static cumr_status copy_on_device(cumr_buffer *destination, cumr_buffer *source,
                                  const cumr_use *use) {
    CUMR_TRY(cumr_graph_keep_operand(use, destination));
    CUMR_TRY(cumr_graph_keep_operand(use, source));
    if (may_be_on_host(destination) || may_be_on_host(source))
        return CUMR_DRIVER(copy, destination->ptr, source->ptr, source->size, use->handle);
    return CUMR_DRIVER(copy_on_device, destination->ptr, source->ptr, source->size, use->handle);
}

cumr_status cumr_transfer_copy(cumr_buffer *destination, cumr_buffer *source,
                               const cumr_order *order) {
    CUMR_REFUSE_IF_FORKED();
    size_t size = source->size;
    if (destination->size != size)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "sizes differ: the source has %zu bytes and the destination %zu", size,
                         destination->size);
    if (!size || destination->ptr == source->ptr) return CUMR_OK;
    if (destination->ptr - source->ptr < size || source->ptr - destination->ptr < size)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the source and the destination overlap");
    if (!is_on_device(destination) || !is_on_device(source))
        return copy_through_host(destination, source, order);
    cumr_use use;
    CUMR_TRY(cumr_buffer_check_access(destination, 0, size, order->context, true));
    CUMR_TRY(cumr_buffer_check_access(source, 0, size, order->context, false));
    CUMR_TRY(begin_work(&use, destination, order, false));
    return end_work(&use, copy_on_device(destination, source, &use), false);
}

cumr_status cumr_buffer_fill(cumr_buffer *buffer, const void *pattern, size_t pattern_size,
                             cumr_cuda_stream stream) {
    CUMR_REQUIRE(buffer);
    CUMR_REQUIRE(pattern);
    cumr_order order = cumr_order_of_handle(stream, buffer->context);
    return cumr_transfer_fill(buffer, pattern, pattern_size, &order);
}

cumr_status cumr_buffer_copy(cumr_buffer *destination, cumr_buffer *source,
                             cumr_cuda_stream stream) {
    CUMR_REQUIRE(destination);
    CUMR_REQUIRE(source);
    cumr_order order = cumr_order_of_handle(stream, destination->context);
    return cumr_transfer_copy(destination, source, &order);
}

cumr_status cumr_buffer_write(cumr_buffer *buffer, size_t offset, const void *data, size_t size,
                              cumr_cuda_stream stream) {
    CUMR_REQUIRE(buffer);
    if (size) CUMR_REQUIRE(data);
    cumr_order order = cumr_order_of_handle(stream, buffer->context);
    return cumr_transfer_write(buffer, offset, data, size, &order);
}

cumr_status cumr_buffer_read(cumr_buffer *buffer, size_t offset, void *data, size_t size,
                             cumr_cuda_stream stream) {
    CUMR_REQUIRE(buffer);
    if (size) CUMR_REQUIRE(data);
    cumr_order order = cumr_order_of_handle(stream, buffer->context);
    return cumr_transfer_read(buffer, offset, data, size, &order);
}

/* A buffer as a DLPack tensor, which holds a view of it. */
#include "core/ops/dlpack.h"

#include "core/base/values.h"
#include "core/lifetime/release.h"
#include "core/ops/transfer.h"

#include <cumr/virtual.h>

#include <dlpack/dlpack.h>
#include <string.h>

typedef struct {
    DLManagedTensorVersioned managed;
    bool shares_stream; /* the consumer works on the view's own */
    int64_t extents[];  /* the shape, then the strides */
} exported;

static const struct {
    const char *name;
    DLDataType type;
} types[] = {{"bool", {kDLBool, 8, 1}},
             {"uint8", {kDLUInt, 8, 1}},
             {"uint16", {kDLUInt, 16, 1}},
             {"uint32", {kDLUInt, 32, 1}},
             {"uint64", {kDLUInt, 64, 1}},
             {"int8", {kDLInt, 8, 1}},
             {"int16", {kDLInt, 16, 1}},
             {"int32", {kDLInt, 32, 1}},
             {"int64", {kDLInt, 64, 1}},
             {"float8_e4m3fn", {kDLFloat8_e4m3fn, 8, 1}},
             {"float8_e5m2", {kDLFloat8_e5m2, 8, 1}},
             {"bfloat16", {kDLBfloat, 16, 1}},
             {"float16", {kDLFloat, 16, 1}},
             {"float32", {kDLFloat, 32, 1}},
             {"float64", {kDLFloat, 64, 1}},
             {"complex64", {kDLComplex, 64, 1}},
             {"complex128", {kDLComplex, 128, 1}}};

enum { TYPE_COUNT = sizeof types / sizeof *types };
enum { DATA_ALIGNMENT = 256 }; /* as DLPack asks */

static cumr_status find_type(const char *name, DLDataType *type) {
    for (size_t i = 0; i < TYPE_COUNT; i++) {
        *type = types[i].type;
        if (strcmp(types[i].name, name) == 0) return CUMR_OK;
    }
    cumr_set_error(CUMR_OK, "unknown dtype '%.64s'; the dtypes are %s", name, types[0].name);
    for (size_t i = 1; i < TYPE_COUNT; i++)
        cumr_set_error(CUMR_OK, "%s, %s", cumr_last_error(), types[i].name);
    return CUMR_ERROR_INVALID_ARGUMENT;
}

static DLDevice device_of(const cumr_buffer *buffer) {
    if (!buffer->context || !(buffer->access & CUMR_DEVICE_ACCESSIBLE))
        return (DLDevice){kDLCPU, 0};
    if (buffer->access & CUMR_MANAGED) return (DLDevice){kDLCUDAManaged, buffer->context->ordinal};
    if (buffer->access & CUMR_HOST_ACCESSIBLE) return (DLDevice){kDLCUDAHost, 0};
    return (DLDevice){kDLCUDA, buffer->context->ordinal};
}

/* The type and the number of dimensions are set. */
static cumr_status lay_out(DLTensor *self, const cumr_buffer *buffer, const int64_t *shape) {
    size_t width = self->dtype.bits / 8U;
    int64_t count = 1, room = (int64_t)(buffer->size / width);
    if (buffer->ptr % width)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the buffer's address is not a multiple of the dtype's %zu bytes", width);
    if (!shape && buffer->size % width)
        return CUMR_FAIL(
            CUMR_ERROR_INVALID_ARGUMENT,
            "the buffer's %zu bytes are not a multiple of the dtype's %zu; give a shape",
            buffer->size, width);
    bool is_empty = false, overflows = false;
    for (int i = self->ndim - 1; i >= 0; i--) {
        self->shape[i] = shape ? shape[i] : room;
        self->strides[i] = count;
        if (self->shape[i] < 0)
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the shape has a negative extent");
        if (self->shape[i]) overflows |= __builtin_mul_overflow(count, self->shape[i], &count);
        else is_empty = true;
    }
    if (is_empty) self->data = NULL; /* as DLPack asks */
    if (!overflows && (is_empty || count <= room)) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "the shape has more elements than the %lld that the buffer holds",
                     (long long)room);
}

static void delete_tensor(DLManagedTensorVersioned *self) {
    cumr_buffer *view = self->manager_ctx;
    cumr_stream *stream = view->order.stream;
    /* The consumer has given a host's stream work since cumr last saw it. */
    if (((exported *)self)->shares_stream && !cumr_is_forked && stream &&
        cumr_stream_has_lapsed(stream))
        cumr_stream_uncover(stream);
    /* The consumer may be between a failed call of ours and its text. */
    CUMR_KEEPING_ERROR(cumr_report_release(cumr_buffer_release(view)));
    free(self);
}

void cumr_dlpack_delete(DLManagedTensorVersioned *tensor) {
    tensor->deleter(tensor);
}

static cumr_status hand_to(cumr_buffer *view, const cumr_order *consumer) {
    if (consumer && !cumr_order_equal(consumer, &view->order)) {
        if (cumr_order_is_capturing(consumer) || cumr_order_is_capturing(&view->order))
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                             "cannot hand a buffer to another stream while either is capturing");
        CUMR_TRY(cumr_order_wait(consumer, &view->order, false));
    }
    cumr_order_outlive(&view->order);
    return consumer ? cumr_buffer_record(view, consumer) : CUMR_OK;
}

static cumr_status attach(exported *self, cumr_buffer *buffer, const cumr_order *consumer) {
    cumr_buffer *view;
    CUMR_TRY(cumr_buffer_slice(buffer, 0, buffer->size, &view));
    cumr_status status = hand_to(view, consumer);
    if (status != CUMR_OK) {
        cumr_buffer_drop_after(view, status);
        return status;
    }
    self->managed.manager_ctx = view;
    self->shares_stream = !consumer || consumer->handle == view->order.handle;
    return CUMR_OK;
}

cumr_status cumr_dlpack_export(cumr_buffer *buffer, const cumr_dlpack_options *options,
                               const cumr_order *consumer, DLManagedTensorVersioned **tensor) {
    cumr_dlpack_options own;
    DLDataType type;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    CUMR_TRY(find_type(own.dtype ? own.dtype : "uint8", &type));
    if (cumr_buffer_is_asleep(buffer))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, CUMR_ASLEEP_TEXT);
    if (!(buffer->access & (CUMR_DEVICE_ACCESSIBLE | CUMR_HOST_ACCESSIBLE)))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "cannot export memory that neither the host nor a device can reach");
    if (own.ndim) CUMR_REQUIRE(own.shape);
    if (own.ndim > CUMR_DLPACK_MOST_DIMENSIONS)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the shape has %zu dimensions; the most is %d", own.ndim,
                         CUMR_DLPACK_MOST_DIMENSIONS);
    const cumr_buffer *source = cumr_buffer_source(buffer);
    bool has_access_rules = source && !source->resource->ops->is_graph_memory;
    if (has_access_rules && !(buffer->access & CUMR_HOST_ACCESSIBLE))
        CUMR_TRY(cumr_buffer_check_access(buffer, 0, buffer->size, buffer->context, false));
    size_t ndim = own.shape ? own.ndim : 1;
    exported *self = malloc(sizeof *self + 2 * ndim * sizeof *self->extents);
    if (!self) return CUMR_NO_HOST_MEMORY();
    bool is_read_only = has_access_rules &&
                        cumr_buffer_check_access(buffer, 0, buffer->size, buffer->context, true);
    self->managed =
        (DLManagedTensorVersioned){.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                                   .deleter = delete_tensor,
                                   .flags = is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
                                   .dl_tensor = {.data = (void *)buffer->ptr,
                                                 .device = device_of(buffer),
                                                 .ndim = (int32_t)ndim,
                                                 .dtype = type,
                                                 .shape = self->extents,
                                                 .strides = self->extents + ndim}};
    cumr_status status = lay_out(&self->managed.dl_tensor, buffer, own.shape);
    if (status == CUMR_OK) status = attach(self, buffer, consumer);
    if (status == CUMR_OK) *tensor = &self->managed;
    else free(self);
    return status;
}

cumr_status cumr_buffer_to_dlpack(cumr_buffer *buffer, const cumr_dlpack_options *options,
                                  cumr_cuda_stream stream, DLManagedTensorVersioned **tensor) {
    CUMR_REQUIRE_RESULT(tensor);
    CUMR_REQUIRE(buffer);
    CUMR_REFUSE_IF_FORKED();
    cumr_order consumer = cumr_order_of_handle(stream, buffer->context);
    return cumr_dlpack_export(buffer, options, &consumer, tensor);
}

/* Deletes a tensor that a failed call has no use for. The deleter leaves the error's text alone. */
static cumr_status delete_after(DLManagedTensorVersioned **tensor, cumr_status failure) {
    cumr_dlpack_delete(*tensor);
    *tensor = NULL;
    return failure;
}

cumr_status cumr_dlpack_export_as(cumr_buffer *buffer, const cumr_dlpack_options *options,
                                  cumr_cuda_stream stream, int device_type, int device_id,
                                  bool is_for_host, DLManagedTensorVersioned **tensor) {
    CUMR_TRY(cumr_buffer_to_dlpack(buffer, options, stream, tensor));
    (*tensor)->dl_tensor.device = (DLDevice){(DLDeviceType)device_type, device_id};
    if (!is_for_host) return CUMR_OK;
    /* The export has ordered this stream after the buffer's. */
    cumr_order consumer = cumr_order_of_handle(stream, buffer->context);
    cumr_status status = cumr_order_sync(&consumer);
    return status == CUMR_OK ? CUMR_OK : delete_after(tensor, status);
}

static void delete_copy(DLManagedTensorVersioned *self) {
    free(self->dl_tensor.data);
    free(self);
}

cumr_status cumr_dlpack_copy_to_host(cumr_buffer *buffer, const cumr_dlpack_options *options,
                                     cumr_cuda_stream stream, DLManagedTensorVersioned **tensor) {
    CUMR_TRY(cumr_buffer_to_dlpack(buffer, options, stream, tensor));
    DLManagedTensorVersioned *self = *tensor;
    size_t size = self->dl_tensor.dtype.bits / 8U;
    for (int i = 0; i < self->dl_tensor.ndim; i++) size *= (size_t)self->dl_tensor.shape[i];
    size_t padded = (size + DATA_ALIGNMENT - 1) / DATA_ALIGNMENT * DATA_ALIGNMENT;
    void *data = size ? aligned_alloc(DATA_ALIGNMENT, padded) : NULL;
    if (size && !data) return delete_after(tensor, CUMR_NO_HOST_MEMORY());
    cumr_status status = cumr_buffer_read(buffer, 0, data, size, stream);
    if (status != CUMR_OK) {
        free(data);
        return delete_after(tensor, status);
    }
    /* The tensor keeps its layout, and trades its view for the copy. */
    cumr_report_release(cumr_buffer_release(self->manager_ctx));
    self->manager_ctx = NULL;
    self->deleter = delete_copy;
    self->flags = DLPACK_FLAG_BITMASK_IS_COPIED;
    self->dl_tensor.data = data;
    self->dl_tensor.device = (DLDevice){kDLCPU, 0};
    return CUMR_OK;
}

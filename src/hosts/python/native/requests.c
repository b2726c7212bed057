/* A framework's requests, as calls on a policy's resource. */
#include "core/lifetime/beneath.h"
#include "core/sleep/rules.h"
#include "core/stream/order.h"
#include "hosts/instance.h"
#include "hosts/python/native/native.h"
#include "resources/cache/interface.h"

_Atomic(cumr_tag_id (*)(void)) cumr_python_read_tag;

_Thread_local bool cumr_python_allocates_for_all;

_Thread_local cumr_stack_id cumr_python_stack;
_Atomic(cumr_stack_id (*)(void)) cumr_python_read_stack;

CUMR_SLOW_PATH bool cumr_python_note_stack(void) {
    cumr_stack_id (*read_stack)(void) = cumr_python_read_stack;
    if (!read_stack || cumr_python_stack || cumr_thread_state.scripts_locked) return false;
    cumr_python_stack = read_stack();
    return true;
}

cumr_tag_id cumr_python_usable_tag(cumr_tag_id tag) {
    for (cumr_tag_id cohort;
         CUMR_UNLIKELY(cohort = cumr_sleep_cohort_of(tag)) && cumr_python_allocates_for_all;)
        tag = cumr_tag_parent(cohort);
    return tag;
}

cumr_tag_id cumr_python_tag(void) {
    cumr_tag_id (*read_tag)(void) = cumr_python_read_tag;
    cumr_tag_id tag = read_tag ? read_tag() : 0;
    return cumr_python_usable_tag(tag ? tag : cumr_thread_state.tag);
}

/* The thread has the tag only for one request, as the next may come from another task. */
static cumr_tag_id adopt_tag(cumr_tag_id tag) {
    cumr_tag_id own = cumr_thread_state.tag;
    cumr_thread_state.tag = tag;
    return own;
}

static cumr_status restore_tag(cumr_tag_id own, cumr_status status) {
    cumr_thread_state.tag = own;
    return status;
}

cumr_status cumr_python_allocate_buffer(cumr_resource *mr, size_t size, cumr_buffer **buffer) {
    bool has_stack = cumr_python_begin_stack();
    cumr_tag_id own = adopt_tag(cumr_python_tag());
    cumr_status status = cumr_buffer_allocate(mr, size, NULL, buffer);
    return cumr_python_end_stack(has_stack, restore_tag(own, status));
}

cumr_status cumr_python_is_capturing(int device, cumr_cuda_stream stream, bool *is_capturing) {
    cumr_context *context;
    *is_capturing = false;
    if (cumr_is_legacy(stream) || cumr_driver_is_down) return CUMR_OK;
    if (stream != CU_STREAM_PER_THREAD) {
        CUMR_TRY(cumr_backend_load());
        return cumr_handle_is_capturing(stream, is_capturing);
    }
    CUMR_TRY(cumr_context_get(device, &context));
    *is_capturing = cumr_per_thread_stream_is_capturing(context);
    return CUMR_OK;
}

/* Where a script takes a block from shows only once it has. */
CUMR_SLOW_PATH static cumr_status allocate_in_capture(cumr_resource *mr, size_t size,
                                                      cumr_cuda_stream stream, void **ptr) {
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    if (cumr_cache_get_usage(mr, &usage) != CUMR_OK && !cumr_resource_has_router(mr))
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "cannot allocate while a CUDA graph is being captured: that needs a "
                         "policy that stands on a CachingMemoryResource");
    CUMR_TRY(cumr_allocate(mr, size, stream, ptr));
    bool is_captured;
    cumr_status status = cumr_cache_is_captured(mr, *ptr, &is_captured);
    if (is_captured) return CUMR_OK;
    if (status == CUMR_OK)
        status = CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                           "cannot allocate %zu bytes while a CUDA graph is being captured: the "
                           "policy gave memory that the graph would outlive, in place of a new "
                           "block of a CachingMemoryResource on that stream",
                           size);
    cumr_saved_error error;
    cumr_error_save(&error, status);
    status = cumr_deallocate(mr, *ptr);
    if (status != CUMR_OK) cumr_report(status, "%s", cumr_last_error());
    *ptr = NULL;
    return cumr_error_restore(&error);
}

cumr_status cumr_python_allocate(cumr_instance *instance, size_t size, int device,
                                 cumr_cuda_stream stream, void **ptr) {
    cumr_resource *mr;
    bool is_capturing;
    *ptr = NULL;
    if (!size) return CUMR_OK;
    CUMR_TRY(cumr_instance_resource(instance, device, &mr));
    CUMR_TRY(cumr_python_is_capturing(device, stream, &is_capturing));
    bool has_stack = cumr_python_begin_stack();
    cumr_tag_id own = adopt_tag(cumr_python_tag());
    cumr_status status = CUMR_UNLIKELY(is_capturing) ? allocate_in_capture(mr, size, stream, ptr)
                                                     : cumr_allocate(mr, size, stream, ptr);
    return cumr_python_end_stack(has_stack, restore_tag(own, status));
}

void cumr_python_free(cumr_instance *instance, void *ptr, int device) {
    if (!ptr) return;
    cumr_status status = cumr_deallocate(instance->resources[device], ptr);
    if (status != CUMR_OK) cumr_report(status, "%s", cumr_last_error());
}

/* Segments have a stream of their own, which lasts and never captures. It waits for the job's
 * kernels only where it gets memory that those still use. */
static _Atomic(cumr_stream *) segment_streams[CUMR_MAX_DEVICES];

cumr_status cumr_python_keep_stream(_Atomic(cumr_stream *) *slot, int device,
                                    cumr_stream **stream) {
    if (!*slot) {
        cumr_stream *made, *none = NULL;
        CUMR_TRY(cumr_stream_create(device, &made));
        if (!atomic_compare_exchange_strong(slot, &none, made)) cumr_stream_release(made);
    }
    *stream = *slot;
    return CUMR_OK;
}

/* With no waiter, the host waits. */
static cumr_status wait_for(cumr_stream *stream, const cumr_cuda_stream *waiter) {
    bool is_capturing = false;
    if (waiter)
        CUMR_TRY(cumr_python_is_capturing(stream->context->ordinal, *waiter, &is_capturing));
    if (!waiter || is_capturing) return cumr_stream_sync(stream);
    cumr_order own = cumr_order_of_stream(stream);
    return cumr_order_wait(&(cumr_order){cumr_bind_token(*waiter), NULL, own.context}, &own, false);
}

static cumr_status allocate_segment(cumr_instance *instance, size_t size, int device,
                                    const cumr_cuda_stream *waiter, void **ptr) {
    cumr_resource *mr;
    cumr_stream *stream;
    *ptr = NULL;
    CUMR_TRY(cumr_instance_resource(instance, device, &mr));
    CUMR_TRY(cumr_python_keep_stream(&segment_streams[device], device, &stream));
    CUMR_TRY(cumr_allocate(mr, size, cumr_stream_handle(stream), ptr));
    cumr_saved_error error;
    cumr_error_save(&error, wait_for(stream, waiter));
    if (error.status != CUMR_OK) {
        cumr_python_free(instance, *ptr, device);
        *ptr = NULL;
    }
    return cumr_error_restore(&error);
}

cumr_status cumr_python_allocate_segment(cumr_instance *instance, size_t size, int device,
                                         cumr_tag_id tag, const cumr_cuda_stream *waiter,
                                         void **ptr) {
    cumr_tag_id own = adopt_tag(tag);
    return restore_tag(own, allocate_segment(instance, size, device, waiter, ptr));
}

void cumr_python_free_segment(cumr_instance *instance, void *ptr, int device) {
    if (cumr_is_forked) return;
    cumr_status status = cumr_device_sync(device);
    if (status == CUMR_OK) cumr_python_free(instance, ptr, device);
    else if (!instance->is_closed) /* as it is at exit, where the driver may be gone */
        cumr_report(status, "leaked the segment at %p, which kernels may still use: %s", ptr,
                    cumr_last_error());
}

/* No call needs a current context, changes the caller's context or capture mode, or disturbs a
 * capture on a stream that it was not given. One tour of the interface is taken in each setting. */
#include "c/check.h"
#include "core/stream/stream.h"

static CUcontext callers_context;

static cumr_status check_thread(cumr_status status, const char *call) {
    if (status != CUMR_OK) return CUMR_FAIL(status, "%s: %s", call, cumr_last_error());
    CUcontext current;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (cumr_driver.context_get_current(&current) || current != callers_context)
        return CUMR_FAIL(CUMR_ERROR_DRIVER, "%s changed the context", call);
    if (cumr_driver.exchange_capture_mode(&mode) || mode != CU_STREAM_CAPTURE_MODE_GLOBAL)
        return CUMR_FAIL(CUMR_ERROR_DRIVER, "%s changed the capture mode", call);
    return CUMR_OK;
}

#define STEP(call) CUMR_TRY(check_thread(call, #call))

/* A pool that ends with frees left on a host's stream takes the last resort. */
static cumr_status wait_as_the_host(CUstream stream) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (cumr_is_token(stream) || cumr_stream_find_owned(stream)) return CUMR_OK;
    cumr_driver.exchange_capture_mode(&mode);
    CUresult result = cumr_driver.stream_synchronize(stream);
    cumr_driver.exchange_capture_mode(&mode);
    return result == CUDA_SUCCESS ? CUMR_OK : CUMR_FAIL(CUMR_ERROR_DRIVER, "error %d", result);
}

static cumr_status tour_memory(cumr_resource *mr, CUstream stream, CUstream other) {
    cumr_buffer *buffer, *half, *view;
    void *ptr;
    char byte = 'x';
    STEP(cumr_allocate(mr, KIB, stream, &ptr));
    STEP(cumr_deallocate(mr, ptr));
    STEP(cumr_allocate(mr, MIB * MIB, stream, &ptr) == CUMR_ERROR_OUT_OF_MEMORY
             ? CUMR_OK
             : CUMR_ERROR_DRIVER);
    STEP(cumr_allocate_aligned(mr, KIB, 4096, stream, &ptr));
    STEP(cumr_buffer_from_handle(ptr, KIB, NULL, NULL, stream, &view));
    STEP(cumr_buffer_allocate(mr, 2 * KIB, stream, &buffer));
    STEP(cumr_buffer_slice(buffer, KIB, KIB, &half));
    STEP(cumr_buffer_fill(view, "ab", 2, stream));
    STEP(cumr_buffer_copy(half, view, stream));
    STEP(cumr_buffer_write(half, 0, &byte, 1, stream));
    STEP(cumr_buffer_read(half, 1, &byte, 1, stream));
    STEP(cumr_buffer_release(view));
    STEP(cumr_deallocate_on(mr, ptr, other));
    STEP(cumr_buffer_set_deallocation_stream(buffer, other));
    STEP(cumr_buffer_release_on(half, stream));
    STEP(cumr_buffer_release(buffer));
    STEP(wait_as_the_host(stream));
    STEP(wait_as_the_host(other));
    STEP(cumr_resource_trim(mr, 0));
    STEP((cumr_resource_release(mr), CUMR_OK));
    return byte == 'b' ? CUMR_OK : CUMR_FAIL(CUMR_ERROR_DRIVER, "read %d", byte);
}

static cumr_status tour(void *host_stream) {
    const cumr_device_memory_options options = {.struct_size = sizeof options};
    cumr_stream *own, *other;
    cumr_resource *mr;
    size_t free_bytes, total_bytes;
    uint64_t value;
    STEP(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    STEP(cumr_stream_create(0, &own));
    STEP(cumr_stream_create(0, &other));
    STEP(cumr_stream_wait(own, other));
    STEP(cumr_stream_sync(own));
    const CUstream streams[] = {NULL, CU_STREAM_PER_THREAD, cumr_stream_handle(own), host_stream};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        CUstream next = streams[(i + 1) % COUNT_OF(streams)];
        STEP(cumr_device_memory_resource_create(0, i ? &options : NULL, &mr));
        STEP(cumr_pool_set_attribute(mr, CUMR_POOL_USED_MEM_HIGH, 0));
        STEP(cumr_pool_get_attribute(mr, CUMR_POOL_USED_MEM_HIGH, &value));
        CUMR_TRY(tour_memory(mr, streams[i], next));
        STEP(cumr_virtual_memory_resource_create(0, NULL, &mr));
        CUMR_TRY(tour_memory(mr, streams[i], next));
    }
    STEP((cumr_stream_release(own), cumr_stream_release(other), CUMR_OK));
    return CUMR_OK;
}

static cumr_status tour_and_sync(void *host_stream) {
    CUMR_TRY(tour(host_stream));
    return check_thread(cumr_device_sync(0), "cumr_device_sync");
}

TEST(every_call_works_without_a_context_and_leaves_none) {
    CUstream stream = host_stream_create();
    callers_context = NULL;
    assert_ok(on_fresh_thread(tour_and_sync, stream));
    host_stream_destroy(stream);
}

TEST(every_call_leaves_the_callers_context_stack_as_it_was) {
    CUstream stream = host_stream_create();
    callers_context = context_push();
    cumr_status status = tour_and_sync(stream);
    context_pop();
    callers_context = NULL;
    assert_ok(check_thread(status, "the tour"));
    host_stream_destroy(stream);
}

TEST(no_call_on_other_streams_ruins_a_capture) {
    CUstream stream = host_stream_create(), capturing = host_stream_create();
    callers_context = NULL;
    capture_begin(capturing);
    assert_ok(*state ? on_fresh_thread(tour, stream) : tour(stream));
    assert_true(capture_end());
    host_stream_destroy(stream);
    host_stream_destroy(capturing);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKED(every_call_works_without_a_context_and_leaves_none),
        CHECKED(every_call_leaves_the_callers_context_stack_as_it_was),
        CHECKED_WITH(no_call_on_other_streams_ruins_a_capture, "this thread", false),
        CHECKED_WITH(no_call_on_other_streams_ruins_a_capture, "another thread", true),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Devices, contexts and the life of the process, the same on the driver and on the simulator. */
#include "c/check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

TEST(an_error_has_its_name) {
    const char *name;
    assert_driver(cumr_driver.get_error_name(CUDA_ERROR_OUT_OF_MEMORY, &name));
    assert_string_equal(name, "CUDA_ERROR_OUT_OF_MEMORY");
}

TEST(an_unknown_error_has_no_name) {
    const char *name = "";
    assert_driver_gives(cumr_driver.get_error_name((CUresult)998, &name), CUDA_ERROR_INVALID_VALUE);
    assert_null(name);
}

TEST(the_device_after_the_last_is_invalid) {
    int count;
    CUdevice device;
    assert_driver(cumr_driver.device_get_count(&count));
    assert_driver(cumr_driver.device_get(&device, count - 1));
    assert_driver_gives(cumr_driver.device_get(&device, count), CUDA_ERROR_INVALID_DEVICE);
}

TEST(a_device_has_a_name) {
    char name[128] = "";
    assert_driver(cumr_driver.device_get_name(name, sizeof name, 0));
    assert_in_range(strnlen(name, sizeof name), 1, sizeof name - 1);
}

TEST(a_device_supports_pools_and_virtual_memory) {
    int pools = 0, mappings = 0;
    assert_driver(
        cumr_driver.device_get_attribute(&pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0));
    assert_driver(cumr_driver.device_get_attribute(
        &mappings, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0));
    assert_true(pools && mappings);
}

TEST(a_device_has_one_primary_context) {
    CUcontext context;
    assert_driver(cumr_driver.context_retain(&context, 0));
    assert_ptr_equal(context, raw.context);
}

TEST(a_pop_undoes_a_push) {
    CUcontext popped, current;
    assert_driver(cumr_driver.context_pop(&popped));
    assert_driver(cumr_driver.context_get_current(&current));
    assert_driver(cumr_driver.context_push(raw.context));
    assert_ptr_equal(popped, raw.context);
    assert_null(current);
    assert_driver(cumr_driver.context_get_current(&current));
    assert_ptr_equal(current, raw.context);
}

TEST(memory_in_use_is_not_free) {
    size_t free_bytes, total_bytes;
    assert_driver(cumr_driver.memory_get_info(&free_bytes, &total_bytes));
    assert_in_range(free_bytes, 1, total_bytes - RAW_BLOCK_SIZE);
}

TEST(a_context_sync_waits_for_a_non_blocking_stream) {
    hold(raw.stream);
    resume_soon();
    assert_driver(cumr_driver.context_synchronize());
    assert_true(has_waited_for_resume());
}

/* The calls that are tried without a context. Each leaves raw as the teardown needs it. */

static CUresult allocate(void) {
    CUdeviceptr ptr;
    CUresult result = cumr_driver.pool_allocate(&ptr, 64, raw.pool, raw.stream);
    return result == CUDA_SUCCESS ? cumr_driver.pool_free(ptr, raw.stream) : result;
}

static CUresult free_on(CUstream stream) {
    CUresult result = cumr_driver.pool_free(raw.block, stream);
    if (result == CUDA_SUCCESS) raw.block = 0;
    return result;
}

static CUresult free_on_created(void) {
    return free_on(raw.stream);
}

static CUresult free_on_legacy(void) {
    return free_on(CU_STREAM_LEGACY);
}

static CUresult ask_if_capturing(void) {
    CUstreamCaptureStatus status;
    return cumr_driver.stream_is_capturing(raw.stream, &status);
}

static CUresult get_id(void) {
    unsigned long long id;
    return cumr_driver.stream_get_id(raw.stream, &id);
}

static CUresult get_context(void) {
    CUcontext context;
    return cumr_driver.stream_get_context(raw.stream, &context);
}

static CUresult wait_for_event(void) {
    return cumr_driver.stream_wait_event(raw.stream, raw.event, 0);
}

static CUresult query(void) {
    return cumr_driver.stream_query(raw.stream);
}

static CUresult synchronize(void) {
    return cumr_driver.stream_synchronize(raw.stream);
}

static CUresult destroy_stream(void) {
    CUstream stream = raw.other;
    raw.other = NULL;
    return cumr_driver.stream_destroy(stream);
}

static CUresult destroy_event(void) {
    CUevent event = raw.event;
    raw.event = NULL;
    return cumr_driver.event_destroy(event);
}

static CUresult destroy_pool(void) {
    CUmemoryPool pool = raw.pool;
    raw.pool = NULL;
    return cumr_driver.pool_destroy(pool);
}

static CUresult exchange_mode(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    return cumr_driver.exchange_capture_mode(&mode);
}

static CUresult locate_pointer(void) {
    int ordinal;
    return cumr_driver.pointer_get_attribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                             raw.block);
}

static CUresult get_granularity(void) {
    size_t size;
    return cumr_driver.get_granularity(&size, &raw_physical_properties,
                                       CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
}

static CUresult create_stream(void) {
    CUstream stream;
    return cumr_driver.stream_create(&stream, CU_STREAM_NON_BLOCKING);
}

static CUresult create_event(void) {
    CUevent event;
    return cumr_driver.event_create(&event, CU_EVENT_DISABLE_TIMING);
}

static CUresult get_memory_info(void) {
    size_t free_bytes, total_bytes;
    return cumr_driver.memory_get_info(&free_bytes, &total_bytes);
}

static CUresult pop(void) {
    CUcontext context;
    return cumr_driver.context_pop(&context);
}

typedef struct {
    CUresult (*call)(void);
    CUresult result;
    CUcontext current_afterwards;
} attempt;

static cumr_status make_attempt(void *argument) {
    attempt *self = argument;
    self->result = self->call();
    return cumr_driver.context_get_current(&self->current_afterwards) ? CUMR_ERROR_DRIVER : CUMR_OK;
}

static CUresult without_context(attempt *self) {
    assert_driver(cumr_driver.event_record(raw.event, raw.other));
    assert_ok(on_fresh_thread(make_attempt, self));
    assert_null(self->current_afterwards);
    return self->result;
}

TEST(a_call_works_without_a_context) {
    assert_driver(without_context(*state));
}

TEST(a_call_needs_a_context) {
    assert_driver_gives(without_context(*state), CUDA_ERROR_INVALID_CONTEXT);
}

static void free_at_exit(void) {
    const char *name;
    CUresult result = cumr_driver.pool_free(raw.block, raw.stream);
    printf("free: %d, name: %d", (int)result, (int)cumr_driver.get_error_name(result, &name));
}

static int exit_with_a_block(void) {
    atexit(free_at_exit);
    return raw_setup(NULL);
}

TEST(an_exit_handler_from_before_the_load_finds_the_driver_shut_down) {
    char output[256], expected[64];
    snprintf(expected, sizeof expected, "free: %d, name: ", CUDA_ERROR_DEINITIALIZED);
    assert_int_equal(run_self("exit", output, sizeof output), 0);
    assert_contains(output, expected);
    assert_null(strstr(output, "name: 0"));
}

TEST(a_free_in_a_forked_child_reports_success) {
    int status;
    pid_t child = fork();
    if (child == 0) _exit(cumr_driver.pool_free(raw.block, raw.stream) != CUDA_SUCCESS);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

#define WORKS(label, function)                                                                     \
    RAW_WITH(a_call_works_without_a_context, label, &(attempt){.call = (function)})
#define NEEDS(label, function)                                                                     \
    RAW_WITH(a_call_needs_a_context, label, &(attempt){.call = (function)})

int main(int count, char **arguments) {
    (void)arguments;
    if (count > 1) return exit_with_a_block();
    const struct CMUnitTest tests[] = {
        WORKS("cuMemAllocFromPoolAsync", allocate),
        WORKS("cuMemFreeAsync on a created stream", free_on_created),
        WORKS("cuStreamIsCapturing", ask_if_capturing),
        WORKS("cuStreamGetId", get_id),
        WORKS("cuStreamGetCtx", get_context),
        WORKS("cuStreamWaitEvent", wait_for_event),
        WORKS("cuStreamQuery", query),
        WORKS("cuStreamSynchronize", synchronize),
        WORKS("cuStreamDestroy", destroy_stream),
        WORKS("cuEventDestroy", destroy_event),
        WORKS("cuMemPoolDestroy", destroy_pool),
        WORKS("cuThreadExchangeStreamCaptureMode", exchange_mode),
        WORKS("cuPointerGetAttribute", locate_pointer),
        WORKS("cuMemGetAllocationGranularity", get_granularity),
        NEEDS("cuMemFreeAsync on the legacy stream", free_on_legacy),
        NEEDS("cuStreamCreate", create_stream),
        NEEDS("cuEventCreate", create_event),
        NEEDS("cuMemGetInfo", get_memory_info),
        NEEDS("cuCtxPopCurrent", pop),
        RAW(an_error_has_its_name),
        RAW(an_unknown_error_has_no_name),
        RAW(the_device_after_the_last_is_invalid),
        RAW(a_device_has_a_name),
        RAW(a_device_supports_pools_and_virtual_memory),
        RAW(a_device_has_one_primary_context),
        RAW(a_pop_undoes_a_push),
        RAW(memory_in_use_is_not_free),
        RAW(a_context_sync_waits_for_a_non_blocking_stream),
        RAW(an_exit_handler_from_before_the_load_finds_the_driver_shut_down),
        RAW(a_free_in_a_forked_child_reports_success),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

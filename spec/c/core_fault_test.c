/* Each operation is run with its first driver call failing, then its second, and so on until it has
 * no more. It may fail or recover, but it leaks nothing, corrupts nothing and leaves no context. */
#include "c/check.h"

#include <stdio.h>

static size_t failing_call;
static bool has_failed;
static source_flags source;
static CUstream stream, gate_stream;

static void arm(void) {
    assert_ok(cumr_sim_fail_call(failing_call));
}

/* Returns whether the operation succeeded. */
static bool disarm(cumr_status status) {
    int count;
    has_failed = true;
    for (size_t i = 0; i < failing_call; i++)
        if (cumr_driver.device_get_count(&count) != CUDA_SUCCESS) has_failed = false;
    if (status != CUMR_OK) assert_fails(status, CUMR_ERROR_DRIVER, "CUDA_ERROR_UNKNOWN");
    assert_true(has_failed || status == CUMR_OK);
    return status == CUMR_OK;
}

#define FAULTED(call) (arm(), disarm(call))

static size_t free_memory(void) {
    size_t free_bytes, total_bytes;
    assert_ok(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    return free_bytes;
}

static void assert_clean(size_t free_before, size_t violations_before) {
    CUcontext current;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    assert_driver(cumr_driver.context_get_current(&current));
    assert_driver(cumr_driver.exchange_capture_mode(&mode));
    assert_null(current);
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    assert_int_equal(cumr_sim_violations(), violations_before);
    if (report_count()) assert_reported("CUDA_ERROR_UNKNOWN");
    for (cumr_live_kind kind = 0; kind <= CUMR_LIVE_STREAMS; kind++) assert_live(kind, 0);
    assert_int_equal(free_memory(), free_before);
}

static void sweep(void (*operation)(void), void **state) {
    source = SOURCE_OF(state);
    gate_stream = host_stream_create();
    has_failed = true;
    for (failing_call = 1; has_failed; failing_call++) {
        size_t free_before = free_memory(), violations_before = cumr_sim_violations();
        stream = host_stream_create();
        operation();
        if (stream) host_stream_destroy(stream);
        assert_clean(free_before, violations_before);
    }
    assert_true(failing_call > 2);
    failing_call = 0;
    host_stream_destroy(gate_stream);
}

static int teardown(void **state) {
    if (failing_call) printf("# with driver call %zu failing\n", failing_call);
    failing_call = 0;
    return check_teardown(state);
}

/* A test whose body is run once for each driver call that it makes under FAULTED. */
#define SWEEP(name)                                                                                \
    static void name##_once(void);                                                                 \
    static void name(void **state) {                                                               \
        sweep(name##_once, state);                                                                 \
    }                                                                                              \
    static void name##_once(void)

static void leave_work_pending(cumr_buffer *buffer) {
    hold(gate_stream);
    host_stream_wait(stream, gate_stream);
    assert_ok(cumr_buffer_fill(buffer, "x", 1, stream));
}

static void destroy_stream(void) {
    host_stream_destroy(stream);
    stream = NULL;
}

SWEEP(the_first_use_of_a_device_can_be_tried_again) {
    const char *name;
    int device = (int)failing_call;
    assert_ok(cumr_sim_configure(&(cumr_sim_options){sizeof(cumr_sim_options), 0, device + 1}));
    if (!FAULTED(cumr_device_name(device, &name))) assert_null(name);
    assert_ok(cumr_device_sync(device));
    assert_ok(cumr_device_name(device, &name));
    assert_contains(name, "simulator");
}

SWEEP(a_memory_query_gives_figures_or_zeroes) {
    size_t free_bytes = 1, total_bytes = 1;
    bool is_answered = FAULTED(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    assert_int_equal(free_bytes && total_bytes, is_answered);
}

SWEEP(a_device_sync_waits_or_fails) {
    hold(stream);
    bool has_synced = FAULTED(cumr_device_sync(0));
    assert_int_equal(resume(), !has_synced);
}

SWEEP(creating_a_stream_is_all_or_nothing) {
    cumr_stream *made = (void *)&made;
    if (!FAULTED(cumr_stream_create(0, &made))) assert_null(made);
    cumr_stream_release(made);
}

SWEEP(a_stream_wait_orders_or_fails) {
    cumr_stream *waiter, *other;
    assert_ok(cumr_stream_create(0, &waiter));
    assert_ok(cumr_stream_create(0, &other));
    hold(cumr_stream_handle(other));
    arm();
    cumr_status status = cumr_stream_wait(waiter, other);
    bool has_synced = disarm(status == CUMR_OK ? cumr_stream_sync(waiter) : status);
    assert_int_equal(resume(), !has_synced);
    cumr_stream_release(waiter);
    cumr_stream_release(other);
}

SWEEP(creating_a_resource_is_all_or_nothing) {
    const cumr_device_memory_options options = {.struct_size = sizeof options};
    cumr_resource *mr = (void *)&mr;
    if (!FAULTED(source & SOURCE_VMM ? cumr_virtual_memory_resource_create(0, NULL, &mr)
                                     : cumr_device_memory_resource_create(0, &options, &mr)))
        assert_null(mr);
    cumr_resource_release(mr);
}

SWEEP(a_pools_attributes_and_trim_fail_cleanly) {
    cumr_resource *mr = source_create(SOURCE_POOL);
    uint64_t value = 1;
    arm();
    cumr_status status = cumr_pool_get_attribute(mr, CUMR_POOL_RELEASE_THRESHOLD, &value);
    assert_int_equal(value, status == CUMR_OK ? UINT64_MAX : 0);
    if (status == CUMR_OK) status = cumr_pool_set_attribute(mr, CUMR_POOL_USED_MEM_HIGH, 0);
    disarm(status == CUMR_OK ? cumr_resource_trim(mr, 0) : status);
    cumr_resource_release(mr);
}

SWEEP(an_allocation_is_all_or_nothing) {
    cumr_resource *mr = source_create(source);
    void *ptr = mr;
    if (!FAULTED(cumr_allocate(mr, KIB, NULL, &ptr))) assert_null(ptr);
    assert_live(CUMR_LIVE_ALLOCATIONS, ptr != NULL);
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
}

SWEEP(an_aligned_allocation_is_all_or_nothing) {
    cumr_resource *mr = source_create(source);
    void *ptr = mr;
    if (!FAULTED(cumr_allocate_aligned(mr, KIB, 4096, stream, &ptr))) assert_null(ptr);
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
}

static cumr_status move_data(cumr_buffer *from, cumr_buffer *to, char *text) {
    CUMR_TRY(cumr_buffer_fill(from, "a", 1, NULL));
    CUMR_TRY(cumr_buffer_write(from, 1, "b", 1, NULL));
    CUMR_TRY(cumr_buffer_copy(to, from, NULL));
    return cumr_buffer_read(to, 0, text, 2, NULL);
}

SWEEP(a_transfer_moves_its_data_or_fails) {
    cumr_resource *mr = source_create(source);
    cumr_buffer *from = source_buffer(mr, 2, NULL), *to = source_buffer(mr, 2, NULL);
    char text[3] = "";
    if (FAULTED(move_data(from, to, text))) assert_string_equal(text, "ab");
    assert_ok(cumr_buffer_release(from));
    assert_ok(cumr_buffer_release(to));
    cumr_resource_release(mr);
}

SWEEP(wrapped_device_memory_is_never_mistaken_for_host_memory) {
    cumr_resource *mr = source_create(source);
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL), *view;
    hold(stream);
    if (FAULTED(cumr_buffer_from_handle(cumr_buffer_ptr(buffer), KIB, NULL, NULL, NULL, &view)))
        assert_ok(cumr_buffer_fill(view, "x", 1, stream));
    bool was_queued = resume();
    assert_ok(cumr_buffer_release(view));
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
    assert_true(was_queued);
}

SWEEP(a_failed_release_is_finished_in_order_when_its_resource_ends) {
    cumr_resource *mr = source_create(source);
    cumr_buffer *buffer = source_buffer(mr, KIB, stream);
    leave_work_pending(buffer);
    FAULTED(cumr_buffer_release(buffer));
    destroy_stream();
    cumr_resource_release(mr);
    resume();
}

SWEEP(a_pointer_is_released_also_when_that_fails) {
    cumr_resource *mr = source_create(source);
    void *ptr;
    assert_ok(cumr_allocate(mr, KIB, NULL, &ptr));
    FAULTED(cumr_deallocate(mr, ptr));
    assert_invalid(cumr_deallocate(mr, ptr), "not out");
    cumr_resource_release(mr);
}

SWEEP(a_parent_waits_for_its_slice_whatever_fails) {
    cumr_resource *mr = source_create(source);
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL), *slice;
    assert_ok(cumr_buffer_slice(buffer, 0, KIB, &slice));
    leave_work_pending(slice);
    arm();
    cumr_status status = cumr_buffer_release_on(slice, stream);
    disarm(status == CUMR_OK ? cumr_buffer_release(buffer) : status);
    cumr_resource_release(mr);
    resume();
}

static void release_in_a_capture(bool faults_the_poll) {
    cumr_resource *mr = source_create(source);
    cumr_buffer *buffer = source_buffer(mr, KIB, stream);
    leave_work_pending(buffer);
    capture_begin(stream);
    if (faults_the_poll) assert_ok(cumr_buffer_release(buffer));
    else FAULTED(cumr_buffer_release(buffer));
    bool survives = capture_end();
    destroy_stream();
    if (faults_the_poll) FAULTED((cumr_poll(), CUMR_OK));
    cumr_poll();
    cumr_resource_release(mr);
    resume();
    assert_true(survives);
}

SWEEP(a_release_in_a_capture_keeps_its_order_whatever_fails) {
    release_in_a_capture(false);
}

SWEEP(a_release_that_was_put_off_keeps_its_order_whatever_fails) {
    release_in_a_capture(true);
}

TEST(a_pool_that_cannot_be_destroyed_is_reported_and_stays_counted) {
    cumr_resource *mr = source_create(SOURCE_POOL);
    assert_ok(cumr_sim_fail_call(1));
    cumr_resource_release(mr);
    assert_reported("leaked a pool: cuMemPoolDestroy");
    assert_leaked(CUMR_LIVE_POOLS, 1);
}

TEST(a_stream_that_cannot_be_destroyed_is_reported_and_stays_counted) {
    cumr_stream *own;
    assert_ok(cumr_stream_create(0, &own));
    assert_ok(cumr_sim_fail_call(1));
    cumr_stream_release(own);
    assert_reported("leaked a stream: cuStreamDestroy");
    assert_leaked(CUMR_LIVE_STREAMS, 1);
}

#define SWEPT(test) cmocka_unit_test_setup_teardown(test, check_setup, teardown)
#define SWEPT_WITH(test, label, value)                                                             \
    { #test " (" label ")", test, check_setup, teardown, (void *)(value) }

TEST(only_on_the_simulator) {
    skip();
}

int main(void) {
    const struct CMUnitTest skipped[] = {cmocka_unit_test(only_on_the_simulator)};
    if (!gate_is_simulated()) return cmocka_run_group_tests(skipped, NULL, NULL);
    const struct CMUnitTest tests[] = {
        SWEPT(the_first_use_of_a_device_can_be_tried_again),
        SWEPT(a_memory_query_gives_figures_or_zeroes),
        SWEPT(a_device_sync_waits_or_fails),
        SWEPT(creating_a_stream_is_all_or_nothing),
        SWEPT(a_stream_wait_orders_or_fails),
        SWEPT_WITH(creating_a_resource_is_all_or_nothing, "pool", SOURCE_POOL),
        SWEPT_WITH(creating_a_resource_is_all_or_nothing, "VMM", SOURCE_VMM),
        SWEPT(a_pools_attributes_and_trim_fail_cleanly),
        SWEPT(a_transfer_moves_its_data_or_fails),
        SWEPT(wrapped_device_memory_is_never_mistaken_for_host_memory),
        EACH_SOURCE(SWEPT_WITH, an_allocation_is_all_or_nothing),
        EACH_SOURCE(SWEPT_WITH, an_aligned_allocation_is_all_or_nothing),
        EACH_SOURCE(SWEPT_WITH, a_failed_release_is_finished_in_order_when_its_resource_ends),
        EACH_SOURCE(SWEPT_WITH, a_pointer_is_released_also_when_that_fails),
        EACH_SOURCE(SWEPT_WITH, a_parent_waits_for_its_slice_whatever_fails),
        EACH_SOURCE(SWEPT_WITH, a_release_in_a_capture_keeps_its_order_whatever_fails),
        EACH_SOURCE(SWEPT_WITH, a_release_that_was_put_off_keeps_its_order_whatever_fails),
        CHECKED(a_pool_that_cannot_be_destroyed_is_reported_and_stays_counted),
        CHECKED(a_stream_that_cannot_be_destroyed_is_reported_and_stays_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

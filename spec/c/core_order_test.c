/* A release follows the work on its stream: the one given, set or allocated on, and its slices'.
 *
 * Each test leaves a read of the buffer pending, releases the buffer, and then tries to overwrite
 * the memory from another stream. The read must still see the old data. */
#include "c/check.h"

enum { SIZE = 4096, OLD = 'o' };

static cumr_resource *mr;
static bool unmaps;
static cumr_buffer *result;
static CUstream gate_stream, intruder;

static int setup(void **state) {
    cumr_resource *results = source_create(SOURCE_POOL);
    result = source_buffer(results, SIZE, NULL);
    cumr_resource_release(results);
    assert_ok(cumr_buffer_fill(result, "-", 1, NULL));
    mr = source_create(SOURCE_OF(state));
    unmaps = SOURCE_OF(state) & SOURCE_VMM;
    gate_stream = host_stream_create();
    intruder = host_stream_create();
    assert_ok(cumr_device_sync(0));
    return check_setup(state);
}

static int teardown(void **state) {
    assert_ok(cumr_buffer_release(result));
    cumr_resource_release(mr);
    int outcome = check_teardown(state);
    host_stream_destroy(gate_stream);
    host_stream_destroy(intruder);
    return outcome;
}

#define EACH(test) EACH_SOURCE(FIXTURE_WITH, test)

/* The first copy loads whatever the driver needs for one, which it may not do behind a hold. */
static void leave_read_pending(cumr_buffer *buffer, CUstream stream) {
    assert_ok(cumr_device_sync(0));
    assert_ok(cumr_buffer_copy(buffer, result, stream));
    assert_ok(cumr_buffer_fill(buffer, &(char){OLD}, 1, stream));
    host_stream_sync(stream);
    hold(gate_stream);
    host_stream_wait(stream, gate_stream);
    assert_ok(cumr_buffer_copy(result, buffer, stream));
}

static void expect_the_last_release(void) {
    assert_live(CUMR_LIVE_ALLOCATIONS, 2);
    assert_false(stream_is_idle(gate_stream));
    if (unmaps) resume_soon();
}

/* A VMM release has waited. A pool's has not, and has not given the block to another stream. */
static void assert_release_followed_the_read(void) {
    if (unmaps) assert_true(has_waited_for_resume());
    else assert_false(stream_is_idle(gate_stream));
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    cumr_buffer *next = source_buffer(mr, SIZE, intruder);
    assert_ok(cumr_buffer_fill(next, "n", 1, intruder));
    if (!unmaps) resume_soon();
    assert_ok(cumr_device_sync(0));
    assert_ok(cumr_buffer_release(next));
    char byte = 0;
    assert_ok(cumr_buffer_read(result, SIZE - 1, &byte, 1, NULL));
    assert_int_equal(byte, OLD);
}

static void release_last(cumr_buffer *buffer) {
    expect_the_last_release();
    assert_ok(cumr_buffer_release(buffer));
    assert_release_followed_the_read();
}

static cumr_buffer *whole_slice(cumr_buffer *buffer) {
    cumr_buffer *slice;
    assert_ok(cumr_buffer_slice(buffer, 0, SIZE, &slice));
    return slice;
}

static void leave_read_of_pointer_pending(void *ptr, CUstream stream) {
    cumr_buffer *view;
    assert_ok(cumr_buffer_from_handle(ptr, SIZE, NULL, NULL, stream, &view));
    leave_read_pending(view, stream);
    assert_ok(cumr_buffer_release(view));
}

TEST(a_pointer_is_released_on_its_allocations_stream) {
    CUstream stream = host_stream_create();
    void *ptr;
    assert_ok(cumr_allocate(mr, SIZE, stream, &ptr));
    leave_read_of_pointer_pending(ptr, stream);
    expect_the_last_release();
    assert_ok(cumr_deallocate(mr, ptr));
    host_stream_destroy(stream);
    assert_release_followed_the_read();
}

TEST(an_aligned_pointer_is_released_on_the_stream_given_though_its_own_is_gone) {
    CUstream first = host_stream_create(), given = host_stream_create();
    void *ptr;
    assert_ok(cumr_allocate_aligned(mr, SIZE, 4096, first, &ptr));
    host_stream_destroy(first);
    leave_read_of_pointer_pending(ptr, given);
    expect_the_last_release();
    assert_ok(cumr_deallocate_on(mr, ptr, given));
    host_stream_destroy(given);
    assert_release_followed_the_read();
}

TEST(a_buffer_is_released_on_its_allocations_stream_which_it_keeps_alive) {
    cumr_stream *stream;
    assert_ok(cumr_stream_create(0, &stream));
    CUstream handle = cumr_stream_handle(stream);
    cumr_buffer *buffer = source_buffer(mr, SIZE, handle);
    cumr_stream_release(stream);
    leave_read_pending(buffer, handle);
    assert_live(CUMR_LIVE_STREAMS, 1);
    release_last(buffer);
}

TEST(a_buffer_is_released_on_the_default_stream) {
    cumr_buffer *buffer = source_buffer(mr, SIZE, NULL);
    leave_read_pending(buffer, NULL);
    release_last(buffer);
}

TEST(a_buffer_is_released_on_the_stream_set_on_it) {
    CUstream stream = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, SIZE, NULL);
    assert_ok(cumr_buffer_set_deallocation_stream(buffer, stream));
    leave_read_pending(buffer, stream);
    release_last(buffer);
    host_stream_destroy(stream);
}

static cumr_status release_buffer(void *buffer) {
    return cumr_buffer_release(buffer);
}

TEST(the_per_thread_streams_order_survives_a_release_on_another_thread) {
    cumr_buffer *buffer = source_buffer(mr, SIZE, CU_STREAM_PER_THREAD);
    leave_read_pending(buffer, CU_STREAM_PER_THREAD);
    expect_the_last_release();
    assert_ok(on_fresh_thread(release_buffer, buffer));
    assert_release_followed_the_read();
}

typedef struct {
    CUcontext context;
    CUevent gate_event;
    cumr_buffer *buffer;
} errand;

static cumr_status allocate_and_leave_read_pending(void *argument) {
    errand *self = argument;
    CUMR_TRY(cumr_buffer_allocate(mr, SIZE, CU_STREAM_PER_THREAD, &self->buffer));
    CUMR_TRY(cumr_buffer_fill(self->buffer, &(char){OLD}, 1, CU_STREAM_PER_THREAD));
    if (cumr_driver.context_push(self->context) ||
        cumr_driver.stream_wait_event(CU_STREAM_PER_THREAD, self->gate_event, 0))
        return CUMR_FAIL(CUMR_ERROR_DRIVER, "cannot wait for the gate");
    return cumr_buffer_copy(result, self->buffer, CU_STREAM_PER_THREAD);
}

TEST(the_per_thread_streams_order_survives_its_thread) {
    errand self = {.context = context_push()};
    assert_driver(cumr_driver.event_create(&self.gate_event, CU_EVENT_DISABLE_TIMING));
    hold(gate_stream);
    assert_driver(cumr_driver.event_record(self.gate_event, gate_stream));
    assert_ok(on_fresh_thread(allocate_and_leave_read_pending, &self));
    assert_driver(cumr_driver.event_destroy(self.gate_event));
    context_pop();
    release_last(self.buffer);
}

TEST(a_parent_waits_for_a_slice_that_was_released_on_another_stream) {
    cumr_stream *stream;
    assert_ok(cumr_stream_create(0, &stream));
    cumr_buffer *buffer = source_buffer(mr, SIZE, NULL), *slice = whole_slice(buffer);
    leave_read_pending(slice, cumr_stream_handle(stream));
    assert_ok(cumr_buffer_release_on(slice, cumr_stream_handle(stream)));
    cumr_stream_release(stream);
    release_last(buffer);
}

TEST(a_parent_waits_for_a_slice_whose_host_stream_was_replaced) {
    CUstream stream = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, SIZE, NULL);
    cumr_buffer *slice = whole_slice(buffer), *later = whole_slice(buffer);
    leave_read_pending(slice, stream);
    assert_ok(cumr_buffer_release_on(slice, stream));
    host_stream_destroy(stream);
    stream = host_stream_create();
    assert_ok(cumr_buffer_release_on(later, stream));
    host_stream_destroy(stream);
    release_last(buffer);
}

TEST(a_parent_waits_for_a_slice_on_another_threads_stream) {
    CUstream stream = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, SIZE, stream), *slice = whole_slice(buffer);
    leave_read_pending(slice, CU_STREAM_PER_THREAD);
    assert_ok(cumr_buffer_release_on(slice, CU_STREAM_PER_THREAD));
    expect_the_last_release();
    assert_ok(on_fresh_thread(release_buffer, buffer));
    assert_release_followed_the_read();
    host_stream_destroy(stream);
}

TEST(a_parent_waits_for_the_later_of_two_slices_on_one_host_stream) {
    CUstream stream = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, SIZE, NULL), *slice = whole_slice(buffer);
    assert_ok(cumr_buffer_release_on(whole_slice(buffer), stream));
    leave_read_pending(slice, stream);
    assert_ok(cumr_buffer_release_on(slice, stream));
    host_stream_destroy(stream);
    release_last(buffer);
}

TEST(a_parent_remembers_one_busy_stream_among_many_idle_ones) {
    CUstream stream = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, SIZE, NULL), *slice = whole_slice(buffer);
    leave_read_pending(slice, stream);
    for (int i = 0; i < 20; i++) {
        assert_ok(cumr_buffer_release_on(i ? whole_slice(buffer) : slice, stream));
        host_stream_destroy(stream);
        stream = host_stream_create();
    }
    host_stream_destroy(stream);
    release_last(buffer);
}

TEST(a_last_slice_waits_for_the_host_stream_that_its_parent_was_released_on) {
    CUstream stream = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, SIZE, stream), *slice = whole_slice(buffer);
    assert_ok(cumr_buffer_set_deallocation_stream(slice, NULL));
    leave_read_pending(buffer, stream);
    assert_ok(cumr_buffer_release(buffer));
    host_stream_destroy(stream);
    release_last(slice);
}

TEST(a_last_reference_waits_for_the_stream_of_an_earlier_one) {
    CUstream stream = host_stream_create();
    cumr_buffer *buffer = cumr_buffer_retain(source_buffer(mr, SIZE, NULL));
    leave_read_pending(buffer, stream);
    assert_ok(cumr_buffer_release_on(buffer, stream));
    host_stream_destroy(stream);
    release_last(buffer);
}

TEST(an_owner_waits_for_the_stream_of_a_pointer_that_was_wrapped_with_it) {
    CUstream stream = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, SIZE, NULL), *view;
    assert_ok(cumr_buffer_from_handle(cumr_buffer_ptr(buffer), SIZE, NULL, buffer, stream, &view));
    leave_read_pending(view, stream);
    assert_ok(cumr_buffer_release(buffer));
    release_last(view);
    host_stream_destroy(stream);
}

TEST(a_release_that_a_capture_put_off_waits_for_the_work_from_before_it) {
    CUstream stream = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, SIZE, stream);
    leave_read_pending(buffer, stream);
    capture_begin(stream);
    assert_ok(cumr_buffer_release(buffer));
    assert_true(capture_end());
    host_stream_destroy(stream);
    expect_the_last_release();
    cumr_poll();
    assert_release_followed_the_read();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH(a_pointer_is_released_on_its_allocations_stream),
        EACH(an_aligned_pointer_is_released_on_the_stream_given_though_its_own_is_gone),
        EACH(a_buffer_is_released_on_its_allocations_stream_which_it_keeps_alive),
        EACH(a_buffer_is_released_on_the_default_stream),
        EACH(a_buffer_is_released_on_the_stream_set_on_it),
        EACH(the_per_thread_streams_order_survives_a_release_on_another_thread),
        EACH(the_per_thread_streams_order_survives_its_thread),
        EACH(a_parent_waits_for_a_slice_that_was_released_on_another_stream),
        EACH(a_parent_waits_for_a_slice_whose_host_stream_was_replaced),
        EACH(a_parent_waits_for_a_slice_on_another_threads_stream),
        EACH(a_parent_waits_for_the_later_of_two_slices_on_one_host_stream),
        EACH(a_parent_remembers_one_busy_stream_among_many_idle_ones),
        EACH(a_last_slice_waits_for_the_host_stream_that_its_parent_was_released_on),
        EACH(a_last_reference_waits_for_the_stream_of_an_earlier_one),
        EACH(an_owner_waits_for_the_stream_of_a_pointer_that_was_wrapped_with_it),
        EACH(a_release_that_a_capture_put_off_waits_for_the_work_from_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

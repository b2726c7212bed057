/* Nothing that cumr does ruins a stream capture. What cannot be done in one is put off or refused.
 */
#include "c/check.h"

static cumr_resource *mr;
static CUstream stream; /* the host's; NULL once a test has destroyed it */

static int setup(void **state) {
    mr = source_create(SOURCE_OF(state));
    stream = host_stream_create();
    return check_setup(state);
}

static int teardown(void **state) {
    cumr_resource_release(mr);
    int outcome = check_teardown(state);
    cumr_poll(); /* so that what a failed test put off does not fail the next */
    for (cumr_live_kind kind = 0; kind <= CUMR_LIVE_STREAMS; kind++) take_leaks(kind);
    if (stream) host_stream_destroy(stream);
    return outcome;
}

#define EACH(test) EACH_SOURCE(FIXTURE_WITH, test)

static void *allocate_on(CUstream on) {
    void *ptr;
    assert_ok(cumr_allocate(mr, KIB, on, &ptr));
    host_stream_sync(on);
    return ptr;
}

static cumr_buffer *buffer_on(CUstream on) {
    cumr_buffer *buffer = source_buffer(mr, KIB, on);
    host_stream_sync(on);
    return buffer;
}

static void destroy_stream(void) {
    host_stream_destroy(stream);
    stream = NULL;
}

/* Leaves one release put off by a capture on the host's stream, and that capture over. */
static void put_off_a_release(void) {
    void *ptr = allocate_on(stream);
    capture_begin(stream);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_true(capture_end());
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
}

static void assert_put_off_until_the_capture_ends(void) {
    cumr_poll();
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_true(capture_end());
    cumr_poll();
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(a_release_between_captured_work_is_put_off) {
    cumr_buffer *buffer = buffer_on(stream), *target = buffer_on(NULL);
    capture_begin(stream);
    assert_ok(cumr_buffer_fill(target, "x", 1, stream));
    assert_ok(cumr_buffer_release(buffer));
    assert_ok(cumr_buffer_fill(target, "y", 1, stream));
    assert_ok(cumr_buffer_release(target));
    assert_put_off_until_the_capture_ends();
}

TEST(a_pointer_whose_release_is_put_off_is_no_longer_out) {
    void *ptr = allocate_on(NULL);
    capture_begin(stream);
    assert_ok(cumr_deallocate_on(mr, ptr, stream));
    assert_invalid(cumr_deallocate_on(mr, ptr, stream), "double free");
    assert_put_off_until_the_capture_ends();
}

TEST(a_release_that_is_put_off_keeps_its_resource_and_stream_alive) {
    cumr_stream *own;
    assert_ok(cumr_stream_create(0, &own));
    cumr_buffer *buffer = buffer_on(cumr_stream_handle(own));
    capture_begin(cumr_stream_handle(own));
    cumr_stream_release(own);
    cumr_resource_release(mr);
    mr = NULL;
    assert_ok(cumr_buffer_release(buffer));
    assert_live(CUMR_LIVE_STREAMS, 1);
    assert_put_off_until_the_capture_ends();
}

TEST(a_release_on_the_default_stream_is_put_off_while_a_blocking_stream_captures) {
    destroy_stream();
    stream = host_stream_create_with(CU_STREAM_DEFAULT);
    void *ptr = allocate_on(NULL);
    capture_begin(stream);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_put_off_until_the_capture_ends();
}

static cumr_status release_and_poll(void *buffer) {
    cumr_status status = cumr_buffer_release(buffer);
    cumr_poll();
    return status;
}

TEST(another_threads_release_is_put_off_while_the_per_thread_stream_captures) {
    cumr_buffer *buffer = buffer_on(CU_STREAM_PER_THREAD);
    capture_begin(CU_STREAM_PER_THREAD);
    assert_ok(on_fresh_thread(release_and_poll, buffer));
    assert_put_off_until_the_capture_ends();
}

TEST(a_parents_release_is_put_off_by_a_slice_that_was_released_in_a_capture) {
    cumr_buffer *buffer = buffer_on(NULL), *slice;
    assert_ok(cumr_buffer_slice(buffer, 0, 1, &slice));
    capture_begin(stream);
    assert_ok(cumr_buffer_release_on(slice, stream));
    assert_ok(cumr_buffer_release(buffer));
    assert_put_off_until_the_capture_ends();
}

TEST(a_release_in_a_capture_does_not_wait_there_for_a_slices_stream) {
    cumr_buffer *buffer = buffer_on(stream), *slice;
    assert_ok(cumr_buffer_slice(buffer, 0, 1, &slice));
    assert_ok(cumr_buffer_release_on(slice, NULL));
    capture_begin(stream);
    assert_ok(cumr_buffer_release(buffer));
    assert_put_off_until_the_capture_ends();
}

TEST(an_allocation_on_the_hosts_stream_finishes_the_release_and_one_elsewhere_does_not) {
    put_off_a_release();
    assert_ok(cumr_deallocate(mr, allocate_on(NULL)));
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    void *ptr = allocate_on(stream);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(an_allocation_on_any_stream_finishes_a_release_on_one_of_cumrs) {
    cumr_stream *own;
    assert_ok(cumr_stream_create(0, &own));
    void *ptr = allocate_on(cumr_stream_handle(own));
    capture_begin(cumr_stream_handle(own));
    cumr_stream_release(own);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_true(capture_end());
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    ptr = allocate_on(stream);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(a_lack_of_memory_finishes_the_release_though_the_stream_is_gone) {
    void *ptr;
    put_off_a_release();
    destroy_stream();
    assert_fails(cumr_allocate(mr, MIB * MIB, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY, "memory");
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(a_release_on_the_hosts_stream_finishes_an_earlier_one) {
    void *first = allocate_on(stream), *second = allocate_on(stream);
    capture_begin(stream);
    assert_ok(cumr_deallocate(mr, first));
    assert_true(capture_end());
    assert_ok(cumr_deallocate(mr, second));
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(a_trim_finishes_the_release_though_the_stream_is_gone) {
    put_off_a_release();
    destroy_stream();
    assert_ok(cumr_resource_trim(mr, 0));
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(releases_in_two_captures_in_a_row_ruin_neither) {
    void *ptrs[] = {allocate_on(stream), allocate_on(stream)};
    for (size_t i = 0; i < COUNT_OF(ptrs); i++) {
        capture_begin(stream);
        assert_ok(cumr_deallocate(mr, ptrs[i]));
        cumr_poll();
        assert_true(capture_end());
    }
    cumr_poll();
}

TEST(a_release_that_was_put_off_does_not_ruin_the_hosts_next_capture) {
    void *first = allocate_on(stream), *unrelated = allocate_on(NULL);
    capture_begin(stream);
    assert_ok(cumr_deallocate(mr, first));
    assert_true(capture_end());
    capture_begin(stream);
    assert_ok(cumr_deallocate(mr, unrelated));
    bool survives = capture_end();
    cumr_poll();
    assert_true(survives);
}

TEST(a_device_sync_is_refused_during_a_capture_that_cumr_has_seen) {
    void *ptr = allocate_on(stream);
    capture_begin(stream);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_invalid(cumr_device_sync(0), "capturing");
    assert_put_off_until_the_capture_ends();
}

TEST(work_goes_into_a_capture_and_a_wait_for_it_is_refused) {
    cumr_buffer *buffer = buffer_on(stream), *other = buffer_on(stream);
    char byte = 'a';
    assert_ok(cumr_buffer_write(buffer, 0, &byte, 1, stream));
    capture_begin(stream);
    assert_ok(cumr_buffer_fill(buffer, "b", 1, stream));
    assert_ok(cumr_buffer_copy(other, buffer, stream));
    assert_invalid(cumr_buffer_read(buffer, 0, &byte, 1, stream), "capturing");
    assert_invalid(cumr_buffer_write(buffer, 0, &byte, 1, stream), "capturing");
    assert_true(capture_end());
    assert_ok(cumr_buffer_read(buffer, 0, &byte, 1, stream));
    assert_int_equal(byte, 'a');
    assert_ok(cumr_buffer_release(buffer));
    assert_ok(cumr_buffer_release(other));
}

TEST(on_a_capturing_stream_vmm_allocates_and_a_pool_refuses) {
    void *ptr;
    capture_begin(stream);
    cumr_status status = cumr_allocate(mr, KIB, stream, &ptr);
    if (SOURCE_OF(state) & SOURCE_VMM) assert_ok(status);
    else assert_fails(status, CUMR_ERROR_NOT_SUPPORTED, "capturing");
    assert_true(capture_end());
    assert_ok(cumr_deallocate(mr, ptr));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH(a_release_between_captured_work_is_put_off),
        EACH(a_pointer_whose_release_is_put_off_is_no_longer_out),
        EACH(a_release_that_is_put_off_keeps_its_resource_and_stream_alive),
        EACH(a_release_on_the_default_stream_is_put_off_while_a_blocking_stream_captures),
        EACH(another_threads_release_is_put_off_while_the_per_thread_stream_captures),
        EACH(a_parents_release_is_put_off_by_a_slice_that_was_released_in_a_capture),
        EACH(a_release_in_a_capture_does_not_wait_there_for_a_slices_stream),
        EACH(an_allocation_on_the_hosts_stream_finishes_the_release_and_one_elsewhere_does_not),
        EACH(an_allocation_on_any_stream_finishes_a_release_on_one_of_cumrs),
        EACH(a_lack_of_memory_finishes_the_release_though_the_stream_is_gone),
        EACH(a_release_on_the_hosts_stream_finishes_an_earlier_one),
        EACH(a_trim_finishes_the_release_though_the_stream_is_gone),
        EACH(releases_in_two_captures_in_a_row_ruin_neither),
        EACH(a_release_that_was_put_off_does_not_ruin_the_hosts_next_capture),
        EACH(a_device_sync_is_refused_during_a_capture_that_cumr_has_seen),
        EACH(work_goes_into_a_capture_and_a_wait_for_it_is_refused),
        EACH(on_a_capturing_stream_vmm_allocates_and_a_pool_refuses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

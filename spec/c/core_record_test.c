/* record_stream. Each test leaves a read pending on a side stream, releases the block on its own
 * stream, and writes to whatever that stream is given next. */
#include "c/script.h"

#include <cumr/plugin.h>

static cumr_resource *mr;
static source_flags source;
static size_t size;
static CUstream home, side; /* side is NULL once a test has destroyed it */

enum { IS_LARGE = 8 };

static int setup(void **state) {
    source = SOURCE_OF(state);
    size = source & IS_LARGE ? 4 * MIB : 4 * KIB;
    mr = source_create(source);
    home = host_stream_create();
    side = host_stream_create();
    return check_setup(state);
}

static int teardown(void **state) {
    cumr_resource_release(mr);
    int outcome = check_teardown(state);
    host_stream_destroy(home);
    if (side) host_stream_destroy(side);
    return outcome;
}

static void *allocate_ready(void) {
    void *ptr = allocate_on(mr, size, home);
    host_stream_sync(home);
    return ptr;
}

/* Only a VMM release may block the host. */
static void before_the_release(void) {
    if (source & SOURCE_VMM) resume_soon();
}

static void assert_the_read_came_first(void) {
    if (source & SOURCE_VMM) assert_true(has_waited_for_resume());
    void *next = allocate_on(mr, size, home);
    queue_fill(next, size, 'n', home);
    late_read_end();
    assert_ok(cumr_deallocate(mr, next));
}

static void release_and_check(void *ptr) {
    before_the_release();
    assert_ok(cumr_deallocate(mr, ptr));
    assert_the_read_came_first();
}

TEST(a_release_follows_work_that_the_side_stream_got_after_the_call) {
    void *ptr = allocate_ready();
    assert_ok(cumr_record_stream(mr, ptr, side));
    late_read_begin(ptr, size, side);
    release_and_check(ptr);
}

TEST(a_release_follows_a_side_stream_that_was_destroyed_and_replaced) {
    void *ptr = allocate_ready();
    assert_ok(cumr_record_stream(mr, ptr, side));
    late_read_begin(ptr, size, side);
    host_stream_destroy(side);
    side = host_stream_create();
    assert_ok(cumr_record_stream(mr, ptr, side));
    host_stream_destroy(side);
    side = NULL;
    release_and_check(ptr);
}

TEST(a_release_follows_one_of_cumrs_streams_whose_last_reference_is_gone) {
    cumr_stream *own;
    void *ptr = allocate_ready();
    assert_ok(cumr_stream_create(0, &own));
    assert_ok(cumr_record_stream(mr, ptr, cumr_stream_handle(own)));
    late_read_begin(ptr, size, cumr_stream_handle(own));
    cumr_stream_release(own);
    release_and_check(ptr);
}

TEST(a_release_follows_the_busy_one_of_several_side_streams) {
    void *ptr = allocate_ready();
    const CUstream sides[] = {side, NULL, home, side};
    for (size_t i = 0; i < COUNT_OF(sides); i++) assert_ok(cumr_record_stream(mr, ptr, sides[i]));
    late_read_begin(ptr, size, NULL);
    release_and_check(ptr);
}

static cumr_status deallocate(void *ptr) {
    return cumr_deallocate(mr, ptr);
}

TEST(a_release_on_another_thread_follows_this_threads_stream) {
    void *ptr = allocate_ready();
    assert_ok(cumr_record_stream(mr, ptr, CU_STREAM_PER_THREAD));
    late_read_begin(ptr, size, CU_STREAM_PER_THREAD);
    before_the_release();
    assert_ok(on_fresh_thread(deallocate, ptr));
    assert_the_read_came_first();
}

TEST(an_aligned_pointer_can_be_recorded) {
    void *ptr;
    assert_ok(cumr_allocate_aligned(mr, size, 4096, home, &ptr));
    host_stream_sync(home);
    assert_ok(cumr_record_stream(mr, ptr, side));
    late_read_begin(ptr, size, side);
    release_and_check(ptr);
}

TEST(a_slice_records_for_its_parent) {
    cumr_buffer *buffer = source_buffer(mr, size, home), *slice;
    host_stream_sync(home);
    assert_ok(cumr_buffer_slice(buffer, 256, 256, &slice));
    assert_ok(cumr_buffer_record_stream(slice, side));
    assert_ok(cumr_buffer_release(slice));
    late_read_begin(cumr_buffer_ptr(buffer), size, side);
    before_the_release();
    assert_ok(cumr_buffer_release(buffer));
    assert_the_read_came_first();
}

TEST(only_a_pointer_that_is_out_can_be_recorded) {
    char *ptr = allocate_ready();
    assert_ok(cumr_record_stream(mr, NULL, side));
    assert_invalid(cumr_record_stream(NULL, ptr, side), "mr");
    assert_invalid(cumr_buffer_record_stream(NULL, side), "buffer");
    assert_invalid(cumr_record_stream(mr, ptr + 512, side), "not out");
    assert_ok(cumr_deallocate(mr, ptr));
    assert_invalid(cumr_record_stream(mr, ptr, side), "not out");
}

TEST(a_recorded_block_is_pending_until_the_side_stream_next_calls_and_is_done) {
    void *ptr = allocate_ready();
    assert_ok(cumr_record_stream(mr, ptr, side));
    late_read_begin(ptr, size, side);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_ok(cumr_deallocate(mr, allocate_on(mr, 1, side)));
    assert_int_equal(source_usage(mr).pending_bytes, size);
    assert_int_equal(source_usage(mr).live_bytes, 0);
    assert_soon(stream_is_idle(home));
    late_read_end();
    assert_int_equal(source_usage(mr).pending_bytes, 0);
    assert_ptr_equal(allocate_ready(), ptr);
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(one_trim_returns_a_block_whose_side_stream_never_calls_again) {
    void *ptr = allocate_ready();
    assert_ok(cumr_record_stream(mr, ptr, side));
    assert_ok(cumr_deallocate(mr, ptr));
    assert_ok(cumr_resource_trim(mr, 0));
    assert_int_equal(source_usage(mr).reserved_bytes, 0);
}

/* It comes last, since the plug-in's cache lasts until it is closed for good. */
TEST(the_plug_in_records_and_ignores_a_wrong_pointer) {
    char *ptr = cumr_plugin_alloc(size, 0, home);
    cumr_plugin_record_stream(NULL, side);
    cumr_plugin_record_stream(ptr, side);
    cumr_plugin_record_stream(ptr + 512, side);
    assert_int_equal(report_count(), 0);
    late_read_begin(ptr, size, side);
    cumr_plugin_free(ptr, size, 0, home);
    ptr = cumr_plugin_alloc(size, 0, home);
    queue_fill(ptr, size, 'n', home);
    late_read_end();
    cumr_plugin_free(ptr, size, 0, home);
    cumr_plugin_close();
}

#define CACHED(test)                                                                               \
    FIXTURE_WITH(test, "cache", SOURCE_CACHE), FIXTURE_WITH(test, "large", SOURCE_CACHE | IS_LARGE)
#define EACH(test)                                                                                 \
    EACH_SOURCE(FIXTURE_WITH, test), EACH_CACHE(FIXTURE_WITH, test),                               \
        FIXTURE_WITH(test, "large", SOURCE_CACHE | IS_LARGE)

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH(a_release_follows_work_that_the_side_stream_got_after_the_call),
        EACH(a_release_follows_a_side_stream_that_was_destroyed_and_replaced),
        EACH(a_release_follows_one_of_cumrs_streams_whose_last_reference_is_gone),
        EACH(a_release_follows_the_busy_one_of_several_side_streams),
        EACH(a_release_on_another_thread_follows_this_threads_stream),
        EACH(an_aligned_pointer_can_be_recorded),
        EACH(a_slice_records_for_its_parent),
        EACH(only_a_pointer_that_is_out_can_be_recorded),
        CACHED(a_recorded_block_is_pending_until_the_side_stream_next_calls_and_is_done),
        CACHED(one_trim_returns_a_block_whose_side_stream_never_calls_again),
        FIXTURE_WITH(the_plug_in_records_and_ignores_a_wrong_pointer, "cache", SOURCE_CACHE),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Memory that streams and graphs have left behind comes back before the cache grows or fails. */
#include "c/check.h"

static cumr_resource *mr;
static CUstream first, second;

static int setup(void **state) {
    first = host_stream_create();
    second = host_stream_create();
    return check_setup(state);
}

static int teardown(void **state) {
    host_stream_destroy(first);
    host_stream_destroy(second);
    return check_teardown(state);
}

static void *allocate(size_t size, CUstream stream) {
    void *ptr;
    assert_ok(cumr_allocate(mr, size, stream, &ptr));
    return ptr;
}

static void use_once(size_t size, CUstream stream) {
    assert_ok(cumr_deallocate(mr, allocate(size, stream)));
}

TEST(what_the_first_stream_left_serves_the_second) {
    skip_unless_simulated(); /* on a GPU, whether the event is done in time is a matter of speed */
    mr = source_cache(0);
    use_once(200 * MIB, first);
    use_once(200 * MIB, second);
    assert_int_equal(source_usage(mr).reserved_bytes, 200 * MIB);
    source_assert_empty_and_release(mr);
}

TEST(taking_what_the_first_stream_left_waits_for_no_third) {
    skip_unless_simulated();
    CUstream third = host_stream_create();
    mr = source_cache(0);
    use_once(100 * MIB, first);
    hold(third);
    void *small = allocate(20 * MIB, second);
    assert_ok(cumr_resource_trim(mr, 0));
    void *large = allocate(50 * MIB, second);
    assert_true(stream_is_idle(second));
    assert_true(resume());
    assert_ok(cumr_deallocate(mr, small));
    assert_ok(cumr_deallocate(mr, large));
    host_stream_destroy(third);
    source_assert_empty_and_release(mr);
}

TEST(streams_that_take_turns_share_their_memory) {
    CUstream streams[16];
    mr = source_cache(0);
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        streams[i] = host_stream_create();
        for (int pair = 0; pair < 100; pair++) use_once(10 * MIB, streams[i]);
    }
    assert_in_range(source_usage(mr).reserved_bytes, 1, 40 * MIB);
    for (size_t i = 0; i < COUNT_OF(streams); i++) host_stream_destroy(streams[i]);
    source_assert_empty_and_release(mr);
}

TEST(pages_move_between_the_ranges_behind_a_held_stream) {
    skip_unless_simulated();
    static void *blocks[1024];
    mr = source_cache(1024 * MIB);
    hold(first);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = allocate(MIB, first);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) assert_ok(cumr_deallocate(mr, blocks[i]));
    use_once(1024 * MIB, first);
    use_once(KIB, first);
    assert_true(resume());
    source_assert_empty_and_release(mr);
}

TEST(a_block_released_in_a_capture_comes_back_after_the_graph) {
    mr = source_cache(100 * MIB);
    void *previous = NULL;
    for (int round = 0; round < 30; round++) {
        capture_begin(first);
        assert_ok(cumr_deallocate(mr, previous));
        previous = allocate(10 * MIB, first);
        assert_true(capture_end());
        assert_soon(source_usage(mr).pending_bytes <= 50 * MIB);
    }
    assert_ok(cumr_deallocate(mr, previous));
    source_assert_empty_and_release(mr);
}

TEST(a_capture_splits_and_merges_its_own_blocks) {
    mr = source_cache(100 * MIB);
    capture_begin(first);
    void *halves[] = {allocate(48 * MIB, first), allocate(48 * MIB, first)};
    for (size_t i = 0; i < COUNT_OF(halves); i++) assert_ok(cumr_deallocate(mr, halves[i]));
    use_once(96 * MIB, first);
    void *pieces[] = {allocate(30 * MIB, first), allocate(30 * MIB, first),
                      allocate(30 * MIB, first)};
    for (size_t i = 0; i < COUNT_OF(pieces); i++) assert_ok(cumr_deallocate(mr, pieces[i]));
    assert_true(capture_end());
    source_assert_empty_and_release(mr);
}

static void ask_cache(void *count, cumr_status status, const char *message) {
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    (void)message;
    *(int *)count += status != CUMR_OK && cumr_cache_get_usage(mr, &usage) == CUMR_OK;
}

TEST(a_report_callback_may_call_the_cache_whose_trim_has_failed) {
    skip_unless_simulated();
    int reports = 0;
    cumr_set_report_callback(ask_cache, &reports);
    for (size_t call = 1; call < 40; call++) {
        mr = source_cache(0);
        use_once(20 * MIB, NULL);
        cumr_sim_fail_call(call);
        cumr_resource_trim(mr, 0);
        cumr_sim_fail_call(0);
        source_assert_empty_and_release(mr);
    }
    cumr_set_report_callback(NULL, NULL);
    assert_true(reports > 0);
}

#define ON_STREAMS(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_STREAMS(what_the_first_stream_left_serves_the_second),
        ON_STREAMS(taking_what_the_first_stream_left_waits_for_no_third),
        ON_STREAMS(streams_that_take_turns_share_their_memory),
        ON_STREAMS(pages_move_between_the_ranges_behind_a_held_stream),
        ON_STREAMS(a_block_released_in_a_capture_comes_back_after_the_graph),
        ON_STREAMS(a_report_callback_may_call_the_cache_whose_trim_has_failed),
        ON_STREAMS(a_capture_splits_and_merges_its_own_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

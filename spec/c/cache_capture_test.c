/* The cache under stream capture: it ruins none, and what a graph can touch stays the graph's. */
#include "c/script.h"

enum { IS_LARGE = 1, IS_OWN = 2 };

static cumr_resource *mr;
static size_t size;
static cumr_stream *own;
static CUstream stream, other;

static int setup(void **state) {
    uintptr_t flags = (uintptr_t)*state;
    size = flags & IS_LARGE ? 4 * MIB : MIB;
    own = NULL;
    if (flags & IS_OWN) assert_ok(cumr_stream_create(0, &own));
    stream = own ? cumr_stream_handle(own) : host_stream_create();
    other = host_stream_create();
    mr = source_cache(0);
    return check_setup(state);
}

/* A graph holds the cache until its destructor has run. */
static int teardown(void **state) {
    cumr_resource_release(mr);
    cumr_stream_release(own);
    poll_until_live(CUMR_LIVE_RESERVATIONS, 0);
    int outcome = check_teardown(state);
    cumr_poll(); /* so that what a failed test put off does not fail the next */
    for (cumr_live_kind kind = 0; kind <= CUMR_LIVE_STREAMS; kind++) take_leaks(kind);
    if (!own) host_stream_destroy(stream);
    host_stream_destroy(other);
    return outcome;
}

static void use_limit(size_t limit) {
    cumr_resource_release(mr);
    mr = source_cache(limit);
}

static void *allocate_and_write(CUstream on) {
    void *ptr = allocate_on(mr, size, on);
    queue_fill(ptr, size, 'n', on);
    return ptr;
}

static void free_on(void *ptr, CUstream on) {
    assert_ok(cumr_deallocate_on(mr, ptr, on));
}

static size_t reserved_after_trim(void) {
    assert_ok(cumr_resource_trim(mr, 0));
    return source_usage(mr).reserved_bytes;
}

/* For a cache whose limit the block and at most one more would fill. */
static void assert_nobody_gets(const void *ptr, CUstream on) {
    void *got[3];
    size_t count = 0;
    while (count < COUNT_OF(got) && cumr_allocate(mr, size, on, &got[count]) == CUMR_OK)
        assert_ptr_not_equal(got[count++], ptr);
    assert_true(count < 2);
    while (count) free_on(got[--count], on);
}

static void assert_kept_until_destroyed(const void *ptr, CUgraph graph) {
    assert_true(reserved_after_trim() >= size);
    assert_nobody_gets(ptr, stream);
    assert_nobody_gets(ptr, other);
    graph_destroy(graph);
    assert_soon(reserved_after_trim() == 0);
    assert_int_equal(source_usage(mr).pending_bytes, 0);
}

TEST(a_captures_own_block_is_reused_in_it_and_by_nobody_else_until_the_graph_ends) {
    use_limit(2 * size);
    capture_begin(stream);
    void *ptr = allocate_and_write(stream);
    free_on(ptr, stream);
    assert_ptr_equal(allocate_and_write(stream), ptr);
    free_on(ptr, stream);
    assert_nobody_gets(ptr, other);
    assert_kept_until_destroyed(ptr, capture_end_with_graph());
}

TEST(a_block_from_a_capture_that_is_freed_after_it_stays_the_graphs) {
    use_limit(2 * size);
    capture_begin(stream);
    void *ptr = allocate_and_write(stream);
    CUgraph graph = capture_end_with_graph();
    free_on(ptr, stream);
    assert_int_equal(source_usage(mr).pending_bytes, size);
    assert_kept_until_destroyed(ptr, graph);
}

TEST(an_older_block_that_is_freed_in_a_capture_stays_the_graphs) {
    use_limit(2 * size);
    void *ptr = allocate_on(mr, size, stream);
    capture_begin(stream);
    queue_fill(ptr, size, 'g', stream);
    free_on(ptr, stream);
    assert_kept_until_destroyed(ptr, capture_end_with_graph());
}

TEST(a_block_that_is_recorded_on_a_capturing_stream_stays_the_graphs) {
    use_limit(2 * size);
    void *ptr = allocate_on(mr, size, other);
    capture_begin(stream);
    assert_ok(cumr_record_stream(mr, ptr, stream));
    CUgraph graph = capture_end_with_graph();
    free_on(ptr, other);
    assert_kept_until_destroyed(ptr, graph);
}

TEST(a_second_capture_on_the_stream_does_not_get_the_first_ones_block) {
    capture_begin(stream);
    void *ptr = allocate_and_write(stream);
    free_on(ptr, stream);
    CUgraph graph = capture_end_with_graph();
    capture_begin(stream);
    void *second = allocate_and_write(stream);
    free_on(second, stream);
    assert_true(capture_end());
    graph_destroy(graph);
    assert_ptr_not_equal(second, ptr);
}

TEST(a_branch_of_a_capture_does_not_get_what_another_branch_freed) {
    capture_begin(stream);
    host_stream_wait(other, stream);
    void *ptr = allocate_and_write(stream);
    free_on(ptr, stream);
    void *parallel = allocate_and_write(other);
    host_stream_wait(stream, other);
    free_on(parallel, stream);
    assert_true(capture_end());
    assert_ptr_not_equal(parallel, ptr);
    assert_soon(reserved_after_trim() == 0);
}

TEST(a_block_outlives_the_graph_that_it_was_allocated_in) {
    capture_begin(stream);
    void *ptr = allocate_and_write(stream);
    assert_true(capture_end());
    assert_true(reserved_after_trim() >= size);
    assert_true(is_usable(ptr, size));
    free_on(ptr, other);
    assert_soon(reserved_after_trim() == 0);
}

TEST(a_block_freed_in_a_capture_also_waits_for_the_work_from_before_it) {
    void *ptr = allocate_on(mr, size, stream);
    late_read_begin(ptr, size, stream);
    capture_begin(stream);
    free_on(ptr, stream);
    assert_true(capture_end());
    assert_true(reserved_after_trim() >= size);
    void *next = allocate_and_write(other);
    late_read_end();
    free_on(next, other);
    assert_soon(reserved_after_trim() == 0);
}

TEST(a_capture_does_not_get_a_block_with_work_pending) {
    free_on(allocate_on(mr, size, stream), stream);
    void *ptr = allocate_on(mr, size, other);
    late_read_begin(ptr, size, other);
    free_on(ptr, other);
    capture_begin(stream);
    char *captured = allocate_and_write(stream);
    free_on(captured, stream);
    assert_true(capture_end());
    assert_true(captured + size <= (char *)ptr || (char *)ptr + size <= captured);
    late_read_end();
}

TEST(a_capture_gets_a_block_whose_work_is_known_to_be_done) {
    use_limit(2 * size);
    void *kept = allocate_and_write(other), *ptr = allocate_and_write(stream);
    free_on(ptr, stream);
    host_stream_sync(stream);
    capture_begin(stream);
    assert_ptr_equal(allocate_and_write(stream), ptr);
    free_on(ptr, stream);
    assert_true(capture_end());
    free_on(kept, other);
}

/* Leaves memory with a stream that only an event for the whole context could reach. */
static void begin_beside_an_absent_stream(void) {
    void *ptr = allocate_on(mr, size, other);
    free_on(allocate_on(mr, size, other), other);
    capture_begin(stream);
    free_on(ptr, stream);
}

TEST(a_trim_does_not_ruin_a_capture) {
    begin_beside_an_absent_stream();
    assert_ok(cumr_resource_trim(mr, 0));
    assert_true(capture_end());
    assert_soon(reserved_after_trim() == 0);
}

TEST(running_out_does_not_ruin_a_capture) {
    void *ptr;
    use_limit(16 * MIB);
    begin_beside_an_absent_stream();
    const CUstream streams[] = {stream, NULL, other};
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        assert_fails(cumr_allocate(mr, 16 * MIB, streams[i], &ptr), CUMR_ERROR_OUT_OF_MEMORY,
                     "limit");
    assert_true(capture_end());
}

TEST(streams_that_come_and_go_do_not_ruin_a_capture) {
    begin_beside_an_absent_stream();
    for (int i = 0; i < 100; i++) {
        CUstream passing = host_stream_create();
        free_on(allocate_on(mr, 2 * MIB, passing), passing);
        host_stream_destroy(passing);
    }
    assert_true(capture_end());
    assert_soon(reserved_after_trim() == 0);
}

TEST(the_first_call_of_a_capture_does_not_ruin_it_however_many_came_before) {
    CUgraph graphs[80];
    free_on(allocate_on(mr, size, other), other);
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        capture_begin(stream);
        free_on(allocate_on(mr, size, stream), stream);
        graphs[i] = capture_end_with_graph();
    }
    for (size_t i = 0; i < COUNT_OF(graphs); i++) graph_destroy(graphs[i]);
}

static bool can_be_captured(void) {
    void *ptr;
    cumr_status status = cumr_allocate(mr, 2 * MIB, stream, &ptr);
    free_on(ptr, stream);
    return status == CUMR_OK;
}

TEST(a_capture_gets_the_memory_of_a_graph_that_was_destroyed_just_before_it) {
    use_limit(2 * MIB);
    for (int i = 0; i < 2; i++) {
        capture_begin(stream);
        assert_soon(can_be_captured());
        assert_true(capture_end());
    }
}

TEST(the_end_of_a_cache_waits_for_a_capture_that_another_has_seen) {
    cumr_resource *ending = source_cache(0);
    for (int i = 0; i < 600; i++) /* until its frees get no more marks */
        assert_ok(cumr_deallocate(ending, allocate_on(ending, size, other)));
    begin_beside_an_absent_stream();
    size_t reservations = live_count(CUMR_LIVE_RESERVATIONS);
    cumr_resource_release(ending);
    cumr_poll();
    assert_live(CUMR_LIVE_RESERVATIONS, reservations);
    assert_true(capture_end());
    cumr_poll();
    assert_live(CUMR_LIVE_RESERVATIONS, reservations / 2);
}

TEST(a_graph_keeps_its_cache_alive) {
    capture_begin(stream);
    void *ptr = allocate_and_write(stream);
    free_on(ptr, stream);
    cumr_resource_release(mr);
    mr = NULL;
    CUgraph graph = capture_end_with_graph();
    cumr_poll();
    assert_true(is_usable(ptr, size));
    graph_destroy(graph);
}

TEST(the_default_stream_does_not_ruin_a_blocking_streams_capture) {
    host_stream_destroy(other);
    other = host_stream_create_with(CU_STREAM_DEFAULT);
    void *ptr = allocate_on(mr, size, NULL), *foreign = allocate_on(mr, size, stream);
    capture_begin(other);
    free_on(ptr, NULL);
    free_on(foreign, NULL);
    assert_ok(cumr_resource_trim(mr, 0));
    assert_true(capture_end());
    assert_soon(reserved_after_trim() == 0);
}

TEST(a_ruined_capture_refuses_to_allocate_and_gives_its_memory_back) {
    capture_begin(stream);
    void *ptr = allocate_and_write(stream), *refused;
    context_push();
    cumr_driver.stream_synchronize(stream);
    context_pop();
    assert_fails(cumr_allocate(mr, size, stream, &refused), CUMR_ERROR_NOT_SUPPORTED, "capture");
    free_on(ptr, stream);
    assert_false(capture_end());
    assert_soon(reserved_after_trim() == 0);
}

TEST(a_launched_graph_writes_to_its_own_memory_until_its_last_instance_ends) {
    cumr_buffer *output = source_buffer(mr, size, stream);
    capture_begin(stream);
    cumr_buffer *scratch = source_buffer(mr, size, stream);
    assert_ok(cumr_buffer_fill(scratch, "g", 1, stream));
    assert_ok(cumr_buffer_copy(output, scratch, stream));
    assert_ok(cumr_buffer_release(scratch));
    CUgraph graph = capture_end_with_graph();
    CUgraphExec instance;
    context_push();
    assert_driver(cumr_driver.graph_instantiate(&instance, graph, 0));
    graph_destroy(graph);
    assert_true(reserved_after_trim() >= 2 * size);
    void *bystander = allocate_and_write(stream);
    assert_driver(cumr_driver.graph_launch(instance, stream));
    assert_true(is_filled(cumr_buffer_ptr(output), size, 'g', stream));
    assert_true(is_filled(bystander, size, 'n', stream));
    assert_driver(cumr_driver.graph_exec_destroy(instance));
    context_pop();
    free_on(bystander, stream);
    assert_ok(cumr_buffer_release(output));
    assert_soon(reserved_after_trim() == 0);
}

#define SIZES(test) FIXTURE_WITH(test, "small", 0), FIXTURE_WITH(test, "large", IS_LARGE)
#define EACH(test) SIZES(test), FIXTURE_WITH(test, "large, cumr's stream", IS_LARGE | IS_OWN)

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH(a_captures_own_block_is_reused_in_it_and_by_nobody_else_until_the_graph_ends),
        SIZES(a_block_from_a_capture_that_is_freed_after_it_stays_the_graphs),
        EACH(an_older_block_that_is_freed_in_a_capture_stays_the_graphs),
        SIZES(a_block_that_is_recorded_on_a_capturing_stream_stays_the_graphs),
        SIZES(a_second_capture_on_the_stream_does_not_get_the_first_ones_block),
        SIZES(a_branch_of_a_capture_does_not_get_what_another_branch_freed),
        SIZES(a_block_outlives_the_graph_that_it_was_allocated_in),
        EACH(a_block_freed_in_a_capture_also_waits_for_the_work_from_before_it),
        SIZES(a_capture_does_not_get_a_block_with_work_pending),
        FIXTURE_WITH(a_capture_gets_a_block_whose_work_is_known_to_be_done, "large", IS_LARGE),
        EACH(a_trim_does_not_ruin_a_capture),
        EACH(running_out_does_not_ruin_a_capture),
        FIXTURE_WITH(streams_that_come_and_go_do_not_ruin_a_capture, "small", 0),
        FIXTURE_WITH(the_first_call_of_a_capture_does_not_ruin_it_however_many_came_before, "small",
                     0),
        FIXTURE_WITH(a_capture_gets_the_memory_of_a_graph_that_was_destroyed_just_before_it,
                     "large", IS_LARGE),
        SIZES(the_end_of_a_cache_waits_for_a_capture_that_another_has_seen),
        SIZES(a_graph_keeps_its_cache_alive),
        SIZES(the_default_stream_does_not_ruin_a_blocking_streams_capture),
        SIZES(a_ruined_capture_refuses_to_allocate_and_gives_its_memory_back),
        SIZES(a_launched_graph_writes_to_its_own_memory_until_its_last_instance_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Capturing and launching graphs, the buffers that they keep, and their own memory. */
#include "c/script.h"

enum { SIZE = 4096 };

static cumr_resource *mr, *graph_mr;
static cumr_stream *own;
static CUstream stream, other;
static cumr_graph *graph;

static int setup(void **state) {
    assert_ok(cumr_stream_create(0, &own));
    assert_ok(cumr_graph_memory_resource_create(0, &graph_mr));
    stream = cumr_stream_handle(own);
    other = host_stream_create();
    mr = source_create(SOURCE_OF(state));
    return script_setup(state);
}

static void release_graph(void) {
    cumr_graph_release(graph);
    graph = NULL;
}

static int teardown(void **state) {
    release_graph();
    cumr_resource_release(mr);
    cumr_resource_release(graph_mr);
    cumr_stream_release(own);
    poll_until_live(CUMR_LIVE_RESERVATIONS, 0);
    int outcome = script_teardown(state);
    host_stream_destroy(other);
    return outcome;
}

static void begin(void) {
    assert_ok(cumr_stream_begin_capture(own, &graph));
}

static void end_and_launch(CUstream on) {
    assert_ok(cumr_graph_end_capture(graph));
    assert_ok(cumr_graph_launch(graph, on));
}

static bool is_capturing(void) {
    bool answer;
    assert_ok(cumr_stream_is_capturing(own, &answer));
    return answer;
}

static void ruin(void) {
    context_push();
    cumr_driver.stream_synchronize(stream);
    context_pop();
}

static uint64_t reserved_after_trim(void) {
    assert_ok(cumr_device_sync(0));
    assert_ok(cumr_resource_trim(graph_mr, 0));
    return source_attribute(graph_mr, CUMR_POOL_RESERVED_MEM_CURRENT);
}

static cumr_status end_capture(void *self) {
    return cumr_graph_end_capture(self);
}

TEST(captured_work_runs_at_each_launch_and_not_before) {
    void *ptr = allocate_on(mr, SIZE, stream);
    queue_fill(ptr, SIZE, 'a', stream);
    begin();
    assert_true(is_capturing());
    assert_null(cumr_graph_exec_handle(graph));
    queue_fill(ptr, SIZE, 'g', stream);
    assert_ok(on_fresh_thread(end_capture, graph));
    assert_false(is_capturing());
    assert_non_null(cumr_graph_exec_handle(graph));
    const CUstream streams[] = {stream, other, NULL};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        assert_true(is_filled(ptr, SIZE, 'a', stream));
        assert_ok(cumr_graph_launch(graph, streams[i]));
        assert_true(is_filled(ptr, SIZE, 'g', streams[i]));
        queue_fill(ptr, SIZE, 'a', stream);
    }
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(steps_out_of_order_are_refused_and_ruin_nothing) {
    cumr_graph *second;
    begin();
    assert_invalid(cumr_stream_begin_capture(own, &second), "already capturing");
    assert_null(second);
    assert_invalid(cumr_graph_launch(graph, other), "has not ended");
    assert_ok(cumr_graph_end_capture(graph));
    assert_ok(cumr_stream_begin_capture(own, &second));
    assert_invalid(cumr_graph_end_capture(graph), "already ended");
    assert_invalid(cumr_graph_launch(graph, stream), "is capturing");
    assert_live(CUMR_LIVE_GRAPHS, 2);
    release_graph();
    assert_ok(cumr_graph_end_capture(graph = second));
}

TEST(a_null_argument_is_named) {
    bool answer;
    assert_invalid(cumr_stream_begin_capture(NULL, &graph), "stream is NULL");
    assert_invalid(cumr_stream_begin_capture(own, NULL), "graph is NULL");
    assert_invalid(cumr_stream_is_capturing(NULL, &answer), "stream is NULL");
    assert_invalid(cumr_graph_end_capture(NULL), "graph is NULL");
    assert_invalid(cumr_graph_launch(NULL, stream), "graph is NULL");
    assert_invalid(cumr_graph_keep(NULL, NULL), "graph is NULL");
    assert_invalid(cumr_buffer_keep_in_graph(NULL, NULL), "buffer is NULL");
    assert_null(cumr_graph_exec_handle(cumr_graph_retain(NULL)));
}

TEST(the_last_release_abandons_a_capture) {
    cumr_buffer *buffer = source_buffer(mr, SIZE, stream);
    begin();
    assert_ok(cumr_buffer_fill(buffer, "g", 1, stream));
    assert_ok(cumr_buffer_release(buffer));
    cumr_graph_release(cumr_graph_retain(graph));
    assert_true(is_capturing());
    release_graph();
    assert_false(is_capturing());
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(a_ruined_capture_cannot_be_launched_and_gives_everything_back) {
    void *older = allocate_on(mr, SIZE, stream), *refused;
    begin();
    void *inside = allocate_on(graph_mr, SIZE, stream), *after = allocate_on(graph_mr, 1, stream);
    ruin();
    assert_fails(cumr_allocate(graph_mr, 1, stream, &refused), CUMR_ERROR_NOT_SUPPORTED, "ruined");
    assert_ok(cumr_deallocate(mr, older));
    assert_ok(cumr_deallocate(graph_mr, inside));
    assert_fails(cumr_graph_end_capture(graph), CUMR_ERROR_DRIVER, "INVALIDATED");
    assert_false(is_capturing());
    assert_invalid(cumr_graph_launch(graph, stream), "capture failed");
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_ok(cumr_deallocate(graph_mr, after));
}

TEST(the_release_of_a_kept_buffer_waits_for_every_launch) {
    cumr_buffer *buffer = source_buffer(mr, SIZE, stream);
    late_read_prepare(cumr_buffer_ptr(buffer), SIZE, stream);
    begin();
    assert_ok(cumr_graph_keep(graph, buffer));
    assert_ok(cumr_buffer_release(buffer));
    assert_ok(cumr_graph_end_capture(graph));
    late_read_queue(other);
    resume_soon();
    assert_ok(cumr_graph_launch(graph, other));
    release_graph();
    void *next = allocate_on(mr, SIZE, stream);
    queue_fill(next, SIZE, 'n', stream);
    late_read_end();
    assert_ok(cumr_deallocate(mr, next));
}

TEST(a_kept_buffer_outlives_the_hosts_stream_that_it_was_allocated_on) {
    CUstream passing = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, SIZE, passing);
    host_stream_sync(passing);
    begin();
    assert_ok(cumr_buffer_fill(buffer, "g", 1, stream));
    end_and_launch(stream);
    assert_ok(cumr_buffer_release(buffer));
    host_stream_destroy(passing);
    release_graph();
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(a_buffer_in_a_hosts_graph_outlives_its_stream_and_lasts_as_long_as_an_instance) {
    CUgraphExec instance;
    CUstream passing = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, SIZE, passing);
    void *ptr = cumr_buffer_ptr(buffer);
    host_stream_sync(passing);
    capture_begin(other);
    queue_fill(ptr, SIZE, 'g', other);
    CUgraph hosts = capture_end_with_graph();
    assert_invalid(cumr_buffer_keep_in_graph(buffer, NULL), "graph is NULL");
    assert_ok(cumr_buffer_keep_in_graph(buffer, hosts));
    assert_ok(cumr_buffer_release(buffer));
    host_stream_destroy(passing);
    context_push();
    assert_driver(cumr_driver.graph_instantiate(&instance, hosts, 0));
    graph_destroy(hosts);
    cumr_poll();
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_driver(cumr_driver.graph_launch(instance, other));
    assert_true(is_filled(ptr, SIZE, 'g', other));
    assert_driver(cumr_driver.graph_exec_destroy(instance));
    context_pop();
    assert_true(poll_until_live(CUMR_LIVE_ALLOCATIONS, 0));
}

TEST(graph_memory_needs_a_capture_and_a_pool_needs_none) {
    void *ptr;
    assert_fails(cumr_allocate(graph_mr, 1, stream, &ptr), CUMR_ERROR_NOT_SUPPORTED, "capturing");
    begin();
    assert_fails(cumr_allocate(graph_mr, 1, NULL, &ptr), CUMR_ERROR_NOT_SUPPORTED, "capturing");
    assert_fails(cumr_allocate(mr, 1, stream, &ptr), CUMR_ERROR_NOT_SUPPORTED, "capturing");
    assert_ok(cumr_graph_end_capture(graph));
}

TEST(graph_memory_that_is_released_in_its_capture_is_scratch_for_each_launch) {
    cumr_buffer *output = source_buffer(mr, SIZE, stream);
    begin();
    cumr_buffer *scratch = source_buffer(graph_mr, SIZE, stream);
    assert_ok(cumr_buffer_fill(scratch, "g", 1, stream));
    assert_ok(cumr_buffer_copy(output, scratch, stream));
    assert_ok(cumr_buffer_release(scratch));
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    end_and_launch(stream);
    assert_ok(cumr_buffer_fill(output, "a", 1, stream));
    assert_ok(cumr_graph_launch(graph, stream));
    assert_true(is_filled(cumr_buffer_ptr(output), SIZE, 'g', stream));
    assert_ok(cumr_buffer_release(output));
    release_graph();
    assert_int_equal(reserved_after_trim(), 0);
}

TEST(graph_memory_that_is_still_out_outlives_relaunches_and_its_graph) {
    begin();
    void *ptr = allocate_on(graph_mr, SIZE, stream);
    queue_fill(ptr, SIZE, 'g', stream);
    end_and_launch(stream);
    assert_ok(cumr_graph_launch(graph, stream));
    release_graph();
    assert_true(reserved_after_trim() >= SIZE);
    assert_true(is_filled(ptr, SIZE, 'g', other));
    assert_ok(cumr_deallocate_on(graph_mr, ptr, other));
    assert_int_equal(reserved_after_trim(), 0);
}

TEST(a_graph_can_be_launched_after_the_release_of_its_memory) {
    begin();
    void *ptr = allocate_on(graph_mr, SIZE, stream);
    queue_fill(ptr, SIZE, 'g', stream);
    end_and_launch(stream);
    assert_ok(cumr_deallocate(graph_mr, ptr));
    host_stream_sync(stream);
    assert_ok(cumr_graph_launch(graph, other));
    release_graph();
    assert_int_equal(reserved_after_trim(), 0);
}

TEST(graph_memory_that_is_released_beside_its_capture_or_in_a_later_one_waits) {
    begin();
    void *beside = allocate_on(graph_mr, SIZE, stream), *later = allocate_on(graph_mr, 1, stream);
    assert_ok(cumr_deallocate_on(graph_mr, beside, NULL));
    assert_live(CUMR_LIVE_ALLOCATIONS, 2);
    end_and_launch(stream);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    release_graph();
    begin();
    assert_ok(cumr_deallocate(graph_mr, later));
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    end_and_launch(stream);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    assert_int_equal(reserved_after_trim(), 0);
}

TEST(a_graph_that_ends_during_a_later_capture_frees_its_memory_after_that) {
    begin();
    void *ptr = allocate_on(graph_mr, SIZE, stream);
    end_and_launch(stream);
    assert_ok(cumr_deallocate(graph_mr, ptr));
    cumr_graph *first = graph;
    begin();
    cumr_graph_release(first);
    end_and_launch(stream);
    assert_int_equal(reserved_after_trim(), 0);
}

TEST(graph_memory_works_in_a_hosts_capture_whether_or_not_that_is_launched) {
    for (int launches = 0; launches < 2; launches++) {
        CUgraphExec instance;
        capture_begin(other);
        assert_ok(cumr_deallocate(graph_mr, allocate_on(graph_mr, SIZE, other)));
        void *ptr = allocate_on(graph_mr, SIZE, other);
        CUgraph hosts = capture_end_with_graph();
        context_push();
        assert_driver(cumr_driver.graph_instantiate(&instance, hosts, 0));
        if (launches) assert_driver(cumr_driver.graph_launch(instance, other));
        assert_ok(cumr_deallocate(graph_mr, ptr));
        assert_driver(cumr_driver.graph_exec_destroy(instance));
        context_pop();
        graph_destroy(hosts);
        assert_int_equal(reserved_after_trim(), 0);
    }
}

TEST(a_state_that_closes_in_a_capture_ends_it_and_frees_everything) {
    lua_State *L = host_open();
    cumr_lua_push_stream(L, own);
    lua_setglobal(L, "stream");
    assert_runs(L,
                "local pool = recording(Base, 'freed'):new(0, {})\n"
                "local kept <close> = pool:allocate(1, stream)\n"
                "local waiting <close> = cumr.SynchronousMemoryResource:new(0):allocate(2)\n"
                "graph = stream:begin_capture()\n"
                "kept:fill(0)\n"
                "inside = recording(cumr.GraphMemoryResource, 'freed'):new(0):allocate(3, stream)");
    host_close();
    assert_notes("freed 3; freed 1");
    assert_false(is_capturing());
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    assert_live(CUMR_LIVE_GRAPHS, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE(captured_work_runs_at_each_launch_and_not_before),
        FIXTURE(steps_out_of_order_are_refused_and_ruin_nothing),
        FIXTURE(a_null_argument_is_named),
        FIXTURE_WITH_EACH_SOURCE(the_last_release_abandons_a_capture),
        FIXTURE(a_ruined_capture_cannot_be_launched_and_gives_everything_back),
        FIXTURE_WITH_EACH_SOURCE(the_release_of_a_kept_buffer_waits_for_every_launch),
        FIXTURE_WITH_EACH_SOURCE(a_kept_buffer_outlives_the_hosts_stream_that_it_was_allocated_on),
        FIXTURE_WITH_EACH_SOURCE(
            a_buffer_in_a_hosts_graph_outlives_its_stream_and_lasts_as_long_as_an_instance),
        FIXTURE(graph_memory_needs_a_capture_and_a_pool_needs_none),
        FIXTURE(graph_memory_that_is_released_in_its_capture_is_scratch_for_each_launch),
        FIXTURE(graph_memory_that_is_still_out_outlives_relaunches_and_its_graph),
        FIXTURE(a_graph_can_be_launched_after_the_release_of_its_memory),
        FIXTURE(graph_memory_that_is_released_beside_its_capture_or_in_a_later_one_waits),
        FIXTURE(a_graph_that_ends_during_a_later_capture_frees_its_memory_after_that),
        FIXTURE(graph_memory_works_in_a_hosts_capture_whether_or_not_that_is_launched),
        FIXTURE(a_state_that_closes_in_a_capture_ends_it_and_frees_everything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Sweeps of captures, graphs and their memory. */
#include "c/sweep_sources.h"

#include <string.h>

/* The driver reserves graph memory in steps of this, and a smaller leak could hide in one. */
#define STEP (32 * MIB)

/* A scene that ends the graph or the buffer sets it to NULL. */
static cumr_resource *mr, *graph_mr;
static cumr_stream *own;
static CUstream stream, other_stream;
static cumr_graph *graph;
static cumr_buffer *buffer;

static void before(void) {
    mr = variant_source_create();
    assert_ok(cumr_graph_memory_resource_create(0, &graph_mr));
    assert_ok(cumr_stream_create(0, &own));
    stream = cumr_stream_handle(own);
    other_stream = host_stream_create();
    buffer = source_buffer(mr, KIB, stream);
    assert_ok(cumr_buffer_fill(buffer, "a", 1, stream));
    graph = NULL;
}

static bool is_capturing(void) {
    bool answer;
    assert_ok(cumr_stream_is_capturing(own, &answer));
    return answer;
}

static void after(void) {
    cumr_graph_release(graph);
    assert_false(is_capturing());
    assert_ok(cumr_buffer_release(buffer));
    cumr_poll();
    cumr_resource_release(graph_mr);
    cumr_resource_release(mr);
    cumr_stream_release(own);
    host_stream_destroy(other_stream);
}

static void begin(void) {
    assert_ok(cumr_stream_begin_capture(own, &graph));
}

static void begin_with_a_fill(void) {
    begin();
    assert_ok(cumr_buffer_fill(buffer, "b", 1, stream));
}

static void release_buffer(void) {
    assert_ok(cumr_buffer_release(buffer));
    buffer = NULL;
}

static void release_graph_with_faults(void) {
    FAULTED_VOID(cumr_graph_release(graph));
    graph = NULL;
    if (strstr(playing.report, "leaked a graph:")) assert_live(CUMR_LIVE_GRAPHS, 1);
}

static void assert_launch_fills(void *ptr) {
    assert_ok(cumr_graph_launch(graph, stream));
    assert_true(is_filled(ptr, KIB, 'b', stream));
}

static void a_capture_begins_or_leaves_the_stream_alone(void) {
    cumr_graph *made = (void *)&made;
    bool has_begun = FAULTED(cumr_stream_begin_capture(own, &made)), answer = true;
    graph = made;
    assert_int_equal(graph != NULL, has_begun);
    assert_int_equal(is_capturing(), has_begun);
    bool is_answered = FAULTED(cumr_stream_is_capturing(own, &answer));
    assert_int_equal(answer, has_begun && is_answered);
}

static void a_capture_is_over_also_when_its_end_fails(void) {
    begin_with_a_fill();
    bool has_ended = FAULTED(cumr_graph_end_capture(graph));
    assert_false(is_capturing());
    if (has_ended) assert_launch_fills(cumr_buffer_ptr(buffer));
    else assert_invalid(cumr_graph_launch(graph, stream), "capture failed");
}

static void a_release_waits_for_the_captures_end_whatever_fails(void) {
    begin();
    FAULTED(cumr_buffer_release(buffer));
    buffer = NULL;
    FAULTED(cumr_graph_end_capture(graph));
    cumr_graph_release(graph);
    graph = NULL;
}

static void an_abandoned_capture_is_over_whatever_fails(void) {
    begin_with_a_fill();
    release_graph_with_faults();
    assert_true(is_filled(cumr_buffer_ptr(buffer), KIB, 'a', stream));
}

static void work_is_captured_only_if_the_graph_keeps_its_buffers(void) {
    cumr_buffer *source = source_buffer(mr, KIB, stream);
    begin();
    if (FAULTED(cumr_buffer_fill(source, "b", 1, stream)))
        FAULTED(cumr_buffer_copy(buffer, source, stream));
    assert_ok(cumr_buffer_release(source));
    release_buffer();
    assert_ok(cumr_graph_end_capture(graph));
    assert_ok(cumr_graph_launch(graph, stream));
    assert_ok(cumr_stream_sync(own));
}

static void a_graph_keeps_a_buffer_or_says_that_it_cannot(void) {
    begin();
    assert_ok(cumr_graph_end_capture(graph));
    bool is_kept = FAULTED(cumr_graph_keep(graph, buffer));
    release_buffer();
    assert_live(CUMR_LIVE_ALLOCATIONS, is_kept);
}

static void retaining_and_describing_a_graph_cannot_fail(void) {
    bool is_true;
    begin();
    assert_ok(cumr_graph_end_capture(graph));
    FAULTED_VOID(is_true = cumr_graph_retain(graph) == graph && cumr_graph_exec_handle(graph));
    assert_true(is_true && !fault_has_struck());
    cumr_graph_release(graph);
}

/* The simulator sees it if the memory is freed or reused before the held launch has run. */
static void a_kept_buffer_waits_for_a_launch_whatever_fails(void) {
    begin_with_a_fill();
    assert_ok(cumr_graph_end_capture(graph));
    assert_ok(cumr_stream_sync(own));
    release_buffer();
    hold(other_stream);
    FAULTED(cumr_graph_launch(graph, other_stream));
    release_graph_with_faults();
    cumr_resource_release(mr);
    mr = NULL;
    resume();
}

static void a_hosts_graph_keeps_a_buffer_or_says_that_it_cannot(void) {
    capture_begin(other_stream);
    CUgraph hosts = capture_end_with_graph();
    bool is_kept = FAULTED(cumr_buffer_keep_in_graph(buffer, hosts));
    release_buffer();
    cumr_poll();
    if (is_kept) assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    graph_destroy(hosts);
    FAULTED_VOID(cumr_poll());
}

static void creating_the_graph_resource_is_all_or_nothing(void) {
    cumr_resource *made = mr;
    bool is_made = FAULTED(cumr_graph_memory_resource_create(0, &made));
    assert_int_equal(made != NULL, is_made);
    cumr_resource_release(made);
}

static void allocating_in_a_capture_is_all_or_nothing(void) {
    cumr_buffer *node = buffer;
    begin();
    if (!FAULTED(cumr_buffer_allocate(graph_mr, STEP, stream, &node))) assert_null(node);
    assert_ok(cumr_graph_end_capture(graph));
    assert_ok(cumr_graph_launch(graph, stream));
    assert_ok(cumr_stream_sync(own));
    if (node) assert_holds_data(node);
    assert_ok(cumr_buffer_release(node));
}

static void graph_memory_released_in_its_capture_is_freed_whatever_fails(void) {
    begin();
    cumr_buffer *node = source_buffer(graph_mr, STEP, stream);
    FAULTED(cumr_buffer_release(node));
    assert_ok(cumr_graph_end_capture(graph));
    assert_ok(cumr_graph_launch(graph, stream));
}

static cumr_buffer *allocate_by_launch(void) {
    begin();
    cumr_buffer *node = source_buffer(graph_mr, STEP, stream);
    assert_ok(cumr_graph_end_capture(graph));
    assert_ok(cumr_graph_launch(graph, stream));
    return node;
}

static void graph_memory_released_before_its_graph_is_freed_whatever_fails(void) {
    cumr_buffer *node = allocate_by_launch();
    FAULTED(cumr_buffer_release_on(node, other_stream));
    release_graph_with_faults();
}

static void graph_memory_released_after_its_graph_is_freed_whatever_fails(void) {
    cumr_buffer *node = allocate_by_launch();
    release_graph_with_faults();
    FAULTED(cumr_buffer_release(node));
}

static void graph_memory_of_a_hosts_capture_is_freed_whatever_fails(void) {
    cumr_buffer *node = buffer;
    CUgraphExec instance;
    capture_begin(other_stream);
    if (!FAULTED(cumr_buffer_allocate(graph_mr, STEP, other_stream, &node))) assert_null(node);
    CUgraph hosts = capture_end_with_graph();
    context_push();
    assert_driver(cumr_driver.graph_instantiate(&instance, hosts, 0));
    assert_driver(cumr_driver.graph_launch(instance, other_stream));
    assert_driver(cumr_driver.graph_exec_destroy(instance));
    context_pop();
    FAULTED(cumr_buffer_release(node));
    graph_destroy(hosts);
}

static void graph_memory_is_measured_and_trimmed_or_the_call_fails(void) {
    uint64_t reserved = 1;
    assert_ok(cumr_buffer_release(allocate_by_launch()));
    cumr_graph_release(graph);
    graph = NULL;
    bool is_read =
        FAULTED(cumr_pool_get_attribute(graph_mr, CUMR_POOL_RESERVED_MEM_CURRENT, &reserved));
    assert_int_equal(reserved, is_read ? STEP : 0);
    if (FAULTED(cumr_resource_trim(graph_mr, 0)) &&
        FAULTED(cumr_pool_set_attribute(graph_mr, CUMR_POOL_RESERVED_MEM_HIGH, 0)))
        assert_int_equal(source_attribute(graph_mr, CUMR_POOL_RESERVED_MEM_HIGH), 0);
}

static const sweep rows[] = {
    SWEEP(a_capture_begins_or_leaves_the_stream_alone, DRIVER | HOST),
    SWEEP(a_capture_is_over_also_when_its_end_fails, DRIVER),
    SWEEP(a_release_waits_for_the_captures_end_whatever_fails, DRIVER, .over = device_sources),
    SWEEP(an_abandoned_capture_is_over_whatever_fails, DRIVER, .flags = MAY_LEAK),
    SWEEP(work_is_captured_only_if_the_graph_keeps_its_buffers, DRIVER | HOST),
    SWEEP(a_graph_keeps_a_buffer_or_says_that_it_cannot, HOST),
    SWEEP(retaining_and_describing_a_graph_cannot_fail, NONE),
    SWEEP(a_kept_buffer_waits_for_a_launch_whatever_fails, DRIVER | HOST, .flags = MAY_LEAK,
          .over = device_sources),
    SWEEP(a_hosts_graph_keeps_a_buffer_or_says_that_it_cannot, DRIVER | HOST),
    SWEEP(creating_the_graph_resource_is_all_or_nothing, DRIVER | HOST),
    SWEEP(allocating_in_a_capture_is_all_or_nothing, DRIVER | HOST),
    SWEEP(graph_memory_released_in_its_capture_is_freed_whatever_fails, DRIVER),
    SWEEP(graph_memory_released_before_its_graph_is_freed_whatever_fails, DRIVER | HOST,
          .flags = MAY_LEAK),
    SWEEP(graph_memory_released_after_its_graph_is_freed_whatever_fails, DRIVER | HOST,
          .flags = MAY_LEAK),
    SWEEP(graph_memory_of_a_hosts_capture_is_freed_whatever_fails, DRIVER | HOST),
    SWEEP(graph_memory_is_measured_and_trimmed_or_the_call_fails, DRIVER),
};

int main(int argc, char **argv) {
    const sweep_table table = {rows, COUNT_OF(rows), .before = before, .after = after};
    return sweep_main(&table, argc, argv);
}

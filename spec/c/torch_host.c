#include "c/torch_host.h"

#include "core/stream/stream.h"
#include "hosts/python/native/native.h"

#include <string.h>

CUstream main_stream, side_stream;
cumr_instance *installed;
void (*torch_observer)(cumr_torch_action action, const cumr_torch_extent *extent);

static char takes_all, takes_captured; /* the filters */
static atomic_int held_filters;

static void observe(cumr_torch_action action, const cumr_torch_extent *extent) {
    torch_observer(action, extent);
}

static bool filter_takes(void *filter, cumr_cuda_stream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (filter == &takes_all) return true;
    if (stream) cumr_driver.stream_is_capturing(stream, &status);
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

static cumr_status source_allocate(void *source, size_t size, void **ptr) {
    torch_source *self = source;
    CUdeviceptr address;
    if (self->is_empty) return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY, "the source is empty");
    assert_driver(cumr_driver.memory_allocate(&address, size));
    self->segments++;
    *ptr = (void *)address;
    return CUMR_OK;
}

static void source_free(void *source, void *ptr) {
    assert_driver(cumr_driver.memory_free((CUdeviceptr)ptr));
    ((torch_source *)source)->segments--;
}

static void drop(void *held) {
    if (held == &takes_all || held == &takes_captured) held_filters--;
    else ((torch_source *)held)->drops++;
}

void torch_open(const char *path, const char *name, const char *value) {
    static const cumr_torch_host host = {observe, filter_takes, source_allocate, source_free, drop};
    assert_ok(cumr_instance_open(path, &(cumr_setting){name, value}, name != NULL, CUMR_NO_DEVICE,
                                 true, &installed));
    cumr_torch_install(installed, &host);
    assert_ok(cumr_torch_reset_peaks(0));
    assert_ok(cumr_torch_reset_totals(0));
}

/* The stream that segments are allocated on lasts as long as the process. */
static void start(void) {
    void *ptr;
    main_stream = host_stream_create();
    side_stream = host_stream_create();
    torch_open(NULL, NULL, NULL);
    assert_ok(cumr_python_allocate_segment(installed, 1, 0, 0, NULL, &ptr));
    cumr_python_free(installed, ptr, 0);
    cumr_instance_close(installed);
    assert_leaked(CUMR_LIVE_STREAMS, 1);
}

int torch_setup(void **state) {
    if (!main_stream) start();
    return check_setup(state);
}

int torch_teardown(void **state) {
    cumr_torch_pool_stats *pools;
    size_t pool_count;
    cumr_torch_set_observed(false);
    cumr_tag_set(NULL);
    assert_ok(cumr_torch_set_fraction(0, 1));
    torch_empty_cache();
    cumr_instance_close(installed);
    poll_until_live(CUMR_LIVE_RESERVATIONS, 0);
    assert_ok(cumr_torch_get_pool_stats(0, &pools, &pool_count));
    free(pools);
    bool is_clean = !pool_count && !held_filters && !torch_gauge(CUMR_TORCH_ACTIVE).current;
    if (!is_clean) printf("# a pool, a filter or a block is left\n");
    return check_teardown(state) == 0 && is_clean ? 0 : -1;
}

cumr_resource *torch_resource(void) {
    cumr_resource *mr;
    assert_ok(cumr_instance_resource(installed, 0, &mr));
    return mr;
}

void *torch_get(size_t size, CUstream stream) {
    cumr_torch_extent block;
    assert_ok(cumr_torch_allocate(0, size, stream, false, &block));
    return (void *)block.address;
}

cumr_status torch_try(size_t size, CUstream stream) {
    cumr_torch_extent block;
    CUMR_TRY(cumr_torch_allocate(0, size, stream, false, &block));
    return cumr_torch_free((void *)block.address, &block);
}

void torch_drop(void *ptr) {
    cumr_torch_extent block;
    assert_ok(cumr_torch_free(ptr, &block));
}

void torch_empty_cache(void) {
    assert_ok(cumr_torch_empty_cache(POOL(0)));
}

cumr_torch_gauge torch_gauge(cumr_torch_gauge_kind kind) {
    cumr_torch_stats stats;
    assert_ok(cumr_torch_get_stats(0, &stats));
    return stats.gauges[kind][0];
}

int64_t torch_counter(cumr_torch_counter counter) {
    cumr_torch_stats stats;
    assert_ok(cumr_torch_get_stats(0, &stats));
    return stats.counters[counter];
}

typedef struct {
    const char *tag;
    size_t bytes;
} byte_count;

static void add_row(void *user, const cumr_stats_figures *row) {
    byte_count *count = user;
    if (!row->max_size && !strcmp(row->tag ? row->tag : "", count->tag))
        count->bytes += row->current_bytes;
}

size_t policy_bytes(const char *tag) {
    byte_count count = {tag ? tag : "", 0};
    assert_ok(cumr_instance_visit_stats(installed, 0, add_row, &count, &count));
    return count.bytes;
}

void torch_fill(void *ptr, size_t size, unsigned char byte, CUstream stream) {
    context_push();
    CUresult result = cumr_driver.fill_8((CUdeviceptr)ptr, byte, size, stream);
    context_pop();
    assert_driver(result);
}

void torch_assert_filled(void *ptr, size_t size, unsigned char byte) {
    unsigned char first, last;
    context_push();
    assert_driver(cumr_driver.context_synchronize());
    assert_driver(cumr_driver.copy_to_host(&first, (CUdeviceptr)ptr, 1, NULL));
    assert_driver(cumr_driver.copy_to_host(&last, (CUdeviceptr)ptr + size - 1, 1, NULL));
    assert_driver(cumr_driver.context_synchronize());
    context_pop();
    assert_int_equal(first, byte);
    assert_int_equal(last, byte);
}

void torch_pool_enter(cumr_torch_pool_id pool) {
    held_filters++;
    assert_ok(cumr_torch_route_begin(0, pool, &takes_all, main_stream));
}

void torch_pool_leave(cumr_torch_pool_id pool) {
    assert_ok(cumr_torch_route_end(0, pool));
    assert_ok(cumr_torch_pool_release(0, pool));
}

void torch_capture_begin(cumr_torch_pool_id pool, CUstream stream) {
    held_filters++;
    assert_ok(cumr_torch_route_begin(0, pool, &takes_captured, stream));
    capture_begin(stream);
}

torch_graph torch_capture_end(cumr_torch_pool_id pool) {
    torch_graph made = {.pool = pool};
    CUgraph graph = capture_end_with_graph();
    assert_ok(cumr_torch_route_end(0, pool));
    context_push();
    assert_driver(cumr_driver.graph_instantiate(&made.exec, graph, 0));
    context_pop();
    graph_destroy(graph);
    return made;
}

void torch_graph_replay(torch_graph graph, CUstream stream) {
    context_push();
    assert_driver(cumr_driver.graph_launch(graph.exec, stream));
    context_pop();
}

void torch_graph_destroy(torch_graph graph) {
    context_push();
    assert_driver(cumr_driver.graph_exec_destroy(graph.exec));
    context_pop();
    assert_ok(cumr_torch_pool_release(0, graph.pool));
}

/* The cache does not run out, or grow, while it has room to spare. */
#include "c/script.h"

#include "core/stream/captures.h"

#include <time.h>

#define GIB (KIB * MIB)
#define VALUE_OF(state) ((size_t)(uintptr_t) * (state))

/* BUSY is more frees than a stream gets marks for. */
enum { MOST_BLOCKS = 1 << 16, BUSY = 600, OWN = 1 };

static cumr_resource *mr;
static void *blocks[MOST_BLOCKS];
static size_t block_count;

static void keep(size_t size, CUstream stream) {
    blocks[block_count++] = allocate_on(mr, size, stream);
}

static void use(size_t size, CUstream stream, int times) {
    while (times--) assert_ok(cumr_deallocate(mr, allocate_on(mr, size, stream)));
}

static void give_all(CUstream stream) {
    while (block_count) assert_ok(cumr_deallocate_on(mr, blocks[--block_count], stream));
}

static size_t fill_up(size_t size) {
    while (block_count < MOST_BLOCKS && !cumr_allocate(mr, size, NULL, &blocks[block_count]))
        block_count++;
    return block_count;
}

static size_t reserved(void) {
    return source_usage(mr).reserved_bytes;
}

static void finish(void) {
    give_all(NULL);
    source_assert_empty_and_release(mr);
}

static int setup(void **state) {
    block_count = 0;
    return check_setup(state);
}

static int teardown(void **state) {
    if (gate_is_simulated())
        cumr_sim_configure(&(cumr_sim_options){sizeof(cumr_sim_options), 80 * GIB, 1});
    return check_teardown(state);
}

typedef struct {
    cumr_stream *own;
    CUstream handle;
} task;

static task task_begin(bool is_own) {
    task made = {0};
    if (is_own) assert_ok(cumr_stream_create(0, &made.own));
    made.handle = is_own ? cumr_stream_handle(made.own) : host_stream_create();
    return made;
}

static void task_end(task ending) {
    host_stream_sync(ending.handle);
    if (ending.own) cumr_stream_release(ending.own);
    else host_stream_destroy(ending.handle);
}

TEST(the_results_of_tasks_on_streams_of_their_own_share_chunks) {
    mr = source_cache(0);
    for (int i = 0; i < 1000; i++) {
        task next = task_begin(VALUE_OF(state));
        use(30 * MIB, next.handle, 1);
        use(KIB, next.handle, 10);
        keep(KIB, next.handle);
        task_end(next);
    }
    assert_in_range(reserved(), 1, 128 * MIB);
    finish();
}

TEST(a_pointer_whose_chunk_has_changed_hands_is_still_released_on_its_own_stream) {
    task tasks[40];
    mr = source_cache(0);
    CUstream first = host_stream_create();
    char *ptr = allocate_on(mr, 4 * KIB, first);
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        keep(4 * KIB, (tasks[i] = task_begin(false)).handle);
        assert_ok(cumr_device_sync(0));
    }
    assert_in_range(reserved(), 1, 64 * MIB);
    late_read_begin(ptr, 4 * KIB, first);
    assert_ok(cumr_deallocate(mr, ptr));
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        keep(4 * KIB, tasks[i].handle);
        assert_ptr_not_equal(blocks[block_count - 1], ptr);
    }
    late_read_end();
    for (size_t i = 0; i < COUNT_OF(tasks); i++) task_end(tasks[i]);
    host_stream_destroy(first);
    finish();
}

TEST(idle_streams_chunks_are_reused_before_the_cache_grows) {
    task tasks[8];
    mr = source_cache(0);
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        tasks[i] = task_begin(VALUE_OF(state));
        while (block_count < 900) keep(MIB, tasks[i].handle);
        give_all(tasks[i].handle);
        host_stream_sync(tasks[i].handle);
    }
    assert_in_range(reserved(), 900 * MIB, 990 * MIB);
    for (size_t i = 0; i < COUNT_OF(tasks); i++) task_end(tasks[i]);
    finish();
}

TEST(streams_that_keep_coming_back_keep_their_chunks) {
    task tasks[48];
    void *before[COUNT_OF(tasks)];
    mr = source_cache(0);
    for (size_t i = 0; i < COUNT_OF(tasks); i++) tasks[i] = task_begin(true);
    for (int round = 0; round < 20; round++)
        for (size_t i = 0; i < COUNT_OF(tasks); i++) {
            void *ptr = allocate_on(mr, KIB, tasks[i].handle);
            if (round > 15) assert_ptr_equal(ptr, before[i]);
            assert_ok(cumr_deallocate(mr, before[i] = ptr));
        }
    assert_in_range(reserved(), COUNT_OF(tasks) * 2 * MIB, COUNT_OF(tasks) * 4 * MIB);
    for (size_t i = 0; i < COUNT_OF(tasks); i++) task_end(tasks[i]);
    finish();
}

TEST(the_results_of_graphs_share_memory) {
    static CUgraph graphs[300];
    bool stay_alive = VALUE_OF(state);
    CUstream stream = host_stream_create();
    mr = source_cache(0);
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        capture_begin(stream);
        keep(KIB, stream);
        graphs[i] = capture_end_with_graph();
        if (!stay_alive) graph_destroy(graphs[i]);
    }
    /* On a GPU a graph's end is noticed a moment later. */
    assert_in_range(reserved(), 1, (stay_alive || !gate_is_simulated() ? 64 : 4) * MIB);
    for (size_t i = 0; stay_alive && i < COUNT_OF(graphs); i++) graph_destroy(graphs[i]);
    give_all(NULL);
    assert_soon(!cumr_resource_trim(mr, 0) && !reserved());
    host_stream_destroy(stream);
    finish();
}

/* One cache serves them all in turn, so each size meets the empty chunks of those before. */
TEST(blocks_of_any_one_size_can_use_95_percent_of_the_limit) {
    size_t limit = VALUE_OF(state);
    mr = source_cache(limit);
    for (size_t size = 3 * MIB; size > limit / 8192; size -= size / 9) {
        size_t rounded = (size + 511) / 512 * 512;
        assert_in_range(fill_up(size), limit / 100 * 95 / rounded, limit / rounded);
        give_all(NULL);
        fill_up(MIB);
        give_all(NULL);
    }
    finish();
}

TEST(blocks_that_a_chunk_would_waste_reserve_little_more_than_they_need) {
    mr = source_cache(0);
    while (block_count < 1000) {
        keep(700 * KIB, NULL);
        queue_fill(blocks[block_count - 1], 700 * KIB, (unsigned char)block_count, NULL);
    }
    assert_in_range(reserved(), 684 * MIB, 752 * MIB);
    assert_int_equal(source_usage(mr).live_bytes, 700 * KIB * 1000);
    for (size_t i = 0; i < block_count; i += 37)
        assert_true(is_filled(blocks[i], 700 * KIB, (unsigned char)(i + 1), NULL));
    char *last = blocks[--block_count];
    assert_invalid(cumr_deallocate(mr, last + 512), "not out");
    assert_ok(cumr_deallocate(mr, last));
    assert_invalid(cumr_deallocate(mr, last), "double free");
    finish();
}

TEST(a_small_block_fits_wherever_a_large_one_would) {
    size_t limit = VALUE_OF(state);
    if (!limit) skip_unless_simulated();
    if (!limit) configure_simulator(10 * GIB, 0);
    mr = source_cache(limit);
    while (!cumr_allocate(mr, 3 * MIB / 2, NULL, &blocks[block_count])) block_count++;
    fill_up(MIB);
    fill_up(64 * KIB);
    assert_ok(cumr_deallocate(mr, blocks[1]));
    blocks[1] = NULL;
    for (size_t i = 0; i < 3 * MIB / 2 / (4 * KIB); i++) keep(4 * KIB, NULL);
    finish();
}

static size_t creations;

/* NOLINTNEXTLINE(readability-non-const-parameter): the driver's signature */
static CUresult count_creation(CUmemGenericAllocationHandle *handle, size_t size,
                               const CUmemAllocationProp *properties, unsigned long long flags) {
    (void)handle, (void)size, (void)properties, (void)flags;
    creations++;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

TEST(a_request_that_the_device_cannot_hold_creates_no_page) {
    skip_unless_simulated();
    void *ptr;
    mr = source_cache(0);
    keep(40 * GIB, NULL);
    __typeof__(cumr_driver.physical_create) create = cumr_driver.physical_create;
    cumr_driver.physical_create = count_creation;
    cumr_status status = cumr_allocate(mr, 60 * GIB, NULL, &ptr);
    cumr_driver.physical_create = create;
    assert_fails(status, CUMR_ERROR_OUT_OF_MEMORY, "the device has too little free");
    assert_int_equal(creations, 0);
    finish();
}

static void capture_one(size_t size, CUstream stream) {
    capture_begin(stream);
    use(size, stream, 1);
    assert_true(capture_end());
    assert_soon(!cumr_resource_trim(mr, 0) && !reserved());
}

TEST(a_capture_gets_what_a_short_warm_up_freed) {
    size_t size = VALUE_OF(state);
    CUstream stream = host_stream_create();
    mr = source_cache(size < 2 * MIB ? 2 * MIB : size);
    use(size, stream, 3);
    host_stream_sync(stream);
    capture_one(size, stream);
    host_stream_destroy(stream);
    finish();
}

TEST(an_announced_capture_gets_what_a_long_warm_up_freed) {
    size_t size = VALUE_OF(state);
    CUstream stream = host_stream_create();
    mr = source_cache(size < 2 * MIB ? 2 * MIB : size);
    use(size, stream, BUSY);
    cumr_capture_give_notice(0, stream);
    capture_one(size, stream);
    host_stream_destroy(stream);
    finish();
}

TEST(a_capture_that_runs_out_waits_for_its_warm_up) {
    size_t size = VALUE_OF(state);
    CUstream stream = host_stream_create();
    mr = source_cache(size < 2 * MIB ? 2 * MIB : size);
    void *ptr = allocate_on(mr, size, stream);
    late_read_begin(ptr, size, stream);
    assert_ok(cumr_deallocate(mr, ptr));
    capture_begin(stream);
    resume_soon();
    use(size, stream, 1);
    assert_true(has_waited_for_resume());
    assert_true(capture_end());
    late_read_end();
    assert_soon(!cumr_resource_trim(mr, 0) && !reserved());
    host_stream_destroy(stream);
    finish();
}

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

TEST(a_trim_does_not_wait_for_a_mark_that_a_capture_rules_out) {
    CUstream busy = host_stream_create(), capturing = host_stream_create();
    mr = source_cache(0);
    use(KIB, busy, BUSY);
    capture_begin(capturing);
    use(KIB, capturing, 1);
    double start = seconds(CLOCK_MONOTONIC);
    for (int i = 0; i < 20; i++) assert_ok(cumr_resource_trim(mr, 0));
    assert_true(seconds(CLOCK_MONOTONIC) - start < 1);
    assert_true(capture_end());
    assert_soon(!cumr_resource_trim(mr, 0) && !reserved());
    host_stream_destroy(busy);
    host_stream_destroy(capturing);
    finish();
}

TEST(growing_and_passing_streams_do_not_ruin_a_capture_that_the_cache_has_not_seen) {
    CUstream unseen = host_stream_create(), busy = host_stream_create();
    mr = source_cache(0);
    capture_begin(unseen);
    use(100 * MIB, busy, BUSY);
    use(KIB, busy, BUSY);
    for (int i = 0; i < 600; i++) {
        CUstream passing = host_stream_create();
        keep(KIB, passing);
        void *ptr = allocate_on(mr, 8 * MIB, passing);
        if (i < 10) assert_ok(cumr_record_stream(mr, ptr, busy));
        assert_ok(cumr_deallocate(mr, ptr));
        host_stream_destroy(passing);
    }
    assert_true(capture_end());
    host_stream_destroy(unseen);
    host_stream_destroy(busy);
    finish();
}

TEST(busy_streams_that_pass_do_not_pile_up) {
    mr = source_cache(0);
    for (int i = 0; i < 400; i++) {
        task next = task_begin(false);
        use(KIB, next.handle, BUSY);
        task_end(next);
    }
    assert_in_range(reserved(), 1, 400 * MIB);
    finish();
}

static double time_to_add(size_t count, bool are_graphs) {
    static CUgraph graphs[MOST_BLOCKS];
    static CUstream streams[MOST_BLOCKS];
    CUstream stream = host_stream_create();
    mr = source_cache(0);
    for (size_t i = 0; i < count && !are_graphs; i++) streams[i] = host_stream_create();
    double start = seconds(CLOCK_THREAD_CPUTIME_ID);
    for (size_t i = 0; i < count; i++) {
        CUstream on = are_graphs ? stream : streams[i];
        if (are_graphs) capture_begin(on);
        keep(KIB, on);
        void *ptr = allocate_on(mr, 2 * KIB, on);
        if (are_graphs) graphs[i] = capture_end_with_graph();
        assert_ok(cumr_deallocate_on(mr, ptr, on));
    }
    double taken = seconds(CLOCK_THREAD_CPUTIME_ID) - start;
    for (size_t i = 0; i < count; i++)
        if (are_graphs) graph_destroy(graphs[i]);
        else host_stream_destroy(streams[i]);
    host_stream_destroy(stream);
    finish();
    return taken;
}

TEST(a_call_costs_the_same_among_many) {
    skip_unless_simulated();
    double few = time_to_add(1000, VALUE_OF(state));
    assert_true(time_to_add(16000, VALUE_OF(state)) < 16 * 5 * few);
}

#define STREAMS(test) FIXTURE_WITH(test, "the host's", 0), FIXTURE_WITH(test, "cumr's", OWN)
#define SIZES(test) FIXTURE_WITH(test, "small", MIB), FIXTURE_WITH(test, "large", 64 * MIB)

int main(void) {
    const struct CMUnitTest tests[] = {
        STREAMS(the_results_of_tasks_on_streams_of_their_own_share_chunks),
        FIXTURE(a_pointer_whose_chunk_has_changed_hands_is_still_released_on_its_own_stream),
        STREAMS(idle_streams_chunks_are_reused_before_the_cache_grows),
        FIXTURE(streams_that_keep_coming_back_keep_their_chunks),
        FIXTURE_WITH(the_results_of_graphs_share_memory, "gone", false),
        FIXTURE_WITH(the_results_of_graphs_share_memory, "alive", true),
        FIXTURE_WITH(blocks_of_any_one_size_can_use_95_percent_of_the_limit, "16 MiB", 16 * MIB),
        FIXTURE_WITH(blocks_of_any_one_size_can_use_95_percent_of_the_limit, "256 MiB", 256 * MIB),
        FIXTURE(blocks_that_a_chunk_would_waste_reserve_little_more_than_they_need),
        FIXTURE_WITH(a_small_block_fits_wherever_a_large_one_would, "a limit", 64 * MIB),
        FIXTURE_WITH(a_small_block_fits_wherever_a_large_one_would, "a full device", 0),
        FIXTURE(a_request_that_the_device_cannot_hold_creates_no_page),
        SIZES(a_capture_gets_what_a_short_warm_up_freed),
        SIZES(an_announced_capture_gets_what_a_long_warm_up_freed),
        SIZES(a_capture_that_runs_out_waits_for_its_warm_up),
        FIXTURE(a_trim_does_not_wait_for_a_mark_that_a_capture_rules_out),
        FIXTURE(growing_and_passing_streams_do_not_ruin_a_capture_that_the_cache_has_not_seen),
        FIXTURE(busy_streams_that_pass_do_not_pile_up),
        FIXTURE_WITH(a_call_costs_the_same_among_many, "streams", false),
        FIXTURE_WITH(a_call_costs_the_same_among_many, "graphs", true),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What the cache does at the bound that a Quota's total gives it. */
#include "c/adaptors.h"

#define TOTAL (128 * MIB)

static cumr_resource *mr;
static CUstream stream, other;

static int setup(void **state) {
    stream = host_stream_create();
    other = host_stream_create();
    mr = stack_on("Q", source_cache(0));
    assert_ok(cumr_quota_set_limit(mr, NULL, TOTAL));
    return script_setup(state);
}

static int teardown(void **state) {
    assert_ok(cumr_device_sync(0));
    cumr_resource_release(mr);
    poll_until_live(CUMR_LIVE_RESERVATIONS, 0);
    int outcome = script_teardown(state);
    host_stream_destroy(stream);
    host_stream_destroy(other);
    return outcome;
}

static void leave_pending(size_t size, CUstream user) {
    void *ptr = allocate_on(mr, size, stream);
    assert_ok(cumr_record_stream(mr, ptr, user));
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(it_grows_rather_than_ruin_a_capture_that_it_does_not_know_of) {
    CUstream unknown = host_stream_create();
    leave_pending(100 * MIB, other);
    capture_begin(unknown);
    assert_ok(cumr_deallocate(mr, allocate_on(mr, 100 * MIB, stream)));
    assert_true(capture_end());
    host_stream_destroy(unknown);
}

TEST(it_grows_rather_than_make_the_host_wait) {
    void *most = allocate_on(mr, TOTAL - 8 * MIB, stream);
    cumr_stream *own;
    assert_ok(cumr_stream_create(0, &own));
    hold(cumr_stream_handle(own));
    for (int i = 0; i < 32; i++) leave_pending(MIB, cumr_stream_handle(own));
    assert_true(resume());
    assert_ok(cumr_deallocate(mr, most));
    cumr_stream_release(own);
}

TEST(it_does_not_grow_past_twice_the_total) {
    for (int i = 0; i < 8; i++) {
        CUstream user = host_stream_create();
        leave_pending(100 * MIB, user);
        host_stream_destroy(user);
        assert_in_range(source_usage(mr).reserved_bytes, 100 * MIB, 2 * TOTAL);
    }
}

TEST(on_a_full_device_it_still_does_all_that_it_can) {
    skip_unless_simulated();
    size_t free_bytes, total_bytes;
    cumr_resource *filler = source_create(SOURCE_VMM);
    assert_ok(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    void *fill = allocate(filler, free_bytes - TOTAL);
    for (int i = 0; i < 400; i++) leave_pending(i < 4 ? 100 * MIB : MIB, other);
    assert_ok(cumr_deallocate(filler, fill));
    cumr_resource_release(filler);
}

TEST(tiny_graphs_near_the_total_do_not_take_a_superblock_each) {
    enum { BLOCKS = 1980, GRAPHS = 60 };
    static void *ptrs[BLOCKS];
    CUgraph graphs[GRAPHS];
    for (int i = 0; i < BLOCKS; i++) ptrs[i] = allocate_on(mr, 64 * KIB, stream);
    for (size_t i = 0; i < GRAPHS; i++) {
        assert_ok(cumr_deallocate(mr, ptrs[i * 32]));
        capture_begin(other);
        assert_ok(cumr_deallocate(mr, allocate_on(mr, 1000, other)));
        graphs[i] = capture_end_with_graph();
        ptrs[i * 32] = allocate_on(mr, 64 * KIB, stream);
    }
    assert_in_range(source_usage(mr).reserved_bytes, 0, TOTAL + 16 * MIB);
    for (int i = 0; i < GRAPHS; i++) graph_destroy(graphs[i]);
    for (int i = 0; i < BLOCKS; i++) assert_ok(cumr_deallocate(mr, ptrs[i]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE(it_grows_rather_than_ruin_a_capture_that_it_does_not_know_of),
        FIXTURE(it_grows_rather_than_make_the_host_wait),
        FIXTURE(it_does_not_grow_past_twice_the_total),
        FIXTURE(on_a_full_device_it_still_does_all_that_it_can),
        FIXTURE(tiny_graphs_near_the_total_do_not_take_a_superblock_each),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

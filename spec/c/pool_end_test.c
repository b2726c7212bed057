/* A pool outlives its frees, since the driver can crash otherwise. */
#include "c/check.h"
#include "core/stream/stream.h"

static cumr_resource *mr;
static CUstream stream;
static void *ptr;

static int setup(void **state) {
    int outcome = check_setup(state);
    mr = source_create(SOURCE_POOL);
    stream = host_stream_create();
    return outcome || cumr_allocate(mr, KIB, stream, &ptr) != CUMR_OK;
}

static int teardown(void **state) {
    int outcome = check_teardown(state);
    host_stream_destroy(stream);
    return outcome;
}

TEST(the_end_waits_for_a_pending_free) {
    hold(stream);
    assert_ok(cumr_deallocate(mr, ptr));
    resume_soon();
    cumr_resource_release(mr);
    assert_true(has_waited_for_resume());
    assert_live(CUMR_LIVE_POOLS, 0);
}

TEST(the_end_waits_for_a_free_whose_stream_is_gone) {
    CUstream gone = stream;
    stream = host_stream_create();
    hold(stream);
    host_stream_wait(gone, stream);
    assert_ok(cumr_deallocate(mr, ptr));
    host_stream_destroy(gone);
    resume_soon();
    cumr_resource_release(mr);
    assert_true(has_waited_for_resume());
}

TEST(after_the_frees_were_waited_for_the_end_ruins_no_unknown_capture) {
    assert_ok(cumr_deallocate(mr, ptr));
    host_stream_sync(stream);
    capture_begin(stream);
    cumr_resource_release(mr);
    assert_live(CUMR_LIVE_POOLS, 0);
    assert_true(capture_end());
}

TEST(frees_on_cumrs_streams_and_the_default_one_are_waited_for_beside_an_unknown_capture) {
    cumr_stream *own;
    void *other;
    assert_ok(cumr_stream_create(0, &own));
    assert_ok(cumr_allocate(mr, KIB, NULL, &other));
    assert_ok(cumr_deallocate(mr, other));
    host_stream_sync(stream);
    hold(cumr_stream_handle(own));
    assert_ok(cumr_deallocate_on(mr, ptr, cumr_stream_handle(own)));
    capture_begin(stream);
    resume_soon();
    cumr_resource_release(mr);
    assert_true(has_waited_for_resume());
    assert_true(capture_end());
    cumr_stream_release(own);
}

TEST(an_end_that_has_to_wait_is_put_off_by_a_capture) {
    cumr_stream *own;
    cumr_graph *graph;
    assert_ok(cumr_stream_create(0, &own));
    assert_ok(cumr_stream_begin_capture(own, &graph));
    hold(stream);
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
    cumr_poll();
    assert_live(CUMR_LIVE_POOLS, 1);
    assert_true(resume());
    assert_ok(cumr_graph_end_capture(graph));
    assert_live(CUMR_LIVE_POOLS, 0);
    cumr_graph_release(graph);
    cumr_stream_release(own);
}

TEST(the_end_waits_for_a_free_on_another_devices_stream) {
    if (!gate_is_simulated()) {
        assert_ok(cumr_deallocate(mr, ptr));
        cumr_resource_release(mr);
        skip();
    }
    CUcontext popped;
    cumr_stream *own;
    CUstream other;
    configure_simulator(0, 2);
    assert_ok(cumr_stream_create(1, &own));
    assert_driver(cumr_driver.context_push(own->context->handle));
    assert_driver(cumr_driver.stream_create(&other, CU_STREAM_NON_BLOCKING));
    assert_driver(cumr_driver.context_pop(&popped));
    assert_ok(cumr_sim_hold(1, other));
    assert_ok(cumr_deallocate_on(mr, ptr, other));
    size_t stalls = cumr_sim_stalls();
    cumr_resource_release(mr);
    assert_int_equal(cumr_sim_stalls(), stalls + 1);
    host_stream_destroy(other);
    cumr_stream_release(own);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE(the_end_waits_for_a_pending_free),
        FIXTURE(the_end_waits_for_a_free_whose_stream_is_gone),
        FIXTURE(after_the_frees_were_waited_for_the_end_ruins_no_unknown_capture),
        FIXTURE(
            frees_on_cumrs_streams_and_the_default_one_are_waited_for_beside_an_unknown_capture),
        FIXTURE(the_end_waits_for_a_free_on_another_devices_stream),
        FIXTURE(an_end_that_has_to_wait_is_put_off_by_a_capture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

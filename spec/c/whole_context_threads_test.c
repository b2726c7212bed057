/* Calls on the whole context: beside captures that begin, and on a driver before CUDA 12.5. */
#include "c/check.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

enum { CAPTURES = 1500, MOST_SECONDS = 3 };

static cumr_resource *mr;
static cumr_stream *captured;
static atomic_bool is_over;
static atomic_int failures;

static void use_once(CUstream stream) {
    void *ptr;
    failures +=
        cumr_allocate(mr, 4 * MIB, stream, &ptr) != CUMR_OK || cumr_deallocate(mr, ptr) != CUMR_OK;
}

static void *trim_and_wait(void *unused) {
    while (!is_over) {
        use_once(CU_STREAM_PER_THREAD);
        failures += cumr_resource_trim(mr, 0) != CUMR_OK;
        cumr_status status = cumr_device_sync(0);
        failures += status != CUMR_OK && status != CUMR_ERROR_INVALID_ARGUMENT;
    }
    return unused;
}

TEST(no_other_thread_ruins_a_capture_that_cumr_begins) {
    pthread_t thread;
    int ruined = 0;
    mr = source_create(SOURCE_OF(state));
    assert_ok(cumr_stream_create(0, &captured));
    is_over = false;
    assert_int_equal(pthread_create(&thread, NULL, trim_and_wait, NULL), 0);
    time_t deadline = time(NULL) + MOST_SECONDS;
    for (int i = 0; i < CAPTURES && time(NULL) < deadline; i++) {
        cumr_graph *graph;
        use_once(cumr_stream_handle(captured));
        ruined += cumr_stream_begin_capture(captured, &graph) != CUMR_OK;
        usleep(10);
        ruined += cumr_graph_end_capture(graph) != CUMR_OK;
        cumr_graph_release(graph);
    }
    is_over = true;
    pthread_join(thread, NULL);
    cumr_resource_release(mr);
    cumr_stream_release(captured);
    cumr_poll();
    assert_int_equal(ruined, 0);
    assert_int_equal(failures, 0);
}

static __typeof__(cumr_driver.context_record_event) record_event;

static int setup(void **state) {
    assert_ok(cumr_backend_load());
    record_event = cumr_driver.context_record_event;
    cumr_driver.context_record_event = NULL;
    return check_setup(state);
}

static int teardown(void **state) {
    cumr_driver.context_record_event = record_event;
    return check_teardown(state);
}

TEST(an_old_driver_waits_on_the_host_for_a_stream_that_is_gone) {
    void *ptr;
    mr = source_create(SOURCE_OF(state));
    CUstream stream = host_stream_create();
    assert_ok(cumr_allocate(mr, 4 * MIB, NULL, &ptr));
    assert_ok(cumr_record_stream(mr, ptr, stream));
    late_read_begin(ptr, 4 * MIB, stream);
    host_stream_destroy(stream);
    resume_soon();
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
    assert_true(has_waited_for_resume());
    late_read_end();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKED_WITH(no_other_thread_ruins_a_capture_that_cumr_begins, "cache", SOURCE_CACHE),
        CHECKED_WITH(no_other_thread_ruins_a_capture_that_cumr_begins, "VMM", SOURCE_VMM),
        FIXTURE_WITH_EACH_SOURCE(an_old_driver_waits_on_the_host_for_a_stream_that_is_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Each scene is played with its first driver call in cumr failing, then its second, and so on. A
 * call may fail, but nothing is corrupted, and nothing leaks without a report. */
#include "c/script.h"

#include <stdio.h>

static size_t failing_call, calls_left; /* the second is 0 once the call has failed */
static size_t size;
static cumr_resource *mr;
static CUstream a, b;

/* Counts the calls that the failure was still ahead by, so that the test's own do not fail. */
static cumr_status disarm(cumr_status status) {
    int count;
    size_t ahead = 1;
    while (ahead <= calls_left && cumr_driver.device_get_count(&count) == CUDA_SUCCESS) ahead++;
    bool has_failed_now = calls_left && ahead > calls_left;
    calls_left = ahead > calls_left ? 0 : ahead;
    if (status == CUMR_OK || (status == CUMR_ERROR_OUT_OF_MEMORY && !calls_left)) return status;
    assert_fails(status, CUMR_ERROR_DRIVER, "CUDA_ERROR_UNKNOWN");
    assert_true(has_failed_now);
    return status;
}

#define FAULTED(call) (cumr_sim_fail_call(calls_left), disarm(call))

static void *take(size_t bytes, CUstream stream) {
    void *ptr;
    if (FAULTED(cumr_allocate(mr, bytes, stream, &ptr)) != CUMR_OK) assert_null(ptr);
    else queue_fill(ptr, bytes, 'n', stream);
    return ptr;
}

static void give(void *ptr, CUstream stream) {
    FAULTED(cumr_deallocate_on(mr, ptr, stream));
}

static void *take_with_read_pending(CUstream stream) {
    void *ptr = allocate_on(mr, size, a);
    late_read_begin(ptr, size, stream);
    return ptr;
}

static void grow_and_trim(void) {
    void *first = take(size, NULL), *second = take(2 * size, CU_STREAM_PER_THREAD);
    give(first, NULL);
    give(second, CU_STREAM_PER_THREAD);
    FAULTED(cumr_resource_trim(mr, 0));
}

static void pass_between_streams(void) {
    void *wall = allocate_on(mr, 4 * MIB, b);
    give(take_with_read_pending(a), a);
    give(take(size, b), b);
    give(take(size, NULL), NULL);
    late_read_end();
    give(wall, b);
}

static void move_pages(void) {
    void *hole = take_with_read_pending(a), *wall = allocate_on(mr, 2 * MIB, a);
    give(hole, a);
    give(take(6 * MIB, b), b);
    late_read_end();
    give(wall, a);
}

static void record_a_stream(void) {
    void *ptr = take_with_read_pending(b);
    bool is_recorded = FAULTED(cumr_record_stream(mr, ptr, b)) == CUMR_OK;
    give(ptr, is_recorded ? a : b);
    give(take(size, a), a);
    give(take(8 * MIB, a), a);
    resume(); /* running out may have waited for a small block */
    late_read_end();
}

static void capture(void) {
    void *older = allocate_on(mr, size, a);
    capture_begin(a);
    give(take(size, a), a);
    give(older, a);
    assert_true(capture_end());
    give(take(size, a), a);
}

static void end_with_work_pending(void) {
    assert_ok(cumr_deallocate(mr, take_with_read_pending(a)));
    FAULTED((cumr_resource_release(mr), CUMR_OK));
    mr = NULL;
    cumr_poll();
    resume();
    late_read_end();
}

static void create(void) {
    cumr_resource *made;
    if (FAULTED(cumr_caching_memory_resource_create(0, NULL, &made)) != CUMR_OK) assert_null(made);
    cumr_resource_release(made);
}

static void assert_clean(size_t violations_before) {
    CUcontext current;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    assert_driver(cumr_driver.context_get_current(&current));
    assert_driver(cumr_driver.exchange_capture_mode(&mode));
    assert_null(current);
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    assert_int_equal(cumr_sim_violations(), violations_before);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    size_t leaks = take_leaks(CUMR_LIVE_RESERVATIONS) + take_leaks(CUMR_LIVE_PHYSICAL_ALLOCATIONS);
    if (leaks || report_count()) assert_reported("CUDA_ERROR_UNKNOWN");
}

typedef struct {
    void (*play)(void);
    size_t size;
} scene;

TEST(a_failed_driver_call_corrupts_nothing_and_leaks_nothing_silently) {
    skip_unless_simulated();
    const scene *self = *state;
    size = self->size;
    do {
        size_t violations = cumr_sim_violations();
        calls_left = ++failing_call;
        a = host_stream_create();
        b = host_stream_create();
        mr = source_cache(8 * MIB);
        self->play();
        if (mr) assert_true(source_usage(mr).reserved_bytes <= 8 * MIB);
        cumr_resource_release(mr);
        cumr_poll();
        host_stream_destroy(a);
        host_stream_destroy(b);
        assert_clean(violations);
    } while (!calls_left);
    assert_true(failing_call > 2);
    failing_call = 0;
}

static int teardown(void **state) {
    if (failing_call) printf("# with driver call %zu failing\n", failing_call);
    failing_call = 0;
    return check_teardown(state);
}

#define WITH_SCENE(test, label, play, bytes)                                                       \
    {                                                                                              \
#test " (" #play label ")", test, check_setup, teardown, &(scene) {                        \
            play, bytes                                                                            \
        }                                                                                          \
    }
#define SCENE(...)                                                                                 \
    WITH_SCENE(a_failed_driver_call_corrupts_nothing_and_leaks_nothing_silently, __VA_ARGS__)
#define BOTH(play) SCENE(", small", play, 4 * KIB), SCENE(", large", play, 2 * MIB)

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENE("", create, 0),  BOTH(grow_and_trim), BOTH(pass_between_streams),  BOTH(move_pages),
        BOTH(record_a_stream), BOTH(capture),       BOTH(end_with_work_pending),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

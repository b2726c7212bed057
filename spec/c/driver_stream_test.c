/* Streams, events and the work on them, the same on the driver and on the simulator. */
#include "c/check.h"

#include <pthread.h>

static unsigned long long id_of(CUstream stream) {
    unsigned long long id;
    assert_driver(cumr_driver.stream_get_id(stream, &id));
    return id;
}

static bool event_on_is_reached(CUstream stream) {
    assert_driver(cumr_driver.event_record(raw.event, stream));
    CUresult result = cumr_driver.event_query(raw.event);
    if (result != CUDA_ERROR_NOT_READY) assert_driver(result);
    return result == CUDA_SUCCESS;
}

/* Leaves a fill with 7 pending on stream, behind the held raw.stream. */
static void stall(CUstream stream) {
    hold(raw.stream);
    host_stream_wait(stream, raw.stream);
    assert_driver(cumr_driver.fill_8(raw.block, 7, RAW_BLOCK_SIZE, stream));
}

TEST(each_stream_keeps_an_id_of_its_own) {
    assert_int_equal(id_of(raw.stream), id_of(raw.stream));
    assert_int_not_equal(id_of(raw.stream), id_of(raw.other));
}

TEST(a_created_streams_id_is_not_zero_and_is_below_2_to_the_48) {
    assert_in_range(id_of(raw.stream), 1, (1ULL << 48) - 1);
}

TEST(a_created_streams_handle_has_its_low_bits_clear) {
    assert_int_equal(((uintptr_t)raw.stream | (uintptr_t)raw.other) & 3, 0);
}

TEST(a_stream_knows_its_context) {
    CUcontext context;
    assert_driver(cumr_driver.stream_get_context(raw.stream, &context));
    assert_ptr_equal(context, raw.context);
}

TEST(a_held_stream_is_busy_and_another_is_not) {
    hold(raw.stream);
    assert_false(stream_is_idle(raw.stream));
    assert_true(stream_is_idle(raw.other));
    assert_true(resume());
    host_stream_sync(raw.stream);
    assert_true(stream_is_idle(raw.stream));
}

TEST(a_stream_sync_waits) {
    hold(raw.stream);
    resume_soon();
    assert_driver(cumr_driver.stream_synchronize(raw.stream));
    assert_true(has_waited_for_resume());
}

TEST(an_event_that_was_never_recorded_is_reached) {
    assert_driver(cumr_driver.event_query(raw.event));
}

TEST(an_event_sync_waits_for_the_work_before_the_record) {
    hold(raw.stream);
    assert_false(event_on_is_reached(raw.stream));
    resume_soon();
    assert_driver(cumr_driver.event_synchronize(raw.event));
    assert_true(has_waited_for_resume());
    assert_driver(cumr_driver.event_query(raw.event));
}

TEST(an_event_does_not_cover_later_work) {
    assert_driver(cumr_driver.event_record(raw.event, raw.stream));
    hold(raw.stream);
    assert_driver(cumr_driver.event_synchronize(raw.event));
    assert_true(resume());
}

TEST(a_wait_alone_makes_a_stream_busy_and_outlasts_its_event) {
    hold(raw.stream);
    host_stream_wait(raw.other, raw.stream);
    assert_false(stream_is_idle(raw.other));
    assert_true(resume());
}

TEST(a_wait_alone_makes_a_stream_sync_wait) {
    hold(raw.stream);
    host_stream_wait(raw.other, raw.stream);
    resume_soon();
    host_stream_sync(raw.other);
    assert_true(has_waited_for_resume());
}

TEST(a_wait_is_not_undone_by_recording_its_event_again) {
    hold(raw.stream);
    assert_driver(cumr_driver.event_record(raw.event, raw.stream));
    assert_driver(cumr_driver.stream_wait_event(raw.other, raw.event, 0));
    assert_driver(cumr_driver.event_record(raw.event, CU_STREAM_LEGACY));
    assert_false(stream_is_idle(raw.other));
    assert_true(resume());
}

TEST(creating_and_destroying_a_stream_does_not_wait_for_a_held_one) {
    hold(raw.stream);
    host_stream_destroy(host_stream_create());
    assert_true(resume());
}

/* Replaces raw.other, which is destroyed with work pending. */
static void replace_busy_stream(void) {
    stall(raw.other);
    host_stream_destroy(raw.other);
    raw.other = host_stream_create();
}

TEST(a_destroyed_streams_work_still_runs) {
    replace_busy_stream();
    assert_true(resume());
    assert_driver(cumr_driver.context_synchronize());
    assert_int_equal(raw_read(raw.block), 7);
}

/* The driver's handles come from malloc, so not every successor gets the old one. */
TEST(a_destroyed_streams_handle_comes_back) {
    CUstream seen[64];
    bool came_back = false;
    for (size_t i = 0; i < COUNT_OF(seen) && !came_back; i++) {
        seen[i] = host_stream_create();
        host_stream_destroy(seen[i]);
        for (size_t earlier = 0; earlier < i; earlier++) came_back |= seen[earlier] == seen[i];
    }
    assert_true(came_back);
}

TEST(a_destroyed_streams_successor_has_a_new_id) {
    unsigned long long id = id_of(raw.other);
    replace_busy_stream();
    assert_int_not_equal(id_of(raw.other), id);
}

TEST(a_destroyed_streams_successor_is_idle) {
    replace_busy_stream();
    assert_true(stream_is_idle(raw.other));
}

TEST(a_context_event_covers_a_destroyed_streams_work) {
    replace_busy_stream();
    assert_driver(cumr_driver.context_record_event(raw.context, raw.event));
    assert_driver_gives(cumr_driver.event_query(raw.event), CUDA_ERROR_NOT_READY);
    assert_true(resume());
    assert_driver(cumr_driver.event_synchronize(raw.event));
    assert_int_equal(raw_read(raw.block), 7);
}

TEST(the_legacy_stream_waits_for_a_blocking_stream) {
    CUstream blocking = host_stream_create_with(CU_STREAM_DEFAULT);
    stall(blocking);
    assert_false(event_on_is_reached(CU_STREAM_LEGACY));
    host_stream_destroy(blocking);
}

TEST(a_blocking_stream_waits_for_the_legacy_stream) {
    CUstream blocking = host_stream_create_with(CU_STREAM_DEFAULT);
    stall(CU_STREAM_LEGACY);
    assert_false(event_on_is_reached(blocking));
    host_stream_destroy(blocking);
}

TEST(the_legacy_stream_does_not_wait_for_a_non_blocking_stream) {
    hold(raw.stream);
    host_stream_sync(CU_STREAM_LEGACY);
    assert_true(resume());
}

/* A thread that leaves work pending on its per-thread stream, and lives on or exits. */
static struct {
    pthread_t thread;
    pthread_barrier_t meeting;
    CUresult result;
} worker;

static void *work_on_own_stream(void *unused) {
    worker.result = cumr_driver.context_push(raw.context);
    if (!worker.result)
        worker.result = cumr_driver.stream_wait_event(CU_STREAM_PER_THREAD, raw.event, 0);
    if (!worker.result)
        worker.result = cumr_driver.fill_8(raw.block, 7, RAW_BLOCK_SIZE, CU_STREAM_PER_THREAD);
    pthread_barrier_wait(&worker.meeting);
    pthread_barrier_wait(&worker.meeting);
    return unused;
}

static void end_worker(void) {
    pthread_barrier_wait(&worker.meeting);
    pthread_join(worker.thread, NULL);
    pthread_barrier_destroy(&worker.meeting);
    assert_driver(worker.result);
}

static void start_worker(bool exits) {
    hold(raw.stream);
    assert_driver(cumr_driver.event_record(raw.event, raw.stream));
    pthread_barrier_init(&worker.meeting, NULL, 2);
    assert_int_equal(pthread_create(&worker.thread, NULL, work_on_own_stream, NULL), 0);
    pthread_barrier_wait(&worker.meeting);
    if (exits) end_worker();
}

TEST(the_legacy_stream_waits_for_another_threads_stream) {
    bool exits = *state;
    start_worker(exits);
    bool is_reached = event_on_is_reached(CU_STREAM_LEGACY);
    bool stayed_held = resume();
    if (!exits) end_worker();
    assert_true(stayed_held);
    assert_false(is_reached);
}

TEST(a_legacy_stream_sync_waits_for_another_threads_stream) {
    bool exits = *state;
    start_worker(exits);
    resume_soon();
    host_stream_sync(CU_STREAM_LEGACY);
    bool has_waited = has_waited_for_resume();
    if (!exits) end_worker();
    assert_true(has_waited);
}

TEST(fills_of_each_width_and_copies_move_the_right_bytes) {
    const unsigned char expected[12] = {1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 9};
    unsigned char bytes[12];
    assert_driver(cumr_driver.fill_8(raw.block, 1, 2, raw.stream));
    assert_driver(cumr_driver.fill_16(raw.block + 2, 0x0302, 1, raw.stream));
    assert_driver(cumr_driver.fill_32(raw.block + 4, 0x07060504, 1, raw.stream));
    assert_driver(cumr_driver.copy_to_device(raw.block + 8, expected + 8, 2, raw.stream));
    assert_driver(cumr_driver.copy_on_device(raw.block + 10, raw.block + 8, 2, raw.stream));
    assert_driver(cumr_driver.copy_to_host(bytes, raw.block, sizeof bytes, raw.stream));
    host_stream_sync(raw.stream);
    assert_memory_equal(bytes, expected, sizeof bytes);
}

TEST(a_fill_must_be_aligned_to_its_width) {
    assert_driver_gives(cumr_driver.fill_32(raw.block + 2, 0, 1, raw.stream),
                        CUDA_ERROR_INVALID_VALUE);
}

TEST(a_copy_to_pageable_memory_waits_for_its_stream) {
    static unsigned char byte;
    hold(raw.stream);
    resume_soon();
    assert_driver(cumr_driver.copy_to_host(&byte, raw.block, 1, raw.stream));
    assert_true(has_waited_for_resume());
}

TEST(a_copy_from_pageable_memory_has_read_it_when_it_returns) {
    static unsigned char byte;
    byte = 7;
    hold(raw.stream);
    resume_soon();
    assert_driver(cumr_driver.copy_to_device(raw.block, &byte, 1, raw.stream));
    byte = 8;
    assert_int_equal(raw_read(raw.block), 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RAW(each_stream_keeps_an_id_of_its_own),
        RAW(a_created_streams_id_is_not_zero_and_is_below_2_to_the_48),
        RAW(a_created_streams_handle_has_its_low_bits_clear),
        RAW(a_stream_knows_its_context),
        RAW(a_held_stream_is_busy_and_another_is_not),
        RAW(a_stream_sync_waits),
        RAW(an_event_that_was_never_recorded_is_reached),
        RAW(an_event_sync_waits_for_the_work_before_the_record),
        RAW(an_event_does_not_cover_later_work),
        RAW(a_wait_alone_makes_a_stream_busy_and_outlasts_its_event),
        RAW(a_wait_alone_makes_a_stream_sync_wait),
        RAW(a_wait_is_not_undone_by_recording_its_event_again),
        RAW(creating_and_destroying_a_stream_does_not_wait_for_a_held_one),
        RAW(a_destroyed_streams_work_still_runs),
        RAW(a_destroyed_streams_handle_comes_back),
        RAW(a_destroyed_streams_successor_has_a_new_id),
        RAW(a_destroyed_streams_successor_is_idle),
        RAW(a_context_event_covers_a_destroyed_streams_work),
        RAW(the_legacy_stream_waits_for_a_blocking_stream),
        RAW(a_blocking_stream_waits_for_the_legacy_stream),
        RAW(the_legacy_stream_does_not_wait_for_a_non_blocking_stream),
        RAW(fills_of_each_width_and_copies_move_the_right_bytes),
        RAW(a_fill_must_be_aligned_to_its_width),
        RAW(a_copy_to_pageable_memory_waits_for_its_stream),
        RAW(a_copy_from_pageable_memory_has_read_it_when_it_returns),
        RAW_WITH(the_legacy_stream_waits_for_another_threads_stream, "alive", false),
        RAW_WITH(the_legacy_stream_waits_for_another_threads_stream, "exited", true),
        RAW_WITH(a_legacy_stream_sync_waits_for_another_threads_stream, "alive", false),
        RAW_WITH(a_legacy_stream_sync_waits_for_another_threads_stream, "exited", true),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

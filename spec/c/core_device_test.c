/* Back ends, devices, streams, and the simulator's controls. */
#include "c/check.h"

#include <string.h>

static cumr_stream *new_stream(int device) {
    cumr_stream *stream;
    assert_ok(cumr_stream_create(device, &stream));
    return stream;
}

static cumr_status configure(int devices, size_t memory) {
    return cumr_sim_configure(&(cumr_sim_options){sizeof(cumr_sim_options), memory, devices});
}

static int teardown(void **state) {
    if (gate_is_simulated()) configure(1, 80 * KIB * MIB);
    return check_teardown(state);
}

#define RESTORED(test) cmocka_unit_test_setup_teardown(test, check_setup, teardown)

TEST(a_loaded_back_end_cannot_be_changed) {
    const char *name;
    assert_ok(cumr_device_sync(0));
    assert_ok(cumr_backend_name(&name));
    assert_ok(cumr_backend_select(name));
    assert_ok(cumr_backend_select("auto"));
    assert_invalid(cumr_backend_select(strcmp(name, "sim") == 0 ? "cuda" : "sim"), "in use");
    assert_invalid(cumr_backend_select("metal"), "cuda, sim or auto");
}

TEST(a_device_has_a_lasting_name_and_memory) {
    const char *name, *again;
    size_t free_bytes, total_bytes;
    assert_ok(cumr_device_name(0, &name));
    assert_ok(cumr_device_name(0, &again));
    assert_true(*name && name == again);
    assert_ok(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    assert_in_range(free_bytes, 1, total_bytes);
}

TEST(a_missing_device_is_refused_and_outputs_are_cleared) {
    int missing[] = {0, -1, INT32_MAX, INT32_MIN};
    assert_ok(cumr_device_count(&missing[0]));
    for (size_t i = 0; i < COUNT_OF(missing); i++) {
        const char *name = "";
        size_t free_bytes = 1, total_bytes = 1;
        cumr_stream *stream = (void *)state;
        cumr_resource *pool = (void *)state, *mappings = pool;
        assert_invalid(cumr_device_name(missing[i], &name), "does not exist");
        assert_invalid(cumr_device_memory_info(missing[i], &free_bytes, &total_bytes), "not exist");
        assert_invalid(cumr_device_sync(missing[i]), "does not exist");
        assert_invalid(cumr_stream_create(missing[i], &stream), "does not exist");
        assert_invalid(cumr_device_memory_resource_create(missing[i], NULL, &pool), "not exist");
        assert_invalid(cumr_virtual_memory_resource_create(missing[i], NULL, &mappings),
                       "not exist");
        assert_false(name || free_bytes || total_bytes || stream || pool || mappings);
    }
}

TEST(a_null_argument_is_named) {
    size_t bytes;
    cumr_stream *stream = new_stream(0);
    assert_invalid(cumr_backend_select(NULL), "name is NULL");
    assert_invalid(cumr_backend_name(NULL), "name is NULL");
    assert_invalid(cumr_device_count(NULL), "count is NULL");
    assert_invalid(cumr_device_name(0, NULL), "name is NULL");
    assert_invalid(cumr_device_memory_info(0, NULL, &bytes), "free_bytes is NULL");
    assert_invalid(cumr_device_memory_info(0, &bytes, NULL), "total_bytes is NULL");
    assert_invalid(cumr_stream_create(0, NULL), "stream is NULL");
    assert_invalid(cumr_stream_sync(NULL), "stream is NULL");
    assert_invalid(cumr_stream_wait(NULL, stream), "stream is NULL");
    assert_invalid(cumr_stream_wait(stream, NULL), "other is NULL");
    assert_invalid(cumr_sim_configure(NULL), "options is NULL");
    cumr_stream_release(stream);
}

TEST(a_null_stream_has_no_properties) {
    cumr_stream_release(NULL);
    assert_null(cumr_stream_retain(NULL));
    assert_null(cumr_stream_handle(NULL));
    assert_int_equal(cumr_stream_id(NULL), 0);
    assert_int_equal(cumr_stream_device(NULL), CUMR_NO_DEVICE);
}

TEST(a_stream_lives_until_its_last_reference) {
    cumr_stream *stream = new_stream(0);
    assert_ptr_equal(cumr_stream_retain(stream), stream);
    cumr_stream_release(stream);
    assert_live(CUMR_LIVE_STREAMS, 1);
    assert_int_equal(cumr_stream_device(stream), 0);
    assert_ok(cumr_stream_sync(stream));
    cumr_stream_release(stream);
    assert_live(CUMR_LIVE_STREAMS, 0);
}

TEST(a_streams_id_is_never_reused) {
    uint64_t ids[8];
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        cumr_stream *stream = new_stream(0);
        ids[i] = cumr_stream_id(stream);
        cumr_stream_release(stream);
        for (size_t earlier = 0; earlier < i; earlier++) assert_int_not_equal(ids[i], ids[earlier]);
    }
}

TEST(the_default_stream_does_not_wait_for_a_created_one) {
    cumr_stream *stream = new_stream(0);
    hold(cumr_stream_handle(stream));
    host_stream_sync(NULL);
    assert_true(resume());
    cumr_stream_release(stream);
}

TEST(a_wait_does_not_block_and_a_sync_does) {
    cumr_stream *stream = new_stream(0), *other = new_stream(0);
    hold(cumr_stream_handle(other));
    assert_ok(cumr_stream_wait(stream, other));
    assert_ok(cumr_stream_wait(stream, stream));
    assert_false(stream_is_idle(cumr_stream_handle(stream)));
    resume_soon();
    assert_ok(cumr_stream_sync(stream));
    assert_true(has_waited_for_resume());
    cumr_stream_release(stream);
    cumr_stream_release(other);
}

TEST(a_device_sync_waits_for_a_hosts_stream) {
    CUstream stream = host_stream_create();
    hold(stream);
    resume_soon();
    assert_ok(cumr_device_sync(0));
    assert_true(has_waited_for_resume());
    host_stream_destroy(stream);
}

TEST(a_sync_during_a_capture_is_refused_and_does_not_ruin_it) {
    cumr_stream *stream = new_stream(0), *other = new_stream(0);
    capture_begin(cumr_stream_handle(stream));
    assert_invalid(cumr_stream_sync(stream), "capturing");
    assert_invalid(cumr_device_sync(0), "capturing");
    assert_ok(cumr_stream_sync(other));
    assert_true(capture_end());
    cumr_stream_release(stream);
    cumr_stream_release(other);
}

TEST(the_simulators_controls_refuse_a_gpu) {
    skip_unless_gpu();
    assert_fails(configure(2, 0), CUMR_ERROR_NOT_SUPPORTED, "CUMR_BACKEND=sim");
    assert_fails(cumr_sim_hold(0, NULL), CUMR_ERROR_NOT_SUPPORTED, "CUMR_BACKEND=sim");
    assert_fails(cumr_sim_resume(0, NULL), CUMR_ERROR_NOT_SUPPORTED, "CUMR_BACKEND=sim");
    assert_fails(cumr_sim_fail_call(1), CUMR_ERROR_NOT_SUPPORTED, "CUMR_BACKEND=sim");
    assert_int_equal(cumr_sim_stalls() + cumr_sim_violations(), 0);
}

TEST(a_simulator_option_left_at_zero_keeps_its_value) {
    skip_unless_simulated();
    int count;
    size_t free_bytes, total_bytes;
    assert_ok(configure(16, 0));
    assert_ok(configure(0, 64 * MIB));
    assert_ok(configure(0, 0));
    assert_ok(cumr_device_count(&count));
    assert_ok(cumr_device_memory_info(15, &free_bytes, &total_bytes));
    assert_int_equal(count, 16);
    assert_int_equal(total_bytes, 64 * MIB);
    assert_int_equal(free_bytes, 64 * MIB);
}

TEST(bad_simulator_controls_are_refused) {
    skip_unless_simulated();
    assert_invalid(configure(17, 0), "devices");
    assert_invalid(configure(-1, 0), "devices");
    assert_invalid(configure(1, SIZE_MAX), "memory");
    assert_invalid(cumr_sim_configure(&(cumr_sim_options){.devices = 2}), "struct_size");
    assert_invalid(cumr_sim_hold(1, NULL), "does not exist");
    assert_invalid(cumr_sim_resume(1, NULL), "does not exist");
}

TEST(a_wait_that_nobody_will_end_counts_as_a_stall) {
    skip_unless_simulated();
    size_t stalls = cumr_sim_stalls();
    assert_ok(cumr_sim_hold(0, NULL));
    assert_ok(cumr_sim_resume(0, NULL));
    assert_ok(cumr_device_sync(0));
    assert_int_equal(cumr_sim_stalls(), stalls);
    assert_ok(cumr_sim_hold(0, NULL));
    assert_ok(cumr_device_sync(0));
    assert_int_equal(cumr_sim_stalls(), stalls + 1);
}

TEST(the_nth_call_fails_once_unless_that_is_cancelled) {
    skip_unless_simulated();
    int count;
    assert_ok(cumr_sim_fail_call(2));
    assert_ok(cumr_device_count(&count));
    assert_fails(cumr_device_count(&count), CUMR_ERROR_DRIVER,
                 "cuDeviceGetCount failed with CUDA_ERROR_UNKNOWN");
    assert_int_equal(count, 0);
    assert_ok(cumr_device_count(&count));
    assert_ok(cumr_sim_fail_call(1));
    assert_ok(cumr_sim_fail_call(0));
    assert_ok(cumr_device_count(&count));
}

TEST(a_full_device_has_room_again_after_a_release) {
    skip_unless_simulated();
    void *ptr;
    assert_ok(configure(1, 64 * MIB));
    cumr_resource *mr = source_create(SOURCE_OF(state));
    cumr_buffer *most = source_buffer(mr, 48 * MIB, NULL);
    assert_fails(cumr_allocate(mr, 32 * MIB, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY,
                 "of 64.00 MiB free");
    assert_ok(cumr_buffer_release(most));
    assert_ok(cumr_buffer_release(source_buffer(mr, 64 * MIB, NULL)));
    cumr_resource_release(mr);
}

TEST(the_default_stream_is_the_resources_whichever_context_is_current) {
    skip_unless_simulated();
    cumr_resource *mr;
    CUcontext current;
    size_t stalls = cumr_sim_stalls();
    assert_ok(configure(2, 0));
    assert_ok(cumr_virtual_memory_resource_create(1, NULL, &mr));
    assert_int_equal(cumr_resource_device(mr), 1);
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL);
    assert_ok(cumr_sim_hold(1, NULL));
    CUcontext first = context_push();
    assert_ok(cumr_buffer_fill(buffer, "x", 1, NULL));
    assert_ok(cumr_buffer_release(buffer));
    assert_driver(cumr_driver.context_get_current(&current));
    context_pop();
    assert_ptr_equal(current, first);
    assert_int_equal(cumr_sim_stalls(), stalls + 1);
    cumr_resource_release(mr);
}

TEST(a_stream_can_wait_for_another_devices) {
    skip_unless_simulated();
    assert_ok(configure(2, 0));
    cumr_stream *first = new_stream(0), *second = new_stream(1);
    assert_int_equal(cumr_stream_device(second), 1);
    hold(cumr_stream_handle(first));
    assert_ok(cumr_stream_wait(second, first));
    assert_false(stream_is_idle(cumr_stream_handle(second)));
    assert_true(resume());
    cumr_stream_release(first);
    cumr_stream_release(second);
}

TEST(a_slice_released_on_another_devices_host_stream_is_waited_for) {
    skip_unless_simulated();
    cumr_resource *mr;
    cumr_buffer *slice;
    assert_ok(configure(2, 0));
    const cumr_virtual_memory_options shared = {
        .struct_size = sizeof shared, .peers = (int[]){0}, .peer_count = 1};
    assert_ok(cumr_virtual_memory_resource_create(1, &shared, &mr));
    CUstream stream = host_stream_create();
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL);
    assert_ok(cumr_buffer_slice(buffer, 0, KIB, &slice));
    hold(stream);
    assert_ok(cumr_buffer_fill(slice, "x", 1, stream));
    assert_ok(cumr_buffer_release_on(slice, stream));
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
    bool stayed_held = resume();
    host_stream_destroy(stream);
    assert_false(stayed_held);
}

#define RESTORED_WITH(test, label, value)                                                          \
    { #test " (" label ")", test, check_setup, teardown, (void *)(value) }

int main(void) {
    const struct CMUnitTest tests[] = {
        RESTORED(a_loaded_back_end_cannot_be_changed),
        RESTORED(a_device_has_a_lasting_name_and_memory),
        RESTORED(a_missing_device_is_refused_and_outputs_are_cleared),
        RESTORED(a_null_argument_is_named),
        RESTORED(a_null_stream_has_no_properties),
        RESTORED(a_stream_lives_until_its_last_reference),
        RESTORED(a_streams_id_is_never_reused),
        RESTORED(the_default_stream_does_not_wait_for_a_created_one),
        RESTORED(a_wait_does_not_block_and_a_sync_does),
        RESTORED(a_device_sync_waits_for_a_hosts_stream),
        RESTORED(a_sync_during_a_capture_is_refused_and_does_not_ruin_it),
        RESTORED(the_simulators_controls_refuse_a_gpu),
        RESTORED(a_simulator_option_left_at_zero_keeps_its_value),
        RESTORED(bad_simulator_controls_are_refused),
        RESTORED(a_wait_that_nobody_will_end_counts_as_a_stall),
        RESTORED(the_nth_call_fails_once_unless_that_is_cancelled),
        RESTORED(the_default_stream_is_the_resources_whichever_context_is_current),
        RESTORED(a_stream_can_wait_for_another_devices),
        RESTORED(a_slice_released_on_another_devices_host_stream_is_waited_for),
        EACH_SOURCE(RESTORED_WITH, a_full_device_has_room_again_after_a_release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

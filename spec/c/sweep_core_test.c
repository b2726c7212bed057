/* Sweeps of the functions for devices, streams, resources and buffers. */
#include "c/sweep_sources.h"
#include "core/base/reserve.h"

#include <pthread.h>
#include <string.h>

/* mr is the variant's source, or a pool. A scene that ends either sets it to NULL. */
static cumr_resource *mr;
static CUstream stream, other_stream, gate_stream;

static void before(void) {
    stream = host_stream_create();
    other_stream = host_stream_create();
    gate_stream = host_stream_create();
    mr = variant_source_create();
}

static void destroy_stream(void) {
    if (stream) host_stream_destroy(stream);
    stream = NULL;
}

static void end_resource(void) {
    if (mr) assert_serves(mr);
    cumr_resource_release(mr);
    mr = NULL;
}

static void after(void) {
    end_resource();
    cumr_poll();
    destroy_stream();
    host_stream_destroy(other_stream);
    host_stream_destroy(gate_stream);
}

static void leave_work_pending(cumr_buffer *buffer) {
    hold(gate_stream);
    host_stream_wait(stream, gate_stream);
    assert_ok(cumr_buffer_fill(buffer, "x", 1, stream));
}

/* An allocation here could wait for the pending work, and hide a release that does not. */
static void end_resource_with_work_pending(void) {
    cumr_resource_release(mr);
    mr = NULL;
    resume();
}

static void the_first_use_of_a_device_can_be_tried_again(void) {
    const int device = 1;
    const char *name;
    const cumr_sim_options options = {.struct_size = sizeof options, .devices = device + 1};
    assert_true(FAULTED(cumr_sim_configure(&options)) && FAULTED(cumr_backend_name(&name)));
    if (!FAULTED(cumr_device_name(device, &name))) assert_null(name);
    assert_ok(cumr_device_sync(device));
    assert_ok(cumr_device_name(device, &name));
    assert_contains(name, "simulator");
}

static void *set_first_error(void *is_kept) {
    FAULTED_VOID(cumr_set_error(CUMR_ERROR_REFUSED, "over by %d", 7));
    *(bool *)is_kept = strcmp(cumr_last_error(), "over by 7") == 0;
    return NULL;
}

/* A thread allocates the room for its errors at the first. */
static void a_threads_first_error_keeps_its_text(void) {
    pthread_t thread;
    bool is_kept = false;
    assert_int_equal(pthread_create(&thread, NULL, set_first_error, &is_kept), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_true(is_kept);
}

static void a_device_query_gives_figures_or_zeroes(void) {
    size_t free_bytes = 1, total_bytes = 1;
    int count = -1;
    bool is_answered = FAULTED(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    assert_int_equal(free_bytes && total_bytes, is_answered);
    is_answered = FAULTED(cumr_device_count(&count));
    assert_int_equal(count != 0, is_answered);
}

static void a_device_sync_waits_or_fails(void) {
    hold(stream);
    bool has_synced = FAULTED(cumr_device_sync(0));
    assert_int_equal(resume(), !has_synced);
}

static void creating_a_stream_is_all_or_nothing(void) {
    cumr_stream *made = (void *)&made;
    if (FAULTED(cumr_stream_create(0, &made))) assert_ok(cumr_stream_sync(made));
    else assert_null(made);
    cumr_stream_release(made);
}

static void a_stream_that_cannot_be_destroyed_is_reported_and_stays_counted(void) {
    cumr_stream *own;
    assert_ok(cumr_stream_create(0, &own));
    FAULTED_VOID(cumr_stream_release(own));
    assert_live(CUMR_LIVE_STREAMS, fault_has_struck());
    if (fault_has_struck()) assert_contains(playing.report, "leaked a stream: cuStreamDestroy");
}

static void a_pool_that_cannot_be_destroyed_is_reported_and_stays_counted(void) {
    FAULTED_VOID(cumr_resource_release(mr));
    mr = NULL;
    bool has_leaked = strstr(playing.report, "leaked a pool: cu") != NULL;
    assert_live(CUMR_LIVE_POOLS, has_leaked);
    assert_true(fault_has_struck() || !has_leaked);
}

static void a_stream_wait_orders_or_fails(void) {
    cumr_stream *waiter, *other;
    assert_ok(cumr_stream_create(0, &waiter));
    assert_ok(cumr_stream_create(0, &other));
    hold(cumr_stream_handle(other));
    bool has_synced = FAULTED(cumr_stream_wait(waiter, other)) && FAULTED(cumr_stream_sync(waiter));
    assert_int_equal(resume(), !has_synced);
    cumr_stream_release(waiter);
    cumr_stream_release(other);
}

static cumr_resource *made;

static void assert_made_or_null(bool is_made) {
    if (is_made) assert_serves(made);
    else assert_null(made);
    cumr_resource_release(made);
    made = mr;
}

static void creating_a_built_in_resource_is_all_or_nothing(void) {
    const cumr_device_memory_options options = {.struct_size = sizeof options};
    made = mr;
    assert_made_or_null(FAULTED(cumr_device_memory_resource_create(0, &options, &made)));
    assert_made_or_null(FAULTED(cumr_device_memory_resource_create(0, NULL, &made)));
    assert_made_or_null(FAULTED(cumr_virtual_memory_resource_create(0, NULL, &made)));
    assert_made_or_null(FAULTED(cumr_caching_memory_resource_create(0, NULL, &made)));
    assert_made_or_null(FAULTED(cumr_pinned_memory_resource_create(0, NULL, &made)));
    assert_made_or_null(FAULTED(cumr_managed_memory_resource_create(0, NULL, &made)));
    assert_made_or_null(FAULTED(cumr_synchronous_memory_resource_create(0, &made)));
    assert_made_or_null(FAULTED(cumr_legacy_pinned_memory_resource_create(0, &made)));
    assert_made_or_null(FAULTED(cumr_adaptor_create(mr, &made)));
}

static cumr_status give_bytes(void *user, size_t size, CUstream unused, void **ptr) {
    static char bytes[KIB];
    (void)user, (void)size, (void)unused;
    *ptr = bytes;
    return CUMR_OK;
}

static cumr_status take_bytes(void *user, void *ptr, size_t size, CUstream unused) {
    (void)user, (void)ptr, (void)size, (void)unused;
    return CUMR_OK;
}

static void count_end(void *ends) {
    ++*(int *)ends;
}

static void a_hosts_resource_is_destroyed_only_if_it_was_made(void) {
    const cumr_resource_functions table = {sizeof table, give_bytes, take_bytes, count_end};
    int ends = 0;
    made = mr;
    bool is_made = FAULTED(cumr_resource_create(&table, &ends, 0, CUMR_HOST_ACCESSIBLE, &made));
    assert_made_or_null(is_made);
    assert_int_equal(ends, is_made);
}

static void a_pools_attributes_are_read_and_set_or_left_alone(void) {
    cumr_cuda_pool pool;
    uint64_t value = 1;
    bool is_read = FAULTED(cumr_pool_get_attribute(mr, CUMR_POOL_RELEASE_THRESHOLD, &value));
    assert_int_equal(value, is_read ? UINT64_MAX : 0);
    bool is_set = FAULTED(cumr_pool_set_attribute(mr, CUMR_POOL_RELEASE_THRESHOLD, MIB));
    assert_int_equal(source_attribute(mr, CUMR_POOL_RELEASE_THRESHOLD), is_set ? MIB : UINT64_MAX);
    assert_true(FAULTED(cumr_pool_handle(mr, &pool)));
}

static void retaining_and_describing_an_object_cannot_fail(void) {
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL);
    cumr_stream *own;
    assert_ok(cumr_stream_create(0, &own));
    bool is_true;
    FAULTED_VOID(
        is_true = cumr_resource_retain(mr) == mr && cumr_resource_device(mr) == 0 &&
                  cumr_resource_is_device_accessible(mr) && !cumr_resource_is_host_accessible(mr) &&
                  cumr_buffer_retain(buffer) == buffer && cumr_buffer_ptr(buffer) &&
                  cumr_buffer_size(buffer) == KIB && cumr_buffer_device(buffer) == 0 &&
                  cumr_buffer_is_device_accessible(buffer) &&
                  !cumr_buffer_is_host_accessible(buffer) && !cumr_buffer_is_managed(buffer) &&
                  !cumr_resource_is_managed(mr) && !cumr_resource_is_ipc_enabled(mr) &&
                  cumr_stream_retain(own) == own && cumr_stream_handle(own) &&
                  cumr_stream_id(own) && cumr_stream_device(own) == 0);
    assert_true(is_true && !fault_has_struck());
    cumr_resource_release(mr);
    for (int references = 2; references; references--) {
        assert_ok(cumr_buffer_release(buffer));
        cumr_stream_release(own);
    }
}

static void a_trim_leaves_the_resource_serving(void) {
    assert_serves(mr);
    FAULTED(cumr_resource_trim(mr, 0));
    assert_serves(mr);
}

static void an_allocation_is_all_or_nothing(void) {
    void *plain = mr, *aligned = mr;
    cumr_buffer *buffer = (void *)&buffer;
    if (!FAULTED(cumr_allocate(mr, KIB, NULL, &plain))) assert_null(plain);
    if (!FAULTED(cumr_allocate_aligned(mr, KIB, 4096, stream, &aligned))) assert_null(aligned);
    if (!FAULTED(cumr_buffer_allocate(mr, KIB, stream, &buffer))) assert_null(buffer);
    assert_live(CUMR_LIVE_ALLOCATIONS, !!plain + !!aligned + !!buffer);
    assert_ok(cumr_deallocate(mr, plain));
    assert_ok(cumr_deallocate(mr, aligned));
    assert_ok(cumr_buffer_release(buffer));
}

static void a_ledger_that_cannot_grow_still_finds_every_block(void) {
    cumr_resource *host_memory;
    void *pointers[200];
    assert_ok(probe_create(NULL, CUMR_NO_DEVICE, &host_memory));
    for (size_t i = 0; i < COUNT_OF(pointers); i++)
        FAULTED(cumr_allocate(host_memory, 1, NULL, &pointers[i]));
    for (size_t i = 0; i < COUNT_OF(pointers); i++)
        assert_true(FAULTED(cumr_deallocate(host_memory, pointers[i])));
    cumr_resource_release(host_memory);
}

static void a_transfer_moves_its_data_or_fails(void) {
    cumr_resource *pool = source_create(SOURCE_POOL);
    cumr_buffer *from = source_buffer(mr, 2, NULL), *to = source_buffer(pool, 2, NULL);
    char text[3] = "";
    if (FAULTED(cumr_buffer_fill(from, "a", 1, NULL)) &&
        FAULTED(cumr_buffer_write(from, 1, "b", 1, NULL)) &&
        FAULTED(cumr_buffer_copy(to, from, NULL)) &&
        FAULTED(cumr_buffer_read(to, 0, text, 2, NULL)))
        assert_string_equal(text, "ab");
    assert_ok(cumr_buffer_release(from));
    assert_ok(cumr_buffer_release(to));
    cumr_resource_release(pool);
}

static void wrapped_device_memory_is_never_mistaken_for_host_memory(void) {
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL), *view;
    hold(stream);
    if (FAULTED(cumr_buffer_from_handle(cumr_buffer_ptr(buffer), KIB, NULL, NULL, NULL, &view)))
        assert_ok(cumr_buffer_fill(view, "x", 1, stream));
    assert_true(resume());
    assert_ok(cumr_buffer_release(view));
    assert_ok(cumr_buffer_release(buffer));
}

static void a_view_that_cannot_be_made_does_not_hold_its_owner(void) {
    cumr_resource *pool = source_create(SOURCE_POOL);
    cumr_buffer *owner = source_buffer(pool, KIB, NULL), *slice = owner, *view = owner;
    if (!FAULTED(cumr_buffer_slice(owner, 0, 1, &slice))) assert_null(slice);
    if (!FAULTED(cumr_buffer_from_handle(cumr_buffer_ptr(owner), KIB, mr, owner, stream, &view)))
        assert_null(view);
    assert_ok(cumr_buffer_release(owner));
    assert_live(CUMR_LIVE_ALLOCATIONS, slice || view);
    assert_ok(cumr_buffer_release(slice));
    assert_ok(cumr_buffer_release(view));
    cumr_resource_release(pool);
}

static void a_failed_release_is_finished_in_order_when_its_resource_ends(void) {
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL);
    assert_true(FAULTED(cumr_buffer_set_deallocation_stream(buffer, stream)));
    leave_work_pending(buffer);
    FAULTED(cumr_buffer_release(buffer));
    destroy_stream();
    end_resource_with_work_pending();
}

static void a_pointer_is_released_also_when_that_fails(void) {
    void *first = allocate(mr, KIB), *second = allocate(mr, KIB);
    FAULTED(cumr_deallocate(mr, first));
    FAULTED(cumr_deallocate_on(mr, second, stream));
    assert_invalid(cumr_deallocate(mr, first), "not out");
    assert_invalid(cumr_deallocate(mr, second), "not out");
}

static void a_parent_waits_for_its_slice_whatever_fails(void) {
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL), *slice;
    assert_ok(cumr_buffer_slice(buffer, 0, KIB, &slice));
    leave_work_pending(slice);
    FAULTED(cumr_buffer_release_on(slice, stream));
    FAULTED(cumr_buffer_release(buffer));
    end_resource_with_work_pending();
}

static void a_parent_waits_for_more_slices_than_there_is_memory_in_reserve(void) {
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL), *slices[2 * CUMR_RESERVE_RECORDS];
    for (size_t i = 0; i < COUNT_OF(slices); i++)
        assert_ok(cumr_buffer_slice(buffer, i, 1, &slices[i]));
    for (size_t i = 1; i < COUNT_OF(slices); i++) FAULTED(cumr_buffer_release(slices[i]));
    leave_work_pending(slices[0]);
    FAULTED(cumr_buffer_release_on(slices[0], stream));
    FAULTED(cumr_buffer_release(buffer));
    end_resource_with_work_pending();
}

static void a_recorded_stream_is_waited_for_whatever_fails(void) {
    cumr_buffer *buffer = source_buffer(mr, KIB, other_stream);
    host_stream_sync(other_stream);
    leave_work_pending(buffer);
    bool is_recorded = FAULTED(cumr_buffer_record_stream(buffer, stream));
    FAULTED(cumr_buffer_release_on(buffer, is_recorded ? other_stream : stream));
    end_resource_with_work_pending();
}

static void release_in_a_capture(bool faults_the_poll, bool is_of_slice) {
    cumr_buffer *whole = source_buffer(mr, KIB, is_of_slice ? NULL : stream), *slice = NULL;
    if (is_of_slice) assert_ok(cumr_buffer_slice(whole, 0, KIB, &slice));
    leave_work_pending(whole);
    capture_begin(stream);
    FAULTED(cumr_buffer_release_on(slice, stream));
    if (faults_the_poll) assert_ok(cumr_buffer_release(whole));
    else FAULTED(cumr_buffer_release(whole));
    bool survives = capture_end();
    destroy_stream();
    if (faults_the_poll) FAULTED_VOID(cumr_poll());
    cumr_poll();
    end_resource_with_work_pending();
    /* A wait for the slice's stream ruins a capture that the driver failed to show. */
    assert_true(survives || (is_of_slice && playing.fault.kind == DRIVER && fault_has_struck()));
}

static void a_release_in_a_capture_keeps_its_order_whatever_fails(void) {
    release_in_a_capture(false, false);
}

static void a_slice_released_in_a_capture_keeps_its_order_whatever_fails(void) {
    release_in_a_capture(false, true);
}

static void a_release_that_was_put_off_keeps_its_order_whatever_fails(void) {
    release_in_a_capture(true, false);
}

static const sweep rows[] = {
    SWEEP(the_first_use_of_a_device_can_be_tried_again, DRIVER, .flags = OWN_PROCESS),
    SWEEP(a_threads_first_error_keeps_its_text, HOST),
    SWEEP(a_device_query_gives_figures_or_zeroes, DRIVER),
    SWEEP(a_device_sync_waits_or_fails, DRIVER),
    SWEEP(creating_a_stream_is_all_or_nothing, DRIVER | HOST),
    SWEEP(a_stream_that_cannot_be_destroyed_is_reported_and_stays_counted, DRIVER,
          .flags = MAY_LEAK),
    SWEEP(a_pool_that_cannot_be_destroyed_is_reported_and_stays_counted, DRIVER, .flags = MAY_LEAK),
    SWEEP(a_stream_wait_orders_or_fails, DRIVER),
    SWEEP(creating_a_built_in_resource_is_all_or_nothing, DRIVER | HOST),
    SWEEP(a_hosts_resource_is_destroyed_only_if_it_was_made, DRIVER | HOST),
    SWEEP(a_pools_attributes_are_read_and_set_or_left_alone, DRIVER),
    SWEEP(retaining_and_describing_an_object_cannot_fail, NONE),
    SWEEP(a_trim_leaves_the_resource_serving, DRIVER),
    SWEEP(an_allocation_is_all_or_nothing, DRIVER | HOST, .over = device_sources),
    SWEEP(a_ledger_that_cannot_grow_still_finds_every_block, HOST),
    SWEEP(a_transfer_moves_its_data_or_fails, DRIVER, .over = all_sources),
    SWEEP(wrapped_device_memory_is_never_mistaken_for_host_memory, DRIVER | HOST),
    SWEEP(a_view_that_cannot_be_made_does_not_hold_its_owner, HOST, .over = all_sources),
    SWEEP(a_failed_release_is_finished_in_order_when_its_resource_ends, DRIVER,
          .over = device_sources),
    SWEEP(a_pointer_is_released_also_when_that_fails, DRIVER, .over = device_sources),
    SWEEP(a_parent_waits_for_its_slice_whatever_fails, DRIVER | HOST, .over = device_sources),
    SWEEP(a_parent_waits_for_more_slices_than_there_is_memory_in_reserve, DRIVER | HOST),
    SWEEP(a_recorded_stream_is_waited_for_whatever_fails, DRIVER | HOST, .over = device_sources),
    SWEEP(a_release_in_a_capture_keeps_its_order_whatever_fails, DRIVER, .over = device_sources),
    SWEEP(a_slice_released_in_a_capture_keeps_its_order_whatever_fails, DRIVER | HOST,
          .over = device_sources),
    SWEEP(a_release_that_was_put_off_keeps_its_order_whatever_fails, DRIVER,
          .over = device_sources),
};

int main(int argc, char **argv) {
    const sweep_table table = {rows, COUNT_OF(rows), .before = before, .after = after};
    return sweep_main(&table, argc, argv);
}

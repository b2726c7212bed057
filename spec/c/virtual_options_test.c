/* A virtual memory resource's options, for its allocations and for a chunk that is added. */
#include "c/sharing.h"

static cumr_resource *mr;
static cumr_buffer *buffer, *grown;

static int teardown(void **state) {
    cumr_buffer_release(buffer);
    cumr_buffer_release(grown);
    cumr_resource_release(mr);
    mr = NULL, buffer = grown = NULL;
    if (gate_is_simulated()) configure_simulator(0, 1);
    return check_teardown(state);
}

#define OPTIONED(test) cmocka_unit_test_setup_teardown(test, check_setup, teardown)

static void open_with(const cumr_virtual_memory_options *options) {
    assert_ok(cumr_virtual_memory_resource_create(0, options, &mr));
    buffer = source_buffer(mr, PAGE, NULL);
}

static cumr_status create(const cumr_virtual_memory_options *options) {
    return cumr_virtual_memory_resource_create(0, options, &mr);
}

static cumr_status grow_with(size_t size, const cumr_virtual_memory_options *options) {
    return cumr_virtual_modify_allocation(mr, buffer, size, options, &grown);
}

static cumr_status poke(cumr_buffer *target, size_t offset, CUstream stream) {
    return cumr_buffer_write(target, offset, "x", 1, stream);
}

static cumr_status peek(cumr_buffer *source, size_t offset, CUstream stream) {
    char byte;
    return cumr_buffer_read(source, offset, &byte, 1, stream);
}

TEST(memory_is_on_the_device_and_can_be_shared_by_default) {
    open_with(NULL);
    assert_true(cumr_resource_is_ipc_enabled(mr));
    assert_true(cumr_buffer_is_device_accessible(buffer));
    assert_false(cumr_buffer_is_host_accessible(buffer));
}

TEST(memory_without_a_handle_type_cannot_be_shared) {
    cumr_ipc_descriptor *descriptor;
    open_with(VMM_OPTIONS(.handle_type = CUMR_HANDLE_NONE));
    assert_false(cumr_resource_is_ipc_enabled(mr));
    assert_fails(cumr_buffer_ipc_descriptor(buffer, &descriptor), CUMR_ERROR_NOT_SUPPORTED,
                 "posix_fd");
}

TEST(the_minimum_granularity_gives_usable_memory) {
    open_with(VMM_OPTIONS(.granularity = CUMR_GRANULARITY_MINIMUM));
    put_marks(buffer, 1);
    assert_true(has_marks(buffer, PAGE, 1));
}

TEST(an_alignment_holds_also_after_a_move_and_beats_a_hint) {
    const size_t alignment = 1024 * MIB;
    open_with(VMM_OPTIONS(.addr_align = alignment, .addr_hint = ((uintptr_t)0x31 << 40) + PAGE));
    assert_ok(grow_with(4 * PAGE, NULL));
    assert_ptr_not_equal(cumr_buffer_ptr(grown), cumr_buffer_ptr(buffer));
    assert_int_equal((uintptr_t)cumr_buffer_ptr(buffer) % alignment, 0);
    assert_int_equal((uintptr_t)cumr_buffer_ptr(grown) % alignment, 0);
}

static uintptr_t free_addresses(void) {
    CUdeviceptr start;
    context_push();
    assert_driver(cumr_driver.address_reserve(&start, 64 * PAGE, 0, 0, 0));
    assert_driver(cumr_driver.address_free(start, 64 * PAGE));
    context_pop();
    return start;
}

TEST(a_hint_places_the_memory_and_it_grows_into_the_free_addresses_after_it) {
    skip_unless_simulated(); /* the driver may ignore a hint */
    uintptr_t hint = free_addresses();
    open_with(VMM_OPTIONS(.addr_hint = hint));
    assert_ok(grow_with(9 * PAGE, NULL));
    assert_int_equal((uintptr_t)cumr_buffer_ptr(buffer), hint);
    assert_int_equal((uintptr_t)cumr_buffer_ptr(grown), hint);
    assert_live(CUMR_LIVE_RESERVATIONS, 2);
}

TEST(a_hint_that_is_taken_gives_other_addresses) {
    open_with(VMM_OPTIONS(.addr_hint = free_addresses()));
    grown = source_buffer(mr, PAGE, NULL);
    put_marks(buffer, 1);
    put_marks(grown, 2);
    assert_true(has_marks(buffer, PAGE, 1));
}

static void assert_host_reaches_what_grows(cumr_location_type type) {
    open_with(VMM_OPTIONS(.location_type = type));
    assert_true(cumr_buffer_is_host_accessible(buffer));
    assert_false(cumr_resource_is_ipc_enabled(mr));
    put_marks(buffer, 7);
    assert_ok(grow_with(4 * PAGE, NULL));
    const uint64_t *words = cumr_buffer_ptr(grown);
    assert_int_equal(words[0], 7);
    put_marks(grown, 8);
    assert_int_equal(words[3 * PAGE / sizeof *words], 8 + 3 * PAGE);
}

TEST(the_host_reaches_memory_on_a_numa_node) {
    assert_host_reaches_what_grows(CUMR_LOCATION_HOST_NUMA);
}

TEST(the_host_reaches_memory_on_the_host) {
    if (!driver_has_cuda_13()) skip();
    assert_host_reaches_what_grows(CUMR_LOCATION_HOST);
}

TEST(wrong_options_are_refused_by_name) {
    assert_invalid(create(VMM_OPTIONS(.handle_type = 9)), "handle_type");
    assert_invalid(create(VMM_OPTIONS(.granularity = 9)), "granularity");
    assert_invalid(create(VMM_OPTIONS(.self_access = 9)), "self_access");
    assert_invalid(create(VMM_OPTIONS(.peer_access = 9)), "peer_access");
    assert_invalid(create(VMM_OPTIONS(.location_type = 9)), "location_type");
    assert_invalid(create(VMM_OPTIONS(.numa_id = 1)), "numa_id needs");
    assert_invalid(create(VMM_OPTIONS(.addr_align = 3 * PAGE)), "not a power of two");
    assert_invalid(create(VMM_OPTIONS(.addr_hint = PAGE + 1)), "not a multiple");
    assert_invalid(create(VMM_OPTIONS(.self_access = CUMR_ACCESS_NONE)), "no device could use");
    assert_invalid(create(VMM_OPTIONS(.peer_count = 1)), "peers is NULL");
    assert_invalid(create(VMM_OPTIONS(.peers = (int[]){99}, .peer_count = 1)), "99");
    assert_fails(create(VMM_OPTIONS(.location_type = CUMR_LOCATION_HOST_NUMA,
                                    .handle_type = CUMR_HANDLE_POSIX_FD)),
                 CUMR_ERROR_NOT_SUPPORTED, "posix_fd");
    assert_null(mr);
}

TEST(read_only_memory_refuses_writes) {
    open_with(VMM_OPTIONS(.self_access = CUMR_ACCESS_READ));
    assert_ok(peek(buffer, 0, NULL));
    assert_invalid(poke(buffer, 0, NULL), "self_access is read-only");
    assert_invalid(cumr_buffer_fill(buffer, "x", 1, NULL), "self_access is read-only");
}

TEST(options_apply_to_the_new_chunk_only_and_each_chunk_keeps_its_own_in_a_move) {
    assert_ok(create(NULL));
    buffer = source_buffer(mr, 2 * PAGE, NULL);
    assert_ok(grow_with(3 * PAGE, VMM_OPTIONS(.self_access = CUMR_ACCESS_READ)));
    cumr_buffer *moved = grow(mr, grown, 5 * PAGE);
    assert_ptr_not_equal(cumr_buffer_ptr(moved), cumr_buffer_ptr(grown));
    assert_ok(poke(grown, 2 * PAGE - 1, NULL));
    assert_invalid(poke(grown, 2 * PAGE, NULL), "read-only");
    assert_ok(poke(moved, 2 * PAGE - 1, NULL));
    assert_invalid(poke(moved, 3 * PAGE - 1, NULL), "read-only");
    assert_ok(peek(moved, 2 * PAGE, NULL));
    assert_ok(poke(moved, 3 * PAGE, NULL));
    assert_ok(cumr_buffer_release(moved));
}

TEST(a_new_chunk_may_repeat_the_handle_type_and_location_but_not_change_them) {
    open_with(NULL);
    assert_invalid(grow_with(2 * PAGE, VMM_OPTIONS(.handle_type = CUMR_HANDLE_NONE)),
                   "another handle_type");
    assert_invalid(grow_with(2 * PAGE, VMM_OPTIONS(.location_type = CUMR_LOCATION_HOST_NUMA)),
                   "another location");
    assert_invalid(grow_with(PAGE, VMM_OPTIONS(.location_type = CUMR_LOCATION_HOST)),
                   "another location");
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 1);
    assert_ok(grow_with(2 * PAGE, VMM_OPTIONS(.handle_type = CUMR_HANDLE_POSIX_FD,
                                              .location_type = CUMR_LOCATION_DEVICE)));
}

TEST(a_new_chunk_cannot_be_on_another_numa_node) {
    open_with(VMM_OPTIONS(.location_type = CUMR_LOCATION_HOST_NUMA));
    assert_invalid(
        grow_with(2 * PAGE, VMM_OPTIONS(.location_type = CUMR_LOCATION_HOST_NUMA, .numa_id = 1)),
        "another location");
}

/* What the driver itself says to a fill by that device. */
static bool can_fill(int device, cumr_buffer *target, size_t offset) {
    CUcontext context;
    assert_driver(cumr_driver.context_retain(&context, device));
    assert_driver(cumr_driver.context_push(context));
    CUresult result = cumr_driver.fill_8((CUdeviceptr)cumr_buffer_ptr(target) + offset, 1, 1, NULL);
    assert_driver(cumr_driver.context_synchronize());
    context_pop();
    return result == CUDA_SUCCESS;
}

TEST(peers_reach_the_chunks_that_name_them_also_after_a_move) {
    skip_unless_simulated();
    configure_simulator(0, 3);
    open_with(VMM_OPTIONS(.peers = (int[]){1}, .peer_count = 1));
    assert_ok(grow_with(4 * PAGE, VMM_OPTIONS(.peers = (int[]){2}, .peer_count = 1)));
    assert_ptr_not_equal(cumr_buffer_ptr(grown), cumr_buffer_ptr(buffer));
    assert_true(can_fill(1, buffer, 0));
    assert_true(can_fill(1, grown, 0));
    assert_true(can_fill(2, grown, PAGE));
    assert_false(can_fill(2, grown, 0));
    assert_false(can_fill(1, grown, PAGE));
}

TEST(a_peer_has_an_access_of_its_own) {
    cumr_stream *stream;
    skip_unless_simulated();
    configure_simulator(0, 2);
    open_with(VMM_OPTIONS(.self_access = CUMR_ACCESS_NONE, .peer_access = CUMR_ACCESS_READ,
                          .peers = (int[]){1}, .peer_count = 1));
    assert_ok(cumr_stream_create(1, &stream));
    assert_ok(peek(buffer, 0, cumr_stream_handle(stream)));
    assert_invalid(poke(buffer, 0, cumr_stream_handle(stream)), "device 1 cannot write");
    assert_invalid(peek(buffer, 0, NULL), "device 0 cannot read");
    cumr_stream_release(stream);
}

TEST(a_peer_without_a_link_is_refused_by_name) {
    skip_unless_simulated();
    configure_simulator(0, 5);
    assert_fails(create(VMM_OPTIONS(.peers = (int[]){4}, .peer_count = 1)),
                 CUMR_ERROR_NOT_SUPPORTED, "device 4 does not support peer access");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        OPTIONED(memory_is_on_the_device_and_can_be_shared_by_default),
        OPTIONED(memory_without_a_handle_type_cannot_be_shared),
        OPTIONED(the_minimum_granularity_gives_usable_memory),
        OPTIONED(an_alignment_holds_also_after_a_move_and_beats_a_hint),
        OPTIONED(a_hint_places_the_memory_and_it_grows_into_the_free_addresses_after_it),
        OPTIONED(a_hint_that_is_taken_gives_other_addresses),
        OPTIONED(the_host_reaches_memory_on_a_numa_node),
        OPTIONED(the_host_reaches_memory_on_the_host),
        OPTIONED(wrong_options_are_refused_by_name),
        OPTIONED(read_only_memory_refuses_writes),
        OPTIONED(options_apply_to_the_new_chunk_only_and_each_chunk_keeps_its_own_in_a_move),
        OPTIONED(a_new_chunk_may_repeat_the_handle_type_and_location_but_not_change_them),
        OPTIONED(a_new_chunk_cannot_be_on_another_numa_node),
        OPTIONED(peers_reach_the_chunks_that_name_them_also_after_a_move),
        OPTIONED(a_peer_has_an_access_of_its_own),
        OPTIONED(a_peer_without_a_link_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Sweeps of what only some kinds of memory have: options, peers, advice and growth. */
#include "c/sweep.h"

#define CHUNK (2 * MIB)

static const int peer = PEER;
static const cumr_location on_peer = {CUMR_LOCATION_DEVICE, PEER};
static const cumr_device_memory_options shared_pool = {
    .struct_size = sizeof shared_pool, .ipc_enabled = true, .peers = &peer, .peer_count = 1};

/* A scene leaves these for the end of the play. */
static cumr_resource *mr;
static cumr_buffer *buffer;

static void before(void) {
    add_peer_device();
    mr = NULL;
    buffer = NULL;
}

static void after(void) {
    assert_ok(cumr_buffer_release(buffer));
    if (mr) assert_serves(mr);
    cumr_resource_release(mr);
}

static bool is_accessible_by(int device) {
    bool is_accessible;
    assert_ok(cumr_pool_is_accessible_by(mr, device, &is_accessible));
    return is_accessible;
}

static void creating_a_shared_pool_is_all_or_nothing(void) {
    if (FAULTED(cumr_device_memory_resource_create(0, &shared_pool, &mr)))
        assert_true(is_accessible_by(PEER));
    else assert_null(mr);
}

static void creating_a_pinned_pool_is_all_or_nothing(void) {
    const cumr_pinned_memory_options options = {
        .struct_size = sizeof options, .ipc_enabled = true, .peers = &peer, .peer_count = 1};
    if (FAULTED(cumr_pinned_memory_resource_create(0, &options, &mr)))
        assert_true(is_accessible_by(PEER));
    else assert_null(mr);
}

static void creating_a_managed_pool_is_all_or_nothing(void) {
    const cumr_managed_memory_options options = {
        .struct_size = sizeof options, .pooled = true, .preferred_location = on_peer};
    if (!FAULTED(cumr_managed_memory_resource_create(0, &options, &mr))) assert_null(mr);
}

static void create_virtual_and_allocate(const cumr_virtual_memory_options *options) {
    if (!FAULTED(cumr_virtual_memory_resource_create(0, options, &mr))) assert_null(mr);
    else if (FAULTED(cumr_buffer_allocate(mr, KIB, NULL, &buffer))) assert_holds_data(buffer);
}

static void virtual_memory_with_peers_is_all_or_nothing(void) {
    const cumr_virtual_memory_options options = {
        .struct_size = sizeof options, .peers = &peer, .peer_count = 1, .gpu_direct_rdma = true};
    create_virtual_and_allocate(&options);
}

static void virtual_memory_on_the_host_is_all_or_nothing(void) {
    const cumr_virtual_memory_options options = {.struct_size = sizeof options,
                                                 .location_type = CUMR_LOCATION_HOST_NUMA};
    create_virtual_and_allocate(&options);
}

static void a_shared_pool_that_cannot_be_destroyed_is_reported_and_stays_counted(void) {
    cumr_resource *pool;
    assert_ok(cumr_device_memory_resource_create(0, &shared_pool, &pool));
    assert_serves(pool);
    FAULTED_VOID(cumr_resource_release(pool));
    if (live_count(CUMR_LIVE_POOLS)) assert_contains(playing.report, "leaked a pool");
    /* It may get the same handle. */
    mr = source_create(SOURCE_POOL);
    assert_false(is_accessible_by(PEER));
}

static void a_pools_peers_all_change_or_none_does(void) {
    const int other = PEER + 1;
    configure_simulator(0, other + 1);
    assert_ok(cumr_device_sync(other));
    mr = source_create(SOURCE_POOL);
    bool is_first_set = FAULTED(cumr_pool_set_peers(mr, &peer, 1));
    assert_int_equal(is_accessible_by(PEER), is_first_set);
    bool is_second_set = FAULTED(cumr_pool_set_peers(mr, &other, 1));
    assert_int_equal(is_accessible_by(PEER), is_first_set && !is_second_set);
    assert_int_equal(is_accessible_by(other), is_second_set);
}

static void a_question_about_a_peer_is_answered_or_denied(void) {
    bool is_accessible = true;
    assert_ok(cumr_device_memory_resource_create(0, &shared_pool, &mr));
    bool is_answered = FAULTED(cumr_pool_is_accessible_by(mr, PEER, &is_accessible));
    assert_int_equal(is_accessible, is_answered);
}

/* The pool is a new one, since advice may outlast a buffer. */
static void allocate_managed(void) {
    const cumr_managed_memory_options options = {.struct_size = sizeof options};
    assert_ok(cumr_managed_memory_resource_create(0, &options, &mr));
    buffer = source_buffer(mr, KIB, NULL);
}

static cumr_managed_state managed_state(void) {
    cumr_managed_state state = {.struct_size = sizeof state};
    assert_ok(cumr_device_sync(0));
    assert_ok(cumr_buffer_get_managed_state(buffer, &state));
    return state;
}

static void managed_memory_is_moved_and_advised_or_the_call_fails(void) {
    allocate_managed();
    if (FAULTED(cumr_buffer_prefetch(buffer, on_peer, NULL)))
        assert_int_equal(managed_state().last_prefetch_location.id, PEER);
    if (FAULTED(cumr_buffer_advise(buffer, CUMR_ADVICE_SET_ACCESSED_BY, on_peer)))
        assert_int_equal(managed_state().accessed_by_devices, 1 << PEER);
    assert_holds_data(buffer);
}

static void the_state_of_managed_memory_is_whole_or_zeroes(void) {
    cumr_managed_state state = {.struct_size = sizeof state, .read_mostly = true};
    allocate_managed();
    assert_ok(cumr_buffer_advise(buffer, CUMR_ADVICE_SET_READ_MOSTLY, on_peer));
    assert_ok(cumr_buffer_advise(buffer, CUMR_ADVICE_SET_PREFERRED_LOCATION, on_peer));
    bool is_read = FAULTED(cumr_buffer_get_managed_state(buffer, &state));
    assert_int_equal(state.read_mostly, is_read);
    assert_int_equal(state.preferred_location.id, is_read ? PEER : 0);
}

/* The size to grow to. A range is made with room to double. */
static const sweep_variant growths[] = {{"within its chunk", CHUNK, NULL},
                                        {"in place", 2 * CHUNK, NULL},
                                        {"moved", 4 * CHUNK, NULL},
                                        {0}};

static void allocate_virtual(void) {
    mr = source_create(SOURCE_VMM);
    buffer = source_buffer(mr, KIB, NULL);
    assert_ok(cumr_buffer_fill(buffer, "a", 1, NULL));
}

static cumr_buffer *grow(void) {
    cumr_buffer *grown;
    assert_ok(cumr_virtual_modify_allocation(mr, buffer, playing.variant.number, NULL, &grown));
    return grown;
}

static void assert_has_grown(cumr_buffer *grown) {
    assert_true(is_filled(cumr_buffer_ptr(grown), KIB, 'a', NULL));
    assert_ok(cumr_buffer_write(grown, playing.variant.number - 1, "z", 1, NULL));
}

static void a_growth_that_fails_does_not_hinder_the_next(void) {
    const cumr_virtual_memory_options options = {
        .struct_size = sizeof options, .peers = &peer, .peer_count = 1};
    size_t size = playing.variant.number;
    allocate_virtual();
    cumr_buffer *grown = buffer;
    if (!FAULTED(cumr_virtual_modify_allocation(mr, buffer, size, &options, &grown))) {
        assert_null(grown);
        assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 1);
        assert_live(CUMR_LIVE_RESERVATIONS, 1);
        grown = grow();
    }
    assert_int_equal(cumr_buffer_ptr(grown) == cumr_buffer_ptr(buffer), size <= 2 * CHUNK);
    assert_has_grown(grown);
    assert_ok(cumr_buffer_release(grown));
}

static void a_grown_buffer_survives_its_inputs_release_whatever_fails(void) {
    allocate_virtual();
    cumr_buffer *grown = grow();
    FAULTED(cumr_buffer_release(buffer));
    buffer = NULL;
    assert_has_grown(grown);
    FAULTED(cumr_buffer_release(grown));
}

static void an_input_survives_the_grown_buffers_release_whatever_fails(void) {
    allocate_virtual();
    cumr_buffer *grown = grow();
    FAULTED(cumr_buffer_release(grown));
    grown = grow();
    assert_has_grown(grown);
    assert_ok(cumr_buffer_release(grown));
    assert_holds_data(buffer);
}

static const sweep rows[] = {
    SWEEP(creating_a_shared_pool_is_all_or_nothing, DRIVER | HOST),
    SWEEP(creating_a_pinned_pool_is_all_or_nothing, DRIVER | HOST),
    SWEEP(creating_a_managed_pool_is_all_or_nothing, DRIVER | HOST),
    SWEEP(virtual_memory_with_peers_is_all_or_nothing, DRIVER | HOST),
    SWEEP(virtual_memory_on_the_host_is_all_or_nothing, DRIVER | HOST),
    SWEEP(a_shared_pool_that_cannot_be_destroyed_is_reported_and_stays_counted, DRIVER,
          .flags = MAY_LEAK),
    SWEEP(a_pools_peers_all_change_or_none_does, DRIVER),
    SWEEP(a_question_about_a_peer_is_answered_or_denied, DRIVER),
    SWEEP(managed_memory_is_moved_and_advised_or_the_call_fails, DRIVER),
    SWEEP(the_state_of_managed_memory_is_whole_or_zeroes, DRIVER),
    SWEEP(a_growth_that_fails_does_not_hinder_the_next, DRIVER | HOST, .over = growths),
    SWEEP(a_grown_buffer_survives_its_inputs_release_whatever_fails, DRIVER, .over = growths),
    SWEEP(an_input_survives_the_grown_buffers_release_whatever_fails, DRIVER, .over = growths),
};

int main(int argc, char **argv) {
    const sweep_table table = {rows, COUNT_OF(rows), .before = before, .after = after};
    return sweep_main(&table, argc, argv);
}

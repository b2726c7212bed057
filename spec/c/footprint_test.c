/* The footprint of a device, and the limit on it. */
#include "c/process.h"
#include "c/script.h"
#include "core/device/footprint.h"

#define SOURCE_SYNCHRONOUS ((source_flags)8)

static cumr_resource *mr;
static PFN_cuMemCreate_v10020 driver_create;
static size_t creations;

static CUresult count_creation(CUmemGenericAllocationHandle *handle, size_t size,
                               const CUmemAllocationProp *properties, unsigned long long flags) {
    creations++;
    return driver_create(handle, size, properties, flags);
}

static cumr_footprint read_footprint(void) {
    cumr_footprint footprint;
    cumr_footprint_read(0, &footprint);
    return footprint;
}

static cumr_gauge bytes_of(cumr_size_class size_class) {
    return read_footprint().bytes[size_class];
}

static int64_t held(void) {
    return bytes_of(CUMR_ALL_SIZES).current;
}

static int setup(void **state) {
    assert_ok(cumr_backend_load());
    driver_create = cumr_driver.physical_create;
    cumr_driver.physical_create = count_creation;
    cumr_footprint_reset_peaks(0);
    cumr_footprint_reset_totals(0);
    return script_setup(state);
}

static int teardown(void **state) {
    cumr_driver.physical_create = driver_create;
    cumr_footprint_set_limit(0, CUMR_NO_LIMIT);
    if (gate_is_simulated()) configure_simulator(80 * KIB * MIB, 1);
    cumr_resource_release(mr);
    mr = NULL;
    int result = script_teardown(state);
    return held() ? -1 : result;
}

static void open_source(void **state) {
    if (SOURCE_OF(state) != SOURCE_SYNCHRONOUS) mr = source_create(SOURCE_OF(state));
    else assert_ok(cumr_synchronous_memory_resource_create(0, &mr));
}

static void give_back(void *ptr) {
    assert_ok(cumr_deallocate(mr, ptr));
    host_stream_sync(NULL);
    assert_ok(cumr_resource_trim(mr, 0));
}

static void assert_figures_are(const cumr_footprint *expected) {
    cumr_footprint now = read_footprint();
    assert_memory_equal(&now, expected, sizeof now);
}

TEST(memory_counts_until_the_device_has_it_back) {
    open_source(state);
    void *ptr = allocate(mr, 160 * MIB);
    assert_in_range(held(), 160 * MIB, 192 * MIB);
    int64_t most = held();
    assert_int_equal(bytes_of(CUMR_LARGE).current, most);
    assert_true(read_footprint().count[CUMR_LARGE].current > 0);
    give_back(ptr);
    cumr_gauge gauge = bytes_of(CUMR_ALL_SIZES);
    assert_memory_equal(&gauge, (&(cumr_gauge){0, most, most, most}), sizeof gauge);
    assert_int_equal(read_footprint().count[CUMR_ALL_SIZES].current, 0);
}

TEST(the_limit_is_a_full_device_and_a_refusal_leaves_no_trace) {
    void *ptr, *refused;
    open_source(state);
    cumr_footprint_set_limit(0, 256 * MIB);
    ptr = allocate(mr, 160 * MIB);
    cumr_footprint before = read_footprint();
    creations = 0;
    assert_fails(cumr_allocate(mr, 160 * MIB, NULL, &refused), CUMR_ERROR_OUT_OF_MEMORY,
                 "limit on this device is 268435456 bytes");
    assert_int_equal(creations, 0);
    assert_figures_are(&before);
    assert_ok(cumr_deallocate(mr, ptr));
    ptr = allocate(mr, 160 * MIB);
    assert_true(is_usable(ptr, KIB));
    assert_in_range(bytes_of(CUMR_ALL_SIZES).peak, 160 * MIB, 256 * MIB);
    give_back(ptr);
}

TEST(a_request_that_the_device_refuses_leaves_no_trace) {
    skip_unless_simulated();
    void *ptr;
    configure_simulator(256 * MIB, 0);
    open_source(state);
    void *wall = allocate(mr, 160 * MIB);
    cumr_footprint before = read_footprint();
    assert_fails(cumr_allocate(mr, 160 * MIB, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY, "allocate");
    assert_null(strstr(cumr_last_error(), "limit"));
    assert_figures_are(&before);
    cumr_footprint_set_limit(0, (size_t)held() + 64 * MIB);
    give_back(allocate(mr, 64 * MIB));
    give_back(wall);
}

TEST(small_blocks_have_a_class_of_their_own) {
    open_source(state);
    void *ptr = allocate(mr, MIB);
    assert_in_range(bytes_of(CUMR_SMALL).current, MIB, 2 * MIB);
    assert_int_equal(bytes_of(CUMR_LARGE).current, 0);
    give_back(ptr);
    assert_int_equal(bytes_of(CUMR_SMALL).current, 0);
}

TEST(a_page_that_moves_changes_class) {
    mr = source_cache(4 * MIB);
    assert_ok(cumr_deallocate(mr, allocate(mr, 4 * MIB)));
    void *ptr = allocate(mr, KIB);
    cumr_footprint now = read_footprint();
    assert_int_equal(now.bytes[CUMR_SMALL].current, 2 * MIB);
    assert_int_equal(now.count[CUMR_SMALL].current, 1);
    assert_int_equal(now.bytes[CUMR_LARGE].current, 2 * MIB);
    assert_int_equal(now.bytes[CUMR_ALL_SIZES].added, 4 * MIB);
    assert_int_equal(now.bytes[CUMR_ALL_SIZES].removed, 0);
    give_back(ptr);
    assert_int_equal(bytes_of(CUMR_SMALL).current | bytes_of(CUMR_LARGE).current, 0);
}

TEST(a_cache_at_the_limit_reclaims_from_other_streams_and_ranges) {
    CUstream stream = host_stream_create();
    mr = source_cache(0);
    cumr_footprint_set_limit(0, 80 * MIB);
    assert_ok(cumr_deallocate(mr, allocate_on(mr, KIB, stream)));
    void *hole = allocate_on(mr, 40 * MIB, stream), *wall = allocate_on(mr, 20 * MIB, stream);
    assert_ok(cumr_deallocate(mr, hole));
    void *ptr = allocate(mr, 60 * MIB);
    assert_true(is_usable(ptr, KIB));
    assert_int_equal(bytes_of(CUMR_ALL_SIZES).peak, 80 * MIB);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_ok(cumr_deallocate(mr, wall));
    host_stream_destroy(stream);
}

TEST(a_limit_below_the_footprint_frees_nothing_and_stops_growth) {
    void *ptr;
    mr = source_cache(0);
    assert_ok(cumr_deallocate(mr, allocate(mr, 40 * MIB)));
    cumr_footprint_set_limit(0, MIB);
    void *reused = allocate(mr, 40 * MIB);
    assert_fails(cumr_allocate(mr, KIB, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY, "is 1048576 bytes");
    assert_int_equal(held(), 40 * MIB);
    give_back(reused);
}

TEST(a_capture_survives_the_limit) {
    void *refused;
    CUstream stream = host_stream_create();
    mr = source_cache(0);
    cumr_footprint_set_limit(0, 64 * MIB);
    const cumr_device_memory_options options = {.struct_size = sizeof options};
    cumr_resource *pool;
    assert_ok(cumr_device_memory_resource_create(0, &options, &pool));
    assert_ok(cumr_deallocate(pool, allocate(pool, KIB)));
    host_stream_sync(NULL);
    capture_begin(stream);
    void *ptr = allocate_on(mr, 60 * MIB, stream);
    assert_fails(cumr_allocate(mr, 20 * MIB, stream, &refused), CUMR_ERROR_OUT_OF_MEMORY, "limit");
    assert_int_equal(held(), 60 * MIB);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_true(capture_end());
    cumr_resource_release(pool);
    source_assert_empty_and_release(mr);
    mr = NULL;
    host_stream_destroy(stream);
}

TEST(on_exhausted_runs_at_the_limit_beneath_a_quota) {
    cumr_resource *quota = policy_open(
        "local mr = cumr.Quota:new(cumr.VirtualMemoryResource:new(0), { limit = '1GiB' }) "
        "local spare = mr:allocate(8 << 20) "
        "function mr:on_exhausted(size) note(size) spare:close() return true end return mr");
    cumr_footprint_set_limit(0, 8 * MIB);
    assert_ok(cumr_deallocate(quota, allocate(quota, 2 * MIB)));
    assert_notes("2097152");
}

TEST(a_pool_that_several_resources_borrow_counts_once) {
    cumr_resource *twin;
    assert_ok(cumr_device_memory_resource_create(0, NULL, &mr));
    assert_ok(cumr_device_memory_resource_create(0, NULL, &twin));
    void *ptr = allocate(mr, 64 * MIB);
    assert_int_equal(held(), source_attribute(mr, CUMR_POOL_RESERVED_MEM_CURRENT));
    cumr_resource_release(twin);
    assert_int_equal(held(), source_attribute(mr, CUMR_POOL_RESERVED_MEM_CURRENT));
    give_back(ptr);
}

TEST(a_pool_gives_up_its_idle_memory_at_the_limit) {
    cumr_resource *pool = source_create(SOURCE_POOL);
    mr = source_create(SOURCE_VMM);
    assert_ok(cumr_deallocate(pool, allocate(pool, 64 * MIB)));
    host_stream_sync(NULL);
    cumr_footprint_set_limit(0, 96 * MIB);
    void *ptr = allocate(mr, 64 * MIB);
    assert_int_equal(held(), 64 * MIB);
    give_back(ptr);
    cumr_resource_release(pool);
}

TEST(growth_that_a_pool_did_not_foresee_is_undone) {
    skip_unless_simulated(); /* the driver would make one stream wait for the other */
    void *ptr;
    CUstream slow = host_stream_create(), other = host_stream_create();
    mr = source_create(SOURCE_POOL);
    cumr_footprint_set_limit(0, 96 * MIB);
    hold(slow);
    assert_ok(cumr_deallocate(mr, allocate_on(mr, 64 * MIB, slow)));
    cumr_footprint before = read_footprint();
    assert_fails(cumr_allocate(mr, 64 * MIB, other, &ptr), CUMR_ERROR_OUT_OF_MEMORY, "limit");
    assert_figures_are(&before);
    assert_true(resume());
    host_stream_destroy(slow);
    host_stream_destroy(other);
}

TEST(sleep_refunds_and_waking_charges) {
    mr = source_create(SOURCE_VMM);
    void *blocks[] = {allocate(mr, 4 * MIB), allocate(mr, 4 * MIB)};
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_int_equal(held(), 0);
    cumr_footprint_set_limit(0, 6 * MIB);
    cumr_footprint before = read_footprint();
    creations = 0;
    assert_fails(cumr_virtual_wake(mr, NULL, NULL), CUMR_ERROR_OUT_OF_MEMORY, "is 6291456 bytes");
    assert_int_equal(creations, 0);
    assert_figures_are(&before);
    cumr_footprint_set_limit(0, 8 * MIB);
    assert_ok(cumr_virtual_wake(mr, NULL, NULL));
    assert_int_equal(held(), 8 * MIB);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give_back(blocks[i]);
}

TEST(a_waking_that_the_device_refuses_halfway_leaves_no_trace) {
    skip_unless_simulated();
    mr = source_create(SOURCE_VMM);
    void *blocks[] = {allocate(mr, 4 * MIB), allocate(mr, 4 * MIB)};
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    configure_simulator(6 * MIB, 0);
    cumr_footprint before = read_footprint();
    creations = 0;
    assert_fails(cumr_virtual_wake(mr, NULL, NULL), CUMR_ERROR_OUT_OF_MEMORY, "sleeps on");
    assert_true(creations >= 2);
    assert_figures_are(&before);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) give_back(blocks[i]);
}

TEST(aliases_count_once_and_host_memory_not_at_all) {
    const cumr_virtual_memory_options on_host = {sizeof on_host,
                                                 .location_type = CUMR_LOCATION_HOST_NUMA};
    cumr_resource *others[3];
    cumr_buffer *moved;
    mr = source_create(SOURCE_VMM);
    cumr_footprint_set_limit(0, 64 * MIB);
    cumr_buffer *first = source_buffer(mr, 2 * MIB, NULL);
    assert_ok(cumr_virtual_modify_allocation(mr, first, 64 * MIB, NULL, &moved));
    assert_ok(cumr_virtual_memory_resource_create(0, &on_host, &others[0]));
    assert_ok(cumr_legacy_pinned_memory_resource_create(0, &others[1]));
    assert_ok(cumr_managed_memory_resource_create(0, NULL, &others[2]));
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        assert_ok(cumr_deallocate(others[i], allocate(others[i], MIB)));
        cumr_resource_release(others[i]);
    }
    assert_int_equal(bytes_of(CUMR_ALL_SIZES).added, 64 * MIB);
    assert_ok(cumr_buffer_release(first));
    assert_int_equal(held(), 64 * MIB);
    assert_ok(cumr_buffer_release(moved));
}

TEST(peaks_and_totals_are_reset_apart) {
    cumr_footprint_set_limit(0, 30);
    assert_ok(cumr_footprint_charge(0, CUMR_SMALL, 10));
    assert_ok(cumr_footprint_charge(0, CUMR_SMALL, 20));
    assert_fails(cumr_footprint_charge(0, CUMR_LARGE, 1), CUMR_ERROR_OUT_OF_MEMORY, "is 30 bytes");
    cumr_footprint_refund(0, CUMR_SMALL, 20);
    cumr_footprint_reset_totals(0);
    cumr_gauge gauge = bytes_of(CUMR_SMALL);
    assert_memory_equal(&gauge, (&(cumr_gauge){10, 30, 0, 0}), sizeof gauge);
    cumr_footprint_reset_peaks(0);
    assert_int_equal(bytes_of(CUMR_SMALL).peak, 10);
    assert_int_equal(read_footprint().count[CUMR_SMALL].peak, 1);
    cumr_footprint_refund(0, CUMR_SMALL, 10);
}

static void use_the_footprint(void) {
    cumr_footprint_reset_peaks(0);
}

static void act_as_the_child(void) {
    cumr_footprint_reset_totals(0);
    cumr_footprint_refund(0, CUMR_LARGE, 1);
    EXPECT(held() == 0);
    EXPECT_FAILURE(cumr_footprint_charge(0, CUMR_LARGE, 1), CUMR_ERROR_NOT_SUPPORTED, "forked");
}

TEST(a_forked_child_takes_no_lock_and_calls_no_driver) {
    mr = source_create(SOURCE_POOL);
    assert_true(held() > 0);
    fork_beside_a_busy_thread(use_the_footprint, act_as_the_child);
}

TEST(none_of_this_opens_a_context) {
    size_t total, free_bytes, total_in_context;
    cumr_footprint_set_limit(0, MIB);
    assert_int_equal(read_footprint().limit, MIB);
    assert_ok(cumr_device_total_memory(0, &total));
    assert_invalid(cumr_device_total_memory(CUMR_MAX_DEVICES, &free_bytes), "does not exist");
    assert_null(cumr_context_if_open(0));
    assert_ok(cumr_device_memory_info(0, &free_bytes, &total_in_context));
    assert_int_equal(total, total_in_context);
}

#define WITH_EACH_PAGED(test)                                                                      \
    FIXTURE_WITH(test, "cache", SOURCE_CACHE), FIXTURE_WITH(test, "VMM", SOURCE_VMM),              \
        FIXTURE_WITH(test, "synchronous", SOURCE_SYNCHRONOUS)
#define WITH_EACH(test) WITH_EACH_PAGED(test), FIXTURE_WITH(test, "pool", SOURCE_POOL)

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        WITH_EACH(memory_counts_until_the_device_has_it_back),
        WITH_EACH(the_limit_is_a_full_device_and_a_refusal_leaves_no_trace),
        WITH_EACH(a_request_that_the_device_refuses_leaves_no_trace),
        WITH_EACH_PAGED(small_blocks_have_a_class_of_their_own),
        FIXTURE(a_page_that_moves_changes_class),
        FIXTURE(a_cache_at_the_limit_reclaims_from_other_streams_and_ranges),
        FIXTURE(a_limit_below_the_footprint_frees_nothing_and_stops_growth),
        FIXTURE(a_capture_survives_the_limit),
        FIXTURE(on_exhausted_runs_at_the_limit_beneath_a_quota),
        FIXTURE(a_pool_that_several_resources_borrow_counts_once),
        FIXTURE(a_pool_gives_up_its_idle_memory_at_the_limit),
        FIXTURE(growth_that_a_pool_did_not_foresee_is_undone),
        FIXTURE(sleep_refunds_and_waking_charges),
        FIXTURE(a_waking_that_the_device_refuses_halfway_leaves_no_trace),
        FIXTURE(aliases_count_once_and_host_memory_not_at_all),
        FIXTURE(peaks_and_totals_are_reset_apart),
        FIXTURE(a_forked_child_takes_no_lock_and_calls_no_driver),
        ISOLATED(none_of_this_opens_a_context),
    };
    return run_tests_or_one(tests, COUNT_OF(tests), count > 1 ? arguments[1] : NULL);
}

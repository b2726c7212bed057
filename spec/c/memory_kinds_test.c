/* What is particular to pinned, managed and synchronous memory, peers, and missing features. */
#include "c/script.h"

static const cumr_location nowhere, host = {CUMR_LOCATION_HOST, 0}, gpu = {CUMR_LOCATION_DEVICE, 0};
static const cumr_device_memory_options new_pool = {.struct_size = sizeof new_pool};
static const cumr_pinned_memory_options new_pinned = {.struct_size = sizeof new_pinned};

static const cumr_managed_memory_options pooled = {.struct_size = sizeof pooled, .pooled = true};

static cumr_driver_table real;
static cumr_resource *mr;
static cumr_buffer *buffer;

static int setup(void **state) {
    assert_ok(cumr_backend_load());
    real = cumr_driver;
    return check_setup(state);
}

static int teardown(void **state) {
    cumr_driver = real;
    cumr_buffer_release(buffer);
    cumr_resource_release(mr);
    buffer = NULL;
    mr = NULL;
    if (gate_is_simulated()) configure_simulator(0, 1);
    return check_teardown(state);
}

static CUdevice_attribute lacking;

static CUresult deny_one(int *value, CUdevice_attribute attribute, CUdevice device) {
    CUresult result = real.device_get_attribute(value, attribute, device);
    if (attribute == lacking) *value = 0;
    return result;
}

static void take_away(CUdevice_attribute attribute) {
    lacking = attribute;
    cumr_driver.device_get_attribute = deny_one;
}

#define assert_lacks(status, feature) assert_fails(status, CUMR_ERROR_NOT_SUPPORTED, feature)

TEST(a_device_without_pools_still_has_synchronous_memory) {
    take_away(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
    assert_lacks(cumr_device_memory_resource_create(0, NULL, &mr), "not support memory pools");
    assert_lacks(cumr_pinned_memory_resource_create(0, &new_pinned, &mr), "memory pools");
    assert_lacks(cumr_graph_memory_resource_create(0, &mr), "memory allocation in graphs");
    assert_null(mr);
    assert_ok(cumr_synchronous_memory_resource_create(0, &mr));
    buffer = source_buffer(mr, KIB, NULL);
}

TEST(what_else_a_device_lacks_is_named) {
    skip_unless_cuda_13();
    const cumr_device_memory_options shared = {sizeof shared, .ipc_enabled = true};
    take_away(CUMR_ATTRIBUTE_HOST_POOLS);
    assert_lacks(cumr_pinned_memory_resource_create(0, NULL, &mr), "pools of pinned memory");
    take_away(CUMR_ATTRIBUTE_HOST_NUMA_POOLS);
    assert_lacks(cumr_pinned_memory_resource_create(0, &new_pinned, &mr), "pools of pinned memory");
    take_away(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
    assert_lacks(cumr_managed_memory_resource_create(0, NULL, &mr), "access to managed memory");
    take_away(CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES);
    assert_lacks(cumr_device_memory_resource_create(0, &shared, &mr), "sharing pools");
    cumr_driver.location_get_pool = NULL;
    assert_lacks(cumr_pinned_memory_resource_create(0, NULL, &mr), "cuMemGetMemPool");
}

TEST(a_driver_for_cuda_12_has_only_new_pinned_pools) {
    cumr_driver.version = 12080;
    take_away(CUMR_ATTRIBUTE_HOST_NUMA_POOLS);
    assert_lacks(cumr_managed_memory_resource_create(0, &pooled, &mr),
                 "CUDA 12.8, and it takes 13.0 for pools of managed memory");
    assert_lacks(cumr_pinned_memory_resource_create(0, NULL, &mr), "give options");
    assert_ok(cumr_pinned_memory_resource_create(0, &new_pinned, &mr));
    buffer = source_buffer(mr, KIB, NULL);
}

TEST(a_location_that_does_not_exist_is_refused) {
    cumr_pinned_memory_options pinned = {sizeof pinned, .numa_id = -1};
    cumr_managed_memory_options managed = {sizeof managed, .preferred_location = {7, 0}};
    assert_invalid(cumr_pinned_memory_resource_create(0, &pinned, &mr), "NUMA node -1");
    assert_invalid(cumr_managed_memory_resource_create(0, &managed, &mr), "unknown type 7");
    managed.preferred_location = (cumr_location){CUMR_LOCATION_DEVICE, 63};
    assert_invalid(cumr_managed_memory_resource_create(0, &managed, &mr), "device 63");
    managed.preferred_location = (cumr_location){CUMR_LOCATION_HOST_NUMA, 999};
    assert_invalid(cumr_managed_memory_resource_create(0, &managed, &mr), "NUMA node 999");
}

static void allocate_managed(CUstream stream) {
    const cumr_managed_memory_options options = {.struct_size = sizeof options};
    assert_ok(cumr_managed_memory_resource_create(0, &options, &mr));
    buffer = source_buffer(mr, 2 * MIB, stream);
    host_stream_sync(stream);
}

static cumr_managed_state state_now(void) {
    cumr_managed_state now = {.struct_size = sizeof now};
    assert_ok(cumr_device_sync(0));
    assert_ok(cumr_buffer_get_managed_state(buffer, &now));
    return now;
}

TEST(advice_and_a_prefetch_can_be_read_back) {
    allocate_managed(NULL);
    assert_ok(cumr_buffer_prefetch(buffer, gpu, NULL));
    assert_ok(cumr_buffer_advise(buffer, CUMR_ADVICE_SET_READ_MOSTLY, nowhere));
    assert_ok(cumr_buffer_advise(buffer, CUMR_ADVICE_SET_PREFERRED_LOCATION, host));
    assert_ok(cumr_buffer_advise(buffer, CUMR_ADVICE_SET_ACCESSED_BY, gpu));
    cumr_managed_state now = state_now();
    assert_true(now.read_mostly && now.accessed_by_devices == 1 && !now.accessed_by_host);
    assert_int_equal(now.preferred_location.type, CUMR_LOCATION_HOST);
    assert_int_equal(now.last_prefetch_location.type, CUMR_LOCATION_DEVICE);
    assert_ok(cumr_buffer_advise(buffer, CUMR_ADVICE_UNSET_READ_MOSTLY, nowhere));
    assert_ok(cumr_buffer_advise(buffer, CUMR_ADVICE_UNSET_PREFERRED_LOCATION, nowhere));
    assert_ok(cumr_buffer_advise(buffer, CUMR_ADVICE_UNSET_ACCESSED_BY, gpu));
    now = state_now();
    assert_false(now.read_mostly || now.accessed_by_devices || now.preferred_location.type);
}

TEST(bad_advice_is_refused) {
    const cumr_location node = {CUMR_LOCATION_HOST_NUMA, 0};
    allocate_managed(NULL);
    assert_invalid(cumr_buffer_advise(buffer, 0, host), "0 is no advice");
    assert_invalid(cumr_buffer_advise(buffer, 7, host), "7 is no advice");
    assert_invalid(cumr_buffer_advise(buffer, CUMR_ADVICE_SET_ACCESSED_BY, node), "NUMA");
    assert_invalid(cumr_buffer_advise(buffer, CUMR_ADVICE_SET_ACCESSED_BY, nowhere), "missing");
    assert_invalid(cumr_buffer_prefetch(buffer, nowhere, NULL), "missing");
    assert_invalid(cumr_buffer_prefetch(NULL, host, NULL), "buffer is NULL");
    assert_invalid(cumr_buffer_get_managed_state(buffer, NULL), "state is NULL");
    assert_invalid(cumr_buffer_get_managed_state(buffer, &(cumr_managed_state){0}), "struct_size");
}

TEST(a_capture_refuses_a_prefetch_and_survives_that_and_advice) {
    allocate_managed(NULL);
    CUstream stream = host_stream_create();
    capture_begin(stream);
    assert_invalid(cumr_buffer_prefetch(buffer, gpu, stream), "capturing");
    assert_ok(cumr_buffer_advise(buffer, CUMR_ADVICE_SET_READ_MOSTLY, nowhere));
    assert_true(capture_end());
    host_stream_destroy(stream);
}

TEST(a_synchronous_release_waits_for_its_stream) {
    CUstream stream = host_stream_create();
    assert_ok(cumr_synchronous_memory_resource_create(0, &mr));
    void *ptr = allocate_on(mr, KIB, stream);
    hold(stream);
    resume_soon();
    assert_ok(cumr_deallocate(mr, ptr));
    assert_true(has_waited_for_resume());
    host_stream_destroy(stream);
}

static unsigned who_can_reach(void) {
    int count;
    unsigned devices = 0;
    assert_ok(cumr_device_count(&count));
    for (int device = 0; device < count; device++) {
        bool can;
        assert_ok(cumr_pool_is_accessible_by(mr, device, &can));
        devices |= (unsigned)can << device;
    }
    return devices;
}

TEST(a_pools_own_device_always_reaches_it) {
    assert_ok(cumr_pinned_memory_resource_create(0, &new_pinned, &mr));
    assert_ok(cumr_pool_set_peers(mr, (int[]){0}, 1));
    assert_ok(cumr_pool_set_peers(mr, NULL, 0));
    assert_invalid(cumr_pool_set_peers(mr, NULL, 1), "NULL");
    assert_invalid(cumr_pool_set_peers(mr, (int[]){-1}, 1), "does not exist");
    assert_true(who_can_reach() & 1);
    buffer = source_buffer(mr, KIB, NULL);
    assert_true(is_usable(cumr_buffer_ptr(buffer), KIB));
}

TEST(a_change_of_peers_that_fails_at_any_point_changes_nothing) {
    skip_unless_simulated();
    configure_simulator(0, 4);
    assert_ok(cumr_device_memory_resource_create(0, &new_pool, &mr));
    assert_ok(cumr_pool_set_peers(mr, (int[]){1}, 1));
    cumr_status status = CUMR_ERROR_DRIVER;
    size_t call = 0;
    while (status != CUMR_OK) {
        assert_int_equal(who_can_reach(), 0x3);
        assert_ok(cumr_sim_fail_call(++call));
        status = cumr_pool_set_peers(mr, (int[]){3, 2, 3}, 3);
        assert_ok(cumr_sim_fail_call(0));
    }
    assert_true(call > 3);
    assert_int_equal(who_can_reach(), 0xd);
}

TEST(managed_memory_is_every_devices_and_other_resources_have_no_peers) {
    skip_unless_simulated();
    bool can;
    configure_simulator(0, 6);
    assert_ok(cumr_managed_memory_resource_create(0, &pooled, &mr));
    assert_int_equal(who_can_reach(), 0x3f);
    assert_lacks(cumr_pool_set_peers(mr, NULL, 0), "every device can reach it");
    cumr_resource_release(mr);
    assert_ok(cumr_legacy_pinned_memory_resource_create(0, &mr));
    assert_invalid(cumr_pool_set_peers(mr, NULL, 0), "LegacyPinnedMemoryResource, not a pool");
    assert_invalid(cumr_pool_is_accessible_by(mr, 0, &can), "not a pool");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE(a_device_without_pools_still_has_synchronous_memory),
        FIXTURE(what_else_a_device_lacks_is_named),
        FIXTURE(a_driver_for_cuda_12_has_only_new_pinned_pools),
        FIXTURE(a_location_that_does_not_exist_is_refused),
        FIXTURE(advice_and_a_prefetch_can_be_read_back),
        FIXTURE(bad_advice_is_refused),
        FIXTURE(a_capture_refuses_a_prefetch_and_survives_that_and_advice),
        FIXTURE(a_synchronous_release_waits_for_its_stream),
        FIXTURE(a_pools_own_device_always_reaches_it),
        FIXTURE(a_change_of_peers_that_fails_at_any_point_changes_nothing),
        FIXTURE(managed_memory_is_every_devices_and_other_resources_have_no_peers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

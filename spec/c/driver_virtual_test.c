/* Virtual memory management, the same on the driver and on the simulator. */
#include "c/check.h"

#define PAGE (2 * MIB)
#define RANGE (8 * PAGE)

/* A range of eight pages. The first two map large, and the third maps small. */
static CUdeviceptr range;
static CUmemGenericAllocationHandle large, small;

static void map(CUdeviceptr start, size_t size, CUmemGenericAllocationHandle physical) {
    assert_driver(cumr_driver.map(start, size, 0, physical, 0));
    assert_driver(cumr_driver.set_access(start, size, &raw_access, 1));
}

static int setup(void **state) {
    raw_setup(state);
    assert_driver(cumr_driver.address_reserve(&range, RANGE, 0, 0, 0));
    assert_driver(cumr_driver.physical_create(&large, 2 * PAGE, &raw_physical_properties, 0));
    assert_driver(cumr_driver.physical_create(&small, PAGE, &raw_physical_properties, 0));
    map(range, 2 * PAGE, large);
    map(range + 2 * PAGE, PAGE, small);
    return 0;
}

static int teardown(void **state) {
    int outcome = raw_teardown(state);
    context_push();
    assert_driver(cumr_driver.unmap(range, 2 * PAGE));
    assert_driver(cumr_driver.unmap(range + 2 * PAGE, PAGE));
    assert_driver(cumr_driver.physical_release(large));
    assert_driver(cumr_driver.physical_release(small));
    assert_driver(cumr_driver.address_free(range, RANGE));
    context_pop();
    return outcome;
}

#define MAPPED(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

static CUresult try_physical(size_t size, CUmemLocationType location) {
    CUmemAllocationProp properties = raw_physical_properties;
    CUmemGenericAllocationHandle physical;
    properties.location.type = location;
    CUresult result = cumr_driver.physical_create(&physical, size, &properties, 0);
    return result == CUDA_SUCCESS ? cumr_driver.physical_release(physical) : result;
}

TEST(the_granularity_is_2_mib) {
    size_t minimum, recommended;
    assert_driver(cumr_driver.get_granularity(&minimum, &raw_physical_properties,
                                              CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    assert_driver(cumr_driver.get_granularity(&recommended, &raw_physical_properties,
                                              CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    assert_int_equal(minimum, PAGE);
    assert_int_equal(recommended, PAGE);
}

TEST(a_range_starts_on_a_page) {
    assert_int_equal(range % PAGE, 0);
}

TEST(physical_memory_of_another_size_is_invalid) {
    assert_driver_gives(try_physical(MIB, CU_MEM_LOCATION_TYPE_DEVICE), CUDA_ERROR_INVALID_VALUE);
}

TEST(a_tib_of_physical_memory_is_out_of_memory) {
    assert_driver_gives(try_physical(MIB * MIB, CU_MEM_LOCATION_TYPE_DEVICE),
                        CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(physical_memory_can_be_on_a_numa_node) {
    assert_driver(try_physical(PAGE, CU_MEM_LOCATION_TYPE_HOST_NUMA));
}

TEST(physical_memory_can_be_on_the_host_since_cuda_13) {
    if (!driver_has_cuda_13()) skip();
    assert_driver(try_physical(PAGE, CU_MEM_LOCATION_TYPE_HOST));
}

TEST(a_map_at_an_offset_is_not_supported) {
    assert_driver_gives(cumr_driver.map(range + 4 * PAGE, PAGE, PAGE, large, 0),
                        CUDA_ERROR_NOT_SUPPORTED);
}

TEST(a_map_of_part_of_a_handle_is_not_supported) {
    assert_driver_gives(cumr_driver.map(range + 4 * PAGE, PAGE, 0, large, 0),
                        CUDA_ERROR_NOT_SUPPORTED);
}

TEST(a_map_over_a_mapping_is_invalid) {
    assert_driver_gives(cumr_driver.map(range, PAGE, 0, small, 0), CUDA_ERROR_INVALID_VALUE);
}

TEST(an_unmap_of_part_of_a_mapping_is_invalid) {
    assert_driver_gives(cumr_driver.unmap(range, PAGE), CUDA_ERROR_INVALID_VALUE);
}

TEST(a_range_that_is_still_mapped_cannot_be_freed) {
    assert_driver_gives(cumr_driver.address_free(range, RANGE), CUDA_ERROR_INVALID_VALUE);
}

TEST(part_of_a_range_cannot_be_freed) {
    assert_driver_gives(cumr_driver.address_free(range + 4 * PAGE, 4 * PAGE),
                        CUDA_ERROR_INVALID_VALUE);
}

TEST(one_handle_at_two_addresses_is_the_same_memory) {
    map(range + 4 * PAGE, PAGE, small);
    assert_driver(cumr_driver.fill_8(range + 2 * PAGE, 7, 64, raw.stream));
    assert_int_equal(raw_read(range + 4 * PAGE), 7);
    assert_driver(cumr_driver.unmap(range + 4 * PAGE, PAGE));
}

TEST(one_fill_can_span_two_mappings) {
    assert_driver(cumr_driver.fill_8(range + 2 * PAGE - 64, 7, 128, raw.stream));
    assert_int_equal(raw_read(range + 2 * PAGE - 64), 7);
    assert_int_equal(raw_read(range + 2 * PAGE + 63), 7);
}

TEST(one_unmap_can_span_two_mappings_and_their_handles_keep_the_data) {
    assert_driver(cumr_driver.fill_8(range, 7, 64, raw.stream));
    host_stream_sync(raw.stream);
    assert_driver(cumr_driver.unmap(range, 3 * PAGE));
    map(range, 2 * PAGE, large);
    map(range + 2 * PAGE, PAGE, small);
    assert_int_equal(raw_read(range), 7);
}

TEST(a_mapping_keeps_its_memory_after_the_handles_release) {
    CUdeviceptr start = raw_map(PAGE);
    assert_driver(cumr_driver.fill_8(start, 7, 64, raw.stream));
    assert_int_equal(raw_read(start), 7);
    raw_unmap(start, PAGE);
}

TEST(an_unmap_does_not_wait_for_queued_work) {
    CUdeviceptr start = raw_map(PAGE);
    hold(raw.stream);
    raw_unmap(start, PAGE);
    assert_true(resume());
}

TEST(making_a_mapping_does_not_wait_for_queued_work) {
    hold(raw.stream);
    CUdeviceptr start = raw_map(PAGE);
    assert_true(resume());
    raw_unmap(start, PAGE);
}

TEST(a_pointer_into_a_mapping_names_its_device) {
    int ordinal = -1;
    assert_driver(cumr_driver.pointer_get_attribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                                    range + 8));
    assert_int_equal(ordinal, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        MAPPED(the_granularity_is_2_mib),
        MAPPED(a_range_starts_on_a_page),
        MAPPED(physical_memory_of_another_size_is_invalid),
        MAPPED(a_tib_of_physical_memory_is_out_of_memory),
        MAPPED(physical_memory_can_be_on_a_numa_node),
        MAPPED(physical_memory_can_be_on_the_host_since_cuda_13),
        MAPPED(a_map_at_an_offset_is_not_supported),
        MAPPED(a_map_of_part_of_a_handle_is_not_supported),
        MAPPED(a_map_over_a_mapping_is_invalid),
        MAPPED(an_unmap_of_part_of_a_mapping_is_invalid),
        MAPPED(a_range_that_is_still_mapped_cannot_be_freed),
        MAPPED(part_of_a_range_cannot_be_freed),
        MAPPED(one_handle_at_two_addresses_is_the_same_memory),
        MAPPED(one_fill_can_span_two_mappings),
        MAPPED(one_unmap_can_span_two_mappings_and_their_handles_keep_the_data),
        MAPPED(a_mapping_keeps_its_memory_after_the_handles_release),
        MAPPED(an_unmap_does_not_wait_for_queued_work),
        MAPPED(making_a_mapping_does_not_wait_for_queued_work),
        MAPPED(a_pointer_into_a_mapping_names_its_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

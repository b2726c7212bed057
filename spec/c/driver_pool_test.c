/* Stream-ordered pools, the same on the driver and on the simulator. */
#include "c/check.h"

#include <stdlib.h>

static cuuint64_t figure(CUmemoryPool pool, CUmemPool_attribute attribute) {
    cuuint64_t value;
    assert_driver(cumr_driver.pool_get_attribute(pool, attribute, &value));
    return value;
}

static cuuint64_t used(void) {
    return figure(raw.pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
}

static cuuint64_t reserved(void) {
    return figure(raw.pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
}

static CUresult set_figure(CUmemPool_attribute attribute, cuuint64_t value) {
    return cumr_driver.pool_set_attribute(raw.pool, attribute, &value);
}

static void release(CUdeviceptr ptr) {
    assert_driver(cumr_driver.pool_free(ptr, raw.stream));
}

static void release_block(void) {
    release(raw.block);
    raw.block = 0;
}

static void destroy_pool(void) {
    assert_driver(cumr_driver.pool_destroy(raw.pool));
    raw.pool = NULL;
}

TEST(zero_bytes_give_pointer_zero) {
    CUdeviceptr ptr = 1;
    assert_driver(cumr_driver.pool_allocate(&ptr, 0, raw.pool, raw.stream));
    assert_int_equal(ptr, 0);
}

TEST(one_byte_takes_512) {
    CUdeviceptr first = raw_allocate(1), second = raw_allocate(1);
    release(first);
    release(second);
    assert_int_equal(first % 512, 0);
    assert_int_equal(llabs((long long)(second - first)), 512);
}

TEST(more_than_the_device_has_is_out_of_memory) {
    CUdeviceptr ptr;
    assert_driver_gives(cumr_driver.pool_allocate(&ptr, (size_t)*state, raw.pool, raw.stream),
                        CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(an_interior_pointer_cannot_be_freed) {
    assert_driver_gives(cumr_driver.pool_free(raw.block + 8, raw.stream), CUDA_ERROR_INVALID_VALUE);
}

TEST(a_max_size_of_2_mib_gives_32) {
    CUmemPoolProps properties = raw_pool_properties;
    CUmemoryPool pool;
    CUdeviceptr blocks[64];
    CUresult result = CUDA_SUCCESS;
    size_t count = 0;
    properties.maxSize = 2 * MIB;
    assert_driver(cumr_driver.pool_create(&pool, &properties));
    for (; count < COUNT_OF(blocks); count++) {
        result = cumr_driver.pool_allocate(&blocks[count], MIB, pool, raw.stream);
        if (result != CUDA_SUCCESS) break;
    }
    for (size_t i = 0; i < count; i++) release(blocks[i]);
    host_stream_sync(raw.stream);
    assert_driver(cumr_driver.pool_destroy(pool));
    assert_int_equal(count, 32);
    assert_driver_gives(result, CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(a_block_outlives_its_pool_and_can_be_freed) {
    destroy_pool();
    assert_int_equal(raw_read(raw.block), 0);
    release_block();
}

TEST(a_device_keeps_one_current_pool) {
    CUmemoryPool first, second;
    assert_driver(cumr_driver.device_get_pool(&first, 0));
    assert_driver(cumr_driver.device_get_pool(&second, 0));
    assert_ptr_equal(first, second);
    assert_ptr_not_equal(first, raw.pool);
}

TEST(a_new_pool_reuses_freely_and_has_a_threshold_of_zero) {
    CUmemoryPool pool;
    assert_driver(cumr_driver.pool_create(&pool, &raw_pool_properties));
    for (CUmemPool_attribute flag = 1; flag < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD; flag++) {
        int value = 0;
        assert_driver(cumr_driver.pool_get_attribute(pool, flag, &value));
        assert_int_equal(value, 1);
    }
    assert_int_equal(figure(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 0);
    assert_driver(cumr_driver.pool_destroy(pool));
}

TEST(used_bytes_are_those_asked_for) {
    CUdeviceptr ptr = raw_allocate(1000);
    cuuint64_t bytes = used();
    release(ptr);
    assert_int_equal(bytes, RAW_BLOCK_SIZE + 1000);
}

TEST(used_bytes_fall_at_the_free_even_on_a_held_stream) {
    hold(raw.stream);
    release_block();
    assert_int_equal(used(), 0);
    assert_true(resume());
}

TEST(a_pool_reserves_32_mib_at_a_time) {
    assert_int_equal(reserved(), 32 * MIB);
}

TEST(a_high_mark_stays_until_it_is_reset_to_the_current_figure) {
    release(raw_allocate(MIB));
    host_stream_sync(raw.stream);
    assert_int_equal(figure(raw.pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), RAW_BLOCK_SIZE + MIB);
    assert_driver(set_figure(CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0));
    assert_int_equal(figure(raw.pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), RAW_BLOCK_SIZE);
}

TEST(a_figure_cannot_be_set) {
    assert_driver_gives(set_figure(CU_MEMPOOL_ATTR_USED_MEM_HIGH, 1), CUDA_ERROR_INVALID_VALUE);
    assert_driver_gives(set_figure(CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 0), CUDA_ERROR_INVALID_VALUE);
}

TEST(a_sync_gives_back_what_is_above_the_threshold) {
    assert_driver(set_figure(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 0));
    release_block();
    host_stream_sync(raw.stream);
    assert_int_equal(reserved(), 0);
}

TEST(a_trim_gives_back_what_the_threshold_kept) {
    release_block();
    host_stream_sync(raw.stream);
    assert_int_not_equal(reserved(), 0);
    assert_driver(cumr_driver.pool_trim(raw.pool, 0));
    assert_int_equal(reserved(), 0);
}

TEST(a_trim_spares_a_block_whose_free_is_pending) {
    hold(raw.stream);
    release_block();
    assert_driver(cumr_driver.pool_trim(raw.pool, 0));
    assert_int_not_equal(reserved(), 0);
    assert_true(resume());
}

TEST(a_stream_gets_back_a_block_whose_free_it_has_not_reached) {
    CUdeviceptr freed = raw.block;
    hold(raw.stream);
    release_block();
    raw.block = raw_allocate(RAW_BLOCK_SIZE);
    assert_int_equal(raw.block, freed);
    assert_true(resume());
}

TEST(another_stream_does_not_get_that_block_or_waits_for_it) {
    CUdeviceptr freed = raw.block;
    hold(raw.stream);
    release_block();
    assert_driver(cumr_driver.pool_allocate(&raw.block, RAW_BLOCK_SIZE, raw.pool, raw.other));
    bool overlaps = llabs((long long)(raw.block - freed)) < RAW_BLOCK_SIZE;
    assert_false(overlaps && stream_is_idle(raw.other));
    assert_true(resume());
}

static CUresult locate(CUdeviceptr ptr, int *ordinal) {
    *ordinal = -1;
    return cumr_driver.pointer_get_attribute(ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ptr);
}

TEST(a_pointer_into_a_block_names_its_device) {
    int ordinal;
    assert_driver(locate(raw.block + 8, &ordinal));
    assert_int_equal(ordinal, 0);
}

TEST(a_block_names_its_device_before_its_stream_has_reached_it) {
    int ordinal;
    hold(raw.stream);
    CUdeviceptr ptr = raw_allocate(64);
    CUresult result = locate(ptr, &ordinal);
    release(ptr);
    assert_driver(result);
    assert_int_equal(ordinal, 0);
}

TEST(memory_from_malloc_names_no_device) {
    int ordinal;
    void *memory = malloc(64);
    CUresult result = locate((uintptr_t)memory, &ordinal);
    free(memory);
    assert_driver_gives(result, CUDA_ERROR_INVALID_VALUE);
}

static CUresult try_pool(CUmemAllocationType type, CUmemLocationType location,
                         CUmemAllocationHandleType handles) {
    CUmemPoolProps properties = {
        .allocType = type, .handleTypes = handles, .location.type = location};
    if (type == CU_MEM_ALLOCATION_TYPE_PINNED) properties.maxSize = 64 * MIB;
    CUmemoryPool pool;
    CUresult result = cumr_driver.pool_create(&pool, &properties);
    return result == CUDA_SUCCESS ? cumr_driver.pool_destroy(pool) : result;
}

TEST(a_host_pool_cannot_have_descriptors) {
    assert_driver_gives(try_pool(CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_HOST,
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                        CUDA_ERROR_INVALID_VALUE);
}

TEST(a_numa_nodes_pool_can_have_descriptors) {
    assert_driver(try_pool(CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_HOST_NUMA,
                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
}

TEST(a_managed_pool_can_be_created_since_cuda_13) {
    const CUmemAllocationType managed = (CUmemAllocationType)2;
    if (!driver_has_cuda_13()) skip();
    assert_driver(try_pool(managed, CU_MEM_LOCATION_TYPE_DEVICE, CU_MEM_HANDLE_TYPE_NONE));
}

/* About 816 with 80 GiB. Each pool's address range grows with the device's memory. */
TEST(address_space_runs_out_after_some_hundred_pools_of_default_size) {
    static CUmemoryPool pools[1000];
    size_t count = 0, free_bytes, total_bytes;
    CUresult result = CUDA_SUCCESS;
    assert_driver(cumr_driver.memory_get_info(&free_bytes, &total_bytes));
    if (total_bytes < 75000 * MIB || total_bytes > 85000 * MIB) skip();
    while (result == CUDA_SUCCESS && count < COUNT_OF(pools)) {
        CUdeviceptr ptr;
        result = cumr_driver.pool_create(&pools[count], &raw_pool_properties);
        if (result != CUDA_SUCCESS) break;
        result = cumr_driver.pool_allocate(&ptr, 64, pools[count++], raw.stream);
        if (result == CUDA_SUCCESS) release(ptr);
        host_stream_sync(raw.stream);
    }
    for (size_t i = 0; i < count; i++) assert_driver(cumr_driver.pool_destroy(pools[i]));
    assert_driver_gives(result, CUDA_ERROR_OUT_OF_MEMORY);
    assert_in_range(count, 750, 850);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RAW_WITH(more_than_the_device_has_is_out_of_memory, "1 TiB", 1ULL << 40),
        RAW_WITH(more_than_the_device_has_is_out_of_memory, "almost 128 TiB", (1ULL << 47) - 1),
        RAW(zero_bytes_give_pointer_zero),
        RAW(one_byte_takes_512),
        RAW(an_interior_pointer_cannot_be_freed),
        RAW(a_max_size_of_2_mib_gives_32),
        RAW(a_block_outlives_its_pool_and_can_be_freed),
        RAW(a_device_keeps_one_current_pool),
        RAW(a_new_pool_reuses_freely_and_has_a_threshold_of_zero),
        RAW(used_bytes_are_those_asked_for),
        RAW(used_bytes_fall_at_the_free_even_on_a_held_stream),
        RAW(a_pool_reserves_32_mib_at_a_time),
        RAW(a_high_mark_stays_until_it_is_reset_to_the_current_figure),
        RAW(a_figure_cannot_be_set),
        RAW(a_sync_gives_back_what_is_above_the_threshold),
        RAW(a_trim_gives_back_what_the_threshold_kept),
        RAW(a_trim_spares_a_block_whose_free_is_pending),
        RAW(a_stream_gets_back_a_block_whose_free_it_has_not_reached),
        RAW(another_stream_does_not_get_that_block_or_waits_for_it),
        RAW(a_pointer_into_a_block_names_its_device),
        RAW(a_block_names_its_device_before_its_stream_has_reached_it),
        RAW(memory_from_malloc_names_no_device),
        RAW(a_host_pool_cannot_have_descriptors),
        RAW(a_numa_nodes_pool_can_have_descriptors),
        RAW(a_managed_pool_can_be_created_since_cuda_13),
        RAW(address_space_runs_out_after_some_hundred_pools_of_default_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

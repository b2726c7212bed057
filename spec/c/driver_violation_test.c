/* What the driver would let corrupt silently, and the simulator reports. None of it is ever tried
 * on a GPU. */
#include "c/check.h"

static CUresult fill(CUdeviceptr start, CUstream stream) {
    return cumr_driver.fill_8(start, 7, 64, stream);
}

static CUdeviceptr freed_block(void) {
    CUdeviceptr ptr = raw_allocate(64);
    assert_driver(cumr_driver.pool_free(ptr, raw.stream));
    return ptr;
}

TEST(a_write_after_a_free_is_reported) {
    assert_driver_gives(fill(freed_block(), raw.stream), CUDA_ERROR_INVALID_VALUE);
    assert_violation("use after free");
}

TEST(a_read_after_a_free_is_reported) {
    assert_driver_gives(cumr_driver.copy_on_device(raw.block, freed_block(), 64, raw.stream),
                        CUDA_ERROR_INVALID_VALUE);
    assert_violation("use after free");
}

TEST(a_free_that_overtakes_another_streams_work_is_reported) {
    CUdeviceptr ptr = raw_allocate(64);
    hold(raw.other);
    assert_driver(fill(ptr, raw.other));
    assert_driver(cumr_driver.pool_free(ptr, raw.stream));
    assert_true(resume());
    assert_violation("freed while another stream had work on it");
}

TEST(a_write_that_overtakes_another_streams_work_is_reported) {
    hold(raw.other);
    assert_driver(fill(raw.block, raw.other));
    assert_driver(fill(raw.block + 32, raw.stream));
    assert_violation("reuse with work pending");
}

TEST(a_pool_destroyed_with_a_free_pending_is_reported) {
    CUmemoryPool pool;
    CUdeviceptr ptr;
    assert_driver(cumr_driver.pool_create(&pool, &raw_pool_properties));
    assert_driver(cumr_driver.pool_allocate(&ptr, 64, pool, raw.stream));
    hold(raw.stream);
    assert_driver(cumr_driver.pool_free(ptr, raw.stream));
    assert_driver(cumr_driver.pool_destroy(pool));
    assert_true(resume());
    assert_violation("destroyed with frees pending");
}

TEST(an_unmap_under_pending_work_is_reported) {
    CUdeviceptr start = raw_map(2 * MIB);
    hold(raw.stream);
    assert_driver(fill(start, raw.stream));
    raw_unmap(start, 2 * MIB);
    assert_violation("unmap with work pending");
}

TEST(a_use_of_a_destroyed_stream_is_reported) {
    CUstream stream = host_stream_create();
    host_stream_destroy(stream);
    assert_driver_gives(fill(raw.block, stream), CUDA_ERROR_INVALID_HANDLE);
    assert_violation("was destroyed");
}

TEST(the_same_work_in_the_right_order_is_no_violation) {
    size_t before = cumr_sim_violations();
    CUdeviceptr ptr = raw_allocate(64);
    hold(raw.other);
    assert_driver(fill(ptr, raw.other));
    host_stream_wait(raw.stream, raw.other);
    assert_driver(fill(ptr, raw.stream));
    assert_driver(cumr_driver.pool_free(ptr, raw.stream));
    assert_true(resume());
    assert_int_equal(cumr_sim_violations(), before);
}

TEST(a_double_free_is_refused) {
    assert_driver_gives(cumr_driver.pool_free(freed_block(), raw.stream), CUDA_ERROR_INVALID_VALUE);
}

TEST(work_past_a_blocks_end_is_refused) {
    assert_driver_gives(fill(raw.block + RAW_BLOCK_SIZE - 63, raw.stream),
                        CUDA_ERROR_INVALID_VALUE);
}

TEST(work_on_an_unmapped_range_is_refused) {
    CUdeviceptr start = raw_map(2 * MIB);
    raw_unmap(start, 2 * MIB);
    assert_driver_gives(fill(start, raw.stream), CUDA_ERROR_INVALID_VALUE);
}

TEST(only_on_the_simulator) {
    skip();
}

int main(void) {
    const struct CMUnitTest skipped[] = {cmocka_unit_test(only_on_the_simulator)};
    if (!gate_is_simulated()) return cmocka_run_group_tests(skipped, NULL, NULL);
    const struct CMUnitTest tests[] = {
        RAW(a_write_after_a_free_is_reported),
        RAW(a_read_after_a_free_is_reported),
        RAW(a_free_that_overtakes_another_streams_work_is_reported),
        RAW(a_write_that_overtakes_another_streams_work_is_reported),
        RAW(a_pool_destroyed_with_a_free_pending_is_reported),
        RAW(an_unmap_under_pending_work_is_reported),
        RAW(a_use_of_a_destroyed_stream_is_reported),
        RAW(the_same_work_in_the_right_order_is_no_violation),
        RAW(a_double_free_is_refused),
        RAW(work_past_a_blocks_end_is_refused),
        RAW(work_on_an_unmapped_range_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

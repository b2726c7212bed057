/* What the driver does with graph, synchronous, pinned and managed memory. */
#include "c/check.h"

#include <stdlib.h>

enum { SIZE = RAW_BLOCK_SIZE };

static CUgraph graph;
static CUgraphExec instance;

static void end_and_instantiate(unsigned long long flags) {
    graph = capture_end_with_graph();
    assert_driver(cumr_driver.graph_instantiate(&instance, graph, flags));
}

/* The graph allocates and fills, and does not free. */
static CUdeviceptr capture_allocation(unsigned long long flags) {
    CUdeviceptr ptr;
    capture_begin(raw.stream);
    assert_driver(cumr_driver.stream_allocate(&ptr, SIZE, raw.stream));
    assert_driver(cumr_driver.fill_8(ptr, 'g', SIZE, raw.stream));
    end_and_instantiate(flags);
    return ptr;
}

static void destroy_both(void) {
    assert_driver(cumr_driver.graph_exec_destroy(instance));
    graph_destroy(graph);
}

static cuuint64_t graph_figure(CUgraphMem_attribute attribute) {
    cuuint64_t bytes;
    assert_driver(cumr_driver.graph_memory_get(0, attribute, &bytes));
    return bytes;
}

static cuuint64_t reserved_after_trim(void) {
    assert_driver(cumr_driver.context_synchronize());
    assert_driver(cumr_driver.graph_memory_trim(0));
    return graph_figure(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT);
}

TEST(graph_memory_can_be_freed_only_once_for_each_launch) {
    CUdeviceptr ptr = capture_allocation(0);
    assert_driver_gives(cumr_driver.pool_free(ptr, raw.stream), CUDA_ERROR_INVALID_VALUE);
    assert_driver(cumr_driver.graph_launch(instance, raw.stream));
    assert_driver(cumr_driver.pool_free(ptr, raw.stream));
    assert_driver_gives(cumr_driver.pool_free(ptr, raw.stream), CUDA_ERROR_INVALID_VALUE);
    destroy_both();
}

TEST(a_second_launch_over_live_memory_needs_the_flag_that_frees_it) {
    for (int frees = 0; frees < 2; frees++) {
        CUdeviceptr ptr =
            capture_allocation(frees ? CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH : 0);
        assert_driver(cumr_driver.graph_launch(instance, raw.stream));
        assert_driver_gives(cumr_driver.graph_launch(instance, raw.stream),
                            frees ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
        assert_driver(cumr_driver.pool_free(ptr, raw.stream));
        destroy_both();
    }
}

TEST(graph_memory_outlives_its_graph_and_a_trim_until_it_is_freed) {
    CUdeviceptr ptr = capture_allocation(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    assert_driver(cumr_driver.graph_launch(instance, raw.stream));
    destroy_both();
    assert_true(reserved_after_trim() >= SIZE);
    assert_int_equal(raw_read(ptr + SIZE - 1), 'g');
    assert_driver(cumr_driver.pool_free(ptr, raw.other));
    assert_int_equal(reserved_after_trim(), 0);

    cuuint64_t zero = 0;
    assert_true(graph_figure(CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) >= SIZE);
    assert_driver(cumr_driver.graph_memory_set(0, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, &zero));
    assert_int_equal(graph_figure(CU_GRAPH_MEM_ATTR_USED_MEM_HIGH), 0);
}

TEST(a_graph_keeps_its_addresses_when_its_instance_is_gone) {
    CUdeviceptr first = capture_allocation(0);
    CUgraph first_graph = graph;
    assert_driver(cumr_driver.graph_exec_destroy(instance));
    assert_int_not_equal(capture_allocation(0), first);
    destroy_both();
    graph_destroy(first_graph);
}

static void capture_fill(void) {
    capture_begin(raw.stream);
    assert_driver(cumr_driver.fill_8(raw.block, 'g', SIZE, raw.stream));
    end_and_instantiate(0);
    assert_driver(cumr_driver.graph_launch(instance, raw.stream));
    assert_driver(cumr_driver.fill_8(raw.block, 0, SIZE, raw.stream));
    host_stream_sync(raw.stream);
}

TEST(a_launch_that_is_queued_survives_its_graph) {
    capture_fill();
    hold(raw.stream);
    assert_driver(cumr_driver.graph_launch(instance, raw.stream));
    destroy_both();
    assert_true(resume());
    assert_int_equal(raw_read(raw.block), 'g');
}

TEST(a_launch_waits_for_the_one_before_it_on_any_stream) {
    capture_fill();
    hold(raw.other);
    assert_driver(cumr_driver.graph_launch(instance, raw.other));
    assert_driver(cumr_driver.graph_launch(instance, raw.stream));
    assert_false(stream_is_idle(raw.stream));
    assert_true(resume());
    assert_int_equal(raw_read(raw.block), 'g');
    destroy_both();
}

TEST(in_relaxed_mode_synchronous_memory_comes_and_goes_beside_a_capture) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUdeviceptr on_device = 0;
    void *on_host = NULL;
    capture_begin(raw.stream);
    cumr_driver.exchange_capture_mode(&mode);
    CUresult result = cumr_driver.memory_allocate(&on_device, SIZE);
    if (!result) result = cumr_driver.memory_free(on_device);
    if (!result) result = cumr_driver.host_allocate(&on_host, SIZE, CU_MEMHOSTALLOC_PORTABLE);
    if (!result) result = cumr_driver.host_free(on_host);
    cumr_driver.exchange_capture_mode(&mode);
    assert_driver(result);
    assert_true(capture_end());
}

TEST(registered_memory_is_copied_without_a_wait_and_within_its_range) {
    enum { HOST_PAGE = 65536 };
    char *host = aligned_alloc(HOST_PAGE, (size_t)2 * HOST_PAGE);
    assert_driver(cumr_driver.host_register(host, HOST_PAGE, CU_MEMHOSTREGISTER_PORTABLE));
    assert_driver_gives(cumr_driver.host_register(host, HOST_PAGE, 0),
                        CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    assert_driver_gives(
        cumr_driver.copy((uintptr_t)host + HOST_PAGE - 1, raw.block, RAW_BLOCK_SIZE, raw.stream),
        CUDA_ERROR_INVALID_VALUE);
    *host = 1;
    hold(raw.stream);
    assert_driver(cumr_driver.copy((uintptr_t)host, raw.block, RAW_BLOCK_SIZE, raw.stream));
    assert_true(resume());
    host_stream_sync(raw.stream);
    assert_int_equal(*host, 0);
    assert_driver(cumr_driver.host_unregister(host));
    assert_driver_gives(cumr_driver.host_unregister(host), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    free(host);
}

static unsigned pointer_attribute(CUpointer_attribute attribute, CUdeviceptr ptr) {
    unsigned value = 0;
    assert_driver(cumr_driver.pointer_get_attribute(&value, attribute, ptr));
    return value;
}

TEST(the_device_fills_page_locked_memory_at_the_hosts_address) {
    void *ptr;
    assert_driver(cumr_driver.host_allocate(&ptr, SIZE,
                                            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    assert_int_equal((uintptr_t)ptr % CUMR_ALIGNMENT, 0);
    assert_int_equal(pointer_attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)ptr),
                     CU_MEMORYTYPE_HOST);
    assert_driver(cumr_driver.fill_8((uintptr_t)ptr, 'p', SIZE, raw.stream));
    host_stream_sync(raw.stream);
    assert_int_equal(((char *)ptr)[SIZE - 1], 'p');
    assert_driver(cumr_driver.host_free(ptr));
}

static CUdeviceptr replace_pool(CUmemAllocationType type, CUmemLocationType location) {
    const CUmemPoolProps properties = {.allocType = type, .location.type = location};
    assert_driver(cumr_driver.pool_destroy(raw.pool));
    raw.pool = NULL;
    assert_driver(cumr_driver.pool_create(&raw.pool, &properties));
    CUdeviceptr ptr = raw_allocate(2 * MIB);
    host_stream_sync(raw.stream);
    return ptr;
}

TEST(a_pinned_pool_has_to_let_the_device_in_and_refuses_directed_copies) {
    CUdeviceptr ptr = replace_pool(CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_HOST_NUMA);
    CUmemLocation device = raw_access.location;
    CUmemAccess_flags flags;
    assert_driver(cumr_driver.pool_get_access(&flags, raw.pool, &device));
    assert_int_equal(flags, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    assert_driver(cumr_driver.pool_set_access(raw.pool, &raw_access, 1));
    assert_driver(cumr_driver.fill_8(ptr, 'p', SIZE, raw.stream));
    host_stream_sync(raw.stream);
    assert_int_equal(*(char *)ptr, 'p');
    assert_driver_gives(cumr_driver.copy_to_host(&flags, ptr, 1, raw.stream),
                        CUDA_ERROR_INVALID_VALUE);
    assert_driver_gives(cumr_driver.copy_on_device(raw.block, ptr, 1, raw.stream),
                        CUDA_ERROR_INVALID_VALUE);
    assert_driver(cumr_driver.pool_free(ptr, raw.stream));
}

TEST(a_numa_node_that_does_not_exist_is_invalid) {
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 999}};
    CUmemoryPool pool;
    CUresult result = cumr_driver.pool_create(&pool, &properties);
    if (result != CUDA_ERROR_INVALID_DEVICE) assert_driver_gives(result, CUDA_ERROR_INVALID_VALUE);
}

static int range_attribute(CUmem_range_attribute attribute, CUdeviceptr ptr) {
    int value;
    assert_driver(cumr_driver.range_get_attribute(&value, sizeof value, attribute, ptr, 2 * MIB));
    return value;
}

TEST(a_managed_pools_memory_takes_a_prefetch_but_no_advice) {
    skip_unless_cuda_13();
    CUdeviceptr ptr = replace_pool(CUMR_ALLOCATION_TYPE_MANAGED, CU_MEM_LOCATION_TYPE_INVALID);
    assert_driver(cumr_driver.prefetch(ptr, 2 * MIB, raw_access.location, 0, raw.stream));
    assert_driver_gives(
        cumr_driver.advise(ptr, 2 * MIB, CU_MEM_ADVISE_SET_READ_MOSTLY, raw_access.location),
        CUDA_ERROR_NOT_SUPPORTED);
    assert_driver(cumr_driver.pool_free(ptr, raw.stream));
}

TEST(other_managed_memory_takes_advice_and_device_memory_does_not) {
    const CUmemLocation host = {CU_MEM_LOCATION_TYPE_HOST, 0};
    CUdeviceptr ptr;
    assert_driver(cumr_driver.managed_allocate(&ptr, 2 * MIB, CU_MEM_ATTACH_GLOBAL));
    assert_int_equal(range_attribute(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, ptr), CU_DEVICE_INVALID);
    assert_driver(cumr_driver.advise(ptr, 2 * MIB, CU_MEM_ADVISE_SET_ACCESSED_BY, host));
    assert_int_equal(range_attribute(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, ptr), CU_DEVICE_CPU);
    assert_driver(cumr_driver.prefetch(ptr, 2 * MIB, raw_access.location, 0, raw.stream));
    host_stream_sync(raw.stream);
    assert_int_equal(range_attribute(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE, ptr),
                     CU_MEM_LOCATION_TYPE_DEVICE);
    assert_driver(cumr_driver.memory_free(ptr));
    assert_driver_gives(cumr_driver.advise(raw.block, SIZE, CU_MEM_ADVISE_SET_READ_MOSTLY, host),
                        CUDA_ERROR_INVALID_VALUE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RAW(graph_memory_can_be_freed_only_once_for_each_launch),
        RAW(a_second_launch_over_live_memory_needs_the_flag_that_frees_it),
        RAW(graph_memory_outlives_its_graph_and_a_trim_until_it_is_freed),
        RAW(a_graph_keeps_its_addresses_when_its_instance_is_gone),
        RAW(a_launch_that_is_queued_survives_its_graph),
        RAW(a_launch_waits_for_the_one_before_it_on_any_stream),
        RAW(registered_memory_is_copied_without_a_wait_and_within_its_range),
        RAW(in_relaxed_mode_synchronous_memory_comes_and_goes_beside_a_capture),
        RAW(the_device_fills_page_locked_memory_at_the_hosts_address),
        RAW(a_pinned_pool_has_to_let_the_device_in_and_refuses_directed_copies),
        RAW(a_numa_node_that_does_not_exist_is_invalid),
        RAW(a_managed_pools_memory_takes_a_prefetch_but_no_advice),
        RAW(other_managed_memory_takes_advice_and_device_memory_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

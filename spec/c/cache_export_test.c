/* What others can do with the cache's pages: RDMA, and export to another process. */
#include "c/process.h"
#include "c/script.h"
#include "resources/pages/mapped.h"

#include <stdlib.h>

enum { RDMA = 1, HANDLE = 2 };

static cumr_driver_table real;
static unsigned refused;
static size_t refusals;

static unsigned abilities_in(const CUmemAllocationProp *properties) {
    return (properties->allocFlags.gpuDirectRDMACapable ? RDMA : 0U) |
           (properties->requestedHandleTypes ? HANDLE : 0U);
}

static unsigned created_with;

static CUresult create_or_refuse(CUmemGenericAllocationHandle *handle, size_t size,
                                 const CUmemAllocationProp *properties, unsigned long long flags) {
    created_with = abilities_in(properties);
    if (!(created_with & refused)) return real.physical_create(handle, size, properties, flags);
    refusals++;
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult deny_abilities(int *value, CUdevice_attribute attribute, CUdevice device) {
    CUresult result = real.device_get_attribute(value, attribute, device);
    if (attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED ||
        attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)
        *value = 0;
    return result;
}

static int setup(void **state) {
    assert_ok(cumr_backend_load());
    real = cumr_driver;
    cumr_driver.physical_create = create_or_refuse;
    refused = 0;
    refusals = 0;
    return check_setup(state);
}

static int teardown(void **state) {
    cumr_driver = real;
    return check_teardown(state);
}

static unsigned abilities_of_device(void) {
    int has_rdma, has_handle;
    assert_driver(cumr_driver.device_get_attribute(
        &has_rdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 0));
    assert_driver(cumr_driver.device_get_attribute(
        &has_handle, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 0));
    return (has_rdma ? RDMA : 0U) | (has_handle ? HANDLE : 0U);
}

static void note_exportable(void *is_exportable, const cumr_mapped *mapping) {
    *(bool *)is_exportable = mapping->is_exportable;
}

static void assert_new_page_has(cumr_resource *mr, size_t size, unsigned abilities) {
    cumr_buffer *buffer = source_buffer(mr, size, NULL);
    uintptr_t start = (uintptr_t)cumr_buffer_ptr(buffer);
    bool is_exportable = !(abilities & HANDLE);
    cumr_ipc_descriptor *descriptor;
    assert_int_equal(created_with, abilities);
    assert_true(is_usable(cumr_buffer_ptr(buffer), KIB));
    cumr_mapped_visit(0, start, start + 1, note_exportable, &is_exportable);
    assert_int_equal(is_exportable, (abilities & HANDLE) != 0);
    assert_int_equal(cumr_buffer_ipc_descriptor(buffer, &descriptor),
                     is_exportable ? CUMR_OK : CUMR_ERROR_NOT_SUPPORTED);
    cumr_ipc_descriptor_release(descriptor);
    assert_ok(cumr_buffer_release(buffer));
}

TEST(pages_have_all_that_the_driver_does_not_refuse) {
    refused = (unsigned)(uintptr_t)*state;
    cumr_resource *mr = source_cache(0);
    assert_new_page_has(mr, KIB, abilities_of_device() & ~refused);
    refusals = 0;
    assert_new_page_has(mr, 2 * MIB, abilities_of_device() & ~refused);
    assert_int_equal(refusals, 0);
    source_assert_empty_and_release(mr);
}

TEST(nothing_is_asked_for_that_the_device_lacks) {
    cumr_driver.device_get_attribute = deny_abilities;
    cumr_resource *mr = source_cache(0);
    assert_false(cumr_resource_is_ipc_enabled(mr));
    assert_new_page_has(mr, KIB, 0);
    source_assert_empty_and_release(mr);
}

static int import_and_answer(size_t size) {
    cumr_resource *mr;
    cumr_ipc_descriptor *descriptor;
    cumr_buffer *buffer;
    char last;
    EXPECT_OK(cumr_virtual_memory_resource_create(0, NULL, &mr));
    EXPECT_OK(cumr_ipc_receive(PEER_SOCKET, -1, &descriptor));
    EXPECT_OK(cumr_buffer_from_ipc_descriptor(mr, descriptor, NULL, &buffer));
    cumr_ipc_descriptor_release(descriptor);
    EXPECT(cumr_buffer_size(buffer) == size);
    EXPECT(cumr_buffer_read(buffer, size - 1, &last, 1, NULL) == CUMR_OK && last == 'q');
    EXPECT_OK(cumr_buffer_fill(buffer, "a", 1, NULL));
    EXPECT_OK(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
    return 0;
}

TEST(another_process_reads_and_writes_a_block_and_not_its_neighbour) {
    size_t size = (uintptr_t)*state;
    cumr_resource *mr = source_cache(0);
    cumr_buffer *before = source_buffer(mr, size, NULL), *buffer = source_buffer(mr, size, NULL);
    cumr_ipc_descriptor *descriptor;
    assert_ok(cumr_buffer_fill(before, "n", 1, NULL));
    assert_ok(cumr_buffer_fill(buffer, "q", 1, NULL));
    assert_ok(cumr_buffer_ipc_descriptor(buffer, &descriptor));
    assert_ok(cumr_ipc_send(peer_start("import", (int)size), descriptor, -1));
    cumr_ipc_descriptor_release(descriptor);
    assert_int_equal(peer_end(), 0);
    assert_true(is_filled(cumr_buffer_ptr(buffer), size, 'a', NULL));
    assert_true(is_filled(cumr_buffer_ptr(before), size, 'n', NULL));
    assert_ok(cumr_buffer_release(before));
    assert_ok(cumr_buffer_release(buffer));
    source_assert_empty_and_release(mr);
}

TEST(a_block_of_too_many_pages_is_refused) {
    size_t size = 4 * MIB * (CUMR_IPC_MAX_CHUNKS + 1);
    cumr_resource *mr = source_cache(size);
    cumr_buffer *buffer = source_buffer(mr, size, NULL);
    cumr_ipc_descriptor *descriptor;
    assert_fails(cumr_buffer_ipc_descriptor(buffer, &descriptor), CUMR_ERROR_NOT_SUPPORTED,
                 "1025 pages");
    assert_ok(cumr_buffer_release(buffer));
    source_assert_empty_and_release(mr);
}

int main(int count, char **arguments) {
    if (count > 2) return import_and_answer(strtoul(arguments[2], NULL, 10));
    const struct CMUnitTest tests[] = {
        FIXTURE_WITH(pages_have_all_that_the_driver_does_not_refuse, "nothing", 0),
        FIXTURE_WITH(pages_have_all_that_the_driver_does_not_refuse, "RDMA", RDMA),
        FIXTURE_WITH(pages_have_all_that_the_driver_does_not_refuse, "the handle", HANDLE),
        FIXTURE_WITH(pages_have_all_that_the_driver_does_not_refuse, "both", RDMA | HANDLE),
        FIXTURE(nothing_is_asked_for_that_the_device_lacks),
        FIXTURE_WITH(another_process_reads_and_writes_a_block_and_not_its_neighbour, "small", KIB),
        FIXTURE_WITH(another_process_reads_and_writes_a_block_and_not_its_neighbour, "two pages",
                     11 * MIB),
        FIXTURE(a_block_of_too_many_pages_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

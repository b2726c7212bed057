/* Memory between processes, the same on the driver and on the simulator. Pools are imported by a
 * second process, since the driver does not promise that to the one that exported them. */
#include "c/sharing.h"
#include "support/send_fds.h"

#include <fcntl.h>
#include <unistd.h>

#define BY_FD CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

/* Two pages of physical memory that can be exported, and a range of eight with nothing in it. */
static CUmemGenericAllocationHandle physical;
static CUdeviceptr range;

static int setup(void **state) {
    int outcome = raw_setup(state);
    CUmemAllocationProp properties = raw_physical_properties;
    properties.requestedHandleTypes = BY_FD;
    assert_driver(cumr_driver.physical_create(&physical, 2 * PAGE, &properties, 0));
    assert_driver(cumr_driver.address_reserve(&range, 8 * PAGE, 0, 0, 0));
    return outcome;
}

static int teardown(void **state) {
    if (physical) assert_driver(cumr_driver.physical_release(physical));
    assert_driver(cumr_driver.address_free(range, 8 * PAGE));
    return raw_teardown(state);
}

#define SHAREABLE(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

static int export_physical(void) {
    int fd = -1;
    assert_driver(cumr_driver.physical_export(&fd, physical, BY_FD, 0));
    assert_true(fd >= 0);
    return fd;
}

static CUmemGenericAllocationHandle import_physical(int fd) {
    CUmemGenericAllocationHandle handle;
    assert_driver(cumr_driver.physical_import(&handle, (void *)(intptr_t)fd, BY_FD));
    return handle;
}

static CUmemGenericAllocationHandle reimport(void) {
    int fd = export_physical();
    CUmemGenericAllocationHandle handle = import_physical(fd);
    close(fd);
    return handle;
}

/* Returns the first byte of the memory, and then sets it. */
static unsigned char exchange_byte(CUmemGenericAllocationHandle handle, unsigned char byte) {
    assert_driver(cumr_driver.map(range, 2 * PAGE, 0, handle, 0));
    assert_driver(cumr_driver.set_access(range, 2 * PAGE, &raw_access, 1));
    unsigned char old = raw_read(range);
    assert_driver(cumr_driver.fill_8(range, byte, 1, raw.stream));
    host_stream_sync(raw.stream);
    assert_driver(cumr_driver.unmap(range, 2 * PAGE));
    return old;
}

TEST(each_export_is_a_new_file_descriptor_and_an_import_keeps_none) {
    assert_driver(cumr_driver.physical_release(reimport()));
    size_t before = open_fd_count();
    int one = export_physical(), other = export_physical();
    assert_int_equal(open_fd_count(), before + 2);
    CUmemGenericAllocationHandle handle = import_physical(one);
    close(one), close(other);
    assert_int_equal(open_fd_count(), before);
    assert_driver(cumr_driver.physical_release(handle));
}

TEST(a_file_descriptor_keeps_the_memory_and_each_of_two_imports_has_a_release) {
    exchange_byte(physical, 7);
    int fd = export_physical();
    assert_driver(cumr_driver.physical_release(physical));
    physical = 0;
    CUmemGenericAllocationHandle one = import_physical(fd), other = import_physical(fd);
    close(fd);
    assert_driver(cumr_driver.physical_release(one));
    assert_int_equal(exchange_byte(other, 0), 7);
    assert_driver(cumr_driver.physical_release(other));
}

TEST(an_import_names_its_device) {
    CUmemAllocationProp properties;
    CUmemGenericAllocationHandle handle = reimport();
    assert_driver(cumr_driver.physical_get_properties(&properties, handle));
    assert_int_equal(properties.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
    assert_int_equal(properties.location.id, 0);
    assert_driver(cumr_driver.physical_release(handle));
}

TEST(an_import_maps_at_no_other_size_than_its_own) {
    CUmemGenericAllocationHandle handle = reimport();
    for (size_t size = PAGE; size <= 3 * PAGE; size += 2 * PAGE) {
        CUresult result = cumr_driver.map(range, size, 0, handle, 0);
        if (result != CUDA_ERROR_INVALID_VALUE)
            assert_driver_gives(result, CUDA_ERROR_NOT_SUPPORTED);
    }
    assert_driver(cumr_driver.physical_release(handle));
}

TEST(a_file_that_is_no_allocation_imports_neither_as_memory_nor_as_a_pool) {
    int fd = open("/dev/null", O_RDWR);
    CUmemGenericAllocationHandle handle;
    CUmemoryPool pool;
    assert_driver_gives(cumr_driver.physical_import(&handle, (void *)(intptr_t)fd, BY_FD),
                        CUDA_ERROR_UNKNOWN);
    CUresult result = cumr_driver.pool_import(&pool, (void *)(intptr_t)fd, BY_FD, 0);
    assert_true(result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY);
    assert_int_equal(close(fd), 0);
}

TEST(an_export_at_the_limit_of_open_files_gives_none_and_harms_nothing) {
    int fd = 0;
    close(export_physical());
    limit_fds(0);
    CUresult result = cumr_driver.physical_export(&fd, physical, BY_FD, 0);
    lift_fd_limit();
    assert_true(result != CUDA_SUCCESS || fd < 0);
    close(export_physical());
}

TEST(a_hint_at_addresses_that_are_taken_gives_others) {
    CUdeviceptr other;
    assert_driver(cumr_driver.address_reserve(&other, PAGE, PAGE, range, 0));
    assert_true(other < range || other >= range + 8 * PAGE);
    assert_driver(cumr_driver.address_free(other, PAGE));
}

TEST(a_range_has_the_alignment_that_was_asked_for) {
    CUdeviceptr other;
    assert_driver(cumr_driver.address_reserve(&other, PAGE, 1024 * MIB, 0, 0));
    assert_int_equal(other % (1024 * MIB), 0);
    assert_driver(cumr_driver.address_free(other, PAGE));
}

enum { BLOCK_SIZE = 3000, BLOCK_BYTE = 7 };
#define EXPECT_DRIVER(call) EXPECT_OK(status_of(call))

static cumr_status status_of(CUresult result) {
    if (result == CUDA_SUCCESS) return CUMR_OK;
    return cumr_set_error(CUMR_ERROR_DRIVER, "driver error %d", (int)result);
}

static int take_export(CUmemPoolPtrExportData *data) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control;
    struct iovec part = {data, sizeof *data};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    int fd;
    EXPECT(recvmsg(PEER_SOCKET, &message, 0) == sizeof *data);
    memcpy(&fd, control.bytes + CMSG_LEN(0), sizeof fd);
    return fd;
}

static void expect_the_block_at(CUdeviceptr ptr) {
    unsigned char byte = 0;
    size_t extent = 0;
    EXPECT_DRIVER(cumr_driver.pointer_get_attribute(&extent, CU_POINTER_ATTRIBUTE_RANGE_SIZE, ptr));
    EXPECT(extent >= BLOCK_SIZE && extent <= 32 * MIB);
    EXPECT_DRIVER(cumr_driver.copy((CUdeviceptr)&byte, ptr, 1, NULL));
    EXPECT_DRIVER(cumr_driver.stream_synchronize(NULL));
    EXPECT(byte == BLOCK_BYTE);
}

static int import_pool(bool is_on_host) {
    CUmemPoolPtrExportData data;
    CUmemoryPool pool, twin;
    CUdeviceptr ptr, again;
    int fd = take_export(&data);
    context_push();
    EXPECT_DRIVER(cumr_driver.pool_import(&pool, (void *)(intptr_t)fd, BY_FD, 0));
    EXPECT_DRIVER(cumr_driver.pool_import(&twin, (void *)(intptr_t)fd, BY_FD, 0));
    close(fd);
    EXPECT(twin == pool);
    if (is_on_host) EXPECT_DRIVER(cumr_driver.pool_set_access(pool, &raw_access, 1));
    EXPECT_DRIVER(cumr_driver.pool_import_pointer(&ptr, pool, &data));
    CUresult second = cumr_driver.pool_import_pointer(&again, pool, &data);
    EXPECT(is_on_host ? second == CUDA_ERROR_ALREADY_MAPPED
                      : second == CUDA_SUCCESS && again == ptr);
    EXPECT(is_on_host || cumr_driver.pool_destroy(twin) == CUDA_ERROR_INVALID_VALUE);
    expect_the_block_at(ptr);
    EXPECT_DRIVER(cumr_driver.memory_free(ptr));
    EXPECT_DRIVER(cumr_driver.pool_import_pointer(&ptr, pool, &data));
    expect_the_block_at(ptr);
    EXPECT_DRIVER(cumr_driver.memory_free(ptr));
    EXPECT_DRIVER(cumr_driver.pool_destroy(twin));
    EXPECT_DRIVER(cumr_driver.pool_destroy(pool));
    return 0;
}

TEST(imports_of_a_pool_are_counted_and_those_of_a_pointer_are_not_and_it_tells_its_extent) {
    bool is_on_host = *state;
    CUmemPoolProps properties = raw_pool_properties;
    CUmemPoolPtrExportData data = {0}, again = {0};
    CUmemoryPool pool;
    CUdeviceptr ptr;
    int fd;
    properties.handleTypes = BY_FD;
    if (is_on_host) properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    assert_driver(cumr_driver.pool_create(&pool, &properties));
    if (is_on_host) assert_driver(cumr_driver.pool_set_access(pool, &raw_access, 1));
    assert_driver(cumr_driver.pool_allocate(&ptr, BLOCK_SIZE, pool, raw.stream));
    assert_driver(cumr_driver.fill_8(ptr, BLOCK_BYTE, BLOCK_SIZE, raw.stream));
    host_stream_sync(raw.stream);
    assert_driver(cumr_driver.pool_export(&fd, pool, BY_FD, 0));
    assert_driver(cumr_driver.pool_export_pointer(&data, ptr));
    assert_driver(cumr_driver.pool_export_pointer(&again, ptr));
    assert_memory_equal(&data, &again, sizeof data);
    assert_true(send_with_fds(peer_start("import", is_on_host), &data, sizeof data, &fd, 1));
    close(fd);
    assert_int_equal(peer_end(), 0);
    assert_driver(cumr_driver.pool_free(ptr, raw.stream));
    host_stream_sync(raw.stream);
    assert_driver(cumr_driver.pool_destroy(pool));
}

int main(int argc, char **argv) {
    if (argc == 3) return import_pool(argv[2][0] == '1');
    const struct CMUnitTest tests[] = {
        SHAREABLE(each_export_is_a_new_file_descriptor_and_an_import_keeps_none),
        SHAREABLE(a_file_descriptor_keeps_the_memory_and_each_of_two_imports_has_a_release),
        SHAREABLE(an_import_names_its_device),
        SHAREABLE(an_import_maps_at_no_other_size_than_its_own),
        SHAREABLE(a_file_that_is_no_allocation_imports_neither_as_memory_nor_as_a_pool),
        SHAREABLE(an_export_at_the_limit_of_open_files_gives_none_and_harms_nothing),
        SHAREABLE(a_hint_at_addresses_that_are_taken_gives_others),
        SHAREABLE(a_range_has_the_alignment_that_was_asked_for),
        RAW_WITH(
            imports_of_a_pool_are_counted_and_those_of_a_pointer_are_not_and_it_tells_its_extent,
            "device", 0),
        RAW_WITH(
            imports_of_a_pool_are_counted_and_those_of_a_pointer_are_not_and_it_tells_its_extent,
            "host", 1),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Descriptors of virtual memory within one process: what they hold, and which are refused. */
#include "c/sharing.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* A buffer of three chunks with the marks of seed 1, and its descriptor. */
static cumr_resource *mr;
static cumr_buffer *buffer;
static cumr_ipc_descriptor *descriptor;
static cumr_ipc_contents contents;

static void open_fixture(void) {
    mr = shared_resource(SHARED_VMM, NULL);
    buffer = shared_buffer(SHARED_VMM, mr, 1);
    descriptor = export_buffer(buffer);
    contents = contents_of(descriptor);
}

static void close_fixture(void) {
    cumr_ipc_descriptor_release(descriptor);
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
}

/* The driver opens files of its own when it first needs them. */
static int warm_up(void **state) {
    (void)state;
    open_fixture();
    assert_ok(import_altered(mr, descriptor, 0, 0, 0));
    host_stream_destroy(host_stream_create());
    close_fixture();
    return 0;
}

static int setup(void **state) {
    int outcome = balanced_setup(state);
    open_fixture();
    return outcome;
}

static int teardown(void **state) {
    lift_fd_limit();
    close_fixture();
    if (gate_is_simulated()) configure_simulator(0, 1);
    return balanced_teardown(state);
}

#define EXPORTED(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

TEST(each_export_has_a_fresh_file_descriptor_for_each_chunk_which_no_program_inherits) {
    size_t before = open_fd_count();
    cumr_ipc_descriptor *second = export_buffer(buffer);
    assert_int_equal(open_fd_count(), before + 3);
    assert_int_equal(contents.chunk_count, 3);
    assert_int_equal(contents.size, SHARED_SIZE);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(contents.sizes[i], PAGE);
        assert_int_equal(fcntl(contents_of(second).fds[i], F_GETFD), FD_CLOEXEC);
    }
    cumr_ipc_descriptor_release(cumr_ipc_descriptor_retain(second));
    assert_int_equal(open_fd_count(), before + 3);
    cumr_ipc_descriptor_release(second);
    assert_int_equal(open_fd_count(), before);
}

TEST(a_grown_buffer_imports_as_one_range_and_neither_buffer_keeps_a_file_descriptor) {
    size_t without = open_fd_count() - 3, ranges = live_count(CUMR_LIVE_RESERVATIONS);
    cumr_buffer *imported = import_buffer(mr, descriptor);
    cumr_ipc_descriptor_release(descriptor);
    descriptor = NULL;
    assert_int_equal(open_fd_count(), without);
    assert_live(CUMR_LIVE_RESERVATIONS, ranges + 1);
    assert_int_equal(cumr_buffer_size(imported), SHARED_SIZE);
    assert_true(has_marks(imported, SHARED_SIZE, 1));
    put_marks(imported, 2);
    assert_true(has_marks(buffer, SHARED_SIZE, 2));
    assert_ok(cumr_buffer_release(imported));
}

TEST(a_descriptor_imported_twice_survives_either_release_and_that_of_the_original) {
    assert_ok(cumr_buffer_release(buffer));
    buffer = NULL;
    for (int first = 0; first < 2; first++) {
        cumr_buffer *imports[] = {import_buffer(mr, descriptor), import_buffer(mr, descriptor)};
        assert_ok(cumr_buffer_release(imports[first]));
        assert_true(has_marks(imports[!first], SHARED_SIZE, 1));
        assert_ok(cumr_buffer_release(imports[!first]));
    }
}

TEST(a_slice_exports_only_the_chunks_that_it_touches) {
    cumr_buffer *slice;
    assert_ok(cumr_buffer_slice(buffer, MIB, PAGE + MIB, &slice));
    cumr_ipc_descriptor *part = export_buffer(slice);
    assert_int_equal(contents_of(part).chunk_count, 2);
    assert_int_equal(contents_of(part).offset, MIB);
    cumr_buffer *imported = import_buffer(mr, part), *grown = grow(mr, imported, 9 * PAGE);
    assert_int_equal(cumr_buffer_size(imported), PAGE + MIB);
    assert_true(has_marks(imported, PAGE + MIB, 1 + MIB));
    assert_true(has_marks(grown, PAGE + MIB, 1 + MIB));
    cumr_ipc_descriptor_release(part);
    assert_ok(cumr_buffer_release(slice));
    assert_ok(cumr_buffer_release(imported));
    assert_ok(cumr_buffer_release(grown));
}

TEST(an_export_waits_for_the_buffers_stream) {
    CUstream stream = host_stream_create();
    cumr_buffer *busy = source_buffer(mr, PAGE, stream);
    hold(stream);
    assert_ok(cumr_buffer_fill(busy, "q", 1, stream));
    resume_soon();
    cumr_ipc_descriptor_release(export_buffer(busy));
    assert_true(has_waited_for_resume());
    assert_ok(cumr_buffer_release(busy));
    host_stream_destroy(stream);
}

TEST(an_import_and_all_that_comes_of_it_refuse_export_and_say_to_forward) {
    cumr_buffer *whole = source_buffer(mr, PAGE, NULL);
    cumr_ipc_descriptor *first = export_buffer(whole), *again;
    cumr_buffer *kin[3] = {import_buffer(mr, first)};
    cumr_ipc_descriptor_release(first);
    assert_ok(cumr_buffer_release(whole));
    kin[1] = grow(mr, kin[0], 4 * PAGE);
    assert_ok(cumr_buffer_slice(kin[1], 3 * PAGE, PAGE, &kin[2]));
    for (size_t i = 0; i < COUNT_OF(kin); i++) {
        assert_fails(cumr_buffer_ipc_descriptor(kin[i], &again), CUMR_ERROR_NOT_SUPPORTED,
                     "forward the descriptor");
        assert_ok(cumr_buffer_release(kin[i]));
    }
}

static cumr_status import_fds(const int *fds, const size_t *sizes, size_t count) {
    cumr_ipc_descriptor *rebuilt;
    cumr_status status = cumr_ipc_descriptor_from_fds(fds, sizes, count, 0, 0, &rebuilt);
    if (status == CUMR_OK) status = import_altered(mr, rebuilt, 0, 0, 0);
    cumr_ipc_descriptor_release(rebuilt);
    return status;
}

TEST(a_descriptor_rebuilt_from_file_descriptors_and_sizes_has_duplicates_of_them) {
    cumr_ipc_descriptor *rebuilt;
    assert_ok(cumr_ipc_descriptor_from_fds(contents.fds, contents.sizes, 3, MIB, 0, &rebuilt));
    cumr_ipc_descriptor_release(descriptor);
    descriptor = rebuilt;
    cumr_buffer *imported = import_buffer(mr, rebuilt);
    assert_int_equal(cumr_buffer_size(imported), 3 * PAGE - MIB);
    assert_true(has_marks(imported, 3 * PAGE - MIB, 1 + MIB));
    assert_ok(cumr_buffer_release(imported));
}

static cumr_status import_with(size_t at, size_t width, uint64_t value) {
    return import_altered(mr, descriptor, at, width, value);
}

TEST(a_wrong_size_is_refused_naming_its_chunk) {
    const size_t last = WIRE_CHUNKS + 16;
    assert_invalid(import_with(last, 8, 0), "chunk 2 has a size of zero");
    assert_invalid(import_with(last, 8, PAGE + 4096),
                   "chunk 2 has a size of 2101248, which is not aligned");
    assert_invalid(import_with(last, 8, 2 * PAGE),
                   "chunk 2 has a size of 4194304, which is not that of its allocation");
    assert_invalid(import_with(WIRE_CHUNKS, 8, 2 * PAGE), "chunk 0 has a size of 4194304");
    assert_invalid(import_with(last, 8, (size_t)1 << 40),
                   "chunk 2 has a size of 1099511627776, which is more than the device has");
    assert_invalid(import_with(last, 8, -PAGE), "more than any device has");
}

TEST(a_size_below_that_of_the_allocation_is_refused) {
    cumr_buffer *large = source_buffer(mr, 2 * PAGE, NULL);
    cumr_ipc_descriptor *whole = export_buffer(large);
    assert_invalid(import_fds(contents_of(whole).fds, contents.sizes, 1),
                   "chunk 0 has a size of 2097152, which is not that of its allocation");
    cumr_ipc_descriptor_release(whole);
    assert_ok(cumr_buffer_release(large));
}

TEST(a_buffer_that_does_not_lie_within_its_chunks_is_refused) {
    assert_invalid(import_with(WIRE_SIZE, 8, 0), "it has a size of zero");
    assert_invalid(import_with(WIRE_SIZE, 8, 3 * PAGE + 1),
                   "more than the 6291456 bytes of its chunks");
    assert_invalid(import_with(WIRE_OFFSET, 8, 513), "at offset 513");
    assert_invalid(import_with(WIRE_OFFSET, 8, UINT64_MAX), "bytes of its chunks");
    assert_ok(import_with(WIRE_OFFSET, 8, 512));
}

TEST(a_wrong_number_of_chunks_is_refused) {
    assert_invalid(import_with(WIRE_COUNT, 4, 0), "a size of 6290944 but no chunks");
    assert_invalid(import_with(WIRE_COUNT, 4, 2), "8 bytes follow its end");
    assert_invalid(import_with(WIRE_COUNT, 4, 4), "truncated at chunk 3 of 4");
    assert_invalid(import_with(WIRE_COUNT, 4, 1025), "too many chunks: 1025");
    assert_invalid(import_with(WIRE_KIND, 2, 2), "a pool's has one");
    assert_invalid(import_fds(NULL, NULL, 0), "no chunks");
}

TEST(a_file_that_is_no_allocation_is_refused_naming_its_chunk) {
    int ends[2], fds[] = {contents.fds[0], contents.fds[1], -1};
    assert_int_equal(pipe(ends), 0);
    int files[] = {open("/dev/null", O_RDWR), memfd_create("plain", 0), ends[0], ends[1]};
    assert_int_equal(ftruncate(files[1], (off_t)PAGE), 0);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        fds[2] = files[i];
        assert_invalid(import_fds(fds, contents.sizes, 3), "chunk 2 is no allocation");
        close(files[i]);
        assert_invalid(import_fds(fds, contents.sizes, 3), "chunk 2: file descriptor");
    }
}

TEST(memory_of_a_device_that_the_process_cannot_see_is_refused) {
    assert_invalid(import_with(WIRE_DEVICE, 4, 0x04030201),
                   "another device, which this process cannot see (UUID 01020304");
}

TEST(a_device_is_known_by_its_uuid_or_else_by_asking_the_driver) {
    skip_unless_simulated();
    configure_simulator(0, 2);
    cumr_resource_release(mr);
    assert_ok(cumr_virtual_memory_resource_create(1, NULL, &mr));
    assert_invalid(import_with(0, 0, 0), "another device: 0 here, and the resource's is 1");
    assert_invalid(import_fds(contents.fds, contents.sizes, 3), "chunk 0 is on another device");
}

TEST(the_message_names_the_device_by_its_uuid) {
    CUuuid uuid;
    CUdevice device;
    assert_driver(cumr_driver.device_get(&device, 0));
    assert_driver(cumr_driver.device_get_uuid(&uuid, device));
    assert_memory_equal((const char *)contents.message + WIRE_DEVICE, uuid.bytes,
                        sizeof uuid.bytes);
}

TEST(an_adaptors_buffer_exports_but_only_the_resource_beneath_imports) {
    cumr_resource *adaptor, *plain;
    assert_ok(cumr_adaptor_create(mr, &adaptor));
    assert_ok(cumr_virtual_memory_resource_create(0, VMM_OPTIONS(.handle_type = CUMR_HANDLE_NONE),
                                                  &plain));
    cumr_buffer *adopted = source_buffer(adaptor, PAGE, NULL);
    cumr_ipc_descriptor *other = export_buffer(adopted);
    assert_ok(import_altered(mr, other, 0, 0, 0));
    assert_fails(import_altered(adaptor, other, 0, 0, 0), CUMR_ERROR_NOT_SUPPORTED,
                 "an adaptor cannot import");
    assert_fails(import_altered(plain, other, 0, 0, 0), CUMR_ERROR_NOT_SUPPORTED, "posix_fd");
    cumr_ipc_descriptor_release(other);
    assert_ok(cumr_buffer_release(adopted));
    cumr_resource_release(adaptor);
    cumr_resource_release(plain);
}

TEST(at_the_limit_of_open_files_an_export_or_a_rebuild_fails_and_closes_what_it_opened) {
    holdings before = holdings_now();
    for (int spare = 0; spare < 3; spare++) {
        cumr_ipc_descriptor *made;
        limit_fds(spare);
        assert_fails(cumr_buffer_ipc_descriptor(buffer, &made), CUMR_ERROR_IO, "RLIMIT_NOFILE");
        assert_int_equal(errno, EMFILE);
        assert_fails(cumr_ipc_descriptor_from_fds(contents.fds, contents.sizes, 3, 0, 0, &made),
                     CUMR_ERROR_IO, "RLIMIT_NOFILE");
        assert_fails(import_with(0, 0, 0), CUMR_ERROR_IO, "RLIMIT_NOFILE");
        lift_fd_limit();
        assert_true(holdings_are(before));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EXPORTED(each_export_has_a_fresh_file_descriptor_for_each_chunk_which_no_program_inherits),
        EXPORTED(a_grown_buffer_imports_as_one_range_and_neither_buffer_keeps_a_file_descriptor),
        EXPORTED(a_descriptor_imported_twice_survives_either_release_and_that_of_the_original),
        EXPORTED(a_slice_exports_only_the_chunks_that_it_touches),
        EXPORTED(an_export_waits_for_the_buffers_stream),
        EXPORTED(an_import_and_all_that_comes_of_it_refuse_export_and_say_to_forward),
        EXPORTED(a_descriptor_rebuilt_from_file_descriptors_and_sizes_has_duplicates_of_them),
        EXPORTED(a_wrong_size_is_refused_naming_its_chunk),
        EXPORTED(a_size_below_that_of_the_allocation_is_refused),
        EXPORTED(a_buffer_that_does_not_lie_within_its_chunks_is_refused),
        EXPORTED(a_wrong_number_of_chunks_is_refused),
        EXPORTED(a_file_that_is_no_allocation_is_refused_naming_its_chunk),
        EXPORTED(memory_of_a_device_that_the_process_cannot_see_is_refused),
        EXPORTED(a_device_is_known_by_its_uuid_or_else_by_asking_the_driver),
        EXPORTED(the_message_names_the_device_by_its_uuid),
        EXPORTED(an_adaptors_buffer_exports_but_only_the_resource_beneath_imports),
        EXPORTED(at_the_limit_of_open_files_an_export_or_a_rebuild_fails_and_closes_what_it_opened),
    };
    return cmocka_run_group_tests(tests, warm_up, NULL);
}

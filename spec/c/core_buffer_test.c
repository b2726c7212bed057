/* Buffers: their data, their slices, and the pointers that they wrap. */
#include "c/check.h"

#include <string.h>
#include <sys/mman.h>

enum { SIZE = 12 };

/* Each test starts with a pool, and a buffer of SIZE dots: from that pool, or with *state set, of
 * host memory. */
static cumr_resource *pool;
static cumr_buffer *dots;

static cumr_buffer *wrap(void *ptr, size_t size, cumr_resource *mr, cumr_buffer *owner) {
    cumr_buffer *buffer;
    assert_ok(cumr_buffer_from_handle(ptr, size, mr, owner, NULL, &buffer));
    return buffer;
}

static int setup(void **state) {
    static alignas(4) char host_memory[SIZE];
    pool = source_create(SOURCE_POOL);
    dots = *state ? wrap(host_memory, SIZE, NULL, NULL) : source_buffer(pool, SIZE, NULL);
    assert_ok(cumr_buffer_fill(dots, ".", 1, NULL));
    host_stream_sync(NULL);
    return check_setup(state);
}

static int teardown(void **state) {
    assert_ok(cumr_buffer_release(dots));
    cumr_resource_release(pool);
    return check_teardown(state);
}

#define ON_DEVICE(test) cmocka_unit_test_setup_teardown(test, setup, teardown)
#define ON_BOTH(test)                                                                              \
    ON_DEVICE(test), {                                                                             \
#test " (host memory)", test, setup, teardown, &dots                                       \
    }

static const char *text_of(cumr_buffer *buffer) {
    static char text[SIZE + 1];
    memset(text, 0, sizeof text);
    assert_ok(cumr_buffer_read(buffer, 0, text, cumr_buffer_size(buffer), NULL));
    return text;
}

static cumr_buffer *slice_of(cumr_buffer *buffer, size_t offset, size_t size) {
    cumr_buffer *slice;
    assert_ok(cumr_buffer_slice(buffer, offset, size, &slice));
    return slice;
}

static cumr_status fill_part(size_t offset, size_t size, const char *pattern) {
    cumr_buffer *part = slice_of(dots, offset, size);
    cumr_status status = cumr_buffer_fill(part, pattern, strlen(pattern), NULL);
    assert_ok(cumr_buffer_release(part));
    return status;
}

static cumr_status copy_part(size_t to, size_t from, size_t size) {
    cumr_buffer *destination = slice_of(dots, to, size), *source = slice_of(dots, from, size);
    cumr_status status = cumr_buffer_copy(destination, source, NULL);
    assert_ok(cumr_buffer_release(destination));
    assert_ok(cumr_buffer_release(source));
    return status;
}

static void let_go_of_dots(void) {
    assert_ok(cumr_buffer_release(dots));
    dots = NULL;
}

TEST(a_write_and_a_read_touch_only_their_range) {
    char text[] = "????";
    assert_ok(cumr_buffer_write(dots, 9, "abc", 3, NULL));
    assert_ok(cumr_buffer_read(dots, 8, text, 3, NULL));
    assert_string_equal(text, ".ab?");
    assert_string_equal(text_of(dots), ".........abc");
}

TEST(a_range_out_of_bounds_is_refused) {
    const size_t ranges[][2] = {
        {0, SIZE + 1}, {SIZE, 1}, {SIZE + 1, 0}, {1, SIZE_MAX}, {SIZE_MAX, 2}};
    char data[SIZE + 1] = "";
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        cumr_buffer *slice = dots;
        assert_invalid(cumr_buffer_write(dots, ranges[i][0], data, ranges[i][1], NULL), "bounds");
        assert_invalid(cumr_buffer_read(dots, ranges[i][0], data, ranges[i][1], NULL), "bounds");
        assert_invalid(cumr_buffer_slice(dots, ranges[i][0], ranges[i][1], &slice), "bounds");
        assert_null(slice);
    }
    assert_ok(cumr_buffer_write(dots, SIZE, NULL, 0, NULL));
    assert_ok(cumr_buffer_release(slice_of(dots, SIZE, 0)));
    assert_string_equal(text_of(dots), "............");
}

TEST(a_fill_repeats_a_pattern_of_1_2_or_4_bytes) {
    assert_ok(cumr_buffer_fill(dots, "wxyz", 4, NULL));
    assert_ok(fill_part(2, 4, "ab"));
    assert_ok(fill_part(9, 2, "-"));
    assert_string_equal(text_of(dots), "wxababyzw--z");
}

TEST(a_pattern_that_does_not_fit_is_refused) {
    assert_invalid(fill_part(0, SIZE, ""), "1, 2 or 4");
    assert_invalid(fill_part(0, SIZE, "abc"), "1, 2 or 4");
    assert_invalid(fill_part(0, 8, "abcdefgh"), "1, 2 or 4");
    assert_invalid(fill_part(0, 6, "abcd"), "must divide");
    assert_invalid(fill_part(1, 2, "ab"), "must divide");
}

TEST(a_copy_needs_equal_sizes_and_no_overlap) {
    cumr_buffer *shorter = source_buffer(pool, SIZE - 1, NULL);
    assert_ok(cumr_buffer_write(dots, 0, "abcd", 4, NULL));
    assert_ok(copy_part(4, 0, 4));
    assert_ok(copy_part(4, 4, 4));
    assert_invalid(copy_part(3, 0, 4), "overlap");
    assert_invalid(copy_part(0, 3, 4), "overlap");
    assert_invalid(cumr_buffer_copy(dots, shorter, NULL), "sizes differ");
    assert_string_equal(text_of(dots), "abcdabcd....");
    assert_ok(cumr_buffer_release(shorter));
}

TEST(a_read_and_a_write_wait_for_their_stream) {
    CUstream stream = host_stream_create();
    char byte = 'x';
    hold(stream);
    resume_soon();
    assert_ok(cumr_buffer_write(dots, 0, &byte, 1, stream));
    assert_true(has_waited_for_resume());
    hold(stream);
    resume_soon();
    assert_ok(cumr_buffer_read(dots, 1, &byte, 1, stream));
    assert_true(has_waited_for_resume());
    host_stream_destroy(stream);
}

TEST(a_fill_and_a_copy_are_only_queued) {
    CUstream stream = host_stream_create();
    cumr_buffer *copy = source_buffer(pool, SIZE, stream);
    assert_ok(cumr_buffer_copy(copy, dots, stream));
    hold(stream);
    assert_ok(cumr_buffer_fill(dots, "x", 1, stream));
    assert_ok(cumr_buffer_copy(copy, dots, stream));
    assert_true(resume());
    host_stream_sync(stream);
    assert_string_equal(text_of(copy), "xxxxxxxxxxxx");
    assert_ok(cumr_buffer_release(copy));
    host_stream_destroy(stream);
}

TEST(a_copy_goes_between_the_host_and_the_device) {
    char text[SIZE + 1] = "hello, world";
    cumr_buffer *on_host = wrap(text, SIZE, NULL, NULL);
    assert_ok(cumr_buffer_copy(dots, on_host, NULL));
    assert_ok(fill_part(0, 1, "j"));
    assert_ok(cumr_buffer_copy(on_host, dots, NULL));
    assert_string_equal(text, "jello, world");
    assert_ok(cumr_buffer_release(on_host));
}

TEST(a_long_fill_of_host_memory_ends_where_the_buffer_does) {
    static alignas(2) char memory[10004];
    cumr_buffer *buffer = wrap(memory, 10002, NULL, NULL);
    assert_ok(cumr_buffer_fill(buffer, "ab", 2, NULL));
    assert_int_equal(strlen(memory), 10002);
    assert_string_equal(memory + 9998, "abab");
    assert_ok(cumr_buffer_release(buffer));
}

TEST(an_empty_buffer_is_no_allocation_and_takes_every_operation) {
    cumr_buffer *empty = source_buffer(pool, 0, NULL), *wrapped = wrap(NULL, 0, pool, NULL);
    assert_null(cumr_buffer_ptr(empty));
    assert_int_equal(cumr_buffer_size(empty), 0);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_ok(cumr_buffer_fill(empty, "abcd", 4, NULL));
    assert_ok(cumr_buffer_copy(empty, wrapped, NULL));
    assert_ok(cumr_buffer_read(empty, 0, NULL, 0, NULL));
    assert_ok(cumr_buffer_release(slice_of(empty, 0, 0)));
    assert_ok(cumr_buffer_release(empty));
    assert_ok(cumr_buffer_release(wrapped));
}

TEST(a_null_argument_is_named) {
    cumr_buffer *made = dots;
    char byte = 0;
    assert_invalid(cumr_buffer_allocate(NULL, 1, NULL, &made), "mr is NULL");
    assert_null(made);
    assert_invalid(cumr_buffer_allocate(pool, 1, NULL, NULL), "buffer is NULL");
    assert_invalid(cumr_buffer_from_handle(&byte, 1, NULL, NULL, NULL, NULL), "buffer is NULL");
    assert_invalid(cumr_buffer_slice(NULL, 0, 0, &made), "buffer is NULL");
    assert_invalid(cumr_buffer_slice(dots, 0, 0, NULL), "slice is NULL");
    assert_invalid(cumr_buffer_set_deallocation_stream(NULL, NULL), "buffer is NULL");
    assert_invalid(cumr_buffer_fill(NULL, &byte, 1, NULL), "buffer is NULL");
    assert_invalid(cumr_buffer_fill(dots, NULL, 1, NULL), "pattern is NULL");
    assert_invalid(cumr_buffer_copy(NULL, dots, NULL), "destination is NULL");
    assert_invalid(cumr_buffer_copy(dots, NULL, NULL), "source is NULL");
    assert_invalid(cumr_buffer_write(NULL, 0, &byte, 1, NULL), "buffer is NULL");
    assert_invalid(cumr_buffer_write(dots, 0, NULL, 1, NULL), "data is NULL");
    assert_invalid(cumr_buffer_read(NULL, 0, &byte, 1, NULL), "buffer is NULL");
    assert_invalid(cumr_buffer_read(dots, 0, NULL, 1, NULL), "data is NULL");
}

TEST(a_null_buffer_is_empty_and_can_be_released) {
    assert_false(cumr_buffer_retain(NULL) || cumr_buffer_ptr(NULL) || cumr_buffer_size(NULL));
    assert_ok(cumr_buffer_release(NULL));
    assert_ok(cumr_buffer_release_on(NULL, NULL));
}

TEST(the_last_reference_releases_the_memory) {
    assert_ptr_equal(cumr_buffer_retain(dots), dots);
    assert_ok(cumr_buffer_release(dots));
    assert_int_not_equal(source_attribute(pool, CUMR_POOL_USED_MEM_CURRENT), 0);
    let_go_of_dots();
    assert_int_equal(source_attribute(pool, CUMR_POOL_USED_MEM_CURRENT), 0);
}

TEST(a_slice_of_a_slice_keeps_the_memory_its_pool_and_its_stream_alive) {
    cumr_stream *stream;
    assert_ok(cumr_stream_create(0, &stream));
    assert_ok(cumr_buffer_set_deallocation_stream(dots, cumr_stream_handle(stream)));
    assert_ok(cumr_buffer_write(dots, 5, "ab", 2, NULL));
    cumr_buffer *outer = slice_of(dots, 2, 8), *inner = slice_of(outer, 2, 4);
    assert_ptr_equal(cumr_buffer_ptr(inner), (char *)cumr_buffer_ptr(dots) + 4);
    let_go_of_dots();
    assert_ok(cumr_buffer_release(outer));
    cumr_stream_release(stream);
    cumr_resource_release(pool);
    pool = NULL;
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_live(CUMR_LIVE_POOLS, 1);
    assert_live(CUMR_LIVE_STREAMS, 1);
    assert_string_equal(text_of(inner), ".ab.");
    assert_ok(cumr_buffer_release(inner));
}

TEST(a_very_long_chain_of_slices_ends_without_recursion) {
    for (int i = 0; i < 200000; i++) {
        cumr_buffer *parent = dots;
        dots = slice_of(parent, 0, SIZE);
        assert_ok(cumr_buffer_release(parent));
    }
    let_go_of_dots();
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(a_borrowing_buffer_releases_nothing) {
    assert_ok(cumr_buffer_release(wrap(cumr_buffer_ptr(dots), SIZE, NULL, NULL)));
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_string_equal(text_of(dots), "............");
}

TEST(a_wrapped_pointer_keeps_its_owner_alive) {
    cumr_resource *mappings = source_create(SOURCE_VMM);
    char *start = cumr_buffer_ptr(dots);
    cumr_buffer *views[] = {wrap(start + 2, 2, NULL, dots), wrap(start + 4, 2, mappings, dots)};
    let_go_of_dots();
    cumr_resource_release(mappings);
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        assert_live(CUMR_LIVE_ALLOCATIONS, 1);
        assert_string_equal(text_of(views[i]), "..");
        assert_ok(cumr_buffer_release(views[i]));
    }
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(a_pointer_that_is_out_or_impossible_cannot_be_wrapped) {
    cumr_buffer *made = dots;
    void *ptr;
    assert_ok(cumr_allocate(pool, 1, NULL, &ptr));
    assert_invalid(cumr_buffer_from_handle(ptr, 1, pool, dots, NULL, &made), "already out");
    assert_invalid(cumr_buffer_from_handle(cumr_buffer_ptr(dots), 1, pool, NULL, NULL, &made),
                   "already out");
    assert_invalid(cumr_buffer_from_handle(NULL, 1, NULL, NULL, NULL, &made), "null");
    assert_invalid(cumr_buffer_from_handle(ptr, SIZE_MAX, NULL, NULL, NULL, &made), "overflows");
    assert_invalid(cumr_buffer_from_handle((void *)UINTPTR_MAX, 2, NULL, NULL, NULL, &made),
                   "overflows");
    assert_null(made);
    assert_ok(cumr_deallocate(pool, ptr));
}

TEST(a_pool_frees_a_foreign_pointer) {
    cumr_cuda_pool handle;
    CUdeviceptr ptr;
    let_go_of_dots();
    assert_ok(cumr_pool_handle(pool, &handle));
    context_push();
    assert_driver(cumr_driver.pool_allocate(&ptr, KIB, handle, NULL));
    context_pop();
    cumr_buffer *buffer = wrap((void *)ptr, KIB, pool, NULL);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_ok(cumr_buffer_release(buffer));
    assert_int_equal(source_attribute(pool, CUMR_POOL_USED_MEM_CURRENT), 0);
}

TEST(no_resource_frees_a_pointer_that_another_has_out) {
    for (source_flags flags = 0; flags <= (SOURCE_ADAPTED | SOURCE_VMM); flags++) {
        cumr_resource *mr = source_create(flags);
        assert_fails(cumr_buffer_release(wrap(cumr_buffer_ptr(dots), SIZE, mr, NULL)),
                     CUMR_ERROR_NOT_SUPPORTED, "foreign pointer");
        cumr_resource_release(mr);
    }
    assert_string_equal(text_of(dots), "............");
}

TEST(a_wrapped_address_that_is_no_memory_gives_an_error) {
    void *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cumr_buffer *buffer = wrap(page, SIZE, NULL, NULL);
    char byte;
    assert_invalid(cumr_buffer_read(buffer, 0, &byte, 1, NULL), "not host memory");
    assert_invalid(cumr_buffer_write(buffer, 0, "x", 1, NULL), "not host memory");
    assert_invalid(cumr_buffer_fill(buffer, "x", 1, NULL), "not host memory");
    assert_ok(cumr_buffer_release(buffer));
    munmap(page, 4096);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(a_write_and_a_read_touch_only_their_range),
        ON_BOTH(a_range_out_of_bounds_is_refused),
        ON_BOTH(a_fill_repeats_a_pattern_of_1_2_or_4_bytes),
        ON_BOTH(a_pattern_that_does_not_fit_is_refused),
        ON_BOTH(a_copy_needs_equal_sizes_and_no_overlap),
        ON_BOTH(a_read_and_a_write_wait_for_their_stream),
        ON_DEVICE(a_fill_and_a_copy_are_only_queued),
        ON_DEVICE(a_copy_goes_between_the_host_and_the_device),
        ON_DEVICE(a_long_fill_of_host_memory_ends_where_the_buffer_does),
        ON_DEVICE(an_empty_buffer_is_no_allocation_and_takes_every_operation),
        ON_DEVICE(a_null_argument_is_named),
        ON_DEVICE(a_null_buffer_is_empty_and_can_be_released),
        ON_DEVICE(the_last_reference_releases_the_memory),
        ON_DEVICE(a_slice_of_a_slice_keeps_the_memory_its_pool_and_its_stream_alive),
        ON_DEVICE(a_very_long_chain_of_slices_ends_without_recursion),
        ON_DEVICE(a_borrowing_buffer_releases_nothing),
        ON_DEVICE(a_wrapped_pointer_keeps_its_owner_alive),
        ON_DEVICE(a_pointer_that_is_out_or_impossible_cannot_be_wrapped),
        ON_DEVICE(a_pool_frees_a_foreign_pointer),
        ON_DEVICE(no_resource_frees_a_pointer_that_another_has_out),
        ON_DEVICE(a_wrapped_address_that_is_no_memory_gives_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The cache on one stream: its options, figures, fit, trim and refusals. */
#include "c/script.h"

#define PAGE (2 * MIB) /* under a limit as low as these */
#define SIZE_OF(state) ((size_t)(uintptr_t) * (state))

static cumr_resource *mr;

static void give(void *ptr) {
    assert_ok(cumr_deallocate(mr, ptr));
}

static size_t reserved_after_trim(size_t keep_bytes) {
    assert_ok(cumr_device_sync(0));
    assert_ok(cumr_resource_trim(mr, keep_bytes));
    return source_usage(mr).reserved_bytes;
}

TEST(bad_options_and_arguments_are_refused) {
    cumr_caching_memory_options options = {sizeof options, PAGE - 1};
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    assert_invalid(cumr_caching_memory_resource_create(0, &options, &mr), "2 MiB");
    assert_null(mr);
    options = (cumr_caching_memory_options){0, PAGE};
    assert_invalid(cumr_caching_memory_resource_create(0, &options, &mr), "struct_size");
    assert_invalid(cumr_caching_memory_resource_create(99, NULL, &mr), "99");
    assert_invalid(cumr_caching_memory_resource_create(0, NULL, NULL), "mr");
    assert_invalid(cumr_cache_get_usage(NULL, &usage), "mr");
    mr = source_create(SOURCE_VMM);
    usage.live_bytes = 1;
    assert_invalid(cumr_cache_get_usage(mr, &usage), "is no CachingMemoryResource");
    assert_int_equal(usage.live_bytes, 0);
    cumr_resource_release(mr);
    mr = source_cache(0);
    assert_invalid(cumr_cache_get_usage(mr, NULL), "usage");
    usage.struct_size = 0;
    assert_invalid(cumr_cache_get_usage(mr, &usage), "struct_size");
    cumr_resource_release(mr);
}

TEST(sizes_at_every_edge_are_usable_and_counted_as_requested) {
    const size_t sizes[] = {1, 511, 512, 513, MIB - 1, MIB, MIB + 1, PAGE, PAGE + 1, 21 * MIB};
    void *ptrs[COUNT_OF(sizes)];
    size_t total = 0;
    mr = source_cache(SIZE_OF(state));
    assert_int_equal(source_usage(mr).reserved_bytes, 0);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        ptrs[i] = allocate(mr, sizes[i]);
        assert_int_equal((uintptr_t)ptrs[i] % CUMR_ALIGNMENT, 0);
        queue_fill(ptrs[i], sizes[i], (unsigned char)(i + 1), NULL);
        assert_int_equal(source_usage(mr).live_bytes, total += sizes[i]);
        assert_live(CUMR_LIVE_ALLOCATIONS, i + 1);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_true(is_filled(ptrs[i], sizes[i], (unsigned char)(i + 1), NULL));
        give(ptrs[i]);
    }
    source_assert_empty_and_release(mr);
}

TEST(a_huge_size_is_out_of_memory_and_reserves_nothing) {
    const size_t sizes[] = {MIB * MIB, (size_t)1 << 47, PTRDIFF_MAX};
    void *ptr;
    mr = source_cache(SIZE_OF(state));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_fails(cumr_allocate(mr, sizes[i], NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY,
                     "the device's size");
    assert_invalid(cumr_allocate(mr, SIZE_MAX, NULL, &ptr), "too large");
    assert_int_equal(source_usage(mr).reserved_bytes, 0);
    cumr_resource_release(mr);
}

TEST(the_smallest_hole_that_fits_is_used_and_free_neighbours_merge) {
    size_t unit = SIZE_OF(state);
    const size_t units[] = {3, 1, 2, 1, 4, 1};
    void *ptrs[COUNT_OF(units)];
    mr = source_cache(0);
    for (size_t i = 0; i < COUNT_OF(units); i++) ptrs[i] = allocate(mr, units[i] * unit);
    for (size_t i = 0; i < COUNT_OF(units); i += 2) give(ptrs[i]);
    assert_ptr_equal(allocate(mr, 2 * unit), ptrs[2]);
    give(ptrs[2]);
    give(ptrs[3]);
    assert_ptr_equal(allocate(mr, 7 * unit), ptrs[2]);
    give(ptrs[1]);
    give(ptrs[2]);
    give(ptrs[5]);
    source_assert_empty_and_release(mr);
}

TEST(a_pointer_that_is_not_out_is_refused_and_changes_nothing) {
    size_t size = SIZE_OF(state);
    mr = source_cache(0);
    cumr_resource *other = source_cache(0);
    char *before = allocate(mr, size), *ptr = allocate(mr, size);
    cumr_buffer *buffer = source_buffer(mr, size, NULL);
    void *wrong[] = {ptr + 1,        ptr + 512,       ptr + size / 2,          ptr + size - 512,
                     ptr + 2 * size, ptr + 900 * MIB, cumr_buffer_ptr(buffer), (void *)&ptr};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_invalid(cumr_deallocate(mr, wrong[i]), "not out");
    assert_invalid(cumr_deallocate(other, ptr), "not out");
    assert_int_equal(source_usage(mr).live_bytes, 3 * size);
    give(before);
    give(ptr);
    assert_invalid(cumr_deallocate(mr, ptr), "double free");
    assert_ptr_equal(allocate(mr, 2 * size), before);
    assert_invalid(cumr_deallocate_on(mr, ptr, NULL), "double free");
    give(before);
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(other);
    source_assert_empty_and_release(mr);
}

TEST(a_pending_pointer_cannot_be_freed_again) {
    CUstream side = host_stream_create();
    mr = source_cache(0);
    void *ptr = allocate(mr, SIZE_OF(state));
    assert_ok(cumr_record_stream(mr, ptr, side));
    give(ptr);
    assert_int_equal(source_usage(mr).pending_bytes, SIZE_OF(state));
    assert_invalid(cumr_deallocate(mr, ptr), "double free");
    host_stream_destroy(side);
    source_assert_empty_and_release(mr);
}

static void assert_release_is_refused(void *foreign, size_t size) {
    cumr_buffer *buffer;
    assert_ok(cumr_buffer_from_handle(foreign, size, mr, NULL, NULL, &buffer));
    assert_fails(cumr_buffer_release(buffer), CUMR_ERROR_NOT_SUPPORTED, "foreign pointer");
}

TEST(from_handle_cannot_free_a_block_that_is_out_or_was_never_given) {
    size_t size = SIZE_OF(state);
    cumr_buffer *buffer;
    mr = source_cache(0);
    char *ptr = allocate(mr, size);
    assert_invalid(cumr_buffer_from_handle(ptr, size, mr, NULL, NULL, &buffer), "out");
    assert_ok(cumr_buffer_from_handle(ptr + 512, 512, mr, NULL, NULL, &buffer)); /* a part of it */
    assert_ok(cumr_buffer_release(buffer));
    assert_int_equal(source_usage(mr).live_bytes, size);
    give(ptr);
    assert_release_is_refused(ptr, size);
    source_assert_empty_and_release(mr);
}

TEST(a_pointer_keeps_its_cache_and_stream_alive) {
    cumr_stream *stream;
    mr = source_cache(0);
    assert_ok(cumr_stream_create(0, &stream));
    void *ptr = allocate_on(mr, SIZE_OF(state), cumr_stream_handle(stream));
    cumr_stream_release(stream);
    cumr_resource_release(mr);
    assert_live(CUMR_LIVE_STREAMS, 1);
    assert_true(is_usable(ptr, SIZE_OF(state)));
    give(ptr);
    assert_live(CUMR_LIVE_RESERVATIONS, 0);
}

TEST(a_failure_gives_the_request_and_the_figures) {
    CUstream side = host_stream_create();
    void *ptr;
    mr = source_cache(8 * PAGE);
    capture_begin(side);
    assert_ok(cumr_deallocate(mr, allocate_on(mr, PAGE, side)));
    CUgraph graph = capture_end_with_graph();
    void *live = allocate(mr, 2 * PAGE - 7);
    give(allocate(mr, 3 * PAGE));
    assert_fails(cumr_allocate(mr, 6 * PAGE, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY,
                 "cannot allocate 12582912 bytes (12.00 MiB) on device 0: the cache is full, and "
                 "its limit is 16.00 MiB; the cache has 4.00 MiB live, 12.00 MiB reserved and "
                 "2.00 MiB pending, and its largest free block is 6.00 MiB; the device's size is ");
    assert_contains(cumr_last_error(), "iB is free");
    graph_destroy(graph);
    give(live);
    assert_soon(source_usage(mr).pending_bytes == 0);
    host_stream_destroy(side);
    source_assert_empty_and_release(mr);
}

TEST(a_trim_takes_pages_from_between_live_blocks_and_stops_at_keep_bytes) {
    void *ptrs[5];
    mr = source_cache(64 * MIB);
    for (size_t i = 0; i < COUNT_OF(ptrs); i++) {
        ptrs[i] = allocate(mr, 3 * PAGE);
        queue_fill(ptrs[i], 3 * PAGE, (unsigned char)i, NULL);
    }
    give(ptrs[1]);
    give(ptrs[3]);
    assert_int_equal(source_usage(mr).largest_free_block, 3 * PAGE);
    assert_int_equal(reserved_after_trim(15 * PAGE), 15 * PAGE);
    assert_int_equal(reserved_after_trim(12 * PAGE - 1), 11 * PAGE);
    assert_int_equal(reserved_after_trim(0), 9 * PAGE);
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 9);
    void *again = allocate(mr, 3 * PAGE);
    assert_true(is_usable(again, 3 * PAGE));
    give(again);
    for (size_t i = 0; i < COUNT_OF(ptrs); i += 2) {
        assert_true(is_filled(ptrs[i], 3 * PAGE, (unsigned char)i, NULL));
        give(ptrs[i]);
    }
    source_assert_empty_and_release(mr);
}

TEST(scattered_holes_are_gathered_before_an_allocation_fails) {
    size_t size = SIZE_OF(state), count = 8 * PAGE / size;
    void *ptrs[16], *ptr;
    mr = source_cache(8 * PAGE);
    for (size_t i = 0; i < count; i++) queue_fill(ptrs[i] = allocate(mr, size), size, 'k', NULL);
    for (size_t i = 0; i < count; i++)
        if (i * size / PAGE % 2) give(ptrs[i]);
    void *gathered = allocate(mr, 4 * PAGE);
    assert_true(is_usable(gathered, 4 * PAGE));
    assert_fails(cumr_allocate(mr, 1, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY, "limit");
    give(gathered);
    for (size_t i = 0; i < count; i++) {
        if (i * size / PAGE % 2) continue;
        assert_true(is_filled(ptrs[i], size, 'k', NULL));
        give(ptrs[i]);
    }
    source_assert_empty_and_release(mr);
}

static int restore_device(void **state) {
    if (gate_is_simulated())
        cumr_sim_configure(&(cumr_sim_options){sizeof(cumr_sim_options), 80 * KIB * MIB, 1});
    return check_teardown(state);
}

/* A device this large has pages of two sizes, which cannot be moved from one kind to the other. */
TEST(on_a_full_device_small_and_large_blocks_get_each_others_memory) {
    skip_unless_simulated();
    enum { ROOM = 40 };
    void *ptrs[ROOM], *ptr;
    size_t free_bytes, total_bytes;
    cumr_resource *hog = source_create(SOURCE_VMM);
    assert_ok(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    void *rest = allocate(hog, free_bytes - ROOM * MIB);
    mr = source_cache(0);
    for (int round = 0; round < 2; round++) {
        give(allocate(mr, ROOM * MIB));
        for (size_t i = 0; i < ROOM; i++) ptrs[i] = allocate(mr, MIB);
        assert_fails(cumr_allocate(mr, 1, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY,
                     "the device's size");
        for (size_t i = 0; i < ROOM; i++) give(ptrs[i]);
    }
    assert_ok(cumr_deallocate(hog, rest));
    cumr_resource_release(hog);
    source_assert_empty_and_release(mr);
}

TEST(a_side_stream_on_another_device_is_waited_for) {
    skip_unless_simulated();
    size_t free_bytes, total_bytes, stalls = cumr_sim_stalls();
    configure_simulator(0, 2);
    assert_ok(cumr_caching_memory_resource_create(1, NULL, &mr));
    CUstream foreign = host_stream_create();
    cumr_resource *pool = source_create(SOURCE_POOL);
    cumr_buffer *source = source_buffer(pool, SIZE_OF(state), foreign);
    cumr_buffer *buffer = source_buffer(mr, SIZE_OF(state), NULL);
    assert_ok(cumr_device_memory_info(1, &free_bytes, &total_bytes));
    assert_int_equal(total_bytes - free_bytes, source_usage(mr).reserved_bytes);
    assert_ok(cumr_buffer_record_stream(buffer, foreign));
    assert_ok(cumr_sim_hold(0, foreign));
    /* Without peer access, a copy is all that another device can do with it. */
    assert_ok(cumr_buffer_copy(buffer, source, foreign));
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
    assert_int_equal(cumr_sim_stalls(), stalls + 1);
    assert_ok(cumr_buffer_release(source));
    cumr_resource_release(pool);
    host_stream_destroy(foreign);
}

#define BOTH(test) CHECKED_WITH(test, "small", 4 * KIB), CHECKED_WITH(test, "large", 2 * MIB)
#define RESTORED(test, label, value)                                                               \
    { #test " (" label ")", test, check_setup, restore_device, (void *)(value) }

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKED(bad_options_and_arguments_are_refused),
        CHECKED_WITH(sizes_at_every_edge_are_usable_and_counted_as_requested, "no limit", 0),
        CHECKED_WITH(sizes_at_every_edge_are_usable_and_counted_as_requested, "a limit", 33 * MIB),
        CHECKED_WITH(a_huge_size_is_out_of_memory_and_reserves_nothing, "no limit", 0),
        CHECKED_WITH(a_huge_size_is_out_of_memory_and_reserves_nothing, "a huge one", SIZE_MAX),
        BOTH(the_smallest_hole_that_fits_is_used_and_free_neighbours_merge),
        BOTH(a_pointer_that_is_not_out_is_refused_and_changes_nothing),
        BOTH(a_pending_pointer_cannot_be_freed_again),
        BOTH(from_handle_cannot_free_a_block_that_is_out_or_was_never_given),
        BOTH(a_pointer_keeps_its_cache_and_stream_alive),
        CHECKED(a_failure_gives_the_request_and_the_figures),
        CHECKED(a_trim_takes_pages_from_between_live_blocks_and_stops_at_keep_bytes),
        CHECKED_WITH(scattered_holes_are_gathered_before_an_allocation_fails, "small", MIB),
        CHECKED_WITH(scattered_holes_are_gathered_before_an_allocation_fails, "large", PAGE),
        CHECKED(on_a_full_device_small_and_large_blocks_get_each_others_memory),
        RESTORED(a_side_stream_on_another_device_is_waited_for, "small", KIB),
        RESTORED(a_side_stream_on_another_device_is_waited_for, "large", PAGE),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* How the cache passes memory from stream to stream: never too early, and with no needless wait. */
#include "c/script.h"

#include <pthread.h>
#include <sched.h>

#define SMALL MIB
#define LARGE (4 * MIB)
#define SIZE_OF(state) ((size_t)(uintptr_t) * (state))

static cumr_resource *mr;
static CUstream a, b, c;

static int setup(void **state) {
    a = host_stream_create();
    b = host_stream_create();
    c = host_stream_create();
    return check_setup(state);
}

static int teardown(void **state) {
    int outcome = check_teardown(state);
    host_stream_destroy(a);
    host_stream_destroy(b);
    host_stream_destroy(c);
    return outcome;
}

static void *allocate_and_write(size_t size, CUstream stream) {
    void *ptr = allocate_on(mr, size, stream);
    queue_fill(ptr, size, 'n', stream);
    return ptr;
}

static void free_on(void *ptr, CUstream stream) {
    assert_ok(cumr_deallocate_on(mr, ptr, stream));
}

/* From then on every large free has an event. */
static void meet(CUstream first, CUstream second) {
    free_on(allocate_on(mr, 2 * MIB, first), first);
    free_on(allocate_on(mr, 2 * MIB, second), second);
    assert_ok(cumr_device_sync(0));
    assert_ok(cumr_resource_trim(mr, 0));
}

static void replace(CUstream *stream) {
    host_stream_destroy(*stream);
    *stream = host_stream_create();
}

TEST(a_stream_gets_its_own_block_back_at_once) {
    size_t size = SIZE_OF(state);
    mr = source_cache(0);
    void *ptr = allocate_on(mr, size, a);
    late_read_begin(ptr, size, a);
    free_on(ptr, a);
    assert_ptr_equal(allocate_and_write(size, a), ptr);
    late_read_end();
    free_on(ptr, a);
    source_assert_empty_and_release(mr);
}

static void pass_from_a_to_b_to_c(size_t size, bool is_used_by_b) {
    void *ptr = allocate_on(mr, size, a);
    late_read_begin(ptr, size, a);
    free_on(ptr, a);
    size_t reserved = source_usage(mr).reserved_bytes;
    assert_ptr_equal(is_used_by_b ? allocate_and_write(size, b) : allocate_on(mr, size, b), ptr);
    free_on(ptr, b);
    assert_ptr_equal(allocate_and_write(size, c), ptr);
    assert_int_equal(source_usage(mr).reserved_bytes, reserved);
    assert_false(stream_is_idle(c));
    late_read_end();
    assert_true(is_filled(ptr, size, 'n', c));
    free_on(ptr, c);
    source_assert_empty_and_release(mr);
}

TEST(a_third_stream_still_waits_for_the_first_when_there_is_no_other_memory) {
    size_t size = SIZE_OF(state);
    mr = source_cache(size < 2 * MIB ? 2 * MIB : size);
    pass_from_a_to_b_to_c(size, false);
}

TEST(a_large_block_passes_through_three_streams_without_a_limit) {
    mr = source_cache(0);
    meet(a, b);
    pass_from_a_to_b_to_c(LARGE, true);
}

TEST(what_a_second_stream_leaves_of_a_block_still_waits_for_the_first) {
    mr = source_cache(0);
    meet(a, b);
    char *ptr = allocate_on(mr, 2 * LARGE, a);
    late_read_begin(ptr, 2 * LARGE, a);
    free_on(ptr, a);
    assert_ptr_equal(allocate_and_write(LARGE, b), ptr);
    assert_ptr_equal(allocate_and_write(LARGE, c), ptr + LARGE);
    late_read_end();
    free_on(ptr, b);
    free_on(ptr + LARGE, c);
    source_assert_empty_and_release(mr);
}

TEST(a_second_stream_does_not_wait_for_a_first_whose_memory_it_does_not_get) {
    size_t size = SIZE_OF(state);
    mr = source_cache(0);
    void *ptr = allocate_on(mr, size, a);
    late_read_begin(ptr, size, a);
    free_on(ptr, a);
    void *other = allocate_on(mr, size, b);
    assert_ptr_not_equal(other, ptr);
    assert_soon(stream_is_idle(b));
    queue_fill(other, size, 'n', b);
    late_read_end();
    free_on(other, b);
    source_assert_empty_and_release(mr);
}

TEST(merged_neighbours_make_a_taker_wait_only_for_the_bytes_it_gets) {
    mr = source_cache(0);
    meet(a, b);
    void *before = allocate_on(mr, LARGE, b), *busy = allocate_on(mr, LARGE, a);
    void *after = allocate_on(mr, LARGE, b);
    free_on(before, b);
    free_on(after, b);
    host_stream_sync(b);
    late_read_begin(busy, LARGE, a);
    free_on(busy, a);
    assert_ptr_equal(allocate_on(mr, LARGE, c), before);
    assert_soon(stream_is_idle(c));
    assert_ptr_equal(allocate_and_write(LARGE, b), busy);
    assert_ptr_equal(allocate_on(mr, LARGE, c), after);
    assert_soon(stream_is_idle(c));
    assert_false(stream_is_idle(b));
    late_read_end();
    free_on(before, c);
    free_on(busy, b);
    free_on(after, c);
    source_assert_empty_and_release(mr);
}

TEST(a_block_made_of_many_streams_blocks_waits_for_each) {
    enum { COUNT = 11 };
    CUstream streams[COUNT];
    void *ptrs[COUNT];
    size_t busy = SIZE_OF(state);
    mr = source_cache(0);
    meet(a, b);
    for (size_t i = 0; i < COUNT; i++)
        ptrs[i] = allocate_on(mr, 2 * MIB, streams[i] = host_stream_create());
    late_read_begin(ptrs[busy], 2 * MIB, streams[busy]);
    for (size_t i = 0; i < COUNT; i++) {
        free_on(ptrs[i], streams[i]);
        host_stream_destroy(streams[i]);
    }
    assert_ptr_equal(allocate_and_write(2 * MIB * COUNT, c), ptrs[0]);
    late_read_end();
    free_on(ptrs[0], c);
    source_assert_empty_and_release(mr);
}

/* The driver reuses a handle only sometimes. */
static void give_a_successor_its_predecessors_handle(size_t size, size_t limit) {
    for (int attempt = 0; attempt < 20; attempt++) {
        mr = source_cache(limit);
        CUstream old = a;
        void *ptr = allocate_on(mr, size, a);
        late_read_begin(ptr, size, a);
        free_on(ptr, a);
        replace(&a);
        void *next = allocate_and_write(size, a);
        if (limit) assert_ptr_equal(next, ptr);
        late_read_end();
        free_on(next, a);
        source_assert_empty_and_release(mr);
        if (a == old) return;
    }
    skip();
}

TEST(a_new_stream_with_a_destroyed_ones_handle_does_not_overtake_its_work) {
    give_a_successor_its_predecessors_handle(SIZE_OF(state), 0);
}

TEST(a_new_stream_with_a_destroyed_ones_handle_gets_its_memory_after_its_work) {
    size_t size = SIZE_OF(state);
    give_a_successor_its_predecessors_handle(size, size < 2 * MIB ? 2 * MIB : size);
}

/* Enough streams come and go that a later one is given the first one's arena. Only raw pointers
 * tell an arena its stream's handle, so those streams use buffers. */
TEST(a_pointer_that_outlives_its_stream_is_freed_in_the_order_of_the_handles_new_owner) {
    skip_unless_simulated();
    CUstream later[40];
    cumr_buffer *buffers[COUNT_OF(later)];
    mr = source_cache(0);
    void *ptr = allocate_on(mr, SMALL, a);
    for (int i = 0; i < 16; i++) {
        replace(&a);
        assert_ok(cumr_buffer_release(source_buffer(mr, 1, a)));
    }
    for (size_t i = 0; i < COUNT_OF(later); i++)
        buffers[i] = source_buffer(mr, SMALL, later[i] = host_stream_create());
    late_read_begin(ptr, SMALL, a);
    free_on(ptr, a);
    for (size_t i = 0; i < COUNT_OF(later); i++) {
        cumr_buffer *next = source_buffer(mr, SMALL, later[i]);
        assert_ok(cumr_buffer_fill(next, "n", 1, later[i]));
        assert_ok(cumr_buffer_release(next));
        assert_ok(cumr_buffer_release(buffers[i]));
        host_stream_destroy(later[i]);
    }
    late_read_end();
    source_assert_empty_and_release(mr);
}

TEST(a_block_freed_on_another_stream_follows_that_streams_work) {
    size_t size = SIZE_OF(state);
    mr = source_cache(0);
    void *ptr = allocate_on(mr, size, a);
    late_read_begin(ptr, size, b);
    free_on(ptr, b);
    void *next = allocate_and_write(size, a);
    late_read_end();
    assert_int_equal(source_usage(mr).pending_bytes, 0);
    free_on(next, a);
    source_assert_empty_and_release(mr);
}

TEST(running_out_takes_a_block_that_is_pending_on_another_stream) {
    size_t size = SIZE_OF(state);
    mr = source_cache(2 * size);
    void *ptr = allocate_on(mr, size, a), *kept = allocate_on(mr, size, a);
    late_read_begin(ptr, size, b);
    free_on(ptr, b);
    if (size == SMALL) resume_soon(); /* for a small one it is the host that waits */
    assert_ptr_equal(allocate_and_write(size, c), ptr);
    late_read_end();
    free_on(ptr, c);
    free_on(kept, a);
    source_assert_empty_and_release(mr);
}

TEST(a_moved_page_waits_for_the_work_on_its_old_address) {
    size_t size = SIZE_OF(state);
    mr = source_cache(3 * LARGE);
    void *hole = allocate_on(mr, size, a), *wall = allocate_on(mr, LARGE, a);
    late_read_begin(hole, size, a);
    free_on(hole, a);
    void *moved = allocate_and_write(2 * LARGE, b);
    assert_ptr_not_equal(moved, hole);
    assert_int_equal(source_usage(mr).reserved_bytes, 3 * LARGE);
    late_read_end();
    assert_true(is_filled(moved, 2 * LARGE, 'n', b));
    free_on(moved, b);
    free_on(wall, a);
    source_assert_empty_and_release(mr);
}

TEST(a_page_that_moves_twice_still_waits_for_its_first_address) {
    mr = source_cache(2 * MIB);
    void *ptr = allocate_on(mr, 2 * MIB, a);
    late_read_begin(ptr, 2 * MIB, a);
    free_on(ptr, a);
    free_on(allocate_on(mr, SMALL, b), b);
    ptr = allocate_and_write(2 * MIB, c);
    late_read_end();
    free_on(ptr, c);
    source_assert_empty_and_release(mr);
}

static void *still_live;

/* A stream that frees often keeps its last large blocks, and records no event for them, but only
 * while it has a live one. */
static void *free_on_a_busy_stream(size_t limit) {
    mr = source_cache(limit);
    meet(a, b);
    still_live = allocate_on(mr, 2 * MIB, a);
    for (int i = 0; i < 100; i++) free_on(allocate_on(mr, LARGE, a), a);
    void *ptr = allocate_on(mr, LARGE, a);
    late_read_begin(ptr, LARGE, a);
    free_on(ptr, a);
    assert_invalid(cumr_deallocate(mr, ptr), "double free");
    assert_int_equal(source_usage(mr).live_bytes, 2 * MIB);
    return ptr;
}

TEST(running_out_takes_the_block_that_a_busy_stream_kept_though_that_is_gone) {
    void *ptr = free_on_a_busy_stream(LARGE + 2 * MIB);
    replace(&a);
    assert_ptr_equal(allocate_and_write(LARGE, a), ptr);
    late_read_end();
    free_on(still_live, a);
    free_on(ptr, a);
    source_assert_empty_and_release(mr);
}

TEST(the_end_of_the_cache_waits_for_the_block_that_a_busy_stream_kept) {
    free_on_a_busy_stream(0);
    free_on(still_live, b);
    resume_soon();
    cumr_resource_release(mr);
    assert_true(has_waited_for_resume());
    late_read_end();
}

TEST(a_trim_leaves_the_pages_of_unfinished_work_for_the_next) {
    size_t size = SIZE_OF(state);
    mr = source_cache(0);
    void *ptr = allocate_on(mr, size, a);
    late_read_begin(ptr, size, a);
    free_on(ptr, a);
    assert_ok(cumr_resource_trim(mr, 0));
    assert_true(source_usage(mr).reserved_bytes >= size);
    late_read_end();
    source_assert_empty_and_release(mr);
}

/* A new stream's first frees get events anyway. */
static void wear_in(CUstream stream) {
    for (int i = 0; i < 1000; i++) free_on(allocate_on(mr, LARGE, stream), stream);
}

TEST(blocks_that_a_stash_serves_at_other_sizes_leave_the_whole_limit_usable) {
    mr = source_cache(64 * MIB);
    free_on(allocate_on(mr, 2 * MIB, b), b);
    void *first = allocate_on(mr, 2 * MIB, a);
    for (int i = 0; i < 100; i++) free_on(allocate_on(mr, 2 * MIB, a), a);
    void *smaller = allocate_on(mr, 2 * MIB - 500, a);
    assert_ok(cumr_record_stream(mr, smaller, b));
    free_on(smaller, a);
    free_on(first, a);
    free_on(allocate_on(mr, 64 * MIB, a), a);
    source_assert_empty_and_release(mr);
}

static CUresult (*real_event_query)(CUevent);
static atomic_bool is_device_slow, has_trim_asked;

static CUresult query_slow_device(CUevent event) {
    has_trim_asked = true;
    return is_device_slow ? CUDA_ERROR_NOT_READY : real_event_query(event);
}

static void *trim_all(void *status) {
    *(cumr_status *)status = cumr_resource_trim(mr, 0);
    has_trim_asked = true;
    return NULL;
}

TEST(a_trim_leaves_what_the_only_stream_frees_while_it_pauses) {
    pthread_t trimmer;
    cumr_status trimmed;
    mr = source_cache(0);
    wear_in(a);
    void *ptr = allocate_on(mr, LARGE, a);
    free_on(allocate_on(mr, 16 * LARGE, a), a);
    late_read_prepare(ptr, LARGE, a);
    real_event_query = cumr_driver.event_query;
    cumr_driver.event_query = query_slow_device;
    is_device_slow = true;
    assert_int_equal(pthread_create(&trimmer, NULL, trim_all, &trimmed), 0);
    while (!has_trim_asked) sched_yield();
    late_read_queue(a);
    cumr_status freed = cumr_deallocate_on(mr, ptr, a);
    is_device_slow = false;
    pthread_join(trimmer, NULL);
    cumr_driver.event_query = real_event_query;
    assert_ok(freed);
    assert_ok(trimmed);
    assert_true(source_usage(mr).reserved_bytes >= LARGE);
    late_read_end();
    source_assert_empty_and_release(mr);
}

TEST(a_trim_that_a_capture_kept_from_waiting_does_not_mislead_the_next) {
    cumr_stream *own;
    assert_ok(cumr_stream_create(0, &own));
    CUstream only = cumr_stream_handle(own);
    mr = source_cache(0);
    wear_in(only);
    void *ptr = allocate_on(mr, LARGE, only);
    late_read_begin(ptr, LARGE, only);
    free_on(ptr, only);
    capture_begin(only);
    assert_ok(cumr_resource_trim(mr, 0));
    assert_true(capture_end());
    assert_ok(cumr_resource_trim(mr, 0));
    assert_true(source_usage(mr).reserved_bytes >= LARGE);
    late_read_end();
    source_assert_empty_and_release(mr);
    cumr_stream_release(own);
}

TEST(the_end_of_the_cache_waits_for_a_destroyed_streams_work) {
    size_t size = SIZE_OF(state);
    mr = source_cache(0);
    void *ptr = allocate_on(mr, size, a);
    late_read_begin(ptr, size, a);
    free_on(ptr, a);
    replace(&a);
    resume_soon();
    cumr_resource_release(mr);
    assert_true(has_waited_for_resume());
    late_read_end();
}

static CUresult (*real_event_record)(CUevent, CUstream);
static size_t records;

static CUresult count_record(CUevent event, CUstream stream) {
    records++;
    return real_event_record(event, stream);
}

static void *renew(void *ptr, CUstream stream, int times) {
    while (times--) {
        void *next = allocate_on(mr, LARGE, stream);
        free_on(ptr, stream);
        ptr = next;
    }
    return ptr;
}

TEST(a_busy_stream_that_came_late_reuses_its_blocks_without_events) {
    mr = source_cache(0);
    meet(a, b);
    free_on(allocate_on(mr, 4 * LARGE, a), a);
    void *ptr = renew(allocate_on(mr, LARGE, c), c, 300);
    real_event_record = cumr_driver.event_record;
    cumr_driver.event_record = count_record;
    ptr = renew(ptr, c, 100);
    cumr_driver.event_record = real_event_record;
    free_on(ptr, c);
    cumr_resource_release(mr);
    assert_int_equal(records, 0);
}

#define BOTH(test) FIXTURE_WITH(test, "small", SMALL), FIXTURE_WITH(test, "large", LARGE)

int main(void) {
    const struct CMUnitTest tests[] = {
        BOTH(a_stream_gets_its_own_block_back_at_once),
        BOTH(a_third_stream_still_waits_for_the_first_when_there_is_no_other_memory),
        FIXTURE(a_large_block_passes_through_three_streams_without_a_limit),
        FIXTURE(what_a_second_stream_leaves_of_a_block_still_waits_for_the_first),
        BOTH(a_second_stream_does_not_wait_for_a_first_whose_memory_it_does_not_get),
        FIXTURE(merged_neighbours_make_a_taker_wait_only_for_the_bytes_it_gets),
        FIXTURE_WITH(a_block_made_of_many_streams_blocks_waits_for_each, "the first", 0),
        FIXTURE_WITH(a_block_made_of_many_streams_blocks_waits_for_each, "the ninth", 8),
        BOTH(a_new_stream_with_a_destroyed_ones_handle_does_not_overtake_its_work),
        BOTH(a_new_stream_with_a_destroyed_ones_handle_gets_its_memory_after_its_work),
        FIXTURE(a_pointer_that_outlives_its_stream_is_freed_in_the_order_of_the_handles_new_owner),
        BOTH(a_block_freed_on_another_stream_follows_that_streams_work),
        BOTH(running_out_takes_a_block_that_is_pending_on_another_stream),
        BOTH(a_moved_page_waits_for_the_work_on_its_old_address),
        FIXTURE(a_page_that_moves_twice_still_waits_for_its_first_address),
        FIXTURE(running_out_takes_the_block_that_a_busy_stream_kept_though_that_is_gone),
        FIXTURE(the_end_of_the_cache_waits_for_the_block_that_a_busy_stream_kept),
        FIXTURE(a_busy_stream_that_came_late_reuses_its_blocks_without_events),
        BOTH(a_trim_leaves_the_pages_of_unfinished_work_for_the_next),
        FIXTURE(blocks_that_a_stash_serves_at_other_sizes_leave_the_whole_limit_usable),
        FIXTURE(a_trim_leaves_what_the_only_stream_frees_while_it_pauses),
        FIXTURE(a_trim_that_a_capture_kept_from_waiting_does_not_mislead_the_next),
        BOTH(the_end_of_the_cache_waits_for_a_destroyed_streams_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

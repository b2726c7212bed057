/* PyTorch's blocks outside pools: statistics, record_stream and limits. */
#include "c/torch_host.h"
#include "hosts/torch/sharing.h"

#include <sys/wait.h>
#include <unistd.h>

#define assert_gauge(gauge, ...)                                                                   \
    assert_memory_equal(&(gauge), (&(cumr_torch_gauge){__VA_ARGS__}), sizeof(gauge))

TEST(statistics_have_pytorchs_rounding_and_size_classes) {
    cumr_torch_stats stats;
    torch_open(NULL, NULL, NULL);
    void *tiny = torch_get(1, NULL), *small = torch_get(MIB, NULL);
    torch_drop(torch_get(MIB + 1, NULL));
    torch_drop(small);
    assert_ok(cumr_torch_get_stats(0, &stats));
    const cumr_torch_gauge *bytes = stats.gauges[CUMR_TORCH_ALLOCATED_BYTES];
    assert_gauge(bytes[0], 512, 2 * MIB + 1024, 2 * MIB + 1024, 2 * MIB + 512);
    assert_gauge(bytes[1], 512, MIB + 512, MIB + 512, MIB);
    assert_gauge(bytes[2], 0, MIB + 512, MIB + 512, MIB + 512);
    assert_gauge(stats.gauges[CUMR_TORCH_ALLOCATIONS][0], 1, 3, 3, 2);
    assert_gauge(stats.gauges[CUMR_TORCH_REQUESTED_BYTES][0], 1, 2 * MIB + 2, 2 * MIB + 2,
                 2 * MIB + 1);
    assert_int_equal(stats.gauges[CUMR_TORCH_RESERVED_BYTES][0].current,
                     source_usage(torch_resource()).reserved_bytes);

    assert_ok(cumr_torch_reset_peaks(0));
    assert_ok(cumr_torch_reset_totals(0));
    assert_ok(cumr_torch_get_stats(0, &stats));
    assert_gauge(bytes[0], 512, 512, 0, 0);
    torch_drop(tiny);
    torch_empty_cache();
    assert_int_equal(torch_gauge(CUMR_TORCH_RESERVED_BYTES).current, 0);
}

TEST(reserved_bytes_cover_memory_that_is_not_the_devices) {
    torch_open(script("return require('cumr').ManagedMemoryResource:new(env.device)"), NULL, NULL);
    void *ptr = torch_get(MIB, NULL);
    assert_true(torch_gauge(CUMR_TORCH_RESERVED_BYTES).current >= (int64_t)MIB);
    torch_drop(ptr);
}

TEST(a_pointer_that_is_not_allocated_is_refused) {
    cumr_torch_extent block;
    torch_open(NULL, NULL, NULL);
    char *ptr = torch_get(4 * KIB, NULL);
    assert_invalid(cumr_torch_free(ptr + 512, &block), "invalid device pointer");
    assert_invalid(cumr_torch_record_stream(ptr + 512, 0, side_stream), "invalid device pointer");
    hold(side_stream);
    assert_ok(cumr_torch_record_stream(ptr, 0, side_stream));
    torch_drop(ptr);
    assert_invalid(cumr_torch_free(ptr, &block), "invalid device pointer");
    assert_true(resume());
    assert_fails(torch_try(SIZE_MAX, NULL), CUMR_ERROR_OUT_OF_MEMORY, "no device has");
    assert_invalid(cumr_torch_allocate(64, 1, NULL, false, &block), "device 64");
}

TEST(many_blocks_in_one_chunk_are_all_found) {
    enum { COUNT = 5000 };
    static void *blocks[COUNT];
    torch_open(NULL, NULL, NULL);
    for (int i = 0; i < COUNT; i++) blocks[i] = torch_get(1, NULL);
    for (int i = 0; i < COUNT; i++) torch_drop(blocks[i * 7 % COUNT]);
    assert_int_equal(torch_gauge(CUMR_TORCH_ALLOCATIONS).peak, COUNT);
}

TEST(a_recorded_block_stays_active_until_its_stream_is_done) {
    torch_open(*state, NULL, NULL);
    torch_drop(torch_get(8 * MIB, main_stream));
    void *ptr = torch_get(4 * MIB, main_stream);
    late_read_prepare(ptr, 4 * MIB, side_stream);
    void *other = torch_get(512, main_stream);
    late_read_queue(side_stream);
    assert_ok(cumr_torch_record_stream(ptr, 0, side_stream));
    assert_ok(cumr_torch_record_stream(ptr, 0, side_stream));
    assert_ok(cumr_torch_record_stream(ptr, 0, main_stream));
    torch_drop(ptr);
    void *next = torch_get(4 * MIB, main_stream);
    torch_fill(next, 4 * MIB, 2, main_stream);
    assert_int_equal(torch_gauge(CUMR_TORCH_ALLOCATIONS).current, 2);
    assert_int_equal(torch_gauge(CUMR_TORCH_ACTIVE).current, 3);
    late_read_end();
    cumr_torch_poll(0);
    assert_int_equal(torch_gauge(CUMR_TORCH_ACTIVE).current, 2);
    assert_int_equal(policy_bytes(NULL), 4 * MIB + 512);
    torch_drop(next);
    torch_drop(other);
}

TEST(a_busy_stream_does_not_keep_another_streams_blocks_waiting) {
    torch_open(NULL, NULL, NULL);
    void *slow = torch_get(KIB, NULL), *quick = torch_get(2 * KIB, NULL);
    hold(side_stream);
    assert_ok(cumr_torch_record_stream(slow, 0, side_stream));
    assert_ok(cumr_torch_record_stream(quick, 0, main_stream));
    torch_drop(slow);
    torch_drop(quick);
    assert_soon((cumr_torch_poll(0), policy_bytes(NULL) == KIB));
    assert_true(resume());
}

TEST(a_stream_of_another_device_is_waited_for) {
    skip_unless_simulated();
    configure_simulator(0, 2);
    torch_open(NULL, NULL, NULL);
    void *ptr = torch_get(KIB, *state ? main_stream : NULL);
    assert_ok(cumr_sim_hold(1, NULL));
    assert_ok(cumr_torch_record_stream(ptr, 0, NULL));
    assert_ok(cumr_torch_record_stream(ptr, 1, NULL));
    torch_drop(ptr);
    cumr_torch_poll(0);
    assert_int_equal(policy_bytes(NULL), KIB);
    assert_ok(cumr_sim_resume(1, NULL));
    cumr_torch_poll(0);
    assert_int_equal(policy_bytes(NULL), 0);
    assert_int_equal(cumr_instance_devices(installed), 1);
}

TEST(no_driver_error_frees_a_recorded_block_early_or_loses_it) {
    skip_unless_simulated();
    torch_open(NULL, NULL, NULL);
    for (size_t nth = 1; nth < 30; nth++) {
        void *ptr = torch_get(KIB, NULL);
        assert_ok(cumr_torch_record_stream(ptr, 0, side_stream));
        hold(side_stream);
        assert_ok(cumr_sim_fail_call(nth));
        torch_drop(ptr);
        for (int i = 0; i < 3; i++) cumr_torch_poll(0);
        assert_ok(cumr_sim_fail_call(0));
        assert_int_equal(policy_bytes(NULL), KIB);
        assert_true(resume());
        cumr_torch_poll(0);
        assert_int_equal(policy_bytes(NULL), 0);
    }
}

static const char refusing_when_exhausted[] =
    "local mr = require('cumr').CachingMemoryResource:new(env.device, { limit = '8MiB' })\n"
    "function mr.on_exhausted() error('on_exhausted ran') end\n"
    "return mr";

static void free_late_and_allocate_again(void) {
    void *ptr = torch_get(6 * MIB, main_stream);
    assert_ok(cumr_torch_record_stream(ptr, 0, side_stream));
    hold(side_stream);
    torch_drop(ptr);
    resume_soon();
    assert_ok(torch_try(6 * MIB, main_stream));
    assert_true(has_waited_for_resume());
}

TEST(pending_blocks_are_waited_for_before_on_exhausted_runs) {
    torch_open(script(refusing_when_exhausted), NULL, NULL);
    free_late_and_allocate_again();
}

TEST(pending_blocks_are_waited_for_when_a_script_refuses) {
    torch_open(script("local cumr = require 'cumr'\n"
                      "local Cache = cumr.CachingMemoryResource\n"
                      "local mr = Cache:new(env.device)\n"
                      "function mr:allocate(size, stream)\n"
                      "  if self:usage().live_bytes + size > 8 << 20 then return nil, 'full' end\n"
                      "  return Cache.allocate(self, size, stream)\n"
                      "end\n"
                      "return mr"),
               NULL, NULL);
    free_late_and_allocate_again();
    assert_int_equal(torch_counter(CUMR_TORCH_RETRIES), 1);
}

TEST(a_block_outlives_a_stream_that_may_end) {
    cumr_torch_extent first, second;
    torch_open(*state, NULL, NULL);
    CUstream stream = host_stream_create();
    assert_ok(cumr_torch_allocate(0, 3 * MIB, stream, true, &first));
    torch_drop((void *)first.address);
    assert_ok(cumr_torch_allocate(0, 3 * MIB, stream, true, &second));
    assert_int_equal(first.address, second.address);
    torch_fill((void *)second.address, 3 * MIB, 4, stream);
    host_stream_destroy(stream);
    torch_empty_cache();
    torch_assert_filled((void *)second.address, 3 * MIB, 4);
    torch_drop((void *)second.address);
    torch_empty_cache();
    assert_int_equal(policy_bytes(NULL), 0);
}

static void allow(size_t bytes) {
    size_t limit, total;
    assert_ok(cumr_torch_get_limit(0, &limit, &total));
    assert_ok(cumr_torch_set_fraction(0, ((double)bytes + 0.5) / (double)total));
    assert_ok(cumr_torch_get_limit(0, &limit, &total));
    assert_int_equal(limit, bytes);
}

TEST(the_fraction_holds_under_any_policy) {
    torch_open(*state, NULL, NULL);
    allow(128 * MIB);
    void *ptr = torch_get(80 * MIB, main_stream);
    assert_fails(torch_try(80 * MIB, main_stream), CUMR_ERROR_OUT_OF_MEMORY, "134217728");
    torch_drop(ptr);
    assert_ok(torch_try(96 * MIB, main_stream));
    assert_true(torch_gauge(CUMR_TORCH_RESERVED_BYTES).peak <= (int64_t)(128 * MIB));
    assert_invalid(cumr_torch_set_fraction(0, 1.5), "from 0 to 1");
    assert_invalid(cumr_torch_set_fraction(0, __builtin_nan("")), "from 0 to 1");
}

static size_t largest_request(void) {
    size_t size;
    assert_ok(cumr_torch_largest_request(0, main_stream, &size));
    return size;
}

TEST(the_largest_request_is_within_the_fraction_and_the_tags_quota) {
    torch_open(EXAMPLE("tenants"), "limit.a", "10MiB");
    assert_true(largest_request() > 1024 * MIB);
    allow(110 * MIB); /* of which whole pages take 100 */
    void *ptr = torch_get(40 * MIB, main_stream);
    assert_int_equal(largest_request(), 60 * MIB);
    assert_ok(torch_try(largest_request(), main_stream));
    assert_int_equal(largest_request(), 60 * MIB);
    assert_ok(cumr_tag_set("a/b"));
    assert_int_equal(largest_request(), 10 * MIB);
    torch_drop(ptr);
}

TEST(the_largest_request_is_within_the_caches_limit) {
    torch_open(EXAMPLE("pressure"), "limit", "64MiB");
    void *ptr = torch_get(40 * MIB, main_stream);
    assert_int_equal(largest_request(), 24 * MIB);
    torch_drop(ptr);
}

TEST(a_policys_end_takes_pending_blocks_and_later_frees_work) {
    torch_open(EXAMPLE("budget"), NULL, NULL);
    void *pending = torch_get(KIB, NULL), *late = torch_get(KIB, NULL);
    assert_ok(cumr_torch_record_stream(pending, 0, side_stream));
    torch_drop(pending);
    cumr_instance_close(installed);
    assert_int_equal(torch_gauge(CUMR_TORCH_ACTIVE).current, 1);
    assert_fails(torch_try(1, NULL), CUMR_ERROR_STATE_CLOSED, "closed");
    torch_drop(late);
}

TEST(a_forked_child_frees_nothing_and_is_refused_the_rest) {
    int outcome;
    cumr_torch_extent block;
    torch_open(NULL, NULL, NULL);
    void *ptr = torch_get(KIB, NULL);
    pid_t child = fork();
    if (!child)
        _exit(cumr_torch_free(ptr, &block) != CUMR_OK ||
              cumr_torch_empty_cache(POOL(0)) != CUMR_OK ||
              cumr_torch_pool_release(0, POOL(1)) != CUMR_OK ||
              torch_try(1, NULL) != CUMR_ERROR_NOT_SUPPORTED);
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    torch_drop(ptr);
}

TEST(a_shared_block_cannot_be_opened_once_it_is_freed_although_it_is_pending) {
    cumr_torch_extent block;
    cumr_torch_handle handle;
    cumr_torch_import *import;
    torch_open(NULL, NULL, NULL);
    void *ptr = torch_get(KIB, NULL), *start;
    assert_ok(cumr_torch_find(ptr, true, &block));
    assert_ok(cumr_torch_share(0, ptr, block.size, &handle));
    assert_ok(cumr_torch_record_stream(ptr, 0, side_stream));
    torch_drop(ptr);
    assert_invalid(cumr_torch_import_open(handle.bytes, handle.size, 0, &import, &start),
                   "has been freed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TORCH(statistics_have_pytorchs_rounding_and_size_classes),
        TORCH(reserved_bytes_cover_memory_that_is_not_the_devices),
        TORCH(a_pointer_that_is_not_allocated_is_refused),
        TORCH(many_blocks_in_one_chunk_are_all_found),
        TORCH_WITH(a_recorded_block_stays_active_until_its_stream_is_done, "cache", NULL),
        TORCH_WITH(a_recorded_block_stays_active_until_its_stream_is_done, "pool",
                   EXAMPLE("counting")),
        TORCH(a_busy_stream_does_not_keep_another_streams_blocks_waiting),
        TORCH_WITH(a_stream_of_another_device_is_waited_for, "with the block's handle", 0),
        TORCH_WITH(a_stream_of_another_device_is_waited_for, "with a recorded handle", 1),
        TORCH(no_driver_error_frees_a_recorded_block_early_or_loses_it),
        TORCH(pending_blocks_are_waited_for_before_on_exhausted_runs),
        TORCH(pending_blocks_are_waited_for_when_a_script_refuses),
        TORCH_WITH(a_block_outlives_a_stream_that_may_end, "cache", NULL),
        TORCH_WITH(a_block_outlives_a_stream_that_may_end, "pool", EXAMPLE("counting")),
        TORCH_WITH(the_fraction_holds_under_any_policy, "cache", NULL),
        TORCH_WITH(the_fraction_holds_under_any_policy, "pool", EXAMPLE("counting")),
        TORCH_WITH(the_fraction_holds_under_any_policy, "cuMemAlloc", EXAMPLE("free_list")),
        TORCH(the_largest_request_is_within_the_fraction_and_the_tags_quota),
        TORCH(the_largest_request_is_within_the_caches_limit),
        TORCH(a_policys_end_takes_pending_blocks_and_later_frees_work),
        TORCH(a_forked_child_frees_nothing_and_is_refused_the_rest),
        TORCH(a_shared_block_cannot_be_opened_once_it_is_freed_although_it_is_pending),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

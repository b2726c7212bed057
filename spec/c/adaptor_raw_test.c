/* C pointers through adaptors, which need no blocks there; and every way in which one comes to need
 * them after all. Each test runs for a small and for a large size. */
#include "core/lifetime/front.h" /* first, or its parameters would shadow a global of check.h */

#include "c/adaptors.h"

#include <stdio.h>

#define TAG "raw/model"
#define SCRIPT                                                                                     \
    "cache = cumr.CachingMemoryResource:new(env.device)\n"                                         \
    "quota = cumr.Quota:extend('Mine'):new(cache)\n"                                               \
    "stats = cumr.Stats:new(quota)\n"                                                              \
    "return stats"

static size_t size;
static cumr_resource *mr, *own;
static CUstream stream, other;

static size_t count_blocks(const cumr_resource *top) {
    size_t count = 0;
    if (top->ops == &cumr_front_ops) top = ((const cumr_front *)top)->current->holds.resource;
    for (const cumr_resource *at = top; at; at = at->upstream)
        for (int shard = 0; shard < CUMR_LEDGER_SHARDS; shard++)
            count += at->ledger.shards[shard].count;
    return count;
}

/* It is the stack's second, as assert_freed_once expects. */
static void *allocate_raw(cumr_resource *from) {
    assert_ok(cumr_deallocate(from, allocate_as(TAG, from, size, stream)));
    void *ptr = allocate_as(TAG, from, size, stream);
    assert_int_equal(count_blocks(from), 0);
    return ptr;
}

static void assert_out(size_t count) {
    assert_charged(mr, TAG, count * size);
    assert_charged(mr, NULL, count * size);
    assert_int_equal(figures_of(mr, "raw").current_count, count);
    assert_int_equal(source_usage(mr).live_bytes, count * size);
    assert_live(CUMR_LIVE_ALLOCATIONS, count);
}

static void assert_freed_once(void *ptr) {
    assert_invalid(cumr_deallocate(mr, ptr), "not out");
    assert_out(0);
    assert_int_equal(count_blocks(mr), 0);
    assert_int_equal(figures_of(mr, TAG).peak_bytes, size);
    assert_int_equal(figures_of(mr, TAG).total_count, 2);
}

static void run_in_policy(const char *code) {
    char body[512];
    snprintf(body, sizeof body, "%s\nreturn env.previous", code);
    assert_ok(cumr_policy_reload(policy, script(body)));
}

static int setup(void **state) {
    size = (size_t)*state;
    stream = host_stream_create();
    other = host_stream_create();
    mr = own = stack_on("SAQ", source_cache(0));
    return script_setup(state);
}

static int teardown(void **state) {
    policy_close();
    release_resources();
    cumr_resource_release(own);
    poll_until_live(CUMR_LIVE_RESERVATIONS, 0);
    int outcome = tagged_teardown(state);
    host_stream_destroy(stream);
    host_stream_destroy(other);
    return outcome;
}

TEST(a_pointer_has_no_block_at_any_level_in_either_order) {
    for (int is_quota_on_top = 0; is_quota_on_top < 2; is_quota_on_top++) {
        void *ptr = allocate_raw(mr);
        assert_out(1);
        assert_true(is_usable(ptr, size));
        assert_ok(cumr_deallocate_on(mr, ptr, stream));
        assert_freed_once(ptr);
        cumr_resource_release(own);
        mr = own = stack_on("QS", source_cache(0));
    }
}

TEST(every_quota_and_stats_of_a_stack_is_charged_and_refunded_once) {
    cumr_resource *lower = mr;
    mr = own = stack_on("SQ", lower);
    void *ptr = allocate_raw(mr);
    assert_charged(lower, TAG, size);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_charged(lower, TAG, 0);
    assert_freed_once(ptr);
}

TEST(no_adaptor_has_a_block_and_another_source_has_one) {
    for (size_t is_pool = 0; is_pool < 2; is_pool++) {
        cumr_resource_release(own);
        mr = own = stack_on("TFLQSA", is_pool ? source_create(SOURCE_POOL) : source_cache(0));
        void *ptr = allocate_as(TAG, mr, size, stream);
        assert_int_equal(count_blocks(mr), is_pool);
        assert_charged(mr, TAG, size);
        assert_ok(cumr_deallocate_on(mr, ptr, other));
        assert_invalid(cumr_deallocate(mr, ptr), "not out");
        assert_charged(mr, TAG, 0);
        assert_int_equal(count_blocks(mr), 0);
    }
}

TEST(adaptors_above_an_override_see_the_request_whatever_it_makes_of_that) {
    mr = policy_open(SCRIPT);
    run_in_policy("function cache:allocate(size, stream)\n"
                  "  return cumr.with_tag('other', Base.allocate, self, 2 * size, stream)\n"
                  "end");
    for (int is_recorded = 0; is_recorded < 2; is_recorded++) {
        void *ptr = allocate_as(TAG, mr, size, stream);
        assert_int_equal(count_blocks(mr), 2); /* the script's block, and the pointer's note */
        if (is_recorded) assert_ok(cumr_record_stream(mr, ptr, other));
        assert_charged(mr, TAG, size);
        assert_ok(cumr_deallocate(mr, ptr));
        assert_out(0);
    }
}

TEST(a_request_that_an_override_only_retags_is_refunded_to_the_callers_tag) {
    mr = policy_open(SCRIPT);
    run_in_policy("function cache:allocate(size, stream)\n"
                  "  return cumr.with_tag('other', Base.allocate, self, size, stream)\n"
                  "end");
    assert_ok(cumr_deallocate(mr, allocate_as(TAG, mr, size, stream)));
    assert_out(0);
}

TEST(a_pointer_that_a_script_routes_to_whole_pages_is_charged_for_them) {
    const size_t pages = (size + 2 * MIB - 1) / (2 * MIB) * 2 * MIB;
    mr = policy_open(SCRIPT);
    run_in_policy("local pages = cumr.VirtualMemoryResource:new(env.device)\n"
                  "function cache:allocate(size, stream) return pages:allocate(size, stream) end");
    assert_ok(cumr_quota_set_limit(mr, NULL, 2 * pages - 1));
    void *ptr = allocate_on(mr, size, stream), *refused;
    assert_fails(cumr_allocate(mr, size, stream, &refused), CUMR_ERROR_REFUSED, "total limit");
    assert_int_equal(usage_of(mr, NULL).used_bytes, pages);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_out(0);
}

TEST(a_part_of_a_slab_of_whole_pages_is_charged_and_refunded_its_own_size) {
    mr = policy_open(SCRIPT);
    run_in_policy("slab = cumr.VirtualMemoryResource:new(env.device):allocate(8 << 20)\n"
                  "function cache:allocate(size)\n"
                  "  return cumr.Buffer.from_handle(slab.ptr, size, { mr = self })\n"
                  "end\n"
                  "function cache:deallocate() end");
    void *ptr = allocate_on(mr, size, stream);
    assert_charged(mr, NULL, size);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_charged(mr, NULL, 0);
}

TEST(a_part_keeps_the_pointer_that_it_lies_in_and_its_charge) {
    cumr_resource *parts = source_create(SOURCE_POOL);
    cumr_buffer *part;
    void *before = allocate_on(mr, size, stream), *ptr = allocate_raw(mr);
    assert_ok(cumr_buffer_from_handle((char *)ptr + 768, 8, parts, NULL, stream, &part));
    assert_ok(cumr_deallocate(mr, before));
    assert_ok(cumr_deallocate(mr, ptr));
    assert_out(1);
    assert_ok(cumr_buffer_release(part));
    assert_out(0);
    cumr_resource_release(parts);
}

TEST(a_policy_with_no_override_makes_no_block_either) {
    mr = policy_open(SCRIPT);
    void *ptr = allocate_raw(mr);
    assert_out(1);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_freed_once(ptr);
}

TEST(a_refusal_leaves_nothing_charged) {
    void *ptr = allocate_raw(mr), *refused;
    assert_ok(cumr_quota_set_limit(mr, "raw", 2 * size - 1));
    assert_ok(cumr_tag_set(TAG));
    assert_fails(cumr_allocate(mr, size, stream, &refused), CUMR_ERROR_REFUSED, "'raw' uses");
    assert_out(1);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_freed_once(ptr);
}

TEST(a_full_cache_leaves_nothing_charged) {
    cumr_resource_release(own);
    mr = own = stack_on("SQ", source_cache(8 * MIB));
    void *ptr = allocate_raw(mr), *failed;
    assert_ok(cumr_tag_set(TAG));
    for (int i = 0; i < 2; i++)
        assert_fails(cumr_allocate(mr, 8 * MIB, stream, &failed), CUMR_ERROR_OUT_OF_MEMORY,
                     "its limit is");
    assert_out(1);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_freed_once(ptr);
}

TEST(a_recorded_stream_is_waited_for) {
    void *ptr = allocate_raw(mr);
    assert_ok(cumr_record_stream(mr, ptr, other));
    assert_int_equal(count_blocks(mr), 4);
    assert_out(1);
    late_read_begin(ptr, size, other);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_freed_once(ptr);
    void *next = allocate_on(mr, size, stream);
    queue_fill(next, size, 'n', stream);
    late_read_end();
    assert_ok(cumr_deallocate(mr, next));
}

TEST(a_free_on_another_stream_is_ordered_on_that) {
    void *ptr = allocate_raw(mr);
    late_read_begin(ptr, size, other);
    assert_ok(cumr_deallocate_on(mr, ptr, other));
    assert_freed_once(ptr);
    void *next = allocate_on(mr, size, stream);
    queue_fill(next, size, 'n', stream);
    late_read_end();
    assert_ok(cumr_deallocate(mr, next));
}

TEST(a_free_on_another_thread_is_credited_to_the_tag_of_the_allocation) {
    void *ptr = allocate_raw(mr);
    assert_ok(deallocate_elsewhere(mr, ptr));
    assert_freed_once(ptr);
    assert_ok(deallocate_elsewhere(mr, allocate_as(TAG, mr, size, CU_STREAM_PER_THREAD)));
    assert_out(0);
}

TEST(a_free_in_a_capture_does_not_ruin_it) {
    void *ptr = allocate_raw(mr);
    capture_begin(stream);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_true(capture_end());
    assert_true(poll_until_live(CUMR_LIVE_ALLOCATIONS, 0));
    assert_soon(source_usage(mr).live_bytes == 0);
    assert_freed_once(ptr);
}

TEST(a_free_finishes_a_release_that_waited_for_its_streams_capture) {
    cumr_resource *pages = source_create(SOURCE_VMM);
    void *ptr = allocate_raw(mr), *put_off = allocate_on(pages, size, stream);
    capture_begin(stream);
    assert_ok(cumr_deallocate(pages, put_off));
    assert_true(capture_end());
    assert_live(CUMR_LIVE_ALLOCATIONS, 2);
    assert_ok(cumr_deallocate_on(mr, ptr, stream));
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    cumr_resource_release(pages);
}

TEST(an_override_added_later_at_any_level_sees_the_release) {
    const char *const levels[] = {"stats", "quota", "cache"};
    char code[256], expected[32];
    mr = policy_open(SCRIPT);
    snprintf(expected, sizeof expected, "%zu", size);
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        void *ptr = allocate_raw(mr);
        snprintf(code, sizeof code,
                 "function %s:deallocate(ptr, size, stream)\n"
                 "  self.deallocate = nil; note(size); self:deallocate(ptr, size, stream)\n"
                 "end",
                 levels[i]);
        run_in_policy(code);
        assert_ok(cumr_deallocate(mr, ptr));
        assert_notes(expected);
        assert_out(0);
    }
}

TEST(a_block_that_is_kept_stays_charged_from_that_level_down) {
    mr = policy_open(SCRIPT);
    void *ptr = allocate_raw(mr);
    run_in_policy("function quota:deallocate(ptr) kept = ptr end");
    assert_ok(cumr_deallocate(mr, ptr));
    assert_int_equal(figures_of(mr, TAG).current_bytes, 0);
    assert_int_equal(usage_of(mr, TAG).used_bytes, size);
    run_in_policy("cumr.Quota.deallocate(quota, kept, 1)");
    assert_freed_once(ptr);
}

TEST(from_handle_refuses_the_pointer_at_every_level_and_it_can_still_be_freed) {
    for (cumr_resource *level = mr; level; level = level->upstream) {
        cumr_buffer *buffer;
        void *ptr = allocate_raw(mr);
        assert_invalid(cumr_buffer_from_handle(ptr, size, level, NULL, stream, &buffer),
                       "already out");
        assert_out(1);
        assert_ok(cumr_deallocate(mr, ptr));
        assert_out(0);
    }
}

TEST(a_free_through_a_lower_level_is_refused) {
    for (cumr_resource *level = mr->upstream; level; level = level->upstream) {
        void *ptr = allocate_raw(mr);
        assert_invalid(cumr_deallocate(level, ptr), "not out");
        assert_out(1);
        assert_ok(cumr_deallocate(mr, ptr));
        assert_out(0);
    }
}

TEST(a_free_through_another_stack_on_the_same_cache_is_refused) {
    cumr_resource *cache = mr->upstream->upstream->upstream;
    cumr_resource *beside = stack_on("SQ", cumr_resource_retain(cache));
    assert_ok(cumr_deallocate(beside, allocate_raw(beside)));
    void *ptr = allocate_raw(mr), *direct = allocate_on(cache, size, stream);
    assert_invalid(cumr_deallocate(beside, ptr), "not out");
    assert_invalid(cumr_record_stream(beside, ptr, other), "not out");
    assert_invalid(cumr_deallocate(mr, direct), "not out");
    assert_ok(cumr_deallocate(cache, direct));
    assert_charged(beside, NULL, 0);
    assert_out(1);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_freed_once(ptr);
    cumr_resource_release(beside);
}

TEST(after_a_reload_a_pointer_goes_back_through_the_adaptors_that_made_it) {
    mr = policy_open(SCRIPT);
    void *older = allocate_raw(mr);
    assert_ok(cumr_policy_reload(policy, script("return cumr.Stats:new(cumr.Quota:new(cache))")));
    assert_charged(mr, NULL, 0);
    assert_ok(cumr_deallocate(mr, allocate_as(TAG, mr, size, stream)));
    void *newer = allocate_as(TAG, mr, size, stream); /* through Lua, which counts the older too */
    assert_ok(cumr_deallocate(mr, older));
    assert_out(1);
    run_in_policy("note(quota:usage().used_bytes, stats:snapshot().current_bytes)");
    assert_notes("0 0");
    assert_ok(cumr_deallocate(mr, newer));
    assert_freed_once(newer);
}

TEST(limits_and_figures_go_on_when_lua_is_gone) {
    mr = policy_open(SCRIPT);
    void *ptr = allocate_raw(mr), *refused;
    assert_ok(cumr_quota_set_limit(mr, NULL, size));
    policy_close();
    assert_fails(cumr_allocate(mr, 1, stream, &refused), CUMR_ERROR_REFUSED, "total limit");
    assert_out(1);
    assert_ok(cumr_deallocate_on(mr, ptr, other));
    assert_freed_once(ptr);
}

TEST(a_pointer_keeps_the_whole_stack_alive) {
    void *first = allocate_raw(mr), *second = allocate_raw(mr);
    cumr_resource_release(own);
    own = NULL;
    assert_ok(cumr_record_stream(mr, first, other));
    assert_ok(cumr_deallocate(mr, first));
    assert_true(is_usable(second, size));
    assert_ok(cumr_deallocate(mr, second));
    assert_live(CUMR_LIVE_RESERVATIONS, 0);
}

#define BOTH(test) FIXTURE_WITH(test, "small", 1000), FIXTURE_WITH(test, "large", 3 * MIB + 1)

int main(void) {
    const struct CMUnitTest tests[] = {
        BOTH(a_pointer_has_no_block_at_any_level_in_either_order),
        BOTH(every_quota_and_stats_of_a_stack_is_charged_and_refunded_once),
        BOTH(no_adaptor_has_a_block_and_another_source_has_one),
        BOTH(adaptors_above_an_override_see_the_request_whatever_it_makes_of_that),
        BOTH(a_request_that_an_override_only_retags_is_refunded_to_the_callers_tag),
        BOTH(a_pointer_that_a_script_routes_to_whole_pages_is_charged_for_them),
        BOTH(a_part_of_a_slab_of_whole_pages_is_charged_and_refunded_its_own_size),
        BOTH(a_part_keeps_the_pointer_that_it_lies_in_and_its_charge),
        BOTH(a_policy_with_no_override_makes_no_block_either),
        BOTH(a_refusal_leaves_nothing_charged),
        BOTH(a_full_cache_leaves_nothing_charged),
        BOTH(a_recorded_stream_is_waited_for),
        BOTH(a_free_on_another_stream_is_ordered_on_that),
        BOTH(a_free_on_another_thread_is_credited_to_the_tag_of_the_allocation),
        BOTH(a_free_in_a_capture_does_not_ruin_it),
        BOTH(a_free_finishes_a_release_that_waited_for_its_streams_capture),
        BOTH(an_override_added_later_at_any_level_sees_the_release),
        BOTH(a_block_that_is_kept_stays_charged_from_that_level_down),
        BOTH(from_handle_refuses_the_pointer_at_every_level_and_it_can_still_be_freed),
        BOTH(a_free_through_a_lower_level_is_refused),
        BOTH(a_free_through_another_stack_on_the_same_cache_is_refused),
        BOTH(after_a_reload_a_pointer_goes_back_through_the_adaptors_that_made_it),
        BOTH(limits_and_figures_go_on_when_lua_is_gone),
        BOTH(a_pointer_keeps_the_whole_stack_alive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

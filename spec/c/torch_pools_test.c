/* PyTorch's private pools: those of graphs, and MemPool. */
#include "c/torch_host.h"
#include "core/allocation/census.h"

#include <string.h>

static void copy(void *to, void *from, size_t size) {
    context_push();
    assert_driver(cumr_driver.copy((CUdeviceptr)to, (CUdeviceptr)from, size, main_stream));
    context_pop();
}

/* A graph that writes a temporary, and copies it to its output. */
static torch_graph capture_step(cumr_torch_pool_id pool, size_t size, unsigned char byte,
                                void **output) {
    torch_capture_begin(pool, main_stream);
    void *temporary = torch_get(size, main_stream);
    *output = torch_get(KIB, main_stream);
    torch_fill(temporary, size, byte, main_stream);
    copy(*output, temporary, KIB);
    torch_drop(temporary);
    return torch_capture_end(pool);
}

static void check_graphs_that_share_a_pool(size_t size) {
    void *outputs[2], *eager[4];
    torch_drop(torch_get(size, main_stream));
    torch_graph first = capture_step(POOL(1), size, 1, &outputs[0]);
    size_t held = policy_bytes(NULL);
    torch_graph second = capture_step(POOL(1), size, 2, &outputs[1]);
    assert_true(held >= size && policy_bytes(NULL) <= held + KIB);
    torch_drop(outputs[0]);
    torch_graph_destroy(first);
    torch_empty_cache();
    for (size_t i = 0; i < COUNT_OF(eager); i++)
        torch_fill(eager[i] = torch_get(size, main_stream), size, 9, main_stream);
    torch_graph_replay(second, main_stream);
    for (size_t i = 0; i < COUNT_OF(eager); i++) {
        torch_assert_filled(eager[i], size, 9);
        torch_drop(eager[i]);
    }
    torch_graph_destroy(second);
    torch_empty_cache();
    torch_assert_filled(outputs[1], KIB, 2);
    assert_true(policy_bytes(NULL) <= MIB);
    torch_drop(outputs[1]);
    torch_empty_cache();
    assert_int_equal(policy_bytes(NULL), 0);
}

TEST(graphs_share_a_pool_that_lasts_until_the_last_is_gone) {
    torch_open(*state, *state && strstr(*state, "by_size") ? "threshold" : NULL, "4MiB");
    check_graphs_that_share_a_pool(4 * KIB);
    check_graphs_that_share_a_pool(12 * MIB);
}

TEST(what_is_free_in_a_graphs_pool_is_held_by_graphs_and_not_live) {
    void *output;
    cumr_memory_state memory;
    torch_open(NULL, NULL, NULL);
    torch_graph graph = capture_step(POOL(1), 12 * MIB, 1, &output);
    cumr_read_memory_state(0, &memory);
    assert_int_equal(memory.live, KIB);
    assert_int_equal(memory.graphs, policy_bytes(NULL) - KIB);
    torch_drop(output);
    torch_graph_destroy(graph);
    torch_empty_cache();
    cumr_read_memory_state(0, &memory);
    assert_int_equal(memory.live + memory.graphs, 0);
}

TEST(what_is_free_in_a_pool_that_has_spilled_takes_nothing_from_the_live_bytes) {
    void *output;
    cumr_memory_state memory;
    torch_open(EXAMPLE("pressure"), "limit", "16MiB");
    void *weights = torch_get(12 * MIB, main_stream);
    torch_graph graph = capture_step(POOL(1), 24 * MIB, 1, &output);
    cumr_read_memory_state(0, &memory);
    assert_in_range(memory.live, 12 * MIB, 13 * MIB);
    torch_drop(output);
    torch_drop(weights);
    torch_graph_destroy(graph);
}

TEST(a_graph_takes_spilled_memory) {
    torch_open(EXAMPLE("pressure"), "limit", "4MiB");
    check_graphs_that_share_a_pool(12 * MIB);
}

TEST(a_graph_works_under_a_policy_that_refuses_large_requests) {
    torch_open(EXAMPLE("server_policy"), NULL, NULL);
    check_graphs_that_share_a_pool(4 * KIB);
}

TEST(a_pool_is_freed_only_after_its_graphs_last_replay) {
    void *output;
    torch_open(NULL, NULL, NULL);
    torch_graph graph = capture_step(POOL(1), 12 * MIB, 1, &output);
    torch_graph_replay(graph, side_stream);
    host_stream_sync(side_stream);
    hold(side_stream);
    torch_graph_replay(graph, side_stream);
    torch_drop(output);
    torch_graph_destroy(graph);
    resume_soon();
    assert_ok(cumr_resource_trim(torch_resource(), 0));
    assert_true(has_waited_for_resume());
    assert_int_equal(policy_bytes(NULL), 0);
}

TEST(a_pool_is_not_freed_while_a_capture_rules_out_the_wait_for_its_graph) {
    void *output;
    torch_open(NULL, NULL, NULL);
    torch_graph graph = capture_step(POOL(1), 12 * MIB, 1, &output);
    size_t in_pool = policy_bytes(NULL);
    torch_drop(output);
    torch_graph_destroy(graph);
    torch_capture_begin(POOL(2), main_stream);
    torch_empty_cache();
    size_t left = policy_bytes(NULL);
    torch_graph_destroy(torch_capture_end(POOL(2)));
    assert_int_equal(left, in_pool);
}

TEST(ever_larger_graphs_need_no_more_than_the_largest) {
    enum { GRAPHS = 16 };
    torch_graph graphs[GRAPHS];
    void *outputs[GRAPHS];
    torch_open(NULL, NULL, NULL);
    for (size_t i = 0; i < GRAPHS; i++)
        graphs[i] = capture_step(POOL(1), (i + 1) * 6 * MIB, 1, &outputs[i]);
    assert_int_equal(policy_bytes(NULL), 6 * MIB * GRAPHS + MIB);
    torch_graph_replay(graphs[GRAPHS - 1], main_stream);
    torch_assert_filled(outputs[GRAPHS - 1], KIB, 1);
    for (size_t i = 0; i < GRAPHS; i++) {
        torch_drop(outputs[i]);
        torch_graph_destroy(graphs[i]);
    }
}

TEST(a_block_that_outlives_its_pool_keeps_only_its_own_segments) {
    torch_open(NULL, NULL, NULL);
    torch_pool_enter(POOL(1));
    void *first = torch_get(20 * MIB, NULL), *kept = torch_get(20 * MIB, NULL);
    torch_drop(torch_get(20 * MIB, NULL));
    torch_pool_leave(POOL(1));
    torch_drop(first);
    torch_fill(kept, 20 * MIB, 5, NULL);
    torch_empty_cache();
    assert_int_equal(torch_gauge(CUMR_TORCH_RESERVED_BYTES).current, 20 * MIB);
    torch_assert_filled(kept, 20 * MIB, 5);
    torch_drop(kept);
}

TEST(a_capture_is_charged_to_its_tag_and_survives_a_refusal) {
    torch_open(EXAMPLE("tenants"), "limit.a", "5MiB");
    assert_ok(cumr_tag_set("a"));
    torch_capture_begin(POOL(1), main_stream);
    assert_ok(cumr_tag_set(NULL)); /* as on the thread of a backward pass */
    assert_ok(torch_try(3 * MIB, main_stream));
    assert_int_equal(policy_bytes("a"), 3 * MIB);
    assert_fails(torch_try(6 * MIB, main_stream), CUMR_ERROR_REFUSED, "tag 'a'");
    assert_ok(cumr_tag_set("b"));
    assert_ok(torch_try(3 * MIB, main_stream));
    assert_int_equal(policy_bytes("b"), 20 * MIB);
    torch_graph_destroy(torch_capture_end(POOL(1)));
}

TEST(a_finished_graphs_memory_serves_the_next_request_under_a_limit) {
    void *output;
    torch_open(*state, strstr(*state, "budget") ? "budget" : "limit", "32MiB");
    torch_graph graph = capture_step(POOL(1), 24 * MIB, 1, &output);
    torch_drop(output);
    assert_fails(torch_try(24 * MIB, main_stream), CUMR_ERROR_REFUSED, "");
    torch_graph_destroy(graph);
    assert_ok(torch_try(24 * MIB, main_stream));
}

TEST(frees_and_empty_cache_do_not_ruin_a_capture) {
    void *output;
    torch_open(*state, NULL, NULL);
    void *before = torch_get(40 * MIB, side_stream), *recorded = torch_get(40 * MIB, NULL);
    assert_ok(cumr_torch_record_stream(recorded, 0, main_stream));
    torch_graph_destroy(capture_step(POOL(1), 12 * MIB, 1, &output));
    torch_drop(output);
    torch_capture_begin(POOL(2), main_stream);
    torch_drop(before);
    torch_drop(recorded);
    torch_empty_cache();
    assert_ok(cumr_resource_trim(torch_resource(), 0));
    assert_ok(torch_try(64 * MIB, main_stream));
    assert_int_equal(torch_gauge(CUMR_TORCH_ACTIVE).current, 2);
    torch_graph_destroy(torch_capture_end(POOL(2)));
    torch_empty_cache();
    assert_int_equal(policy_bytes(NULL), 0);
}

TEST(a_block_of_a_forked_stream_is_not_reused_in_its_capture) {
    torch_open(NULL, NULL, NULL);
    torch_capture_begin(POOL(1), main_stream);
    void *shared = torch_get(KIB, main_stream);
    host_stream_wait(side_stream, main_stream);
    torch_fill(shared, KIB, 1, side_stream);
    assert_ok(cumr_torch_record_stream(shared, 0, side_stream));
    torch_drop(shared);
    void *next = torch_get(KIB, main_stream), *side = torch_get(KIB, side_stream);
    assert_true(next != shared && side != shared);
    host_stream_wait(main_stream, side_stream);
    torch_graph graph = torch_capture_end(POOL(1));
    assert_soon((cumr_torch_poll(0), torch_gauge(CUMR_TORCH_ACTIVE).current == 2));
    torch_drop(next);
    torch_drop(side);
    torch_graph_destroy(graph);
}

TEST(a_failed_capture_leaves_nothing_behind_its_graph) {
    unsigned long long id;
    torch_open(*state, NULL, NULL);
    torch_capture_begin(POOL(1), main_stream);
    assert_int_not_equal(cumr_driver.stream_get_id(main_stream, &id), CUDA_SUCCESS);
    assert_ok(torch_try(12 * MIB, main_stream));
    assert_false(capture_end()); /* after which PyTorch does not end the route */
    assert_ok(torch_try(64 * MIB, main_stream));
    torch_empty_cache();
    assert_int_equal(policy_bytes(NULL), 12 * MIB);
    assert_ok(cumr_torch_pool_release(0, POOL(1)));
}

static void *make_input(void) {
    void *input = torch_get(32 * MIB, NULL);
    torch_fill(input, 32 * MIB, 7, NULL);
    assert_ok(cumr_device_sync(0));
    return input;
}

TEST(an_input_that_is_freed_in_a_capture_does_not_become_the_graphs_memory) {
    torch_open(NULL, NULL, NULL);
    void *input = make_input();
    torch_capture_begin(POOL(1), main_stream);
    void *output = torch_get(KIB, main_stream);
    copy(output, input, KIB);
    torch_drop(input);
    void *scratch = torch_get(32 * MIB, main_stream);
    assert_ptr_not_equal(scratch, input);
    torch_drop(scratch);
    torch_drop(output);
    torch_graph_destroy(torch_capture_end(POOL(1)));
    assert_soon((cumr_torch_poll(0), !torch_gauge(CUMR_TORCH_ACTIVE).current));
}

TEST(an_input_that_is_recorded_in_a_capture_lasts_as_long_as_the_graph) {
    torch_open(NULL, NULL, NULL);
    void *input = make_input();
    torch_capture_begin(POOL(1), main_stream);
    void *output = torch_get(KIB, main_stream);
    copy(output, input, KIB);
    assert_ok(cumr_torch_record_stream(input, 0, main_stream));
    torch_graph graph = torch_capture_end(POOL(1));
    torch_drop(input);
    torch_empty_cache();
    void *next = torch_get(32 * MIB, NULL);
    torch_fill(next, 32 * MIB, 9, NULL);
    assert_ok(cumr_device_sync(0));
    torch_graph_replay(graph, main_stream);
    torch_assert_filled(output, KIB, 7);
    torch_drop(output);
    torch_graph_destroy(graph);
    torch_drop(next);
}

TEST(a_pool_grows_without_a_wait_on_the_host_and_after_earlier_work) {
    torch_open(NULL, NULL, NULL);
    void *old = torch_get(12 * MIB, NULL);
    late_read_begin(old, 12 * MIB, NULL);
    torch_drop(old);
    torch_pool_enter(POOL(1));
    void *ptr = torch_get(12 * MIB, main_stream);
    assert_ptr_equal(ptr, old);
    torch_fill(ptr, 12 * MIB, 2, main_stream);
    late_read_end();
    torch_drop(ptr);
    torch_pool_leave(POOL(1));
}

TEST(a_mem_pools_segments_stay_apart_and_its_end_spares_the_cache) {
    cumr_torch_row *rows;
    size_t count;
    torch_open(NULL, NULL, NULL);
    assert_ok(torch_try(200 * MIB, NULL));
    assert_ok(cumr_torch_pool_retain(0, POOL(1), NULL));
    torch_pool_enter(POOL(1));
    void *first = torch_get(20 * MIB, NULL), *second = torch_get(20 * MIB, NULL);
    torch_pool_leave(POOL(1));
    assert_ok(cumr_torch_snapshot(0, POOL(1), &rows, &count));
    assert_true(count == 4 && !rows[0].is_expandable && second == (char *)first + 20 * MIB);
    free(rows);
    torch_drop(first);
    torch_drop(second);
    assert_ok(cumr_torch_pool_release(0, POOL(1)));
    assert_ok(cumr_torch_empty_cache(POOL(1)));
    assert_int_equal(torch_gauge(CUMR_TORCH_RESERVED_BYTES).current, 160 * MIB);
}

TEST(a_block_is_restored_at_its_address_even_while_that_is_pending) {
    cumr_torch_extent saved;
    torch_open(NULL, NULL, NULL);
    torch_pool_enter(POOL(1));
    void *first = torch_get(3 * MIB, main_stream), *second = torch_get(3 * MIB + 1, main_stream);
    assert_ok(cumr_torch_find(second, false, &saved));
    assert_invalid(cumr_torch_restore(&saved), "are not free");
    torch_drop(first);
    torch_drop(second);
    void *over_both = torch_get(8 * MIB, main_stream);
    assert_ok(cumr_torch_record_stream(over_both, 0, side_stream));
    torch_drop(over_both);
    assert_ok(cumr_torch_restore(&saved));
    assert_int_equal(torch_gauge(CUMR_TORCH_REQUESTED_BYTES).current, 3 * MIB + 1);
    void *third = torch_get(4 * MIB, main_stream);
    assert_ptr_equal(third, (char *)second + saved.size);
    torch_drop(second);
    torch_drop(third);
    torch_pool_leave(POOL(1));
    assert_invalid(cumr_torch_restore(&saved), "(1, 0) does not exist");
}

TEST(routes_nest_and_count_as_users) {
    int users;
    cumr_torch_extent block;
    torch_open(NULL, NULL, NULL);
    assert_ok(cumr_torch_pool_retain(0, POOL(1), NULL));
    torch_pool_enter(POOL(1));
    torch_pool_enter(POOL(2));
    assert_ok(cumr_torch_pool_users(0, POOL(1), &users));
    assert_int_equal(users, 2);
    for (uint64_t number = 2; number; number--) {
        assert_ok(cumr_torch_free(torch_get(1, NULL), &block));
        assert_int_equal(block.pool.first, number);
        torch_pool_leave(POOL(number));
    }
    assert_invalid(cumr_torch_route_end(0, POOL(1)), "is not being allocated to");
    assert_ok(cumr_torch_pool_release(0, POOL(1)));
    assert_invalid(cumr_torch_pool_release(0, POOL(1)), "does not exist");
}

TEST(a_pool_can_lend_its_memory_and_can_keep_segments_whole) {
    torch_open(EXAMPLE("training"), "limit", "24MiB");
    assert_ok(cumr_torch_pool_retain(0, POOL(1), NULL));
    torch_pool_enter(POOL(1));
    assert_ok(torch_try(2 * MIB, NULL));
    torch_pool_leave(POOL(1));
    assert_fails(torch_try(8 * MIB, NULL), CUMR_ERROR_REFUSED, "");
    assert_ok(cumr_torch_pool_set(0, POOL(1), CUMR_TORCH_USE_ON_OOM, true));
    assert_fails(torch_try(8 * MIB, side_stream), CUMR_ERROR_REFUSED, "");
    assert_ok(torch_try(8 * MIB, NULL));
    assert_int_equal(torch_gauge(CUMR_TORCH_ALLOCATED_BYTES).peak, 8 * MIB);
    assert_ok(cumr_torch_pool_set(0, POOL(1), CUMR_TORCH_NO_SPLIT, true));
    assert_ok(torch_try(8 * MIB, NULL));
    assert_int_equal(torch_gauge(CUMR_TORCH_ALLOCATED_BYTES).peak, 20 * MIB);
    assert_ok(cumr_torch_pool_release(0, POOL(1)));
}

TEST(a_pools_own_allocator_gives_its_segments_and_counts_as_reserved) {
    static torch_source source, second;
    cumr_torch_pool_stats *pools;
    size_t count;
    torch_open(NULL, NULL, NULL);
    assert_ok(cumr_torch_pool_retain(0, POOL(1), &source));
    assert_invalid(cumr_torch_pool_retain(0, POOL(1), &second), "another allocator");
    assert_int_equal(second.drops, 1);
    torch_capture_begin(POOL(1), main_stream);
    assert_ok(torch_try(1, main_stream));
    assert_ok(torch_try(2 * MIB, main_stream));
    source.is_empty = true;
    assert_fails(torch_try(30 * MIB, main_stream), CUMR_ERROR_OUT_OF_MEMORY, "source is empty");
    torch_graph_destroy(torch_capture_end(POOL(1)));
    assert_int_equal(source.segments, 2);
    assert_int_equal(torch_gauge(CUMR_TORCH_RESERVED_BYTES).current, 22 * MIB);
    assert_ok(cumr_torch_get_pool_stats(0, &pools, &count));
    assert_true(count == 1 && pools->reserved_bytes[0].peak == 22 * MIB &&
                pools->reserved_bytes[1].current == 2 * MIB);
    free(pools);
    assert_ok(cumr_torch_pool_release(0, POOL(1)));
    assert_ok(cumr_torch_empty_cache(POOL(1)));
    assert_true(source.segments == 0 && source.drops == 1);
    assert_int_equal(torch_gauge(CUMR_TORCH_RESERVED_BYTES).current, 0);
}

TEST(a_pool_can_have_a_policy_of_its_own) {
    cumr_instance *own;
    torch_open(NULL, NULL, NULL);
    assert_ok(cumr_instance_open(EXAMPLE("training"), &(cumr_setting){"limit", "16MiB"}, 1, 0, true,
                                 &own));
    torch_pool_enter(POOL(1));
    assert_ok(cumr_torch_pool_set_policy(0, POOL(1), own));
    assert_ok(torch_try(12 * MIB, NULL));
    assert_fails(torch_try(24 * MIB, NULL), CUMR_ERROR_REFUSED, "");
    assert_int_equal(policy_bytes(NULL), 0);
    assert_invalid(cumr_torch_pool_set_policy(0, POOL(1), installed), "already");
    torch_pool_leave(POOL(1));
    cumr_instance_close(own);
}

#define UNDER(test, name) TORCH_WITH(test, name, EXAMPLE(name))
#define UNDER_EACH_POLICY(test)                                                                    \
    UNDER(test, "budget"), UNDER(test, "by_size"), UNDER(test, "counting"),                        \
        UNDER(test, "free_list"), UNDER(test, "guard"), UNDER(test, "leak_report"),                \
        UNDER(test, "pressure"), UNDER(test, "tenants"), UNDER(test, "training")

int main(void) {
    const struct CMUnitTest tests[] = {
        UNDER_EACH_POLICY(graphs_share_a_pool_that_lasts_until_the_last_is_gone),
        TORCH(what_is_free_in_a_graphs_pool_is_held_by_graphs_and_not_live),
        TORCH(what_is_free_in_a_pool_that_has_spilled_takes_nothing_from_the_live_bytes),
        TORCH(a_graph_takes_spilled_memory),
        TORCH(a_graph_works_under_a_policy_that_refuses_large_requests),
        TORCH(a_pool_is_freed_only_after_its_graphs_last_replay),
        TORCH(a_pool_is_not_freed_while_a_capture_rules_out_the_wait_for_its_graph),
        TORCH(ever_larger_graphs_need_no_more_than_the_largest),
        TORCH(a_block_that_outlives_its_pool_keeps_only_its_own_segments),
        TORCH(a_capture_is_charged_to_its_tag_and_survives_a_refusal),
        UNDER(a_finished_graphs_memory_serves_the_next_request_under_a_limit, "training"),
        UNDER(a_finished_graphs_memory_serves_the_next_request_under_a_limit, "budget"),
        UNDER_EACH_POLICY(frees_and_empty_cache_do_not_ruin_a_capture),
        TORCH(a_block_of_a_forked_stream_is_not_reused_in_its_capture),
        UNDER(a_failed_capture_leaves_nothing_behind_its_graph, "training"),
        UNDER(a_failed_capture_leaves_nothing_behind_its_graph, "free_list"),
        TORCH(an_input_that_is_freed_in_a_capture_does_not_become_the_graphs_memory),
        TORCH(an_input_that_is_recorded_in_a_capture_lasts_as_long_as_the_graph),
        TORCH(a_pool_grows_without_a_wait_on_the_host_and_after_earlier_work),
        TORCH(a_mem_pools_segments_stay_apart_and_its_end_spares_the_cache),
        TORCH(a_block_is_restored_at_its_address_even_while_that_is_pending),
        TORCH(routes_nest_and_count_as_users),
        TORCH(a_pool_can_lend_its_memory_and_can_keep_segments_whole),
        TORCH(a_pools_own_allocator_gives_its_segments_and_counts_as_reserved),
        TORCH(a_pool_can_have_a_policy_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

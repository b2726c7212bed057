/* A Router in a policy that C calls: what its script is asked, and the other methods
 * that a script can give to it and to its targets. */
#include "c/faults.h"
#include "c/routers.h"
#include "core/lifetime/resource.h"

#include <stdio.h>

#define TWO_CACHES                                                                                 \
    "usual, own = new_cache(), new_cache()\n"                                                      \
    "to = { a = own } router = by_tag(usual, to)\n"

static cumr_resource *mr;

static void *take(const char *tag, size_t size) {
    return allocate_as(tag, mr, size, NULL);
}

static void give_back(void *ptr) {
    assert_ok(cumr_deallocate(mr, ptr));
}

#define assert_holds(cache, bytes)                                                                 \
    assert_int_equal(policy_number(cache ":usage().live_bytes"), bytes)

TEST(a_refusal_is_remembered_and_an_error_is_not) {
    mr = routed_open("local router = Router:new(new_cache())\n"
                     "function router:route(request)\n"
                     "  asked = asked + 1\n"
                     "  return nil, assert(request.tag, 'who is it?') .. ' gets 0%s'\n"
                     "end\n"
                     "return router");
    for (int i = 0; i < 3; i++) {
        assert_fails(try_as("a", mr, 1), CUMR_ERROR_REFUSED, "a gets 0%s");
        assert_fails(try_as(NULL, mr, 1), CUMR_ERROR_SCRIPT, "who is it?");
    }
    assert_asked(1 + 3);
    policy_close();
    assert_fails(try_as("a", mr, 1), CUMR_ERROR_REFUSED, "a gets 0%s");
}

TEST(an_endless_route_is_stopped_and_other_cases_are_served) {
    mr = routed_open("local router = Router:new(new_cache())\n"
                     "function router:route(request) while request.tag do end end\n"
                     "return router");
    assert_fails(try_as("a", mr, 1), CUMR_ERROR_SCRIPT, "instructions");
    assert_ok(try_as(NULL, mr, 1));
}

static bool is_in_ledger(cumr_resource *level, const void *ptr) {
    cumr_shard *shard = cumr_ledger_lock(&level->ledger, (uintptr_t)ptr);
    bool has_entry = cumr_shard_find_raw(shard, (uintptr_t)ptr) != NULL;
    cumr_shard_unlock(shard);
    return has_entry;
}

TEST(only_a_pointer_that_does_not_come_from_a_cache_is_in_the_routers_ledger) {
    mr = routed_open(TWO_CACHES "to.b, to.pool = Stats:new(usual), Base:new(0) return router");
    const char *const tags[] = {"pool", "a", "b", NULL};
    cumr_resource *router = policy_handle("router");
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        void *ptr = take(tags[i], 1000);
        assert_int_equal(is_in_ledger(router, ptr), i == 0);
        give_back(ptr);
    }
}

TEST(a_release_finds_its_branch_over_a_shared_cache_with_no_host_memory) {
    skip_unless_simulated();
    mr = routed_open(TWO_CACHES "to.b, to.c = Stats:new(usual), Stats:new(usual) return router");
    void *ptrs[] = {take("a", 1), take("b", 1), take("c", 1), take(NULL, 1)};
    for (size_t i = 0; i < COUNT_OF(ptrs); i++) {
        fault_plan((fault){HOST, .n = 1});
        fault_arm();
        cumr_status status = cumr_deallocate(mr, ptrs[i]);
        fault_disarm();
        assert_ok(status);
        assert_false(fault_has_struck());
    }
}

static void keep_last(void *last, const cumr_trace_event *event) {
    *(cumr_trace_event *)last = *event;
}

TEST(a_trace_on_a_branch_has_the_address_the_tag_and_the_stream_of_a_release) {
    cumr_trace_event last;
    CUstream stream = host_stream_create();
    mr = routed_open(TWO_CACHES "to.a = cumr.Trace:new(usual) return router");
    void *ptr = allocate_as("a", mr, 1000, stream), *untraced = take(NULL, 1);
    give_back(ptr);
    give_back(untraced);
    assert_ok(cumr_trace_visit(mr, keep_last, &last));
    assert_int_equal(last.action, CUMR_TRACE_FREE);
    assert_ptr_equal(last.ptr, ptr);
    assert_ptr_equal(last.stream, stream);
    assert_string_equal(last.tag, "a");
    host_stream_sync(stream);
    host_stream_destroy(stream);
}

#define BY_STREAM                                                                                  \
    TWO_CACHES "function router:route(request)\n"                                                  \
               "  asked = asked + 1\n"                                                             \
               "  return request.stream.is_capturing and own\n"                                    \
               "end\n"                                                                             \
               "return router"

TEST(a_hosts_stream_is_a_case_of_its_own_also_if_it_gets_an_old_handle) {
    mr = routed_open(BY_STREAM);
    for (size_t round = 1; round <= 3; round++) {
        CUstream stream = host_stream_create();
        for (int i = 0; i < 3; i++) give_back(allocate_on(mr, 1000, stream));
        host_stream_sync(stream);
        host_stream_destroy(stream);
        assert_asked(round);
    }
}

static void assert_asked_in_a_capture(size_t count) {
    CUstream stream = host_stream_create();
    give_back(allocate_on(mr, 1000, stream));
    capture_begin(stream);
    void *ptrs[3];
    for (int i = 0; i < 3; i++) ptrs[i] = allocate_on(mr, 1000, stream);
    assert_true(capture_end());
    void *after = allocate_on(mr, 1000, stream);
    assert_asked(1 + count);
    assert_holds("own", 3000);
    assert_holds("usual", 1000);
    for (int i = 0; i < 3; i++) give_back(ptrs[i]);
    give_back(after);
    host_stream_sync(stream);
    host_stream_destroy(stream);
    assert_soon(cumr_resource_trim(mr, 0) == CUMR_OK && !source_usage(mr).reserved_bytes);
}

TEST(a_route_that_reads_the_stream_is_asked_each_time_while_a_hosts_stream_captures) {
    mr = routed_open(BY_STREAM);
    assert_asked_in_a_capture(3);
}

TEST(a_route_that_reads_only_is_capturing_is_asked_once_for_a_capture) {
    mr = routed_open(TWO_CACHES "function router:route(request)\n"
                                "  asked = asked + 1\n"
                                "  return request.is_capturing and own\n"
                                "end\n"
                                "return router");
    assert_asked_in_a_capture(1);
}

#define FULL_BRANCH                                                                                \
    TWO_CACHES "full = cumr.Faults:new(Stats:new(own), { min_size = 11, chance = 1 })\n"           \
               "to.a = full\n"                                                                     \
               "top = Stats:new(Quota:new(router))\n"

TEST(the_branchs_on_exhausted_runs_before_the_routers) {
    mr = routed_open(FULL_BRANCH "function full:on_exhausted() note('branch') end\n"
                                 "function router:on_exhausted(size) note('router', size) end\n"
                                 "return top");
    assert_fails(try_as("a", mr, 1000), CUMR_ERROR_OUT_OF_MEMORY, "injected");
    assert_notes("branch; router 1000");
    assert_charged(mr, NULL, 0);
}

TEST(a_quotas_refusal_is_final_as_it_is_under_any_adaptor) {
    mr = routed_open(TWO_CACHES "to.a = Quota:new(own, { limit = 10 })\n"
                                "function to.a:on_exhausted() note('branch') end\n"
                                "function router:on_exhausted() note('router') end\n"
                                "return router");
    assert_fails(try_as("a", mr, 1000), CUMR_ERROR_REFUSED, "quota exceeded");
    assert_notes("branch");
}

TEST(the_routers_on_exhausted_can_send_the_request_elsewhere) {
    mr = routed_open(FULL_BRANCH
                     "function router:on_exhausted() to.a = own self:forget() return true end\n"
                     "return top");
    void *ptr = take("a", 1000);
    assert_holds("own", 1000);
    assert_charged(mr, "a", 1000);
    give_back(ptr);
    assert_charged(mr, NULL, 0);
}

/* The state says whose on_exhausted gives it, and where it is from. */
TEST(a_substitute_is_charged_above_the_router_and_goes_back_to_its_source) {
    char text[1024];
    snprintf(text, sizeof text,
             FULL_BRANCH "local level, source = %s spare = Stats:new(source)\n"
                         "function level:on_exhausted(size, stream)\n"
                         "  return spare:allocate(size, stream)\n"
                         "end\n"
                         "return top",
             (const char *)*state);
    mr = routed_open(text);
    cumr_resource *spare = policy_handle("spare");
    void *small = take("a", 10), *ptrs[] = {take("a", 1000), take("a", 1000), take("a", 1000)};
    assert_ok(cumr_record_stream(mr, ptrs[1], NULL));
    for (size_t i = 0; i < 3; i++) {
        assert_charged(mr, "a", 3010 - 1000 * i);
        assert_int_equal(figures_of(spare, NULL).current_count, 3 - i);
        if (i == 2) in_policy("router:forget()");
        give_back(ptrs[i]);
        assert_invalid(cumr_deallocate(mr, ptrs[i]), "not out");
    }
    assert_int_equal(figures_of(spare, NULL).current_count, 0);
    assert_int_equal(policy_number("full.upstream:snapshot().current_bytes"), 10);
    give_back(small);
    assert_charged(mr, NULL, 0);
}

TEST(a_quota_above_bounds_the_pages_of_the_upstream_alone) {
    mr = routed_open(TWO_CACHES "return Quota:new(router, { limit = '64MiB' })");
    for (int i = 0; i < 10; i++) {
        CUstream user = host_stream_create();
        void *ptr = take(i < 5 ? NULL : "a", 50 * MIB);
        assert_ok(cumr_record_stream(mr, ptr, user));
        give_back(ptr);
        host_stream_destroy(user);
    }
    assert_in_range(policy_number("usual:usage().reserved_bytes"), 50 * MIB, 128 * MIB);
    assert_true(policy_number("own:usage().reserved_bytes") >= 250 * MIB);
}

TEST(a_targets_allocate_may_serve_memory_from_anywhere) {
    mr = routed_open(TWO_CACHES "local sources = { [1] = usual, [2] = Base:new(0), [3] = own }\n"
                                "to.a = cumr.Adaptor:new(own)\n"
                                "function to.a:allocate(size, stream)\n"
                                "  note(size)\n"
                                "  return sources[size]:allocate(size, stream)\n"
                                "end\n"
                                "return Stats:new(Quota:new(router))");
    void *ptrs[] = {take("a", 1), take("a", 2), take("a", 3), take(NULL, 4)};
    assert_notes("1; 2; 3");
    size_t left = 10;
    for (size_t i = 0; i < COUNT_OF(ptrs); i++) {
        assert_charged(mr, NULL, left);
        give_back(ptrs[i]);
        left -= i + 1;
    }
    assert_charged(mr, NULL, 0);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(the_routers_own_overrides_see_every_request_and_their_base_routes_it) {
    mr = routed_open(TWO_CACHES "function router:allocate(size, stream)\n"
                                "  note('allocate', size)\n"
                                "  return Router.allocate(self, size, stream)\n"
                                "end\n"
                                "router.deallocate = recording(Router, 'free').deallocate\n"
                                "return router");
    void *ptrs[] = {take("a", 1), take("a", 2), take(NULL, 4)};
    assert_holds("own", 3);
    for (size_t i = 0; i < COUNT_OF(ptrs); i++) give_back(ptrs[i]);
    assert_notes("allocate 1; allocate 2; allocate 4; free 1; free 2; free 4");
    assert_asked(2);
}

TEST(a_forgotten_target_lasts_as_long_as_its_last_pointer) {
    mr = routed_open(TWO_CACHES "return router");
    assert_ok(try_as(NULL, mr, 1));
    size_t before = live_count(CUMR_LIVE_RESERVATIONS);
    in_policy("to.a = new_cache() router:forget()");
    void *first = take("a", 1000), *last = take("a", 4 * MIB);
    in_policy("to.a = nil router:forget() collectgarbage() collectgarbage()");
    give_back(first);
    assert_true(live_count(CUMR_LIVE_RESERVATIONS) > before);
    assert_int_equal(source_usage(mr).live_bytes, 4 * MIB);
    assert_true(is_usable(last, 4 * MIB));
    give_back(last);
    in_policy("collectgarbage() collectgarbage()");
    assert_live(CUMR_LIVE_RESERVATIONS, before);
    assert_invalid(cumr_deallocate(mr, last), "not out");
}

TEST(a_new_target_takes_the_place_of_one_that_has_ended) {
    mr = routed_open(TWO_CACHES "return router");
    void *stays = take("a", 7);
    for (size_t i = 1; i <= 20; i++) {
        in_policy(i % 3 ? "to.a = Stats:new(own)" : "to.a = Stats:new(new_cache())");
        in_policy("router:forget() collectgarbage() collectgarbage()");
        void *ptr = take("a", i);
        assert_int_equal(figures_of(mr, NULL).current_bytes, i);
        give_back(ptr);
        assert_int_equal(policy_number("to.a:snapshot().current_bytes"), 0);
    }
    give_back(stays);
    assert_holds("own", 0);
}

TEST(many_handles_over_one_router_each_get_their_own_pointers_back) {
    enum { HANDLES = 12 };
    cumr_resource *tops[HANDLES];
    void *ptrs[HANDLES][2];
    routed_open(TWO_CACHES "to.a = Stats:new(usual) return router");
    for (size_t i = 0; i < HANDLES; i++) {
        tops[i] = policy_handle("Stats:new(router)");
        for (int j = 0; j < 2; j++) ptrs[i][j] = allocate_as("a", tops[i], 1 + i, NULL);
    }
    assert_asked(1);
    for (size_t i = 0; i < HANDLES; i++) {
        assert_invalid(cumr_deallocate(tops[(i + 1) % HANDLES], ptrs[i][0]), "not out");
        assert_ok(cumr_record_stream(tops[i], ptrs[i][1], NULL));
        for (size_t j = 0; j < 2; j++) {
            assert_int_equal(figures_of(tops[i], NULL).current_bytes, (2 - j) * (1 + i));
            assert_ok(cumr_deallocate(tops[i], ptrs[i][j]));
        }
        assert_int_equal(figures_of(tops[i], NULL).current_bytes, 0);
    }
    assert_int_equal(policy_number("to.a:snapshot().current_bytes"), 0);
}

#define SUBSTITUTE(label, choice)                                                                  \
    ROUTED_WITH(a_substitute_is_charged_above_the_router_and_goes_back_to_its_source, label, choice)

int main(void) {
    const struct CMUnitTest tests[] = {
        ROUTED(a_refusal_is_remembered_and_an_error_is_not),
        ROUTED(an_endless_route_is_stopped_and_other_cases_are_served),
        ROUTED(only_a_pointer_that_does_not_come_from_a_cache_is_in_the_routers_ledger),
        ROUTED(a_release_finds_its_branch_over_a_shared_cache_with_no_host_memory),
        ROUTED(a_trace_on_a_branch_has_the_address_the_tag_and_the_stream_of_a_release),
        ROUTED(a_hosts_stream_is_a_case_of_its_own_also_if_it_gets_an_old_handle),
        ROUTED(a_route_that_reads_the_stream_is_asked_each_time_while_a_hosts_stream_captures),
        ROUTED(a_route_that_reads_only_is_capturing_is_asked_once_for_a_capture),
        ROUTED(the_branchs_on_exhausted_runs_before_the_routers),
        ROUTED(a_quotas_refusal_is_final_as_it_is_under_any_adaptor),
        ROUTED(the_routers_on_exhausted_can_send_the_request_elsewhere),
        SUBSTITUTE("the branch's, from its cache", "full, own"),
        SUBSTITUTE("the branch's, from the upstream", "full, usual"),
        SUBSTITUTE("the branch's, from a pool", "full, Base:new(0)"),
        SUBSTITUTE("the Router's, from the branch's cache", "router, own"),
        SUBSTITUTE("the Router's, from the upstream", "router, usual"),
        SUBSTITUTE("the Router's, from a pool", "router, Base:new(0)"),
        ROUTED(a_quota_above_bounds_the_pages_of_the_upstream_alone),
        ROUTED(a_targets_allocate_may_serve_memory_from_anywhere),
        ROUTED(the_routers_own_overrides_see_every_request_and_their_base_routes_it),
        ROUTED(a_forgotten_target_lasts_as_long_as_its_last_pointer),
        ROUTED(a_new_target_takes_the_place_of_one_that_has_ended),
        ROUTED(many_handles_over_one_router_each_get_their_own_pointers_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

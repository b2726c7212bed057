/* A Router through the reloads of its policy, the end of its Lua state and a fork. */
#include "c/process.h"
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

static void reload(const char *body) {
    assert_ok(cumr_policy_reload(policy, script(body)));
}

#define assert_holds(cache, bytes)                                                                 \
    assert_int_equal(policy_number(cache ":usage().live_bytes"), bytes)

TEST(the_host_reaches_a_kept_resource_before_the_new_router_has_been_asked) {
    static const char body[] =
        "local to = cumr.keep(env, 'to', { deep = { inside = {} } }).deep.inside\n"
        "to.a = to.a or new_cache()\n"
        "return by_tag(new_cache(), to)";
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    size_t bytes = 1;
    mr = routed_open(body);
    assert_ok(cumr_virtual_sleep(mr, NULL, &bytes));
    assert_int_equal(bytes, 0);
    give_back(take("a", 100));
    for (int i = 0; i < 2; i++) reload(body);
    assert_ok(cumr_cache_get_usage(mr, &usage));
    assert_int_equal(usage.reserved_bytes, 2 * MIB);
    assert_ok(cumr_device_sync(0));
    assert_ok(cumr_resource_trim(mr, 0));
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 0);
}

/* Each run has a Stats of its own above the Router. */
#define RUN(router)                                                                                \
    "own = cumr.keep(env, 'own', function() return Stats:new(new_cache()) end)\n"                  \
    "local router = " router "\n"                                                                  \
    "if not router.route then router.route = by_tag(own, { a = own }).route end\n"                 \
    "tops = tops or {} tops[#tops + 1] = Stats:new(router) return tops[#tops]"

TEST(after_reloads_route_is_asked_anew_and_each_pointer_goes_back_the_way_it_came) {
    enum { RUNS = 12 };
    void *ptrs[RUNS][2];
    mr = routed_open(*state);
    for (size_t i = 0; i < RUNS; i++) {
        if (i) reload(*state);
        for (int j = 0; j < 2; j++) ptrs[i][j] = take("a", 100);
        assert_asked(i + 1);
    }
    for (size_t i = 0; i < RUNS; i++) {
        char top[64];
        snprintf(top, sizeof top, "tops[%zu]:snapshot().current_bytes", i + 1);
        assert_int_equal(policy_number("own:snapshot().current_bytes"), (RUNS - i) * 200);
        assert_ok(cumr_record_stream(mr, ptrs[i][1], NULL));
        assert_int_equal(policy_number(top), 200);
        for (int j = 0; j < 2; j++) give_back(ptrs[i][j]);
        assert_int_equal(policy_number(top), 0);
    }
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(a_replaced_router_and_its_targets_end_with_its_last_pointer) {
    mr = routed_open("return by_tag(new_cache(), { a = Stats:new(new_cache()) })");
    void *ptr = take("a", 1000);
    reload("return Base:new(0)");
    in_policy("collectgarbage() collectgarbage()");
    assert_true(is_usable(ptr, 1000));
    give_back(ptr);
    for (int i = 0; i < 3; i++) in_policy("collectgarbage()");
    assert_live(CUMR_LIVE_RESERVATIONS, 0);
}

TEST(a_reload_that_fails_leaves_the_old_routes_in_force) {
    mr = routed_open(TWO_CACHES "return router");
    void *before = take("a", 1);
    assert_fails(cumr_policy_reload(policy, script("error('typo')")), CUMR_ERROR_SCRIPT, "typo");
    void *after = take("a", 2);
    assert_holds("own", 3);
    give_back(before);
    give_back(after);
}

#define TENANT "Quota:new(cache, { limit = '64MiB' })"
#define TENANTS(names)                                                                             \
    "collectgarbage() local cache, own = new_cache(), {} quotas = own\n"                           \
    "for _, name in ipairs { " names " } do own[name] = " TENANT " end\n"                          \
    "return by_tag(cache, own)"
#define ON_DEMAND                                                                                  \
    "collectgarbage() local cache = new_cache()\n"                                                 \
    "quotas = setmetatable({}, { __index = function(own, name)\n"                                  \
    "  own[name] = " TENANT " return own[name] end })\n"                                           \
    "return by_tag(cache, quotas)"

static const char *const listed[] = {TENANTS("'chat', 'search', 'ads'"),
                                     TENANTS("'ads', 'chat', 'search'"),
                                     TENANTS("'search', 'ads', 'chat'")};
static const char *const on_demand[] = {ON_DEMAND, ON_DEMAND, ON_DEMAND};

#define assert_fits(tag, mib) assert_ok(try_as(tag, mr, (mib)*MIB))
#define assert_over(tag, mib) assert_fails(try_as(tag, mr, (mib)*MIB), CUMR_ERROR_REFUSED, "quota")

TEST(each_tenants_limit_holds_across_reloads_that_keep_nothing) {
    const char *const *runs = *state;
    mr = routed_open(runs[0]);
    void *chat = take("chat", 48 * MIB), *search = take("search", 16 * MIB);
    for (int i = 1; i < 3; i++) {
        reload(runs[i]);
        assert_fits("ads", 60);
        assert_fits("search", 32);
        assert_over("search", 60);
        assert_over("chat", 32);
    }
    give_back(chat);
    assert_fits("chat", 60);
    assert_over("search", 60);
    give_back(search);
    assert_fits("search", 60);
}

TEST(a_tenants_requests_enter_lua_only_while_it_has_blocks_from_before_a_reload) {
    const char *const *runs = *state;
    mr = routed_open(runs[0]);
    void *old = take("chat", MIB);
    assert_false(cumr_resource_is_overridden(policy_handle("quotas.chat")));
    reload(runs[1]);
    assert_fits("ads", 1);
    assert_fits("chat", 1);
    assert_false(cumr_resource_is_overridden(policy_handle("quotas.ads")));
    give_back(old);
    assert_fits("chat", 1); /* finds that they are gone */
    assert_fits("chat", 1);
    assert_false(cumr_resource_is_overridden(policy_handle("quotas.chat")));
}

TEST(other_threads_get_the_known_routes_of_a_hosts_state_and_no_others) {
    lua_State *L = host_open();
    mr = host_resource(L, "large = cumr.Stats:new(cumr.CachingMemoryResource:new(0))\n"
                          "local router = cumr.Router:new(cumr.CachingMemoryResource:new(0))\n"
                          "function router:route(request)\n"
                          "  note('asked')\n"
                          "  return request:is_at_least(100) and large\n"
                          "end\n"
                          "return router");
    give_back(allocate(mr, 100));
    assert_ok(allocate_elsewhere(mr, 200));
    assert_fails(allocate_elsewhere(mr, 99), CUMR_ERROR_NOT_SUPPORTED, "route");
    assert_notes("asked");
    assert_runs(L, "assert(large:snapshot().total_bytes == 300)");
    host_close();
    assert_ok(allocate_elsewhere(mr, 400));
    assert_int_equal(figures_of(mr, NULL).total_bytes, 700);
    assert_fails(allocate_elsewhere(mr, 99), CUMR_ERROR_STATE_CLOSED, "route");
}

static void *inherited[3];

static void use_the_router_in_a_child(void) {
    void *ptr;
    for (size_t i = 0; i < COUNT_OF(inherited); i++) EXPECT_OK(cumr_deallocate(mr, inherited[i]));
    EXPECT(cumr_allocate(mr, 1, NULL, &ptr) != CUMR_OK && strstr(cumr_last_error(), "fork"));
    EXPECT(cumr_resource_trim(mr, 0) != CUMR_OK && strstr(cumr_last_error(), "fork"));
    policy_close();
    release_resources();
}

TEST(a_forked_child_frees_nothing_and_is_refused_even_a_known_route) {
    mr = routed_open(TWO_CACHES "to.pool = Base:new(0) return router");
    for (int i = 0; i < 3; i++) inherited[i] = take((const char *[]){NULL, "a", "pool"}[i], 1000);
    run_in_forked_child(use_the_router_in_a_child);
    for (int i = 0; i < 3; i++) {
        assert_true(is_usable(inherited[i], 1000));
        give_back(inherited[i]);
    }
}

#define RELOADED(label, router)                                                                    \
    ROUTED_WITH(after_reloads_route_is_asked_anew_and_each_pointer_goes_back_the_way_it_came,      \
                label, RUN(router))
#define EACH_TENANCY(test)                                                                         \
    ROUTED_WITH(test, "listed", listed), ROUTED_WITH(test, "on demand", on_demand)

int main(void) {
    const struct CMUnitTest tests[] = {
        ROUTED(the_host_reaches_a_kept_resource_before_the_new_router_has_been_asked),
        RELOADED("a new Router", "Router:new(own.upstream)"),
        RELOADED("a kept Router", "cumr.keep(env, 'router', Router, own.upstream)"),
        ROUTED(a_replaced_router_and_its_targets_end_with_its_last_pointer),
        ROUTED(a_reload_that_fails_leaves_the_old_routes_in_force),
        EACH_TENANCY(each_tenants_limit_holds_across_reloads_that_keep_nothing),
        EACH_TENANCY(a_tenants_requests_enter_lua_only_while_it_has_blocks_from_before_a_reload),
        ROUTED(other_threads_get_the_known_routes_of_a_hosts_state_and_no_others),
        ROUTED(a_forked_child_frees_nothing_and_is_refused_even_a_known_route),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

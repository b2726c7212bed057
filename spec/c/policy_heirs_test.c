/* Limits hold across reloads wherever a script puts them, and stay with the tenant that they are
 * for. */
#include "c/script.h"

#include <stdio.h>

#define CACHE "cumr.CachingMemoryResource:new(env.device)"
#define QUOTA "cumr.Quota:new(cache, { limit = '64MiB' })"
#define LIMITED_CACHE "cumr.CachingMemoryResource:new(env.device, { limit = '64MiB' })"
#define POOL "Base:new(env.device, { max_size = '64MiB' })"
#define ROUTE(to)                                                                                  \
    " local mr = cumr.Adaptor:new(cache)\n"                                                        \
    "function mr:allocate(size, stream) return (" to "):allocate(size, stream) end return mr"
#define EACH_LIMIT(test)                                                                           \
    SCRIPTED_WITH(test, "Quota", QUOTA), SCRIPTED_WITH(test, "cache", LIMITED_CACHE),              \
        SCRIPTED_WITH(test, "pool", POOL)

static cumr_resource *mr;

/* In the body, make() gives the resource under test. */
static void run(void **state, const char *body) {
    char text[2048];
    snprintf(text, sizeof text, "local cache = " CACHE " local function make() return %s end %s",
             *state ? (const char *)*state : QUOTA, body);
    if (!policy) mr = policy_open(text);
    else assert_ok(cumr_policy_reload(policy, script(text)));
}

static void *take(const char *tag, size_t mib) {
    void *ptr = NULL;
    assert_ok(cumr_tag_set(tag));
    cumr_status status = cumr_allocate(mr, mib * MIB, NULL, &ptr);
    assert_ok(cumr_tag_set(NULL));
    if (status != CUMR_ERROR_REFUSED && status != CUMR_ERROR_OUT_OF_MEMORY) assert_ok(status);
    return status == CUMR_OK ? ptr : NULL;
}

static void give_back(void *ptr) {
    assert_non_null(ptr);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_ok(cumr_device_sync(0));
}

static bool fits(const char *tag, size_t mib) {
    void *ptr = take(tag, mib);
    if (ptr) give_back(ptr);
    return ptr != NULL;
}

static void assert_one_limit(void **state, const char *first, const char *later) {
    run(state, first);
    void *oldest = take("a", 24);
    run(state, later);
    void *older = take("b", 24);
    run(state, later);
    run(state, later);
    assert_false(fits("c", 24));
    give_back(oldest);
    assert_true(fits("c", 24));
    assert_false(fits("c", 48));
    give_back(older);
    assert_true(fits("c", 60));
}

#define RETURNED "collectgarbage() return make()"
#define ROUTED "collectgarbage() local limited = make()" ROUTE("limited")

TEST(a_returned_limit_holds) {
    assert_one_limit(state, RETURNED, RETURNED);
}

TEST(a_limit_that_is_only_routed_to_holds) {
    assert_one_limit(state, ROUTED, ROUTED);
}

TEST(a_limit_holds_when_it_leaves_the_returned_stack) {
    assert_one_limit(state, RETURNED, ROUTED);
}

#define TENANTS(names)                                                                             \
    "collectgarbage() local own = {}\n"                                                            \
    "for _, name in ipairs { " names " } do own[name] = make() end" ROUTE("own[cumr.get_tag()]")
#define ON_DEMAND                                                                                  \
    "local own = setmetatable({}, { __index = function(own, name)\n"                               \
    "  own[name] = make() return own[name] end })" ROUTE("own[cumr.get_tag()]")

static void assert_own_limits(void **state, const char *first, const char *second,
                              const char *third) {
    run(state, first);
    void *chat = take("chat", 48), *search = take("search", 16);
    run(state, second);
    assert_true(fits("ads", 60));
    assert_true(fits("search", 32));
    assert_false(fits("search", 60));
    run(state, third);
    assert_true(fits("ads", 60));
    assert_false(fits("chat", 32));
    give_back(chat);
    assert_true(fits("chat", 60));
    assert_false(fits("search", 60));
    give_back(search);
}

TEST(tenants_keep_their_own_limits_in_any_order) {
    assert_own_limits(state, TENANTS("'chat', 'search', 'ads'"), TENANTS("'ads', 'chat', 'search'"),
                      TENANTS("'search', 'ads', 'chat'"));
}

TEST(tenants_keep_their_own_limits_as_others_come_and_go) {
    assert_own_limits(state, TENANTS("'chat', 'search'"), TENANTS("'ads', 'search'"),
                      TENANTS("'mail', 'ads', 'chat', 'search'"));
}

TEST(so_do_tenants_whose_limits_are_made_at_their_first_request) {
    assert_own_limits(state, ON_DEMAND, ON_DEMAND, ON_DEMAND);
}

TEST(a_total_beneath_the_tenants_holds_beside_theirs) {
#define TOTAL "cache = cumr.Quota:new(cache, { limit = '96MiB' }) local total = cache\n"
#define APART(names)                                                                               \
    "local plain = cache " TOTAL "local own = {}\n"                                                \
    "for _, name in ipairs { " names " } do own[name] = make() end\n"                              \
    "cache = plain" ROUTE("own[cumr.get_tag()]")
    run(state, APART("'chat', 'search'"));
    void *chat = take("chat", 48), *search = take("search", 16);
    run(state, APART("'ads', 'search', 'chat'"));
    assert_false(fits("ads", 40));
    assert_true(fits("search", 32));
    assert_false(fits("chat", 24));
    give_back(chat);
    give_back(search);
}

TEST(limits_that_are_chosen_by_size_stay_apart) {
    const char *body =
        "local small, large = cumr.Quota:new(cache, { limit = '8MiB' }), make()" ROUTE(
            "size <= 4 << 20 and small or large");
    run(state, body);
    void *large = take(NULL, 48);
    run(state, body);
    void *small = take(NULL, 4), *other = take(NULL, 4);
    run(state, body);
    assert_false(fits("new", 24));
    assert_false(fits(NULL, 1));
    assert_true(fits(NULL, 16));
    assert_false(fits(NULL, 24));
    give_back(large);
    give_back(small);
    give_back(other);
}

TEST(a_resource_that_a_later_run_still_uses_is_not_counted_twice) {
    run(state, "shared = make()" ROUTE("shared"));
    assert_true(fits("a", 1));
    run(state, "local own = make()" ROUTE("size > 40 << 20 and shared or own"));
    void *ptr = take("a", 48);
    assert_true(fits("a", 40));
    give_back(ptr);
}

TEST(a_tenant_that_is_added_to_a_kept_table_starts_empty) {
#define ADD(name)                                                                                  \
    "local own = cumr.keep(env, 'own', {}) own." name " = make()" ROUTE("own[cumr.get_tag()]")
    run(state, ADD("chat"));
    void *ptr = take("chat", 48);
    run(state, ADD("ads"));
    assert_true(fits("ads", 60));
    give_back(ptr);
}

TEST(a_kept_heir_still_counts_after_a_script_has_set_its_overrides_again) {
    const char *body = "local mr = cumr.keep(env, 'mr', make) mr.allocate = cumr.Adaptor.allocate\n"
                       "function mr.on_exhausted() end return mr";
    assert_one_limit(state, RETURNED, body);
}

TEST(a_failed_run_is_nobodys_forebear_and_nobodys_heir) {
    run(state, ROUTED);
    void *ptr = take("a", 48);
    assert_invalid(
        cumr_policy_reload_with(policy, script("return " POOL), &(cumr_setting){"unread", "1"}, 1),
        "unread");
    assert_true(fits("a", 8));
    run(state, ROUTED);
    assert_false(fits("b", 24));
    give_back(ptr);
}

TEST(thousands_of_tenants_reload_within_a_small_budget) {
    const char *body =
        "local cache, own = " CACHE ", {}\n"
        "for i = 1, 3000 do own['t' .. i] = " QUOTA " end" ROUTE("own[cumr.get_tag()]");
    cumr_policy_options options = policy_options();
    options.max_load_instructions = 10000000;
    mr = policy_open_with_options(body, &options);
    void *ptr = take("t7", 48);
    for (int i = 0; i < 2; i++) assert_ok(cumr_policy_reload(policy, script(body)));
    assert_true(fits("t8", 24));
    assert_false(fits("t7", 24));
    give_back(ptr);
}

#define FIRST_POLICY "return cumr.Quota:new(cache, { limit = '256MiB' })"

TEST(a_total_counts_the_pages_that_a_few_old_blocks_keep) {
    enum { MOST = 4096, RUNS = 4, ONE_IN = 32 };
    static void *ptrs[RUNS][MOST];
    for (int i = 0; i < RUNS; i++) {
        run(state, FIRST_POLICY);
        for (int at = 0; at < MOST; at++) cumr_allocate(mr, 64 * KIB, NULL, &ptrs[i][at]);
        assert_in_range(live_count(CUMR_LIVE_PHYSICAL_ALLOCATIONS), 128, (256 + 64) / 2 + 2);
        for (int at = 0; at < MOST; at++)
            if (at % ONE_IN) assert_ok(cumr_deallocate(mr, ptrs[i][at]));
    }
    for (int i = 0; i < RUNS; i++)
        for (int at = 0; at < MOST; at += ONE_IN) assert_ok(cumr_deallocate(mr, ptrs[i][at]));
    assert_true(fits(NULL, 256));
}

TEST(an_heir_with_no_override_of_the_scripts_serves_on_when_lua_is_gone) {
    run(state, "return make()");
    void *older = take(NULL, 1);
    run(state, "return make()");
    policy_close();
    assert_true(fits(NULL, 1));
    give_back(older);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_LIMIT(a_returned_limit_holds),
        EACH_LIMIT(a_limit_that_is_only_routed_to_holds),
        EACH_LIMIT(a_limit_holds_when_it_leaves_the_returned_stack),
        EACH_LIMIT(tenants_keep_their_own_limits_in_any_order),
        EACH_LIMIT(tenants_keep_their_own_limits_as_others_come_and_go),
        EACH_LIMIT(so_do_tenants_whose_limits_are_made_at_their_first_request),
        SCRIPTED(a_total_beneath_the_tenants_holds_beside_theirs),
        SCRIPTED(limits_that_are_chosen_by_size_stay_apart),
        EACH_LIMIT(a_resource_that_a_later_run_still_uses_is_not_counted_twice),
        EACH_LIMIT(a_tenant_that_is_added_to_a_kept_table_starts_empty),
        EACH_LIMIT(a_kept_heir_still_counts_after_a_script_has_set_its_overrides_again),
        EACH_LIMIT(a_failed_run_is_nobodys_forebear_and_nobodys_heir),
        SCRIPTED(a_total_counts_the_pages_that_a_few_old_blocks_keep),
        EACH_LIMIT(an_heir_with_no_override_of_the_scripts_serves_on_when_lua_is_gone),
        SCRIPTED(thousands_of_tenants_reload_within_a_small_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

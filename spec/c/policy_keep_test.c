/* What lasts across reloads: kept values, limits and settings. */
#include "c/script.h"
#include "core/device/footprint.h"

#define CACHE "cumr.CachingMemoryResource:new(env.device)"
#define LIMIT "{ limit = env.settings.limit or '8MiB', tags = { a = '4MiB' } }"
#define PLAIN "return cumr.Quota:new(" CACHE ", " LIMIT ")"
#define SUBCLASS "return cumr.Quota:extend():new(" CACHE ", " LIMIT ")"
#define OVER_A_SCRIPTS_POOL "return cumr.Quota:new(Base:extend():new(env.device, {}), " LIMIT ")"

static cumr_status reload_with(const char *body, const char *name, const char *value) {
    return cumr_policy_reload_with(policy, script(body), &(cumr_setting){name, value},
                                   name != NULL);
}

static void reload(const char *body) {
    assert_ok(reload_with(body, NULL, NULL));
}

static size_t limit_of(cumr_resource *mr) {
    cumr_quota_usage usage = {.struct_size = sizeof usage};
    assert_ok(cumr_quota_get_usage(mr, NULL, &usage));
    return usage.limit;
}

static void assert_limits_hold(const char *body) {
    cumr_resource *mr = policy_open(body);
    void *ptr, *first = allocate(mr, 3 * MIB);
    reload(body);
    assert_ok(cumr_tag_set("a/b"));
    void *second = allocate(mr, 3 * MIB);
    reload(body);
    reload(body);
    assert_fails(cumr_allocate(mr, 2 * MIB, NULL, &ptr), CUMR_ERROR_REFUSED, "'a'");
    assert_ok(cumr_tag_set(NULL));
    assert_fails(cumr_allocate(mr, 3 * MIB, NULL, &ptr), CUMR_ERROR_REFUSED, "total limit");
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, allocate(mr, 5 * MIB)));
    assert_ok(cumr_deallocate(mr, second));
    assert_ok(cumr_deallocate(mr, allocate(mr, 8 * MIB)));

    assert_ok(cumr_quota_set_limit(mr, NULL, MIB));
    reload(body);
    reload(body);
    assert_int_equal(limit_of(mr), MIB);
    assert_ok(reload_with(body, "limit", "2MiB"));
    assert_int_equal(limit_of(mr), 2 * MIB);
}

TEST(a_quota_that_is_made_at_each_run_keeps_its_limits) {
    assert_limits_hold(PLAIN);
}

TEST(a_limit_that_the_host_set_or_lifted_for_a_tag_stands_until_a_script_asks_for_another) {
    cumr_resource *mr = policy_open(PLAIN);
    assert_ok(cumr_quota_set_limit(mr, "b/c", MIB));
    assert_ok(cumr_quota_set_limit(mr, "a", CUMR_NO_LIMIT));
    reload(PLAIN);
    reload(PLAIN);
    reload("local limits = env.previous:limits()\n"
           "note(limits[''] >> 20) note(limits.a or 'none') note(limits['b/c'] >> 20)\n"
           "return cumr.Quota:new(" CACHE ", { tags = { a = '3MiB', ['b/c'] = '2MiB' } })");
    reload("local limits = env.previous:limits()\n"
           "note(limits[''] or 'none') note(limits.a >> 20) note(limits['b/c'] >> 20) " PLAIN);
    assert_notes("8; none; 1; none; 3; 2");
}

TEST(a_reloaded_script_that_mistypes_an_earlier_setting_is_refused) {
    cumr_resource *mr = policy_open(PLAIN);
    assert_ok(reload_with(PLAIN, "limit", "2MiB"));
    assert_fails(
        reload_with("return cumr.Quota:new(" CACHE ", { limit = env.settings.limt })", NULL, NULL),
        CUMR_ERROR_INVALID_ARGUMENT, "\"limit\" while it loaded; it read \"limt\"");
    assert_int_equal(limit_of(mr), 2 * MIB);
    reload("return " CACHE);
}

TEST(a_subclass_of_quota_keeps_its_limits) {
    assert_limits_hold(SUBCLASS);
}

TEST(so_does_a_quota_over_a_new_resource) {
    assert_limits_hold(OVER_A_SCRIPTS_POOL);
}

TEST(the_idle_pages_of_replaced_caches_do_not_pile_up) {
    enum { RELOADS = 6 };
    const char *body = "return cumr.Quota:new(" CACHE ", { limit = '400MiB' })";
    cumr_resource *mr = policy_open(body);
    void *kept[RELOADS];
    cumr_footprint footprint;
    for (int i = 0; i < RELOADS; i++) {
        kept[i] = allocate(mr, KIB);
        assert_ok(cumr_deallocate(mr, allocate(mr, 300 * MIB)));
        cumr_footprint_read(0, &footprint);
        assert_true(footprint.bytes[CUMR_ALL_SIZES].current <= (int64_t)(400 * MIB));
        reload(body);
    }
    for (int i = 0; i < RELOADS; i++) assert_ok(cumr_deallocate(mr, kept[i]));
}

TEST(a_later_script_neither_sees_older_blocks_nor_harms_the_old_one_by_failing) {
#define QUOTA "local mr = cumr.Quota:new(" CACHE ", " LIMIT ")\n"
    cumr_resource *mr = policy_open(PLAIN);
    void *older = allocate(mr, KIB);
    assert_fails(reload_with(QUOTA "mr:set_limit(1) error('no')", NULL, NULL), CUMR_ERROR_SCRIPT,
                 "no");
    assert_int_equal(limit_of(mr), 8 * MIB);
    reload(QUOTA "function mr.deallocate() note('new') end return mr");
    assert_ok(cumr_deallocate(mr, older));
    assert_notes("");
}

TEST(a_cache_that_is_made_at_each_run_keeps_its_limit_and_loses_its_overrides) {
#define LIMITED "local mr = cumr.CachingMemoryResource:new(env.device, { limit = '8MiB' })\n"
    cumr_resource *mr = policy_open(LIMITED "function mr.on_exhausted() note('old') end return mr");
    void *ptr, *first = allocate(mr, 6 * MIB);
    assert_fails(reload_with(LIMITED "function mr.on_exhausted() end error('no')", NULL, NULL),
                 CUMR_ERROR_SCRIPT, "no");
    assert_int_equal(cumr_allocate(mr, 6 * MIB, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY);
    assert_notes("old");
    reload(LIMITED "return mr");
    assert_int_equal(cumr_allocate(mr, 6 * MIB, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY);
    assert_notes("");
    assert_ok(cumr_deallocate(mr, first));
}

TEST(a_cache_loses_a_limit_that_only_an_earlier_script_set) {
    cumr_resource *mr = policy_open("local mr = " CACHE " mr:set_limit('2MiB') return mr");
    void *ptr;
    assert_fails(reload_with("env.previous:set_limit(nil) error('no')", NULL, NULL),
                 CUMR_ERROR_SCRIPT, "no");
    assert_int_equal(cumr_allocate(mr, 4 * MIB, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY);
    reload("return " CACHE);
    assert_ok(cumr_deallocate(mr, allocate(mr, 4 * MIB)));
}

TEST(a_subclass_of_the_cache_shares_its_limit_with_those_before_it) {
    const char *body =
        "return cumr.CachingMemoryResource:extend():new(env.device, { limit = '16MiB' })";
    cumr_resource *mr = policy_open(body);
    void *ptr, *first = allocate(mr, 6 * MIB);
    reload(body);
    void *second = allocate(mr, 6 * MIB);
    reload(body);
    assert_int_equal(cumr_allocate(mr, 6 * MIB, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY);
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, allocate(mr, 10 * MIB)));
    assert_ok(cumr_deallocate(mr, second));
    assert_ok(cumr_deallocate(mr, allocate(mr, 16 * MIB)));
}

TEST(a_quota_that_older_blocks_fill_runs_its_on_exhausted) {
    const char *body =
        "local Own = cumr.Quota:extend()\n"
        "function Own:on_exhausted(_, _, attempt) note(attempt) return attempt < 2 end\n"
        "return Own:new(" CACHE ", " LIMIT ")";
    cumr_resource *mr = policy_open(body);
    void *ptr, *first = allocate(mr, 6 * MIB);
    reload(body);
    assert_fails(cumr_allocate(mr, 6 * MIB, NULL, &ptr), CUMR_ERROR_REFUSED, "before a reload");
    assert_notes("1; 2");
    assert_ok(cumr_deallocate(mr, first));
}

TEST(a_failed_reload_leaves_limits_and_settings_as_they_were) {
    cumr_resource *mr = policy_open(PLAIN);
    assert_fails(reload_with("local mr = (function() " PLAIN " end)() error('no')", "limit", "1"),
                 CUMR_ERROR_SCRIPT, "no");
    assert_int_equal(limit_of(mr), 8 * MIB);
    reload(PLAIN);
    assert_int_equal(limit_of(mr), 8 * MIB);
    assert_ok(reload_with(PLAIN, "limit", "1"));
    reload(PLAIN);
    assert_int_equal(limit_of(mr), 1);
    assert_ok(reload_with(PLAIN, "limit", NULL));
    assert_int_equal(limit_of(mr), 8 * MIB);
}

TEST(a_value_is_kept_while_runs_ask_for_it_with_the_same_arguments) {
    const char *body = "local state = cumr.keep(env, 'state', { runs = 0 })\n"
                       "state.runs = state.runs + 1\n"
                       "note(state.runs)\n"
                       "cumr.keep(env, 'call', function(x) note(x) end, env.settings.x or 'x')\n"
                       "return cumr.Adaptor:new(cumr.keep(env, 'pool', Base, env.device, {}))";
    cumr_resource *mr = policy_open(body);
    void *ptr = allocate(mr, 256);
    reload(body);
    assert_ok(reload_with(body, "x", "y"));
    assert_notes("1; x; 2; 3; y");
    assert_live(CUMR_LIVE_POOLS, 1);
    assert_ok(cumr_deallocate(mr, ptr));
    reload("return Base:new(env.device)");
    assert_live(CUMR_LIVE_POOLS, 0);
    reload(body);
    assert_notes("1; y");
}

TEST(a_setting_that_is_not_read_is_named) {
#define LOOP "for _ in pairs(env.settings) do end "
#define COPY "local o = {} for name, value in pairs(env.settings) do o[name] = value end "
#define QUOTA_WITH(options) "return cumr.Quota:new(" CACHE ", { " options " })"
    static const struct {
        const char *body, *name;
        bool is_read;
    } cases[] = {
        {PLAIN, "limt", false},
        {"function late() return env.settings.x end " PLAIN, "x", false},
        {"note(cumr.settings_under(env, 'limit.').a) " PLAIN, "limit.a", true},
        {"cumr.settings_under(env, 'limit.') " PLAIN, "lmt.a", false},
        {LOOP PLAIN, "limit.b", true},
        {LOOP PLAIN, "limt.b", false},
        {LOOP PLAIN, "Limit", false},
        {LOOP PLAIN, "liimt", false},
        {COPY QUOTA_WITH("limit = o.limit"), "limt", false},
        {COPY QUOTA_WITH("limit = o.limit"), "LIMIT", false},
        {COPY "return cumr.CachingMemoryResource:new(0, { limit = o.limit })", "limti", false},
        {COPY "return cumr.keep(env, 'q', cumr.Quota, " CACHE ", { limit = o.limit })", "imit",
         false},
        {COPY QUOTA_WITH("limit = o.limit"), "colour", true},
        {COPY QUOTA_WITH("limit = o.limit"), "limits", true},
        {COPY QUOTA_WITH("limit = o.Limit"), "Limit", true},
        {COPY QUOTA_WITH("limit = env.settings.limit, tags = { a = o['limits.a'] }"), "limits.a",
         true}};
    policy_open(PLAIN);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cumr_status status = reload_with(cases[i].body, cases[i].name, "1");
        if (cases[i].is_read) assert_ok(status);
        else assert_fails(status, CUMR_ERROR_INVALID_ARGUMENT, cases[i].name);
        assert_ok(reload_with(PLAIN, cases[i].name, NULL));
    }
    assert_notes("1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED(a_quota_that_is_made_at_each_run_keeps_its_limits),
        SCRIPTED(
            a_limit_that_the_host_set_or_lifted_for_a_tag_stands_until_a_script_asks_for_another),
        SCRIPTED(a_reloaded_script_that_mistypes_an_earlier_setting_is_refused),
        SCRIPTED(a_subclass_of_quota_keeps_its_limits),
        SCRIPTED(so_does_a_quota_over_a_new_resource),
        SCRIPTED(the_idle_pages_of_replaced_caches_do_not_pile_up),
        SCRIPTED(a_later_script_neither_sees_older_blocks_nor_harms_the_old_one_by_failing),
        SCRIPTED(a_cache_that_is_made_at_each_run_keeps_its_limit_and_loses_its_overrides),
        SCRIPTED(a_cache_loses_a_limit_that_only_an_earlier_script_set),
        SCRIPTED(a_subclass_of_the_cache_shares_its_limit_with_those_before_it),
        SCRIPTED(a_quota_that_older_blocks_fill_runs_its_on_exhausted),
        SCRIPTED(a_failed_reload_leaves_limits_and_settings_as_they_were),
        SCRIPTED(a_value_is_kept_while_runs_ask_for_it_with_the_same_arguments),
        SCRIPTED(a_setting_that_is_not_read_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

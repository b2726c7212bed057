/* Runaway scripts: the instruction budgets, the heap cap, the cap on nesting, and os.exit. */
#include "c/script.h"

#include <stdio.h>

/* A request of this size makes an override misbehave. */
enum { BAD = 13, BUDGET = 100000 };

#define HEAP_CAP (4 * MIB)

static cumr_resource *current;

static cumr_status allocate_and_free(void *user, const cumr_value *arguments, size_t count,
                                     cumr_value *result) {
    (void)user, (void)count, (void)result;
    void *ptr;
    cumr_status status = cumr_allocate(current, (size_t)arguments[0].as.integer, NULL, &ptr);
    return status == CUMR_OK ? cumr_deallocate(current, ptr) : status;
}

static cumr_policy_options tight_options(void) {
    static const cumr_host_function functions[] = {
        {"pair", allocate_and_free, NULL, 0},
        {"pair_unlocked", allocate_and_free, NULL, CUMR_HOST_FUNCTION_UNLOCKED}};
    cumr_policy_options options = policy_options();
    options.host_functions = functions;
    options.host_function_count = COUNT_OF(functions);
    options.max_load_instructions = (size_t)10 * BUDGET;
    options.max_callback_instructions = BUDGET;
    options.max_heap_bytes = HEAP_CAP;
    return options;
}

/* A policy whose method runs code for a size of BAD, and otherwise calls its base. */
static cumr_resource *open_with(const cumr_policy_options *options, const char *method,
                                const char *code) {
    char body[2048];
    snprintf(body, sizeof body,
             "local mr = Base:new(env.device, {})\n"
             "local function spin() while true do end end\n"
             "function mr:%s(a, b, c)\n"
             "  if a == 13 or b == 13 then %s end\n"
             "  return Base.%s(self, a, b, c)\n"
             "end\n"
             "return mr",
             method, code, method);
    return current = policy_open_with_options(body, options);
}

static cumr_resource *open_tight(const char *method, const char *code) {
    cumr_policy_options options = tight_options();
    return open_with(&options, method, code);
}

static cumr_status pair(size_t size) {
    return allocate_and_free(NULL, &(cumr_value){.as.integer = (int64_t)size}, 1, NULL);
}

static void assert_fails_and_recovers(const char *cause) {
    for (int round = 0; round < 2; round++) {
        assert_fails(pair(BAD), CUMR_ERROR_SCRIPT, cause);
        assert_live(CUMR_LIVE_ALLOCATIONS, 0);
        assert_ok(pair(KIB));
    }
}

#define PAST_BUDGET "budget of 100000 instructions (max_callback_instructions)"
#define PAST_CAP "cap of 4194304 bytes (max_heap_bytes)"

TEST(an_endless_allocate_fails_and_the_next_call_works) {
    open_tight("allocate", *state);
    assert_fails_and_recovers(PAST_BUDGET);
}

TEST(an_endless_deallocate_fails_and_gives_its_block_up) {
    open_tight("deallocate", *state);
    assert_fails_and_recovers(PAST_BUDGET);
}

TEST(an_endless_on_exhausted_fails_and_says_where_it_was) {
    void *ptr;
    cumr_policy_options options = tight_options();
    current = policy_open_with_options("local mr = Base:new(env.device)\n"
                                       "function mr:on_exhausted() while true do end end\n"
                                       "return mr",
                                       &options);
    assert_fails(cumr_allocate(current, (size_t)1 << 60, NULL, &ptr), CUMR_ERROR_SCRIPT,
                 ".lua:2: the script ran past its " PAST_BUDGET);
    assert_ok(pair(KIB));
}

TEST(a_buffer_that_a_spent_call_still_returns_is_released) {
    open_tight("allocate", "local buffer = Base.allocate(self, a, b)\n"
                           "return coroutine.wrap(function()\n"
                           "  coroutine.resume(coroutine.create(spin)) return buffer\n"
                           "end)()");
    assert_fails_and_recovers(PAST_BUDGET);
}

TEST(a_spent_call_still_releases_through_the_override) {
    open_tight("allocate",
               "local held <close> = recording(Base, 'inner'):new(0):allocate(7) spin()");
    assert_fails(pair(BAD), CUMR_ERROR_SCRIPT, PAST_BUDGET);
    assert_notes("inner 7");
}

TEST(each_call_gets_its_whole_budget_and_little_more) {
    open_tight("allocate",
               "for _ = 1, count or 0 do end note(count) count = (count or 99500) + 300");
    assert_ok(pair(BAD));
    assert_ok(pair(BAD));
    assert_fails(pair(BAD), CUMR_ERROR_SCRIPT, PAST_BUDGET);
    assert_notes("nil; 99800");
}

TEST(a_loop_around_a_callback_ends_whatever_its_period) {
    cumr_policy_options options = tight_options();
    options.max_callback_instructions = 2000;
    current = policy_open_with_options(
        "local mr, padding = Base:new(env.device), 0\n"
        "function mr:allocate(size, stream)\n"
        "  if size == 13 then padding = padding + 1 while true do env.host.pair(1) end end\n"
        "  for _ = 1, padding do end\n"
        "  return Base.allocate(self, size, stream)\n"
        "end\n"
        "return mr",
        &options);
    for (int padding = 0; padding < 200; padding++)
        assert_fails(pair(BAD), CUMR_ERROR_SCRIPT, "budget of 2000 ");
}

TEST(an_endless_release_that_the_collector_began_is_reported) {
    cumr_policy_options options = tight_options();
    current = policy_open_with_options("local mr = Base:new(env.device)\n"
                                       "function mr:deallocate() while true do end end\n"
                                       "local function drop() mr:allocate(1) end\n"
                                       "drop() collectgarbage() note('loaded')\n"
                                       "held = mr:allocate(2)\n"
                                       "return Base:new(env.device)",
                                       &options);
    assert_notes("loaded");
    assert_reported(PAST_BUDGET);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    policy_close();
    assert_reported(PAST_BUDGET);
}

TEST(an_endless_finalizer_is_reported_and_spares_the_call_that_it_ran_in) {
    open_tight("allocate", "setmetatable({}, { __gc = spin }) collectgarbage() collectgarbage()\n"
                           "last = setmetatable({}, { __gc = spin })");
    assert_ok(pair(BAD));
    assert_reported("__gc: ");
    policy_close();
    assert_reported(PAST_BUDGET);
}

TEST(a_finalizer_is_still_a_function_that_the_script_can_call) {
    open_tight("allocate", "local meta = { __gc = function(_, text) note(text) return 1, 2 end }\n"
                           "note(meta.__gc(setmetatable({}, meta), 'called'))\n"
                           "collectgarbage() collectgarbage()\n"
                           "note(select(2, pcall(setmetatable, {})))");
    assert_ok(pair(BAD));
    assert_contains(take_notes(), "called; 1 2; nil; bad argument #2 to 'setmetatable'");
}

TEST(loading_has_a_budget_of_its_own_and_a_reload_that_passes_it_changes_nothing) {
    open_tight("allocate", "note('old')");
    static const char *const scripts[] = {
        "while true do end", "return coroutine.wrap(function()\n"
                             "  local mr = Base:new(0, {})\n"
                             "  coroutine.resume(coroutine.create(load 'repeat until false'))\n"
                             "  return mr\n"
                             "end)()"};
    for (size_t i = 0; i < COUNT_OF(scripts); i++) {
        assert_fails(cumr_policy_reload(policy, script(scripts[i])), CUMR_ERROR_SCRIPT,
                     "budget of 1000000 instructions (max_load_instructions)");
        assert_live(CUMR_LIVE_POOLS, 1);
        assert_ok(pair(BAD));
        assert_notes("old");
    }
    assert_ok(cumr_policy_reload(policy, script("for _ = 1, 900000 do end return env.previous")));
}

TEST(a_budget_can_be_lifted_and_the_other_still_holds) {
    cumr_policy_options options = tight_options();
    options.max_callback_instructions = CUMR_NO_LIMIT;
    options.max_load_instructions = 2000;
    open_with(&options, "allocate", "for _ = 1, 3000 do end");
    assert_ok(pair(BAD));
    assert_fails(cumr_policy_reload(policy, script("while true do env.host.pair(13) end")),
                 CUMR_ERROR_SCRIPT, "max_load_instructions");
}

TEST(a_coroutine_from_an_unlimited_load_has_the_budget_of_its_callback) {
    cumr_policy_options options = tight_options();
    options.max_load_instructions = CUMR_NO_LIMIT;
    current =
        policy_open_with_options("local mr = Base:new(env.device)\n"
                                 "for _ = 1, 1000 do end\n"
                                 "mr.allocate = coroutine.wrap(function() while true do end end)\n"
                                 "return mr",
                                 &options);
    assert_fails(pair(BAD), CUMR_ERROR_SCRIPT, PAST_BUDGET);
}

TEST(a_loop_that_retries_an_allocation_pays_for_each_failure) {
    open_tight("allocate", "if tries then note(tries < 50) end\n"
                           "tries = 0 repeat tries = tries + 1 until Base.allocate(self, 1 << 60)");
    assert_fails_and_recovers(PAST_BUDGET);
    assert_notes("true");
}

TEST(the_limits_are_on_by_default) {
    cumr_policy_options options = policy_options();
    open_with(&options, "allocate",
              "if not spun then spun = true spin() end string.rep('x', 1 << 30)");
    assert_fails(pair(BAD), CUMR_ERROR_SCRIPT, "budget of 50000000 instructions");
    assert_fails(pair(BAD), CUMR_ERROR_SCRIPT, "cap of 536870912 bytes");
}

static cumr_resource *open_with_only_a_heap_cap(const char *method, const char *code) {
    cumr_policy_options options = tight_options();
    options.max_callback_instructions = options.max_load_instructions = CUMR_NO_LIMIT;
    return open_with(&options, method, code);
}

TEST(a_call_that_fills_the_heap_fails_and_the_next_ones_work) {
    open_with_only_a_heap_cap("allocate", *state);
    assert_fails_and_recovers(PAST_CAP);
    for (int i = 0; i < 5000; i++) assert_ok(pair(KIB));
    assert_ok(cumr_policy_reload(
        policy, script("note(collectgarbage('count') * 1024 <= 4 << 20) return env.previous")));
    assert_notes("true");
}

TEST(a_slow_leak_leaves_room_for_a_reload) {
    open_with_only_a_heap_cap("allocate", "for _ = 1, 100 do self.log = { self.log } end");
    void *keeps_the_leak = allocate(current, KIB);
    for (int failures = 0; failures < 40;) failures += pair(BAD) != CUMR_OK;
    assert_ok(cumr_policy_reload(policy, script("return recording(Base, 'new'):new(env.device)")));
    assert_ok(pair(BAD));
    assert_notes("new 13");
    assert_ok(cumr_deallocate(current, keeps_the_leak));
}

/* The reserve is 256 KiB. The failed scripts take half, and the next gets half of what is left. */
TEST(failed_reloads_do_not_give_a_leak_the_room_of_the_next_reload) {
    open_with_only_a_heap_cap("allocate", "for _ = 1, 100 do self.log = { self.log } end");
    for (int i = 0; i < 2; i++)
        assert_fails(cumr_policy_reload(policy, script("while true do chain = { chain } end")),
                     CUMR_ERROR_SCRIPT, PAST_CAP);
    for (int failures = 0; failures < 40;) failures += pair(BAD) != CUMR_OK;
    assert_ok(cumr_policy_reload(
        policy,
        script("local list = {} for i = 1, 560 do list = { list } end return env.previous")));
}

TEST(a_release_that_fills_the_heap_gives_its_block_up) {
    open_with_only_a_heap_cap("deallocate", "while true do chain = { chain } end");
    assert_fails_and_recovers(PAST_CAP);
}

TEST(a_reload_that_fills_the_heap_changes_nothing) {
    open_with_only_a_heap_cap("allocate", "note('old')");
    assert_fails(cumr_policy_reload(policy, script("local t while true do t = { t } end")),
                 CUMR_ERROR_SCRIPT, PAST_CAP);
    assert_ok(pair(BAD));
    assert_notes("old");
}

TEST(garbage_does_not_count_against_a_heap_that_is_mostly_full) {
    open_with_only_a_heap_cap("allocate", *state);
    assert_ok(pair(BAD));
    for (int i = 0; i < 20000; i++) assert_ok(pair(KIB));
}

TEST(a_heap_cap_that_no_state_fits_in_is_refused) {
    cumr_policy_options options = policy_options();
    options.max_heap_bytes = 256 * KIB - 1;
    assert_invalid(cumr_policy_load(script(""), &options, &policy), "max_heap_bytes is 262143");
    options.max_heap_bytes++;
    open_with(&options, "allocate", "");
    assert_ok(pair(KIB));
}

TEST(callbacks_nest_as_deep_as_is_set) {
    cumr_policy_options options = tight_options();
    options.max_nesting = 3;
    open_with(&options, "allocate", "note('in') env.host.pair(13)");
    assert_fails_and_recovers("nested more than 3 deep (max_nesting)");
    assert_notes("in; in; in; in; in; in");
}

TEST(endless_recursion_names_the_default_cap_on_nesting) {
    open_tight("allocate", *state);
    assert_fails_and_recovers("nested more than 64 deep (max_nesting)");
}

TEST(endless_recursion_is_an_error_with_no_limits_too) {
    cumr_policy_options options = tight_options();
    options.max_nesting = options.max_callback_instructions = CUMR_NO_LIMIT;
    options.max_heap_bytes = CUMR_NO_LIMIT;
    open_with(&options, "allocate", *state);
    assert_fails_and_recovers("");
}

TEST(os_exit_raises) {
    open_tight("deallocate", *state);
    assert_fails_and_recovers("a policy cannot end its host with os.exit");
    assert_fails(cumr_policy_reload(policy, script(*state)), CUMR_ERROR_SCRIPT, "os.exit");
}

#define RUNAWAYS(test)                                                                             \
    SCRIPTED_WITH(test, "a loop", "spin()"),                                                       \
        SCRIPTED_WITH(test, "tail calls", "local function f() return f() end f()"),                \
        SCRIPTED_WITH(test, "under pcall", "while true do pcall(spin) end"),                       \
        SCRIPTED_WITH(test, "a pcall comes last", "return pcall(spin)"),                           \
        SCRIPTED_WITH(test, "in coroutines",                                                       \
                      "while true do coroutine.resume(coroutine.create(spin)) end"),               \
        SCRIPTED_WITH(test, "in __close",                                                          \
                      "local _ <close> = setmetatable({}, { __close = spin }) error('x')"),        \
        SCRIPTED_WITH(test, "in the error's __tostring",                                           \
                      "error(setmetatable({}, { __tostring = spin }))"),                           \
        SCRIPTED_WITH(test, "in cumr's classes", "while true do Base:extend() end"),               \
        SCRIPTED_WITH(test, "around the host", "while true do pcall(env.host.pair, 1) end"),       \
        SCRIPTED_WITH(test, "around an unlocked host",                                             \
                      "while true do env.host.pair_unlocked(1) end")

#define HEAP_FILLERS(test)                                                                         \
    SCRIPTED_WITH(test, "at once", "string.rep('x', 8 << 20)"),                                    \
        SCRIPTED_WITH(test, "raised again",                                                        \
                      "error('mine: ' .. select(2, pcall(string.rep, 'x', 8 << 20)))"),            \
        SCRIPTED_WITH(test, "with garbage", "local t while true do t = { t } end"),                \
        SCRIPTED_WITH(test, "for good", "while true do chain = { chain } end"),                    \
        SCRIPTED_WITH(test, "by recursion", "local function f() return 1 + f() end f()"),          \
        SCRIPTED_WITH(                                                                             \
            test, "in a coroutine",                                                                \
            "coroutine.wrap(function() local s = 'x' while true do s = s .. s end end)()")

int main(void) {
    const struct CMUnitTest tests[] = {
        RUNAWAYS(an_endless_allocate_fails_and_the_next_call_works),
        RUNAWAYS(an_endless_deallocate_fails_and_gives_its_block_up),
        SCRIPTED(an_endless_on_exhausted_fails_and_says_where_it_was),
        SCRIPTED(a_buffer_that_a_spent_call_still_returns_is_released),
        SCRIPTED(a_spent_call_still_releases_through_the_override),
        SCRIPTED(each_call_gets_its_whole_budget_and_little_more),
        SCRIPTED(a_loop_around_a_callback_ends_whatever_its_period),
        SCRIPTED(an_endless_release_that_the_collector_began_is_reported),
        SCRIPTED(an_endless_finalizer_is_reported_and_spares_the_call_that_it_ran_in),
        SCRIPTED(a_finalizer_is_still_a_function_that_the_script_can_call),
        SCRIPTED(loading_has_a_budget_of_its_own_and_a_reload_that_passes_it_changes_nothing),
        SCRIPTED(a_budget_can_be_lifted_and_the_other_still_holds),
        SCRIPTED(the_limits_are_on_by_default),
        HEAP_FILLERS(a_call_that_fills_the_heap_fails_and_the_next_ones_work),
        SCRIPTED(a_release_that_fills_the_heap_gives_its_block_up),
        SCRIPTED(a_reload_that_fills_the_heap_changes_nothing),
        SCRIPTED_WITH(garbage_does_not_count_against_a_heap_that_is_mostly_full, "incremental",
                      "while collectgarbage('count') < 3400 do chain = { chain } end"),
        SCRIPTED_WITH(garbage_does_not_count_against_a_heap_that_is_mostly_full, "generational",
                      "collectgarbage('generational')\n"
                      "while collectgarbage('count') < 3400 do chain = { chain } end"),
        SCRIPTED(a_heap_cap_that_no_state_fits_in_is_refused),
        SCRIPTED(callbacks_nest_as_deep_as_is_set),
        SCRIPTED_WITH(endless_recursion_is_an_error_with_no_limits_too, "through the host",
                      "env.host.pair(13)"),
        SCRIPTED_WITH(endless_recursion_is_an_error_with_no_limits_too, "through an unlocked host",
                      "env.host.pair_unlocked(13)"),
        SCRIPTED_WITH(endless_recursion_names_the_default_cap_on_nesting, "through the host",
                      "env.host.pair(13)"),
        SCRIPTED_WITH(endless_recursion_names_the_default_cap_on_nesting,
                      "through an unlocked host", "env.host.pair_unlocked(13)"),
        SCRIPTED(a_coroutine_from_an_unlimited_load_has_the_budget_of_its_callback),
        SCRIPTED(a_loop_that_retries_an_allocation_pays_for_each_failure),
        SCRIPTED(failed_reloads_do_not_give_a_leak_the_room_of_the_next_reload),
        SCRIPTED(a_slow_leak_leaves_room_for_a_reload),
        SCRIPTED_WITH(os_exit_raises, "plain", "os.exit(3)"),
        SCRIPTED_WITH(os_exit_raises, "closing", "require('os').exit(3, true)"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

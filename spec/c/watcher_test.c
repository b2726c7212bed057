/* Watcher and Levels as a C host meets them: in a policy, and in a state of its own. */
#include "c/process.h"
#include "c/script.h"

#include <pthread.h>
#include <stdio.h>

enum { BUDGET = 100000, CHUNK = 512, LONGEST_BACKLOG = 65536 };

#define ABSURD_SIZE ((size_t)1 << 60)
#define PAST_BUDGET "budget of 100000 instructions"

#define CACHE "cumr.CachingMemoryResource:new(0)"
#define NOTE_EVENTS                                                                                \
    "function mr:on_events(events) for action, size in events do note(action, size) end end\n"
#define NOTE_LEVELS "function mr:on_level(name, is_above, bytes) note(name, is_above, bytes) end\n"
#define WATCHER(upstream) "mr = cumr.Watcher:new(" upstream ")\n" NOTE_EVENTS
#define LEVELS(upstream)                                                                           \
    "mr = cumr.Levels:new(" upstream ")\n" NOTE_LEVELS "mr:set_level('a', { live = 10 })\n"
#define COUNTING                                                                                   \
    "mr, count = cumr.Watcher:new(" CACHE "), 0\n"                                                 \
    "function mr:on_events(events) for _ in events do count = count + 1 end end\n"

static cumr_resource *current;

static cumr_status pair(cumr_resource *mr, size_t size) {
    void *ptr;
    CUMR_TRY(cumr_allocate(mr, size, NULL, &ptr));
    return cumr_deallocate(mr, ptr);
}

static cumr_status poll_now(void *unused) {
    (void)unused;
    cumr_poll();
    return CUMR_OK;
}

static cumr_status pair_and_poll(void *size) {
    CUMR_TRY(pair(current, (size_t)size));
    return poll_now(NULL);
}

static cumr_status host_pair(void *user, const cumr_value *arguments, size_t count,
                             cumr_value *result) {
    (void)count, (void)result;
    void *size = (void *)(size_t)arguments[0].as.integer;
    return user ? on_fresh_thread(pair_and_poll, size) : pair_and_poll(size);
}

static cumr_status host_close_policy(void *user, const cumr_value *arguments, size_t count,
                                     cumr_value *result) {
    (void)user, (void)arguments, (void)count, (void)result;
    policy_close();
    return CUMR_OK;
}

static cumr_resource *open_tight(const char *body) {
    static const cumr_host_function functions[] = {
        {"pair", host_pair, NULL, 0},
        {"pair_elsewhere", host_pair, &current, CUMR_HOST_FUNCTION_UNLOCKED},
        {"close", host_close_policy, NULL, 0}};
    cumr_policy_options options = policy_options();
    options.host_functions = functions;
    options.host_function_count = COUNT_OF(functions);
    options.max_callback_instructions = BUDGET;
    options.max_heap_bytes = 4 * MIB;
    return current = policy_open_with_options(body, &options);
}

TEST(a_poll_on_any_thread_delivers_the_events_of_all) {
    char body[KIB];
    snprintf(body, sizeof body, WATCHER("%s") "return mr", (const char *)*state);
    cumr_resource *mr = policy_open(body);
    void *ptr = allocate(mr, 1);
    assert_ok(deallocate_elsewhere(mr, ptr));
    assert_notes("");
    assert_ok(on_fresh_thread(poll_now, NULL));
    assert_notes("allocate 1; free 1");
    assert_ok(cumr_buffer_release(source_buffer(mr, 2, NULL)));
    cumr_poll();
    cumr_poll();
    assert_notes("allocate 2; free 2");
}

TEST(an_event_has_the_address_the_tag_and_the_stream) {
    char expected[256];
    CUstream stream = host_stream_create();
    cumr_resource *mr = policy_open("local mr = cumr.Watcher:new(" CACHE ")\n"
                                    "function mr:on_events(events)\n"
                                    "  note(events()) note(events())\n"
                                    "end\n"
                                    "return mr");
    assert_ok(cumr_tag_set("chat"));
    void *ptr = allocate_on(mr, 1001, stream);
    assert_ok(cumr_tag_set(NULL));
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_poll();
    snprintf(expected, sizeof expected, "allocate 1001 %zu chat %zu; free 1001 %zu chat %zu",
             (size_t)ptr, (size_t)stream, (size_t)ptr, (size_t)stream);
    assert_notes(expected);
    policy_close();
    release_resources();
    host_stream_destroy(stream);
}

TEST(a_bad_release_makes_no_event_and_crosses_no_level) {
    cumr_resource *mr = policy_open(WATCHER(CACHE) LEVELS("mr") "return mr");
    char *ptr = allocate(mr, KIB);
    assert_invalid(cumr_deallocate(mr, ptr + 256), "");
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_poll();
    take_notes();
    assert_invalid(cumr_deallocate(mr, ptr), "not out");
    cumr_poll();
    assert_notes("");
}

TEST(a_poll_reaches_every_state) {
    lua_State *L = host_open();
    cumr_resource *own = host_resource(L, COUNTING "return mr");
    cumr_resource *mr = policy_open(WATCHER(CACHE) "return mr");
    assert_ok(pair(own, 1));
    assert_ok(pair(mr, 2));
    cumr_poll();
    assert_notes("allocate 2; free 2");
    assert_runs(L, "assert(count == 2)");
}

TEST(a_failure_beneath_arrives_with_all_before_it_and_keeps_its_message) {
    cumr_resource *mr = policy_open(
        WATCHER("cumr.Quota:new(" CACHE
                ", { limit = 10 })") "local note_all = mr.on_events\n"
                                     "function mr:on_events(events)\n"
                                     "  note_all(self, events) Base:new(0):allocate(1 << 60)\n"
                                     "end\n"
                                     "return mr");
    assert_ok(allocate_elsewhere(mr, 1));
    assert_fails(pair(mr, 11), CUMR_ERROR_REFUSED, "limit");
    assert_notes("allocate 1; free 1; allocate failure 11");
}

TEST(a_failure_above_delivers_what_came_before_it) {
    char body[KIB];
    snprintf(body, sizeof body, WATCHER(CACHE) "%s\nreturn above", (const char *)*state);
    cumr_resource *mr = policy_open(body);
    assert_ok(pair(mr, 1));
    assert_int_not_equal(pair(mr, 11), CUMR_OK);
    assert_notes("allocate 1; free 1");
}

TEST(events_arrive_before_any_on_exhausted) {
    cumr_resource *mr =
        policy_open("local cache = " CACHE
                    "\n" WATCHER("cache") "function cache:on_exhausted() note('beneath') end\n"
                                          "function mr:on_exhausted() note('own') end\n"
                                          "return mr");
    assert_ok(pair(mr, 1));
    assert_fails(pair(mr, ABSURD_SIZE), CUMR_ERROR_OUT_OF_MEMORY, "");
    assert_notes("allocate 1; free 1; beneath; allocate failure 1152921504606846976; own");
}

#define GENERATION(making)                                                                         \
    "runs = (runs or 0) + 1\n"                                                                     \
    "local run, mr = runs, " making "\n"                                                           \
    "note('run', run)\n"                                                                           \
    "function mr:on_events(events) for action, size in events do note(run, action, size) end "     \
    "end\n"                                                                                        \
    "function mr:on_level(_, is_above) note(run, is_above) end\n"                                  \
    "if mr.set_level then mr:set_level('a', { live = 10 }) end\n"                                  \
    "return mr"
#define KEPT(class)                                                                                \
    "cumr.keep(env, 'mr', cumr." class ", cumr.keep(env, 'cache', cumr.CachingMemoryResource, 0))"

static void assert_reload_gives(const char *body, const char *before, const char *after) {
    cumr_resource *mr = policy_open(body);
    void *old = allocate(mr, 10);
    assert_ok(cumr_policy_reload(policy, script(body)));
    assert_notes(before);
    assert_ok(pair(mr, 2));
    cumr_poll();
    assert_ok(cumr_deallocate(mr, old));
    cumr_poll();
    assert_notes(after);
}

TEST(a_replaced_watcher_hears_all_before_the_reload_and_then_its_own_releases) {
    assert_reload_gives(GENERATION("cumr.Watcher:new(" CACHE ")"), "run 1; 1 allocate 10; run 2",
                        "2 allocate 2; 2 free 2; 1 free 10");
}

TEST(a_kept_watcher_tells_the_new_script_of_old_blocks) {
    assert_reload_gives(GENERATION(KEPT("Watcher")), "run 1; 1 allocate 10; run 2",
                        "2 allocate 2; 2 free 2; 2 free 10");
}

TEST(replaced_levels_count_only_their_own_blocks) {
    assert_reload_gives(GENERATION("cumr.Levels:new(" CACHE ")"), "run 1; 1 true; run 2",
                        "1 false");
}

TEST(kept_levels_stay_on_their_side_through_a_reload) {
    assert_reload_gives(GENERATION(KEPT("Levels")), "run 1; 1 true; run 2", "2 false");
}

TEST(a_replaced_watcher_ends_with_its_last_block) {
    cumr_resource *mr =
        policy_open("local mr = cumr.Watcher:new(Probe:new(0))\n" NOTE_EVENTS "return mr");
    void *ptr = allocate(mr, 1);
    assert_ok(cumr_policy_reload(policy, script("return " CACHE)));
    assert_ok(deallocate_elsewhere(mr, ptr));
    assert_notes("allocate 1; free 1");
    assert_int_equal(probe.ends, 1);
}

TEST(the_close_delivers_while_the_scripts_files_are_open) {
    cumr_resource *mr = policy_open("local mr = cumr.Watcher:new(" CACHE ")\n"
                                    "local file = io.tmpfile()\n"
                                    "function mr:on_events(events)\n"
                                    "  for action in events do note(action, io.type(file)) end\n"
                                    "end\n"
                                    "return mr");
    assert_ok(allocate_elsewhere(mr, 1));
    policy_close();
    assert_notes("allocate file; free file");
}

TEST(after_the_close_both_only_pass_requests_on) {
    cumr_resource *mr = policy_open(WATCHER(CACHE) LEVELS("mr") "return mr");
    void *ptr = allocate(mr, 10);
    policy_close();
    take_notes();
    assert_ok(cumr_deallocate(mr, ptr));
    for (size_t i = 0; i < LONGEST_BACKLOG; i++) assert_ok(pair(mr, 10));
    assert_fails(pair(mr, ABSURD_SIZE), CUMR_ERROR_OUT_OF_MEMORY, "");
    cumr_poll();
    assert_notes("");
}

TEST(on_events_may_close_its_policy_and_still_reads_the_rest) {
    cumr_resource *mr = open_tight("local mr = cumr.Watcher:new(" CACHE ")\n"
                                   "function mr:on_events(events)\n"
                                   "  for action in events do env.host.close() note(action) end\n"
                                   "end\n"
                                   "return mr");
    assert_ok(pair(mr, 1));
    cumr_poll();
    assert_notes("allocate; free");
    assert_ok(pair(mr, 1));
}

static void *inherited;

static void use_what_was_inherited(void) {
    void *ptr;
    EXPECT(cumr_allocate(current, 1, NULL, &ptr) != CUMR_OK);
    EXPECT_OK(cumr_deallocate(current, inherited));
    cumr_poll();
    policy_close();
    EXPECT(!*take_notes());
}

TEST(a_forked_child_hears_nothing_and_its_parent_everything) {
    current = policy_open(WATCHER(CACHE) LEVELS("mr") "return mr");
    inherited = allocate(current, 10);
    cumr_poll();
    take_notes();
    assert_ok(pair(current, 1));
    run_in_forked_child(use_what_was_inherited);
    cumr_poll();
    assert_notes("allocate 1; free 1");
    assert_ok(cumr_deallocate(current, inherited));
}

#define SPIN "while true do end"
#define HOARD "local hoard = {} while true do hoard[#hoard + 1] = ('x'):rep(1 << 16) end"

static const char *cause_of(const char *runaway) {
    return strcmp(runaway, SPIN) == 0 ? PAST_BUDGET : "max_heap_bytes";
}

TEST(an_on_events_that_is_endless_at_every_event_is_soon_given_up) {
    cumr_resource *mr = open_tight("local mr = cumr.Watcher:new(" CACHE ")\n"
                                   "function mr:on_events(events)\n"
                                   "  for _ in events do " SPIN " end\n"
                                   "end\n"
                                   "return mr");
    for (int i = 0; i < 100; i++) assert_ok(pair(mr, 1));
    cumr_poll();
    assert_int_equal(report_count(), 3);
    assert_reported(PAST_BUDGET);
}

TEST(a_runaway_on_events_costs_only_its_event) {
    char body[KIB];
    snprintf(body, sizeof body,
             "local mr = cumr.Watcher:new(" CACHE ")\n"
             "function mr:on_events(events)\n"
             "  for action, size in events do\n"
             "    if size == 13 then %s end\n"
             "    note(action, size)\n"
             "  end\n"
             "end\n"
             "return mr",
             (const char *)*state);
    cumr_resource *mr = open_tight(body);
    assert_ok(pair(mr, 13));
    assert_ok(pair(mr, 1));
    cumr_poll();
    assert_int_equal(report_count(), 2);
    assert_reported(cause_of(*state));
    assert_notes("allocate 1; free 1");
}

TEST(a_runaway_on_level_fails_no_request) {
    char body[KIB];
    snprintf(body, sizeof body,
             LEVELS(CACHE) "function mr:on_level(_, is_above)\n"
                           "  if is_above then %s end\n"
                           "  note('fell')\n"
                           "end\n"
                           "return mr",
             (const char *)*state);
    assert_ok(pair(open_tight(body), 10));
    assert_reported(cause_of(*state));
    assert_notes("fell");
}

TEST(a_runaway_route_fails_its_request_and_is_asked_again) {
    char body[KIB];
    snprintf(body, sizeof body,
             "local mr = cumr.Router:new(" CACHE ")\n"
             "function mr:route() if not has_run then has_run = true %s end end\n"
             "return mr",
             (const char *)*state);
    cumr_resource *mr = open_tight(body);
    assert_fails(pair(mr, 1), CUMR_ERROR_SCRIPT, cause_of(*state));
    assert_ok(pair(mr, 1));
}

TEST(each_call_for_a_backlog_has_a_budget_of_its_own) {
    cumr_resource *mr =
        open_tight(COUNTING "local door = cumr.Adaptor:new(mr)\n"
                            "function mr:on_events(events)\n"
                            "  for _ in events do count = count + 1 for _ = 1, 50 do end end\n"
                            "  if count == 8002 then note('all') end\n"
                            "end\n"
                            "function door:allocate(size, stream)\n"
                            "  for _ = 1, 4000 do mr:allocate(1):close() end\n"
                            "  return cumr.Adaptor.allocate(self, size, stream)\n"
                            "end\n"
                            "return door");
    assert_ok(pair(mr, 1));
    cumr_poll();
    assert_notes("all");
}

TEST(events_outlast_an_override_that_ran_past_its_budget) {
    cumr_resource *mr = open_tight(WATCHER(CACHE) "local door = cumr.Adaptor:new(mr)\n"
                                                  "function door:allocate()\n"
                                                  "  mr:allocate(1):close() " SPIN "\n"
                                                  "end\n"
                                                  "return door");
    assert_fails(pair(mr, 1), CUMR_ERROR_SCRIPT, PAST_BUDGET);
    assert_notes("allocate 1; free 1");
}

TEST(what_a_host_function_does_inside_on_events_arrives_after_that_call) {
    char body[KIB];
    snprintf(body, sizeof body,
             "local mr = cumr.Watcher:new(" CACHE ")\n"
             "function mr:on_events(events)\n"
             "  for action, size in events do\n"
             "    if action == 'allocate' and size == 1 then env.host.%s(2) end\n"
             "    note(action, size)\n"
             "  end\n"
             "end\n"
             "return mr",
             (const char *)*state);
    assert_ok(pair(open_tight(body), 1));
    cumr_poll();
    assert_notes("allocate 1; free 1; allocate 2; free 2");
}

TEST(what_a_host_function_crosses_inside_on_level_arrives_after_that_call) {
    char body[KIB];
    snprintf(body, sizeof body,
             LEVELS(CACHE) "mr:set_level('b', { live = 20 })\n"
                           "function mr:on_level(name, is_above)\n"
                           "  if name == 'a' and is_above then env.host.%s(10) end\n"
                           "  note(name, is_above)\n"
                           "end\n"
                           "return mr",
             (const char *)*state);
    void *ptr = allocate(open_tight(body), 10);
    assert_notes("a true; b true; b false");
    assert_ok(cumr_deallocate(current, ptr));
}

TEST(a_level_is_told_before_the_call_that_crossed_it_returns) {
    cumr_resource *mr = policy_open(LEVELS(CACHE) "return mr");
    void *most = allocate(mr, 9), *last = allocate(mr, 1);
    assert_notes("a true 10");
    assert_ok(deallocate_elsewhere(mr, most));
    assert_notes("a false 1");
    assert_ok(cumr_deallocate(mr, last));
    assert_notes("");
}

TEST(a_hosts_trim_is_noticed_at_the_next_poll) {
    cumr_resource *mr = policy_open(LEVELS(CACHE) "mr:set_level('a', { reserved = 1 }) return mr");
    assert_ok(pair(mr, 1));
    assert_contains(take_notes(), "a true");
    assert_ok(cumr_device_sync(0));
    assert_ok(cumr_resource_trim(mr, 0));
    cumr_poll();
    assert_notes("a false 0");
}

static atomic_int wakes;

static void wake(void *user, size_t pending_bytes) {
    (void)user, (void)pending_bytes;
    wakes++;
}

static lua_State *open_with_wake(void) {
    lua_State *L = host_open();
    wakes = 0;
    cumr_lua_set_hooks(L, &(cumr_lua_hooks){.struct_size = sizeof(cumr_lua_hooks), .wake = wake});
    return L;
}

static cumr_status fill_a_chunk(void *mr) {
    for (size_t i = 0; i <= CHUNK / 2; i++) CUMR_TRY(pair(mr, 1));
    return CUMR_OK;
}

TEST(without_lock_hooks_other_threads_only_wake_the_state) {
    lua_State *L = open_with_wake();
    cumr_resource *mr = host_resource(L, COUNTING "return mr");
    assert_ok(on_fresh_thread(fill_a_chunk, mr));
    assert_int_equal(wakes, 1);
    assert_ok(on_fresh_thread(poll_now, NULL));
    assert_runs(L, "assert(count == 0)");
    cumr_lua_poll(L);
    assert_runs(L, "assert(count == 514)");
    assert_ok(pair(mr, 1));
    cumr_poll();
    assert_runs(L, "assert(count == 516)");
}

TEST(without_lock_hooks_a_level_waits_for_the_states_thread) {
    lua_State *L = open_with_wake();
    cumr_resource *mr = host_resource(L, LEVELS(CACHE) "return mr");
    assert_ok(allocate_elsewhere(mr, 10));
    assert_int_equal(wakes, 2);
    assert_notes("");
    cumr_lua_poll(L);
    assert_notes("a true 10; a false 0");
}

static size_t pairs_made;

static cumr_status pair_until_refused(void *mr) {
    void *early;
    cumr_status status = CUMR_OK;
    CUMR_TRY(cumr_allocate(mr, 1, NULL, &early));
    for (pairs_made = 0; status == CUMR_OK && pairs_made < LONGEST_BACKLOG; pairs_made++)
        status = pair(mr, 1);
    return CUMR_CLEAN_UP(status, cumr_deallocate(mr, early));
}

TEST(a_state_that_is_never_polled_gets_an_allocation_refused_and_loses_nothing) {
    char check[64];
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, COUNTING "return mr");
    assert_fails(on_fresh_thread(pair_until_refused, mr), CUMR_ERROR_REFUSED, "poll its Lua state");
    assert_in_range(2 * pairs_made, LONGEST_BACKLOG, LONGEST_BACKLOG + CHUNK + 2);
    cumr_lua_poll(L);
    snprintf(check, sizeof check, "assert(count == %zu, count)", 2 * pairs_made);
    assert_runs(L, check);
    assert_ok(on_fresh_thread(fill_a_chunk, mr));
}

static pthread_mutex_t host_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void lock(void *mutex) {
    pthread_mutex_lock(mutex);
}

static void unlock(void *mutex) {
    pthread_mutex_unlock(mutex);
}

TEST(with_lock_hooks_any_thread_calls_the_script) {
    lua_State *L = host_open();
    cumr_lua_set_hooks(L,
                       &(cumr_lua_hooks){sizeof(cumr_lua_hooks), lock, unlock, NULL, &host_lock});
    cumr_resource *watcher = host_resource(L, COUNTING "return mr");
    cumr_resource *levels = host_resource(L, LEVELS(CACHE) "return mr");
    assert_ok(on_fresh_thread(fill_a_chunk, watcher));
    assert_runs(L, "assert(count >= 512)");
    assert_ok(allocate_elsewhere(levels, 10));
    assert_notes("a true 10; a false 0");
}

TEST(lua_close_delivers_the_events_of_a_watcher_that_c_holds) {
    cumr_resource *mr = host_resource(host_open(), "local " WATCHER(CACHE) "return mr");
    void *ptr = allocate(mr, 1);
    assert_ok(deallocate_elsewhere(mr, allocate(mr, 2)));
    host_close();
    assert_notes("allocate 1; allocate 2; free 2");
    assert_ok(cumr_deallocate(mr, ptr));
    assert_notes("");
}

TEST(a_watcher_that_only_c_holds_delivers_when_c_lets_go) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, "local " WATCHER("Probe:new(0)") "return mr");
    assert_runs(L, "cumr.collect()");
    assert_ok(pair(mr, 1));
    release_resources();
    assert_runs(L, "cumr.collect()");
    assert_notes("allocate 1; free 1");
    assert_int_equal(probe.ends, 1);
}

#define EACH_RUNAWAY(test) SCRIPTED_WITH(test, "a loop", SPIN), SCRIPTED_WITH(test, "memory", HOARD)
#define EACH_HOST_FUNCTION(test)                                                                   \
    SCRIPTED_WITH(test, "locked", "pair"), SCRIPTED_WITH(test, "unlocked", "pair_elsewhere")

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_WITH(a_poll_on_any_thread_delivers_the_events_of_all, "cache", CACHE),
        SCRIPTED_WITH(a_poll_on_any_thread_delivers_the_events_of_all, "pool", "Base:new(0)"),
        SCRIPTED_WITH(a_poll_on_any_thread_delivers_the_events_of_all, "Router",
                      "cumr.Router:new(" CACHE ")"),
        SCRIPTED(an_event_has_the_address_the_tag_and_the_stream),
        SCRIPTED(a_bad_release_makes_no_event_and_crosses_no_level),
        SCRIPTED(a_poll_reaches_every_state),
        SCRIPTED(an_on_events_that_is_endless_at_every_event_is_soon_given_up),
        SCRIPTED(a_failure_beneath_arrives_with_all_before_it_and_keeps_its_message),
        SCRIPTED_WITH(a_failure_above_delivers_what_came_before_it, "Quota",
                      "above = cumr.Quota:new(mr, { limit = 10 })"),
        SCRIPTED_WITH(a_failure_above_delivers_what_came_before_it, "Faults",
                      "above = cumr.Faults:new(mr, { nth = 2 })"),
        SCRIPTED_WITH(
            a_failure_above_delivers_what_came_before_it, "Router",
            "above = cumr.Router:new(mr)\n"
            "function above:route(it) return nil, it:is_at_least(11) and 'no' or nil end"),
        SCRIPTED_WITH(
            a_failure_above_delivers_what_came_before_it, "override",
            "above = cumr.Adaptor:new(mr)\n"
            "function above:allocate(size) return mr:allocate(assert(size < 11 and size)) end"),
        SCRIPTED(events_arrive_before_any_on_exhausted),
        SCRIPTED(a_replaced_watcher_hears_all_before_the_reload_and_then_its_own_releases),
        SCRIPTED(a_kept_watcher_tells_the_new_script_of_old_blocks),
        SCRIPTED(replaced_levels_count_only_their_own_blocks),
        SCRIPTED(kept_levels_stay_on_their_side_through_a_reload),
        SCRIPTED(a_replaced_watcher_ends_with_its_last_block),
        SCRIPTED(the_close_delivers_while_the_scripts_files_are_open),
        SCRIPTED(after_the_close_both_only_pass_requests_on),
        SCRIPTED(on_events_may_close_its_policy_and_still_reads_the_rest),
        SCRIPTED(a_forked_child_hears_nothing_and_its_parent_everything),
        EACH_RUNAWAY(a_runaway_on_events_costs_only_its_event),
        EACH_RUNAWAY(a_runaway_on_level_fails_no_request),
        EACH_RUNAWAY(a_runaway_route_fails_its_request_and_is_asked_again),
        SCRIPTED(each_call_for_a_backlog_has_a_budget_of_its_own),
        SCRIPTED(events_outlast_an_override_that_ran_past_its_budget),
        EACH_HOST_FUNCTION(what_a_host_function_does_inside_on_events_arrives_after_that_call),
        EACH_HOST_FUNCTION(what_a_host_function_crosses_inside_on_level_arrives_after_that_call),
        SCRIPTED(a_level_is_told_before_the_call_that_crossed_it_returns),
        SCRIPTED(a_hosts_trim_is_noticed_at_the_next_poll),
        SCRIPTED(without_lock_hooks_other_threads_only_wake_the_state),
        SCRIPTED(without_lock_hooks_a_level_waits_for_the_states_thread),
        SCRIPTED(a_state_that_is_never_polled_gets_an_allocation_refused_and_loses_nothing),
        SCRIPTED(with_lock_hooks_any_thread_calls_the_script),
        SCRIPTED(lua_close_delivers_the_events_of_a_watcher_that_c_holds),
        SCRIPTED(a_watcher_that_only_c_holds_delivers_when_c_lets_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Watcher and Levels under threads that free each other's pointers. */
#include "c/process.h"
#include "c/script.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>

enum { FEW = 4, CROWD = 300, SLOTS = 64, LARGEST = 997, USUAL_BACKLOG = 4096, CHUNK = 512 };

#define CACHE "cumr.CachingMemoryResource:new(0)"
#define KEPT(class)                                                                                \
    "cumr.keep(env, 'mr', cumr." class ", cumr.keep(env, 'cache', cumr.CachingMemoryResource, 0))"

/* It raises, and so fails the test with a report, for an event out of turn. Each thread has a tag
 * of its own, and its sizes count up. */
static const char judging_watcher[] =
    "local mr, slowness = %s, %d\n"
    "local out, last = cumr.keep(env, 'out', {}), cumr.keep(env, 'last', {})\n"
    "function mr:on_events(events)\n"
    "  local count = 0\n"
    "  for action, size, ptr, tag in events do\n"
    "    if action == 'allocate' then\n"
    "      assert(not out[ptr], 'allocated twice')\n"
    "      assert(size == (last[tag] or 0) %% 997 + 1, 'out of its thread\\'s order')\n"
    "      out[ptr], last[tag] = size, size\n"
    "    else\n"
    "      assert(action == 'free' and out[ptr] == size, 'freed before its allocation')\n"
    "      out[ptr] = nil\n"
    "    end\n"
    "    count = count + 1\n"
    "    for _ = 1, slowness do end\n"
    "  end\n"
    "  env.host.%s(count)\n"
    "end\n"
    "return mr";

/* The counters are relaxed, so that they order nothing and hide no race. */
static struct {
    cumr_resource *mr;
    pthread_t threads[CROWD];
    size_t count, rounds;
    pthread_barrier_t barrier;
    _Atomic(void *) slots[SLOTS];
    atomic_size_t made, heard, longest_backlog, finished;
} crew;

static size_t add(atomic_size_t *counter, size_t count) {
    return atomic_fetch_add_explicit(counter, count, memory_order_relaxed) + count;
}

static cumr_status hear(void *user, const cumr_value *arguments, size_t count, cumr_value *result) {
    (void)count, (void)result;
    size_t heard = add(&crew.heard, (size_t)arguments[0].as.integer), made = add(&crew.made, 0);
    if (made > heard + crew.longest_backlog) crew.longest_backlog = made - heard;
    if (user) sched_yield();
    return CUMR_OK;
}

static const cumr_host_function functions[] = {
    {"hear", hear, NULL, 0}, {"hear_unlocked", hear, &crew, CUMR_HOST_FUNCTION_UNLOCKED}};

static void trade_for(void *ptr, size_t slot) {
    void *other = atomic_exchange(&crew.slots[slot], ptr);
    EXPECT_OK(cumr_deallocate(crew.mr, other));
    add(&crew.made, (size_t)(ptr != NULL) + (other != NULL));
}

/* The barriers make all threads live at once, so that a crowd runs out of slots of its own. */
static void *trade(void *number) {
    char tag[32];
    uint32_t seed = 0x9E3779B9U * (uint32_t)((size_t)number + 1);
    snprintf(tag, sizeof tag, "%s/%zu", (size_t)number % 2 ? "odd" : "even", (size_t)number);
    EXPECT_OK(cumr_tag_set(tag));
    for (size_t round = 0; round < crew.rounds; round++) {
        void *ptr;
        EXPECT_OK(cumr_allocate(crew.mr, round % LARGEST + 1, NULL, &ptr));
        trade_for(ptr, next_random(&seed) % SLOTS);
        if (round == 0) pthread_barrier_wait(&crew.barrier);
        if (next_random(&seed) % 64 == 0) sched_yield();
    }
    pthread_barrier_wait(&crew.barrier);
    add(&crew.finished, 1);
    return NULL;
}

static void start(cumr_resource *mr, void *(*work)(void *), size_t count, size_t rounds) {
    crew.mr = mr;
    crew.count = count;
    crew.rounds = rounds;
    crew.made = crew.heard = crew.longest_backlog = crew.finished = 0;
    EXPECT(pthread_barrier_init(&crew.barrier, NULL, (unsigned)count) == 0);
    for (size_t i = 0; i < count; i++)
        EXPECT(pthread_create(&crew.threads[i], NULL, work, (void *)i) == 0);
}

static bool is_at_work(void) {
    sched_yield();
    return add(&crew.finished, 0) < crew.count;
}

static void join(void) {
    for (size_t i = 0; i < crew.count; i++) EXPECT(pthread_join(crew.threads[i], NULL) == 0);
    pthread_barrier_destroy(&crew.barrier);
}

static void empty_the_slots(void) {
    for (size_t slot = 0; slot < SLOTS; slot++) trade_for(NULL, slot);
}

static const char *judge(const char *making, int slowness, const char *host_function) {
    static char body[2 * KIB];
    snprintf(body, sizeof body, judging_watcher, making, slowness, host_function);
    return body;
}

static cumr_resource *open_policy(const char *body) {
    return policy_open_with(body, functions, COUNT_OF(functions));
}

static void assert_all_was_heard(void) {
    join();
    empty_the_slots();
    cumr_poll();
    assert_int_equal(report_count(), 0);
    assert_int_equal(crew.heard, 2 * crew.count * crew.rounds);
}

TEST(each_event_arrives_once_and_in_the_order_of_its_address_and_its_thread) {
    start(open_policy(judge(*state, 0, "hear")), trade, FEW, 10000);
    assert_all_was_heard();
}

TEST(so_it_does_while_another_thread_polls) {
    start(open_policy(judge(KEPT("Watcher"), 0, *state)), trade, FEW, 10000);
    while (is_at_work()) cumr_poll();
    assert_all_was_heard();
}

TEST(so_it_does_through_reloads_that_keep_the_watcher) {
    const char *body = judge(KEPT("Watcher"), 0, "hear");
    start(open_policy(body), trade, FEW, 10000);
    do EXPECT_OK(cumr_policy_reload(policy, script(body)));
    while (is_at_work());
    assert_all_was_heard();
}

TEST(so_it_does_with_more_threads_than_there_are_buffers) {
    start(open_policy(judge(KEPT("Watcher"), 0, "hear")), trade, CROWD, 100);
    assert_all_was_heard();
}

TEST(replaced_watchers_lose_no_event_between_them) {
    static const char body[] = "local mr = cumr.Watcher:new(cumr.keep(env, 'cache', "
                               "cumr.CachingMemoryResource, 0))\n"
                               "function mr:on_events(events)\n"
                               "  for _ in events do env.host.hear(1) end\n"
                               "end\n"
                               "return mr";
    start(open_policy(body), trade, FEW, 5000);
    do EXPECT_OK(cumr_policy_reload(policy, script(body)));
    while (is_at_work());
    assert_all_was_heard();
}

static pthread_key_t key;

static void allocate_in_turn(size_t first, size_t count) {
    EXPECT_OK(cumr_tag_set("leaving"));
    for (size_t size = first; size < first + count; size++) {
        void *ptr;
        EXPECT_OK(cumr_allocate(crew.mr, size, NULL, &ptr));
        trade_for(ptr, size);
    }
}

/* Setting the key again brings a second round, which follows the first of cumr's own destructor. */
static void allocate_as_the_thread_ends(void *round) {
    if (round == &key) EXPECT(pthread_setspecific(key, &crew) == 0);
    else allocate_in_turn(crew.rounds / 2 + 1, crew.rounds / 2);
}

static void *leave_half_to_the_destructor(void *unused) {
    allocate_in_turn(1, crew.rounds / 2);
    EXPECT(pthread_setspecific(key, &key) == 0);
    return unused;
}

TEST(a_threads_events_stay_in_order_into_its_destructors) {
    EXPECT(pthread_key_create(&key, allocate_as_the_thread_ends) == 0);
    start(open_policy(judge(KEPT("Watcher"), 0, "hear")), leave_half_to_the_destructor, 1, 8);
    assert_all_was_heard();
    pthread_key_delete(key);
}

TEST(a_slow_script_holds_the_threads_back) {
    start(open_policy(judge(KEPT("Watcher"), 1000, "hear")), trade, FEW, 10000);
    assert_all_was_heard();
    assert_in_range(crew.longest_backlog, 0, FEW * (USUAL_BACKLOG + CHUNK + 2));
}

TEST(a_close_amid_the_threads_delivers_all_that_came_before_it) {
    start(open_policy(judge(KEPT("Watcher"), 0, "hear")), trade, FEW, 10000);
    while (add(&crew.made, 0) < 10000) sched_yield();
    size_t before = crew.made;
    policy_close();
    size_t heard = crew.heard;
    join();
    empty_the_slots();
    cumr_poll();
    assert_true(heard >= before);
    assert_int_equal(crew.heard, heard);
}

static pthread_mutex_t host_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void lock(void *mutex) {
    pthread_mutex_lock(mutex);
}

static void unlock(void *mutex) {
    pthread_mutex_unlock(mutex);
}

static int hear_in_own_state(lua_State *L) {
    add(&crew.heard, (size_t)lua_tointeger(L, 1));
    return 0;
}

TEST(a_hosts_own_state_hears_every_event) {
    lua_State *L = host_open();
    cumr_lua_hooks hooks = {sizeof hooks, lock, unlock, NULL, &host_lock};
    if (*state) cumr_lua_set_hooks(L, &hooks);
    lua_register(L, "hear", hear_in_own_state);
    assert_runs(L, "env = { host = { hear = hear }, device = cumr.device(0) }\n"
                   "cumr.keep = function(_, _, value) return value end");
    start(host_resource(L, judge("cumr.Watcher:new(" CACHE ")", 0, "hear")), trade, FEW, 10000);
    while (is_at_work()) {
        lock(&host_lock);
        cumr_lua_poll(L);
        unlock(&host_lock);
    }
    assert_all_was_heard();
}

/* The slots hold about 32,000 bytes on average, and more or less as the sizes count up. */
static const char judging_levels[] = "local mr, sides = " KEPT(
    "Levels") ", cumr.keep(env, 'sides', {})\n"
              "local levels = { any = { live = 1 }, low = { live = 2000 }, half = { live = 32000 "
              "},\n"
              "  odd = { live = 1500, tag = 'odd' }, one = { live = 500, tag = 'even/0' },\n"
              "  pages = { reserved = 1 }, never = { live = 400000 } }\n"
              "function mr:on_level(name, is_above, bytes)\n"
              "  assert(is_above ~= (sides[name] or false), 'twice to the same side')\n"
              "  assert(is_above == (bytes >= (levels[name].live or 1)), 'the bytes are on the "
              "other side')\n"
              "  sides[name] = is_above\n"
              "  env.host.hear_unlocked(1)\n"
              "end\n"
              "for name, level in pairs(levels) do mr:set_level(name, level) end\n"
              "function mr:trim()\n"
              "  for _, name in ipairs { 'any', 'low', 'half', 'odd', 'one', 'pages', 'never' } "
              "do\n"
              "    if sides[name] then note(name) end\n"
              "  end\n"
              "end\n"
              "return mr";

static void assert_ends_on_the_right_sides(void) {
    join();
    empty_the_slots();
    void *ptr = allocate(crew.mr, 2000);
    assert_ok(cumr_resource_trim(crew.mr, CUMR_NO_LIMIT));
    assert_ok(cumr_deallocate(crew.mr, ptr));
    assert_int_equal(report_count(), 0);
    assert_notes("any; low; pages");
    assert_true(crew.heard > 8);
}

TEST(rises_and_falls_alternate_and_end_on_the_right_side) {
    size_t threads = (size_t)*state;
    start(open_policy(judging_levels), trade, threads, 30000 / threads);
    assert_ends_on_the_right_sides();
}

/* A reload is turned down while a callback waits in an unlocked host function. */
TEST(so_they_do_while_reloads_set_the_levels_again) {
    start(open_policy(judging_levels), trade, FEW, 10000);
    while (is_at_work()) {
        cumr_status status = cumr_policy_reload(policy, script(judging_levels));
        EXPECT(status == CUMR_OK || status == CUMR_ERROR_NOT_SUPPORTED);
    }
    assert_ends_on_the_right_sides();
}

enum { BLOCKS = 200, BLOCK_SIZE = 100 };

static void *fill_and_free_the_neighbours(void *number) {
    static void *blocks[FEW][BLOCKS];
    size_t own = (size_t)number;
    for (size_t round = 0; round < crew.rounds; round++) {
        for (size_t i = 0; i < BLOCKS; i++)
            EXPECT_OK(cumr_allocate(crew.mr, BLOCK_SIZE, NULL, &blocks[own][i]));
        pthread_barrier_wait(&crew.barrier);
        EXPECT(add(&crew.heard, 0) == 4 * round + 2);
        pthread_barrier_wait(&crew.barrier);
        for (size_t i = 0; i < BLOCKS; i++)
            EXPECT_OK(cumr_deallocate(crew.mr, blocks[(own + 1) % FEW][i]));
        pthread_barrier_wait(&crew.barrier);
    }
    return NULL;
}

TEST(live_bytes_are_exact_when_threads_reach_a_level_together) {
    start(open_policy("local mr = cumr.Levels:new(" CACHE ")\n"
                      "local sums = { half = { [true] = 40000, [false] = 39900 },\n"
                      "               all = { [true] = 80000, [false] = 79900 } }\n"
                      "function mr:on_level(name, is_above, bytes)\n"
                      "  env.host.hear(1)\n"
                      "  assert(bytes == sums[name][is_above], bytes)\n"
                      "end\n"
                      "mr:set_level('half', { live = 40000 })\n"
                      "mr:set_level('all', { live = 80000 })\n"
                      "mr:set_level('more', { live = 80001 })\n"
                      "return mr"),
          fill_and_free_the_neighbours, FEW, 40);
    join();
    assert_int_equal(crew.heard, 4 * crew.rounds);
}

#define OVER_ROUTES                                                                                \
    "cumr.Watcher:new((function()\n"                                                               \
    "  local router, other = cumr.Router:new(" CACHE "), Base:new(0)\n"                            \
    "  function router:route(request) return request:is_at_least(900) and other end\n"             \
    "  local levels = cumr.Levels:new(router)\n"                                                   \
    "  levels:set_level('half', { live = 32000 })\n"                                               \
    "  function levels:on_level() router:forget() end\n"                                           \
    "  return levels\n"                                                                            \
    "end)())"
#define OVER_OVERRIDE                                                                              \
    "cumr.Watcher:new((function()\n"                                                               \
    "  local mr = " CACHE "\n"                                                                     \
    "  function mr:deallocate(...) return cumr.CachingMemoryResource.deallocate(self, ...) end\n"  \
    "  return mr\n"                                                                                \
    "end)())"

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_WITH(each_event_arrives_once_and_in_the_order_of_its_address_and_its_thread,
                      "cache", KEPT("Watcher")),
        SCRIPTED_WITH(each_event_arrives_once_and_in_the_order_of_its_address_and_its_thread,
                      "Levels and a Router", OVER_ROUTES),
        SCRIPTED_WITH(each_event_arrives_once_and_in_the_order_of_its_address_and_its_thread,
                      "override", OVER_OVERRIDE),
        SCRIPTED_WITH(so_it_does_while_another_thread_polls, "locked", "hear"),
        SCRIPTED_WITH(so_it_does_while_another_thread_polls, "unlocked", "hear_unlocked"),
        SCRIPTED(so_it_does_through_reloads_that_keep_the_watcher),
        SCRIPTED(so_it_does_with_more_threads_than_there_are_buffers),
        SCRIPTED(replaced_watchers_lose_no_event_between_them),
        SCRIPTED(a_threads_events_stay_in_order_into_its_destructors),
        SCRIPTED(a_slow_script_holds_the_threads_back),
        SCRIPTED(a_close_amid_the_threads_delivers_all_that_came_before_it),
        SCRIPTED_WITH(a_hosts_own_state_hears_every_event, "no lock hooks", NULL),
        SCRIPTED_WITH(a_hosts_own_state_hears_every_event, "lock hooks", &host_lock),
        SCRIPTED_WITH(rises_and_falls_alternate_and_end_on_the_right_side, "few threads", FEW),
        SCRIPTED_WITH(rises_and_falls_alternate_and_end_on_the_right_side, "a crowd", CROWD),
        SCRIPTED(so_they_do_while_reloads_set_the_levels_again),
        SCRIPTED(live_bytes_are_exact_when_threads_reach_a_level_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Threads allocate through a Router and free each other's pointers, while its script changes the
 * routes, makes and drops targets, and is reloaded. */
#include "c/routers.h"

#include <pthread.h>
#include <sched.h>

enum { THREADS = 4, SLOTS = 32, TAGS = 6, ROUNDS = 60, CALLS_BETWEEN = 150, CALLS_AHEAD = 300 };

/* The last is refused. */
static const char *const tags[TAGS] = {NULL, "a", "b", "c", "d", "guest"};

typedef struct {
    pthread_t thread;
    cumr_stream *stream;
    uint32_t seed;
    size_t bytes[TAGS];
    cumr_saved_error outcome;
} member;

static cumr_resource *mr;
static member members[THREADS];
static size_t running;
static _Atomic(void *) slots[SLOTS];
static atomic_size_t calls, allowed_calls; /* relaxed, so that they hide no race */
static atomic_bool must_stop, may_be_closed;

static size_t peek(atomic_size_t *count) {
    return atomic_load_explicit(count, memory_order_relaxed);
}

static cumr_status trade(member *self) {
    CUstream stream = cumr_stream_handle(self->stream);
    size_t tag = next_random(&self->seed) % TAGS, choice = next_random(&self->seed) % 32;
    size_t size = 1 + next_random(&self->seed) % (4 * KIB) + (choice == 0 ? 2 * MIB : 0);
    void *ptr = NULL;
    cumr_buffer *buffer = NULL;
    CUMR_TRY(cumr_tag_set(tags[tag]));
    cumr_status status = choice == 1 ? cumr_buffer_allocate(mr, size, stream, &buffer)
                                     : cumr_allocate(mr, size, stream, &ptr);
    if (status == CUMR_OK) self->bytes[tag] += size;
    else if (status != (tag == TAGS - 1 ? CUMR_ERROR_REFUSED : CUMR_OK) &&
             !(status == CUMR_ERROR_STATE_CLOSED && may_be_closed))
        return status;
    CUMR_TRY(cumr_buffer_release(buffer));
    ptr = atomic_exchange(&slots[next_random(&self->seed) % SLOTS], ptr);
    if (choice < 6) CUMR_TRY(cumr_record_stream(mr, ptr, stream));
    return choice % 2 ? cumr_deallocate(mr, ptr) : cumr_deallocate_on(mr, ptr, stream);
}

static void *work(void *argument) {
    member *self = argument;
    cumr_status status = CUMR_OK;
    while (status == CUMR_OK && !must_stop) {
        if (peek(&calls) > peek(&allowed_calls)) {
            sched_yield();
            continue;
        }
        status = trade(self);
        if (atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed) % 8 == 0) sched_yield();
    }
    cumr_error_save(&self->outcome, status);
    must_stop = true;
    return NULL;
}

static void start(const char *text) {
    mr = routed_open(text);
    for (; running < THREADS; running++) {
        member *self = &members[running];
        *self = (member){.seed = 0x9E3779B9U * (uint32_t)(running + 1)};
        assert_ok(cumr_stream_create(0, &self->stream));
        assert_int_equal(pthread_create(&self->thread, NULL, work, self), 0);
    }
}

static void await_calls(void) {
    size_t goal = peek(&calls) + CALLS_BETWEEN;
    atomic_store_explicit(&allowed_calls, goal + CALLS_AHEAD, memory_order_relaxed);
    while (peek(&calls) < goal && !must_stop) sched_yield();
}

static void join(void) {
    must_stop = true;
    while (running) {
        pthread_join(members[--running].thread, NULL);
        cumr_stream_release(members[running].stream);
    }
}

static void stop(void) {
    join();
    for (size_t i = 0; i < SLOTS; i++)
        assert_ok(cumr_deallocate(mr, atomic_exchange(&slots[i], NULL)));
    for (size_t i = 0; i < THREADS; i++) assert_ok(cumr_error_restore(&members[i].outcome));
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

static int setup(void **state) {
    must_stop = may_be_closed = false;
    calls = allowed_calls = 0;
    return script_setup(state);
}

static int teardown(void **state) {
    join();
    for (size_t i = 0; i < SLOTS; i++) cumr_deallocate(mr, atomic_exchange(&slots[i], NULL));
    return routed_teardown(state);
}

static size_t bytes_of(size_t tag) {
    size_t bytes = 0;
    for (size_t i = 0; i < THREADS; i++) bytes += members[i].bytes[tag];
    return bytes;
}

/* Every target stands on the Stats of its tag, which lasts, so that none can be lost with one. The
 * tags a and b share the upstream's cache, c has its own, and d has a pool. */
#define POLICY(router)                                                                             \
    "cache = cache or new_cache()\n"                                                               \
    "counters = counters or { [''] = Stats:new(cache), a = Stats:new(cache),\n"                    \
    "  b = Stats:new(cache), c = Stats:new(new_cache()), d = Stats:new(Base:new(0)) }\n"           \
    "local makers = { Stats, Quota, cumr.Trace, Router, cumr.Adaptor }\n"                          \
    "turn, to, router = turn or 0, {}, " router "\n"                                               \
    "local to = to\n"                                                                              \
    "function router:route(request)\n"                                                             \
    "  local tag = request.tag\n"                                                                  \
    "  asked = asked + 1\n"                                                                        \
    "  if tag == 'guest' then return nil, 'no guests' elseif not tag then return end\n"            \
    "  if request:is_at_least('1MiB') then return counters[tag] end\n"                             \
    "  turn = turn + 1\n"                                                                          \
    "  to[tag] = to[tag] or makers[turn % #makers + 1]:new(counters[tag])\n"                       \
    "  return to[tag]\n"                                                                           \
    "end\n"                                                                                        \
    "return Stats:new(Quota:new(router))"

static const char new_router[] = POLICY("Router:new(counters[''])");
static const char kept_router[] = POLICY("cumr.keep(env, 'router', Router, counters[''])");

static cumr_resource *counters[TAGS - 1];

static void start_counted(const char *text) {
    static const char *const names[] = {"counters['']", "counters.a", "counters.b", "counters.c",
                                        "counters.d"};
    start(text);
    for (size_t i = 0; i < COUNT_OF(names); i++) counters[i] = policy_handle(names[i]);
}

static void stop_and_count(void) {
    stop();
    for (size_t tag = 0; tag < COUNT_OF(counters); tag++) {
        assert_int_equal(figures_of(counters[tag], NULL).total_bytes, bytes_of(tag));
        assert_int_equal(figures_of(counters[tag], NULL).current_bytes, 0);
    }
    assert_int_equal(bytes_of(TAGS - 1), 0);
    assert_charged(mr, NULL, 0);
}

TEST(each_case_is_asked_once_however_many_threads_meet_it) {
    start_counted(new_router);
    for (int i = 0; i < ROUNDS; i++) await_calls();
    stop_and_count();
    assert_asked(2 + 4 * 2);
}

static void change_something(uint32_t *seed) {
    static const char *const changes[] = {
        "router:forget()",
        "to.a, to.c = nil, nil router:forget() collectgarbage()",
        "to.b, to.d = nil, nil router:forget() collectgarbage()",
        "router.deallocate = recording(Router).deallocate",
        "router.deallocate = nil",
        "cache.deallocate = recording(cumr.CachingMemoryResource).deallocate",
        "cache.deallocate = nil",
        "assert(router:usage().live_bytes >= 0) cache:trim(0)"};
    in_policy(changes[next_random(seed) % COUNT_OF(changes)]);
    take_notes();
}

TEST(every_byte_is_counted_by_its_branch_while_routes_targets_and_overrides_change) {
    uint32_t seed = 1;
    start_counted(new_router);
    for (int i = 0; i < 2 * ROUNDS; i++) {
        await_calls();
        change_something(&seed);
    }
    stop_and_count();
    assert_int_equal(figures_of(mr, "c").total_bytes, bytes_of(3));
}

TEST(every_byte_is_counted_by_its_branch_through_reloads_and_the_close) {
    uint32_t seed = 2;
    start_counted(*state);
    for (int i = 0; i < ROUNDS; i++) {
        await_calls();
        if (i % 2) change_something(&seed);
        else assert_ok(cumr_policy_reload(policy, script(*state)));
    }
    await_calls();
    may_be_closed = true;
    policy_close();
    await_calls();
    stop_and_count();
}

TEST(caches_come_and_go_while_the_host_searches_them) {
    start("to = setmetatable({}, { __index = function(to, tag)\n"
          "  to[tag] = Stats:new(new_cache()) return to[tag] end })\n"
          "router = Router:new(Stats:new(new_cache()))\n"
          "function router:route(request)\n"
          "  if request.tag == 'guest' then return nil, 'no guests' end\n"
          "  return request.tag and to[request.tag]\n"
          "end\n"
          "return router");
    for (int i = 0; i < ROUNDS / 2; i++) {
        await_calls();
        in_policy(i % 2 ? "to.a, to.b = nil, nil" : "to.c, to.d = nil, nil");
        in_policy("router:forget() collectgarbage()");
        assert_true(source_usage(mr).live_bytes < 3 * MIB * (SLOTS + 2 * THREADS));
        assert_ok(cumr_resource_trim(mr, 0));
    }
    stop();
    assert_int_equal(figures_of(mr, NULL).current_bytes, 0);
    assert_int_equal(source_usage(mr).live_bytes, 0);
}

TEST(readers_find_their_routes_while_the_table_grows_and_is_cleared) {
    start("router, own = Router:new(new_cache()), Stats:new(new_cache())\n"
          "function router:route(request)\n"
          "  if request.tag == 'guest' then return nil, 'no guests' end\n"
          "  return request.size > 0 and request.tag == 'a' and own\n"
          "end\n"
          "return router");
    for (int i = 0; i < ROUNDS; i++) {
        await_calls();
        if (i % 16 == 15) in_policy("router:forget()");
    }
    stop();
    assert_int_equal(policy_number("own:snapshot().total_bytes"), bytes_of(1));
    assert_int_equal(policy_number("own:snapshot().by_tag.a.total_bytes"), bytes_of(1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE(each_case_is_asked_once_however_many_threads_meet_it),
        FIXTURE(every_byte_is_counted_by_its_branch_while_routes_targets_and_overrides_change),
        FIXTURE_WITH(every_byte_is_counted_by_its_branch_through_reloads_and_the_close,
                     "a new Router", new_router),
        FIXTURE_WITH(every_byte_is_counted_by_its_branch_through_reloads_and_the_close,
                     "a kept Router", kept_router),
        FIXTURE(caches_come_and_go_while_the_host_searches_them),
        FIXTURE(readers_find_their_routes_while_the_table_grows_and_is_cleared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Other threads and a state that the host owns: the queue, and the lock hooks. */
#include "c/script.h"

#include <pthread.h>

#define RECORDING "mr = recording(Probe, 'freed'):new(0) return mr"
#define COUNTING_RELEASES                                                                          \
    "mr, freed = Base:new(0, {}), 0\n"                                                             \
    "function mr:deallocate(ptr, size, stream)\n"                                                  \
    "  freed = freed + size\n"                                                                     \
    "  return Base.deallocate(self, ptr, size, stream)\n"                                          \
    "end\n"
#define COUNTING_BOTH                                                                              \
    COUNTING_RELEASES "function mr:allocate(size, stream)\n"                                       \
                      "  return Base.allocate(self, size, stream)\n"                               \
                      "end\n"

enum { ROUNDS = 50, CALLS_PER_ROUND = 40 };

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Thread_local int lock_depth;

static void lock(void *user) {
    pthread_mutex_lock(user);
    lock_depth++;
}

static void unlock(void *user) {
    lock_depth--;
    pthread_mutex_unlock(user);
}

static const cumr_lua_hooks locking = {sizeof locking, lock, unlock, NULL, &mutex};

static void note_wake(void *user, size_t pending_bytes) {
    *(atomic_size_t *)user = pending_bytes;
}

static void run_locked(lua_State *L, const char *code) {
    lock(&mutex);
    const char *error = error_of(L, code);
    unlock(&mutex);
    assert_string_equal(error, "");
}

static void assert_freed(lua_State *L, size_t bytes) {
    lua_getglobal(L, "freed");
    assert_int_equal(lua_tointeger(L, -1), bytes);
}

static void by_poll_from_c(lua_State *L) {
    cumr_lua_poll(L);
}

static void by_poll_from_lua(lua_State *L) {
    assert_runs(L, "cumr.poll()");
}

static void by_any_module_call(lua_State *L) {
    assert_runs(L, "cumr.device(0)");
}

static void by_the_end_of_the_state(lua_State *L) {
    (void)L;
    host_close();
}

typedef void (*trigger)(lua_State *L);
#define QUEUED_UNTIL(function)                                                                     \
    SCRIPTED_WITH(releases_from_another_thread_wait_and_then_run_in_order, #function,              \
                  &(trigger){function})

TEST(releases_from_another_thread_wait_and_then_run_in_order) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, RECORDING);
    void *ptr = allocate(mr, 20);
    assert_runs(L, "mr = nil");
    assert_ok(deallocate_elsewhere(mr, ptr));
    assert_fails(deallocate_elsewhere(mr, ptr), CUMR_ERROR_INVALID_ARGUMENT, "double free");
    assert_ok(allocate_elsewhere(mr, 300));
    release_resources();
    assert_runs(L, "note('plain Lua')");
    assert_int_equal(cumr_lua_pending_bytes(L), 320);
    assert_int_equal(probe.releases, 0);

    (*(trigger *)*state)(L);
    assert_notes("plain Lua; freed 20; freed 300");
    assert_int_equal(probe.releases, 2);
}

static int free_on_another_thread(lua_State *L) {
    allocate_elsewhere(lua_touserdata(L, 1), 1);
    return 0;
}

/* Each release that runs has another queued, as threads that outpace the script would. */
TEST(threads_that_keep_freeing_cannot_hold_the_host_for_ever) {
    lua_State *L = host_open();
    cumr_resource *mr =
        host_resource(L, "local mr, count = Probe:new(0), 0\n"
                         "function mr:deallocate(...)\n"
                         "  Probe.deallocate(self, ...)\n"
                         "  count = count + 1\n"
                         "  if count < 500 then free_on_another_thread(handle) end\n"
                         "end\n"
                         "return mr");
    lua_register(L, "free_on_another_thread", free_on_another_thread);
    lua_pushlightuserdata(L, mr);
    lua_setglobal(L, "handle");
    assert_ok(allocate_elsewhere(mr, 1));
    cumr_lua_poll(L);
    assert_in_range(probe.releases, 1, 499);
    host_close();
    assert_in_range(probe.releases, 2, 499);
    assert_int_equal(probe.releases, probe.allocations);
}

TEST(wake_is_called_for_a_release_that_is_queued_and_for_no_other) {
    static atomic_size_t waiting;
    lua_State *L = host_open();
    cumr_lua_set_hooks(L, &(cumr_lua_hooks){.struct_size = sizeof(cumr_lua_hooks),
                                            .wake = note_wake,
                                            .user = &waiting});
    cumr_resource *mr = host_resource(L, RECORDING);
    assert_ok(cumr_deallocate(mr, allocate(mr, 1)));
    assert_ok(allocate_elsewhere(host_resource(L, "return Base:new(0)"), 2));
    assert_int_equal(waiting, 0);
    assert_ok(allocate_elsewhere(mr, 3));
    assert_int_equal(waiting, 3);
    assert_ok(allocate_elsewhere(mr, 4));
    assert_int_equal(waiting, 7);
    cumr_lua_poll(L);
    assert_int_equal(cumr_lua_pending_bytes(L), 0);
    assert_notes("freed 1; freed 3; freed 4");
}

TEST(a_queued_release_keeps_its_resource_from_the_collector) {
    lua_State *L = host_open();
    cumr_buffer *buffer = host_buffer(L, "local mr = recording(Probe, 'freed'):new(0)\n"
                                         "mr.witness = witness('resource')\n"
                                         "return mr:allocate(256)");
    assert_runs(L, "cumr.collect()");
    assert_ok(release_elsewhere(buffer));
    lua_gc(L, LUA_GCCOLLECT);
    assert_notes("");
    assert_runs(L, "cumr.collect()");
    assert_notes("freed 256; resource collected");
    assert_int_equal(probe.ends, 1);
}

TEST(a_queued_release_that_raises_is_reported_and_the_rest_still_run) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, "local mr = Probe:new(0)\n"
                                         "function mr:deallocate(_, size) error(size .. '!') end\n"
                                         "return mr");
    assert_ok(allocate_elsewhere(mr, 1));
    assert_ok(allocate_elsewhere(mr, 2));
    cumr_lua_poll(L);
    assert_int_equal(report_count(), 2);
    assert_int_equal(last_report_status(), CUMR_ERROR_SCRIPT);
    assert_reported("2!");
    assert_int_equal(probe.releases, 2);
}

TEST(a_queued_release_follows_the_work_of_a_stream_that_is_destroyed_meanwhile) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, RECORDING);
    CUstream blocker = host_stream_create(), stream = host_stream_create();
    void *ptr = allocate_on(mr, KIB, stream);
    hold(blocker);
    host_stream_wait(stream, blocker);
    assert_ok(deallocate_elsewhere(mr, ptr));
    host_stream_destroy(stream);
    cumr_lua_poll(L);
    assert_notes("freed 1024");
    assert_true(probe.was_busy);
    assert_true(resume());
    host_stream_destroy(blocker);
}

TEST(an_allocation_that_needs_lua_fails_on_another_thread) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, COUNTING_BOTH "return mr");
    assert_fails(allocate_elsewhere(mr, KIB), CUMR_ERROR_NOT_SUPPORTED, "another thread");
    assert_ok(cumr_deallocate(mr, allocate(mr, KIB)));
    assert_freed(L, KIB);
}

static cumr_status call_the_module(void *L) {
    cumr_lua_poll(L);
    return CUMR_OK;
}

TEST(the_state_belongs_to_the_thread_that_last_called_the_module) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, RECORDING);
    assert_ok(on_fresh_thread(call_the_module, L));
    assert_ok(cumr_deallocate(mr, allocate(mr, 1)));
    assert_notes("");
    cumr_lua_poll(L);
    assert_ok(cumr_deallocate(mr, allocate(mr, 2)));
    assert_notes("freed 1; freed 2");
}

TEST(no_queued_release_is_lost_while_the_host_polls) {
    lua_State *L = host_open();
    workers_start(host_resource(L, COUNTING_RELEASES "return mr"));
    for (int round = 0; round < ROUNDS; round++) {
        workers_await(CALLS_PER_ROUND);
        assert_runs(L, "cumr.poll() collectgarbage('step')");
    }
    size_t bytes = workers_stop();
    cumr_lua_poll(L);
    assert_freed(L, bytes);
    assert_int_equal(cumr_lua_pending_bytes(L), 0);
}

TEST(no_release_is_lost_when_the_state_ends_among_threads) {
    for (int round = 0; round < ROUNDS / 5; round++) {
        workers_start(host_resource(host_open(), COUNTING_RELEASES "return mr"));
        workers_await(CALLS_PER_ROUND);
        host_close();
        workers_await(CALLS_PER_ROUND);
        workers_stop();
        assert_live(CUMR_LIVE_ALLOCATIONS, 0);
        release_resources();
    }
}

static int is_locked(lua_State *L) {
    lua_pushboolean(L, lock_depth > 0);
    return 1;
}

static cumr_status allocate_and_count_locks(void *mr) {
    void *ptr;
    CUMR_TRY(cumr_allocate(mr, 256, NULL, &ptr));
    cumr_status status = cumr_deallocate(mr, ptr);
    return lock_depth ? cumr_set_error(CUMR_ERROR_DRIVER, "the lock is still held") : status;
}

TEST(with_lock_hooks_any_thread_runs_overrides_at_once_under_the_lock) {
    lua_State *L = host_open();
    cumr_lua_set_hooks(L, &locking);
    lua_register(L, "is_locked", is_locked);
    cumr_resource *mr =
        host_resource(L, "local mr = Probe:new(0)\n"
                         "function mr:allocate(...)\n"
                         "  note(is_locked())\n"
                         "  return Probe.allocate(self, ...)\n"
                         "end\n"
                         "function mr:deallocate() note(is_locked()) error('x!') end\n"
                         "return mr");
    assert_fails(on_fresh_thread(allocate_and_count_locks, mr), CUMR_ERROR_SCRIPT, "x!");
    assert_fails(allocate_and_count_locks(mr), CUMR_ERROR_SCRIPT, "x!");
    assert_notes("true; true; true; true");
}

TEST(with_lock_hooks_threads_and_the_host_share_the_state) {
    lua_State *L = host_open();
    cumr_lua_set_hooks(L, &locking);
    workers_start(host_resource(L, COUNTING_BOTH "collectgarbage('restart') return mr"));
    for (int round = 0; round < ROUNDS; round++) {
        workers_await(CALLS_PER_ROUND);
        run_locked(L, "mr:allocate(1):close() mr:allocate(2)");
    }
    size_t bytes = workers_stop();
    run_locked(L, "cumr.collect()");
    assert_freed(L, bytes + (size_t)3 * ROUNDS);
}

TEST(with_lock_hooks_the_state_can_end_among_threads) {
    for (int round = 0; round < ROUNDS / 5; round++) {
        lua_State *L = host_open();
        cumr_lua_set_hooks(L, &locking);
        workers_start(host_resource(L, COUNTING_BOTH "return mr"));
        workers_await(CALLS_PER_ROUND);
        lock(&mutex);
        host_close();
        unlock(&mutex);
        workers_await(CALLS_PER_ROUND);
        workers_stop();
        assert_live(CUMR_LIVE_ALLOCATIONS, 0);
        release_resources();
    }
}

static const cumr_lua_hooks *hooks_to_set;

static int set_hooks(lua_State *L) {
    cumr_lua_set_hooks(L, hooks_to_set);
    return 0;
}

static void prepare_with_hooks(lua_State *L, void *user) {
    (void)user;
    cumr_lua_set_hooks(L, &locking);
}

TEST(hooks_that_cannot_work_are_refused) {
    static const cumr_lua_hooks half = {.struct_size = sizeof half, .lock = lock}, unsized = {0};
    lua_State *L = host_open();
    hooks_to_set = &half;
    assert_contains(error_of_call(L, set_hooks, ""), "both lock and unlock");
    hooks_to_set = &unsized;
    assert_contains(error_of_call(L, set_hooks, ""), "struct_size");
    cumr_policy_options options = {.struct_size = sizeof options, .prepare = prepare_with_hooks};
    assert_fails(cumr_policy_load(script(""), &options, &policy), CUMR_ERROR_SCRIPT,
                 "a lock of its own");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        QUEUED_UNTIL(by_poll_from_c),
        QUEUED_UNTIL(by_poll_from_lua),
        QUEUED_UNTIL(by_any_module_call),
        QUEUED_UNTIL(by_the_end_of_the_state),
        SCRIPTED(threads_that_keep_freeing_cannot_hold_the_host_for_ever),
        SCRIPTED(wake_is_called_for_a_release_that_is_queued_and_for_no_other),
        SCRIPTED(a_queued_release_keeps_its_resource_from_the_collector),
        SCRIPTED(a_queued_release_that_raises_is_reported_and_the_rest_still_run),
        SCRIPTED(a_queued_release_follows_the_work_of_a_stream_that_is_destroyed_meanwhile),
        SCRIPTED(an_allocation_that_needs_lua_fails_on_another_thread),
        SCRIPTED(the_state_belongs_to_the_thread_that_last_called_the_module),
        SCRIPTED(no_queued_release_is_lost_while_the_host_polls),
        SCRIPTED(no_release_is_lost_when_the_state_ends_among_threads),
        SCRIPTED(with_lock_hooks_any_thread_runs_overrides_at_once_under_the_lock),
        SCRIPTED(with_lock_hooks_threads_and_the_host_share_the_state),
        SCRIPTED(with_lock_hooks_the_state_can_end_among_threads),
        SCRIPTED(hooks_that_cannot_work_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

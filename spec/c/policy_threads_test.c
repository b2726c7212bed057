/* Many threads in one policy, while it is reloaded and closed. */
#include "c/script.h"

#include <cumr/plugin.h>

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { RELOADS = 24, CLOSES = 8, CALLS_BETWEEN = 100 };

/* The totals are globals, so they run on across reloads. They would lose updates without a lock. */
#define COUNTING(make)                                                                             \
    "allocated, freed = allocated or 0, freed or 0\n"                                              \
    "local mr, mine = cumr.Adaptor:new(Base:new(env.device)), {}\n"                                \
    "function mr:allocate(size, stream)\n"                                                         \
    "  local buffer = assert(" make ")\n"                                                          \
    "  allocated, mine[buffer.ptr] = allocated + size, size\n"                                     \
    "  return buffer\n"                                                                            \
    "end\n"                                                                                        \
    "function mr:deallocate(ptr, size, stream)\n"                                                  \
    "  assert(mine[ptr] == size, 'a block of another script')\n"                                   \
    "  freed, mine[ptr] = freed + size, nil\n"                                                     \
    "  return cumr.Adaptor.deallocate(self, ptr, size, stream)\n"                                  \
    "end\n"                                                                                        \
    "return mr"

static const char *const counting[] = {
    COUNTING("cumr.Adaptor.allocate(self, size, stream)"),
    COUNTING("self:adopt(self.upstream:allocate(size, stream))"),
    COUNTING("env.host.pause() or cumr.Adaptor.allocate(self, size, stream)"),
};

static const char unscripted[] = "return Base:new(env.device)";
static const char routing[] = "local mr, inner = Base:new(env.device), Probe:new(env.device)\n"
                              "function mr:allocate(...) return inner:allocate(...) end\n"
                              "return mr";

static cumr_status give_way(void *user, const cumr_value *arguments, size_t count,
                            cumr_value *result) {
    (void)user, (void)arguments, (void)count, (void)result;
    sched_yield();
    return CUMR_OK;
}

static const cumr_host_function pausing = {"pause", give_way, NULL, CUMR_HOST_FUNCTION_UNLOCKED};

TEST(every_block_passes_both_overrides_of_one_script_across_reloads) {
    uint32_t seed = 1;
    workers_start(policy_open_with(counting[0], &pausing, 1));
    for (int i = 0; i < RELOADS; i++) {
        workers_await(CALLS_BETWEEN);
        const char *next = counting[next_random(&seed) % COUNT_OF(counting)];
        assert_ok(cumr_policy_reload(policy, script(next)));
    }
    char expected[64];
    size_t bytes = workers_stop();
    snprintf(expected, sizeof expected, "%zu %zu", bytes, bytes);
    assert_ok(cumr_policy_reload(policy, script("note(allocated, freed) return env.previous")));
    assert_notes(expected);
}

TEST(threads_go_on_through_reloads_and_the_close) {
    const char *const scripts[] = {counting[0], counting[1], counting[2], unscripted, routing};
    uint32_t seed = 2;
    for (size_t round = 0; round < CLOSES; round++) {
        workers_start(policy_open_with(scripts[round % COUNT_OF(scripts)], &pausing, 1));
        for (size_t i = 0; i < round % 3; i++) {
            workers_await(CALLS_BETWEEN);
            const char *next = scripts[next_random(&seed) % COUNT_OF(scripts)];
            assert_ok(cumr_policy_reload(policy, script(next)));
        }
        workers_await(CALLS_BETWEEN);
        policy_close();
        workers_await(CALLS_BETWEEN);
        assert_true(workers_stop() > 0);
        assert_live(CUMR_LIVE_ALLOCATIONS, 0);
        release_resources();
    }
    assert_true(probe.allocations > 0);
    assert_int_equal(probe.releases, probe.allocations);
}

static sem_t arrived, may_return;

static cumr_status wait_for_the_test(void *user, const cumr_value *arguments, size_t count,
                                     cumr_value *result) {
    (void)user, (void)arguments, (void)count, (void)result;
    sem_post(&arrived);
    sem_wait(&may_return);
    return CUMR_OK;
}

static void *allocate_and_free(void *mr) {
    void *ptr;
    cumr_status status = cumr_allocate(mr, 512, NULL, &ptr);
    return (void *)(uintptr_t)(status == CUMR_OK ? cumr_deallocate(mr, ptr) : status);
}

static void *close_and_signal(void *has_returned) {
    policy_close();
    *(atomic_bool *)has_returned = true;
    return NULL;
}

TEST(a_close_waits_for_an_override_that_is_in_an_unlocked_function) {
    static const cumr_host_function waiting = {"wait", wait_for_the_test, NULL,
                                               CUMR_HOST_FUNCTION_UNLOCKED};
    cumr_resource *mr = policy_open_with("local mr = Base:new(env.device)\n"
                                         "mr.witness = witness('state')\n"
                                         "function mr:allocate(size, stream)\n"
                                         "  env.host.wait()\n"
                                         "  note('resumed')\n"
                                         "  return Base.allocate(self, size, stream)\n"
                                         "end\n"
                                         "return mr",
                                         &waiting, 1);
    pthread_t caller, closer;
    atomic_bool has_closed = false;
    void *status;
    sem_init(&arrived, 0, 0);
    sem_init(&may_return, 0, 0);
    assert_int_equal(pthread_create(&caller, NULL, allocate_and_free, mr), 0);
    sem_wait(&arrived);
    assert_int_equal(pthread_create(&closer, NULL, close_and_signal, &has_closed), 0);
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL); /* room for a wrong close to show */
    bool closed_early = has_closed;
    sem_post(&may_return);
    pthread_join(caller, &status);
    pthread_join(closer, NULL);
    assert_false(closed_early);
    assert_int_equal((uintptr_t)status, CUMR_OK);
    assert_notes("resumed; state collected");
}

static void *ask_for_device_1(void *mr) {
    return (void *)(uintptr_t)cumr_policy_resource(policy, 1, mr);
}

TEST(threads_that_ask_for_a_new_device_share_one_run_of_the_script) {
    skip_unless_simulated();
    configure_simulator(0, 2);
    policy_open("note(env.device.device_id) return Base:new(env.device)");
    pthread_t threads[4];
    cumr_resource *mr[COUNT_OF(threads)];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, ask_for_device_1, &mr[i]), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        assert_int_equal(cumr_resource_device(mr[i]), 1);
        cumr_resource_release(mr[i]);
    }
    assert_notes("0; 1");
}

static void *use_the_plugin_until_it_closes(void *calls) {
    void *ptr = cumr_plugin_alloc(KIB, 0, NULL);
    while (ptr) {
        void *next = cumr_plugin_alloc(KIB, 0, NULL);
        cumr_plugin_free(ptr, KIB, 0, NULL);
        ptr = next;
        atomic_fetch_add_explicit((atomic_int *)calls, 1, memory_order_relaxed);
    }
    return NULL;
}

TEST(threads_race_to_load_the_plugin_and_go_on_until_its_close) {
    setenv("CUMR_POLICY",
           script("assert(not cumr, 'a second run')\n"
                  "cumr = require 'cumr'\n"
                  "Base = cumr.DeviceMemoryResource\n" COUNTING(
                      "cumr.Adaptor.allocate(self, size, stream)")),
           1);
    pthread_t threads[4];
    atomic_int calls = 0;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, use_the_plugin_until_it_closes, &calls),
                         0);
    while (calls < CALLS_BETWEEN && !report_count()) sched_yield();
    size_t early_failures = report_count();
    cumr_plugin_close();
    for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
    assert_int_equal(early_failures, 0);
    assert_int_equal(report_count(), COUNT_OF(threads));
    assert_reported("closed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED(every_block_passes_both_overrides_of_one_script_across_reloads),
        SCRIPTED(threads_go_on_through_reloads_and_the_close),
        SCRIPTED(a_close_waits_for_an_override_that_is_in_an_unlocked_function),
        SCRIPTED(threads_that_ask_for_a_new_device_share_one_run_of_the_script),
        SCRIPTED(threads_race_to_load_the_plugin_and_go_on_until_its_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

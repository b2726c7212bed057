/* Host functions that evict or poll, while other threads are in the same or another policy. */
#include "c/script.h"

#include <cumr/cumr.h>

#include <pthread.h>

enum { THREADS = 8, REQUESTS = 4000, BLOCK = 4096, BLOCKS_IN_BUDGET = 256 };

static struct {
    cumr_resource *mr;
    pthread_mutex_t lock;
    void *cached[BLOCKS_IN_BUDGET];
    size_t count;
    atomic_int failures;
} host = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool evict_one(void) {
    pthread_mutex_lock(&host.lock);
    void *ptr = host.count ? host.cached[--host.count] : NULL;
    pthread_mutex_unlock(&host.lock);
    host.failures += cumr_deallocate(host.mr, ptr) != CUMR_OK;
    return ptr != NULL;
}

static cumr_status evict(void *user, const cumr_value *arguments, size_t count,
                         cumr_value *result) {
    (void)user, (void)count, (void)result;
    for (int64_t left = arguments[0].as.integer; left > 0 && evict_one();) left -= BLOCK;
    return CUMR_OK;
}

static void *fill(void *argument) {
    for (int i = 0; i < REQUESTS; i++) {
        void *ptr;
        bool is_served = cumr_allocate(host.mr, BLOCK, NULL, &ptr) == CUMR_OK;
        pthread_mutex_lock(&host.lock);
        if (is_served && host.count < BLOCKS_IN_BUDGET) host.cached[host.count++] = ptr;
        else host.failures++;
        pthread_mutex_unlock(&host.lock);
    }
    return argument;
}

TEST(the_budget_is_never_passed_and_refuses_nothing_that_eviction_can_serve) {
    const cumr_policy_options options = {
        .struct_size = sizeof options,
        .settings = &(cumr_setting){"budget", "1MiB"},
        .setting_count = 1,
        .host_functions = &(cumr_host_function){.name = "evict", .callback = evict},
        .host_function_count = 1};
    cumr_policy *own;
    pthread_t threads[THREADS];
    assert_ok(cumr_policy_load(SOURCE_DIR "/examples/budget.lua", &options, &own));
    assert_ok(cumr_policy_resource(own, 0, &host.mr));
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, fill, NULL), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    while (evict_one()) continue;
    cumr_resource_release(host.mr);
    cumr_policy_close(own);
    assert_int_equal(host.failures, 0);
}

static pthread_barrier_t both_inside;

static cumr_status poll_with_the_other(void *user, const cumr_value *arguments, size_t count,
                                       cumr_value *result) {
    (void)user, (void)arguments, (void)count, (void)result;
    pthread_barrier_wait(&both_inside);
    cumr_poll();
    pthread_barrier_wait(&both_inside);
    return CUMR_OK;
}

static void *ask_for_too_much(void *mr) {
    void *ptr;
    host.failures += cumr_allocate(mr, MIB, NULL, &ptr) != CUMR_ERROR_REFUSED;
    return NULL;
}

/* Were a poll to wait for the other policy, this would never end. */
TEST(two_policies_can_poll_at_once_and_each_gets_its_events) {
    const cumr_host_function function = {.name = "poll", .callback = poll_with_the_other};
    cumr_policy_options options = policy_options();
    options.host_functions = &function;
    options.host_function_count = 1;
    const char *path =
        script("local quota = cumr.Quota:new(Base:new(env.device), { limit = 1 })\n"
               "local mr = cumr.Watcher:new(quota)\n"
               "function quota.on_exhausted() env.host.poll() end\n"
               "function mr:on_events(events) for action in events do note(action) end end\n"
               "return mr");
    cumr_policy *policies[2];
    cumr_resource *resources[2];
    pthread_t threads[2];
    host.failures = 0;
    pthread_barrier_init(&both_inside, NULL, 2);
    for (int i = 0; i < 2; i++) {
        assert_ok(cumr_policy_load(path, &options, &policies[i]));
        assert_ok(cumr_policy_resource(policies[i], 0, &resources[i]));
    }
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, ask_for_too_much, resources[i]), 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    assert_notes("allocate failure; allocate failure");
    for (int i = 0; i < 2; i++) {
        cumr_resource_release(resources[i]);
        cumr_policy_close(policies[i]);
    }
    assert_int_equal(host.failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED(the_budget_is_never_passed_and_refuses_nothing_that_eviction_can_serve),
        SCRIPTED(two_policies_can_poll_at_once_and_each_gets_its_events),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

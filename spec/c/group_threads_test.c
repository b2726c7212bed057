/* Threads allocate while other processes' requests and a timer run the script, and policies end. */
#include "c/process.h"
#include "c/script.h"
#include "core/base/lock.h"
#include "core/group/call.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 4, SLOTS = 8, ROUNDS = 12, CALLS_IN_A_ROUND = 24 };

static const char body[] =
    "local cache = cumr.keep(env, 'cache', cumr.CachingMemoryResource, env.device)\n"
    "local mr, spare = cumr.Stats:new(cumr.Quota:new(cache, { limit = '1GiB' }))\n"
    "function mr:on_timer() spare = self:allocate(1 << 20) env.host.count(0) end\n"
    "function mr:on_pressure() spare = nil env.host.count(1) end\n"
    "mr:set_timer(0.001)\n"
    "env.host.count(2)\n"
    "return mr";

static atomic_size_t counts[3];
static atomic_bool is_over;
static cumr_resource *resource;
static uint64_t own_id;

static cumr_status count(void *user, const cumr_value *arguments, size_t size, cumr_value *result) {
    (void)user, (void)size, (void)result;
    counts[arguments->as.integer]++;
    return CUMR_OK;
}

static void *churn(void *number) {
    unsigned seed = (unsigned)(uintptr_t)number;
    cumr_buffer *buffers[SLOTS] = {0};
    cumr_stream *stream;
    EXPECT_OK(cumr_stream_create(0, &stream));
    EXPECT_OK(cumr_tag_set(seed % 2 ? "a" : "b/c"));
    for (CUstream handle = cumr_stream_handle(stream); !is_over;) {
        unsigned char slot = (unsigned char)(rand_r(&seed) % SLOTS), found = slot;
        if (buffers[slot]) EXPECT_OK(cumr_buffer_read(buffers[slot], 0, &found, 1, handle));
        EXPECT(found == slot);
        EXPECT_OK(cumr_buffer_release(buffers[slot]));
        EXPECT_OK(cumr_buffer_allocate(resource, 1 + (size_t)rand_r(&seed) % (3 * MIB), handle,
                                       &buffers[slot]));
        EXPECT_OK(cumr_buffer_write(buffers[slot], 0, &slot, 1, handle));
    }
    for (int slot = 0; slot < SLOTS; slot++) EXPECT_OK(cumr_buffer_release(buffers[slot]));
    cumr_stream_release(stream);
    return NULL;
}

static void begin_call(cumr_call *call, int number) {
    cumr_call_request request = {
        .kind = (uint32_t)number % 4, .bytes = 1024 * MIB, .patience = INT64_MAX / 2};
    cumr_call_connect(call, own_id);
    cumr_call_send(call, &request);
}

static void end_call(cumr_call *call) {
    while (cumr_calls_wait(call, 1, cumr_now() + 1000000000)) continue;
    assert_int_equal(call->state, CUMR_CALL_ANSWERED);
    assert_string_equal(call->reply->error, "");
    cumr_call_end(call);
}

static void join(void) {
    static cumr_group_view view;
    cumr_group_usage usage = {.struct_size = sizeof usage};
    cumr_roster roster;
    char name[CUMR_GROUP_NAME_SIZE];
    snprintf(name, sizeof name, "threads-%d", getpid());
    assert_ok(cumr_group_join(name, NULL));
    assert_ok(cumr_group_get_usage(0, &usage));
    assert_ok(cumr_roster_open(&roster, name, false));
    assert_true(cumr_roster_view(&roster, 0, &view));
    own_id = view.members[0].id;
    cumr_roster_close(&roster);
}

static cumr_policy *load(void) {
    const cumr_host_function function = {"count", count, NULL, 0};
    cumr_policy_options options = policy_options();
    cumr_policy *loaded;
    options.host_functions = &function;
    options.host_function_count = 1;
    assert_ok(cumr_policy_load(script(body), &options, &loaded));
    assert_ok(cumr_policy_resource(loaded, 0, &resource));
    return loaded;
}

static void play_round(int round) {
    pthread_t threads[THREADS];
    cumr_call call;
    cumr_policy *loaded = load();
    is_over = false;
    for (uintptr_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn, (void *)i), 0);
    for (int i = 0; i < CALLS_IN_A_ROUND; i++) {
        begin_call(&call, i);
        if (i % 5 == 0) assert_ok(cumr_group_leave());
        if (i % 5 == 1) join();
        end_call(&call);
    }
    is_over = true;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    begin_call(&call, round);
    cumr_sleep(round * 20000L);
    cumr_policy_close(loaded);
    end_call(&call);
    cumr_resource_release(resource);
}

TEST(requests_and_timers_leave_data_and_sums_whole) {
    cumr_group_usage usage = {.struct_size = sizeof usage};
    join();
    for (int round = 0; round < ROUNDS; round++) play_round(round);
    assert_true(poll_until_live(CUMR_LIVE_RESERVATIONS, 0));
    assert_true(counts[0] && counts[1] && counts[2] >= (size_t)ROUNDS * (1 + CALLS_IN_A_ROUND / 4));
    assert_ok(cumr_group_get_usage(0, &usage));
    assert_int_equal(usage.member_count, 1);
    assert_int_equal(usage.held_bytes, 0);
}

/* Nothing is closed, and the timer goes on allocating. */
_Noreturn static void exit_in_the_middle(void) {
    cumr_call call;
    join();
    load();
    while (!counts[0]) cumr_sleep(1000);
    begin_call(&call, getpid());
    cumr_sleep(getpid() % 16 * 100000L);
    exit(EXIT_SUCCESS);
}

TEST(a_process_can_exit_beside_them) {
    for (int i = 0; i < 12; i++) {
        char output[4096];
        assert_int_equal(run_self("exit", output, sizeof output), 0);
        assert_string_equal(output, "");
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {SCRIPTED(requests_and_timers_leave_data_and_sums_whole),
                                       CHECKED(a_process_can_exit_beside_them)};
    if (argc > 1 && strcmp(argv[1], "exit") == 0) exit_in_the_middle();
    return cmocka_run_group_tests(tests, NULL, NULL);
}

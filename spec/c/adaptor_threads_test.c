/* The adaptors under threads. Those cannot assert, so they count what went wrong. */
#include "c/adaptors.h"

#include <pthread.h>
#include <sched.h>

enum { FEW = 8, CROWD = 80, SIZE = 1000, ROUNDS = 4000, EACH = 16 };

static const char *const tenants[] = {"job/a", "job/b"};

static cumr_resource *mr;
static pthread_t threads[CROWD];
static size_t thread_count;
static pthread_barrier_t barrier;
static atomic_size_t admitted, refused, wrong, live;
static void *pointers[CROWD][EACH];

static void start(size_t count, void *(*work)(void *number)) {
    thread_count = count;
    pthread_barrier_init(&barrier, NULL, (unsigned)count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, (void *)i), 0);
}

static void join(void) {
    if (!thread_count) return;
    while (thread_count) pthread_join(threads[--thread_count], NULL);
    pthread_barrier_destroy(&barrier);
}

static void run(size_t count, void *(*work)(void *number)) {
    start(count, work);
    join();
    assert_int_equal(wrong, 0);
}

static void expect(bool condition) {
    if (!condition) wrong++;
}

static void *take(void) {
    void *ptr;
    cumr_status status = cumr_allocate(mr, SIZE, NULL, &ptr);
    if (status == CUMR_OK) admitted++;
    else if (status == CUMR_ERROR_REFUSED) refused++;
    else wrong++;
    return ptr;
}

static void give(void *ptr) {
    expect(cumr_deallocate(mr, ptr) == CUMR_OK);
}

static size_t enter(void *number) {
    expect(!cumr_tag_get() && cumr_tag_set(tenants[(size_t)number % 2]) == CUMR_OK);
    pthread_barrier_wait(&barrier);
    return (size_t)number;
}

static int setup(void **state) {
    admitted = refused = wrong = live = 0;
    mr = stack_on(*state, source_cache(0));
    return script_setup(state);
}

static int teardown(void **state) {
    join();
    cumr_resource_release(mr);
    return tagged_teardown(state);
}

/* Each frees what its neighbour, of the other tenant, was given. */
static void *fill_and_trade(void *number) {
    size_t self = enter(number);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < EACH; i++) pointers[self][i] = take();
        pthread_barrier_wait(&barrier);
        for (int i = 0; i < EACH; i++) give(pointers[self ^ 1][i]);
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

TEST(a_crowd_gets_just_what_the_limits_hold) {
    const size_t room = 301, rounds = 3;
    assert_ok(cumr_quota_set_limit(mr, "job", room * SIZE + SIZE - 1));
    assert_ok(cumr_quota_set_limit(mr, "job/a", (size_t)10 * SIZE));
    run(CROWD, fill_and_trade);
    assert_int_equal(admitted, rounds * room);
    assert_int_equal(figures_of(mr, NULL).peak_bytes, room * SIZE);
    assert_int_equal(figures_of(mr, NULL).total_count, admitted);
    assert_in_range(figures_of(mr, "job/a").peak_bytes, 0, (size_t)10 * SIZE);
    assert_charged(mr, "job/a", 0);
    assert_charged(mr, "job/b", 0);
}

TEST(the_peaks_of_a_crowd_are_exact) {
    const size_t half = (size_t)CROWD / 2 * EACH;
    run(CROWD, fill_and_trade);
    for (size_t i = 0; i < COUNT_OF(tenants); i++) {
        cumr_stats_figures figures = figures_of(mr, tenants[i]);
        assert_int_equal(figures.peak_bytes, half * SIZE);
        assert_int_equal(figures.total_bytes, 3 * half * SIZE);
        assert_int_equal(figures.current_count, 0);
    }
    assert_int_equal(figures_of(mr, "job").peak_bytes, 2 * half * SIZE);
}

static size_t most_live;

static void *churn(void *number) {
    enter(number);
    for (int round = 0; round < ROUNDS; round++) {
        void *ptr = take();
        if (!ptr) continue;
        expect(++live <= most_live);
        if (round % 64 == 0) sched_yield();
        live--;
        give(ptr);
    }
    return NULL;
}

TEST(nothing_that_fits_is_refused_while_limits_are_set_and_read) {
    most_live = FEW;
    start(FEW, churn);
    for (size_t i = 0; admitted + refused + wrong < (size_t)FEW * ROUNDS; i++) {
        assert_ok(cumr_quota_set_limit(mr, NULL, (FEW + i % 2 * 1000) * SIZE));
        assert_ok(cumr_quota_set_limit(mr, tenants[i % 2], (size_t)FEW / 2 * SIZE));
        assert_in_range(usage_of(mr, "job").used_bytes, 0, (size_t)FEW * SIZE);
        assert_in_range(figures_of(mr, "job").peak_bytes, 0, (size_t)FEW * SIZE);
        sched_yield();
    }
    join();
    assert_int_equal(wrong + refused, 0);
    assert_charged(mr, NULL, 0);
}

TEST(no_more_is_out_at_once_than_the_limit_and_the_peak_says_so) {
    most_live = 1;
    assert_ok(cumr_quota_set_limit(mr, "job", SIZE));
    start(FEW, churn);
    /* Each look holds the threads up between two adaptors. */
    while (admitted + refused + wrong < (size_t)FEW * ROUNDS) figures_of(mr, NULL);
    join();
    assert_int_equal(wrong, 0);
    assert_true(admitted > 0 && refused > 0);
    assert_int_equal(figures_of(mr, NULL).peak_bytes, SIZE);
    assert_int_equal(figures_of(mr, NULL).total_count, admitted);
    assert_charged(mr, NULL, 0);
}

enum { SHARED = 4000 };
static void *shared[SHARED];
static atomic_size_t arrivals;

static void *record_each(void *number) {
    enter(number);
    for (size_t i = 0; i < SHARED; i++) {
        /* A barrier's wake-up is too slow to make the two calls overlap. */
        arrivals++;
        for (unsigned spins = 1; arrivals < 2 * (i + 1); spins++)
            if (spins % 1024 == 0) sched_yield();
        expect(cumr_record_stream(mr, shared[i], NULL) == CUMR_OK);
    }
    return NULL;
}

TEST(two_threads_can_record_streams_on_one_pointer) {
    arrivals = 0;
    for (size_t i = 0; i < SHARED; i++) shared[i] = allocate(mr, SIZE);
    start(2, record_each);
    join();
    for (size_t i = 0; i < SHARED; i++) assert_ok(cumr_deallocate(mr, shared[i]));
    assert_int_equal(wrong, 0);
    assert_charged(mr, NULL, 0);
}

static void *fail_some(void *number) {
    enter(number);
    for (int round = 0; round < 100; round++) {
        void *ptr;
        if (cumr_allocate(mr, SIZE, NULL, &ptr) == CUMR_OK) give(ptr);
        else refused++;
    }
    return NULL;
}

TEST(the_nth_request_of_all_threads_fails_and_no_other) {
    cumr_faults_counts counts = {.struct_size = sizeof counts};
    assert_ok(cumr_faults_configure(
        mr, &(cumr_faults_options){sizeof(cumr_faults_options), .tag = "job/b", .nth = 321}));
    run(FEW, fail_some);
    assert_ok(cumr_faults_get_counts(mr, &counts));
    assert_int_equal(counts.candidates, FEW / 2 * 100);
    assert_int_equal(counts.injected, 1);
    assert_int_equal(refused, 1);
}

/* No address may be allocated while it is live, or freed while it is not. */
static void replay_event(void *out, const cumr_trace_event *event) {
    void **slot = out;
    while (slot < (void **)out + FEW && *slot != event->ptr) slot++;
    assert_int_equal(slot < (void **)out + FEW, event->action == CUMR_TRACE_FREE);
    if (event->action == CUMR_TRACE_ALLOCATE)
        for (slot = out; *slot;) assert_true(++slot < (void **)out + FEW);
    *slot = event->action == CUMR_TRACE_FREE ? NULL : event->ptr;
    admitted++;
}

TEST(a_trace_has_every_event_in_an_order_that_can_be_replayed) {
    const cumr_trace_options options = {sizeof options, "/dev/null", .ring = 2000};
    void *out[FEW] = {0};
    cumr_resource *upstream = mr;
    assert_ok(cumr_trace_create(upstream, &options, &mr));
    cumr_resource_release(upstream);
    run(FEW, fail_some);
    assert_ok(cumr_trace_visit(mr, replay_event, out));
    assert_int_equal(admitted, FEW * 100 * 2);
}

TEST(figures_hold_while_pointers_change_threads_and_the_policy_is_reloaded) {
    cumr_resource *front = policy_open("stats = cumr.Stats:new(cumr.Quota:new(\n"
                                       "  cumr.CachingMemoryResource:new(0), { limit = '50%' }))\n"
                                       "return stats");
    workers_start(front);
    for (int i = 0; i < 6; i++) {
        workers_await(300);
        assert_ok(
            cumr_policy_reload(policy, script("local quota = stats.upstream\n"
                                              "quota.deallocate = not hooked and function(...)\n"
                                              "  return cumr.Quota.deallocate(...)\n"
                                              "end or nil\n"
                                              "hooked = not hooked\n"
                                              "return stats")));
    }
    size_t bytes = workers_stop();
    assert_int_equal(figures_of(front, NULL).total_bytes, bytes);
    assert_charged(front, NULL, 0);
}

#define EACH_STACK(test)                                                                           \
    FIXTURE_WITH(test, "Quota over Stats", "QS"), FIXTURE_WITH(test, "Stats over Quota", "SQ"),    \
        FIXTURE_WITH(test, "with blocks", "SFQ")

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_STACK(a_crowd_gets_just_what_the_limits_hold),
        EACH_STACK(the_peaks_of_a_crowd_are_exact),
        FIXTURE_WITH(the_peaks_of_a_crowd_are_exact, "with track_live", "L"),
        EACH_STACK(nothing_that_fits_is_refused_while_limits_are_set_and_read),
        EACH_STACK(no_more_is_out_at_once_than_the_limit_and_the_peak_says_so),
        FIXTURE_WITH(two_threads_can_record_streams_on_one_pointer, "Stats over Quota", "SQ"),
        FIXTURE_WITH(the_nth_request_of_all_threads_fails_and_no_other, "Faults", "F"),
        FIXTURE_WITH(a_trace_has_every_event_in_an_order_that_can_be_replayed, "cache", ""),
        FIXTURE_WITH(figures_hold_while_pointers_change_threads_and_the_policy_is_reloaded, "cache",
                     ""),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

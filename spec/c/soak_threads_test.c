/* Many threads in one policy, which is reloaded all the while and has faults injected into it.
 *
 *   soak_threads_test [OPERATIONS [THREADS [SEED]]]
 *
 * With arguments it prints its progress and a summary. The seed settles each thread's choices, but
 * not how the threads interleave. The threads are in soak.c; this file reloads and disturbs. */
#include "c/soak.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define POLICY SOURCE_DIR "/spec/fixtures/soak_policy.lua"

enum {
    SHORT_OPERATIONS = 100000,
    FEWEST_ROUNDS = 4,
    LONGEST_ROUND = 200000,
    SHORTEST_TURN = 400,
    DURING_RELOAD = 200, /* operations */
    PROGRESS_LINES = 10
};

/* A round gives each kind of policy one turn, of so many thousandths of its operations. The kinds
 * that are slow on a GPU get few. */
typedef struct {
    const char *name;
    size_t share;
} kind;
static kind kinds[] = {{"plain cache", 540}, {"plain pool", 40}, {"new cache", 120},
                       {"new pool", 30},     {"adaptor", 80},    {"free list", 26},
                       {"virtual", 1},       {"evicting", 3},    {"routed", 60},
                       {"watched", 100}};

static size_t operations = SHORT_OPERATIONS, threads = 4, seed = 1;
static bool is_verbose;
static uint32_t choices;
static const char *next_kind;
static size_t reloads, failed_reloads;

/* What the reports say has leaked. */
static atomic_size_t leaks[CUMR_LIVE_STREAMS], possible_allocation_leaks, reports;

static double seconds(void) {
    static double start;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double time = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
    if (start == 0) start = time;
    return time - start;
}

static size_t below(size_t bound) {
    return (next_random(&choices) >> 4) % bound;
}

/* A page that could not be unmapped makes the driver refuse to free its range too.
 *
 * A free that fails at its resource's end loses the block. One that fails after an override gave
 * the block up leaves it kept, and is reported in the same words. */
static void count_report(void *user, cumr_status status, const char *message) {
    static atomic_bool may_be_left_mapped;
    (void)user, (void)status;
    bool is_range = strstr(message, "leaked an address range");
    bool is_explained = strstr(message, SOAK_DRIVER_FAULT) || (is_range && may_be_left_mapped);
    reports++;
    if (strstr(message, "leaked") && strstr(message, "page")) may_be_left_mapped = true;
    if (!gate_is_simulated() || !is_explained) soak_complain("reported: %s", message);
    else if (is_range) leaks[CUMR_LIVE_RESERVATIONS]++;
    else if (strstr(message, "leaked a pool")) leaks[CUMR_LIVE_POOLS]++;
    else if (strstr(message, "leaked a page")) leaks[CUMR_LIVE_PHYSICAL_ALLOCATIONS]++;
    else if (strstr(message, "a release failed") && soak_is_giving_up())
        possible_allocation_leaks++;
    else if (strstr(message, "a release failed")) leaks[CUMR_LIVE_ALLOCATIONS]++;
}

static cumr_status tell_kind(void *user, const cumr_value *arguments, size_t count,
                             cumr_value *result) {
    (void)user, (void)arguments, (void)count;
    *result = (cumr_value){CUMR_VALUE_STRING, {.string = next_kind}};
    return CUMR_OK;
}

static cumr_resource *load(void) {
    char thread_count[32];
    snprintf(thread_count, sizeof thread_count, "%zu", threads);
    cumr_host_function functions[1 + SOAK_HOST_FUNCTIONS] = {{"kind", tell_kind, NULL, 0}};
    memcpy(functions + 1, soak_host_functions, sizeof soak_host_functions);
    const cumr_policy_options options = {.struct_size = sizeof options,
                                         .settings = &(cumr_setting){"threads", thread_count},
                                         .setting_count = 1,
                                         .host_functions = functions,
                                         .host_function_count = COUNT_OF(functions)};
    cumr_resource *mr;
    next_kind = kinds[0].name;
    assert_ok(cumr_policy_load(POLICY, &options, &policy));
    assert_ok(cumr_policy_resource(policy, 0, &mr));
    return mr;
}

/* cause is what the failure must say, or NULL for a script that is good. */
static cumr_status reload(const char *path, const char *kind_name, const char *cause) {
    next_kind = kind_name;
    cumr_status status = cumr_policy_reload(policy, path);
    const char *error = status == CUMR_OK ? "no error" : cumr_last_error();
    bool is_expected = cause ? status == CUMR_ERROR_SCRIPT && strstr(error, cause) : !status;
    if (!is_expected && !(gate_is_simulated() && strstr(error, SOAK_DRIVER_FAULT)))
        soak_complain("a reload as '%s' gave %s: %s", kind_name, cumr_status_name(status), error);
    ++*(status == CUMR_OK ? &reloads : &failed_reloads);
    return status;
}

static void reload_a_broken_script(void) {
    switch (failed_reloads % 3) {
    case 0: reload(POLICY, "raises", "on purpose"); break;
    case 1: reload(POLICY, "no resource", "must be a resource"); break;
    default: reload(script("return ("), "unfinished", "near <eof>");
    }
}

/* A second fault in one call would hit the undoing of the first, which can only report it. */
static void disturb(void) {
    CUstream held = soak_stream(below(threads));
    cumr_sim_fail_call(0);
    soak_outwait_operations();
    cumr_sim_hold(0, held);
    cumr_sim_fail_call(1 + below(64));
    soak_nap();
    cumr_sim_resume(0, held);
}

static size_t at_most(size_t value, size_t limit) {
    return value < limit ? value : limit;
}

/* Returns how many operations have been allowed by its end. */
static size_t play_turn(const kind *next, size_t start, size_t round_length) {
    size_t length = round_length * next->share / 1000;
    size_t end = at_most(start + (length > SHORTEST_TURN ? length : SHORTEST_TURN), operations);
    soak_allow(at_most(start + DURING_RELOAD, operations));
    if (below(2)) reload_a_broken_script();
    if (reload(POLICY, next->name, NULL) != CUMR_OK) reload(POLICY, next->name, NULL);
    soak_allow(end);
    do {
        if (gate_is_simulated()) disturb();
        else soak_nap();
    } while (!soak_has_reached(end) && !*soak_complaint());
    return end;
}

static void shuffle_kinds(void) {
    for (size_t i = COUNT_OF(kinds); i > 1; i--) {
        kind *chosen = &kinds[below(i)], last = kinds[i - 1];
        kinds[i - 1] = *chosen;
        *chosen = last;
    }
}

static void play(void) {
    size_t round_length = at_most(operations / FEWEST_ROUNDS, LONGEST_ROUND), lines = 0;
    for (size_t turn = 0, done = 0; done < operations && !*soak_complaint(); turn++) {
        if (turn % COUNT_OF(kinds) == 0) shuffle_kinds();
        done = play_turn(&kinds[turn % COUNT_OF(kinds)], done, round_length);
        if (!is_verbose || done * PROGRESS_LINES / operations == lines) continue;
        lines = done * PROGRESS_LINES / operations;
        printf("# %zu operations after %.1f s\n", done, seconds());
        fflush(stdout);
    }
    if (gate_is_simulated()) cumr_sim_fail_call(0);
}

static const char *const labels[SOAK_EVENT_KINDS] = {
    [SOAK_OPERATIONS] = "operations",
    [SOAK_OVERRIDDEN] = "calls through an override",
    [SOAK_FOREIGN_RELEASES] = "releases on another thread",
    [SOAK_SAMPLES] = "blocks whose data was checked",
    [SOAK_REFUSALS] = "refusals",
    [SOAK_EARLY_ALLOCATE_ERRORS] = "errors in allocate before its base",
    [SOAK_LATE_ALLOCATE_ERRORS] = "errors in allocate after its base",
    [SOAK_EARLY_DEALLOCATE_ERRORS] = "errors in deallocate before its base",
    [SOAK_LATE_DEALLOCATE_ERRORS] = "errors in deallocate after its base",
    [SOAK_EVICTIONS] = "evictions",
    [SOAK_EXHAUSTIONS] = "allocations that found no memory even so",
    [SOAK_DRIVER_FAULTS] = "driver faults that failed a thread's call"};

static void print_summary(void) {
    for (soak_event event = 0; event < SOAK_EVENT_KINDS; event++)
        printf("# %10zu %s\n", soak_count(event), labels[event]);
    printf("# %10zu driver faults that were reported\n", (size_t)reports);
    printf("# %10zu objects that those leaked\n", leaks[0] + leaks[1] + leaks[2] + leaks[3]);
    printf("# %10zu reloads\n# %10zu failed reloads\n", reloads, failed_reloads);
    printf("# %10.1f seconds, with %zu threads and seed %zu\n", seconds(), threads, seed);
}

static void assert_only_reported_leaks(void) {
    cumr_poll();
    size_t lost = leaks[CUMR_LIVE_ALLOCATIONS];
    assert_in_range(take_leaks(CUMR_LIVE_ALLOCATIONS), lost, lost + possible_allocation_leaks);
    assert_leaked(CUMR_LIVE_POOLS, leaks[CUMR_LIVE_POOLS]);
    assert_leaked(CUMR_LIVE_RESERVATIONS, leaks[CUMR_LIVE_RESERVATIONS]);
    assert_leaked(CUMR_LIVE_PHYSICAL_ALLOCATIONS, leaks[CUMR_LIVE_PHYSICAL_ALLOCATIONS]);
    assert_live(CUMR_LIVE_STREAMS, 0);
}

static void assert_everything_was_tried(void) {
    for (soak_event event = 0; event < SOAK_EXHAUSTIONS; event++)
        if (!soak_count(event) && (event != SOAK_FOREIGN_RELEASES || threads > 1))
            fail_msg("there were no %s", labels[event]);
    assert_true(soak_count(SOAK_DRIVER_FAULTS) || !gate_is_simulated());
    assert_true(reloads > COUNT_OF(kinds) && failed_reloads);
}

TEST(no_block_is_shared_lost_or_released_twice_through_reloads_and_faults) {
    cumr_set_report_callback(count_report, NULL);
    choices = (uint32_t)seed * 2246822519U | 1;
    seconds();
    cumr_resource *mr = load();
    soak_start(mr, threads, (uint32_t)seed);
    play();
    soak_stop();
    reload(POLICY, "audit", NULL);
    policy_close();
    cumr_resource_release(mr);
    soak_end();
    if (is_verbose) print_summary();

    assert_string_equal(soak_complaint(), "");
    assert_int_equal(soak_count(SOAK_OPERATIONS), operations);
    assert_int_equal(cumr_sim_violations(), 0);
    assert_only_reported_leaks();
    if (operations >= SHORT_OPERATIONS) assert_everything_was_tried();
}

static bool parse(const char *text, size_t most, size_t *value) {
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return !errno && !*end && *value >= 1 && *value <= most;
}

int main(int argc, char **argv) {
    if (argc > 4 || (argc > 1 && !parse(argv[1], SIZE_MAX / 1000, &operations)) ||
        (argc > 2 && !parse(argv[2], SOAK_MOST_THREADS, &threads)) ||
        (argc > 3 && !parse(argv[3], UINT32_MAX, &seed))) {
        fprintf(stderr, "usage: %s [OPERATIONS [THREADS [SEED]]]\n", argv[0]);
        fprintf(stderr, "Each is a positive number; THREADS is %d at most.\n", SOAK_MOST_THREADS);
        return 2;
    }
    is_verbose = argc > 1;
    const struct CMUnitTest tests[] = {
        SCRIPTED(no_block_is_shared_lost_or_released_twice_through_reloads_and_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

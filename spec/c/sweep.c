#include "c/sweep.h"

#include "resources/pages/mapped.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PLAY_OPTION "--play="

enum { NAME_SIZE = 200, MOST_SWEEPS = 512, MOST_PLAYS = 20000, EXIT_NOT_STRUCK = 100 };

static const fault passes[] = {{.kind = DRIVER},
                               {.kind = HOST},
                               {.kind = HOST, .persists = true},
                               {.kind = LUA},
                               {.kind = LUA, .persists = true}};

typedef struct {
    const sweep *row;
    sweep_variant variant;
    char name[NAME_SIZE];
} entry;

struct sweep_play playing;

static const sweep_table *table;
static entry entries[MOST_SWEEPS];
static char stray_report[CUMR_ERROR_SIZE];
static const char *calls_path;

/* The file is not kept open, since a play counts the descriptors. */
void sweep_note_call(const char *name) {
    if (!calls_path || !fault_is_armed()) return;
    FILE *file = fopen(calls_path, "ae");
    if (!file || fprintf(file, "%s\n", name) < 0 || fclose(file) != 0) abort();
}

static int note_lua_call(lua_State *L) {
    sweep_note_call(luaL_checkstring(L, 1));
    return 0;
}

void sweep_note_lua_calls(lua_State *L) {
    if (!calls_path) return;
    lua_register(L, "note_call", note_lua_call);
    assert_runs(L, "dofile('spec/support/members.lua').watch(note_call)");
}

static bool has_flag(sweep_flag flag) {
    return (table->flags | playing.row->flags) & flag;
}

static const char *kind_name(fault_kind kind) {
    return kind == DRIVER ? "driver call" : kind == HOST ? "host allocation" : "Lua allocation";
}

static bool names_fault(const char *message) {
    /* The second is all that cumr knows when the driver fails in a host's resource. */
    if (playing.fault.kind == DRIVER)
        return strstr(message, "CUDA_ERROR_UNKNOWN") || strstr(message, "failed: driver");
    return strstr(message, "out of host memory") || strstr(message, "not enough memory");
}

void check_names_fault(const char *message, const char *file, int line) {
    static char text[2 * CUMR_ERROR_SIZE];
    snprintf(text, sizeof text, "%s: %s",
             fault_has_struck() ? "this does not name the fault" : "before any fault", message);
    _assert_true(fault_has_struck() && message && names_fault(message), text, file, line);
}

bool check_faulted(cumr_status status, const char *file, int line) {
    fault_disarm();
    if (status == CUMR_OK) return true;
    if (status == CUMR_ERROR_OUT_OF_MEMORY && has_flag(MAY_RUN_OUT) && fault_has_struck())
        return false;
    check_names_fault(cumr_last_error(), file, line);
    if (status == CUMR_ERROR_INVALID_ARGUMENT && has_flag(IMPORTS) && playing.fault.kind == DRIVER)
        check_contains(cumr_last_error(), "Import", file, line);
    else if (status != CUMR_ERROR_SCRIPT || !has_flag(VIA_SCRIPT))
        check_status(status,
                     playing.fault.kind == DRIVER ? CUMR_ERROR_DRIVER : CUMR_ERROR_OUT_OF_MEMORY,
                     "", file, line);
    return false;
}

bool sweep_protect(lua_State *L, lua_CFunction function) {
    lua_pushcfunction(L, function);
    int result = lua_pcall(L, 0, LUA_MULTRET, 0);
    fault_disarm();
    if (result == LUA_OK) return true;
    assert_names_fault(lua_tostring(L, -1));
    lua_pop(L, 1);
    return false;
}

void assert_holds_data(cumr_buffer *buffer) {
    char text[3] = "";
    assert_ok(cumr_buffer_write(buffer, 0, "ok", 2, NULL));
    assert_ok(cumr_buffer_read(buffer, 0, text, 2, NULL));
    assert_string_equal(text, "ok");
}

void assert_serves(cumr_resource *mr) {
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL);
    assert_holds_data(buffer);
    assert_ok(cumr_buffer_release(buffer));
}

void add_peer_device(void) {
    configure_simulator(0, PEER + 1);
    assert_ok(cumr_device_sync(PEER));
}

/* It may run beneath Lua or a lock, so it cannot assert. */
static void note_report(void *user, cumr_status status, const char *message) {
    (void)user, (void)status;
    /* One leak can cause the next: a range with a mapping left in it cannot be freed. */
    bool follows = has_flag(MAY_LEAK) && *playing.report && strstr(message, "leaked") == message;
    if (names_fault(message)) snprintf(playing.report, sizeof playing.report, "%s", message);
    else if (!follows && !*stray_report) snprintf(stray_report, sizeof stray_report, "%s", message);
}

static size_t free_memory(void) {
    size_t free_bytes, total_bytes;
    assert_ok(cumr_device_sync(0));
    assert_driver(cumr_driver.graph_memory_trim(0));
    assert_ok(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    return free_bytes;
}

/* The simulator opens it at the first need, and keeps it. */
static void open_the_simulators_file(void) {
    context_push();
    raw_unmap(raw_map(2 * MIB), 2 * MIB);
    context_pop();
}

/* A new one gets the lowest free number, so the first few tell. */
static size_t count_open_fds(void) {
    struct pollfd fds[64];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(fds); i++) fds[i] = (struct pollfd){.fd = (int)i};
    assert_true(poll(fds, COUNT_OF(fds), 0) >= 0);
    for (size_t i = 0; i < COUNT_OF(fds); i++) count += !(fds[i].revents & POLLNVAL);
    return count;
}

static void assert_thread_is_as_it_was(void) {
    CUcontext current;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    assert_driver(cumr_driver.context_get_current(&current));
    assert_driver(cumr_driver.exchange_capture_mode(&mode));
    assert_null(current);
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static size_t footprint_bytes(void) {
    cumr_footprint footprint;
    cumr_footprint_read(0, &footprint);
    return (size_t)footprint.bytes[CUMR_ALL_SIZES].current;
}

static void count_mapping(void *count, const cumr_mapped *mapping) {
    (void)mapping;
    ++*(size_t *)count;
}

/* A promise that was left behind would take the last byte under the limit. */
static void assert_nothing_is_listed_or_promised(void) {
    size_t mappings = 0;
    cumr_mapped_visit(0, 0, UINTPTR_MAX, count_mapping, &mappings);
    assert_int_equal(mappings, 0);
    cumr_footprint_set_limit(0, footprint_bytes() + 1);
    cumr_status status = cumr_footprint_charge(0, CUMR_SMALL, 1);
    cumr_footprint_set_limit(0, CUMR_NO_LIMIT);
    assert_ok(status);
    cumr_footprint_refund(0, CUMR_SMALL, 1);
}

static void assert_nothing_leaked_silently(size_t free_before, size_t fds_before,
                                           size_t footprint_before) {
    size_t leaks = 0;
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    cumr_poll();
    assert_live(CUMR_LIVE_IPC_DESCRIPTORS, 0);
    for (cumr_live_kind kind = CUMR_LIVE_POOLS; kind <= CUMR_LIVE_GRAPHS; kind++)
        if (has_flag(MAY_LEAK) && playing.fault.kind == DRIVER) leaks += take_leaks(kind);
        else assert_live(kind, 0);
    if (leaks) assert_names_fault(playing.report);
    else assert_int_equal(free_memory(), free_before);
    if (!leaks) assert_int_equal(count_open_fds(), fds_before);
    if (!leaks) assert_int_equal(footprint_bytes(), footprint_before);
    assert_nothing_is_listed_or_promised();
    /* A release that the driver fails is asked for once more. */
    assert_in_range(probe.releases - probe.allocations, 0, playing.fault.kind == DRIVER);
}

/* Returns whether the fault struck. */
static bool play_here(void) {
    size_t free_before = free_memory(), violations_before = cumr_sim_violations();
    size_t fds_before = count_open_fds(), footprint_before = footprint_bytes();
    script_setup(NULL);
    cumr_set_report_callback(note_report, NULL);
    stray_report[0] = '\0';
    fault_plan(playing.fault);

    if (table->before) table->before();
    playing.row->play();
    if (table->after) table->after();
    policy_close();
    host_close();
    release_resources();

    assert_thread_is_as_it_was();
    assert_string_equal(stray_report, "");
    assert_int_equal(cumr_sim_violations(), violations_before);
    if (*playing.report) assert_names_fault(playing.report);
    assert_nothing_leaked_silently(free_before, fds_before, footprint_before);
    return fault_has_struck();
}

static bool play_in_own_process(const entry *self, size_t pass) {
    static char output[8 * KIB];
    char argument[NAME_SIZE];
    snprintf(argument, sizeof argument, PLAY_OPTION "%td,%zu,%zu", self - entries, pass,
             playing.fault.n);
    int code = run_self(argument, output, sizeof output);
    if (code == EXIT_SUCCESS || code == EXIT_NOT_STRUCK) return code == EXIT_SUCCESS;
    for (char *line = strtok(output, "\n"); line; line = strtok(NULL, "\n")) printf("# %s\n", line);
    fail();
    return false;
}

static void prepare_play(const entry *self, size_t pass, size_t n) {
    playing = (struct sweep_play){self->row, self->variant, passes[pass], ""};
    playing.fault.n = n;
}

static bool play(const entry *self, size_t pass, size_t n) {
    prepare_play(self, pass, n);
    return has_flag(OWN_PROCESS) ? play_in_own_process(self, pass) : play_here();
}

/* How far the next play's fault lies beyond this one's; see sweep.h. */
static size_t stride(void) {
    if (!IS_SANITIZED || getenv("CUMR_SWEEP_EVERY_FAULT")) return 1;
    if (playing.fault.kind == DRIVER) return 1;
    size_t first_ones = playing.fault.persists ? 4 : has_flag(OWN_PROCESS) ? 40 : 200;
    return playing.fault.n < first_ones ? 1 : 7;
}

static void run_sweep(void **state) {
    const entry *self = *state;
    unsigned met = 0;
    for (size_t pass = 0; pass < COUNT_OF(passes); pass++) {
        if (passes[pass].persists && !(met & passes[pass].kind)) continue;
        for (size_t n = 1; play(self, pass, n); n += stride()) {
            met |= passes[pass].kind;
            assert_true(n < MOST_PLAYS);
        }
    }
    playing.fault.n = 0;
    unsigned missed = self->row->meets & ~met;
    if (missed) printf("# it makes no %s\n", kind_name((fault_kind)(missed & -missed)));
    assert_false(missed);
}

static void play_without_fault(void **state) {
    play(*state, 0, 0);
}

static int teardown(void **state) {
    fault_plan((fault){0});
    if (playing.fault.n)
        printf("# with %s %zu%s failing\n", kind_name(playing.fault.kind), playing.fault.n,
               playing.fault.persists ? " and all later ones" : "");
    if (playing.fault.n && *stray_report) printf("# reported: %s\n", stray_report);
    cumr_sim_fail_call(0);
    return script_teardown(state);
}

static void play_once(void **state) {
    *(bool *)*state = play_here();
    playing.fault.n = 0;
}

static int play_for_parent(char *numbers) {
    size_t index = strtoul(numbers, &numbers, 10), pass = strtoul(numbers + 1, &numbers, 10);
    bool has_struck = false;
    prepare_play(&entries[index], pass, strtoul(numbers + 1, NULL, 10));
    const struct CMUnitTest tests[] = {
        {entries[index].name, play_once, script_setup, teardown, &has_struck}};
    if (cmocka_run_group_tests(tests, NULL, NULL)) return EXIT_FAILURE;
    return has_struck ? EXIT_SUCCESS : EXIT_NOT_STRUCK;
}

static size_t list_entries(void) {
    static const sweep_variant plain[] = {{.label = ""}, {0}};
    size_t count = 0;
    for (const sweep *row = table->rows; row < table->rows + table->count; row++)
        for (const sweep_variant *each = row->over ? row->over : plain; each->label; each++) {
            if (count == MOST_SWEEPS) abort();
            entry *self = &entries[count++];
            *self = (entry){.row = row, .variant = *each};
            snprintf(self->name, NAME_SIZE, row->over ? "%s (%s)" : "%s%s", row->name, each->label);
        }
    return count;
}

TEST(sweeps_need_the_simulator) {
    skip();
}

int sweep_main(const sweep_table *given, int argc, char **argv) {
    static struct CMUnitTest tests[MOST_SWEEPS];
    const struct CMUnitTest skipped[] = {cmocka_unit_test(sweeps_need_the_simulator)};
    if (!gate_is_simulated()) return cmocka_run_group_tests(skipped, NULL, NULL);
    table = given;
    calls_path = getenv("CUMR_SWEEP_CALLS");
    CMUnitTestFunction run = calls_path ? play_without_fault : run_sweep;
    open_the_simulators_file();
    size_t count = list_entries(), selected = 0;
    char *argument = argc > 1 ? argv[1] : "";
    if (strstr(argument, PLAY_OPTION) == argument)
        return play_for_parent(argument + strlen(PLAY_OPTION));
    for (entry *self = entries; self < entries + count; self++)
        if (strstr(self->name, argument))
            tests[selected++] = (struct CMUnitTest){self->name, run, script_setup, teardown, self};
    return _cmocka_run_group_tests("sweeps", tests, selected, NULL, NULL);
}

/* Scripts that allocate for ever: neither the device nor the Lua heap may fill up.
 *
 * Each has a state of its own, since the collector's pace depends on the size of the heap. */
#include "c/script.h"

#include <stdio.h>
#include <stdlib.h>

#define DROPPED_SIZE (16 * MIB)
#define SMALL_DEVICE (128 * MIB)

enum { DEVICE_SIZES = 100, PAIRS_PER_LOOK = 1000, MOST_GROWTH_KIB = 512 };
enum { PAIRS = IS_SANITIZED ? 20000 : 1000000 };

typedef struct {
    const char *make; /* an expression for the resource */
    bool suits_gpu;
} dropping;

static int teardown(void **state) {
    if (gate_is_simulated()) configure_simulator((size_t)80 << 30, 0);
    return script_teardown(state);
}

static size_t count_drops(const dropping *how) {
    size_t free_bytes, total_bytes;
    if (!how->suits_gpu) skip_unless_simulated();
    if (gate_is_simulated()) configure_simulator(SMALL_DEVICE, 0);
    assert_ok(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    return (DEVICE_SIZES * total_bytes + DROPPED_SIZE - 1) / DROPPED_SIZE;
}

TEST(a_script_drops_a_hundred_times_the_size_of_the_device) {
    const dropping *how = *state;
    char code[512];
    snprintf(code, sizeof code,
             "collectgarbage('restart')\n"
             "local mr = %s\n"
             "for _ = 1, %zu do assert(mr:allocate(%zu)) end\n"
             "cumr.collect()\n"
             "mr.device:sync()",
             how->make, count_drops(how), DROPPED_SIZE);
    assert_runs(host_open(), code);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

/* A hundred drops to a call keep each within a callback's limits. */
TEST(a_policy_drops_a_hundred_times_the_size_of_the_device) {
    enum { DROPS_PER_CALL = 100 };
    const dropping *how = *state;
    size_t drops = count_drops(how);
    char body[512];
    snprintf(body, sizeof body,
             "local mr = cumr.Adaptor:new(%s)\n"
             "function mr:allocate(size, stream)\n"
             "  for _ = 1, %d do assert(self.upstream:allocate(%zu, stream)) end\n"
             "  return cumr.Adaptor.allocate(self, size, stream)\n"
             "end\n"
             "return mr",
             how->make, DROPS_PER_CALL, DROPPED_SIZE);
    cumr_resource *mr = policy_open(body);
    for (size_t dropped = 0; dropped < drops; dropped += DROPS_PER_CALL)
        assert_ok(cumr_deallocate(mr, allocate(mr, KIB)));
    assert_ok(cumr_policy_reload(policy, script("cumr.collect() return env.previous")));
    assert_ok(cumr_device_sync(0));
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

typedef struct {
    const char *mode;
    bool overrides;
} pairing;

/* Defines mr and look(). After PAIRS pairs, report() notes the calls of the overrides and whether
 * the heap stayed flat. Nothing here collects once the pairs have begun. */
static const char *pairing_code(const pairing *how, const char *rest) {
    static char code[2048];
    snprintf(code, sizeof code,
             "collectgarbage('restart') collectgarbage('%s')\n"
             "local Cache, calls = cumr.CachingMemoryResource, 0\n"
             "local mr = Cache:new(0)\n"
             "for _, name in ipairs(%s) do\n"
             "  local base = Cache[name]\n"
             "  mr[name] = function(...) calls = calls + 1 return base(...) end\n"
             "end\n"
             "collectgarbage()\n"
             "local start, most = collectgarbage('count'), 0\n"
             "function look() most = math.max(most, collectgarbage('count')) end\n"
             "function report()\n"
             "  note(calls, most > 0 and most - start < %d and 'flat' or most - start)\n"
             "end\n"
             "%s",
             how->mode, how->overrides ? "{ 'allocate', 'deallocate' }" : "{}", MOST_GROWTH_KIB,
             rest);
    return code;
}

static void assert_flat(const pairing *how) {
    char expected[64];
    snprintf(expected, sizeof expected, "%d flat", how->overrides ? 2 * PAIRS : 0);
    assert_notes(expected);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(a_million_pairs_from_lua_leave_the_heap_flat) {
    char loop[256];
    snprintf(loop, sizeof loop,
             "local stream = mr.device:create_stream()\n"
             "for _ = 1, %d do\n"
             "  for _ = 1, %d do mr:allocate(1024, stream):close() end\n"
             "  look()\n"
             "end\n"
             "report()",
             PAIRS / PAIRS_PER_LOOK, PAIRS_PER_LOOK);
    assert_runs(host_open(), pairing_code(*state, loop));
    assert_flat(*state);
}

TEST(a_million_pairs_from_c_leave_the_heap_of_a_policy_flat) {
    char looking[256];
    snprintf(looking, sizeof looking,
             "local counted = mr.allocate\n"
             "function mr.allocate(...)\n"
             "  if calls %% %d == 0 then look() end\n"
             "  return counted(...)\n"
             "end\n"
             "return mr",
             2 * PAIRS_PER_LOOK);
    cumr_resource *mr = policy_open(pairing_code(*state, looking));
    CUstream stream = host_stream_create();
    cumr_status status = CUMR_OK;
    for (size_t i = 0; i < PAIRS && status == CUMR_OK; i++) {
        void *ptr;
        status = cumr_allocate(mr, KIB, stream, &ptr);
        if (status == CUMR_OK) status = cumr_deallocate(mr, ptr);
    }
    assert_ok(status);
    host_stream_destroy(stream);
    assert_ok(cumr_policy_reload(policy, script("report() return env.previous")));
    assert_flat(*state);
}

#define WITH(test, label, ...)                                                                     \
    { #test " (" label ")", test, script_setup, teardown, &(__VA_ARGS__) }

/* A GPU takes minutes to map that much. With the collector stopped, only a full device collects. */
#define OVER_EACH_RESOURCE(test)                                                                   \
    WITH(test, "cache", (dropping){"cumr.CachingMemoryResource:new(0)", true}),                    \
        WITH(test, "pool", (dropping){"Base:new(0, {})", true}),                                   \
        WITH(test, "VMM", (dropping){"cumr.VirtualMemoryResource:new(0)", false}),                 \
        WITH(test, "adaptor", (dropping){"cumr.Adaptor:new(Base:new(0, {}))", false}),             \
        WITH(test, "generational mode",                                                            \
             (dropping){"collectgarbage('generational') and Base:new(0, {})", false}),             \
        WITH(test, "stopped collector",                                                            \
             (dropping){"collectgarbage('stop') and cumr.CachingMemoryResource:new(0)", false}),   \
        WITH(test, "overridden deallocate",                                                        \
             (dropping){"recording(cumr.CachingMemoryResource, ''):new(0)", false})

#define IN_BOTH_MODES(test, label, overrides)                                                      \
    WITH(test, label ", incremental", (pairing){"incremental", overrides}),                        \
        WITH(test, label ", generational", (pairing){"generational", overrides})

int main(void) {
    const struct CMUnitTest tests[] = {
        OVER_EACH_RESOURCE(a_script_drops_a_hundred_times_the_size_of_the_device),
        OVER_EACH_RESOURCE(a_policy_drops_a_hundred_times_the_size_of_the_device),
        IN_BOTH_MODES(a_million_pairs_from_lua_leave_the_heap_flat, "plain", false),
        IN_BOTH_MODES(a_million_pairs_from_lua_leave_the_heap_flat, "overriding", true),
        IN_BOTH_MODES(a_million_pairs_from_c_leave_the_heap_of_a_policy_flat, "overriding", true),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

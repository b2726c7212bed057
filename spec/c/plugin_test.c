/* libcumr_plugin.so. It has one policy for the process, so each test gets its own process. Opening
 * a GPU is slow, and those that have no use for one choose the simulator. */
#include "c/script.h"
#include "hosts/instance.h"
#include "resources/cache/interface.h"

#include <cumr/plugin.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PRELUDE "local cumr = require 'cumr'; local Base = cumr.DeviceMemoryResource\n"

/* A refusal is the one way that a script of the plug-in has to talk to its host. */
enum { QUESTION = 13, STREAMS = 4 };

static const char counting[] =
    PRELUDE "local mr, allocated, freed = Base:new(env.device, {}), 0, 0\n"
            "function mr:allocate(size, stream)\n"
            "  if size == 13 then return nil, ('<%d %d>'):format(allocated, freed) end\n"
            "  allocated = allocated + size\n"
            "  return Base.allocate(self, size, stream)\n"
            "end\n"
            "function mr:deallocate(ptr, size, stream)\n"
            "  freed = freed + size\n"
            "  return Base.deallocate(self, ptr, size, stream)\n"
            "end\n"
            "return mr";

static void use_policy(const char *body) {
    setenv("CUMR_POLICY", script(body), 1);
}

static void use_simulator(void) {
    assert_ok(cumr_backend_select("sim"));
}

static void assert_refused(size_t size, int device, cumr_status status, const char *cause) {
    assert_null(cumr_plugin_alloc(size, device, NULL));
    assert_int_equal(last_report_status(), status);
    assert_reported(cause);
}

static void assert_counted(size_t allocated, size_t freed) {
    char expected[64];
    snprintf(expected, sizeof expected, "<%zu %zu>", allocated, freed);
    assert_refused(QUESTION, 0, CUMR_ERROR_REFUSED, expected);
}

typedef struct {
    void *ptr;
    size_t size;
    CUstream stream;
} allocation;

static cumr_status free_allocation(void *argument) {
    const allocation *self = argument;
    cumr_plugin_free(self->ptr, self->size, 0, self->stream);
    return CUMR_OK;
}

TEST(a_policy_counts_a_replay_and_its_last_pointers_outlive_it) {
    use_policy(counting);
    CUstream streams[STREAMS] = {NULL};
    for (size_t i = 1; i < STREAMS; i++) streams[i] = host_stream_create();
    allocation live[24] = {0};
    size_t allocated = 0, freed = 0;
    uint32_t seed = 1;
    for (int step = 0; step < 600; step++) {
        size_t index = next_random(&seed) % COUNT_OF(live);
        allocation *slot = &live[index];
        if (slot->ptr) {
            assert_true(is_filled(slot->ptr, slot->size, (unsigned char)index, slot->stream));
            free_allocation(slot);
            freed += slot->size;
            *slot = (allocation){0};
            continue;
        }
        slot->size = QUESTION + 1 + next_random(&seed) % (64 * KIB);
        slot->stream = streams[next_random(&seed) % STREAMS];
        slot->ptr = cumr_plugin_alloc(slot->size, 0, slot->stream);
        assert_non_null(slot->ptr);
        assert_int_equal((uintptr_t)slot->ptr % CUMR_ALIGNMENT, 0);
        queue_fill(slot->ptr, slot->size, (unsigned char)index, slot->stream);
        allocated += slot->size;
    }
    assert_true(allocated > freed);
    assert_counted(allocated, freed);

    cumr_plugin_close();
    cumr_plugin_close();
    assert_refused(KIB, 0, CUMR_ERROR_STATE_CLOSED, "closed");
    for (size_t i = 0; i < COUNT_OF(live); i++) {
        if (!live[i].ptr) continue;
        assert_true(is_filled(live[i].ptr, live[i].size, (unsigned char)i, live[i].stream));
        assert_ok(on_fresh_thread(free_allocation, &live[i]));
    }
    for (size_t i = 1; i < STREAMS; i++) host_stream_destroy(streams[i]);
}

TEST(with_no_policy_it_allocates_from_a_cache_and_takes_no_settings) {
    use_simulator();
    unsetenv("CUMR_POLICY");
    setenv("CUMR_SETTINGS", "limit=1GiB", 1);
    assert_refused(KIB, 0, CUMR_ERROR_INVALID_ARGUMENT, "no script to read the setting \"limit\"");
    setenv("CUMR_SETTINGS", "", 1);
    void *ptr = cumr_plugin_alloc(KIB, 0, NULL);
    assert_true(is_usable(ptr, KIB));
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 1);
    cumr_plugin_free(ptr, KIB, 0, NULL);
    cumr_plugin_close();
}

TEST(a_policy_that_does_not_load_is_reported_and_nothing_stands_in) {
    use_simulator();
    setenv("CUMR_POLICY", SOURCE_DIR "/absent.lua", 1);
    assert_refused(KIB, 0, CUMR_ERROR_INVALID_ARGUMENT, "absent.lua");
    assert_refused(KIB, 0, CUMR_ERROR_INVALID_ARGUMENT, "absent.lua");
    use_policy("return return");
    assert_refused(KIB, 0, CUMR_ERROR_SCRIPT, "policy.lua:1:");
    use_policy("return");
    assert_refused(KIB, 0, CUMR_ERROR_SCRIPT, "must be a resource");
}

TEST(settings_are_split_and_trimmed_and_bad_ones_are_named) {
    static const struct {
        const char *text;
        cumr_status status;
        const char *report;
    } cases[] = {
        {"", CUMR_ERROR_SCRIPT, "<nil|nil>"},
        {"a=1,b=2 GiB", CUMR_ERROR_SCRIPT, "<1|2 GiB>"},
        {" a = x=y ,, b=,\n", CUMR_ERROR_SCRIPT, "<x=y|>"},
        {"a=1,a=2", CUMR_ERROR_SCRIPT, "<2|nil>"},
        {"a=1,verbose", CUMR_ERROR_INVALID_ARGUMENT, "CUMR_SETTINGS has \"verbose\""},
        {" =1", CUMR_ERROR_INVALID_ARGUMENT, "CUMR_SETTINGS has \"=1\""},
    };
    use_simulator();
    use_policy("error(('<%s|%s>'):format(env.settings.a, env.settings.b))");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        setenv("CUMR_SETTINGS", cases[i].text, 1);
        assert_refused(KIB, 0, cases[i].status, cases[i].report);
    }
}

TEST(limits_come_from_a_variable_and_bad_ones_are_named) {
    static const struct {
        const char *text;
        cumr_status status;
        const char *report;
    } cases[] = {
        {"max_load_instructions=none", CUMR_ERROR_SCRIPT, "all done"},
        {"max_nesting = 3, max_load_instructions=1000", CUMR_ERROR_SCRIPT, "budget of 1000 "},
        {"max_heap_bytes=1MiB,max_callback_instructions=1", CUMR_ERROR_SCRIPT, "cap of 1048576 "},
        {"heap=1GiB", CUMR_ERROR_INVALID_ARGUMENT, "\"heap\"; the limits are max_load_"},
        {"max_nesting=0", CUMR_ERROR_INVALID_ARGUMENT, "max_nesting=0; write a whole number"},
        {"max_heap_bytes=lots", CUMR_ERROR_INVALID_ARGUMENT, "max_heap_bytes=lots"},
        {"max_nesting", CUMR_ERROR_INVALID_ARGUMENT, "CUMR_LIMITS has \"max_nesting\""},
    };
    use_simulator();
    use_policy("local list = {} for i = 1, 200000 do list[i] = i end error('all done')");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        setenv("CUMR_LIMITS", cases[i].text, 1);
        assert_refused(KIB, 0, cases[i].status, cases[i].report);
    }
}

TEST(bad_requests_are_reported_and_empty_ones_are_quiet) {
    use_simulator();
    use_policy(counting);
    int stray;
    assert_null(cumr_plugin_alloc(0, 0, NULL));
    cumr_plugin_free(NULL, 0, 0, NULL);
    assert_int_equal(report_count(), 0);
    cumr_plugin_free(&stray, 4, 0, NULL);
    assert_reported("not allocated on device 0");
    assert_refused(KIB, 5, CUMR_ERROR_INVALID_ARGUMENT, "device 5 does not exist");
    assert_refused(KIB, -1, CUMR_ERROR_INVALID_ARGUMENT, "device -1 does not exist");

    void *ptr = cumr_plugin_alloc(KIB, 0, NULL);
    cumr_plugin_free(ptr, KIB, 99, NULL);
    assert_reported("device 99 does not exist");
    cumr_plugin_free(ptr, 1, 0, NULL);
    cumr_plugin_free(ptr, KIB, 0, NULL);
    assert_reported("double free");
    assert_counted(KIB, KIB);
    assert_refused(MIB << 20, 0, CUMR_ERROR_OUT_OF_MEMORY, "out of memory");
    cumr_plugin_close();
    cumr_plugin_free(ptr, KIB, 0, NULL);
    assert_reported("double free");
}

TEST(each_device_gets_its_own_run_when_it_is_first_used) {
    use_simulator();
    configure_simulator(0, 3);
    use_policy(counting);
    void *on_two = cumr_plugin_alloc(KIB, 2, NULL);
    assert_live(CUMR_LIVE_POOLS, 1);
    void *on_zero = cumr_plugin_alloc(2 * KIB, 0, NULL);
    assert_live(CUMR_LIVE_POOLS, 2);
    cumr_plugin_free(on_two, KIB, 2, NULL);
    assert_counted(2 * KIB, 0);
    cumr_plugin_free(on_zero, 2 * KIB, 0, NULL);
    cumr_plugin_close();
}

TEST(pytorchs_hooks_for_record_stream_and_empty_cache_reach_every_device) {
    void (*record_stream)(void *, CUstream) = cumr_plugin_record_stream;
    void (*reset)(void) = cumr_plugin_trim;
    use_simulator();
    configure_simulator(0, 3);
    unsetenv("CUMR_POLICY");
    reset();
    CUstream side = host_stream_create();
    void *on_zero = cumr_plugin_alloc(4 * MIB, 0, NULL);
    void *on_two = cumr_plugin_alloc(4 * MIB, 2, NULL);
    assert_ok(cumr_sim_hold(0, side));
    record_stream(on_two, side);
    record_stream(&side, side);
    cumr_plugin_free(on_two, 4 * MIB, 2, NULL);
    void *next = cumr_plugin_alloc(4 * MIB, 2, NULL);
    assert_ptr_not_equal(next, on_two);
    assert_ok(cumr_sim_resume(0, side));
    cumr_plugin_free(next, 4 * MIB, 2, NULL);
    cumr_plugin_free(on_zero, 4 * MIB, 0, NULL);
    reset();
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 0);
    cumr_plugin_close();
    reset();
    assert_int_equal(report_count(), 0);
    host_stream_destroy(side);
}

TEST(a_close_before_the_first_allocation_is_for_good) {
    use_simulator();
    use_policy("error('it ran')");
    cumr_plugin_close();
    assert_refused(KIB, 0, CUMR_ERROR_STATE_CLOSED, "closed");
}

static void add_bytes(void *sum, const cumr_stats_figures *figures) {
    if (!figures->tag && !figures->max_size) *(size_t *)sum += figures->current_bytes;
}

static void assert_instance_has(cumr_instance *instance, size_t current, size_t earlier) {
    size_t sums[2] = {0};
    assert_ok(cumr_instance_visit_stats(instance, 0, add_bytes, &sums[0], &sums[1]));
    assert_int_equal(sums[0], current);
    assert_int_equal(sums[1], earlier);
}

TEST(an_instance_counts_across_a_reload_and_its_pointers_outlive_it) {
    use_simulator();
    use_policy("error('an instance read CUMR_POLICY')");
    cumr_instance *instance;
    cumr_resource *mr;
    void *before, *after;
    assert_ok(cumr_instance_open(script(counting), NULL, 0, 0, true, &instance));
    assert_ok(cumr_instance_resource(instance, 0, &mr));
    assert_ok(cumr_allocate(mr, KIB, NULL, &before));
    assert_ok(cumr_instance_reload_with(instance, script(counting), NULL, 0));
    assert_ok(cumr_allocate(mr, 2 * KIB, NULL, &after));
    assert_instance_has(instance, 2 * KIB, KIB);
    assert_ok(cumr_deallocate(mr, before));
    assert_instance_has(instance, 2 * KIB, 0);

    cumr_instance_close(instance);
    assert_int_equal(cumr_allocate(mr, KIB, NULL, &before), CUMR_ERROR_STATE_CLOSED);
    assert_int_equal(cumr_instance_reload_with(instance, script(counting), NULL, 0),
                     CUMR_ERROR_STATE_CLOSED);
    assert_true(is_usable(after, 2 * KIB));
    assert_ok(cumr_deallocate(mr, after));
}

TEST(a_caches_block_counts_as_captured_on_the_per_thread_stream_too) {
    use_simulator();
    cumr_resource *mr;
    cumr_context *context;
    CUgraph graph;
    void *ptrs[2];
    assert_ok(cumr_caching_memory_resource_create(0, NULL, &mr));
    assert_ok(cumr_context_get(0, &context));
    assert_int_equal(cumr_driver.context_push(context->handle), CUDA_SUCCESS);
    for (size_t is_capturing = 0; is_capturing < 2; is_capturing++) {
        bool is_captured;
        if (is_capturing)
            cumr_driver.stream_begin_capture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL);
        assert_int_equal(cumr_per_thread_stream_is_capturing(context), is_capturing);
        assert_ok(cumr_allocate(mr, KIB, CU_STREAM_PER_THREAD, &ptrs[is_capturing]));
        assert_ok(cumr_cache_is_captured(mr, ptrs[is_capturing], &is_captured));
        assert_int_equal(is_captured, is_capturing);
    }
    assert_int_equal(cumr_driver.stream_end_capture(CU_STREAM_PER_THREAD, &graph), CUDA_SUCCESS);
    assert_int_equal(cumr_driver.graph_destroy(graph), CUDA_SUCCESS);
    for (size_t i = 0; i < COUNT_OF(ptrs); i++) assert_ok(cumr_deallocate(mr, ptrs[i]));
    cumr_resource_release(mr);
    cumr_poll();
    assert_int_equal(cumr_driver.context_pop(&(CUcontext){NULL}), CUDA_SUCCESS);
}

static void *freed_late;

/* As the static destructors of a framework do, after the plug-in and the driver have ended. */
static void use_after_the_end(void) {
    cumr_plugin_free(freed_late, KIB, 0, NULL);
    cumr_plugin_free(cumr_plugin_alloc(KIB, 0, NULL), KIB, 0, NULL);
}

static int exit_with_live_pointers(void) {
    atexit(use_after_the_end);
    use_policy(PRELUDE "local mr = Base:new(env.device, {})\n"
                       "function mr:deallocate(...)\n"
                       "  io.write('freed;')\n"
                       "  return Base.deallocate(self, ...)\n"
                       "end\n"
                       "scratch = mr:allocate(256)\n"
                       "return mr");
    freed_late = cumr_plugin_alloc(KIB, 0, NULL);
    return freed_late && cumr_plugin_alloc(KIB, 0, NULL) ? EXIT_SUCCESS : EXIT_FAILURE;
}

TEST(an_exit_with_live_pointers_closes_the_policy_and_is_quiet) {
    char output[KIB];
    int code = run_self("exit", output, sizeof output);
    assert_string_equal(output, "freed;");
    assert_int_equal(code, 0);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ISOLATED(a_policy_counts_a_replay_and_its_last_pointers_outlive_it),
        ISOLATED(with_no_policy_it_allocates_from_a_cache_and_takes_no_settings),
        ISOLATED(a_policy_that_does_not_load_is_reported_and_nothing_stands_in),
        ISOLATED(settings_are_split_and_trimmed_and_bad_ones_are_named),
        ISOLATED(limits_come_from_a_variable_and_bad_ones_are_named),
        ISOLATED(bad_requests_are_reported_and_empty_ones_are_quiet),
        ISOLATED(each_device_gets_its_own_run_when_it_is_first_used),
        ISOLATED(pytorchs_hooks_for_record_stream_and_empty_cache_reach_every_device),
        ISOLATED(a_close_before_the_first_allocation_is_for_good),
        ISOLATED(an_instance_counts_across_a_reload_and_its_pointers_outlive_it),
        ISOLATED(a_caches_block_counts_as_captured_on_the_per_thread_stream_too),
        cmocka_unit_test(an_exit_with_live_pointers_closes_the_policy_and_is_quiet),
    };
    const char *name = argc > 1 ? argv[1] : NULL;
    if (name && strcmp(name, "exit") == 0) return exit_with_live_pointers();
    return run_tests_or_one(tests, COUNT_OF(tests), name);
}

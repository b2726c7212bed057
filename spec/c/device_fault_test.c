/* After a kernel has faulted, the driver fails every call for the rest of the process. Each scene
 * has a process of its own, whose lines are counted. */
#include "c/process.h"
#include "c/script.h"
#include "core/device/footprint.h"

#include <cumr/plugin.h>

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

enum { CACHE, POOL, VIRTUAL, SYNCHRONOUS, QUOTA, RESOURCES };
enum { BLOCKS = 100, PATIENCE_SECONDS = 60, EXIT_NO_KERNEL = 77 };

static CUstream stream;
static cumr_resource *resources[RESOURCES];
static void *blocks[RESOURCES][BLOCKS];
static const char *fault_name = "CUDA_ERROR_ASSERT";

static void find(void *function, const char *name) {
    void *address = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    EXPECT(address);
    memcpy(function, &address, sizeof address);
}

static void launch_a_trap(void) {
    static const char source[] = ".version 7.0\n.target sm_70\n.address_size 64\n"
                                 ".visible .entry stop() { trap; }\n";
    PFN_cuModuleLoadData_v2000 load;
    PFN_cuModuleGetFunction_v2000 get_function;
    PFN_cuLaunchKernel_v4000 launch;
    CUmodule module;
    CUfunction kernel;
    find(&load, "cuModuleLoadData");
    find(&get_function, "cuModuleGetFunction");
    find(&launch, "cuLaunchKernel");
    if (load(&module, source) != CUDA_SUCCESS) _exit(EXIT_NO_KERNEL);
    EXPECT(get_function(&kernel, module, "stop") == CUDA_SUCCESS);
    EXPECT(launch(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL) == CUDA_SUCCESS);
}

/* Behind cumr's back, as a host's kernel does it. The calls that follow hold the simulator to the
 * driver. */
static void fault(void) {
    CUcontext current;
    CUdeviceptr ptr;
    int count;
    context_push();
    if (gate_is_simulated()) EXPECT_OK(cumr_sim_fail_device());
    else launch_a_trap();
    CUresult result = cumr_driver.context_synchronize();
    EXPECT(result != CUDA_SUCCESS && cumr_driver.memory_allocate(&ptr, 1) == result);
    EXPECT(cumr_driver.get_error_name(result, &fault_name) == CUDA_SUCCESS);
    EXPECT(cumr_driver.device_get_count(&count) == CUDA_SUCCESS);
    EXPECT(cumr_driver.context_get_current(&current) == CUDA_SUCCESS);
    cumr_driver.context_pop(&current);
}

static void acquire_everything(void) {
    stream = host_stream_create();
    resources[CACHE] = source_create(SOURCE_CACHE);
    resources[POOL] = source_create(SOURCE_POOL);
    resources[VIRTUAL] = source_create(SOURCE_VMM);
    EXPECT_OK(cumr_synchronous_memory_resource_create(0, &resources[SYNCHRONOUS]));
    cumr_resource *cache = source_cache(0);
    EXPECT_OK(cumr_quota_create(cache, &resources[QUOTA]));
    cumr_resource_release(cache);
    for (int i = 0; i < RESOURCES; i++)
        for (int j = 0; j < BLOCKS; j++) {
            blocks[i][j] = allocate_on(resources[i], j % 10 ? KIB : 2 * MIB, j % 3 ? stream : NULL);
            if (j % 7 == 0) EXPECT_OK(cumr_record_stream(resources[i], blocks[i][j], stream));
        }
}

static void release_everything(int first) {
    cumr_footprint footprint;
    for (int i = first; i < first + RESOURCES; i++) {
        for (int j = 0; j < BLOCKS; j++)
            EXPECT_OK(cumr_deallocate(resources[i % RESOURCES], blocks[i % RESOURCES][j]));
        cumr_resource_release(resources[i % RESOURCES]);
    }
    cumr_poll();
    for (cumr_live_kind kind = 0; kind <= CUMR_LIVE_STREAMS; kind++) EXPECT(!cumr_live_count(kind));
    cumr_footprint_read(0, &footprint);
    EXPECT(footprint.bytes[CUMR_ALL_SIZES].current == 0);
}

static void release_first(int first) {
    acquire_everything();
    fault();
    release_everything(first);
}

static void call_first(int first) {
    void *ptr;
    acquire_everything();
    fault();
    if (first != POOL) { /* the driver goes on mapping pages */
        EXPECT_OK(cumr_allocate(resources[first], 512 * MIB, NULL, &ptr));
        EXPECT_FAILURE(cumr_device_sync(0), CUMR_ERROR_DRIVER, fault_name);
        EXPECT_OK(cumr_deallocate(resources[first], ptr));
    }
    for (int i = first; i < first + RESOURCES; i++)
        EXPECT_FAILURE(cumr_allocate(resources[i % RESOURCES], 512 * MIB, NULL, &ptr),
                       CUMR_ERROR_DRIVER, fault_name);
    EXPECT_FAILURE(cumr_allocate(resources[CACHE], KIB, NULL, &ptr), CUMR_ERROR_DRIVER, fault_name);
    EXPECT_FAILURE(cumr_resource_trim(resources[CACHE], 0), CUMR_ERROR_DRIVER, fault_name);
    EXPECT_FAILURE(cumr_virtual_sleep(resources[VIRTUAL], NULL, NULL), CUMR_ERROR_DRIVER,
                   fault_name);
    EXPECT_FAILURE(cumr_device_sync(0), CUMR_ERROR_DRIVER, fault_name);
    release_everything(0);
}

/* A full cache waits for marks, and must not take the fault for a lack of memory. */
static void run_out(int unused) {
    (void)unused;
    void *ptr;
    cumr_resource *mr = source_cache(2 * MIB);
    stream = host_stream_create();
    ptr = allocate(mr, 2 * MIB);
    EXPECT_OK(cumr_record_stream(mr, ptr, stream));
    EXPECT_OK(cumr_deallocate(mr, ptr));
    fault();
    EXPECT_FAILURE(cumr_allocate(mr, 2 * MIB, NULL, &ptr), CUMR_ERROR_DRIVER, fault_name);
    cumr_resource_release(mr);
    EXPECT(!cumr_live_count(CUMR_LIVE_PHYSICAL_ALLOCATIONS));
}

static void release_at_exit(void) {
    release_everything(0);
}

static void exit_with_everything(int unused) {
    (void)unused;
    acquire_everything();
    atexit(release_at_exit);
    fault();
}

static void go_on_through_the_plugin(int unused) {
    (void)unused;
    stream = host_stream_create();
    for (int i = 0; i < BLOCKS; i++) blocks[0][i] = cumr_plugin_alloc(KIB, 0, stream);
    fault();
    for (int i = 0; i < BLOCKS; i++) {
        EXPECT(!cumr_plugin_alloc(512 * MIB, 0, stream));
        cumr_plugin_record_stream(blocks[0][i], stream);
        cumr_plugin_free(blocks[0][i], KIB, 0, stream);
    }
}

typedef struct {
    const char *name;
    void (*play)(int argument);
    int argument;
    size_t lines;
} scene;

static const scene scenes[] = {
    {"releases are quiet, first the cache's", release_first, CACHE, 0},
    {"releases are quiet, first a pool's", release_first, POOL, 0},
    {"releases are quiet, first those of virtual memory", release_first, VIRTUAL, 0},
    {"releases are quiet, first the synchronous ones", release_first, SYNCHRONOUS, 0},
    {"calls name the fault, once one has met it after the cache's", call_first, CACHE, 0},
    {"calls name the fault, first a pool's", call_first, POOL, 0},
    {"calls name the fault, once one has met it after virtual memory's", call_first, VIRTUAL, 0},
    {"a full cache names the fault", run_out, 0, 0},
    {"releases at exit are quiet", exit_with_everything, 0, 0},
    {"of the failures that have no caller, one is reported", go_on_through_the_plugin, 0, 1},
};

TEST(play_in_another_process) {
    const scene *self = *state;
    char output[4096];
    size_t lines = 0;
    int code = run_self(self->name, output, sizeof output);
    if (code == EXIT_NO_KERNEL) skip();
    for (const char *at = output; *at; at++) lines += *at == '\n';
    if (code || lines != self->lines) fail_msg("exit code %d after:\n%s", code, output);
    if (lines) assert_contains(output, "CUDA_ERROR_");
}

int main(int count, char **arguments) {
    struct CMUnitTest tests[COUNT_OF(scenes)];
    for (size_t i = 0; i < COUNT_OF(scenes); i++) {
        tests[i] = (struct CMUnitTest){.name = scenes[i].name,
                                       .test_func = play_in_another_process,
                                       .initial_state = (void *)&scenes[i]};
        if (count < 2 || strcmp(arguments[1], scenes[i].name) != 0) continue;
        alarm(PATIENCE_SECONDS);
        scenes[i].play(scenes[i].argument);
        return 0;
    }
    return count < 2 ? cmocka_run_group_tests(tests, NULL, NULL) : 2;
}

/* The ways in which a program finds the driver's functions. */
#include "job/scene.h"

#include <dlfcn.h>

#undef cuGetProcAddress
CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags);
CUresult cuMemAllocAsync_ptsz(CUdeviceptr *ptr, size_t size, CUstream stream);

static const char *route;

static bool is(const char *name) {
    return strcmp(route, name) == 0;
}

static void *by_symbol(const char *symbol) {
    void *handle = is("default") ? RTLD_DEFAULT
                   : is("next")  ? RTLD_NEXT
                   : is("self")  ? dlopen(NULL, RTLD_NOW)
                                 : dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    return dlsym(handle, symbol);
}

/* As a runtime does it: dlsym for one function, which is then asked for itself. */
static void *as_runtime(const char *name, int version, cuuint64_t flags) {
    PFN_cuGetProcAddress_v12000 get_address;
    void *address = by_symbol("cuGetProcAddress_v2");
    memcpy(&get_address, &address, sizeof address);
    OK(get_address("cuGetProcAddress", &address, version, flags, NULL));
    memcpy(&get_address, &address, sizeof address);
    OK(get_address(name, &address, version, flags, NULL));
    return address;
}

static void find(const char *name, const char *symbol, bool is_per_thread, void *function) {
    void *address = NULL;
    cuuint64_t flags = is_per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    if (is("first")) OK(cuGetProcAddress(name, &address, 11030, flags));
    else if (is("second")) OK(cuGetProcAddress_v2(name, &address, 12000, flags, NULL));
    else if (is("runtime12")) address = as_runtime(name, 12020, flags);
    else if (is("runtime13")) address = as_runtime(name, 13000, flags);
    else address = by_symbol(symbol);
    CHECK(address);
    memcpy(function, &address, sizeof address);
}

/* Only the thread's own stream is capturing, so only there does a request take no memory. */
static void check_per_thread(PFN_cuMemAllocAsync_v11020 allocate) {
    CUdeviceptr ptr;
    CUgraph graph;
    REFUSED(allocate(&ptr, 2 * LIMIT, NULL));
    OK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(allocate(&ptr, 2 * LIMIT, NULL));
    OK(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
}

SCENE(route) {
    PFN_cuMemAlloc_v3020 allocate = cuMemAlloc;
    PFN_cuMemFree_v3020 release = cuMemFree;
    PFN_cuMemAllocAsync_v11020 ordered = cuMemAllocAsync, per_thread = cuMemAllocAsync_ptsz;
    CUdeviceptr ptr, other;
    route = word;
    if (!is("linked")) {
        find("cuMemAlloc", "cuMemAlloc_v2", false, &allocate);
        find("cuMemFree", "cuMemFree_v2", true, &release);
        find("cuMemAllocAsync", "cuMemAllocAsync", false, &ordered);
        find("cuMemAllocAsync", "cuMemAllocAsync_ptsz", true, &per_thread);
    }
    open_device(0);
    OK(allocate(&ptr, LIMIT));
    REFUSED(allocate(&other, MIB));
    REFUSED(ordered(&other, MIB, NULL));
    OK(release(ptr));
    check_per_thread(per_thread);
    check_all_is_free();
}

/* What is not hooked is the driver's own, so it costs nothing. */
SCENE(other_names) {
    void *address = &address;
    CUdriverProcAddressQueryResult outcome;
    route = "handle";
    CHECK(by_symbol("cuLaunchKernel") == true_function("cuLaunchKernel"));
    OK(cuGetProcAddress_v2("cuStreamCreate", &address, 12000, 0, NULL));
    CHECK(address == true_function("cuStreamCreate"));
    CHECK(!by_symbol("cuMemAlloc_v9") && dlerror());
    CHECK(by_symbol("cuMemAlloc_v2") && !dlerror());
    cuGetProcAddress_v2("cuMem", &address, 12000, 0, &outcome);
    EQUAL(outcome, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    CHECK(!address);
}

SCENE(unseen) {
    PFN_cuInit_v2000 initialize;
    void *address = true_function("cuInit");
    memcpy(&initialize, &address, sizeof address);
    OK(initialize(0));
}

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} nvml_memory;

static void check_nvml(void *library, size_t used) {
    int (*get_device)(unsigned, void **), (*first)(void *, void *), (*second)(void *, void *);
    void *device, *addresses[] = {dlsym(library, "nvmlDeviceGetHandleByIndex_v2"),
                                  dlsym(library, "nvmlDeviceGetMemoryInfo"),
                                  dlsym(library, "nvmlDeviceGetMemoryInfo_v2")};
    unsigned long long figures[3];
    nvml_memory memory = {.version = sizeof memory | 2 << 24};
    memcpy(&get_device, &addresses[0], sizeof get_device);
    memcpy(&first, &addresses[1], sizeof first);
    memcpy(&second, &addresses[2], sizeof second);
    OK(get_device(0, &device));
    OK(first(device, figures));
    OK(second(device, &memory));
    CHECK(figures[0] == LIMIT && figures[1] == LIMIT - used && figures[2] == used);
    CHECK(memory.total == LIMIT && memory.free == LIMIT - used && memory.used == used);
    EQUAL(memory.reserved, 0);
    CHECK(first(device, NULL) != 0);
}

/* word is NVML's path. Asking it must not initialize the driver, or no child could be forked. */
SCENE(nvml) {
    int (*initialize)(void), count;
    CUdeviceptr ptr;
    void *library = dlopen(word, RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    void *address = dlsym(library, "nvmlInit_v2");
    memcpy(&initialize, &address, sizeof address);
    OK(initialize());
    check_nvml(library, 0);
    EQUAL(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
    open_device(0);
    OK(cuMemAlloc(&ptr, 64 * MIB));
    check_nvml(library, 64 * MIB);
}

/* word is a library. */
SCENE(deep_binding) {
    CHECK(dlopen("libcuda.so.1", RTLD_NOW | RTLD_DEEPBIND));
    CHECK(dlopen(word, RTLD_NOW | RTLD_DEEPBIND));
    open_device(0);
}

SCENE(other_name) {
    CHECK(dlopen("libcuda.so", RTLD_NOW) == dlopen("libcuda.so.1", RTLD_NOW));
}

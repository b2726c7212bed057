/* The driver's symbols, and cuGetProcAddress, which gives the same functions. */
#include "hosts/run/preload/preload.h"

static inline const run_calls *calls(void) {
    const run_calls *active = atomic_load_explicit(&preload_calls, memory_order_acquire);
    return active ? active : preload_start();
}

#define HOOK(field, name, suffix, version, parameters, arguments)                                  \
    CUresult hook_##field parameters PRELOAD_SYMBOL(#name suffix);                                 \
    CUresult hook_##field parameters {                                                             \
        const run_calls *active = calls();                                                         \
        return active->field ? active->field arguments : CUDA_ERROR_NOT_SUPPORTED;                 \
    }
RUN_CALLS(HOOK)

#define PER_THREAD_HOOK(field, name, suffix, version, parameters, arguments)                       \
    CUresult per_thread_##field parameters PRELOAD_SYMBOL(#name suffix "_ptsz");                   \
    CUresult per_thread_##field parameters {                                                       \
        if (!stream) stream = CU_STREAM_PER_THREAD;                                                \
        return hook_##field arguments;                                                             \
    }
RUN_STREAM_CALLS(PER_THREAD_HOOK)

CUresult per_thread_instantiate_with(CUgraphExec *exec, CUgraph graph,
                                     CUDA_GRAPH_INSTANTIATE_PARAMS *options)
    PRELOAD_SYMBOL("cuGraphInstantiateWithParams_ptsz");
CUresult per_thread_instantiate_with(CUgraphExec *exec, CUgraph graph,
                                     CUDA_GRAPH_INSTANTIATE_PARAMS *options) {
    if (!options || options->hUploadStream) return hook_instantiate_with(exec, graph, options);
    options->hUploadStream = CU_STREAM_PER_THREAD;
    CUresult result = hook_instantiate_with(exec, graph, options);
    options->hUploadStream = NULL;
    return result;
}

CUresult hook_init(unsigned flags) PRELOAD_SYMBOL("cuInit");
CUresult hook_init(unsigned flags) {
    PFN_cuInit_v2000 real = (PFN_cuInit_v2000)preload_needed(PRELOAD_DRIVER, "cuInit");
    preload_note_use();
    return real ? real(flags) : CUDA_ERROR_NO_DEVICE;
}

/* The first form, which every driver that has the second also has. */
static PFN_cuGetProcAddress_v11030 find_get_address(void) {
    static _Atomic(preload_function) real;
    if (!real) real = preload_needed(PRELOAD_DRIVER, "cuGetProcAddress");
    return (PFN_cuGetProcAddress_v11030)real;
}

static bool is_at(const preload_hook *hook, void *address) {
    void *known = NULL;
    cuuint64_t flags = hook->is_per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
                                           : CU_GET_PROC_ADDRESS_LEGACY_STREAM;
    if (find_get_address()) find_get_address()(hook->name, &known, hook->version, flags);
    return known == address ||
           preload_own(hook->library, hook->symbol) == (preload_pointer){address}.function;
}

/* The driver says which function a name, a version and the flags stand for, so no signature is
 * guessed. A name may stand for a function whose own name is longer. */
static CUresult substitute(CUresult result, const char *name, int version, void **address) {
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    bool is_newer = false;
    preload_note_use();
    if (result != CUDA_SUCCESS || !*address) return result;
    for (const preload_hook *hook = preload_hooks; hook->symbol; hook++) {
        if (!hook->name || strncmp(hook->symbol, name, strlen(name)) != 0) continue;
        if (is_at(hook, *address)) {
            *address = (preload_pointer){.function = hook->function}.address;
            return result;
        }
        is_newer |= strcmp(hook->name, name) == 0 && version > hook->version;
    }
    if (is_newer && !atomic_flag_test_and_set(&has_warned))
        preload_say(
            "cumr: the %s of CUDA %d.%d is newer than this cumr, which cannot count or limit "
            "what it does",
            name, version / 1000, version % 1000 / 10);
    return result;
}

CUresult hook_get_address(const char *name, void **address, int version, cuuint64_t flags)
    PRELOAD_SYMBOL("cuGetProcAddress");
CUresult hook_get_address(const char *name, void **address, int version, cuuint64_t flags) {
    if (!find_get_address()) return CUDA_ERROR_NOT_SUPPORTED;
    return substitute(find_get_address()(name, address, version, flags), name, version, address);
}

CUresult hook_get_address_2(const char *name, void **address, int version, cuuint64_t flags,
                            CUdriverProcAddressQueryResult *outcome)
    PRELOAD_SYMBOL("cuGetProcAddress_v2");
CUresult hook_get_address_2(const char *name, void **address, int version, cuuint64_t flags,
                            CUdriverProcAddressQueryResult *outcome) {
    static _Atomic(preload_function) found;
    if (!found) found = preload_needed(PRELOAD_DRIVER, "cuGetProcAddress_v2");
    PFN_cuGetProcAddress_v12000 real = (PFN_cuGetProcAddress_v12000)found;
    if (!real) return CUDA_ERROR_NOT_SUPPORTED;
    return substitute(real(name, address, version, flags, outcome), name, version, address);
}

#define ROW(name, suffix, version, is_per_thread, function)                                        \
    {PRELOAD_DRIVER, name suffix, name, version, is_per_thread, (preload_function)(function)},
#define HOOK_ROW(field, name, suffix, version, parameters, arguments)                              \
    ROW(#name, suffix, version, false, hook_##field)
#define PER_THREAD_ROW(field, name, suffix, version, parameters, arguments)                        \
    ROW(#name, suffix "_ptsz", version, true, per_thread_##field)

/* clang-format off */
const preload_hook preload_hooks[] = {
    RUN_CALLS(HOOK_ROW)
    RUN_STREAM_CALLS(PER_THREAD_ROW)
    ROW("cuGraphInstantiateWithParams", "_ptsz", 12000, true, per_thread_instantiate_with)
    ROW("cuInit", "", 2000, false, hook_init)
    ROW("cuGetProcAddress", "", 11030, false, hook_get_address)
    ROW("cuGetProcAddress", "_v2", 12000, false, hook_get_address_2)
    {PRELOAD_NVML, "nvmlDeviceGetMemoryInfo", .function = (preload_function)preload_nvml_memory},
    {PRELOAD_NVML, "nvmlDeviceGetMemoryInfo_v2", .function = (preload_function)preload_nvml_memory_2},
    {0}};
/* clang-format on */

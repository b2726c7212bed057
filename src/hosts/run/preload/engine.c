/* Loads the engine, once the process has initialized the driver itself. No lock is held meanwhile:
 * a hook may be called from a constructor, under the loader's. */
#include "hosts/run/preload/preload.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

_Atomic(const run_calls *) preload_calls;
static _Atomic(const run_calls *) driver_calls;
static const run_calls no_calls; /* under which every hook fails */
static atomic_bool is_used;

void preload_note_use(void) {
    if (!is_used) is_used = true;
}

const run_engine *preload_engine(void) {
    static _Atomic(const run_engine *) engine;
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    char path[PATH_MAX];
    Dl_info self;
    if (engine) return engine;
    dladdr(&no_calls, &self);
    int folder = (int)(basename(self.dli_fname) - self.dli_fname);
    snprintf(path, sizeof path, "%.*s" RUN_ENGINE_FILE, folder, self.dli_fname);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library) engine = dlsym(library, RUN_ENGINE_SYMBOL);
    if (engine) return engine;
    const char *cause = dlerror();
    if (!atomic_flag_test_and_set(&has_warned))
        preload_say("cumr: this process gets no device memory: %s", cause);
    return NULL;
}

/* A forked child cannot use its parent's driver, and the engine's locks may be held for good. */
static void stand_aside(void) {
    if (preload_calls) preload_calls = driver_calls;
}

static const run_calls *find_driver_calls(void) {
    const run_calls *none = NULL;
    run_calls *found = driver_calls ? NULL : malloc(sizeof *found);
    if (!found) return driver_calls;
#define FIND(field, name, suffix, version, parameters, arguments)                                  \
    found->field = (__typeof__(found->field))preload_own(PRELOAD_DRIVER, #name suffix);
    RUN_CALLS(FIND)
    if (atomic_compare_exchange_strong(&driver_calls, &none, found))
        pthread_atfork(NULL, NULL, stand_aside);
    else free(found);
    return driver_calls;
}

/* CUDA_ERROR_NO_DEVICE if the process has no driver. */
static CUresult ask_driver(preload_function (*find)(const char *library, const char *symbol)) {
    int count;
    PFN_cuDeviceGetCount_v2000 get_count =
        (PFN_cuDeviceGetCount_v2000)find(PRELOAD_DRIVER, "cuDeviceGetCount");
    return get_count ? get_count(&count) : CUDA_ERROR_NO_DEVICE;
}

const run_calls *preload_start(void) {
    CUresult state = ask_driver(preload_needed);
    const run_calls *driver = state == CUDA_ERROR_NO_DEVICE ? NULL : find_driver_calls();
    preload_note_use();
    if (!driver) return &no_calls;
    if (state != CUDA_SUCCESS) return driver; /* which then refuses the call in its own way */
    const run_engine *engine = preload_engine();
    PFN_cuGetProcAddress_v12000 get_address =
        (PFN_cuGetProcAddress_v12000)preload_own(PRELOAD_DRIVER, "cuGetProcAddress_v2");
    const run_calls *calls = engine ? engine->start(preload_job(), driver, get_address) : NULL;
    preload_calls = calls ? calls : &no_calls;
    return preload_calls;
}

/* A library that was loaded with RTLD_DEEPBIND or dlmopen does not see what is preloaded. */
__attribute__((destructor)) static void tell_of_unseen_use(void) {
    const char *library = preload_job_has_limit() ? preload_deeply_bound() : NULL;
    if (is_used && !library) return;
    CUresult state = ask_driver(preload_own);
    if (state != CUDA_SUCCESS && state != CUDA_ERROR_DEINITIALIZED) return;
    if (library)
        preload_say("cumr: process %d loaded %s with RTLD_DEEPBIND, so any memory that it took of "
                    "the driver was neither counted nor limited",
                    getpid(), library);
    else
        preload_say("cumr: process %d reached the driver past cumr, so its memory was neither "
                    "counted nor limited",
                    getpid());
}

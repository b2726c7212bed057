/* dlsym and dlopen. They are called before any constructor, and by sanitizers that are not ready
 * themselves. */
#include "hosts/run/preload/preload.h"

#include <dlfcn.h>
#include <stdio.h>

typedef void *(*lookup_function)(void *handle, const char *symbol);
typedef void *(*open_function)(const char *path, int flags);

/* The version of the C library's dlsym depends on its age and on the processor. */
__attribute__((noinline)) static lookup_function find_real(void) {
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"};
    static _Atomic(lookup_function) real;
    for (size_t i = 0; !real && i < sizeof versions / sizeof *versions; i++)
        real = (lookup_function)(preload_pointer){dlvsym(RTLD_NEXT, "dlsym", versions[i])}.function;
    return real;
}

preload_function preload_next(const char *symbol) {
    void *volatile address = find_real()(RTLD_NEXT, symbol); /* here the call must be no jump */
    return (preload_pointer){address}.function;
}

__attribute__((noinline)) static open_function find_real_open(void) {
    static _Atomic(preload_function) real;
    if (!real) real = preload_next("dlopen");
    return (open_function)real;
}

static preload_function find_in(const char *library, int flags, const char *symbol) {
    /* Never closed, since the function is kept. */
    void *handle = find_real_open()(library, RTLD_LAZY | flags);
    void *address = handle ? find_real()(handle, symbol) : NULL;
    if (!address) dlerror();
    return (preload_pointer){address}.function;
}

preload_function preload_own(const char *library, const char *symbol) {
    return find_in(library, RTLD_NOLOAD, symbol);
}

preload_function preload_needed(const char *library, const char *symbol) {
    return find_in(library, 0, symbol);
}

__attribute__((noinline)) static const preload_hook *find_hook(const char *symbol) {
    if (!(symbol[0] == 'c' && symbol[1] == 'u') && !(symbol[0] == 'n' && symbol[1] == 'v'))
        return NULL;
    for (const preload_hook *hook = preload_hooks; hook->symbol; hook++)
        if (strcmp(hook->symbol, symbol) == 0) return hook;
    return NULL;
}

/* A hook takes the place of the driver's function alone. Another library's function of that name is
 * left as it is, and with no driver the hook itself must not be found. */
__attribute__((noinline)) static void *look_up(void *handle, const preload_hook *hook) {
    void *ours = (preload_pointer){.function = hook->function}.address;
    void *drivers = (preload_pointer){.function = preload_own(hook->library, hook->symbol)}.address;
    if (drivers && handle == RTLD_NEXT) return ours;
    void *found = find_real()(handle, hook->symbol);
    if (found == ours && !drivers)
        return (preload_pointer){.function = preload_next(hook->symbol)}.address;
    return found && found == drivers ? ours : found;
}

/* What RTLD_NEXT and RTLD_DEFAULT find depends on the caller, whom the C library knows by the
 * return address. So the last call must be a jump, and this file is always compiled with
 * optimization. */
void *preload_dlsym(void *handle, const char *symbol) PRELOAD_SYMBOL("dlsym");
__attribute__((no_profile_instrument_function)) void *preload_dlsym(void *handle,
                                                                    const char *symbol) {
    const preload_hook *hook = find_hook(symbol);
    if (hook) return look_up(handle, hook);
    return find_real()(handle, symbol);
}

static char deep_name[256];
static atomic_bool has_deep_name;

const char *preload_deeply_bound(void) {
    return has_deep_name ? deep_name : NULL;
}

/* Gives the path to open. The driver's own libraries may be bound in any way, and the simulator has
 * only one of the driver's two names. */
__attribute__((noinline)) static const char *note_open(const char *path, int flags) {
    static atomic_flag is_taken = ATOMIC_FLAG_INIT;
    if (!path) return path;
    const char *name = basename(path);
    bool is_drivers = strncmp(name, "libcuda.", 8) == 0 || strncmp(name, "libnvidia-", 10) == 0;
    if (flags & RTLD_DEEPBIND && !is_drivers && !atomic_flag_test_and_set(&is_taken)) {
        snprintf(deep_name, sizeof deep_name, "%s", name);
        has_deep_name = true;
    }
    if (strcmp(path, "libcuda.so") != 0) return path;
    const char *preloaded = run_variable(preload_job(), RUN_PRELOAD);
    return preloaded && strstr(preloaded, RUN_SIMULATOR_FILE) ? PRELOAD_DRIVER : path;
}

/* The caller decides the folders that are searched, so this ends in a jump too. */
void *preload_dlopen(const char *path, int flags) PRELOAD_SYMBOL("dlopen");
__attribute__((no_profile_instrument_function)) void *preload_dlopen(const char *path, int flags) {
    path = note_open(path, flags);
    return find_real_open()(path, flags);
}

/* dlsym. It is called before any constructor, and by sanitizers that are not ready themselves. */
#include "hosts/run/preload/preload.h"

#include <dlfcn.h>

typedef void *(*lookup_function)(void *handle, const char *symbol);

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

preload_function preload_own(const char *library, const char *symbol) {
    /* Never closed, since the function is kept. */
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *address = handle ? find_real()(handle, symbol) : NULL;
    if (!address) dlerror();
    return (preload_pointer){address}.function;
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

/* A program that knows only the driver. It succeeds if 1 MiB fits and 1 GiB does not. */
#include <dlfcn.h>
#include <stddef.h>

typedef union {
    void *address;
    int (*init)(unsigned flags);
    int (*create)(void **context, unsigned flags, int device);
    int (*allocate)(void **ptr, size_t size);
} function;

static function find(const char *name) {
    return (function){dlsym(dlopen("libcuda.so.1", RTLD_NOW), name)};
}

int main(void) {
    void *made;
    return find("cuInit").init(0) || find("cuCtxCreate_v2").create(&made, 0, 0) ||
           find("cuMemAlloc_v2").allocate(&made, 1 << 20) ||
           find("cuMemAlloc_v2").allocate(&made, 1 << 30) != 2;
}

/* A library with names like the driver's, which also looks for names from where it stands. */
#include <dlfcn.h>

const char *cudnnCreate(void);
const char *cudnnCreate(void) {
    return "its own cudnnCreate";
}

const char *cuInit(void);
const char *cuInit(void) {
    return "its own cuInit";
}

/* It is loaded with RTLD_LOCAL, so only a search that begins here sees it. */
const char *what_i_find(void);
const char *what_i_find(void) {
    if (!dlsym(RTLD_DEFAULT, "cudnnCreate")) return "not itself";
    return dlsym(RTLD_NEXT, "cudnnCreate") ? "itself as the next" : "itself, and no next";
}

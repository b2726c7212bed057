/* Keeps the job's variables, since a program may clear its environment or write its title there. */
#include "hosts/run/preload/preload.h"

#include <pthread.h>
#include <stdlib.h>

static char **kept;

static bool is_the_jobs(const char *variable) {
    return strncmp(variable, RUN_PREFIX, strlen(RUN_PREFIX)) == 0;
}

static void keep(void) {
    size_t count = 0, bytes = 0;
    for (char **at = environ; at && *at; at++) {
        if (!is_the_jobs(*at)) continue;
        count++;
        bytes += strlen(*at) + 1;
    }
    kept = malloc((count + 1) * sizeof *kept + bytes);
    if (!kept) abort(); /* the limit would not hold */
    char **next = kept, *text = (char *)(kept + count + 1);
    for (char **at = environ; at && *at; at++)
        if (is_the_jobs(*at)) text = stpcpy(*next++ = text, *at) + 1;
    *next = NULL;
}

/* Another library's constructor may come before this one's, and use the driver. */
char *const *preload_job(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, keep);
    return kept;
}

__attribute__((constructor)) static void keep_early(void) {
    preload_job();
}

bool preload_job_has_limit(void) {
    return run_variable(preload_job(), RUN_LIMIT) || run_variable(preload_job(), RUN_SHARE);
}

/* AddressSanitizer would refuse to start behind a preloaded library, although this one takes over
 * nothing of the heap. A program's own function of that name wins. */
const char *preload_sanitizer_options(void) PRELOAD_SYMBOL("__asan_default_options");
const char *preload_sanitizer_options(void) {
    return "verify_asan_link_order=0";
}

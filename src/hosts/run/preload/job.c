/* Keeps the job's variables, since a program may clear its environment or write its title there. */
#include "hosts/run/preload/preload.h"

#include "core/base/quiet_write.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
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
    return run_variable(preload_job(), RUN_LIMIT) || run_variable(preload_job(), RUN_SHARE) ||
           run_variable(preload_job(), RUN_GROUP);
}

void preload_say(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text - 1, format, arguments);
    va_end(arguments);
    size_t length = 0;
    for (; text[length]; length++) /* a name in it may be anything, and the locale is not ours */
        if (text[length] < ' ' || text[length] > '~') text[length] = '?';
    text[length++] = '\n';
    cumr_write_quietly(STDERR_FILENO, text, length);
}

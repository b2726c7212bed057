/* What `cumr run` tells the processes of a job: environment variables with one prefix. */
#pragma once

#include <string.h>

#define RUN_PREFIX "CUMR_RUN_"
#define RUN_PRELOAD RUN_PREFIX "PRELOAD"           /* what LD_PRELOAD must have; always set */
#define RUN_LIBRARY_PATH RUN_PREFIX "LIBRARY_PATH" /* what LD_LIBRARY_PATH must have */
#define RUN_LIMIT RUN_PREFIX "LIMIT"               /* in bytes */
#define RUN_SHARE RUN_PREFIX "SHARE"               /* a second limit, in RUN_WHOLE_DEVICE's parts */
#define RUN_POLICY RUN_PREFIX "POLICY"             /* an absolute path, or RUN_PLAIN_CACHE */
#define RUN_SETTING RUN_PREFIX "SETTING_"          /* and a number from 0: NAME=VALUE */
#define RUN_TRACE RUN_PREFIX "TRACE"               /* as it was typed, with its fields */
#define RUN_TRACE_FOLDER RUN_PREFIX "TRACE_FOLDER" /* what comes before that */
#define RUN_STACKS RUN_PREFIX "STACKS"
#define RUN_QUIET RUN_PREFIX "QUIET"
#define RUN_GROUP RUN_PREFIX "GROUP" /* this and the next are read by core/group/terms.h */
#define RUN_FOLDER RUN_PREFIX "DIR"

#define RUN_PLAIN_CACHE "cache"

/* For ASAN_OPTIONS. AddressSanitizer would refuse to start behind a preloaded library, although
 * this one takes over nothing of the heap. */
#define RUN_SANITIZER_OPTION "verify_asan_link_order=0"

enum { RUN_WHOLE_DEVICE = 1000000000, RUN_MOST_SETTINGS = 256 };

/* These are in one folder. */
#define RUN_PRELOAD_FILE "libcumr_preload.so"
#define RUN_ENGINE_FILE "libcumr_run.so"
#define RUN_SIMULATOR_FILE "libcumr_sim_driver.so"

/* getenv, for any list of variables. */
static inline const char *run_variable(char *const *variables, const char *name) {
    size_t length = strlen(name);
    for (; variables && *variables; variables++)
        if (strncmp(*variables, name, length) == 0 && (*variables)[length] == '=')
            return *variables + length + 1;
    return NULL;
}

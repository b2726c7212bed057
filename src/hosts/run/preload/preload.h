/* The library that every process of a job has preloaded. It needs only the C library, and does
 * nothing until the process uses a device. */
#pragma once

#include "hosts/run/calls.h"
#include "hosts/run/job.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

/* Gives a function the symbol of the one that it stands in front of. */
#define PRELOAD_SYMBOL(name) __asm__(name) __attribute__((visibility("default")))

#define PRELOAD_DRIVER "libcuda.so.1"
#define PRELOAD_NVML "libnvidia-ml.so.1"

typedef void (*preload_function)(void);

/* ISO C has no cast between the two kinds of pointer. */
typedef union {
    void *address;
    preload_function function;
} preload_pointer;

/* lookup.c. The first is the next library's function of that name. The second is a library's own,
 * or NULL unless that library is loaded. */
preload_function preload_next(const char *symbol);
preload_function preload_own(const char *library, const char *symbol);

/* The same, for a hook that is being called. The program may have meant a stub of that name, which
 * would load the library now. */
preload_function preload_needed(const char *library, const char *symbol);

const char *preload_deeply_bound(void); /* the first library that was loaded so, or NULL */

/* hooks.c. The list ends with a row of zeros. */
typedef struct {
    const char *library, *symbol;
    const char *name; /* for cuGetProcAddress */
    int version;
    bool is_per_thread;
    preload_function function;
} preload_hook;
extern const preload_hook preload_hooks[];

/* job.c. The job's variables as the process was started with them, whatever it has done since. */
char *const *preload_job(void);
bool preload_job_has_limit(void);
void preload_say(const char *format, ...) __attribute__((format(printf, 1, 2))); /* one line */

/* engine.c */
extern _Atomic(const run_calls *) preload_calls; /* NULL until the driver is initialized */
const run_calls *preload_start(void);
const run_engine *preload_engine(void); /* NULL, after a message, if it cannot be loaded */
void preload_note_use(void);

/* nvml.c */
int preload_nvml_memory(void *device, void *memory) PRELOAD_SYMBOL("nvmlDeviceGetMemoryInfo");
int preload_nvml_memory_2(void *device, void *memory) PRELOAD_SYMBOL("nvmlDeviceGetMemoryInfo_v2");

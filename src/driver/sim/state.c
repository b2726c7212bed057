/* The simulator's lock, injected failures, violations and set of valid handles. */
#include "driver/sim/sim.h"

#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

enum { PATIENCE_SECONDS = 2, MESSAGE_SIZE = 200 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t moved = PTHREAD_COND_INITIALIZER;
static void (*report_violation)(const char *message);
static char unreported[MESSAGE_SIZE]; /* the first violation of the call in progress */
static size_t violations;
static size_t calls_until_failure;
static bool has_faulted;
static atomic_bool shut_down; /* set without the lock, which a forked child may never get */
static void *handles;

int sim_lock(void) {
    return pthread_mutex_lock(&lock);
}

void sim_unlock(const int *guard) {
    (void)guard;
    if (!unreported[0]) {
        pthread_mutex_unlock(&lock);
        return;
    }
    char message[MESSAGE_SIZE];
    memcpy(message, unreported, sizeof message);
    unreported[0] = '\0';
    pthread_mutex_unlock(&lock);
    report_violation(message);
}

bool sim_is_busy(void) {
    if (pthread_mutex_trylock(&lock) != 0) return true;
    pthread_mutex_unlock(&lock);
    return false;
}

CUresult sim_admit_query(void) {
    if (!report_violation) return CUDA_ERROR_NOT_INITIALIZED;
    if (shut_down) return CUDA_ERROR_DEINITIALIZED;
    if (calls_until_failure && --calls_until_failure == 0) return CUDA_ERROR_UNKNOWN;
    return CUDA_SUCCESS;
}

CUresult sim_admit(void) {
    SIM_TRY(sim_admit_query());
    return has_faulted ? CUDA_ERROR_ASSERT : CUDA_SUCCESS;
}

static atomic_int bystanders;

void sim_add_bystanders(int change) {
    bystanders += change;
}

/* Each thread adds one link to this directory's two. */
static bool is_only_thread(void) {
    struct stat tasks;
    return stat("/proc/self/task", &tasks) == 0 && (int)tasks.st_nlink == 3 + bystanders;
}

bool sim_sleep(void) {
    if (is_only_thread()) return false;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    return pthread_cond_timedwait(&moved, &lock, &deadline) == 0;
}

void sim_wake(void) {
    pthread_cond_broadcast(&moved);
}

void sim_violation(const char *format, ...) {
    violations++;
    if (unreported[0]) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(unreported, sizeof unreported, format, arguments);
    va_end(arguments);
}

size_t sim_violations(void) {
    SIM_LOCKED();
    return violations;
}

void sim_fail_call(size_t n) {
    SIM_LOCKED();
    calls_until_failure = n;
}

void sim_fail_device(void) {
    SIM_LOCKED();
    has_faulted = true;
}

static int by_address(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

bool sim_handle_add(void *handle) {
    return tsearch(handle, &handles, by_address) != NULL;
}

void *sim_handle_new(size_t size) {
    void *handle = calloc(1, size);
    if (handle && sim_handle_add(handle)) return handle;
    free(handle);
    return NULL;
}

bool sim_handle_exists(const void *handle) {
    return tfind(handle, &handles, by_address) != NULL;
}

void sim_handle_remove(const void *handle) {
    tdelete(handle, &handles, by_address);
}

#define ERROR_NAME(code)                                                                           \
    case code: *name = #code; return CUDA_SUCCESS

CUresult sim_get_error_name(CUresult error, const char **name) {
    SIM_LOCKED();
    *name = NULL;
    if (shut_down) return CUDA_ERROR_DEINITIALIZED;
    switch (error) {
        ERROR_NAME(CUDA_SUCCESS);
        ERROR_NAME(CUDA_ERROR_INVALID_VALUE);
        ERROR_NAME(CUDA_ERROR_OUT_OF_MEMORY);
        ERROR_NAME(CUDA_ERROR_NOT_INITIALIZED);
        ERROR_NAME(CUDA_ERROR_NOT_FOUND);
        ERROR_NAME(CUDA_ERROR_INVALID_DEVICE);
        ERROR_NAME(CUDA_ERROR_INVALID_CONTEXT);
        ERROR_NAME(CUDA_ERROR_INVALID_HANDLE);
        ERROR_NAME(CUDA_ERROR_ILLEGAL_STATE);
        ERROR_NAME(CUDA_ERROR_OPERATING_SYSTEM);
        ERROR_NAME(CUDA_ERROR_NOT_READY);
        ERROR_NAME(CUDA_ERROR_ALREADY_MAPPED);
        ERROR_NAME(CUDA_ERROR_NOT_SUPPORTED);
        ERROR_NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        ERROR_NAME(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
        ERROR_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        ERROR_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        ERROR_NAME(CUDA_ERROR_STREAM_CAPTURE_MERGE);
        ERROR_NAME(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        ERROR_NAME(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
        ERROR_NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
        ERROR_NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        ERROR_NAME(CUDA_ERROR_CAPTURED_EVENT);
        ERROR_NAME(CUDA_ERROR_ASSERT);
        ERROR_NAME(CUDA_ERROR_UNKNOWN);
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

static void shut_down_at_exit(void) {
    shut_down = true;
}

void sim_load(cumr_driver_table *table, void (*report)(const char *message)) {
    report_violation = report;
    atexit(shut_down_at_exit);
#define SIM_FILL_FIELD(field, name, version, suffix) table->field = sim_##field;
    CUMR_DRIVER_CALLS(SIM_FILL_FIELD)
#undef SIM_FILL_FIELD
    table->context_record_event = sim_context_record_event;
    table->location_get_pool = sim_location_get_pool;
    table->version = CUMR_CUDA_13;
}

void sim_unload(void) {
    report_violation = NULL;
}

/* The engine's entry: the job's terms, and the table of functions that they call for. */
#include "hosts/run/engine/engine.h"

#include "core/base/thread.h"
#include "core/group/terms.h"
#include "hosts/run/job.h"
#include "hosts/variables.h"

#include <pthread.h>
#include <stdio.h>

run_terms run_job;
run_calls run_driver;
run_queries run_ask;
atomic_int run_device_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t number_in(char *const *job, const char *name, size_t otherwise) {
    const char *text = run_variable(job, name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static cumr_status read_settings(char *const *job) {
    static cumr_setting settings[RUN_MOST_SETTINGS];
    run_job.settings = settings;
    for (size_t i = 0; i < RUN_MOST_SETTINGS; run_job.setting_count = ++i) {
        char name[sizeof RUN_SETTING + 20];
        snprintf(name, sizeof name, RUN_SETTING "%zu", i);
        const char *pair = run_variable(job, name), *equals = pair ? strchr(pair, '=') : NULL;
        if (!equals) break;
        settings[i] = (cumr_setting){strndup(pair, (size_t)(equals - pair)), equals + 1};
        if (!settings[i].name) return CUMR_NO_HOST_MEMORY();
    }
    return CUMR_OK;
}

/* Under the lock. */
static void read_terms(char *const *job) {
    static bool is_read;
    if (is_read) return;
    is_read = true;
    cumr_job_variables = job;
    run_job = (run_terms){.limit = number_in(job, RUN_LIMIT, CUMR_NO_LIMIT),
                          .share = number_in(job, RUN_SHARE, RUN_WHOLE_DEVICE),
                          .policy = run_variable(job, RUN_POLICY),
                          .trace = run_variable(job, RUN_TRACE),
                          .trace_folder = run_variable(job, RUN_TRACE_FOLDER),
                          .has_stacks = run_variable(job, RUN_STACKS) != NULL,
                          .is_quiet = run_variable(job, RUN_QUIET) != NULL};
}

static cumr_status find_query(const char *name, int version, void *field) {
    void *address = NULL;
    cumr_cuda_given(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
    memcpy(field, &address, sizeof address);
    return address ? CUMR_OK : CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "the driver lacks %s", name);
}

static void report(void *user, cumr_status status, const char *message) {
    (void)user;
    (void)status;
    run_say("%s", message);
}

static cumr_status open_driver(PFN_cuGetProcAddress_v12000 get_address) {
    char reason[256];
    cumr_driver_table trial;
    if (!get_address)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "cumr needs a driver for CUDA 12.2 or later");
    cumr_cuda_given = get_address;
    /* The back end's own message would advise a variable that does nothing here. */
    if (cumr_cuda_load(&trial, reason, sizeof reason) != CUMR_CUDA_LOADED)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "%s", reason);
    CUMR_TRY(cumr_backend_select("cuda"));
#define FIND(field, name, version) CUMR_TRY(find_query(#name, version, &run_ask.field));
    RUN_QUERIES(FIND)
    return cumr_backend_load();
}

static void fill(run_calls *calls) {
    *calls = run_driver;
    run_add_device_calls(calls);
    run_add_plain_calls(calls);
    run_add_array_calls(calls);
    run_add_pool_calls(calls);
    run_add_virtual_calls(calls);
    run_add_graph_calls(calls);
    run_add_context_calls(calls);
    if (run_job.policy) {
        run_add_peer_calls(calls);
        run_add_capture_calls(calls);
        run_add_pointer_calls(calls);
    }
#define KEEP_MISSING(field, name, suffix, version, parameters, arguments)                          \
    if (!run_driver.field) calls->field = NULL;
    RUN_CALLS(KEEP_MISSING)
}

static const run_calls *start(char *const *job, const run_calls *driver,
                              PFN_cuGetProcAddress_v12000 get_address) {
    static run_calls calls;
    static cumr_status status;
    static bool was_tried;
    if (cumr_is_forked) return driver;
    pthread_mutex_lock(&lock);
    if (!was_tried) {
        was_tried = true;
        run_driver = *driver;
        read_terms(job);
        cumr_set_report_callback(report, NULL);
        cumr_variables_ignore_settings();
        cumr_visit_host_blocks = run_ledger_visit;
        status = read_settings(job);
        if (status == CUMR_OK) status = open_driver(get_address);
        if (status == CUMR_OK) status = run_set_limits();
        if (status == CUMR_OK) fill(&calls);
        else run_say("this process gets no device memory: %s", cumr_last_error());
    }
    pthread_mutex_unlock(&lock);
    return status == CUMR_OK ? &calls : NULL;
}

static void narrow(char *const *job, const char *uuid, run_view *view) {
    if (!cumr_is_forked) {
        pthread_mutex_lock(&lock);
        read_terms(job);
        pthread_mutex_unlock(&lock);
    }
    run_narrow_nvml(uuid, view);
}

CUMR_INTERNAL const run_engine cumr_run_engine;
const run_engine cumr_run_engine = {start, narrow};

/* libcumr_plugin.so: one policy for the process, behind plain functions. */
#include "core/front.h"
#include "hosts/variables.h"

#include <cumr/plugin.h>

#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static cumr_policy *policy;
static atomic_bool is_closed, is_exiting;

/* These are fronts, watched for good, so that no call can race with their end. */
static _Atomic(cumr_resource *) resources[CUMR_MAX_DEVICES];

static cumr_status create_default(int device, cumr_resource **front) {
    cumr_resource *mr;
    CUMR_TRY(cumr_caching_memory_resource_create(device, NULL, &mr));
    cumr_status status = cumr_front_create(front);
    if (status == CUMR_OK) status = cumr_front_reserve(*front);
    if (status == CUMR_OK) cumr_front_switch(*front, mr);
    else cumr_resource_release(*front);
    cumr_resource_release(mr);
    return status;
}

static void close_at_exit(void) {
    is_exiting = true;
    cumr_plugin_close();
}

static cumr_status open_locked(int device) {
    static bool closes_at_exit;
    if (resources[device] || is_closed) return CUMR_OK;
    const char *path = getenv("CUMR_POLICY");
    cumr_resource *mr = NULL;
    if (!policy && path && *path) CUMR_TRY(cumr_policy_load_from_variables(path, device, &policy));
    CUMR_TRY(policy ? cumr_policy_resource(policy, device, &mr) : create_default(device, &mr));
    /* The driver is loaded by now, so this runs before it shuts down. */
    if (!closes_at_exit) closes_at_exit = atexit(close_at_exit) == 0;
    cumr_resource_watch(mr);
    resources[device] = mr;
    return CUMR_OK;
}

CUMR_SLOW_PATH static cumr_status open_device(int device) {
    CUMR_REFUSE_IF_FORKED();
    if (pthread_mutex_lock(&lock) != 0)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "the policy allocates while it is loading");
    cumr_status status = open_locked(device);
    pthread_mutex_unlock(&lock);
    return status;
}

static cumr_status allocate(size_t size, int device, cumr_cuda_stream stream, void **ptr) {
    CUMR_TRY(cumr_check_device_number(device));
    if (CUMR_UNLIKELY(!resources[device])) CUMR_TRY(open_device(device));
    if (CUMR_UNLIKELY(is_closed))
        return CUMR_FAIL(CUMR_ERROR_STATE_CLOSED, "the plug-in is closed");
    return cumr_allocate(resources[device], size, stream, ptr);
}

void *cumr_plugin_alloc(size_t size, int device, cumr_cuda_stream stream) {
    void *ptr = NULL;
    cumr_status status = size ? allocate(size, device, stream, &ptr) : CUMR_OK;
    if (CUMR_UNLIKELY(status != CUMR_OK) && !is_exiting && !cumr_is_forked)
        cumr_report(status, "%s", cumr_last_error());
    return ptr;
}

/* Applies cumr_deallocate_on or cumr_record_stream. */
static inline void pass_on(cumr_status (*function)(cumr_resource *, void *, cumr_cuda_stream),
                           void *ptr, int device, cumr_cuda_stream stream) {
    if (!ptr) return;
    cumr_status status = cumr_check_device_number(device);
    if (status == CUMR_OK)
        status = resources[device]
                     ? function(resources[device], ptr, stream)
                     : CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                                 "ptr %p was not allocated on device %d", ptr, device);
    if (CUMR_UNLIKELY(status != CUMR_OK)) cumr_report(status, "%s", cumr_last_error());
}

void cumr_plugin_free(void *ptr, size_t size, int device, cumr_cuda_stream stream) {
    (void)size;
    pass_on(cumr_deallocate_on, ptr, device, stream);
}

void cumr_plugin_record_stream(void *ptr, int device, cumr_cuda_stream stream) {
    pass_on(cumr_record_stream, ptr, device, stream);
}

void cumr_plugin_close(void) {
    if (cumr_is_forked || pthread_mutex_lock(&lock) != 0) return;
    bool was_closed = atomic_exchange(&is_closed, true);
    pthread_mutex_unlock(&lock);
    if (was_closed) return;
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)
        cumr_resource_release(resources[device]);
    cumr_policy_close(policy);
    policy = NULL;
}

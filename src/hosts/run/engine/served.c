/* Requests that the policy serves.
 *
 * Those that name no stream are made on one of the engine's own, which is idle when a call returns.
 * So are those on a stream that is not of the device's primary context, where cumr's events are. */
#include "hosts/run/engine/engine.h"

#include "core/stream/order.h"
#include "hosts/instance.h"
#include "hosts/run/job.h"

#include <lua.h>

#include <dlfcn.h>

/* Each device has the policy in a Lua state of its own, which a reset can end alone. */
typedef struct {
    cumr_instance *instance; /* set before the stream */
    _Atomic(cumr_stream *) stream;
    /* Whether an allocation can leave work on it: a script's, or a wait for another stream's free.
     */
    atomic_bool may_be_busy;
} lane;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static lane lanes[CUMR_MAX_DEVICES];

static const char *script(void) {
    return strcmp(run_job.policy, RUN_PLAIN_CACHE) == 0 ? NULL : run_job.policy;
}

/* The loader gives cumr's calls to any Lua that the program exports. Only 5.4 has the second. */
static cumr_status check_lua(void) {
    Dl_info older, newer;
    if (dladdr(__extension__(void *) lua_newstate, &older) &&
        dladdr(__extension__(void *) lua_newuserdatauv, &newer) &&
        older.dli_fbase != newer.dli_fbase)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "%s has an older Lua, beside which no script can run; use --policy cache",
                         older.dli_fname);
    return CUMR_OK;
}

static cumr_status open_locked(lane *self, int device) {
    cumr_stream *stream;
    if (self->stream) return CUMR_OK;
    if (!self->instance)
        CUMR_TRY(cumr_instance_open(script(), run_job.settings, run_job.setting_count,
                                    CUMR_NO_DEVICE, false, &self->instance));
    CUMR_TRY(cumr_stream_create(device, &stream));
    self->may_be_busy = script() != NULL;
    self->stream = stream;
    return CUMR_OK;
}

static cumr_status find_resource(int device, cumr_resource **mr) {
    if (CUMR_UNLIKELY(!lanes[device].stream)) {
        if (script()) CUMR_TRY(check_lua());
        pthread_mutex_lock(&lock);
        cumr_status status = open_locked(&lanes[device], device);
        pthread_mutex_unlock(&lock);
        CUMR_TRY(status);
    }
    return cumr_instance_find(lanes[device].instance, device, mr);
}

static CUstream own_stream(int device) {
    return cumr_stream_handle(lanes[device].stream);
}

static CUcontext primary_context(int device) {
    return ((cumr_stream *)lanes[device].stream)->context->handle;
}

static CUresult drain(CUstream stream) {
    CUresult result = cumr_driver.stream_query(stream);
    return result == CUDA_ERROR_NOT_READY ? cumr_driver.stream_synchronize(stream) : result;
}

static void report_failure(cumr_status status) {
    if (CUMR_UNLIKELY(status != CUMR_OK) && !cumr_driver_is_down)
        RUN_SAY_ONCE("the policy has failed: %s", cumr_last_error());
}

/* stream is the program's, or NULL for a call that has none. */
static cumr_status allocate(cumr_resource *mr, run_place place, size_t size, const CUstream *stream,
                            CUdeviceptr *ptr) {
    void *made;
    bool is_ordered = stream && place.context == primary_context(place.device);
    CUstream on = is_ordered ? *stream : own_stream(place.device);
    CUMR_TRY(cumr_allocate(mr, cumr_min(size, CUMR_MAX_SIZE / 2), on, &made));
    if (!is_ordered && lanes[place.device].may_be_busy) RUN_RELAXED(drain(on));
    *ptr = (uintptr_t)made;
    run_block block = {
        *ptr, size, mr, stream ? NULL : place.context, .device = place.device, .kind = RUN_SERVED};
    if (run_ledger_add(block, stream ? *stream : NULL)) return CUMR_OK;
    return CUMR_CLEAN_UP(CUMR_ERROR_OUT_OF_MEMORY, cumr_deallocate_on(mr, made, on));
}

/* A program knows one way for an allocation to fail. A driver that is down says so itself. */
static bool serve(run_place place, size_t size, const CUstream *stream, CUdeviceptr *ptr,
                  CUresult *result) {
    cumr_resource *mr = NULL;
    cumr_status status = find_resource(place.device, &mr);
    if (status == CUMR_OK) status = allocate(mr, place, size, stream, ptr);
    *result = status == CUMR_OK ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    if (status == CUMR_OK) return true;
    if (cumr_driver_is_down || cumr_instances_are_exiting()) return false;
    if (status != CUMR_ERROR_OUT_OF_MEMORY && status != CUMR_ERROR_REFUSED) report_failure(status);
    else run_explain_refusal(place.device, size);
    run_count_refusal(place.device, mr, size, stream ? *stream : NULL);
    *ptr = 0;
    return true;
}

bool run_serve(run_place place, size_t size, CUdeviceptr *ptr, CUresult *result) {
    return serve(place, size, NULL, ptr, result);
}

bool run_serve_async(run_place place, size_t size, CUstream stream, CUdeviceptr *ptr,
                     CUresult *result) {
    return serve(place, size, &stream, ptr, result);
}

void run_give_back_served(const run_block *block) {
    report_failure(cumr_deallocate_on(block->owner, (void *)block->key, own_stream(block->device)));
}

/* The driver does not wait for a block that was allocated in stream order. */
CUresult run_free_served(const run_block *block) {
    CUresult result =
        block->context ? run_wait_as_free(block->device, block->context) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS) run_give_back_served(block);
    return result;
}

/* The driver, too, refuses to free older memory in a capture. */
CUresult run_free_served_async(const run_block *block, CUstream stream) {
    CUstreamCaptureStatus state;
    CUcontext context;
    CUresult result = cumr_driver.stream_is_capturing(stream, &state);
    if (result != CUDA_SUCCESS) return result;
    if (state != CU_STREAM_CAPTURE_STATUS_NONE) return CUDA_ERROR_INVALID_VALUE;
    result = cumr_driver.stream_get_context(stream, &context);
    if (result != CUDA_SUCCESS) return result;
    if (context != primary_context(block->device)) {
        result = RUN_RELAXED(drain(stream));
        if (result == CUDA_SUCCESS) run_give_back_served(block);
        return result;
    }
    if (!lanes[block->device].may_be_busy) lanes[block->device].may_be_busy = true;
    report_failure(cumr_deallocate_on(block->owner, (void *)block->key, stream));
    return CUDA_SUCCESS;
}

/* The next request loads the policy anew. */
void run_stop_serving(int device) {
    pthread_mutex_lock(&lock);
    cumr_stream *stream = atomic_exchange(&lanes[device].stream, NULL);
    cumr_instance *instance = lanes[device].instance;
    lanes[device].instance = NULL;
    pthread_mutex_unlock(&lock);
    if (instance) cumr_instance_close(instance);
    cumr_stream_release(stream);
}

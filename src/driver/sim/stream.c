/* Simulated stream handles. Like the driver, it gives a destroyed stream's handle to the next. */
#include "driver/sim/sim.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct slot {
    sim_stream *stream; /* NULL once destroyed */
    struct slot *next_unused;
} slot;

static slot *unused_slots;
static uint64_t last_id;
static pthread_key_t per_thread_key; /* a thread's default streams, one for each device */
static bool has_per_thread_key;

static sim_stream *new_stream(sim_device *device, bool blocking) {
    sim_stream *stream = malloc(sizeof *stream);
    if (stream)
        *stream =
            (sim_stream){.references = 1, .id = ++last_id, .device = device, .blocking = blocking};
    return stream;
}

void sim_stream_release(sim_stream *stream) {
    if (stream && --stream->references == 0) free(stream);
}

static void end_thread(void *value) {
    sim_stream **streams = value;
    SIM_LOCKED();
    for (int i = 0; i < SIM_MAX_DEVICES; i++) sim_stream_release(streams[i]);
    free((void *)streams);
}

static sim_stream **per_thread_streams(void) {
    if (!has_per_thread_key)
        has_per_thread_key = pthread_key_create(&per_thread_key, end_thread) == 0;
    if (!has_per_thread_key) return NULL;
    sim_stream **streams = pthread_getspecific(per_thread_key);
    if (streams) return streams;
    streams = calloc(SIM_MAX_DEVICES, sizeof(sim_stream *));
    if (pthread_setspecific(per_thread_key, streams) == 0) return streams;
    free((void *)streams);
    return NULL;
}

static CUresult find_default(CUstream handle, sim_device *device, sim_stream **stream) {
    if (!device) return CUDA_ERROR_INVALID_CONTEXT;
    sim_stream **home = &device->legacy;
    if (handle == CU_STREAM_PER_THREAD) {
        sim_stream **streams = per_thread_streams();
        if (!streams) return CUDA_ERROR_OUT_OF_MEMORY;
        home = &streams[sim_device_ordinal(device)];
    }
    if (!*home) *home = new_stream(device, true);
    *stream = *home;
    return *stream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static bool is_token(CUstream handle) {
    return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

CUresult sim_stream_find(CUstream handle, sim_device *current, sim_stream **stream) {
    if (is_token(handle)) return find_default(handle, current, stream);
    *stream = sim_handle_exists(handle) ? ((slot *)handle)->stream : NULL;
    if (*stream) return CUDA_SUCCESS;
    sim_violation("stream %p was destroyed or never existed", (void *)handle);
    return CUDA_ERROR_INVALID_HANDLE;
}

CUresult sim_stream_for_work(CUstream handle, sim_stream **stream) {
    SIM_TRY(sim_stream_find(handle, sim_current_device(), stream));
    return sim_capture_check_implicit(*stream);
}

CUresult sim_stream_create(CUstream *handle, unsigned flags) {
    SIM_CALL();
    if (!sim_current_device()) return CUDA_ERROR_INVALID_CONTEXT;
    if (!unused_slots) unused_slots = sim_handle_new(sizeof(slot));
    if (!unused_slots) return CUDA_ERROR_OUT_OF_MEMORY;
    unused_slots->stream = new_stream(sim_current_device(), !(flags & CU_STREAM_NON_BLOCKING));
    if (!unused_slots->stream) return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = (CUstream)unused_slots;
    unused_slots = unused_slots->next_unused;
    return CUDA_SUCCESS;
}

CUresult sim_stream_destroy(CUstream handle) {
    SIM_CALL();
    sim_stream *stream;
    if (is_token(handle)) return CUDA_ERROR_INVALID_HANDLE;
    SIM_TRY(sim_stream_find(handle, NULL, &stream));
    *(slot *)handle = (slot){.next_unused = unused_slots};
    unused_slots = (slot *)handle;
    sim_stream_release(stream);
    return CUDA_SUCCESS;
}

CUresult sim_stream_get_id(CUstream handle, unsigned long long *id) {
    SIM_CALL();
    sim_stream *stream;
    SIM_TRY(sim_stream_for_work(handle, &stream));
    SIM_TRY(sim_capture_forbid(stream));
    *id = stream->id;
    return CUDA_SUCCESS;
}

CUresult sim_stream_get_context(CUstream handle, CUcontext *context) {
    SIM_CALL();
    sim_stream *stream;
    SIM_TRY(sim_stream_find(handle, sim_current_device(), &stream));
    *context = (CUcontext)stream->device;
    return CUDA_SUCCESS;
}

static CUresult find_for_host_wait(CUstream handle, sim_stream **stream) {
    SIM_TRY(sim_stream_for_work(handle, stream));
    SIM_TRY(sim_capture_forbid(*stream));
    SIM_TRY(sim_capture_check_unsafe_call());
    return *stream == (*stream)->device->legacy ? sim_join_implicit(*stream) : CUDA_SUCCESS;
}

CUresult sim_stream_query(CUstream handle) {
    SIM_CALL();
    sim_stream *stream;
    SIM_TRY(find_for_host_wait(handle, &stream));
    return stream->first ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult sim_stream_synchronize(CUstream handle) {
    SIM_CALL();
    sim_stream *stream;
    SIM_TRY(find_for_host_wait(handle, &stream));
    sim_device *device = stream->device;
    sim_wait_for(stream, sim_last_ticket());
    sim_pools_synchronized(device);
    return CUDA_SUCCESS;
}

/* Simulated events: a ticket, and the streams that had work queued when it was recorded. */
#include "driver/sim/sim.h"

#include <stdlib.h>

typedef struct {
    sim_device *device;
    uint64_t ticket;
    uint64_t capture_id;
    sim_clock clock;
    sim_stream **streams;
    size_t count;
} event;

static void forget_streams(event *self) {
    for (size_t i = 0; i < self->count; i++) sim_stream_release(self->streams[i]);
    free(self->streams);
    *self = (event){.device = self->device};
}

static CUresult find_event(CUevent handle, event **found) {
    *found = (event *)handle;
    return sim_handle_exists(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

/* With no stream, it covers the whole device. */
static CUresult record(event *self, const sim_stream *only) {
    size_t busy = 0;
    for (sim_stream *stream = sim_busy_streams(); stream; stream = stream->next_busy) busy++;
    sim_stream **streams = busy ? malloc(busy * sizeof(sim_stream *)) : NULL;
    if (busy && !streams) return CUDA_ERROR_OUT_OF_MEMORY;
    forget_streams(self);
    self->streams = streams;
    self->ticket = sim_last_ticket();
    for (sim_stream *stream = sim_busy_streams(); streams && stream; stream = stream->next_busy) {
        if (only ? stream != only : stream->device != self->device) continue;
        stream->references++;
        streams[self->count++] = stream;
    }
    return CUDA_SUCCESS;
}

CUresult sim_event_create(CUevent *handle, unsigned flags) {
    (void)flags;
    SIM_CALL();
    if (!sim_current_device()) return CUDA_ERROR_INVALID_CONTEXT;
    event *self = sim_handle_new(sizeof *self);
    if (!self) return CUDA_ERROR_OUT_OF_MEMORY;
    self->device = sim_current_device();
    *handle = (CUevent)self;
    return CUDA_SUCCESS;
}

CUresult sim_event_destroy(CUevent handle) {
    SIM_CALL();
    event *self;
    SIM_TRY(find_event(handle, &self));
    forget_streams(self);
    sim_handle_remove(self);
    free(self);
    return CUDA_SUCCESS;
}

CUresult sim_event_record(CUevent handle, CUstream stream_handle) {
    SIM_CALL();
    event *self;
    sim_stream *stream;
    SIM_TRY(find_event(handle, &self));
    SIM_TRY(sim_stream_for_work(stream_handle, &stream));
    if (stream->device != self->device) return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture) {
        forget_streams(self);
        self->capture_id = sim_capture_id(stream);
        self->clock = stream->clock;
        return CUDA_SUCCESS;
    }
    SIM_TRY(sim_join_implicit(stream));
    return record(self, stream);
}

CUresult sim_context_record_event(CUcontext context, CUevent handle) {
    SIM_CALL();
    event *self;
    SIM_TRY(find_event(handle, &self));
    if ((sim_device *)context != self->device) return CUDA_ERROR_INVALID_HANDLE;
    SIM_TRY(sim_capture_forbid_device(self->device));
    return record(self, NULL);
}

static sim_stream *first_unfinished(const event *self) {
    for (size_t i = 0; i < self->count; i++)
        if (!sim_has_reached(self->streams[i], self->ticket)) return self->streams[i];
    return NULL;
}

static CUresult find_for_host_wait(CUevent handle, event **self) {
    SIM_TRY(find_event(handle, self));
    if ((*self)->capture_id) return sim_capture_ruin((*self)->capture_id);
    return sim_capture_check_unsafe_call();
}

CUresult sim_event_query(CUevent handle) {
    SIM_CALL();
    event *self;
    SIM_TRY(find_for_host_wait(handle, &self));
    return first_unfinished(self) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult sim_event_synchronize(CUevent handle) {
    SIM_CALL();
    event *self;
    SIM_TRY(find_for_host_wait(handle, &self));
    for (sim_stream *stream = first_unfinished(self); stream; stream = first_unfinished(self))
        sim_wait_for(stream, self->ticket);
    sim_pools_synchronized(self->device);
    return CUDA_SUCCESS;
}

CUresult sim_stream_wait_event(CUstream stream_handle, CUevent handle, unsigned flags) {
    (void)flags;
    SIM_CALL();
    event *self;
    sim_stream *stream;
    SIM_TRY(find_event(handle, &self));
    SIM_TRY(sim_stream_for_work(stream_handle, &stream));
    if (self->capture_id) return sim_capture_join(stream, self->capture_id, &self->clock);
    if (stream->capture) {
        sim_capture_forbid(stream);
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    for (size_t i = 0; i < self->count; i++)
        SIM_TRY(sim_submit_wait(stream, self->streams[i], self->ticket));
    return CUDA_SUCCESS;
}

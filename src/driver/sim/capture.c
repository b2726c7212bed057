/* Simulated stream capture: who takes part, and which calls ruin it. */
#include "driver/sim/sim.h"

#include <pthread.h>
#include <stdlib.h>

struct sim_capture {
    sim_capture *next;
    uint64_t id;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool ruined;
    sim_stream *origin;
    sim_stream *members; /* each with a reference */
    sim_graph *graph;
};

static sim_capture *captures;
static uint64_t last_id;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult ruin(sim_capture *capture, CUresult result) {
    capture->ruined = true;
    return result;
}

static sim_capture *find_capture(uint64_t id) {
    sim_capture *capture = captures;
    while (capture && capture->id != id) capture = capture->next;
    return capture;
}

static void add_member(sim_capture *capture, sim_stream *stream) {
    stream->references++;
    stream->capture = capture;
    stream->number = capture->members ? capture->members->number + 1 : 0;
    stream->clock = (sim_clock){0};
    stream->next_captured = capture->members;
    capture->members = stream;
}

/* The capture that a use of this stream would draw in, if it is the legacy stream. */
static sim_capture *implicit_capture(const sim_stream *stream) {
    if (stream != stream->device->legacy) return NULL;
    for (sim_capture *capture = captures; capture; capture = capture->next)
        for (sim_stream *member = capture->members; member; member = member->next_captured)
            if (member->blocking && member->device == stream->device) return capture;
    return NULL;
}

uint64_t sim_capture_id(const sim_stream *stream) {
    return stream->capture ? stream->capture->id : 0;
}

CUresult sim_capture_check_unsafe_call(void) {
    CUresult result = CUDA_SUCCESS;
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return result;
    for (sim_capture *capture = captures; capture; capture = capture->next) {
        bool forbids = pthread_equal(capture->thread, pthread_self())
                           ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                           : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                 thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (forbids) result = ruin(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

CUresult sim_capture_check_implicit(const sim_stream *stream) {
    if (stream->capture && stream->capture->ruined) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    sim_capture *capture = implicit_capture(stream);
    return capture ? ruin(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

CUresult sim_capture_forbid(sim_stream *stream) {
    if (!stream->capture) return CUDA_SUCCESS;
    return ruin(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult sim_capture_forbid_device(const sim_device *device) {
    CUresult result = CUDA_SUCCESS;
    for (sim_capture *capture = captures; capture; capture = capture->next)
        if (capture->origin->device == device)
            result = ruin(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

CUresult sim_capture_join(sim_stream *stream, uint64_t capture_id, const sim_clock *after) {
    sim_capture *capture = find_capture(capture_id);
    if (!capture) return CUDA_ERROR_INVALID_VALUE;
    if (stream->capture && stream->capture != capture)
        return ruin(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    if (stream == stream->device->legacy) return ruin(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture) add_member(capture, stream);
    for (int number = 0; number < SIM_CLOCK_STREAMS; number++)
        if (after->work[number] > stream->clock.work[number])
            stream->clock.work[number] = after->work[number];
    return CUDA_SUCCESS;
}

CUresult sim_capture_add(sim_stream *stream, const sim_work *work) {
    SIM_TRY(sim_graph_add(stream->capture->graph, work));
    if (stream->number < SIM_CLOCK_STREAMS) stream->clock.work[stream->number]++;
    return CUDA_SUCCESS;
}

CUresult sim_capture_ruin(uint64_t capture_id) {
    sim_capture *capture = find_capture(capture_id);
    return capture ? ruin(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

/* Not open to injected failure, for the same reason as a context's pop. */
CUresult sim_exchange_capture_mode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult sim_stream_get_capture_info(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                     CUgraph *graph, const CUgraphNode **nodes,
                                     size_t *node_count) {
    SIM_CALL();
    sim_stream *stream;
    SIM_TRY(sim_stream_find(handle, sim_current_device(), &stream));
    if (implicit_capture(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream->capture)
        *status = stream->capture->ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id) *id = sim_capture_id(stream);
    if (graph) *graph = stream->capture ? (CUgraph)stream->capture->graph : NULL;
    if (nodes) *nodes = NULL;
    if (node_count) *node_count = 0;
    return CUDA_SUCCESS;
}

CUresult sim_stream_is_capturing(CUstream handle, CUstreamCaptureStatus *status) {
    return sim_stream_get_capture_info(handle, status, NULL, NULL, NULL, NULL);
}

CUresult sim_stream_begin_capture(CUstream handle, CUstreamCaptureMode mode) {
    SIM_CALL();
    sim_stream *stream;
    SIM_TRY(sim_stream_find(handle, sim_current_device(), &stream));
    if (stream == stream->device->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    sim_capture *capture = malloc(sizeof *capture);
    sim_graph *graph = capture ? sim_graph_new() : NULL;
    if (!graph) {
        free(capture);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *capture = (sim_capture){captures, ++last_id, mode, pthread_self(), false, stream, NULL, graph};
    captures = capture;
    add_member(capture, stream);
    return CUDA_SUCCESS;
}

static bool is_joined(const sim_capture *capture) {
    for (const sim_stream *member = capture->members; member; member = member->next_captured)
        if (member->number < SIM_CLOCK_STREAMS &&
            member->clock.work[member->number] > capture->origin->clock.work[member->number])
            return false;
    return true;
}

CUresult sim_stream_end_capture(CUstream handle, CUgraph *graph) {
    SIM_CALL();
    sim_stream *stream;
    *graph = NULL;
    SIM_TRY(sim_stream_find(handle, sim_current_device(), &stream));
    sim_capture *capture = stream->capture;
    if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream) return ruin(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    CUresult result = is_joined(capture) ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    if (capture->ruined) result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    sim_capture **link = &captures;
    while (*link != capture) link = &(*link)->next;
    *link = capture->next;
    while (capture->members) {
        sim_stream *member = capture->members;
        capture->members = member->next_captured;
        member->capture = NULL;
        sim_stream_release(member);
    }
    if (result == CUDA_SUCCESS) *graph = (CUgraph)capture->graph;
    else sim_graph_unref(capture->graph);
    free(capture);
    return result;
}

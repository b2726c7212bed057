/* The work on simulated streams. It runs at once unless a gate, or a wait for one, is ahead. */
#include "driver/sim/sim.h"

#include <stdlib.h>

static sim_stream *busy; /* the streams with work queued; the list holds a reference to each */
static uint64_t last_ticket;
static size_t stalls;

sim_stream *sim_busy_streams(void) {
    return busy;
}

uint64_t sim_last_ticket(void) {
    return last_ticket;
}

bool sim_has_reached(const sim_stream *stream, uint64_t ticket) {
    return !stream->first || stream->first->ticket > ticket;
}

static bool can_run(const sim_work *work) {
    if (work->kind == SIM_WAIT) return sim_has_reached(work->awaited, work->awaited_ticket);
    return work->kind != SIM_GATE;
}

static void run(const sim_work *work) {
    if (work->kind == SIM_FILL || work->kind == SIM_COPY) sim_memory_run(work);
    if (work->kind == SIM_FREE && work->target.block->kind == SIM_POOLED)
        sim_pool_finish_free(work);
    else if (work->kind == SIM_FREE) sim_graph_finish_free(work);
    if (work->graph) sim_graph_unref(work->graph);
    sim_stream_release(work->awaited);
    free(work->staged);
}

/* Oldest first, so that work only overtakes work that is really held back. */
static sim_stream **next_to_run(void) {
    sim_stream **best = NULL;
    for (sim_stream **link = &busy; *link; link = &(*link)->next_busy)
        if (can_run((*link)->first) && (!best || (*link)->first->ticket < (*best)->first->ticket))
            best = link;
    return best;
}

static void advance(void) {
    for (sim_stream **link = next_to_run(); link; link = next_to_run()) {
        sim_stream *stream = *link;
        sim_work *work = stream->first;
        stream->first = work->next;
        if (!stream->first) {
            *link = stream->next_busy;
            sim_stream_release(stream);
        }
        run(work);
        free(work);
    }
    sim_wake();
}

static CUresult append(sim_stream *stream, const sim_work *work) {
    sim_work item = *work;
    item.next = NULL;
    item.ticket = ++last_ticket;
    if (!stream->first && can_run(&item)) {
        run(&item);
        return CUDA_SUCCESS;
    }
    sim_work *queued = malloc(sizeof *queued);
    if (!queued) return CUDA_ERROR_OUT_OF_MEMORY;
    *queued = item;
    if (stream->first) {
        stream->last->next = queued;
    } else {
        stream->first = queued;
        stream->references++;
        stream->next_busy = busy;
        busy = stream;
    }
    stream->last = queued;
    return CUDA_SUCCESS;
}

CUresult sim_submit_wait(sim_stream *stream, sim_stream *awaited, uint64_t ticket) {
    if (stream == awaited || sim_has_reached(awaited, ticket)) return CUDA_SUCCESS;
    SIM_TRY(append(stream,
                   &(sim_work){.kind = SIM_WAIT, .awaited = awaited, .awaited_ticket = ticket}));
    awaited->references++;
    return CUDA_SUCCESS;
}

/* The legacy stream waits for every blocking stream, and each of those for it. */
CUresult sim_join_implicit(sim_stream *stream) {
    if (!stream->blocking) return CUDA_SUCCESS;
    const sim_stream *legacy = stream->device->legacy;
    for (sim_stream *other = busy; other; other = other->next_busy)
        if (other->device == stream->device && other->blocking &&
            (stream == legacy || other == legacy))
            SIM_TRY(sim_submit_wait(stream, other, other->last->ticket));
    return CUDA_SUCCESS;
}

CUresult sim_submit(sim_stream *stream, const sim_work *work) {
    SIM_TRY(sim_join_implicit(stream));
    return append(stream, work);
}

void sim_wait_for(sim_stream *stream, uint64_t ticket) {
    stream->references++;
    while (!sim_has_reached(stream, ticket)) {
        if (sim_sleep() || sim_has_reached(stream, ticket)) continue;
        /* Nobody will resume it: follow the waits to the gate, and open that. */
        sim_work *obstacle = stream->first;
        while (obstacle->kind == SIM_WAIT) obstacle = obstacle->awaited->first;
        obstacle->kind = SIM_NOTHING;
        stalls++;
        advance();
    }
    sim_stream_release(stream);
}

CUresult sim_hold(int device, CUstream handle) {
    SIM_LOCKED();
    sim_stream *stream;
    if (!sim_device_at(device)) return CUDA_ERROR_INVALID_DEVICE;
    SIM_TRY(sim_stream_find(handle, sim_device_at(device), &stream));
    return append(stream, &(sim_work){.kind = SIM_GATE});
}

CUresult sim_resume(int device, CUstream handle) {
    SIM_LOCKED();
    sim_stream *stream;
    if (!sim_device_at(device)) return CUDA_ERROR_INVALID_DEVICE;
    SIM_TRY(sim_stream_find(handle, sim_device_at(device), &stream));
    for (sim_work *work = stream->first; work; work = work->next)
        if (work->kind == SIM_GATE) work->kind = SIM_NOTHING;
    advance();
    return CUDA_SUCCESS;
}

size_t sim_stalls(void) {
    SIM_LOCKED();
    return stalls;
}

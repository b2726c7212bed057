/* Under a policy: the wait of cuMemFree, which programs rely on, and the two things that bear on
 * it. A capture is ruined by a wait for its context, and a peer's work may be using the block too.
 */
#include "hosts/run/engine/engine.h"

#include "core/stream/captures.h"
#include "resources/peers.h"

static _Atomic uint64_t peers[CUMR_MAX_DEVICES];

/* The driver's own free knows how to wait during a capture, or else how to refuse. */
CUMR_SLOW_PATH static CUresult free_a_decoy(void) {
    CUdeviceptr decoy;
    CUresult result = RUN_RELAXED(run_driver.allocate(&decoy, 1));
    if (result != CUDA_SUCCESS) return result;
    result = run_driver.free(decoy);
    if (result != CUDA_SUCCESS) RUN_RELAXED(run_driver.free(decoy));
    return result;
}

static CUresult wait_for_current(int device) {
    const cumr_context of_device = {.ordinal = device};
    cumr_captures_hold_off(&of_device);
    bool is_captured = cumr_captures_are_counted(device);
    CUresult result = is_captured ? CUDA_SUCCESS : cumr_driver.context_synchronize();
    cumr_captures_allow(&of_device);
    return is_captured ? free_a_decoy() : result;
}

static CUresult wait_for(int device, CUcontext context) {
    CUcontext current;
    CUresult result = cumr_driver.context_get_current(&current);
    if (result != CUDA_SUCCESS) return result;
    if (current == context) return wait_for_current(device);
    result = cumr_driver.context_push(context);
    if (result != CUDA_SUCCESS) return result;
    result = wait_for_current(device);
    cumr_driver.context_pop(&current);
    return result;
}

static CUresult wait_for_primary(int device) {
    if (!run_primary_is_active(device)) return CUDA_SUCCESS;
    return wait_for(device, cumr_context_if_open(device)->handle);
}

/* A block outlives a green context, whose memory is the primary one's. */
CUresult run_wait_as_free(int device, CUcontext context) {
    CUresult result = wait_for(device, context);
    if (result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED)
        result = wait_for_primary(device);
    for (uint64_t rest = peers[device]; rest && result == CUDA_SUCCESS; rest &= rest - 1)
        result = wait_for_primary(__builtin_ctzll(rest));
    return result;
}

static CUresult open_to_peer(int device, int peer) {
    if (device == peer || peers[device] >> peer & 1) return CUDA_SUCCESS;
    if (cumr_device_open_to_peer(device, peer) == CUMR_OK) {
        peers[device] |= (uint64_t)1 << peer;
        return CUDA_SUCCESS;
    }
    run_say("cannot open the policy's memory on device %d to device %d (%s); run without --policy",
            device, peer, cumr_last_error());
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
}

static CUresult enable_peer(CUcontext owner, unsigned flags) {
    run_place memory, user;
    CUresult result = run_driver.enable_peer(owner, flags);
    if (result != CUDA_SUCCESS || !run_place_of_context(owner, &memory) ||
        !run_current_place(&user))
        return result;
    return open_to_peer(memory.device, user.device);
}

static CUresult pool_set_access(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count) {
    CUresult result = run_driver.pool_set_access(pool, access, count);
    int device = result == CUDA_SUCCESS ? run_device_of_pool(pool) : CUMR_NO_DEVICE;
    for (size_t i = 0; device != CUMR_NO_DEVICE && i < count && result == CUDA_SUCCESS; i++)
        if (access[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE && access[i].flags)
            result = open_to_peer(device, access[i].location.id);
    return result;
}

void run_add_peer_calls(run_calls *calls) {
    calls->enable_peer = enable_peer;
    calls->pool_set_access = pool_set_access;
}

static int count_in(CUstream stream) {
    run_place place;
    if (!run_place_of_stream(stream, &place)) return CUMR_NO_DEVICE;
    cumr_captures_count_in(place.device);
    return place.device;
}

static CUresult count_out_unless_begun(int device, CUresult result) {
    if (result != CUDA_SUCCESS && device != CUMR_NO_DEVICE) cumr_captures_count_out(device);
    return result;
}

static CUresult begin_capture(CUstream stream, CUstreamCaptureMode mode) {
    int device = count_in(stream);
    return count_out_unless_begun(device, run_driver.begin_capture(stream, mode));
}

static CUresult begin_capture_to(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                 const CUgraphEdgeData *edges, size_t count,
                                 CUstreamCaptureMode mode) {
    int device = count_in(stream);
    return count_out_unless_begun(
        device, run_driver.begin_capture_to(stream, graph, after, edges, count, mode));
}

static bool is_capturing(CUstream stream) {
    CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
    cumr_driver.stream_is_capturing(stream, &state);
    return state != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* A call that fails may end the capture too. */
static CUresult end_capture(CUstream stream, CUgraph *graph) {
    run_place place;
    bool was_capturing = is_capturing(stream);
    CUresult result = run_driver.end_capture(stream, graph);
    if (was_capturing && !is_capturing(stream) && run_place_of_stream(stream, &place) &&
        cumr_captures_are_counted(place.device))
        cumr_captures_count_out(place.device);
    return result;
}

void run_add_capture_calls(run_calls *calls) {
    calls->begin_capture = begin_capture;
    calls->begin_capture_to = begin_capture_to;
    calls->end_capture = end_capture;
}

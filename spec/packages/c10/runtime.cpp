#include "runtime.h"

#include <cumr/cumr.h>

std::vector<std::string> runtime_calls;

namespace {

thread_local int current_device;

cudaError_t note(std::string call) {
    runtime_calls.push_back(std::move(call));
    return cudaSuccess;
}

} // namespace

bool can_write(int device, void *ptr, size_t size) {
    cumr_stream *stream = nullptr;
    cumr_buffer *buffer = nullptr;
    bool has_written =
        cumr_stream_create(device, &stream) == CUMR_OK &&
        cumr_buffer_from_handle(ptr, size, nullptr, nullptr, nullptr, &buffer) == CUMR_OK &&
        cumr_buffer_fill(buffer, "x", 1, cumr_stream_handle(stream)) == CUMR_OK &&
        cumr_stream_sync(stream) == CUMR_OK;
    cumr_buffer_release(buffer);
    cumr_stream_release(stream);
    return has_written;
}

cudaError_t cudaGetLastError() {
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = device_count;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = current_device;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int) {
    *prop = {};
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    *leastPriority = 0;
    *greatestPriority = -1;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned, int) {
    cumr_stream *stream;
    if (cumr_stream_create(current_device, &stream) != CUMR_OK) return cudaErrorUnknown;
    *pStream = cumr_stream_handle(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus *pCaptureStatus) {
    *pCaptureStatus = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned) {
    return note(std::to_string(current_device) + " reaches " + std::to_string(peerDevice));
}

cudaError_t cudaMemcpyAsync(void *, const void *, size_t, cudaMemcpyKind, cudaStream_t) {
    return note("plain copy");
}

cudaError_t cudaMemcpyPeerAsync(void *, int, const void *, int, size_t, cudaStream_t) {
    return note("peer copy");
}

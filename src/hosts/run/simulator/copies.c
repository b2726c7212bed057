/* Copies and fills that name no stream, and the forms for a per-thread default stream. */
#include "hosts/run/simulator/library.h"

static CUresult finish(CUresult result, CUstream stream) {
    return result == CUDA_SUCCESS ? sim_stream_synchronize(stream) : result;
}

static CUresult copy_rows(const CUDA_MEMCPY2D *rows, CUstream stream) {
    if (rows->srcMemoryType == CU_MEMORYTYPE_ARRAY || rows->dstMemoryType == CU_MEMORYTYPE_ARRAY)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUdeviceptr source =
        rows->srcMemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)rows->srcHost : rows->srcDevice;
    CUdeviceptr target =
        rows->dstMemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)rows->dstHost : rows->dstDevice;
    for (size_t row = 0; row < rows->Height; row++)
        SIM_TRY(sim_copy(target + (rows->dstY + row) * rows->dstPitch + rows->dstXInBytes,
                         source + (rows->srcY + row) * rows->srcPitch + rows->srcXInBytes,
                         rows->WidthInBytes, stream));
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_copy_rows, cuMemcpy2DAsync, "_v2", 3020,
             (const CUDA_MEMCPY2D *rows, CUstream stream)) {
    return copy_rows(rows, stream);
}

/* call is the form with a stream, which is named stream. */
#define BLOCKING(name, suffix, version, parameters, call)                                          \
    LIBRARY_FORM(library_##name, #name, suffix, version, false, parameters) {                      \
        CUstream stream = NULL;                                                                    \
        return finish(call, stream);                                                               \
    }                                                                                              \
    LIBRARY_FORM(per_thread_##name, #name, suffix "_ptds", version, true, parameters) {            \
        CUstream stream = CU_STREAM_PER_THREAD;                                                    \
        return finish(call, stream);                                                               \
    }

#define PER_THREAD(name, suffix, version, parameters, call)                                        \
    LIBRARY_FORM(per_thread_##name, #name, suffix "_ptsz", version, true, parameters) {            \
        if (!stream) stream = CU_STREAM_PER_THREAD;                                                \
        return call;                                                                               \
    }

/* clang-format off */
BLOCKING(cuMemcpy, "", 4000, (CUdeviceptr target, CUdeviceptr source, size_t size),
         sim_copy(target, source, size, stream))
BLOCKING(cuMemcpyHtoD, "_v2", 3020, (CUdeviceptr target, const void *source, size_t size),
         sim_copy_to_device(target, source, size, stream))
BLOCKING(cuMemcpyDtoH, "_v2", 3020, (void *target, CUdeviceptr source, size_t size),
         sim_copy_to_host(target, source, size, stream))
BLOCKING(cuMemcpyDtoD, "_v2", 3020, (CUdeviceptr target, CUdeviceptr source, size_t size),
         sim_copy_on_device(target, source, size, stream))
BLOCKING(cuMemcpy2D, "_v2", 3020, (const CUDA_MEMCPY2D *rows), copy_rows(rows, stream))
BLOCKING(cuMemsetD8, "_v2", 3020, (CUdeviceptr start, unsigned char value, size_t count),
         sim_fill_8(start, value, count, stream))
BLOCKING(cuMemsetD16, "_v2", 3020, (CUdeviceptr start, unsigned short value, size_t count),
         sim_fill_16(start, value, count, stream))
BLOCKING(cuMemsetD32, "_v2", 3020, (CUdeviceptr start, unsigned value, size_t count),
         sim_fill_32(start, value, count, stream))

PER_THREAD(cuMemcpyAsync, "", 4000,
           (CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream),
           sim_copy(target, source, size, stream))
PER_THREAD(cuMemcpyHtoDAsync, "_v2", 3020,
           (CUdeviceptr target, const void *source, size_t size, CUstream stream),
           sim_copy_to_device(target, source, size, stream))
PER_THREAD(cuMemcpyDtoHAsync, "_v2", 3020,
           (void *target, CUdeviceptr source, size_t size, CUstream stream),
           sim_copy_to_host(target, source, size, stream))
PER_THREAD(cuMemcpyDtoDAsync, "_v2", 3020,
           (CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream),
           sim_copy_on_device(target, source, size, stream))
PER_THREAD(cuMemcpy2DAsync, "_v2", 3020, (const CUDA_MEMCPY2D *rows, CUstream stream),
           copy_rows(rows, stream))
PER_THREAD(cuMemsetD8Async, "", 3020,
           (CUdeviceptr start, unsigned char value, size_t count, CUstream stream),
           sim_fill_8(start, value, count, stream))
PER_THREAD(cuMemsetD16Async, "", 3020,
           (CUdeviceptr start, unsigned short value, size_t count, CUstream stream),
           sim_fill_16(start, value, count, stream))
PER_THREAD(cuMemsetD32Async, "", 3020,
           (CUdeviceptr start, unsigned value, size_t count, CUstream stream),
           sim_fill_32(start, value, count, stream))
PER_THREAD(cuMemAllocAsync, "", 11020, (CUdeviceptr *ptr, size_t size, CUstream stream),
           sim_stream_allocate(ptr, size, stream))
PER_THREAD(cuMemAllocFromPoolAsync, "", 11020,
           (CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream stream),
           sim_pool_allocate(ptr, size, pool, stream))
PER_THREAD(cuMemFreeAsync, "", 11020, (CUdeviceptr ptr, CUstream stream), sim_pool_free(ptr, stream))
PER_THREAD(cuStreamSynchronize, "", 2000, (CUstream stream), sim_stream_synchronize(stream))
PER_THREAD(cuStreamQuery, "", 2000, (CUstream stream), sim_stream_query(stream))
PER_THREAD(cuStreamWaitEvent, "", 3020, (CUstream stream, CUevent event, unsigned flags),
           sim_stream_wait_event(stream, event, flags))
PER_THREAD(cuEventRecord, "", 2000, (CUevent event, CUstream stream), sim_event_record(event, stream))
PER_THREAD(cuStreamIsCapturing, "", 10000, (CUstream stream, CUstreamCaptureStatus *state),
           sim_stream_is_capturing(stream, state))
PER_THREAD(cuStreamBeginCapture, "_v2", 10010, (CUstream stream, CUstreamCaptureMode mode),
           sim_stream_begin_capture(stream, mode))
PER_THREAD(cuStreamEndCapture, "", 10000, (CUstream stream, CUgraph *graph),
           sim_stream_end_capture(stream, graph))
PER_THREAD(cuGraphLaunch, "", 10000, (CUgraphExec exec, CUstream stream),
           sim_graph_launch(exec, stream))
/* clang-format on */

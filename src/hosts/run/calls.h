/* The driver's functions that `cumr run` stands in front of. All others go straight to the driver.
 *
 * A row has a field, the driver's name, what its symbol adds to that, the CUDA version that brought
 * the signature, and the parameters with and without their types. */
#pragma once

#include "driver/driver.h"

#include <stdint.h>

/* clang-format off */
#define RUN_CALLS(X) \
    X(total_memory, cuDeviceTotalMem, "_v2", 3020, (size_t *bytes, CUdevice device), (bytes, device)) \
    X(memory_info, cuMemGetInfo, "_v2", 3020, (size_t *free_bytes, size_t *total_bytes), \
      (free_bytes, total_bytes)) \
    X(allocate, cuMemAlloc, "_v2", 3020, (CUdeviceptr *ptr, size_t size), (ptr, size)) \
    X(allocate_pitch, cuMemAllocPitch, "_v2", 3020, \
      (CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height, unsigned element), \
      (ptr, pitch, width, height, element)) \
    X(allocate_managed, cuMemAllocManaged, "", 6000, \
      (CUdeviceptr *ptr, size_t size, unsigned flags), (ptr, size, flags)) \
    X(free, cuMemFree, "_v2", 3020, (CUdeviceptr ptr), (ptr)) \
    X(array_create, cuArrayCreate, "_v2", 3020, \
      (CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape), (array, shape)) \
    X(array_3d_create, cuArray3DCreate, "_v2", 3020, \
      (CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape), (array, shape)) \
    X(array_destroy, cuArrayDestroy, "", 2000, (CUarray array), (array)) \
    X(mipmap_create, cuMipmappedArrayCreate, "", 5000, \
      (CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels), \
      (array, shape, levels)) \
    X(mipmap_destroy, cuMipmappedArrayDestroy, "", 5000, (CUmipmappedArray array), (array)) \
    X(pool_create, cuMemPoolCreate, "", 11020, \
      (CUmemoryPool *pool, const CUmemPoolProps *properties), (pool, properties)) \
    X(pool_destroy, cuMemPoolDestroy, "", 11020, (CUmemoryPool pool), (pool)) \
    X(pool_get_default, cuMemGetDefaultMemPool, "", 13000, \
      (CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type), \
      (pool, location, type)) \
    X(pool_get_current, cuMemGetMemPool, "", 13000, \
      (CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type), \
      (pool, location, type)) \
    X(pool_set_access, cuMemPoolSetAccess, "", 11020, \
      (CUmemoryPool pool, const CUmemAccessDesc *access, size_t count), (pool, access, count)) \
    X(physical_create, cuMemCreate, "", 10020, \
      (CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties, \
       unsigned long long flags), \
      (handle, size, properties, flags)) \
    X(physical_retain, cuMemRetainAllocationHandle, "", 11000, \
      (CUmemGenericAllocationHandle *handle, void *address), (handle, address)) \
    X(physical_release, cuMemRelease, "", 10020, (CUmemGenericAllocationHandle handle), (handle)) \
    X(map, cuMemMap, "", 10020, \
      (CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle, \
       unsigned long long flags), \
      (ptr, size, offset, handle, flags)) \
    X(unmap, cuMemUnmap, "", 10020, (CUdeviceptr ptr, size_t size), (ptr, size)) \
    X(instantiate_first, cuGraphInstantiate, "", 10000, \
      (CUgraphExec *exec, CUgraph graph, CUgraphNode *node, char *log, size_t size), \
      (exec, graph, node, log, size)) \
    X(instantiate_second, cuGraphInstantiate, "_v2", 11000, \
      (CUgraphExec *exec, CUgraph graph, CUgraphNode *node, char *log, size_t size), \
      (exec, graph, node, log, size)) \
    X(instantiate, cuGraphInstantiateWithFlags, "", 11040, \
      (CUgraphExec *exec, CUgraph graph, unsigned long long flags), (exec, graph, flags)) \
    X(instantiate_with, cuGraphInstantiateWithParams, "", 12000, \
      (CUgraphExec *exec, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options), \
      (exec, graph, options)) \
    X(exec_update, cuGraphExecUpdate, "_v2", 12000, \
      (CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *outcome), \
      (exec, graph, outcome)) \
    X(exec_destroy, cuGraphExecDestroy, "", 10000, (CUgraphExec exec), (exec)) \
    X(context_destroy, cuCtxDestroy, "_v2", 4000, (CUcontext context), (context)) \
    X(primary_release_first, cuDevicePrimaryCtxRelease, "", 7000, (CUdevice device), (device)) \
    X(primary_release, cuDevicePrimaryCtxRelease, "_v2", 11000, (CUdevice device), (device)) \
    X(primary_reset_first, cuDevicePrimaryCtxReset, "", 7000, (CUdevice device), (device)) \
    X(primary_reset, cuDevicePrimaryCtxReset, "_v2", 11000, (CUdevice device), (device)) \
    X(enable_peer, cuCtxEnablePeerAccess, "", 4000, (CUcontext owner, unsigned flags), \
      (owner, flags)) \
    X(address_range, cuMemGetAddressRange, "_v2", 3020, \
      (CUdeviceptr *start, size_t *size, CUdeviceptr ptr), (start, size, ptr)) \
    X(get_attribute, cuPointerGetAttribute, "", 4000, \
      (void *value, CUpointer_attribute attribute, CUdeviceptr ptr), (value, attribute, ptr)) \
    X(get_attributes, cuPointerGetAttributes, "", 7000, \
      (unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr ptr), \
      (count, attributes, values, ptr)) \
    X(set_attribute, cuPointerSetAttribute, "", 6000, \
      (const void *value, CUpointer_attribute attribute, CUdeviceptr ptr), \
      (value, attribute, ptr)) \
    X(ipc_handle, cuIpcGetMemHandle, "", 4010, (CUipcMemHandle *handle, CUdeviceptr ptr), \
      (handle, ptr)) \
    RUN_STREAM_CALLS(X)

/* Each has a twin whose symbol ends in _ptsz, in which a NULL stream is the thread's own. */
#define RUN_STREAM_CALLS(X) \
    X(allocate_async, cuMemAllocAsync, "", 11020, \
      (CUdeviceptr *ptr, size_t size, CUstream stream), (ptr, size, stream)) \
    X(allocate_from_pool, cuMemAllocFromPoolAsync, "", 11020, \
      (CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream stream), \
      (ptr, size, pool, stream)) \
    X(free_async, cuMemFreeAsync, "", 11020, (CUdeviceptr ptr, CUstream stream), (ptr, stream)) \
    X(upload, cuGraphUpload, "", 11010, (CUgraphExec exec, CUstream stream), (exec, stream)) \
    X(launch, cuGraphLaunch, "", 10000, (CUgraphExec exec, CUstream stream), (exec, stream)) \
    X(begin_capture, cuStreamBeginCapture, "_v2", 10010, \
      (CUstream stream, CUstreamCaptureMode mode), (stream, mode)) \
    X(begin_capture_to, cuStreamBeginCaptureToGraph, "", 12030, \
      (CUstream stream, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges, \
       size_t count, CUstreamCaptureMode mode), \
      (stream, graph, after, edges, count, mode)) \
    X(end_capture, cuStreamEndCapture, "", 10000, (CUstream stream, CUgraph *graph), \
      (stream, graph))
/* clang-format on */

/* The driver's own, or what the engine has in their place. NULL for one that the driver lacks. */
typedef struct {
#define RUN_FIELD(field, name, suffix, version, parameters, arguments)                             \
    CUresult(*field) parameters; /* NOLINT(bugprone-macro-parentheses) */
    RUN_CALLS(RUN_FIELD)
#undef RUN_FIELD
} run_calls;

typedef struct {
    uint64_t total, free;
} run_view;

/* What the preloaded library loads when a process first uses a device. Any thread may call these,
 * any number of times. */
typedef struct {
    /* Once the driver is initialized. NULL, after a message, if the job's terms cannot be kept. */
    const run_calls *(*start)(char *const *job, const run_calls *driver,
                              PFN_cuGetProcAddress_v12000 get_address);
    /* Makes NVML's figures those of the limit. It needs no start. */
    void (*narrow)(char *const *job, const char *uuid, run_view *view);
} run_engine;

#define RUN_ENGINE_SYMBOL "cumr_run_engine"

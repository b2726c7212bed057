/* The CUDA Driver API as one table of functions, filled by the driver or by the simulator. */
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>
#include <stddef.h>

enum { CUMR_OLDEST_CUDA = 12020, CUMR_CUDA_12_5 = 12050, CUMR_CUDA_13 = 13000 };

/* What older headers have no name for. */
#define CUMR_ALLOCATION_TYPE_MANAGED ((CUmemAllocationType)2)
#define CUMR_DRIVER_ERROR_CONTAINED ((CUresult)226)
#define CUMR_DRIVER_ERROR_TENSOR_MEMORY_LEAK ((CUresult)721)
#define CUMR_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY ((CUdevice_attribute)141)
#define CUMR_ATTRIBUTE_HOST_NUMA_POOLS ((CUdevice_attribute)142)
#define CUMR_ATTRIBUTE_HOST_POOLS ((CUdevice_attribute)144)
#define CUMR_ATTRIBUTE_HOST_VIRTUAL_MEMORY ((CUdevice_attribute)145)

#if CUDA_VERSION < 12050
#error "cumr needs the headers of CUDA 12.5 or later"
#endif

/* Field, driver name, the CUDA version whose signature we use, and what the driver's symbol for it
 * adds to the name. Asking for that version keeps the signature the same under every later header
 * and driver. */
#define CUMR_DRIVER_CALLS(X)                                                                       \
    X(get_error_name, cuGetErrorName, 6000, "")                                                    \
    X(device_get_count, cuDeviceGetCount, 2000, "")                                                \
    X(device_get, cuDeviceGet, 2000, "")                                                           \
    X(device_get_name, cuDeviceGetName, 2000, "")                                                  \
    X(device_get_uuid, cuDeviceGetUuid, 11040, "_v2")                                              \
    X(device_total_memory, cuDeviceTotalMem, 3020, "_v2")                                          \
    X(device_can_access_peer, cuDeviceCanAccessPeer, 4000, "")                                     \
    X(device_get_attribute, cuDeviceGetAttribute, 2000, "")                                        \
    X(device_get_pool, cuDeviceGetMemPool, 11020, "")                                              \
    X(context_retain, cuDevicePrimaryCtxRetain, 7000, "")                                          \
    X(context_get_current, cuCtxGetCurrent, 4000, "")                                              \
    X(context_push, cuCtxPushCurrent, 4000, "_v2")                                                 \
    X(context_pop, cuCtxPopCurrent, 4000, "_v2")                                                   \
    X(context_synchronize, cuCtxSynchronize, 2000, "")                                             \
    X(context_enable_peer, cuCtxEnablePeerAccess, 4000, "")                                        \
    X(memory_get_info, cuMemGetInfo, 3020, "_v2")                                                  \
    X(memory_allocate, cuMemAlloc, 3020, "_v2")                                                    \
    X(memory_free, cuMemFree, 3020, "_v2")                                                         \
    X(managed_allocate, cuMemAllocManaged, 6000, "")                                               \
    X(host_allocate, cuMemHostAlloc, 2020, "")                                                     \
    X(host_free, cuMemFreeHost, 2000, "")                                                          \
    X(host_register, cuMemHostRegister, 6050, "_v2")                                               \
    X(host_unregister, cuMemHostUnregister, 4000, "")                                              \
    X(prefetch, cuMemPrefetchAsync, 12020, "_v2")                                                  \
    X(advise, cuMemAdvise, 12020, "_v2")                                                           \
    X(range_get_attribute, cuMemRangeGetAttribute, 8000, "")                                       \
    X(stream_create, cuStreamCreate, 2000, "")                                                     \
    X(stream_destroy, cuStreamDestroy, 4000, "_v2")                                                \
    X(stream_get_id, cuStreamGetId, 12000, "")                                                     \
    X(stream_get_context, cuStreamGetCtx, 9020, "")                                                \
    X(stream_query, cuStreamQuery, 2000, "")                                                       \
    X(stream_synchronize, cuStreamSynchronize, 2000, "")                                           \
    X(stream_wait_event, cuStreamWaitEvent, 3020, "")                                              \
    X(stream_is_capturing, cuStreamIsCapturing, 10000, "")                                         \
    X(stream_begin_capture, cuStreamBeginCapture, 10010, "_v2")                                    \
    X(stream_end_capture, cuStreamEndCapture, 10000, "")                                           \
    X(stream_get_capture_info, cuStreamGetCaptureInfo, 11030, "_v2")                               \
    X(graph_destroy, cuGraphDestroy, 10000, "")                                                    \
    X(graph_instantiate, cuGraphInstantiateWithFlags, 11040, "")                                   \
    X(graph_launch, cuGraphLaunch, 10000, "")                                                      \
    X(graph_exec_destroy, cuGraphExecDestroy, 10000, "")                                           \
    X(graph_memory_get, cuDeviceGetGraphMemAttribute, 11040, "")                                   \
    X(graph_memory_set, cuDeviceSetGraphMemAttribute, 11040, "")                                   \
    X(graph_memory_trim, cuDeviceGraphMemTrim, 11040, "")                                          \
    X(graph_retain_user_object, cuGraphRetainUserObject, 11030, "")                                \
    X(user_object_create, cuUserObjectCreate, 11030, "")                                           \
    X(user_object_release, cuUserObjectRelease, 11030, "")                                         \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010, "")                         \
    X(event_create, cuEventCreate, 2000, "")                                                       \
    X(event_destroy, cuEventDestroy, 4000, "_v2")                                                  \
    X(event_record, cuEventRecord, 2000, "")                                                       \
    X(event_query, cuEventQuery, 2000, "")                                                         \
    X(event_synchronize, cuEventSynchronize, 2000, "")                                             \
    X(pool_create, cuMemPoolCreate, 11020, "")                                                     \
    X(pool_destroy, cuMemPoolDestroy, 11020, "")                                                   \
    X(pool_get_attribute, cuMemPoolGetAttribute, 11020, "")                                        \
    X(pool_set_attribute, cuMemPoolSetAttribute, 11020, "")                                        \
    X(pool_trim, cuMemPoolTrimTo, 11020, "")                                                       \
    X(pool_allocate, cuMemAllocFromPoolAsync, 11020, "")                                           \
    X(pool_free, cuMemFreeAsync, 11020, "")                                                        \
    X(pool_set_access, cuMemPoolSetAccess, 11020, "")                                              \
    X(pool_get_access, cuMemPoolGetAccess, 11020, "")                                              \
    X(pool_export, cuMemPoolExportToShareableHandle, 11020, "")                                    \
    X(pool_import, cuMemPoolImportFromShareableHandle, 11020, "")                                  \
    X(pool_export_pointer, cuMemPoolExportPointer, 11020, "")                                      \
    X(pool_import_pointer, cuMemPoolImportPointer, 11020, "")                                      \
    X(stream_allocate, cuMemAllocAsync, 11020, "")                                                 \
    X(get_granularity, cuMemGetAllocationGranularity, 10020, "")                                   \
    X(address_reserve, cuMemAddressReserve, 10020, "")                                             \
    X(address_free, cuMemAddressFree, 10020, "")                                                   \
    X(physical_create, cuMemCreate, 10020, "")                                                     \
    X(physical_release, cuMemRelease, 10020, "")                                                   \
    X(physical_get_properties, cuMemGetAllocationPropertiesFromHandle, 10020, "")                  \
    X(physical_export, cuMemExportToShareableHandle, 10020, "")                                    \
    X(physical_import, cuMemImportFromShareableHandle, 10020, "")                                  \
    X(map, cuMemMap, 10020, "")                                                                    \
    X(unmap, cuMemUnmap, 10020, "")                                                                \
    X(set_access, cuMemSetAccess, 10020, "")                                                       \
    X(fill_8, cuMemsetD8Async, 3020, "")                                                           \
    X(fill_16, cuMemsetD16Async, 3020, "")                                                         \
    X(fill_32, cuMemsetD32Async, 3020, "")                                                         \
    X(copy_to_device, cuMemcpyHtoDAsync, 3020, "_v2")                                              \
    X(copy_to_host, cuMemcpyDtoHAsync, 3020, "_v2")                                                \
    X(copy_on_device, cuMemcpyDtoDAsync, 3020, "_v2")                                              \
    X(copy, cuMemcpyAsync, 4000, "")                                                               \
    X(pointer_get_attribute, cuPointerGetAttribute, 4000, "")

typedef struct cumr_driver_table {
#define CUMR_DRIVER_FIELD(field, name, version, suffix) PFN_##name##_v##version field;
    CUMR_DRIVER_CALLS(CUMR_DRIVER_FIELD)
#undef CUMR_DRIVER_FIELD
    PFN_cuCtxRecordEvent_v12050 context_record_event; /* NULL before CUDA 12.5 */
    /* cuMemGetMemPool; NULL before CUDA 13 */
    CUresult (*location_get_pool)(CUmemoryPool *, CUmemLocation *, CUmemAllocationType);
    int version;
} cumr_driver_table;

typedef enum { CUMR_CUDA_LOADED, CUMR_CUDA_MISSING, CUMR_CUDA_TOO_OLD } cumr_cuda_outcome;

/* Loads and initializes libcuda. Unless that worked, reason says why. */
cumr_cuda_outcome cumr_cuda_load(cumr_driver_table *table, char *reason, size_t reason_size);

/* Set before that, it is where the functions come from, and no library is loaded. */
extern __attribute__((visibility("hidden"))) PFN_cuGetProcAddress_v12000 cumr_cuda_given;

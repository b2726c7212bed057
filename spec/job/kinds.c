/* Each way to take device memory, behind one pair of functions. */
#include "job/scene.h"

#include <pthread.h>

static CUresult plain(block *made, CUstream stream) {
    (void)stream;
    return cuMemAlloc(&made->ptr, made->size);
}

static CUresult pitched(block *made, CUstream stream) {
    size_t pitch;
    (void)stream;
    return cuMemAllocPitch(&made->ptr, &pitch, 520, made->size / 1024, 4);
}

static CUresult managed(block *made, CUstream stream) {
    (void)stream;
    return cuMemAllocManaged(&made->ptr, made->size, CU_MEM_ATTACH_GLOBAL);
}

static void free_plain(const block *made, CUstream stream) {
    OK(cuStreamSynchronize(stream));
    OK(cuMemFree(made->ptr));
}

static CUresult array(block *made, CUstream stream) {
    CUDA_ARRAY_DESCRIPTOR shape = {1024, made->size / 4096, CU_AD_FORMAT_FLOAT, 1};
    (void)stream;
    return cuArrayCreate((CUarray *)&made->handle, &shape);
}

static CUresult volume(block *made, CUstream stream) {
    CUDA_ARRAY3D_DESCRIPTOR shape = {128, 128, made->size / 65536, CU_AD_FORMAT_HALF, 2, 0};
    (void)stream;
    return cuArray3DCreate((CUarray *)&made->handle, &shape);
}

static void free_array(const block *made, CUstream stream) {
    (void)stream;
    OK(cuArrayDestroy(made->handle));
}

/* The first level has three quarters of it. */
static CUresult mipmap(block *made, CUstream stream) {
    CUDA_ARRAY3D_DESCRIPTOR shape = {768, made->size / 4096, 0, CU_AD_FORMAT_FLOAT, 1, 0};
    (void)stream;
    return cuMipmappedArrayCreate((CUmipmappedArray *)&made->handle, &shape, 4);
}

static void free_mipmap(const block *made, CUstream stream) {
    (void)stream;
    OK(cuMipmappedArrayDestroy(made->handle));
}

static CUresult ordered(block *made, CUstream stream) {
    return cuMemAllocAsync(&made->ptr, made->size, stream);
}

static CUmemoryPool own_pool;

/* It keeps all that it has once had, as frameworks ask. */
static void create_pool(void) {
    CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = on_device(0).location};
    OK(cuMemPoolCreate(&own_pool, &properties));
    OK(cuMemPoolSetAttribute(own_pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                             &(cuuint64_t){UINT64_MAX}));
}

static CUresult pooled(block *made, CUstream stream) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_pool);
    return cuMemAllocFromPoolAsync(&made->ptr, made->size, own_pool, stream);
}

static void free_ordered(const block *made, CUstream stream) {
    OK(cuMemFreeAsync(made->ptr, stream));
}

/* The handle is released at once, so only the mapping keeps the memory. */
static CUresult mapped(block *made, CUstream stream) {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = on_device(0);
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    (void)stream;
    made->size += made->size % (2 * MIB);
    CUresult result = cuMemCreate(&handle, made->size, &properties, 0);
    if (result != CUDA_SUCCESS) return result;
    OK(cuMemAddressReserve(&made->ptr, made->size, 0, 0, 0));
    OK(cuMemMap(made->ptr, made->size, 0, handle, 0));
    OK(cuMemSetAccess(made->ptr, made->size, &access, 1));
    return cuMemRelease(handle);
}

static void free_mapped(const block *made, CUstream stream) {
    OK(cuStreamSynchronize(stream));
    OK(cuMemUnmap(made->ptr, made->size));
    OK(cuMemAddressFree(made->ptr, made->size));
}

static CUresult graphed(block *made, CUstream stream) {
    CUgraph graph;
    CUgraphExec exec;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemAllocAsync(&made->ptr, made->size, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    OK(cuGraphDestroy(graph));
    CUresult result = cuGraphLaunch(exec, stream);
    if (result != CUDA_SUCCESS) OK(cuGraphExecDestroy(exec));
    made->handle = exec;
    return result;
}

static void free_graphed(const block *made, CUstream stream) {
    OK(cuMemFreeAsync(made->ptr, stream));
    OK(cuStreamSynchronize(stream));
    OK(cuGraphExecDestroy(made->handle));
}

const kind kinds[] = {{"plain", plain, free_plain},       {"pitched", pitched, free_plain},
                      {"managed", managed, free_plain},   {"array", array, free_array},
                      {"volume", volume, free_array},     {"mipmap", mipmap, free_mipmap},
                      {"ordered", ordered, free_ordered}, {"pooled", pooled, free_ordered},
                      {"mapped", mapped, free_mapped},    {"graphed", graphed, free_graphed}};
const size_t kind_count = sizeof kinds / sizeof *kinds;

const kind *kind_named(const char *name) {
    size_t i = 0;
    while (i < kind_count && strcmp(kinds[i].name, name) != 0) i++;
    CHECK(i < kind_count);
    return &kinds[i];
}

/* Scenes of the limit and of what it counts. */
#include "job/scene.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

/* What the driver takes for itself as it is used, such as page tables. */
#define OVERHEAD (simulator ? 0 : 8 * MIB)

enum { MOST_BLOCKS = 4096 };

static size_t fill(const kind *way, size_t size, block *blocks, CUstream stream) {
    size_t count = 0;
    CUresult result = CUDA_SUCCESS;
    while (count < MOST_BLOCKS && result == CUDA_SUCCESS) {
        blocks[count] = (block){.size = size};
        result = way->allocate(&blocks[count], stream);
        count += result == CUDA_SUCCESS;
    }
    REFUSED(result);
    return count;
}

/* Gives how many blocks fit. It is the same again after all are freed. */
static size_t check_fill(const kind *way, size_t size) {
    static block blocks[MOST_BLOCKS];
    size_t first = 0, before = true_free();
    CUstream stream = new_stream();
    for (int round = 0; round < 2; round++) {
        size_t count = fill(way, size, blocks, stream);
        OK(cuStreamSynchronize(stream));
        AT_MOST(before - true_free(), LIMIT + OVERHEAD);
        EQUAL(count, first = first ? first : count);
        while (count) way->release(&blocks[--count], stream);
        check_all_is_free();
    }
    return first;
}

SCENE(fill) {
    open_device(0);
    size_t count = check_fill(kind_named(word), 32 * MIB);
    AT_MOST(count, 8);
    AT_MOST(strcmp(word, "mipmap") == 0 ? 7 : 8, count);
}

/* Sizes that the driver rounds up, or packs. */
SCENE(odd_sizes) {
    open_device(0);
    AT_MOST(128, check_fill(kind_named("plain"), MIB + 1));
    AT_MOST(64, check_fill(kind_named("plain"), 3 * MIB));
    AT_MOST(256, check_fill(kind_named("plain"), 700 << 10));
    AT_MOST(2000, check_fill(kind_named("plain"), 100 << 10));
    AT_MOST(64, check_fill(kind_named("array"), 3 * MIB));
    AT_MOST(512, check_fill(kind_named("array"), 256 << 10));
}

/* One small block keeps a whole page. */
SCENE(scattered) {
    static block blocks[MOST_BLOCKS];
    CUdeviceptr large;
    open_device(0);
    size_t count = fill(kind_named("plain"), MIB / 2, blocks, NULL);
    for (size_t i = 0; i < count; i++)
        if (blocks[i].ptr % (2 * MIB)) OK(cuMemFree(blocks[i].ptr));
    REFUSED(cuMemAlloc(&large, 64 * MIB));
    OK(cuMemAlloc(&large, MIB / 2));
}

SCENE(device_size) {
    size_t free_bytes = 0, total = 0;
    CUdeviceptr ptr;
    EQUAL(cuDeviceTotalMem(&total, 0), CUDA_ERROR_NOT_INITIALIZED);
    OK(cuInit(0));
    OK(cuDeviceTotalMem(&total, 0));
    EQUAL(total, LIMIT);
    EQUAL(cuMemGetInfo(&free_bytes, &total), CUDA_ERROR_INVALID_CONTEXT);
    EQUAL(cuMemAlloc(&ptr, MIB), CUDA_ERROR_INVALID_CONTEXT);
    open_device(0);
    OK(cuMemAlloc(&ptr, 64 * MIB));
    OK(cuMemGetInfo(&free_bytes, NULL));
    OK(cuMemGetInfo(NULL, &total));
    EQUAL(free_bytes, LIMIT - 64 * MIB);
    EQUAL(total, LIMIT);
    OK(cuMemFree(ptr));
    EQUAL(seen_free(), LIMIT);
}

SCENE(print_size) {
    size_t free_bytes, total;
    open_device(0);
    OK(cuMemGetInfo(&free_bytes, &total));
    printf("%zu %zu\n", free_bytes, total);
}

SCENE(mistakes) {
    CUdeviceptr ptr, other;
    size_t pitch;
    open_device(0);
    EQUAL(cuMemAlloc(&ptr, 0), CUDA_ERROR_INVALID_VALUE);
    REFUSED(cuMemAlloc(&ptr, SIZE_MAX));
    REFUSED(cuMemAllocAsync(&ptr, SIZE_MAX - 1, NULL));
    CHECK(cuMemAllocPitch(&ptr, &pitch, SIZE_MAX / 2, 4, 4) != CUDA_SUCCESS);
    OK(cuMemAllocAsync(&ptr, 0, NULL));
    OK(cuMemFreeAsync(ptr, NULL));
    OK(cuMemFree(0));
    OK(cuMemAlloc(&ptr, LIMIT));
    EQUAL(cuMemFree(ptr + 512), CUDA_ERROR_INVALID_VALUE);
    REFUSED(cuMemAlloc(&other, 1));
    OK(cuMemFree(ptr));
    EQUAL(cuMemFree(ptr), CUDA_ERROR_INVALID_VALUE);
    check_all_is_free();
}

SCENE(mapped_life) {
    CUmemGenericAllocationHandle handle, again;
    CUmemAllocationProp properties = on_device(0);
    CUdeviceptr range;
    size_t size = 64 * MIB;
    OK(cuInit(0));
    OK(cuMemCreate(&handle, size, &properties, 0)); /* with no context, as NCCL does */
    open_device(0);
    OK(cuMemAddressReserve(&range, 2 * size, 0, 0, 0));
    OK(cuMemMap(range, size, 0, handle, 0));
    OK(cuMemMap(range + size, size, 0, handle, 0));
    OK(cuMemRelease(handle));
    EQUAL(seen_free(), LIMIT - size);
    OK(cuMemRetainAllocationHandle(&again, (void *)(range + MIB)));
    OK(cuMemUnmap(range, 2 * size));
    EQUAL(seen_free(), LIMIT - size);
    OK(cuMemRelease(again));
    check_all_is_free();
}

SCENE(host_memory) {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}};
    CUmemPoolProps pool_properties = {properties.type, .location = properties.location};
    CUmemoryPool pool;
    CUdeviceptr ptr;
    void *pinned;
    OK(cuInit(0));
    OK(cuMemCreate(&handle, 32 * MIB, &properties, 0));
    open_device(0);
    OK(cuMemAllocHost(&pinned, 32 * MIB));
    OK(cuMemPoolCreate(&pool, &pool_properties));
    OK(cuMemAllocFromPoolAsync(&ptr, 32 * MIB, pool, NULL));
    check_all_is_free();
    memset((void *)ptr, 1, MIB);
    OK(cuMemFreeAsync(ptr, NULL));
    OK(cuMemRelease(handle));
    check_all_is_free();
}

SCENE(destroyed_pool) {
    CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = on_device(0).location};
    CUmemoryPool pool;
    CUdeviceptr ptr;
    open_device(0);
    for (int round = 0; round < 3; round++) {
        OK(cuMemPoolCreate(&pool, &properties));
        OK(cuMemAllocFromPoolAsync(&ptr, 33 * MIB, pool, NULL));
        OK(cuCtxSynchronize());
        OK(cuMemPoolDestroy(pool));
        EQUAL(seen_free(), LIMIT - 64 * MIB);
        OK(cuMemFreeAsync(ptr, NULL));
        check_all_is_free();
    }
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemAllocFromPoolAsync(&ptr, LIMIT, pool, NULL));
    EQUAL(cuMemPoolDestroy(pool), CUDA_ERROR_INVALID_VALUE);
    EQUAL(seen_free(), 0);
    OK(cuMemFreeAsync(ptr, NULL));
    check_all_is_free();
}

/* A pool that has the whole limit goes on serving from it. */
SCENE(full_pool) {
    const kind *way = kind_named("pooled");
    open_device(0);
    CUstream stream = new_stream();
    for (int round = 0; round < 100; round++) {
        block made = {.size = round % 2 ? LIMIT : 100 * MIB};
        OK(way->allocate(&made, stream));
        way->release(&made, stream);
    }
}

static CUgraph capture_scratch(CUstream stream, size_t size) {
    CUgraph graph;
    CUdeviceptr ptr;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&ptr, size, stream));
    OK(cuMemsetD8Async(ptr, 1, MIB, stream));
    OK(cuMemFreeAsync(ptr, stream));
    OK(cuStreamEndCapture(stream, &graph));
    return graph;
}

SCENE(graph_scratch) {
    CUgraphExec exec;
    CUDA_GRAPH_INSTANTIATE_PARAMS uploading = {.flags = CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD};
    open_device(0);
    CUstream stream = uploading.hUploadStream = new_stream();
    OK(cuGraphInstantiateWithFlags(&exec, capture_scratch(stream, 2 * LIMIT), 0));
    REFUSED(cuGraphUpload(exec, stream));
    REFUSED(cuGraphLaunch(exec, stream));
    REFUSED(cuGraphInstantiateWithParams(&exec, capture_scratch(stream, 2 * LIMIT), &uploading));
    EQUAL(seen_free(), LIMIT);
    OK(cuGraphInstantiateWithParams(&exec, capture_scratch(stream, 192 * MIB), &uploading));
    EQUAL(seen_free(), 64 * MIB);
    for (int round = 0; round < 20; round++) OK(cuGraphLaunch(exec, stream));
    check_all_is_free();
    OK(cuGraphLaunch(exec, stream));
    OK(cuStreamSynchronize(stream));
}

static CUcontext create_context(void) {
    CUcontext context;
    CUresult (*create)(CUcontext *, unsigned, CUdevice);
    void *address = true_function("cuCtxCreate_v2");
    memcpy(&create, &address, sizeof address);
    OK(create(&context, 0, 0));
    return context;
}

/* word is how the context ends. */
SCENE(context_end) {
    OK(cuInit(0));
    for (int round = 0; round < 3; round++) {
        CUcontext context = strcmp(word, "destroy") == 0 ? create_context() : open_device(0);
        CUstream stream = new_stream();
        block left = {.size = 100 * MIB}, picture = {.size = 100 * MIB}, passing = {.size = MIB};
        OK(kind_named("plain")->allocate(&left, NULL));
        OK(kind_named("array")->allocate(&picture, NULL));
        OK(kind_named("ordered")->allocate(&passing, stream));
        OK(cuMemsetD8Async(passing.ptr, 1, MIB, stream));
        OK(cuMemFreeAsync(passing.ptr, stream));
        OK(cuStreamSynchronize(stream));
        if (strcmp(word, "destroy") == 0) OK(cuCtxDestroy(context));
        else if (strcmp(word, "reset") == 0) OK(cuDevicePrimaryCtxReset(0));
        else OK(cuDevicePrimaryCtxRelease(0));
    }
    open_device(0);
    check_all_is_free();
}

/* On the simulator. Memory goes back to the device that it was taken of. */
SCENE(two_devices) {
    CUdeviceptr first, second, ordered;
    simulator->configure(2, 0);
    open_device(1);
    CUstream stream = new_stream();
    OK(cuMemAlloc(&second, 192 * MIB));
    open_device(0);
    OK(cuMemAlloc(&first, LIMIT));
    OK(cuMemAllocAsync(&ordered, 64 * MIB, stream));
    REFUSED(cuMemAllocAsync(&(CUdeviceptr){0}, MIB, stream));
    OK(cuMemFree(second));
    OK(cuMemFreeAsync(ordered, stream));
    EQUAL(seen_free(), 0);
    OK(cuMemFree(first));
    open_device(1);
    check_all_is_free();
}

/* On the simulator, whose device is smaller than the limit. */
SCENE(small_device) {
    CUdeviceptr ptr;
    simulator->configure(1, LIMIT / 2);
    open_device(0);
    EQUAL(seen_free(), LIMIT / 2);
    for (int round = 0; round < 4; round++) REFUSED(cuMemAlloc(&ptr, LIMIT));
    OK(cuMemAlloc(&ptr, LIMIT / 2));
}

/* On the simulator. A program must hear of the fault, and not of a lack of memory. */
SCENE(fault) {
    CUdeviceptr ptr, other;
    open_device(0);
    OK(cuMemAlloc(&ptr, MIB));
    simulator->fail_device();
    EQUAL(cuMemFree(ptr), CUDA_ERROR_ASSERT);
    EQUAL(cuMemAllocAsync(&other, MIB, NULL), CUDA_ERROR_ASSERT);
    EQUAL(cuMemAllocManaged(&other, MIB, CU_MEM_ATTACH_GLOBAL), CUDA_ERROR_ASSERT);
}

static bool is_late_child;

/* LeakSanitizer would warn there that it cannot stop the parent's threads. */
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) {
    return is_late_child;
}

/* A child that is forked early has a limit of its own, and a later one says nothing. */
SCENE(forks) {
    CUdeviceptr ptr;
    int ending;
    for (int is_late = 0; is_late < 2; is_late++) {
        if (fork() == 0) {
            is_late_child = is_late;
            if (is_late) CHECK(cuMemAlloc(&ptr, MIB) != CUDA_SUCCESS);
            if (is_late) exit(EXIT_SUCCESS);
            open_device(0);
            OK(cuMemAlloc(&ptr, 8 * MIB));
            REFUSED(cuMemAlloc(&ptr, LIMIT));
            exit(EXIT_SUCCESS);
        }
        CHECK(wait(&ending) > 0 && ending == 0);
        open_device(0);
        OK(cuMemAlloc(&ptr, 32 * MIB));
    }
}

/* Its figures are known: a peak of 96 MiB, two refusals, and 36 MiB left in two blocks. With a
 * word it is killed at its end. */
SCENE(known) {
    CUdeviceptr first, second, ptr;
    open_device(0);
    OK(cuMemAlloc(&first, 32 * MIB));
    OK(cuMemAlloc(&second, 64 * MIB));
    REFUSED(cuMemAlloc(&ptr, 1024 * MIB));
    REFUSED(cuMemAllocAsync(&ptr, 512 * MIB, NULL));
    OK(cuMemFree(second));
    OK(cuMemAllocAsync(&ptr, 4 * MIB, NULL));
    if (*word) raise(SIGKILL);
}

static CUdeviceptr until_exit;

static void free_at_exit(void) {
    OK(cuMemFree(until_exit));
    OK(cuMemAlloc(&until_exit, LIMIT));
    if (simulator) AT_MOST(((size_t)80 << 30) - true_free(), LIMIT);
    OK(cuMemFree(until_exit));
}

/* The handler is older than the engine's own, and so runs after them. */
SCENE(late_free) {
    open_device(0);
    EQUAL(atexit(free_at_exit), 0);
    OK(cuMemAlloc(&until_exit, MIB));
}

/* word is a file, which gets the number of the trace's descriptor. */
SCENE(closes_files) {
    CUdeviceptr ptr;
    open_device(0);
    OK(cuMemAlloc(&ptr, MIB));
    for (int fd = STDERR_FILENO + 1; fd < 64; fd++) close(fd);
    for (int fd = STDERR_FILENO + 1; fd < 64; fd++) CHECK(fopen(word, "a"));
    OK(cuMemFree(ptr));
}

SCENE(lingering) {
    CUdeviceptr ptr;
    open_device(0);
    CUstream stream = new_stream();
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 2; i++) {
            OK(cuMemAlloc(&ptr, 100 * MIB));
            OK(cuMemFreeAsync(ptr, stream));
        }
        REFUSED(cuMemAlloc(&ptr, 100 * MIB));
        OK(cuStreamSynchronize(stream));
    }
    check_all_is_free();
}

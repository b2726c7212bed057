/* Scenes in which memory must behave as the driver's own, with a policy and without. */
#include "job/scene.h"

static unsigned char byte_at(CUdeviceptr ptr) {
    unsigned char value;
    OK(cuMemcpyDtoH(&value, ptr, 1));
    return value;
}

SCENE(copies) {
    static char text[] = "through the device and back";
    char back[sizeof text] = "";
    CUdeviceptr first, second;
    open_device(0);
    OK(cuMemAlloc(&first, sizeof text));
    OK(cuMemAlloc(&second, 30 * MIB));
    EQUAL(first % 256 + second % 256, 0);
    OK(cuMemcpyHtoD(first, text, sizeof text));
    OK(cuMemcpyDtoD(second + 20 * MIB - 4, first, sizeof text));
    OK(cuMemcpyDtoH(back, second + 20 * MIB - 4, sizeof text));
    OK(cuMemFree(first));
    OK(cuMemFree(second));
    puts(back);
}

SCENE(free_waits) {
    CUdeviceptr ptr;
    open_device(0);
    CUstream stream = new_stream();
    for (size_t size = 1024; size < 64 * MIB; size *= 4096) {
        OK(cuMemAlloc(&ptr, size));
        hold_briefly(stream);
        OK(cuMemsetD8Async(ptr, 1, size, stream));
        OK(cuMemFree(ptr));
        CHECK(!is_still_held());
    }
}

/* Memory that is freed in stream order is not the next caller's until the stream is there. */
SCENE(plain_after_ordered) {
    CUdeviceptr first, second;
    open_device(0);
    CUstream slow = new_stream(), quick = new_stream();
    OK(cuMemAllocAsync(&first, 96 * MIB, slow));
    hold_briefly(slow);
    OK(cuMemsetD8Async(first, 1, MIB, slow));
    OK(cuMemFreeAsync(first, slow));
    OK(cuMemAlloc(&second, 96 * MIB));
    OK(cuMemsetD8Async(second, 2, MIB, quick));
    OK(cuCtxSynchronize());
    EQUAL(byte_at(second), 2);
}

SCENE(crossed_frees) {
    CUdeviceptr ptr;
    open_device(0);
    CUstream stream = new_stream();
    for (int round = 0; round < 4; round++) {
        OK(cuMemAllocAsync(&ptr, 128 * MIB, stream));
        OK(cuStreamSynchronize(stream));
        OK(cuMemFree(ptr));
        OK(cuMemAlloc(&ptr, 128 * MIB));
        OK(cuMemFreeAsync(ptr, stream));
        OK(cuStreamSynchronize(stream));
    }
    check_all_is_free();
}

static void check_block(CUdeviceptr ptr, size_t size, CUcontext context) {
    CUdeviceptr start = 0;
    size_t found = 0;
    CUcontext owner = NULL;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_CONTEXT};
    for (size_t offset = 0; offset < size; offset += size - 1) {
        OK(cuMemGetAddressRange(&start, &found, ptr + offset));
        CHECK(start == ptr && found == size);
        start = found = 0;
        OK(cuPointerGetAttributes(3, asked, (void *[]){&start, &found, &owner}, ptr + offset));
        CHECK(start == ptr && found == size && owner == context);
        OK(cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_RANGE_SIZE, ptr + offset));
        EQUAL(found, size);
    }
    OK(cuMemGetAddressRange(NULL, NULL, ptr));
    EQUAL(cuMemRetainAllocationHandle(&(CUmemGenericAllocationHandle){0}, (void *)ptr),
          CUDA_ERROR_INVALID_VALUE);
}

SCENE(pointer_queries) {
    static const size_t sizes[] = {1000, 3000, 50 * MIB + 8, 2 * MIB, 512};
    enum { COUNT = sizeof sizes / sizeof *sizes };
    CUdeviceptr ptrs[COUNT];
    unsigned long long id, last_id = 0;
    CUcontext context = open_device(0);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT; i++) OK(cuMemAlloc(&ptrs[i], sizes[i]));
        for (size_t i = 0; i < COUNT; i++) check_block(ptrs[i], sizes[i], context);
        OK(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, ptrs[0]));
        CHECK(id != last_id);
        last_id = id;
        for (size_t i = 0; i < COUNT; i++) OK(cuMemFree(ptrs[i]));
    }
}

/* It prints the driver's answers, for the second of two small blocks. */
SCENE(ipc) {
    CUdeviceptr ptr;
    CUipcMemHandle handle;
    open_device(0);
    OK(cuMemAlloc(&ptr, 1024));
    OK(cuMemAlloc(&ptr, 1024));
    CUresult first = cuIpcGetMemHandle(&handle, ptr);
    printf("%d %d\n", first, cuIpcGetMemHandle(&handle, ptr));
}

SCENE(exportable_pool) {
    CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = on_device(0).location};
    CUmemoryPool pool;
    CUdeviceptr ptr;
    CUmemPoolPtrExportData data;
    int fd;
    open_device(0);
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuMemPoolExportToShareableHandle(&fd, pool, properties.handleTypes, 0));
    OK(cuMemAllocFromPoolAsync(&ptr, 64 * MIB, pool, NULL));
    OK(cuMemPoolExportPointer(&data, ptr));
    EQUAL(seen_free(), LIMIT - 64 * MIB);
}

/* Allocating, freeing and running out of memory during a capture leave it whole. */
SCENE(during_capture) {
    CUdeviceptr target, older, passing;
    CUgraph graph;
    CUgraphExec exec;
    open_device(0);
    CUstream stream = new_stream(), other = new_stream();
    OK(cuMemAlloc(&target, MIB));
    OK(cuMemAllocAsync(&older, 8 * MIB, other));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuMemsetD8Async(target, 7, MIB, stream));
    OK(cuMemAlloc(&passing, 8 * MIB));
    hold_briefly(other);
    OK(cuMemsetD8Async(passing, 1, MIB, other));
    OK(cuMemFree(passing));
    CHECK(!is_still_held());
    EQUAL(cuMemFreeAsync(older, stream), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFreeAsync(older, other));
    REFUSED(cuMemAlloc(&passing, LIMIT));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    OK(cuGraphLaunch(exec, stream));
    OK(cuStreamSynchronize(stream));
    EQUAL(byte_at(target), 7);
    OK(cuMemFree(target));
    check_all_is_free();
}

/* On the simulator, which refuses a fill of memory that the stream's device cannot reach. */
SCENE(peers) {
    CUdeviceptr before, after;
    CUmemoryPool pool;
    CUmemAccessDesc access = {on_device(2).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    simulator->configure(3, 0);
    CUcontext owner = open_device(0);
    OK(cuMemAlloc(&before, MIB));
    open_device(1);
    EQUAL(cuMemsetD8(before, 1, MIB), CUDA_ERROR_INVALID_VALUE);
    OK(cuCtxEnablePeerAccess(owner, 0));
    OK(cuMemsetD8(before, 1, MIB));
    CUstream stream = new_stream();
    hold_briefly(stream);
    OK(cuMemsetD8Async(before, 1, MIB, stream));
    if (*word) OK(cuMemFree(before));
    else OK(cuStreamSynchronize(stream));
    CHECK(!is_still_held());

    open_device(0);
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemPoolSetAccess(pool, &access, 1));
    OK(cuMemAllocAsync(&after, 64 * MIB, NULL));
    open_device(2);
    OK(cuMemsetD8(after, 1, MIB));
    OK(cuCtxEnablePeerAccess(owner, 0));
}

/* It prints what each request gets. */
SCENE(requests) {
    CUdeviceptr ptr;
    open_device(0);
    for (char *end; *word; word = end + (*end == ',')) {
        CUresult result = cuMemAlloc(&ptr, strtoull(word, &end, 10));
        printf("%d\n", result);
        if (result == CUDA_SUCCESS) OK(cuMemFree(ptr));
    }
}

/* The gaps between live blocks are not free to a large request. */
SCENE(fragments) {
    CUdeviceptr ptrs[LIMIT / MIB - 16], ptr;
    open_device(0);
    for (size_t i = 0; i < sizeof ptrs / sizeof *ptrs; i++) OK(cuMemAlloc(&ptrs[i], MIB));
    for (size_t i = 0; i < sizeof ptrs / sizeof *ptrs; i += 2) OK(cuMemFree(ptrs[i]));
    OK(cuMemAlloc(&ptr, seen_free()));
}

/* On the simulator, under a quota of 128 MiB. */
SCENE(reset_of_one) {
    CUdeviceptr ptr;
    simulator->configure(2, 0);
    for (int device = 0; device < 2; device++) {
        open_device(device);
        OK(cuMemAlloc(&ptr, 100 * MIB));
    }
    OK(cuDevicePrimaryCtxReset(0));
    REFUSED(cuMemAlloc(&ptr, 100 * MIB));
    open_device(0);
    OK(cuMemAlloc(&ptr, 100 * MIB));
}

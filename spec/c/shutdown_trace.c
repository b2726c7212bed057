/* Where a case's releases can be seen: the driver's table, the host's resource, the live counts. */
#include "c/shutdown.h"

#include "c/script.h"

#include <stdio.h>
#include <unistd.h>

typedef unsigned long long identity;

static cumr_driver_table real;

/* One write for a line and no lock, so that it neither orders threads nor hangs a forked child. */
void trace(const char *format, ...) {
    char line[128];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line - 1, format, arguments);
    va_end(arguments);
    EXPECT(length > 0 && (size_t)length < sizeof line - 1);
    line[length++] = '\n';
    EXPECT(write(STDOUT_FILENO, line, (size_t)length) == length);
}

static CUresult pool_allocate(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream stream) {
    CUresult result = real.pool_allocate(ptr, size, pool, stream);
    if (result == CUDA_SUCCESS) trace("+memory %llx", *ptr);
    return result;
}

/* An end is traced before the call: also if it fails, and before the identity can be reused. */
static CUresult pool_free(CUdeviceptr ptr, CUstream stream) {
    trace("-memory %llx", ptr);
    return real.pool_free(ptr, stream);
}

static CUresult address_reserve(CUdeviceptr *start, size_t size, size_t alignment, CUdeviceptr hint,
                                unsigned long long flags) {
    CUresult result = real.address_reserve(start, size, alignment, hint, flags);
    if (result == CUDA_SUCCESS) trace("+range %llx", *start);
    return result;
}

static CUresult address_free(CUdeviceptr start, size_t size) {
    trace("-range %llx", start);
    return real.address_free(start, size);
}

static CUresult physical_create(CUmemGenericAllocationHandle *handle, size_t size,
                                const CUmemAllocationProp *properties, unsigned long long flags) {
    CUresult result = real.physical_create(handle, size, properties, flags);
    if (result == CUDA_SUCCESS) trace("+physical %llx", *handle);
    return result;
}

static CUresult physical_release(CUmemGenericAllocationHandle handle) {
    trace("-physical %llx", handle);
    return real.physical_release(handle);
}

static CUresult pool_create(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    CUresult result = real.pool_create(pool, properties);
    if (result == CUDA_SUCCESS) trace("+pool %llx", (identity)*pool);
    return result;
}

static CUresult pool_destroy(CUmemoryPool pool) {
    trace("-pool %llx", (identity)pool);
    return real.pool_destroy(pool);
}

static CUresult stream_create(CUstream *stream, unsigned flags) {
    CUresult result = real.stream_create(stream, flags);
    if (result == CUDA_SUCCESS) trace("+stream %llx", (identity)*stream);
    return result;
}

static CUresult stream_destroy(CUstream stream) {
    trace("-stream %llx", (identity)stream);
    return real.stream_destroy(stream);
}

/* cumr_live_count stops at 0, where it would hide a second release. One more block prevents that.
 */
static void pad_the_live_count(void) {
    static cumr_resource *mr;
    void *ptr;
    EXPECT_OK(probe_create(NULL, CUMR_NO_DEVICE, &mr));
    EXPECT_OK(cumr_allocate(mr, 1, NULL, &ptr));
}

void trace_the_driver(void) {
    EXPECT_OK(cumr_backend_load());
    real = cumr_driver;
    cumr_driver.pool_allocate = pool_allocate;
    cumr_driver.pool_free = pool_free;
    cumr_driver.address_reserve = address_reserve;
    cumr_driver.address_free = address_free;
    cumr_driver.physical_create = physical_create;
    cumr_driver.physical_release = physical_release;
    cumr_driver.pool_create = pool_create;
    cumr_driver.pool_destroy = pool_destroy;
    cumr_driver.stream_create = stream_create;
    cumr_driver.stream_destroy = stream_destroy;
    pad_the_live_count();
}

void trace_step(const char *name) {
    size_t others = cumr_live_count(CUMR_LIVE_POOLS) + cumr_live_count(CUMR_LIVE_RESERVATIONS) +
                    cumr_live_count(CUMR_LIVE_PHYSICAL_ALLOCATIONS);
    trace("done %s %zx %zx %zx", name, cumr_live_count(CUMR_LIVE_ALLOCATIONS) - 1,
          cumr_live_count(CUMR_LIVE_STREAMS), others);
}

static cumr_status custom_allocate(void *pool, size_t size, CUstream stream, void **ptr) {
    CUdeviceptr address;
    EXPECT(pool_allocate(&address, size, pool, stream) == CUDA_SUCCESS);
    *ptr = (void *)address;
    return CUMR_OK;
}

/* A host's function is called after the driver's end too, since it may have more to give back. */
static cumr_status custom_deallocate(void *pool, void *ptr, size_t size, CUstream stream) {
    (void)pool, (void)size;
    trace("-memory %llx", (identity)ptr);
    if (stage.has_driver) EXPECT(real.pool_free((CUdeviceptr)ptr, stream) == CUDA_SUCCESS);
    return CUMR_OK;
}

static void custom_destroy(void *pool) {
    trace("-custom %llx", (identity)pool);
}

cumr_status trace_create_custom(void *user, int device, cumr_resource **mr) {
    static const cumr_resource_functions functions = {sizeof functions, custom_allocate,
                                                      custom_deallocate, custom_destroy};
    cumr_resource *borrowed;
    CUmemoryPool pool;
    (void)user;
    EXPECT_OK(cumr_device_memory_resource_create(device, NULL, &borrowed));
    EXPECT_OK(cumr_pool_handle(borrowed, &pool));
    cumr_resource_release(borrowed);
    trace("+custom %llx", (identity)pool);
    return cumr_resource_create(&functions, pool, device, CUMR_DEVICE_ACCESSIBLE, mr);
}

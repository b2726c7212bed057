/* A C caller's allocate and free on an unscripted pool, beside the driver's own pair on that pool.
 * The two alternate in short rounds, so that a slow moment of the machine hits both. */
#include "bench/bench.h"

#include <cumr/cumr.h>

enum { ROUNDS = 101, PAIRS = 2000, BYTES = 1024 };

static double time_driver(CUmemoryPool pool, CUstream stream) {
    double start = now_ns();
    for (int i = 0; i < PAIRS; i++) {
        CUdeviceptr ptr;
        must_drive(cumr_driver.pool_allocate(&ptr, BYTES, pool, stream));
        must_drive(cumr_driver.pool_free(ptr, stream));
    }
    return (now_ns() - start) / PAIRS;
}

static double time_cumr(cumr_resource *mr, CUstream stream) {
    double start = now_ns();
    for (int i = 0; i < PAIRS; i++) {
        void *ptr;
        must(cumr_allocate(mr, BYTES, stream, &ptr));
        must(cumr_deallocate(mr, ptr));
    }
    return (now_ns() - start) / PAIRS;
}

static void compare(const char *name, cumr_resource *mr, CUstream stream) {
    double driver[ROUNDS], ours[ROUNDS];
    CUmemoryPool pool;
    must(cumr_pool_handle(mr, &pool));
    for (int round = 0; round < ROUNDS; round++) {
        driver[round] = time_driver(pool, stream);
        ours[round] = time_cumr(mr, stream);
    }
    printf("%s.driver %.1f\n", name, median(driver, ROUNDS));
    printf("%s.cumr %.1f\n", name, median(ours, ROUNDS));
}

int main(void) {
    CUstream hosts = open_device();
    cumr_device_memory_options options = {.struct_size = sizeof options};
    cumr_resource *mr;
    cumr_stream *own;
    must(cumr_device_memory_resource_create(0, &options, &mr));
    must(cumr_stream_create(0, &own));
    compare("host_stream", mr, hosts);
    compare("cumr_stream", mr, cumr_stream_handle(own));
    compare("default_stream", mr, NULL);
    cumr_stream_release(own);
    cumr_resource_release(mr);
    return 0;
}

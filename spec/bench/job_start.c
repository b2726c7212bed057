/* What cumr run adds to a start once the driver is initialized: the first hooked call loads it. */
#include "bench/bench.h"

int main(void) {
    PFN_cuInit_v2000 initialize;
    PFN_cuDeviceTotalMem_v3020 total_memory;
    size_t bytes;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    find_function(driver, "cuInit", &initialize);
    find_function(driver, "cuDeviceTotalMem_v2", &total_memory);
    must_drive(initialize(0));
    double start = now_ns();
    must_drive(total_memory(&bytes, 0));
    printf("first_call %f\n", (now_ns() - start) / 1e6);
}

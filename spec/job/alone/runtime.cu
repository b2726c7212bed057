// A program on the CUDA runtime, under a limit of 256 MiB. It prints the line of a check that fails.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d\n", __LINE__), exit(1)))
#define OK(call) CHECK((call) == cudaSuccess)
#define REFUSED(call) CHECK((call) == cudaErrorMemoryAllocation)

static const size_t MIB = 1 << 20, LIMIT = 256 * MIB;

static void check_refusals() {
    void *ptr;
    size_t pitch;
    cudaArray_t array;
    cudaPitchedPtr volume;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    REFUSED(cudaMalloc(&ptr, LIMIT));
    REFUSED(cudaMallocAsync(&ptr, LIMIT, 0));
    REFUSED(cudaMallocManaged(&ptr, LIMIT));
    REFUSED(cudaMallocPitch(&ptr, &pitch, 4096, LIMIT / 4096));
    REFUSED(cudaMalloc3D(&volume, make_cudaExtent(4096, 256, 256)));
    REFUSED(cudaMallocArray(&array, &format, 8192, 8192));
}

static void check_graph() {
    void *ptr;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&ptr, LIMIT, cudaStreamPerThread));
    OK(cudaFreeAsync(ptr, cudaStreamPerThread));
    OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    OK(cudaGraphInstantiate(&exec, graph, 0));
    REFUSED(cudaGraphLaunch(exec, 0));
}

// Each round leaves 100 MiB to the reset.
int main() {
    for (int round = 0; round < 3; round++) {
        char *ptr, *ordered, byte = 0;
        size_t free_bytes, total;
        cudaDeviceProp properties;
        cudaPointerAttributes attributes;
        OK(cudaGetDeviceProperties(&properties, 0));
        OK(cudaMemGetInfo(&free_bytes, &total));
        CHECK(properties.totalGlobalMem == LIMIT && total == LIMIT && free_bytes == LIMIT);
        OK(cudaMalloc(&ptr, 100 * MIB));
        OK(cudaPointerGetAttributes(&attributes, ptr + MIB));
        CHECK(attributes.type == cudaMemoryTypeDevice && attributes.devicePointer == ptr + MIB);
        OK(cudaMallocAsync(&ordered, MIB, 0));
        OK(cudaMemsetAsync(ordered, 9, MIB, 0));
        OK(cudaMemcpy2D(ptr, 50 * MIB / 64, ordered, 1024, 1024, 64, cudaMemcpyDefault));
        OK(cudaFreeAsync(ordered, 0));
        OK(cudaMemcpy(&byte, ptr, 1, cudaMemcpyDeviceToHost));
        CHECK(byte == 9);
        check_refusals();
        check_graph();
        OK(cudaDeviceReset());
    }
}

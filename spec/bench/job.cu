// An ordinary program on the CUDA runtime, for job.lua. It prints the best round of each timing.
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

#include <chrono>
#include <cstdio>

static void must(bool is_well) {
    if (!is_well) abort();
}

template <class Work> static void report(const char *name, int rounds, int calls, Work work) {
    double best = 1e18;
    for (int round = 0; round < rounds; round++) {
        must(cudaDeviceSynchronize() == cudaSuccess);
        auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < calls; call++) work();
        std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
        best = std::min(best, time.count() / calls);
    }
    printf("%s %f\n", name, best);
}

static void pair(size_t size) {
    void *block;
    must(cudaMalloc(&block, size) == cudaSuccess && cudaFree(block) == cudaSuccess);
}

static void sort(int count) {
    thrust::device_vector<int> keys(count);
    thrust::sequence(keys.begin(), keys.end(), count, -1);
    thrust::sort(keys.begin(), keys.end());
    must(keys[0] == 1);
}

__global__ void nothing() {}

int main() {
    cudaStream_t stream;
    must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    report("wait", 10, 500, [] { must(cudaDeviceSynchronize() == cudaSuccess); });
    report("small_pair", 10, 40, [] { pair(1024); });
    report("large_pair", 10, 40, [] { pair(size_t(256) << 20); });
    for (int bits : {14, 20, 24})
        report(("sort_" + std::to_string(bits)).c_str(), 8, 8, [=] { sort(1 << bits); });
    report("launch", 40, 500, [=] { nothing<<<1, 1, 0, stream>>>(); });
    report("async_pair", 40, 5000, [=] {
        void *block;
        must(cudaMallocAsync(&block, 1024, stream) == cudaSuccess);
        must(cudaFreeAsync(block, stream) == cudaSuccess);
    });
}

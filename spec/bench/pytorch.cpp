// PyTorch's caching allocator as a library with the pluggable pair, for plugin.c to measure.
#include <c10/cuda/CUDACachingAllocator.h>

namespace allocator = c10::cuda::CUDACachingAllocator;

__attribute__((constructor)) static void start() {
    allocator::init(1);
}

extern "C" void *pytorch_alloc(size_t size, int /*device*/, cudaStream_t stream) {
    return allocator::raw_alloc_with_stream(size, stream);
}

extern "C" void pytorch_free(void *ptr, size_t /*size*/, int /*device*/, cudaStream_t /*stream*/) {
    allocator::raw_delete(ptr);
}

/* Between PyTorch's types and those of allocator.h. CUMR_TORCH_VERSION is 211 for PyTorch 2.11. */
#pragma once

#include "allocator.h"

#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdlib>

namespace cumr {

using namespace c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
#if CUMR_TORCH_VERSION >= 209
using c10::MempoolId_t;
#else
using c10::cuda::MempoolId_t;
#endif

inline void check(cumr_status status) {
    TORCH_CHECK(status == CUMR_OK, "cumr: ", cumr_last_error());
}

inline cumr_torch_pool_id to_cumr(MempoolId_t id) {
    return {id.first, id.second};
}

inline MempoolId_t to_torch(cumr_torch_pool_id id) {
    return {id.first, id.second};
}

inline void *pointer_to(const cumr_torch_extent &extent) {
    return reinterpret_cast<void *>(extent.address);
}

/* Copies an array that C has allocated, and frees it. */
template <class Element> std::vector<Element> adopt(Element *array, size_t count) {
    std::unique_ptr<Element, void (*)(void *)> owner(array, std::free);
    return {array, array + count};
}

inline std::vector<cumr_torch_row> rows_of(int device, MempoolId_t pool) {
    cumr_torch_row *rows;
    size_t count;
    check(cumr_torch_snapshot(device, to_cumr(pool), &rows, &count));
    return adopt(rows, count);
}

inline DeviceIndex current_device() {
    DeviceIndex device = 0;
    cudaError_t error = c10::cuda::GetDevice(&device);
    if (C10_UNLIKELY(error)) C10_CUDA_CHECK(error); /* which is a call even for a success */
    return device;
}

} // namespace cumr

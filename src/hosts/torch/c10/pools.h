/* The part of the allocator that graphs and MemPool use. */
#pragma once

#include "history.h"

namespace cumr {

class WithPools : public WithHistory {
  public:
    /* Fills in the functions by which C uses filters and sources. */
    static void serve(cumr_torch_host &host);

    void beginAllocateToPool(DeviceIndex device, MempoolId_t pool,
                             std::function<bool(cudaStream_t)> filter) override;
    void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override {
        check(cumr_torch_route_end(device, to_cumr(pool)));
    }
    void releasePool(DeviceIndex device, MempoolId_t pool) override {
        check(cumr_torch_pool_release(device, to_cumr(pool)));
    }
    int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override;

#if CUMR_TORCH_VERSION >= 211
    using SourcePointer = std::shared_ptr<CUDAAllocator>;
    void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool value) override {
        check(cumr_torch_pool_set(device, to_cumr(pool), CUMR_TORCH_USE_ON_OOM, value));
    }
#else
    using SourcePointer = CUDAAllocator *;
    void setUseOnOOM(DeviceIndex device, MempoolId_t pool) override {
        check(cumr_torch_pool_set(device, to_cumr(pool), CUMR_TORCH_USE_ON_OOM, true));
    }
#endif
    void createOrIncrefPool(DeviceIndex device, MempoolId_t pool, SourcePointer source) override;
#if CUMR_TORCH_VERSION >= 210
    void setNoSplit(DeviceIndex device, MempoolId_t pool) override {
        check(cumr_torch_pool_set(device, to_cumr(pool), CUMR_TORCH_NO_SPLIT, true));
    }
#endif

    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                  const std::unordered_set<void *> &expected) override;
    std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device,
                                                       MempoolId_t pool) override;
    CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                           std::shared_ptr<AllocatorState> state) override;

  private:
    std::vector<cumr_torch_extent> allocated_in(DeviceIndex device, MempoolId_t pool);
};

} // namespace cumr

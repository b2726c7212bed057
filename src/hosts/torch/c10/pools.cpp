#include "pools.h"

#include <algorithm>

namespace cumr {
namespace {

/* What C holds as a filter or a source. No exception may pass through C. */
struct Held {
    std::function<bool(cudaStream_t)> filter;
    WithPools::SourcePointer source;
};

/* A graph's filter throws if the stream cannot be asked, and then it is not that graph's. */
bool filter_takes(void *held, cumr_cuda_stream stream) {
    try {
        return static_cast<Held *>(held)->filter(stream);
    } catch (const std::exception &) {
        return false;
    }
}

cumr_status source_allocate(void *held, size_t size, void **ptr) {
    try {
        *ptr = static_cast<Held *>(held)->source->raw_alloc(size);
    } catch (const c10::OutOfMemoryError &error) {
        return cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY, "%s", error.what_without_backtrace());
    } catch (const std::exception &error) {
        return cumr_set_error(CUMR_ERROR_DRIVER, "the pool's allocator failed: %s", error.what());
    }
    if (*ptr) return CUMR_OK;
    (void)cudaGetLastError(); /* or its failed cudaMalloc would fail the next launch */
    return cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY, "the pool's allocator has no %zu bytes", size);
}

void source_free(void *held, void *ptr) {
    try {
        static_cast<Held *>(held)->source->raw_delete(ptr);
    } catch (const std::exception &error) {
        TORCH_WARN("cumr: the pool's allocator failed to free a segment: ", error.what());
    }
}

struct Checkpoint : AllocatorState {
    MempoolId_t pool;
    std::vector<cumr_torch_extent> blocks;
};

} // namespace

void WithPools::serve(cumr_torch_host &host) {
    host.filter_takes = filter_takes;
    host.source_allocate = source_allocate;
    host.source_free = source_free;
    host.drop = [](void *held) { delete static_cast<Held *>(held); };
}

void WithPools::beginAllocateToPool(DeviceIndex device, MempoolId_t pool,
                                    std::function<bool(cudaStream_t)> filter) {
    cudaStream_t current = c10::cuda::getCurrentCUDAStream(device);
    check(cumr_torch_route_begin(device, to_cumr(pool), new Held{std::move(filter), {}}, current));
}

void WithPools::createOrIncrefPool(DeviceIndex device, MempoolId_t pool, SourcePointer source) {
    Held *held = source && &*source != this ? new Held{{}, source} : nullptr;
    check(cumr_torch_pool_retain(device, to_cumr(pool), held));
}

int WithPools::getPoolUseCount(DeviceIndex device, MempoolId_t pool) {
    int users;
    check(cumr_torch_pool_users(device, to_cumr(pool), &users));
    return users;
}

std::vector<cumr_torch_extent> WithPools::allocated_in(DeviceIndex device, MempoolId_t pool) {
    TORCH_CHECK(getPoolUseCount(device, pool), "cumr: the memory pool (", pool.first, ", ",
                pool.second, ") does not exist");
    std::vector<cumr_torch_extent> blocks;
    for (const cumr_torch_row &row : rows_of(device, pool))
        if (row.kind == CUMR_TORCH_ALLOCATED) blocks.push_back(row.extent);
    return blocks;
}

bool WithPools::checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                         const std::unordered_set<void *> &expected) {
    std::vector<cumr_torch_extent> blocks = allocated_in(device, pool);
    return blocks.size() == expected.size() &&
           std::all_of(blocks.begin(), blocks.end(),
                       [&](const auto &block) { return expected.count(pointer_to(block)); });
}

std::shared_ptr<AllocatorState> WithPools::getCheckpointState(DeviceIndex device,
                                                              MempoolId_t pool) {
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->pool = pool;
    checkpoint->blocks = allocated_in(device, pool);
    return checkpoint;
}

/* A pool keeps all its segments while it has users, so the old addresses are still its own. */
CheckpointDelta WithPools::setCheckpointPoolState(DeviceIndex device,
                                                  std::shared_ptr<AllocatorState> state) {
    auto *checkpoint = dynamic_cast<Checkpoint *>(state.get());
    TORCH_CHECK(checkpoint, "cumr: the checkpoint is another allocator's");
    Call call(*this, RecordContext::STATE);
    CheckpointDelta delta;
    for (cumr_torch_extent &block : allocated_in(device, checkpoint->pool)) {
        delta.ptrs_freed.push_back(pointer_to(block));
        check(cumr_torch_free(pointer_to(block), &block));
    }
    for (const cumr_torch_extent &block : checkpoint->blocks) {
        check(cumr_torch_restore(&block));
        delta.dataptrs_allocd.emplace_back(pointer_to(block), pointer_to(block), raw_deleter(),
                                           c10::Device(c10::kCUDA, device));
    }
    return delta;
}

} // namespace cumr

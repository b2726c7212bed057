/* Uses the allocator through a release's own libc10_cuda, on three simulated devices. It shows that
 * the two agree on their ABI, and has what takes more than one GPU.
 *   check POLICY     examples/training.lua */
#include "runtime.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <cumr/cumr.h>
#include <cumr/policy.h>

#include <iostream>

struct cumr_instance;
CUMR_API cumr_status cumr_instance_open(const char *path, const cumr_setting *settings,
                                        size_t setting_count, int device, bool has_stats,
                                        cumr_instance **instance);
CUMR_API uint64_t cumr_instance_devices(const cumr_instance *instance);
CUMR_API cumr_status cumr_c10_install(cumr_instance *instance);

namespace c10::cuda::_internal {
C10_CUDA_API void setHasPrimaryContext(bool (*function)(DeviceIndex));
}

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

constexpr size_t mib = 1 << 20;
cumr_instance *instance;

#define REQUIRE(condition) TORCH_CHECK(condition, #condition, " at line ", __LINE__)

c10::DataPtr allocate(c10::DeviceIndex device, size_t size) {
    c10::cuda::CUDAGuard guard(device);
    return c10::GetAllocator(c10::kCUDA)->allocate(size);
}

int64_t allocated(c10::DeviceIndex device) {
    return caching::getDeviceStats(device).allocated_bytes[0].current;
}

void a_rank_touches_only_its_own_device() {
    c10::DataPtr tensor = allocate(1, 1000);
    caching::setMemoryFraction(0.5, 2);
    caching::emptyCache();
    REQUIRE(tensor.device().index() == 1 && allocated(1) == 1024 && allocated(0) == 0);
    REQUIRE(caching::getMemoryFraction(2) == 0.5 && caching::getMemoryFraction(1) == 1);
    REQUIRE(caching::snapshot().segments.size() == 1);
    REQUIRE(cumr_instance_devices(instance) == 2);
}

/* The calls of a copy between devices, as DataParallel and a split model make it. */
void a_peer_reaches_present_and_future_tensors() {
    c10::DataPtr present = allocate(1, 3 * mib), source = allocate(0, 3 * mib);
    REQUIRE(!can_write(0, present.get(), 3 * mib));
    (void)caching::memcpyAsync(present.get(), 1, source.get(), 0, mib, nullptr, false);
    caching::enablePeerAccess(0, 1);
    (void)caching::memcpyAsync(present.get(), 1, source.get(), 0, mib, nullptr, true);
    REQUIRE(runtime_calls == (std::vector<std::string>{"peer copy", "0 reaches 1", "plain copy"}));
    c10::DataPtr future = allocate(1, 50 * mib);
    REQUIRE(can_write(0, present.get(), 3 * mib) && can_write(0, future.get(), 50 * mib));
    REQUIRE(!can_write(2, future.get(), mib) && !can_write(1, source.get(), mib));

    REQUIRE(cumr_sim_hold(0, nullptr) == CUMR_OK);
    caching::recordStream(future, c10::cuda::getDefaultCUDAStream(0));
    future.clear();
    allocate(1, 1);
    REQUIRE(caching::getDeviceStats(1).active_bytes[0].current == 53 * mib);
    REQUIRE(cumr_sim_resume(0, nullptr) == CUMR_OK);
    allocate(1, 1);
    REQUIRE(caching::getDeviceStats(1).active_bytes[0].current == 3 * mib);
}

void a_refusal_is_observed_and_thrown() {
    static size_t observed;
    std::string message;
    caching::attachOutOfMemoryObserver(
        [](int64_t, size_t size, size_t, size_t) { observed = size; });
    try {
        allocate(0, 200 * mib);
    } catch (const c10::OutOfMemoryError &error) {
        message = error.what_without_backtrace();
    }
    REQUIRE(message.find("CUDA out of memory.") == 0 && message.find("quota") != std::string::npos);
    REQUIRE(observed == 200 * mib && caching::getDeviceStats(0).num_ooms == 1);
}

void a_checkpoint_restores_a_pool() {
    caching::beginAllocateToPool(0, {1, 0}, [](cudaStream_t) { return true; });
    c10::DataPtr kept = allocate(0, 3 * mib);
    void *address = kept.get();
    auto checkpoint = caching::getCheckpointState(0, {1, 0});
    kept.clear();
    void *later = allocate(0, 5 * mib).release_context();
    caching::endAllocateToPool(0, {1, 0});
    caching::CheckpointDelta delta = caching::setCheckpointPoolState(0, checkpoint);
    REQUIRE(delta.ptrs_freed == std::vector<void *>{later} && allocated(0) == 3 * mib);
    REQUIRE(delta.dataptrs_allocd.at(0).get_deleter() == caching::get()->raw_deleter());
    REQUIRE(caching::checkPoolLiveAllocations(0, {1, 0}, {address}));
    REQUIRE(caching::snapshot({1, 0}).segments.at(0).blocks.at(0).allocated);
    delta.dataptrs_allocd.clear();
    caching::releasePool(0, {1, 0});
    caching::emptyCache();
    REQUIRE(caching::getDeviceStats(0).reserved_bytes[0].current == 0);
}

void the_history_has_a_blocks_life_and_stack() {
    using Entry = caching::TraceEntry;
    auto gather = [] { return std::make_shared<c10::GatheredContext>(); };
#if CUMR_TORCH_VERSION >= 211
    caching::recordHistory(true, gather, 100, caching::RecordContext::ALL, true, {});
#else
    caching::recordHistory(true, gather, 100, caching::RecordContext::ALL, true);
#endif
    allocate(2, 1000);
    caching::SnapshotInfo snapshot = caching::snapshot();
    std::vector<Entry::Action> actions;
    for (const Entry &entry : snapshot.device_traces.at(2)) {
        REQUIRE(entry.context_);
        actions.push_back(entry.action_);
    }
    REQUIRE(actions == (std::vector{Entry::SEGMENT_MAP, Entry::ALLOC, Entry::FREE_REQUESTED,
                                    Entry::FREE_COMPLETED}));
}

} // namespace

int main(int argc, char **argv) try {
    cumr_sim_options options = {sizeof options, 0, device_count};
    cumr_setting limit = {"limit", "100MiB"};
    REQUIRE(argc == 2 && cumr_sim_configure(&options) == CUMR_OK);
    REQUIRE(cumr_instance_open(argv[1], &limit, 1, CUMR_NO_DEVICE, true, &instance) == CUMR_OK);
    REQUIRE(cumr_c10_install(instance) == CUMR_OK && caching::name() == "cumr");
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    caching::init(device_count);

    a_rank_touches_only_its_own_device();
    a_peer_reaches_present_and_future_tensors();
    a_refusal_is_observed_and_thrown();
    a_checkpoint_restores_a_pool();
    the_history_has_a_blocks_life_and_stack();
    REQUIRE(cumr_sim_violations() == 0);
    std::cout << "the allocator works\n";
} catch (const std::exception &error) {
    std::cerr << error.what() << "\n" << cumr_last_error() << "\n";
    return 1;
}

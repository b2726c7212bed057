// Allocates and frees 1 KiB through c10::Allocator, as a tensor does, on threads with a stream
// each.
#include <c10/core/StorageImpl.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace {

constexpr size_t BYTES = 1024;
constexpr int BATCH = 100; // of pairs between two looks at the clock

// One block is always live, as in a real job.
double nanoseconds_a_pair(c10::Allocator *allocator, int milliseconds) {
    c10::DataPtr live = allocator->allocate(BYTES);
    std::chrono::duration<double, std::nano> took;
    auto start = std::chrono::steady_clock::now();
    int count = 0;
    do {
        for (int i = 0; i < BATCH; i++) live = allocator->allocate(BYTES);
        count += BATCH;
        took = std::chrono::steady_clock::now() - start;
    } while (took < std::chrono::milliseconds(milliseconds));
    return took.count() / count;
}

} // namespace

// Uses the allocator that made the storage, and returns the time of the slowest thread.
extern "C" double time_pairs(c10::StorageImpl *storage, const c10::StreamId *streams,
                             int thread_count, int milliseconds) {
    std::vector<double> times(thread_count);
    std::vector<std::thread> threads;
    std::atomic<int> warm_count{0};
    auto run = [&](int index) {
        c10::StreamGuard guard(c10::Stream(c10::Stream::UNSAFE, storage->device(), streams[index]));
        nanoseconds_a_pair(storage->allocator(), 0);
        for (warm_count++; warm_count < thread_count;) std::this_thread::yield();
        times[index] = nanoseconds_a_pair(storage->allocator(), milliseconds);
    };
    for (int index = 0; index < thread_count; index++) threads.emplace_back(run, index);
    for (std::thread &thread : threads) thread.join();
    return *std::max_element(times.begin(), times.end());
}

/* The part of the allocator that has the statistics and the limit. */
#pragma once

#include "pools.h"

#include <c10/cuda/CUDAAllocatorConfig.h>

namespace cumr {

class WithFigures : public WithPools {
  public:
    /* Like PyTorch's expandable segments, it has no split or oversize blocks to count. */
    DeviceStats getDeviceStats(DeviceIndex device) override {
        cumr_torch_stats own = stats_of(device);
        DeviceStats stats;
        copy(own.gauges[CUMR_TORCH_ALLOCATIONS], stats.allocation);
        copy(own.gauges[CUMR_TORCH_ALLOCATED_BYTES], stats.allocated_bytes);
        copy(own.gauges[CUMR_TORCH_ACTIVE], stats.active);
        copy(own.gauges[CUMR_TORCH_ACTIVE_BYTES], stats.active_bytes);
        copy(own.gauges[CUMR_TORCH_REQUESTED_BYTES], stats.requested_bytes);
        copy(own.gauges[CUMR_TORCH_SEGMENTS], stats.segment);
        copy(own.gauges[CUMR_TORCH_RESERVED_BYTES], stats.reserved_bytes);
        stats.num_alloc_retries = own.counters[CUMR_TORCH_RETRIES];
        stats.num_ooms = own.counters[CUMR_TORCH_OOMS];
        stats.num_sync_all_streams = own.counters[CUMR_TORCH_SYNCS];
        stats.num_device_alloc = stats.segment[0].allocated;
        stats.num_device_free = stats.segment[0].freed;
        stats.max_split_size = -1;
#if CUMR_TORCH_VERSION >= 213
        cumr_torch_pool_stats *pools;
        size_t count;
        check(cumr_torch_get_pool_stats(device, &pools, &count));
        for (const cumr_torch_pool_stats &pool : adopt(pools, count))
            copy(pool.reserved_bytes, stats.reserved_bytes_by_private_pools[to_torch(pool.pool)]);
#endif
        return stats;
    }

    void resetAccumulatedStats(DeviceIndex device) override {
        check(cumr_torch_reset_totals(valid(device)));
    }

    void resetPeakStats(DeviceIndex device) override {
        check(cumr_torch_reset_peaks(valid(device)));
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override {
        check(cumr_torch_set_fraction(valid(device), fraction));
    }

    double getMemoryFraction(DeviceIndex device) override {
        size_t limit, total;
        check(cumr_torch_get_limit(valid(device), &limit, &total));
        return static_cast<double>(limit) / static_cast<double>(total);
    }

    void cacheInfo(DeviceIndex device, size_t *largest) override {
        check(cumr_torch_largest_request(device, c10::cuda::getCurrentCUDAStream(device), largest));
    }

#if CUMR_TORCH_VERSION >= 210
    /* No pages belong to one stream. */
    std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override {
        return {};
    }
#endif

  protected:
    void apply_configured_fraction() {
#if CUMR_TORCH_VERSION >= 210
        double fraction = CUDAAllocatorConfig::per_process_memory_fraction();
        for (DeviceIndex device = 0; fraction < 1 && device < device_count; device++)
            setMemoryFraction(fraction, device);
#endif
    }

    cumr_torch_stats stats_of(int device) {
        cumr_torch_stats stats;
        check(cumr_torch_get_stats(valid(device), &stats));
        return stats;
    }

  private:
    int valid(int device) {
        TORCH_CHECK(device >= 0 && device < device_count, "Invalid device argument ", device,
                    ": did you call init?");
        return device;
    }

    template <class Stats> static void copy(const cumr_torch_gauge *gauges, Stats &stats) {
        for (auto &stat : stats) {
            stat.current = gauges->current;
            stat.peak = gauges->peak;
            stat.allocated = gauges->added;
            stat.freed = gauges->removed;
            gauges++;
        }
    }
};

} // namespace cumr

/* The part of the allocator that watches: history, stacks, snapshots and trackers. */
#pragma once

#include "translate.h"

#include <c10/util/ApproximateClock.h>

#include <deque>
#include <map>
#include <mutex>
#include <set>

namespace cumr {

using Context = std::shared_ptr<c10::GatheredContext>;

class WithHistory : public CUDAAllocator {
  public:
    /* Gathers the caller's stack, if that is wanted, for the events of the call in its scope. The
     * gatherer may take the GIL, so it cannot run under the locks that those come with. */
    class Call {
      public:
        Call(const WithHistory &history, RecordContext level) {
            if (C10_UNLIKELY(history.when.load(std::memory_order_relaxed) >= level)) begin(history);
        }
        ~Call() {
            if (C10_UNLIKELY(context)) end();
        }
        Call(const Call &) = delete;
        Call &operator=(const Call &) = delete;

      private:
        void begin(const WithHistory &history);
        void end();

        Context context;
        const Context *outer = nullptr;
    };

    void observe(cumr_torch_action action, const cumr_torch_extent &extent);

    bool isHistoryEnabled() override {
        return is_recording;
    }
    void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override;
    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &pairs) override;
    void pushCompileContext(std::string &name) override;
    void popCompileContext() override;

#if CUMR_TORCH_VERSION >= 211
    void recordHistory(bool enabled, CreateContextFn gatherer, size_t most, RecordContext level,
                       bool clears, const std::vector<std::string> &skips) override;
    SnapshotInfo snapshot(MempoolId_t pool, bool has_traces) override {
        return take_snapshot(pool, has_traces);
    }
#else
    void recordHistory(bool enabled, CreateContextFn gatherer, size_t most, RecordContext level,
                       bool clears) override;
    SnapshotInfo snapshot(MempoolId_t pool) override {
        return take_snapshot(pool, true);
    }
#endif
#if CUMR_TORCH_VERSION >= 210
    void setUserMetadata(const std::string &metadata) override;
    std::string getUserMetadata() override;
#endif
#if CUMR_TORCH_VERSION >= 212
    Context getContextForPointer(const void *ptr) override;
#endif
#if CUMR_TORCH_VERSION >= 214
    bool supportsUserMetadata() override {
        return true;
    }
    void annotateMemory(const void *ptr, const std::string &metadata) override;
#endif

  protected:
    void record(TraceEntry::Action action, const cumr_torch_extent &extent, size_t size);

    /* PyTorch's own allocator. It allocates nothing, but keeps a snapshot's annotations and
     * settings, and opens the handles of processes that use it. */
    CUDAAllocator *const replaced = get();
    std::atomic<int> device_count{0};

  private:
    struct Stack {
        size_t size;
        Context context;
    };

    void configure(bool enabled, CreateContextFn gatherer, size_t most, RecordContext level,
                   bool clears, std::set<TraceEntry::Action> skips);
    void append(TraceEntry::Action action, const cumr_torch_extent &extent, size_t size,
                Context context);
    void add_segments(int device, MempoolId_t pool, std::vector<SegmentInfo> &segments);
    SnapshotInfo take_snapshot(MempoolId_t pool, bool has_traces);

    const bool is_replaced_native = replaced->name() == "native";
    std::atomic<bool> is_recording{false};
    std::atomic<RecordContext> when{RecordContext::NEVER};
    std::atomic<CreateContextFn> gather{nullptr};
    c10::ApproximateClockToUnixTimeConverter clock;

    std::mutex mutex; /* for the rest; nothing of cumr's is called under it */
    size_t most_entries = 1;
    std::set<TraceEntry::Action> skipped;
    std::map<int, std::deque<TraceEntry>> traces;
    std::map<uintptr_t, Stack> block_stacks, segment_stacks;
    std::vector<AllocatorTraceTracker> trackers;
};

} // namespace cumr

#include "history.h"

#include <utility>

namespace cumr {
namespace {

thread_local const Context *context_of_call;

/* What a thread's entries say besides. Tensors are still freed after its thread-locals are gone. */
thread_local bool are_labels_gone;
thread_local struct Labels {
    std::vector<std::string> compile_contexts;
    std::string metadata;
    ~Labels() {
        are_labels_gone = true;
    }
} labels;

/* In the order of cumr_torch_action. */
constexpr TraceEntry::Action actions[] = {TraceEntry::ALLOC,          TraceEntry::FREE_REQUESTED,
                                          TraceEntry::FREE_COMPLETED, TraceEntry::SEGMENT_ALLOC,
                                          TraceEntry::SEGMENT_FREE,   TraceEntry::SEGMENT_MAP,
                                          TraceEntry::SEGMENT_UNMAP};

Context current_context() {
    return context_of_call ? *context_of_call : nullptr;
}

template <class Stacks> Context stack_at(const Stacks &stacks, uintptr_t address) {
    auto found = stacks.find(address);
    return found == stacks.end() ? nullptr : found->second.context;
}

} // namespace

void WithHistory::Call::begin(const WithHistory &history) {
    if (CreateContextFn gatherer = history.gather) context = gatherer();
    if (context) outer = std::exchange(context_of_call, &context);
}

void WithHistory::Call::end() {
    context_of_call = outer;
}

void WithHistory::append(TraceEntry::Action action, const cumr_torch_extent &extent, size_t size,
                         Context context) {
    if (!is_recording && trackers.empty()) return;
    TraceEntry entry(action, static_cast<DeviceIndex>(extent.device), extent.address, size,
                     extent.stream, to_torch(extent.pool), c10::getApproximateTime(),
                     when >= RecordContext::ALLOC ? std::move(context) : nullptr, "N/A");
    if (!are_labels_gone && !labels.compile_contexts.empty())
        entry.compile_context_ = labels.compile_contexts.back();
#if CUMR_TORCH_VERSION >= 210
    if (!are_labels_gone) entry.user_metadata_ = labels.metadata;
#endif
    for (const auto &tracker : trackers) tracker(entry);
    if (!is_recording || skipped.count(action)) return;
    std::deque<TraceEntry> &trace = traces[extent.device];
    trace.push_back(std::move(entry));
    while (trace.size() > most_entries) trace.pop_front();
}

void WithHistory::record(TraceEntry::Action action, const cumr_torch_extent &extent, size_t size) {
    std::lock_guard lock(mutex);
    append(action, extent, size, current_context());
}

void WithHistory::observe(cumr_torch_action action, const cumr_torch_extent &extent) {
    bool is_block = action <= CUMR_TORCH_FREE_COMPLETED;
    bool is_new = action == CUMR_TORCH_ALLOC || action == CUMR_TORCH_SEGMENT_ALLOC ||
                  action == CUMR_TORCH_SEGMENT_MAP;
    Context context = current_context();
    std::lock_guard lock(mutex);
    auto &stacks = is_block ? block_stacks : segment_stacks;
    if (is_new && context && is_recording) stacks[extent.address] = {extent.size, context};
    if (!is_new && !context) context = stack_at(stacks, extent.address);
    if (!is_new && action != CUMR_TORCH_FREE_REQUESTED) stacks.erase(extent.address);
    append(actions[action], extent, is_block ? extent.requested : extent.size, std::move(context));
}

void WithHistory::configure(bool enabled, CreateContextFn gatherer, size_t most,
                            RecordContext level, bool clears, std::set<TraceEntry::Action> skips) {
    TORCH_CHECK(level == RecordContext::NEVER || gatherer, "recording stacks needs a gatherer");
    std::unique_lock lock(mutex);
    is_recording = enabled;
    gather = enabled ? gatherer : nullptr;
    when = enabled ? level : RecordContext::NEVER;
    most_entries = std::max<size_t>(most, 1);
    skipped = std::move(skips);
    if (!enabled || clears) traces.clear();
    if (!enabled) {
        block_stacks.clear();
        segment_stacks.clear();
    }
    bool is_observed = enabled || !trackers.empty();
    lock.unlock();
    cumr_torch_set_observed(is_observed);
}

#if CUMR_TORCH_VERSION >= 211
void WithHistory::recordHistory(bool enabled, CreateContextFn gatherer, size_t most,
                                RecordContext level, bool clears,
                                const std::vector<std::string> &skips) {
    std::set<TraceEntry::Action> parsed;
    for (const auto &name : skips)
        parsed.insert(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
    configure(enabled, gatherer, most, level, clears, std::move(parsed));
    if (is_replaced_native) replaced->recordHistory(enabled, gatherer, most, level, clears, skips);
}
#else
void WithHistory::recordHistory(bool enabled, CreateContextFn gatherer, size_t most,
                                RecordContext level, bool clears) {
    configure(enabled, gatherer, most, level, clears, {});
    if (is_replaced_native) replaced->recordHistory(enabled, gatherer, most, level, clears);
}
#endif

void WithHistory::attachAllocatorTraceTracker(AllocatorTraceTracker tracker) {
    std::unique_lock lock(mutex);
    trackers.push_back(std::move(tracker));
    lock.unlock();
    cumr_torch_set_observed(true);
}

void WithHistory::recordAnnotation(const std::vector<std::pair<std::string, std::string>> &pairs) {
    replaced->recordAnnotation(pairs);
}

void WithHistory::pushCompileContext(std::string &name) {
    if (is_recording) labels.compile_contexts.push_back(name);
}

void WithHistory::popCompileContext() {
    if (!labels.compile_contexts.empty()) labels.compile_contexts.pop_back();
}

#if CUMR_TORCH_VERSION >= 210
void WithHistory::setUserMetadata(const std::string &metadata) {
    labels.metadata = metadata;
}

std::string WithHistory::getUserMetadata() {
    return labels.metadata;
}
#endif

#if CUMR_TORCH_VERSION >= 212
Context WithHistory::getContextForPointer(const void *ptr) {
    auto address = reinterpret_cast<uintptr_t>(ptr);
    std::lock_guard lock(mutex);
    auto at = block_stacks.upper_bound(address);
    if (at == block_stacks.begin()) return nullptr;
    --at;
    return address - at->first < at->second.size ? at->second.context : nullptr;
}
#endif

#if CUMR_TORCH_VERSION >= 214
void WithHistory::annotateMemory(const void *ptr, const std::string &metadata) {
    cumr_torch_extent block;
    check(cumr_torch_find(const_cast<void *>(ptr), false, &block));
    Call call(*this, RecordContext::ALLOC);
    std::string own = std::exchange(labels.metadata, metadata);
    record(TraceEntry::ANNOTATE, block, block.requested);
    labels.metadata = std::move(own);
}
#endif

void WithHistory::add_segments(int device, MempoolId_t pool, std::vector<SegmentInfo> &segments) {
    std::vector<cumr_torch_row> rows = rows_of(device, pool);
    size_t active_bytes = 0;
    std::lock_guard lock(mutex);
    for (const auto &[kind, extent, is_large, is_expandable, serial] : rows) {
        if (kind == CUMR_TORCH_SEGMENT) {
            SegmentInfo &segment = segments.emplace_back();
            segment.device = static_cast<DeviceIndex>(device);
            segment.address = extent.address;
            segment.total_size = extent.size;
            segment.stream = extent.stream;
            segment.is_large = is_large;
            segment.is_expandable = is_expandable;
            segment.owner_private_pool_id = to_torch(extent.pool);
            segment.context_when_allocated = stack_at(segment_stacks, extent.address);
#if CUMR_TORCH_VERSION >= 211
            segment.registration_counter = serial;
#endif
            continue;
        }
        SegmentInfo &segment = segments.back();
        BlockInfo &block = segment.blocks.emplace_back();
        block.size = extent.size;
        if (kind == CUMR_TORCH_INACTIVE) continue;
        block.active = true;
        block.allocated = kind == CUMR_TORCH_ALLOCATED;
        block.requested_size = extent.requested;
        block.context_when_allocated = stack_at(block_stacks, extent.address);
        segment.allocated_size += block.allocated ? extent.size : 0;
        segment.active_size += extent.size;
        segment.requested_size += extent.requested;
        active_bytes += extent.size;
    }
    append(TraceEntry::SNAPSHOT, {0, 0, 0, nullptr, to_cumr(pool), device}, active_bytes, nullptr);
}

SnapshotInfo WithHistory::take_snapshot(MempoolId_t pool, bool has_traces) {
    SnapshotInfo result{};
#if CUMR_TORCH_VERSION >= 211
    if (is_replaced_native) result = replaced->snapshot(pool, has_traces);
#else
    if (is_replaced_native) result = replaced->snapshot(pool);
#endif
    result.device_traces.clear();
    auto to_nanoseconds = clock.makeConverter();
    for (int device = 0; device < device_count; device++) {
        if (has_traces) {
            std::lock_guard lock(mutex);
            const std::deque<TraceEntry> &trace = traces[device];
            for (TraceEntry &entry : result.device_traces.emplace_back(trace.begin(), trace.end()))
                entry.time_.t_ = to_nanoseconds(entry.time_.approx_t_) / 1000;
        }
        add_segments(device, pool, result.segments);
    }
    return result;
}

} // namespace cumr

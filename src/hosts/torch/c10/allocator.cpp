/* The allocator that PyTorch gets: blocks, failures, peers and other processes. */
#include "figures.h"
#include "sharing.h"
#include "workspaces.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/env.h>

#include <dlfcn.h>

namespace cumr {
namespace {

using c10::CachingAllocator::format_size;

constexpr size_t largest_small = 1 << 20;

void delete_block(void *ptr);

bool is_shortage(cumr_status status) {
    return status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_ERROR_REFUSED;
}

/* By these PyTorch frees the tensors that it sent, and that their receivers are done with. */
bool run_free_callbacks() {
    bool has_freed = false;
    for (const auto &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
        has_freed |= c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
    return has_freed;
}

/* Code that calls the driver relies on a thread's first cudaMalloc to have made a context current.
 * Any call of the runtime does that, and this one is allowed in a capture. */
void bind_context(cudaStream_t stream) {
    thread_local bool is_bound = false;
    if (C10_LIKELY(is_bound)) return;
    cudaStreamCaptureStatus status;
    is_bound = cudaStreamIsCapturing(stream, &status) == cudaSuccess;
    if (!is_bound) (void)cudaGetLastError();
}

/* PyTorch's own streams last. Another's has its handle for an id. */
bool is_external(c10::StreamId id, cudaStream_t stream) {
    return id && id == reinterpret_cast<c10::StreamId>(stream);
}

bool is_in_c10_cuda(void *code) {
    Dl_info theirs, known;
    return dladdr(code, &theirs) &&
           dladdr(reinterpret_cast<void *>(c10::cuda::device_count), &known) &&
           theirs.dli_fbase == known.dli_fbase;
}

class Allocator final : public WithFigures {
  public:
    /* The one caller in that library is the parser of PyTorch's settings, which asserts that a
     * backend named there is the current allocator. */
    C10_NOINLINE std::string name() override {
        return is_in_c10_cuda(__builtin_return_address(0)) ? replaced->name() : "cumr";
    }

    bool initialized() override {
        return device_count > 0;
    }

    void init(int count) override {
        if (initialized()) return;
        replaced->init(count);
        device_count = count;
        apply_configured_fraction();
    }

    C10_NOINLINE c10::DataPtr allocate(size_t size) override {
        ForAllTags scope(__builtin_return_address(0));
        DeviceIndex device = current_device();
        c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream(device);
        cudaStream_t stream = current;
        void *ptr = size ? take(device, size, stream, is_external(current.id(), stream)) : nullptr;
        return {ptr, ptr, delete_block, c10::Device(c10::kCUDA, device)};
    }

    void *raw_alloc(size_t size) override {
        return allocate(size).release_context();
    }

    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
        if (stream == c10::cuda::getCurrentCUDAStream().stream()) return raw_alloc(size);
        return size ? take(current_device(), size, stream, true) : nullptr;
    }

    c10::DeleterFnPtr raw_deleter() const override {
        return delete_block;
    }

    void raw_delete(void *ptr) override {
        if (!ptr) return;
        if (const auto *tracer = c10::impl::GPUTrace::get_trace(); C10_UNLIKELY(tracer))
            (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(ptr));
        Call call(*this, RecordContext::ALL);
        cumr_torch_extent block;
        check(cumr_torch_free(ptr, &block));
        if (C10_UNLIKELY(c10::memoryProfilingEnabled()) && block.size) profile(block, -1);
        if (C10_UNLIKELY(!isEnabled())) (void)cumr_torch_empty_cache({});
    }

    void copy_data(void *to, const void *from, size_t count) const override {
        C10_CUDA_CHECK(cudaMemcpy(to, from, count, cudaMemcpyDeviceToDevice));
    }

    using WithFigures::recordStream;
    void recordStream(const c10::DataPtr &ptr, c10::cuda::CUDAStream stream) override {
        if (ptr.get() && ptr.get_deleter() == delete_block)
            check(cumr_torch_record_stream(ptr.get(), stream.device_index(), stream.stream()));
    }

    void emptyCache(MempoolId_t pool) override {
        Call call(*this, RecordContext::ALL);
        check(cumr_torch_empty_cache(to_cumr(pool)));
    }

    void enable(bool value) override {
        is_caching = value;
    }
    bool isEnabled() const override {
        return is_caching.load(std::memory_order_relaxed);
    }

    void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override {
        std::lock_guard lock(observers_mutex);
        observers.push_back(std::move(observer));
    }

#if CUMR_TORCH_VERSION >= 212
    /* Those rejections are a setting of PyTorch's allocator. Here the others hear of a limit. */
    void attachOomRejectionObserver(OomRejectionObserver) override {
    }
#endif

    void enablePeerAccess(DeviceIndex accessor, DeviceIndex owner) override {
        replaced->enablePeerAccess(accessor, owner);
        check(cumr_device_enable_peer_access(owner, accessor));
    }

    /* Without peer access, the plain copy cannot reach mapped memory. */
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device,
                            size_t count, cudaStream_t stream, bool has_peer_access) override {
        if (has_peer_access || to_device == from_device)
            return cudaMemcpyAsync(to, from, count, cudaMemcpyDeviceToDevice, stream);
        return cudaMemcpyPeerAsync(to, to_device, from, from_device, count, stream);
    }

    void *getBaseAllocation(void *ptr, size_t *size) override {
        cumr_torch_extent block;
        check(cumr_torch_find(ptr, false, &block));
        if (size) *size = block.size;
        return ptr;
    }

    ShareableHandle shareIpcHandle(void *ptr) override {
        cumr_torch_extent block;
        cumr_torch_handle handle;
        check(cumr_torch_find(ptr, true, &block));
        check(cumr_torch_share(block.device, ptr, block.requested, &handle));
        has_shared = true;
        return {handle.offset, std::string(handle.bytes, handle.size)};
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
        if (!cumr_torch_is_own_handle(handle.data(), handle.size()))
            return replaced->getIpcDevPtr(std::move(handle));
        cumr_torch_import *imported;
        void *ptr;
        check(cumr_torch_import_open(handle.data(), handle.size(), current_device(), &imported,
                                     &ptr));
        return {ptr, [imported](void *) { cumr_torch_import_close(imported); }};
    }

  private:
    void *take(DeviceIndex device, size_t size, cudaStream_t stream, bool may_stream_end) {
        bind_context(stream);
        if (C10_UNLIKELY(has_shared.load(std::memory_order_relaxed)) && size > largest_small)
            run_free_callbacks();
        Call call(*this, RecordContext::STATE);
        cumr_torch_extent block;
        cumr_status status = cumr_torch_allocate(device, size, stream, may_stream_end, &block);
        if (C10_UNLIKELY(status != CUMR_OK))
            block = recover(status, {0, size, size, stream, {}, device}, may_stream_end);
        if (const auto *tracer = c10::impl::GPUTrace::get_trace(); C10_UNLIKELY(tracer))
            (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, block.address);
        if (C10_UNLIKELY(c10::memoryProfilingEnabled())) profile(block, 1);
        return pointer_to(block);
    }

    C10_NOINLINE cumr_torch_extent recover(cumr_status status, const cumr_torch_extent &request,
                                           bool may_stream_end) {
        std::string cause = cumr_last_error();
        if (is_shortage(status) && run_free_callbacks()) {
            cumr_torch_extent block;
            status = cumr_torch_allocate(request.device, request.size, request.stream,
                                         may_stream_end, &block);
            if (status == CUMR_OK) return block;
            cause = cumr_last_error();
        }
        TORCH_CHECK(is_shortage(status), "cumr: ", cause);
        raise_out_of_memory(request, cause);
    }

    [[noreturn]] void raise_out_of_memory(cumr_torch_extent request, const std::string &cause) {
        size_t free, total, limit;
        check(cumr_device_memory_info(request.device, &free, &total));
        check(cumr_torch_get_limit(request.device, &limit, &total));
        cumr_torch_count(request.device, CUMR_TORCH_OOMS);
        auto [allocated, reserved] = totals_of(request.device);
        request.address = free; /* as PyTorch's history has it */
        record(TraceEntry::OOM, request, request.size);
        c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(request.size), allocated, reserved,
                                         device_of(request));
        std::unique_lock lock(observers_mutex);
        std::vector<OutOfMemoryObserver> to_call = observers;
        lock.unlock();
        for (const auto &observer : to_call) observer(request.device, request.size, limit, free);

        /* Libraries that search for a batch size know the error by its first words. */
        C10_THROW_ERROR(OutOfMemoryError,
                        c10::str("CUDA out of memory. Tried to allocate ",
                                 format_size(request.size), ". GPU ", request.device,
                                 " has a total capacity of ", format_size(total), " of which ",
                                 format_size(free), " is free. ",
                                 limit < total ? format_size(limit) + " allowed; " : "",
                                 format_size(allocated), " is allocated by PyTorch, and ",
                                 format_size(reserved), " is reserved. cumr: ", cause));
    }

    static c10::Device device_of(const cumr_torch_extent &extent) {
        return {c10::kCUDA, static_cast<DeviceIndex>(extent.device)};
    }

    std::pair<size_t, size_t> totals_of(int device) {
        cumr_torch_stats stats = stats_of(device);
        return {stats.gauges[CUMR_TORCH_ALLOCATED_BYTES][0].current,
                stats.gauges[CUMR_TORCH_RESERVED_BYTES][0].current};
    }

    C10_NOINLINE void profile(const cumr_torch_extent &block, int sign) {
        auto [allocated, reserved] = totals_of(block.device);
        c10::reportMemoryUsageToProfiler(pointer_to(block), sign * static_cast<int64_t>(block.size),
                                         allocated, reserved, device_of(block));
    }

    std::atomic<bool> is_caching{c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") != true};
    std::atomic<bool> has_shared{false};
    std::mutex observers_mutex;
    std::vector<OutOfMemoryObserver> observers;
};

/* It is never destroyed: tensors are freed until the process's last moment. */
Allocator *installed;

void delete_block(void *ptr) {
    installed->raw_delete(ptr);
}

void observe(cumr_torch_action action, const cumr_torch_extent *extent) {
    try {
        installed->observe(action, *extent);
    } catch (const std::exception &error) {
        TORCH_WARN("cumr: an event of the memory history was lost: ", error.what());
    }
}

} // namespace
} // namespace cumr

/* It must not be called again after a success. */
CUMR_API cumr_status cumr_c10_install(cumr_instance *instance) try {
    if (cumr::get()->initialized())
        return cumr_set_error(CUMR_ERROR_NOT_SUPPORTED,
                              "PyTorch has begun to use its allocator; install cumr earlier");
    cumr::installed = new cumr::Allocator;
    cumr_torch_host host{};
    host.observe = cumr::observe;
    cumr::WithPools::serve(host);
    cumr_torch_install(instance, &host);
    cumr::allocator.store(cumr::installed);
    c10::SetAllocator(c10::kCUDA, cumr::installed, UINT8_MAX); /* for torch.accelerator */
    return CUMR_OK;
} catch (const c10::Error &error) {
    return cumr_set_error(CUMR_ERROR_INVALID_ARGUMENT, "%s", error.what_without_backtrace());
} catch (const std::exception &error) {
    return cumr_set_error(CUMR_ERROR_INVALID_ARGUMENT, "%s", error.what());
}

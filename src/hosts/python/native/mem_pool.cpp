/* The hooks of a MemPool under PyTorch's own allocator. They are C++ since a failure has to be
 * thrown. They need none of PyTorch's headers, and so no compiler on the user's machine: the
 * package looks up the two symbols that they use in the PyTorch that is loaded. */
#include "hosts/python/native/native.h"

#include <array>
#include <cxxabi.h>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

struct cumr_torch_symbols {
    /* c10::Error's constructor. OutOfMemoryError adds nothing to that class but its name. */
    void (*construct_error)(void *self, std::string message, std::shared_ptr<const void> backtrace,
                            const void *caller);
    std::type_info *out_of_memory_error;
};

struct cumr_torch_pool_hooks {
    void *(*allocate)(size_t size, int device, cumr_cuda_stream stream);
    void (*free)(void *ptr, size_t size, int device, cumr_cuda_stream stream);
};

namespace {

constexpr size_t error_room = 1024; /* c10::Error has 128 bytes in PyTorch 2.11 */
constexpr size_t pool_slots = 256;

cumr_torch_symbols torch;

void destroy_error(void *error) {
    static_cast<std::exception *>(error)->~exception();
}

void check(cumr_status status) {
    if (status == CUMR_OK) return;
    std::string message = std::string("cumr: ") + cumr_last_error();
    if (status != CUMR_ERROR_OUT_OF_MEMORY && status != CUMR_ERROR_REFUSED)
        throw std::runtime_error(message);
    /* Libraries that search for a batch size know the error by these words. */
    message.insert(0, "CUDA out of memory. ");
    std::unique_ptr<void, void (*)(void *)> error(abi::__cxa_allocate_exception(error_room),
                                                  abi::__cxa_free_exception);
    torch.construct_error(error.get(), std::move(message), nullptr, nullptr);
    abi::__cxa_throw(error.release(), torch.out_of_memory_error, destroy_error);
}

/* PyTorch's hooks take no user pointer, so each policy behind a MemPool needs functions of its own.
 */
std::array<cumr_instance *, pool_slots> pool_instances;

template <size_t slot> void *allocate_segment(size_t size, int device, cumr_cuda_stream) {
    void *ptr;
    check(cumr_python_allocate_segment(pool_instances[slot], size, device, cumr_python_tag(),
                                       nullptr, &ptr));
    return ptr;
}

template <size_t slot> void free_segment(void *ptr, size_t, int device, cumr_cuda_stream) {
    cumr_python_free_segment(pool_instances[slot], ptr, device);
}

template <size_t... slots> constexpr auto list_pool_hooks(std::index_sequence<slots...>) {
    return std::array{cumr_torch_pool_hooks{allocate_segment<slots>, free_segment<slots>}...};
}

constexpr auto pool_hooks = list_pool_hooks(std::make_index_sequence<pool_slots>());

} // namespace

/* The package makes these two calls under its lock. */

CUMR_API void cumr_torch_bind(const cumr_torch_symbols *symbols) {
    torch = *symbols;
}

/* NULL if the slots are used up. */
CUMR_API const cumr_torch_pool_hooks *cumr_torch_find_pool_hooks(cumr_instance *instance) {
    for (size_t slot = 0; slot < pool_slots; slot++) {
        if (!pool_instances[slot]) pool_instances[slot] = instance;
        if (pool_instances[slot] == instance) return &pool_hooks[slot];
    }
    return nullptr;
}

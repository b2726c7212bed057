/* PyTorch allocates cuBLAS's workspaces at their first use, and every model then uses them. They
 * must not fall asleep with the model that happened to come first. */
#pragma once

#include "allocator.h"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <unordered_map>

namespace cumr {

inline bool is_in_workspace_function(void *code) {
    Dl_info found;
    return dladdr(code, &found) && found.dli_sname &&
           (std::strstr(found.dli_sname, "CUDABlas") || std::strstr(found.dli_sname, "Workspace"));
}

/* For the place from which the allocator was called. That function may have no exported name, and
 * its caller then has. Looking names up is slow, so each place is judged once. */
inline bool allocates_workspace(void *place) {
    static auto *lock = new std::mutex;
    static auto *known = new std::unordered_map<void *, bool>;
    {
        std::lock_guard guard(*lock);
        if (auto found = known->find(place); found != known->end()) return found->second;
    }
    void *frames[8], **end = frames + backtrace(frames, std::size(frames));
    void **own = std::find(frames, end, place);
    bool is_so =
        std::any_of(own, own + std::min<ptrdiff_t>(end - own, 2), is_in_workspace_function);
    std::lock_guard guard(*lock);
    return (*known)[place] = is_so;
}

/* For the length of one allocation. */
class ForAllTags {
  public:
    explicit ForAllTags(void *place)
        : is_set(cumr_torch_tag_may_sleep() && allocates_workspace(place)) {
        if (is_set) cumr_torch_allocate_for_all(true);
    }

    ~ForAllTags() {
        if (is_set) cumr_torch_allocate_for_all(false);
    }

    ForAllTags(const ForAllTags &) = delete;
    ForAllTags &operator=(const ForAllTags &) = delete;

  private:
    bool is_set;
};

} // namespace cumr

/* What is installed, and the events that the host observes.
 *
 * PyTorch's viewer undoes the events one by one, starting from a snapshot's segments, so the two
 * must agree. The pages that cumr has mapped are expandable segments of no pool. Memory that a pool
 * takes from those is unmapped there and mapped in the pool. Any other block is its own segment. */
#pragma once

#include "core/base/thread.h"
#include "hosts/instance.h"
#include "hosts/torch/block.h"

#pragma GCC visibility push(hidden)
extern cumr_instance *torch_instance;
extern cumr_torch_host torch_host;
extern atomic_bool torch_is_observed;
#pragma GCC visibility pop

/* For a call that is to take one of that device's locks. */
static inline cumr_status torch_check_device(int device) {
    CUMR_REFUSE_IF_FORKED();
    return cumr_check_device_number(device);
}

/* Where the address range starts that has a mapping at address; 0 if cumr has mapped none. */
uintptr_t torch_range_of(int device, uintptr_t address);

/* False for a default stream, and if the driver cannot say. A ruined capture is still one. */
bool torch_is_capturing(cumr_cuda_stream stream);

/* The tag that the policy would charge this thread's request to. */
cumr_tag_id torch_tag_for(int device, cumr_cuda_stream stream);

void torch_observe_block(cumr_torch_action action, const torch_block *block);

static inline void torch_tell(cumr_torch_action action, const torch_block *block) {
    if (CUMR_UNLIKELY(atomic_load_explicit(&torch_is_observed, memory_order_relaxed)))
        torch_observe_block(action, block);
}

/* A pool has gained or lost a segment. */
void torch_tell_of_segment(const cumr_torch_extent *segment, bool is_expandable, bool is_gained);

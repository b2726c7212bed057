/* Blocks that were freed, and wait for the streams that they were recorded on. The policy sees the
 * free only then. PyTorch's streams last, so unlike the cache this can put an event on each. */
#pragma once

#include "hosts/torch/block.h"

typedef void (*torch_finisher)(torch_block *block);

/* Under the lock of the block's shard, or for a block that is being freed. */
cumr_status torch_pending_record(torch_block *block, int stream_device, cumr_cuda_stream stream);

/* For a block that has uses. */
void torch_pending_add(torch_block *block);

extern __attribute__((visibility("hidden"))) atomic_size_t torch_pending_counts[CUMR_MAX_DEVICES];

static inline bool torch_has_pending(int device) {
    return atomic_load_explicit(&torch_pending_counts[device], memory_order_relaxed);
}

/* Calls finish, under no lock, for each block that waits no more, and says whether there was one.
 * With may_wait it blocks for all streams but those that are capturing. */
bool torch_pending_collect(int device, bool may_wait, torch_finisher finish);

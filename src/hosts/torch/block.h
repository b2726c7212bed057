/* A block that PyTorch has, and the table that finds it by its address. */
#pragma once

#include "core/device/footprint.h"
#include "hosts/torch/allocator.h"

enum { TORCH_UNIT = 512, TORCH_LARGEST_SMALL = 1 << 20 };

/* What is in the table changes only under its shard's lock. */
typedef struct torch_block {
    struct torch_block *next;
    cumr_torch_extent extent;
    struct torch_span *span; /* in a pool; NULL for a block of the policy */
    struct torch_use *uses;  /* the other streams that it was recorded on */
    atomic_uint waits;       /* while it is pending, for how many of them */
    bool is_pending, is_shared;
} torch_block;

static inline size_t torch_round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

static inline cumr_size_class torch_size_class(size_t requested) {
    return requested <= TORCH_LARGEST_SMALL ? CUMR_SMALL : CUMR_LARGE;
}

static inline bool torch_is_shortage(cumr_status status) {
    return status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_ERROR_REFUSED;
}

static inline bool torch_is_same_pool(cumr_torch_pool_id a, cumr_torch_pool_id b) {
    return a.first == b.first && a.second == b.second;
}

static inline bool torch_is_pool(cumr_torch_pool_id id) {
    return id.first || id.second;
}

typedef struct torch_shard torch_shard;

void torch_table_add(torch_block *block);

/* Unless it returns NULL, *shard is locked. */
torch_block *torch_table_find(uintptr_t address, torch_shard **shard);
void torch_table_remove(torch_shard *shard, const torch_block *block);
void torch_table_unlock(torch_shard *shard);

/* visit runs under a shard's lock. */
void torch_table_visit(void (*visit)(void *user, const torch_block *block), void *user);

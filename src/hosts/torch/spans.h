/* The free memory of one pool. Its owner serializes the calls. */
#pragma once

#include "core/base/thread.h"
#include "hosts/torch/block.h"

/* Memory is reused only on its stream, where that needs no wait, and under the tag that the policy
 * charged it to. Small blocks are kept apart, where they cannot split a large free span. */
typedef struct {
    cumr_cuda_stream stream;
    cumr_tag_id tag;
    bool is_large;
} torch_arena_key;

typedef struct torch_arena {
    struct torch_arena *next;
    struct torch_pool *pool;
    torch_arena_key key;
    void **by_address; /* the free spans of the whole pool */
    void *by_size;     /* its own */
    size_t free_bytes;

    /* Of its newest segment: where it ends, its address range if any, and its run. */
    uintptr_t end, range;
    int run;
} torch_arena;

/* Segments that follow each other in one address range form a run, and a span may cross them. */
typedef struct torch_span {
    uintptr_t start;
    size_t size;
    torch_arena *arena;
    int run; /* later runs have higher numbers */
} torch_span;

/* The free span that has this address, or NULL. */
torch_span *torch_span_at(void *const *by_address, uintptr_t address);

/* The smallest that is large enough, and of those the oldest: every rank chooses alike. */
torch_span *torch_span_best_fit(const torch_arena *arena, size_t size);

/* Takes a part out of a free span. NULL means no host memory, and that nothing has changed. */
torch_span *torch_span_take(torch_span *span, uintptr_t start, size_t size);

/* Makes a span free. It must come from malloc. */
void torch_span_give(torch_span *span);

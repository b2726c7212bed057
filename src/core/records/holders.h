/* What holds a device's memory at the moment of a failure. */
#pragma once

#include "core/records/shortage.h"

/* The sums, over all resources of the process. */
typedef struct {
    cumr_limit_kind limit;
    size_t room; /* what that limit leaves, beyond the reserved memory */
    size_t reserved;
    size_t live, pending, graphs; /* parts of that; the rest is cached */
    uint8_t tag_parts; /* at a tag's quota: how many parts of the request's tag that one has */
} cumr_memory_state;

static inline size_t cumr_memory_cached(const cumr_memory_state *state) {
    return cumr_less(state->reserved, state->live + state->pending + state->graphs);
}

typedef struct {
    uintptr_t ptr; /* 0 for memory that has no address */
    size_t size;
    cumr_tag_id tag;
    uint8_t level; /* among records of the same range, the highest is nearest to the caller */
    bool is_kept;  /* by a script, for later requests */
    bool is_asleep;
} cumr_holder;

/* It runs under locks. */
typedef void (*cumr_holder_visitor)(void *user, const cumr_holder *holder);

/* A resource's record of its blocks: a sharded hash table by address. It chains through the blocks
 * themselves, so adding one cannot fail. */
#pragma once

#include "core/base/holds.h"
#include "core/stream/order.h"

#include <cumr/buffer.h>

typedef enum {
    CUMR_BLOCK_OUT,     /* a buffer or a C caller owns it */
    CUMR_BLOCK_CLAIMED, /* a release has it, and nothing else may touch it */
    CUMR_BLOCK_KEPT     /* the script has it */
} cumr_block_state;

typedef enum {
    CUMR_BLOCK_NATIVE,  /* the resource's own memory */
    CUMR_BLOCK_ADOPTED, /* backing is the memory */
    CUMR_BLOCK_FOREIGN, /* a pointer from from_handle; backing is its owner, if it has one */
    CUMR_BLOCK_ROUTED   /* only a note that a C caller's pointer stands for backing */
} cumr_block_kind;

typedef struct cumr_block {
    struct cumr_block *next;
    uintptr_t ptr;
    cumr_holds *held;      /* set while a C caller owns it as a raw pointer */
    _Atomic uint8_t state; /* whoever has claimed a block may change it without the lock */
    unsigned kind : 2;
    bool is_counted : 1;
    bool was_released : 1;       /* it is kept because a deallocate override did not free it */
    bool is_part : 1;            /* foreign, and its backing is the slab that was found around it */
    bool was_pinned : 1;         /* see pins.h */
    bool is_freed_by_script : 1; /* or was to be: after a failure it is still the script's */
    bool is_unfreed : 1;         /* see unfreed.h */
    cumr_tag_id tag;
    uint32_t origin; /* where a script made it, if that script keeps track */
    size_t size;     /* as it was last handed out */
    cumr_order order;
    size_t capacity;
    union {
        void *data; /* the resource's, for a native block */
        cumr_buffer *backing;
    };
    union {
        struct cumr_release *release; /* the override in progress, for a kept block */
        struct cumr_block *next_claimed;
        cumr_buffer *owner; /* of one that is out, and not held */
    };
    struct cumr_user *users; /* the streams from record_stream */
    size_t metered;          /* the size requested, if an adaptor's callbacks saw it; else 0 */
} cumr_block;

/* The size that the adaptors above a C caller's pointer were told of. */
static inline size_t cumr_block_requested(const cumr_block *block) {
    return block->metered ? block->metered : block->size;
}

CUMR_WARM_PATH static inline cumr_block *cumr_block_new(void) {
    return cumr_spare_take(CUMR_SPARE_BLOCK, sizeof(cumr_block));
}

static inline void cumr_block_delete(cumr_block *block) {
    cumr_spare_give(CUMR_SPARE_BLOCK, block);
}

enum { CUMR_LEDGER_SHARD_BITS = 4, CUMR_LEDGER_SHARDS = 1 << CUMR_LEDGER_SHARD_BITS };
enum { CUMR_SMALLEST_TABLE = 4 };

typedef struct {
    alignas(CUMR_CACHE_LINE) cumr_lock lock;
    size_t count;
    size_t mask;
    cumr_block **buckets;
    struct cumr_ranges *ranges; /* mostly NULL */
    cumr_block *small_table[CUMR_SMALLEST_TABLE];
} cumr_shard;

typedef struct {
    cumr_shard shards[CUMR_LEDGER_SHARDS];
} cumr_ledger;

void cumr_ledger_init(cumr_ledger *ledger);

/* Empties it, and returns the blocks as a list. */
cumr_block *cumr_ledger_take_all(cumr_ledger *ledger);

/* visit runs under a shard's lock. */
CUMR_INTERNAL void cumr_ledger_visit(cumr_ledger *ledger,
                                     void (*visit)(cumr_block *block, void *user), void *user);

static inline uint64_t cumr_ledger_hash(uintptr_t ptr) {
    return ptr * 0x9E3779B97F4A7C15ULL;
}

static inline cumr_shard *cumr_ledger_shard(cumr_ledger *ledger, uintptr_t ptr) {
    return &ledger->shards[cumr_ledger_hash(ptr) >> (64 - CUMR_LEDGER_SHARD_BITS)];
}

static inline cumr_block_state cumr_block_state_of(const cumr_block *block) {
    return atomic_load_explicit(&block->state, memory_order_acquire);
}

static inline void cumr_block_set_state(cumr_block *block, cumr_block_state state) {
    CUMR_ASSERT(state != CUMR_BLOCK_OUT || cumr_block_state_of(block) == CUMR_BLOCK_KEPT);
    CUMR_ASSERT(state == CUMR_BLOCK_OUT || !block->held);
    atomic_store_explicit(&block->state, (uint8_t)state, memory_order_release);
}

/* The functions below it, and a block's state and owner, need this lock. */
static inline cumr_shard *cumr_ledger_lock(cumr_ledger *ledger, uintptr_t ptr) {
    cumr_shard *shard = cumr_ledger_shard(ledger, ptr);
    cumr_lock_acquire(&shard->lock);
    return shard;
}

static inline void cumr_shard_unlock(cumr_shard *shard) {
    cumr_lock_release(&shard->lock);
}

static inline cumr_block **cumr_shard_bucket(const cumr_shard *shard, uintptr_t ptr) {
    return &shard->buckets[cumr_ledger_hash(ptr) >> 32 & shard->mask];
}

/* The resource's block at an address; a routed pointer is not its block. */
static inline cumr_block *cumr_shard_find(const cumr_shard *shard, uintptr_t ptr) {
    CUMR_ASSERT(shard->lock.taken);
    cumr_block *block = *cumr_shard_bucket(shard, ptr);
    while (block && (block->ptr != ptr || block->kind == CUMR_BLOCK_ROUTED)) block = block->next;
    return block;
}

/* The same where several blocks can have it. It prefers one that is kept and holds size bytes. */
cumr_block *cumr_shard_find_alias(const cumr_shard *shard, uintptr_t ptr, size_t size);

/* The entry for an address that a C caller owns as a raw pointer. */
static inline cumr_block *cumr_shard_find_raw(const cumr_shard *shard, uintptr_t ptr) {
    cumr_block *block = *cumr_shard_bucket(shard, ptr);
    if (block) __builtin_prefetch(&block->users); /* its far end, on another line */
    while (block && (block->ptr != ptr || !block->held)) block = block->next;
    return block;
}

/* Whether a block that had that address is still there. */
static inline bool cumr_shard_has(const cumr_shard *shard, uintptr_t ptr, const cumr_block *block) {
    const cumr_block *at = *cumr_shard_bucket(shard, ptr);
    while (at && at != block) at = at->next;
    return at && at->ptr == ptr;
}

/* ranges.c */
void cumr_shard_change_ranges(cumr_shard *shard, cumr_block *block, bool is_added);
void cumr_shard_drop_ranges(cumr_shard *shard);

/* Keeps the old table if there is no memory for a new one. */
void cumr_shard_resize(cumr_shard *shard, size_t buckets);

static inline void cumr_shard_link(cumr_shard *shard, cumr_block *block) {
    CUMR_ASSERT(shard->lock.taken && !cumr_shard_has(shard, block->ptr, block));
    if (CUMR_UNLIKELY(2 * ++shard->count > shard->mask))
        cumr_shard_resize(shard, 2 * (shard->mask + 1));
    cumr_block **bucket = cumr_shard_bucket(shard, block->ptr);
    block->next = *bucket;
    *bucket = block;
    if (CUMR_UNLIKELY(shard->ranges)) cumr_shard_change_ranges(shard, block, true);
}

static inline void cumr_ledger_add(cumr_ledger *ledger, cumr_block *block) {
    cumr_shard *shard = cumr_ledger_lock(ledger, block->ptr);
    cumr_shard_link(shard, block);
    cumr_shard_unlock(shard);
}

static inline void cumr_shard_unlink(cumr_shard *shard, cumr_block *block) {
    CUMR_ASSERT(shard->lock.taken && cumr_shard_has(shard, block->ptr, block));
    cumr_block **link = cumr_shard_bucket(shard, block->ptr);
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    if (CUMR_UNLIKELY(shard->ranges)) cumr_shard_change_ranges(shard, block, false);
    /* A table of a few kilobytes is not worth shrinking. */
    if (CUMR_UNLIKELY(--shard->count < shard->mask / 16 && shard->mask > 512))
        cumr_shard_resize(shard, (shard->mask + 1) / 4);
}

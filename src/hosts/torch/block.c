/* The table of blocks. A shard has whole chunks of 2 MiB, so streams, whose small blocks come from
 * chunks of their own, share no lock. */
#include "hosts/torch/block.h"

#include "core/base/lock.h"

#include <stdlib.h>

enum { SHARDS = 1024, CHUNK_BITS = 21, FIRST_BITS = 3 };

struct torch_shard {
    alignas(CUMR_APART) cumr_lock lock;
    unsigned doublings;
    size_t count;
    torch_block **grown; /* NULL while the first buckets serve */
    torch_block *first[1 << FIRST_BITS];
};

static torch_shard shards[SHARDS];

static size_t bucket_count(const torch_shard *shard) {
    return (size_t)1 << (FIRST_BITS + shard->doublings);
}

static torch_block **buckets_of(torch_shard *shard) {
    return shard->grown ? shard->grown : shard->first;
}

static torch_block **bucket_of(torch_shard *shard, uintptr_t address) {
    uint64_t hash = address / TORCH_UNIT * 0x9E3779B97F4A7C15ULL;
    return &buckets_of(shard)[hash >> (64 - FIRST_BITS - shard->doublings)];
}

static torch_shard *lock_shard(uintptr_t address) {
    torch_shard *shard = &shards[(address >> CHUNK_BITS) % SHARDS];
    cumr_lock_acquire(&shard->lock);
    return shard;
}

static void link_block(torch_shard *shard, torch_block *block) {
    torch_block **bucket = bucket_of(shard, block->extent.address);
    block->next = *bucket;
    *bucket = block;
}

/* Without host memory the chains only get longer. */
CUMR_SLOW_PATH static void grow(torch_shard *shard) {
    size_t count = bucket_count(shard);
    torch_block **old = buckets_of(shard), **grown = calloc(2 * count, sizeof(torch_block *));
    if (!grown) return;
    shard->grown = grown;
    shard->doublings++;
    for (size_t i = 0; i < count; i++)
        for (torch_block *block = old[i], *next; block; block = next) {
            next = block->next;
            link_block(shard, block);
        }
    if (old != shard->first) free(old);
}

void torch_table_add(torch_block *block) {
    torch_shard *shard = lock_shard(block->extent.address);
    if (CUMR_UNLIKELY(++shard->count > bucket_count(shard))) grow(shard);
    link_block(shard, block);
    torch_table_unlock(shard);
}

torch_block *torch_table_find(uintptr_t address, torch_shard **shard) {
    *shard = lock_shard(address);
    torch_block *block = *bucket_of(*shard, address);
    while (block && block->extent.address != address) block = block->next;
    if (!block) torch_table_unlock(*shard);
    return block;
}

void torch_table_remove(torch_shard *shard, const torch_block *block) {
    torch_block **link = bucket_of(shard, block->extent.address);
    while (*link != block) link = &(*link)->next;
    *link = block->next;
    shard->count--;
}

void torch_table_unlock(torch_shard *shard) {
    cumr_lock_release(&shard->lock);
}

void torch_table_visit(void (*visit)(void *user, const torch_block *block), void *user) {
    for (torch_shard *shard = shards; shard < shards + SHARDS; shard++) {
        cumr_lock_acquire(&shard->lock);
        for (size_t i = 0; shard->count && i < bucket_count(shard); i++)
            for (const torch_block *block = buckets_of(shard)[i]; block; block = block->next)
                visit(user, block);
        torch_table_unlock(shard);
    }
}

#include "core/records/ledger.h"

#include <stdlib.h>

static void reset(cumr_shard *shard) {
    shard->count = 0;
    shard->mask = CUMR_SMALLEST_TABLE - 1;
    shard->buckets = shard->small_table;
}

void cumr_ledger_init(cumr_ledger *ledger) {
    *ledger = (cumr_ledger){0};
    for (int i = 0; i < CUMR_LEDGER_SHARDS; i++) {
        ledger->shards[i].lock.rank = CUMR_LOCK_SHARD;
        reset(&ledger->shards[i]);
    }
}

/* Moves the shard's blocks to the front of a list, and frees its table. */
static cumr_block *empty_table(cumr_shard *shard, cumr_block *list) {
    for (size_t i = 0; i <= shard->mask; i++)
        while (shard->buckets[i]) {
            cumr_block *block = shard->buckets[i];
            shard->buckets[i] = block->next;
            block->next = list;
            list = block;
        }
    if (shard->buckets != shard->small_table) free(shard->buckets);
    return list;
}

cumr_block *cumr_ledger_take_all(cumr_ledger *ledger) {
    cumr_block *list = NULL;
    for (int i = 0; i < CUMR_LEDGER_SHARDS; i++) {
        cumr_shard *shard = &ledger->shards[i];
        cumr_lock_acquire(&shard->lock);
        list = empty_table(shard, list);
        cumr_shard_drop_ranges(shard);
        reset(shard);
        cumr_shard_unlock(shard);
    }
    return list;
}

void cumr_ledger_visit(cumr_ledger *ledger, void (*visit)(cumr_block *block, void *user),
                       void *user) {
    for (cumr_shard *shard = ledger->shards; shard < ledger->shards + CUMR_LEDGER_SHARDS; shard++) {
        cumr_lock_acquire(&shard->lock);
        for (size_t i = 0; i <= shard->mask; i++)
            for (cumr_block *block = shard->buckets[i]; block; block = block->next)
                visit(block, user);
        cumr_shard_unlock(shard);
    }
}

CUMR_SLOW_PATH void cumr_shard_resize(cumr_shard *shard, size_t buckets) {
    cumr_block **table = calloc(buckets, sizeof(cumr_block *));
    if (!table) return;
    cumr_block *list = empty_table(shard, NULL);
    shard->buckets = table;
    shard->mask = buckets - 1;
    while (list) {
        cumr_block *block = list;
        cumr_block **bucket = cumr_shard_bucket(shard, block->ptr);
        list = block->next;
        block->next = *bucket;
        *bucket = block;
    }
}

/* Among those, the one of that very size, and then the one whose override is running. */
CUMR_NOT_INLINE cumr_block *cumr_shard_find_alias(const cumr_shard *shard, uintptr_t ptr,
                                                  size_t size) {
    cumr_block *best = NULL;
    int best_rank = -1;
    for (cumr_block *block = *cumr_shard_bucket(shard, ptr); block; block = block->next) {
        if (block->ptr != ptr || block->kind == CUMR_BLOCK_ROUTED) continue;
        int rank = cumr_block_state_of(block) == CUMR_BLOCK_KEPT;
        if (rank && size <= block->capacity)
            rank += 1 + 2 * (size == block->size) + (block->release != NULL);
        if (rank > best_rank) best = block, best_rank = rank;
    }
    return best;
}

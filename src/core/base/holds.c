#include "core/base/holds.h"

/* Keeps the shared counter away from zero while part of the count is in the shards. */
#define BIAS (1L << 60)

void cumr_holds_init(cumr_holds *holds, void (*drained)(cumr_holds *holds)) {
    atomic_init(&holds->shared, 0);
    holds->drained = drained;
    for (int i = 0; i < CUMR_HOLD_SHARDS; i++)
        atomic_init(&holds->shards[i].word, CUMR_SHARD_CLOSED);
}

bool cumr_holds_open(cumr_holds *holds) {
    long before = atomic_fetch_add(&holds->shared, BIAS);
    for (int i = 0; i < CUMR_HOLD_SHARDS; i++) holds->shards[i].word = 0;
    return before == 0;
}

bool cumr_holds_close(cumr_holds *holds) {
    long change = -BIAS;
    for (int i = 0; i < CUMR_HOLD_SHARDS; i++)
        change += atomic_exchange(&holds->shards[i].word, CUMR_SHARD_CLOSED) / CUMR_ONE_HOLD;
    return atomic_fetch_add(&holds->shared, change) + change == 0;
}

bool cumr_holds_enter_closed(cumr_holds *holds) {
    long count = holds->shared;
    while (count && !atomic_compare_exchange_weak(&holds->shared, &count, count + 1)) {
    }
    return count != 0;
}

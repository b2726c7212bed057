/* Exact sums of bytes that threads do not contend for.
 *
 * An account has a ceiling: a quota's limit, or the peak so far. Each thread has a cell in it with
 * credit, which is already charged to the account and to all above it, so a call only moves credit
 * in its own cell. When a request does not fit under a ceiling even with other cells' credit, all
 * credit is called in, and the cells stay closed meanwhile. What is charged then is the use at one
 * moment, and that decides. */
#pragma once

#include "core/base/holds.h"
#include "core/base/tag.h"

enum { CUMR_METER_PAGE = 256, CUMR_CELL_OPEN = 1, CUMR_ONE_BYTE = 2 };

#define CUMR_NO_CEILING CUMR_MAX_SIZE

typedef struct cumr_cell {
    alignas(CUMR_APART) atomic_size_t word; /* the credit, and whether it is open */
    _Atomic uint64_t total_bytes, total_count, released_count;
    struct cumr_account *account;
    struct cumr_cell *next_open;
    bool is_shared;
    bool is_listed; /* among the open cells; only for band.h */
} cumr_cell;

typedef struct cumr_account {
    cumr_cell shared; /* for threads with no shard, or no memory for a cell */
    _Atomic(cumr_cell *) cells[CUMR_HOLD_SHARDS];
    alignas(CUMR_APART) atomic_size_t arriving; /* the requests that wait for the meter's lock */
    size_t charged;                             /* this and the rest are under that lock */
    size_t own;                                 /* of that, what no account beneath it has */
    size_t asleep;
    atomic_size_t own_asleep;
    size_t relief; /* the sleeping bytes that its ceiling leaves out */
    size_t ceiling;
    size_t floor; /* these two are only for band.h; a floor of 0 is none */
    int64_t least;
    cumr_tag_id key;
    size_t number; /* it comes after its parent */
    struct cumr_account *parent, *previous;
} cumr_account;

/* Zeroed, it is empty. The keys are tags, unless it is flat: then no account has a parent. */
typedef struct {
    _Atomic(_Atomic(cumr_account *) *) pages[CUMR_METER_PAGE];
    alignas(CUMR_APART) cumr_lock lock;
    bool is_flat, follows_peak;
    atomic_bool has_asleep;
    cumr_cell *open_cells;
    cumr_account *last;
    size_t count;
} cumr_meter;

void cumr_meter_free(cumr_meter *meter);

static inline cumr_account *cumr_meter_find(cumr_meter *meter, cumr_tag_id key) {
    _Atomic(cumr_account *) *page =
        atomic_load_explicit(&meter->pages[key / CUMR_METER_PAGE], memory_order_acquire);
    return page ? atomic_load_explicit(&page[key % CUMR_METER_PAGE], memory_order_acquire) : NULL;
}

/* Finds or adds an account. NULL, with the error set, without host memory. */
cumr_account *cumr_meter_add(cumr_meter *meter, cumr_tag_id key);

static inline cumr_account *cumr_meter_account(cumr_meter *meter, cumr_tag_id key) {
    cumr_account *account = cumr_meter_find(meter, key);
    return CUMR_UNLIKELY(!account) ? cumr_meter_add(meter, key) : account;
}

cumr_cell *cumr_account_add_cell(cumr_account *account);

/* This thread's, where shard is cumr_holds_shard(). */
static inline cumr_cell *cumr_account_cell(cumr_account *account, unsigned shard) {
    cumr_cell *cell = atomic_load_explicit(&account->cells[shard], memory_order_acquire);
    return CUMR_UNLIKELY(!cell) ? cumr_account_add_cell(account) : cell;
}

/* The same for an account that is known to exist. */
static inline cumr_cell *cumr_meter_cell(cumr_meter *meter, cumr_tag_id key, unsigned shard) {
    _Atomic(cumr_account *) *page =
        atomic_load_explicit(&meter->pages[key / CUMR_METER_PAGE], memory_order_acquire);
    return cumr_account_cell(
        atomic_load_explicit(&page[key % CUMR_METER_PAGE], memory_order_acquire), shard);
}

/* Why a request was refused. */
typedef struct {
    cumr_tag_id key;
    size_t used, ceiling, wanted;
} cumr_excess;

/* A meter that follows the peak never refuses, and needs no excess. */
bool cumr_meter_take_slowly(cumr_meter *meter, cumr_cell *cell, size_t size, cumr_excess *excess);
void cumr_meter_give_slowly(cumr_meter *meter, cumr_cell *cell, size_t size);

/* False if the cell has too little credit; then only cumr_meter_take_slowly can tell. */
static inline bool cumr_cell_take(cumr_cell *cell, size_t size) {
    size_t word = atomic_load_explicit(&cell->word, memory_order_relaxed);
    while (word / CUMR_ONE_BYTE >= size)
        if (atomic_compare_exchange_weak(&cell->word, &word, word - size * CUMR_ONE_BYTE))
            return true;
    return false;
}

static inline void cumr_meter_give(cumr_meter *meter, cumr_cell *cell, size_t size) {
    size_t word = atomic_load_explicit(&cell->word, memory_order_relaxed);
    while (word & CUMR_CELL_OPEN)
        if (atomic_compare_exchange_weak(&cell->word, &word, word + size * CUMR_ONE_BYTE)) return;
    cumr_meter_give_slowly(meter, cell, size);
}

/* Between the two, what an account is charged is its use, and its ceiling may be changed. */
void cumr_meter_freeze(cumr_meter *meter);

static inline void cumr_meter_thaw(cumr_meter *meter) {
    cumr_lock_release(&meter->lock);
}

/* Under the lock: the account, this one or above it, that has the least room; and that room. */
const cumr_account *cumr_account_tightest(const cumr_account *account);

void cumr_account_refund(cumr_account *account, size_t bytes); /* likewise */

/* What counts against its ceiling. */
static inline size_t cumr_account_awake(const cumr_account *account) {
    return cumr_less(account->charged, account->relief);
}

static inline size_t cumr_account_room(const cumr_account *account) {
    return cumr_less(account->ceiling, cumr_account_awake(account));
}

/* meter_sleep.c, for a meter whose keys are tags. The first two move up to that many of the bytes
 * that a tag and those beneath it are charged. With an excess, the second moves none unless they
 * fit. The third takes the place of cumr_meter_give while the meter has_asleep. */
void cumr_meter_sleep(cumr_meter *meter, cumr_tag_id tag, size_t bytes, size_t stays_awake);
bool cumr_meter_wake(cumr_meter *meter, cumr_tag_id tag, size_t bytes, cumr_excess *excess);
void cumr_meter_give_any(cumr_meter *meter, cumr_cell *cell, size_t size, bool is_asleep);

static inline bool cumr_meter_has_asleep(const cumr_meter *meter) {
    return CUMR_UNLIKELY(atomic_load_explicit(&meter->has_asleep, memory_order_relaxed));
}

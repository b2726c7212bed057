/* Statistics with exact peaks, and no line of memory that all threads write.
 *
 * Each thread counts in a cell of its own. The distance from the current figure up to the peak is
 * shared out among the cells as credit: an allocation spends it, and a free earns it. A cell that
 * runs out takes some from the others. If they have none, the peak has risen. */
#include "hosts/torch/statistics.h"

#include "hosts/torch/pools.h"

#include <string.h>

enum { KINDS = CUMR_TORCH_REQUESTED_BYTES + 1 };

typedef struct cell {
    alignas(CUMR_APART) cumr_lock lock;
    struct cell *next;
    int64_t credit[CUMR_SIZE_CLASSES][KINDS];
    int64_t added[CUMR_SIZE_CLASSES][KINDS],
        removed[CUMR_SIZE_CLASSES][KINDS]; /* of no ALL_SIZES */
} cell;

/* The first cell heads the list, and its lock guards that and the baseline. It also serves the
 * threads that have no cell of their own. */
typedef struct {
    cell first;
    _Atomic(cell *) of_slot[CUMR_THREAD_SLOTS];
    cumr_torch_gauge baseline[KINDS][CUMR_SIZE_CLASSES]; /* as it was when the totals were reset */
    _Atomic int64_t counters[CUMR_TORCH_COUNTERS];
} account;

static account accounts[CUMR_MAX_DEVICES];

CUMR_SLOW_PATH static cell *add_cell(account *self, unsigned slot) {
    cell *made = slot == CUMR_SHARED_SLOT ? NULL : aligned_alloc(alignof(cell), sizeof *made);
    if (!made) {
        self->of_slot[slot] = &self->first;
        return &self->first;
    }
    cumr_lock_acquire(&self->first.lock);
    *made = (cell){.next = self->first.next};
    self->first.next = made;
    cumr_lock_release(&self->first.lock);
    self->of_slot[slot] = made;
    return made;
}

static cell *lock_own_cell(account *self) {
    unsigned slot = cumr_this_thread()->slot;
    cell *own = atomic_load_explicit(&self->of_slot[slot], memory_order_acquire);
    if (CUMR_UNLIKELY(!own)) own = add_cell(self, slot);
    cumr_lock_acquire(&own->lock);
    return own;
}

/* Half of the richest cell's credit, so that threads soon have what each of them needs; and in
 * whole debts, since a part of one would be of no use here and be missed elsewhere. */
static void settle(account *self, cell *debtor, int size_class, int kind) {
    int64_t *own = &debtor->credit[size_class][kind];
    while (*own < 0) {
        int64_t *richest = own;
        for (cell *at = &self->first; at; at = at->next)
            if (at->credit[size_class][kind] > *richest) richest = &at->credit[size_class][kind];
        if (*richest <= 0) {
            *own = 0;
            return;
        }
        int64_t debt = -*own, half = *richest / 2;
        int64_t amount = half > debt ? half - half % debt : debt;
        if (amount > *richest) amount = *richest;
        *richest -= amount;
        *own += amount;
    }
}

/* It leaves no cell in debt. */
CUMR_NOT_INLINE static void lock_all(account *self) {
    for (cell *at = &self->first; at; at = at->next) cumr_lock_acquire_next(&at->lock);
    for (cell *at = &self->first; at; at = at->next)
        for (int size_class = 0; size_class < CUMR_SIZE_CLASSES; size_class++)
            for (int kind = 0; kind < KINDS; kind++) settle(self, at, size_class, kind);
}

CUMR_NOT_INLINE static void unlock_all(account *self) {
    for (cell *at = self->first.next; at; at = at->next) cumr_lock_release(&at->lock);
    cumr_lock_release(&self->first.lock);
}

void torch_stats_add(const cumr_torch_extent *block) {
    int64_t size = (int64_t)block->size, signs = 0;
    const int64_t amounts[KINDS] = {1, size, 1, size, (int64_t)block->requested};
    cumr_size_class size_class = torch_size_class(block->requested);
    account *self = &accounts[block->device];
    cell *own = lock_own_cell(self);
#pragma GCC unroll 8
    for (int kind = 0; kind < KINDS; kind++) {
        own->added[size_class][kind] += amounts[kind];
        signs |= own->credit[size_class][kind] -= amounts[kind];
        signs |= own->credit[CUMR_ALL_SIZES][kind] -= amounts[kind];
    }
    cumr_lock_release(&own->lock);
    if (signs >= 0) return;
    lock_all(self);
    unlock_all(self);
}

void torch_stats_remove(const cumr_torch_extent *block, unsigned states) {
    int64_t size = (int64_t)block->size;
    int64_t allocated = !!(states & TORCH_WAS_ALLOCATED), active = !!(states & TORCH_WAS_ACTIVE);
    const int64_t amounts[KINDS] = {allocated, allocated * size, active, active * size,
                                    active * (int64_t)block->requested};
    cumr_size_class size_class = torch_size_class(block->requested);
    cell *own = lock_own_cell(&accounts[block->device]);
#pragma GCC unroll 8
    for (int kind = 0; kind < KINDS; kind++) {
        own->removed[size_class][kind] += amounts[kind];
        own->credit[size_class][kind] += amounts[kind];
        own->credit[CUMR_ALL_SIZES][kind] += amounts[kind];
    }
    cumr_lock_release(&own->lock);
}

/* With all cells locked. Its totals are those since the start. */
static cumr_torch_gauge sum(const account *self, int kind, int size_class) {
    cumr_torch_gauge gauge = {0};
    for (const cell *at = &self->first; at; at = at->next) {
        gauge.peak += at->credit[size_class][kind];
        for (int part = CUMR_SMALL; part <= CUMR_LARGE; part++) {
            if (size_class != CUMR_ALL_SIZES && size_class != part) continue;
            gauge.added += at->added[part][kind];
            gauge.removed += at->removed[part][kind];
        }
    }
    gauge.current = gauge.added - gauge.removed;
    gauge.peak += gauge.current;
    return gauge;
}

static cumr_torch_gauge from_footprint(cumr_gauge gauge) {
    return (cumr_torch_gauge){gauge.current, gauge.peak, gauge.added, gauge.removed};
}

/* Programs take reserved less allocated for what is cached. Managed memory, which a policy may
 * give, is in no footprint and must not make that negative. */
static void cover(cumr_torch_gauge *reserved, const cumr_torch_gauge *active) {
    if (reserved->current < active->current) reserved->current = active->current;
    if (reserved->peak < active->peak) reserved->peak = active->peak;
}

cumr_status cumr_torch_get_stats(int device, cumr_torch_stats *stats) {
    CUMR_TRY(torch_check_device(device));
    account *self = &accounts[device];
    lock_all(self);
    for (int kind = 0; kind < KINDS; kind++)
        for (int size_class = 0; size_class < CUMR_SIZE_CLASSES; size_class++) {
            cumr_torch_gauge *gauge = &stats->gauges[kind][size_class];
            *gauge = sum(self, kind, size_class);
            gauge->added -= self->baseline[kind][size_class].added;
            gauge->removed -= self->baseline[kind][size_class].removed;
        }
    unlock_all(self);
    cumr_footprint footprint;
    cumr_footprint_read(device, &footprint);
    for (int size_class = 0; size_class < CUMR_SIZE_CLASSES; size_class++) {
        stats->gauges[CUMR_TORCH_SEGMENTS][size_class] =
            from_footprint(footprint.count[size_class]);
        stats->gauges[CUMR_TORCH_RESERVED_BYTES][size_class] =
            from_footprint(footprint.bytes[size_class]);
    }
    cover(&stats->gauges[CUMR_TORCH_RESERVED_BYTES][CUMR_ALL_SIZES],
          &stats->gauges[CUMR_TORCH_ACTIVE_BYTES][CUMR_ALL_SIZES]);
    for (int i = 0; i < CUMR_TORCH_COUNTERS; i++) stats->counters[i] = self->counters[i];
    return CUMR_OK;
}

cumr_status cumr_torch_reset_peaks(int device) {
    CUMR_TRY(torch_check_device(device));
    account *self = &accounts[device];
    lock_all(self);
    for (cell *at = &self->first; at; at = at->next) memset(at->credit, 0, sizeof at->credit);
    unlock_all(self);
    cumr_footprint_reset_peaks(device);
    torch_pools_reset(device, true);
    return CUMR_OK;
}

cumr_status cumr_torch_reset_totals(int device) {
    CUMR_TRY(torch_check_device(device));
    account *self = &accounts[device];
    lock_all(self);
    for (int kind = 0; kind < KINDS; kind++)
        for (int size_class = 0; size_class < CUMR_SIZE_CLASSES; size_class++)
            self->baseline[kind][size_class] = sum(self, kind, size_class);
    unlock_all(self);
    for (int i = 0; i < CUMR_TORCH_COUNTERS; i++) self->counters[i] = 0;
    cumr_footprint_reset_totals(device);
    torch_pools_reset(device, false);
    return CUMR_OK;
}

void cumr_torch_count(int device, cumr_torch_counter counter) {
    if (cumr_check_device_number(device) == CUMR_OK) accounts[device].counters[counter]++;
}

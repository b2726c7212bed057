/* The live allocations of the process, of every kind. */
#include "hosts/run/engine/engine.h"

#include "core/base/lock.h"
#include "hosts/run/engine/ranges.h"

static cumr_lock lock;
static run_table blocks;
static run_totals totals[CUMR_MAX_DEVICES];
static uint64_t last_serial;

/* Most programs never ask what block an address lies in, so the tree is made at the first such
 * question. It is dropped if it cannot be kept whole. */
static void *served;
static bool has_tree;

CUMR_SLOW_PATH static void add_to_tree(const run_block *block) {
    if (run_ranges_add(&served, (run_range){block->key, block->size, NULL})) return;
    tdestroy(served, free);
    served = NULL;
    has_tree = false;
}

static void count(const run_block *block, int sign) {
    if (block->kind == RUN_GRAPHS) return; /* the driver keeps that, and not the program */
    totals[block->device].live_blocks += (uint64_t)sign;
    totals[block->device].live_bytes += (uint64_t)sign * block->size;
}

static run_block remove_locked(run_block *entry) {
    run_block block = *entry;
    run_table_remove(&blocks, entry);
    count(&block, -1);
    if (CUMR_UNLIKELY(has_tree) && block.kind == RUN_SERVED)
        run_ranges_remove(&served, run_ranges_find(&served, block.key, 1));
    return block;
}

static void trace(cumr_trace_action action, const run_block *block, CUstream stream) {
    if (CUMR_UNLIKELY(run_job.trace))
        run_trace(block->device, action, block->key, block->size, stream);
}

/* An address that is there already was freed unseen, as by a context's end that is not yet noted.
 */
bool run_ledger_add(run_block block, CUstream stream) {
    run_block stale = {0};
    cumr_lock_acquire(&lock);
    run_block *entry = run_table_add(&blocks, block.key);
    if (CUMR_UNLIKELY(entry && entry->kind)) {
        stale = remove_locked(entry);
        entry = run_table_add(&blocks, block.key);
    }
    uint64_t number = ++totals[block.device].allocations;
    if (entry) {
        if (!block.serial) block.serial = ++last_serial;
        *entry = block;
        count(&block, 1);
        if (CUMR_UNLIKELY(has_tree) && block.kind == RUN_SERVED) add_to_tree(&block);
    }
    cumr_lock_release(&lock);
    if (CUMR_UNLIKELY(stale.kind)) {
        trace(CUMR_TRACE_FREE, &stale, NULL);
        run_refund(&stale);
    }
    if (CUMR_UNLIKELY(!entry)) return CUMR_NO_HOST_MEMORY() == CUMR_OK;
    trace(CUMR_TRACE_ALLOCATE, &block, stream);
    if (CUMR_UNLIKELY(!(number & (number - 1)))) run_measure_uncounted(block.device);
    return true;
}

bool run_ledger_take(uintptr_t key, unsigned kinds, CUstream stream, run_block *block) {
    cumr_lock_acquire(&lock);
    run_block *entry = run_table_find(&blocks, key);
    bool is_found = entry && entry->kind & kinds;
    if (is_found) *block = remove_locked(entry);
    cumr_lock_release(&lock);
    if (is_found) trace(CUMR_TRACE_FREE, block, stream);
    return is_found;
}

/* The table may change whenever it is unlocked, so passes are made until one finds nothing. */
void run_ledger_take_all(bool (*select)(run_block *block, void *user), void *user,
                         void (*end)(const run_block *block)) {
    cumr_lock_acquire(&lock);
    for (bool has_found = true; has_found;) {
        has_found = false;
        for (size_t i = 0; i < blocks.capacity; i++) {
            while (blocks.entries[i].key && select(&blocks.entries[i], user)) {
                run_block block = remove_locked(&blocks.entries[i]);
                cumr_lock_release(&lock);
                trace(CUMR_TRACE_FREE, &block, NULL);
                end(&block);
                has_found = true;
                cumr_lock_acquire(&lock);
            }
        }
    }
    cumr_lock_release(&lock);
}

bool run_ledger_find_served(uintptr_t address, run_block *block) {
    cumr_lock_acquire(&lock);
    const run_block *entry = run_table_find(&blocks, address);
    if (!entry && !has_tree) {
        has_tree = true;
        for (size_t i = 0; i < blocks.capacity && has_tree; i++)
            if (blocks.entries[i].kind == RUN_SERVED) add_to_tree(&blocks.entries[i]);
    }
    const run_range *range = entry ? NULL : run_ranges_find(&served, address, 1);
    if (range) entry = run_table_find(&blocks, range->start);
    bool is_found = entry && entry->kind == RUN_SERVED;
    if (is_found) *block = *entry;
    cumr_lock_release(&lock);
    return is_found;
}

void run_ledger_visit(int device, cumr_holder_visitor visit, void *user) {
    cumr_lock_acquire(&lock);
    for (const run_block *at = blocks.entries; at < blocks.entries + blocks.capacity; at++)
        if (at->key && at->device == device && at->kind != RUN_SERVED)
            visit(user, &(cumr_holder){at->kind & RUN_POINTERS ? at->key : 0, .size = at->size});
    cumr_lock_release(&lock);
}

uint64_t run_ledger_last_serial(void) {
    cumr_lock_acquire(&lock);
    uint64_t serial = last_serial;
    cumr_lock_release(&lock);
    return serial;
}

run_totals run_ledger_totals(int device) {
    cumr_lock_acquire(&lock);
    run_totals found = totals[device];
    cumr_lock_release(&lock);
    return found;
}

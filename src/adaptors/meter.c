#include "adaptors/meter.h"

/* A cell gets credit for this many more requests of the size, from this part of the room. */
enum { REQUESTS_AHEAD = 64, SHARE_OF_ROOM = 8 };
enum { CELLS_TO_SKIM = 32 };

static cumr_account *add_locked(cumr_meter *meter, cumr_tag_id key, cumr_account *parent) {
    _Atomic(cumr_account *) *page = meter->pages[key / CUMR_METER_PAGE];
    if (!page) {
        page = calloc(CUMR_METER_PAGE, sizeof *page);
        if (!page) return NULL;
        meter->pages[key / CUMR_METER_PAGE] = page;
    }
    if (page[key % CUMR_METER_PAGE]) return page[key % CUMR_METER_PAGE];
    cumr_account *account = aligned_alloc(alignof(cumr_account), sizeof *account);
    if (!account) return NULL;
    *account = (cumr_account){.shared = {.account = account, .is_shared = true},
                              .cells[CUMR_SHARED_SLOT] = &account->shared,
                              .ceiling = meter->follows_peak ? 0 : CUMR_NO_CEILING,
                              .key = key,
                              .number = meter->count++,
                              .parent = parent,
                              .previous = meter->last};
    meter->last = account;
    page[key % CUMR_METER_PAGE] = account;
    return account;
}

/* NOLINTNEXTLINE(misc-no-recursion): a tag has at most 128 parts */
CUMR_SLOW_PATH cumr_account *cumr_meter_add(cumr_meter *meter, cumr_tag_id key) {
    bool has_parent = key && !meter->is_flat;
    cumr_account *parent = has_parent ? cumr_meter_account(meter, cumr_tag_parent(key)) : NULL;
    if (has_parent && !parent) return NULL;
    cumr_lock_acquire(&meter->lock);
    cumr_account *account = add_locked(meter, key, parent);
    cumr_lock_release(&meter->lock);
    if (!account) (void)CUMR_NO_HOST_MEMORY();
    return account;
}

CUMR_SLOW_PATH cumr_cell *cumr_account_add_cell(cumr_account *account) {
    cumr_cell *cell = aligned_alloc(alignof(cumr_cell), sizeof *cell);
    if (!cell) return &account->shared;
    *cell = (cumr_cell){.account = account};
    account->cells[cumr_holds_shard()] = cell;
    return cell;
}

void cumr_meter_free(cumr_meter *meter) {
    while (meter->last) {
        cumr_account *account = meter->last;
        meter->last = account->previous;
        for (int shard = CUMR_SHARED_SLOT + 1; shard < CUMR_HOLD_SHARDS; shard++)
            free(account->cells[shard]);
        free(account);
    }
    for (int page = 0; page < CUMR_METER_PAGE; page++) free(meter->pages[page]);
}

void cumr_account_refund(cumr_account *account, size_t bytes) {
    CUMR_ASSERT(account->charged >= bytes);
    account->own -= bytes;
    for (; account; account = account->parent) account->charged -= bytes;
}

static void call_in_credit(cumr_meter *meter) {
    for (cumr_cell *cell = meter->open_cells; cell; cell = cell->next_open)
        cumr_account_refund(cell->account, atomic_exchange(&cell->word, 0) / CUMR_ONE_BYTE);
    meter->open_cells = NULL;
}

void cumr_meter_freeze(cumr_meter *meter) {
    cumr_lock_acquire(&meter->lock);
    call_in_credit(meter);
}

const cumr_account *cumr_account_tightest(const cumr_account *account) {
    const cumr_account *tightest = account;
    for (; account; account = account->parent)
        if (cumr_account_room(account) < cumr_account_room(tightest)) tightest = account;
    return tightest;
}

static void open_cell(cumr_meter *meter, cumr_cell *cell, size_t credit) {
    CUMR_ASSERT(meter->lock.taken);
    bool is_open = cell->word & CUMR_CELL_OPEN;
    cell->word += credit * CUMR_ONE_BYTE + !is_open;
    if (is_open) return;
    cell->next_open = meter->open_cells;
    meter->open_cells = cell;
}

static bool fits(const cumr_cell *cell, size_t size) {
    return size <= cumr_account_room(cumr_account_tightest(cell->account));
}

/* A few other cells' credit is often enough. They stay open, so most threads never notice. */
static bool skim_until_it_fits(cumr_meter *meter, const cumr_cell *cell, size_t size) {
    cumr_cell *other = meter->open_cells;
    for (int tried = 0; other && tried < CELLS_TO_SKIM; tried++, other = other->next_open) {
        if (other->word == CUMR_CELL_OPEN) continue;
        cumr_account_refund(other->account,
                            atomic_exchange(&other->word, CUMR_CELL_OPEN) / CUMR_ONE_BYTE);
        if (fits(cell, size)) return true;
    }
    return false;
}

/* The threads that wait for the lock have their memory already, so it belongs in the peak. Without
 * it the peak would stay below what they need together, and they would never stop waiting. */
static void make_room_for_arrivals(cumr_meter *meter, const cumr_cell *cell) {
    size_t arriving = cell->account->arriving;
    if (fits(cell, arriving) || skim_until_it_fits(meter, cell, arriving)) return;
    call_in_credit(meter);
    for (cumr_account *account = cell->account; account; account = account->parent)
        if (account->ceiling < account->charged + arriving)
            account->ceiling = account->charged + arriving;
}

CUMR_NOT_INLINE bool cumr_meter_take_slowly(cumr_meter *meter, cumr_cell *cell, size_t size,
                                            cumr_excess *excess) {
    if (meter->follows_peak) cell->account->arriving += size;
    cumr_lock_acquire(&meter->lock);
    if (meter->follows_peak) {
        make_room_for_arrivals(meter, cell);
        cell->account->arriving -= size;
    } else if (!fits(cell, size) && !skim_until_it_fits(meter, cell, size)) {
        call_in_credit(meter);
    }
    const cumr_account *tightest = cumr_account_tightest(cell->account);
    size_t room = cumr_account_room(tightest);
    bool is_admitted = size <= room;
    if (is_admitted) {
        size_t credit = size < room ? (room - size) / SHARE_OF_ROOM : 0;
        if (credit / REQUESTS_AHEAD > size) credit = size * REQUESTS_AHEAD;
        if (size)
            credit -= credit % size; /* the rest would be of no use here, and missed elsewhere */
        for (cumr_account *account = cell->account; account; account = account->parent)
            account->charged += size + credit;
        cell->account->own += size + credit;
        open_cell(meter, cell, credit);
    } else {
        *excess =
            (cumr_excess){tightest->key, cumr_account_awake(tightest), tightest->ceiling, size};
    }
    cumr_lock_release(&meter->lock);
    return is_admitted;
}

/* Above a limit that was lowered the cell stays closed, or what is freed could be taken again. */
CUMR_NOT_INLINE void cumr_meter_give_slowly(cumr_meter *meter, cumr_cell *cell, size_t size) {
    cumr_lock_acquire(&meter->lock);
    cumr_account_refund(cell->account, size);
    if (cumr_account_room(cumr_account_tightest(cell->account))) open_cell(meter, cell, 0);
    cumr_lock_release(&meter->lock);
}

/* Sums of bytes, by tag, that notice exactly when they leave a band, and that threads do not
 * contend for while they stay inside it.
 *
 * It uses a meter's accounts and cells in a way of its own. A thread's cell has room to go up and
 * room to go down. An account's charged is the most that its sum can be while every cell stays
 * within its room, and its least is the least. Where those two reach past the account's band, from
 * its floor to just below its ceiling, all room is called in, and both are then the sum itself. */
#pragma once

#include "adaptors/meter.h"

enum { CUMR_ROOM_BITS = 32 }; /* a cell's word has the room up, and beneath that the room down */

#define CUMR_ROOM_MASK (((size_t)1 << CUMR_ROOM_BITS) - 1)

/* False if the cell has too little room; then the change takes the three steps below. */
static inline bool cumr_band_move(cumr_cell *cell, size_t size, bool is_up) {
    size_t word = atomic_load_explicit(&cell->word, memory_order_relaxed);
    size_t down = (size << CUMR_ROOM_BITS) - size;
    while ((is_up ? word >> CUMR_ROOM_BITS : word & CUMR_ROOM_MASK) >= size)
        if (atomic_compare_exchange_weak(&cell->word, &word, is_up ? word - down : word + down))
            return true;
    return false;
}

/* These are under the meter's lock. The first makes the change, and is true if a sum may have left
 * its band. The second then makes every sum exact, so that the caller can move the bands. The last
 * gives the cell new room. */
bool cumr_band_change(cumr_cell *cell, size_t size, bool is_up);
void cumr_band_call_in(cumr_meter *meter);
void cumr_band_grant(cumr_meter *meter, cumr_cell *cell);

static inline bool cumr_band_is_left(const cumr_account *account) {
    return account->charged >= account->ceiling ||
           (account->floor && account->least < (int64_t)account->floor);
}

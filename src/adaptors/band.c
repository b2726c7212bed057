#include "adaptors/band.h"

enum { SHARE_OF_ROOM = 8 };

static void call_in_cell(cumr_cell *cell) {
    size_t word = atomic_exchange(&cell->word, 0);
    for (cumr_account *account = cell->account; account; account = account->parent) {
        account->charged -= word >> CUMR_ROOM_BITS;
        account->least += (int64_t)(word & CUMR_ROOM_MASK);
    }
}

bool cumr_band_change(cumr_cell *cell, size_t size, bool is_up) {
    bool may_have_left = false;
    call_in_cell(cell);
    for (cumr_account *account = cell->account; account; account = account->parent) {
        account->charged += is_up ? size : -size;
        account->least += is_up ? (int64_t)size : -(int64_t)size;
        may_have_left |= cumr_band_is_left(account);
    }
    return may_have_left;
}

void cumr_band_call_in(cumr_meter *meter) {
    for (cumr_cell *cell = meter->open_cells; cell; cell = cell->next_open) {
        call_in_cell(cell);
        cell->is_listed = false;
    }
    meter->open_cells = NULL;
}

void cumr_band_grant(cumr_meter *meter, cumr_cell *cell) {
    size_t up = CUMR_ROOM_MASK / 2, down = CUMR_ROOM_MASK / 2;
    for (const cumr_account *account = cell->account; account; account = account->parent) {
        CUMR_ASSERT(!cumr_band_is_left(account));
        up = cumr_min(up, (account->ceiling - 1 - account->charged) / SHARE_OF_ROOM);
        if (account->floor)
            down = cumr_min(down, ((size_t)account->least - account->floor) / SHARE_OF_ROOM);
    }
    for (cumr_account *account = cell->account; account; account = account->parent) {
        account->charged += up;
        account->least -= (int64_t)down;
    }
    cell->word = up << CUMR_ROOM_BITS | down;
    if (cell->is_listed) return;
    cell->is_listed = true;
    cell->next_open = meter->open_cells;
    meter->open_cells = cell;
}

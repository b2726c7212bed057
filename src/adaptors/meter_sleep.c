/* The part of a meter's bytes that is asleep. It stays charged, and a limit is raised by as much.
 */
#include "adaptors/meter.h"

static void add_asleep(cumr_meter *meter, cumr_account *account, size_t change) {
    account->own_asleep += change;
    for (; account; account = account->parent) {
        account->asleep += change;
        if (!meter->follows_peak) account->relief += change;
        if (!account->parent) meter->has_asleep = account->asleep;
    }
}

/* The tag's own account comes first. */
static void move(cumr_meter *meter, cumr_account *top, size_t left, bool is_waking) {
    for (cumr_account *at = top, *next = meter->last; left; at = next, next = at->previous) {
        if (cumr_tag_is_within(at->key, top->key)) {
            size_t part = is_waking ? at->own_asleep : cumr_less(at->own, at->own_asleep);
            part = cumr_min(part, left);
            add_asleep(meter, at, is_waking ? -part : part);
            left -= part;
        }
        if (next == top) break;
    }
}

void cumr_meter_sleep(cumr_meter *meter, cumr_tag_id tag, size_t bytes) {
    cumr_account *top = cumr_meter_find(meter, tag);
    if (!top) return;
    cumr_meter_freeze(meter);
    move(meter, top, bytes, false);
    cumr_meter_thaw(meter);
}

/* The limits beneath the tag are checked as if all of their sleeping bytes woke. */
static bool fits(const cumr_meter *meter, const cumr_account *top, size_t bytes,
                 cumr_excess *excess) {
    bytes = cumr_min(bytes, top->asleep);
    for (const cumr_account *at = meter->last; at; at = at->previous) {
        bool is_above = cumr_tag_is_within(top->key, at->key);
        size_t wanted = is_above ? bytes : cumr_min(bytes, at->asleep);
        if (wanted <= cumr_account_room(at) || !(is_above || cumr_tag_is_within(at->key, top->key)))
            continue;
        *excess = (cumr_excess){at->key, cumr_account_awake(at), at->ceiling, wanted};
        return false;
    }
    return true;
}

bool cumr_meter_wake(cumr_meter *meter, cumr_tag_id tag, size_t bytes, cumr_excess *excess) {
    cumr_account *top = cumr_meter_find(meter, tag);
    if (!top) return true;
    cumr_meter_freeze(meter);
    bool is_admitted = !excess || fits(meter, top, bytes, excess);
    if (is_admitted) move(meter, top, bytes, true);
    cumr_meter_thaw(meter);
    return is_admitted;
}

/* No more can be asleep than is charged, whatever the release knew. */
CUMR_NOT_INLINE void cumr_meter_give_any(cumr_meter *meter, cumr_cell *cell, size_t size,
                                         bool is_asleep) {
    cumr_account *account = cell->account;
    if (!account->own_asleep) {
        cumr_meter_give(meter, cell, size);
        return;
    }
    cumr_meter_freeze(meter);
    size_t asleep = cumr_less(account->own_asleep, is_asleep ? size : 0);
    add_asleep(meter, account, cumr_min(asleep, account->own - size) - account->own_asleep);
    cumr_account_refund(account, size);
    cumr_meter_thaw(meter);
}

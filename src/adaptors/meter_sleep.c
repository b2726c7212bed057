/* The part of a meter's bytes that is asleep. It stays charged, and a limit is raised by as much.
 */
#include "adaptors/meter.h"

#include "core/sleep/rules.h"

static void add_asleep(cumr_meter *meter, cumr_account *account, size_t change) {
    account->own_asleep += change;
    for (; account; account = account->parent) {
        account->asleep += change;
        if (!meter->follows_peak) account->relief += change;
        if (!account->parent) meter->has_asleep = account->asleep;
    }
}

/* A cohort beneath the tag has other pages, and news of its own. */
static bool goes_with(const cumr_account *account, const cumr_account *top) {
    cumr_tag_id cohort = cumr_sleep_cohort_of(top->key);
    return cumr_tag_is_within(account->key, top->key) &&
           (!cohort || cumr_sleep_cohort_of(account->key) == cohort);
}

static size_t movable(const cumr_account *account, bool is_waking) {
    return is_waking ? account->own_asleep : cumr_less(account->own, account->own_asleep);
}

/* What can move of the top's bytes, within the account of a limit. */
static size_t movable_within(const cumr_meter *meter, const cumr_account *top,
                             const cumr_account *limited, bool is_waking) {
    size_t bytes = 0;
    for (const cumr_account *at = meter->last; at; at = at->previous)
        if (goes_with(at, top) && cumr_tag_is_within(at->key, limited->key))
            bytes += movable(at, is_waking);
    return bytes;
}

/* The tag's own account comes first. */
static void move(cumr_meter *meter, cumr_account *top, size_t left, bool is_waking) {
    for (cumr_account *at = top, *next = meter->last; left; at = next, next = at->previous) {
        size_t part = goes_with(at, top) ? cumr_min(movable(at, is_waking), left) : 0;
        if (part) add_asleep(meter, at, is_waking ? -part : part);
        left -= part;
        if (next == top) break;
    }
}

/* What stays awake may all be this meter's, so that much is never credited. */
void cumr_meter_sleep(cumr_meter *meter, cumr_tag_id tag, size_t bytes, size_t stays_awake) {
    cumr_account *top = cumr_meter_find(meter, tag);
    if (!top) return;
    cumr_meter_freeze(meter);
    if (stays_awake)
        bytes = cumr_min(bytes, cumr_less(movable_within(meter, top, top, false), stays_awake));
    move(meter, top, bytes, false);
    cumr_meter_thaw(meter);
}

static bool fits(const cumr_meter *meter, const cumr_account *top, size_t bytes,
                 cumr_excess *excess) {
    for (const cumr_account *at = meter->last; at; at = at->previous) {
        if (cumr_min(bytes, at->asleep) <= cumr_account_room(at)) continue;
        size_t wanted = cumr_min(bytes, movable_within(meter, top, at, true));
        if (wanted <= cumr_account_room(at)) continue;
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

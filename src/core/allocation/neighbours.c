#include "core/allocation/neighbours.h"

#include "core/allocation/trim.h"
#include "core/device/charges.h"
#include "core/device/member.h"
#include "core/group/plea.h"

enum {
    MILLISECOND = 1000 * 1000,
    MOST_DOUBTS = 2,
    /* A member that was silent is likely to stay so, and a request can ask many times. */
    BRIEF_PATIENCE = 20 * MILLISECOND,
    SILENCE_IS_RECENT = 1000 * MILLISECOND,
    /* Layers above cumr try a request several times, and it is to wait only once. */
    GIVING_UP_IS_RECENT = 100 * MILLISECOND
};

static _Atomic uint64_t refusals[CUMR_MAX_DEVICES];

uint64_t cumr_refusals(int device) {
    return refusals[device];
}

static size_t held_on(int device, size_t *limit) {
    cumr_footprint footprint;
    cumr_footprint_read(device, &footprint);
    if (limit) *limit = footprint.limit;
    return (size_t)footprint.bytes[CUMR_ALL_SIZES].current;
}

size_t cumr_give_back_idle(int device) {
    const cumr_context *context = cumr_context_if_open(device);
    size_t before = held_on(device, NULL);
    cumr_idle_reclaim(device);
    if (context) cumr_trim_device(context);
    cumr_footprint_trim_pools(device);
    return cumr_less(before, held_on(device, NULL));
}

/* With no context of cumr's, the thread's own is the best there is. */
static size_t free_on(int device) {
    size_t free_bytes, total;
    cumr_status status = CUMR_IN_SCOPE(cumr_context_if_open(device),
                                       CUMR_DRIVER(memory_get_info, &free_bytes, &total));
    return status == CUMR_OK ? free_bytes : SIZE_MAX;
}

typedef struct {
    int device;
    size_t wanted;
    bool needs_all; /* less is of no use */
    bool is_hopeless;
    int doubts; /* looks in a row at which the device could not have had room */
} need;

/* A guest's share is its engine's. */
static bool exceeds_budget(const need *self, const cumr_group_view *view) {
    cumr_group_terms terms;
    cumr_member_terms(&terms);
    size_t out_of_reach = cumr_less(view->shares, terms.share) + cumr_member_held[self->device];
    return self->wanted > cumr_less(view->budget, out_of_reach);
}

static bool exceeds_device(const need *self, const cumr_group_view *view, size_t free_bytes) {
    size_t within_reach = 0;
    for (const cumr_group_member *at = view->members; at < view->members + view->count; at++)
        if (!at->is_self) within_reach += cumr_less(at->held, at->share);
    return cumr_less(self->wanted, free_bytes) > within_reach && !view->has_lost_member &&
           !view->is_recovering;
}

/* The view and the device's figure are of different moments, so one look at them proves nothing. */
static size_t look(void *user, cumr_group_view *view) {
    need *self = user;
    size_t room;
    self->is_hopeless = cumr_member_look(self->device, view, &room) != CUMR_OK;
    if (self->is_hopeless) return 0;
    size_t free_bytes = free_on(self->device);
    room = cumr_min(room, free_bytes);
    if (room >= self->wanted) return 0;
    self->doubts = exceeds_device(self, view, free_bytes) ? self->doubts + 1 : 0;
    self->is_hopeless =
        self->needs_all && (exceeds_budget(self, view) || self->doubts > MOST_DOUBTS);
    if (self->is_hopeless) return 0;
    /* A group that is over its budget has more to give than this request lacks. */
    return self->wanted - room + cumr_less(view->held, view->budget);
}

/* A full device is the group's concern too, since a budget leaves out the contexts. False if the
 * process's own limit is in the way. */
static bool note_full_device(int device, size_t size, const cumr_group_terms *terms) {
    size_t limit, held = held_on(device, &limit), free_bytes = free_on(device);
    size_t own_room = cumr_less(cumr_min(limit, terms->cap), held);
    if (free_bytes < size + CUMR_LARGEST_PIECE && free_bytes < own_room &&
        free_bytes <= cumr_member_room(device, held, 0))
        cumr_thread_note_group_refusal(device,
                                       held + cumr_max(size, free_bytes + CUMR_SMALLEST_PAGE));
    return size <= cumr_min(limit, terms->cap) && own_room >= CUMR_SMALLEST_PAGE;
}

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* The time that silent members have cost the thread lately, which counts towards its wait. */
static int64_t lost_to_silence(const cumr_group_shortage *last, int64_t now) {
    return now - last->silent_at < SILENCE_IS_RECENT ? last->silent_for : 0;
}

static bool ask(int device, size_t size) {
    cumr_group_shortage *last = cumr_thread_shortage();
    cumr_group_terms terms;
    need wanted = {.device = device, .wanted = size + CUMR_LARGEST_PIECE};
    cumr_member_terms(&terms);
    if (!note_full_device(device, size, &terms) || !terms.wait) return false;
    int64_t start = cumr_now(), lost = lost_to_silence(last, start);
    int64_t patience = least(lost ? BRIEF_PATIENCE : CUMR_TRIM_PATIENCE,
                             least(terms.wait / 2, 2 * CUMR_TRIM_PATIENCE) - lost);
    if (start < last->deadline + GIVING_UP_IS_RECENT)
        patience = least(patience, last->deadline - start);
    if (patience > 0 && !cumr_plead(look, &wanted, start + patience, false)) {
        last->silent_at = cumr_now();
        last->silent_for = lost + last->silent_at - start;
    }
    return true;
}

static bool may_ask(int device, size_t size) {
    return cumr_is_member && device != CUMR_NO_DEVICE && size <= CUMR_MAX_SIZE / 2 &&
           !cumr_driver_is_down;
}

bool cumr_ask_neighbours(int device, size_t size) {
    bool is_worth_it = false;
    if (may_ask(device, size)) CUMR_KEEPING_ERROR(is_worth_it = ask(device, size));
    return is_worth_it;
}

/* Its own idle memory goes first, so that two that wait do not keep each other's. */
static bool wait_for_room(cumr_wait *self, size_t size) {
    cumr_group_terms terms;
    cumr_group_shortage *last = cumr_thread_shortage();
    int device = last->device;
    size_t lack = cumr_less(last->total, cumr_member_held[device]);
    need wanted = {device, cumr_max(lack, cumr_less(size, CUMR_LARGEST_PIECE)), .needs_all = true};
    cumr_member_terms(&terms);
    int64_t now = cumr_now();
    bool is_repeat = now - last->gave_up_at < GIVING_UP_IS_RECENT && size >= last->gave_up_size;
    if (!terms.wait || (!self->start && is_repeat)) return false;
    if (self->start) cumr_sleep(MILLISECOND); /* another member was quicker */
    else self->start = now - lost_to_silence(last, now);
    int64_t deadline = self->start + terms.wait;
    last->deadline = deadline;
    cumr_give_back_idle(device);
    self->is_last_try = !cumr_plead(look, &wanted, deadline, true) || cumr_now() >= deadline;
    return !wanted.is_hopeless;
}

static void give_up(const cumr_wait *self, cumr_status failure, size_t size) {
    cumr_group_shortage *last = cumr_thread_shortage();
    last->gave_up_at = cumr_now();
    last->gave_up_size = size;
    last->deadline = last->silent_at = 0;
    int64_t tenths = (last->gave_up_at - self->start) / MILLISECOND / 100;
    cumr_set_error(failure, "%s; the request waited %d.%d s for the other members",
                   cumr_last_error(), (int)(tenths / 10), (int)(tenths % 10));
}

CUMR_SLOW_PATH bool cumr_wait_for_room(cumr_wait *self, cumr_status failure, int device,
                                       size_t size) {
    bool is_for_group = self->refusals != cumr_thread_state.group_refusals, is_worth_it = false;
    if ((failure != CUMR_ERROR_OUT_OF_MEMORY && failure != CUMR_ERROR_REFUSED) ||
        !cumr_wait_is_outermost(self))
        return false;
    if (is_for_group && self->is_last_try) give_up(self, failure, size);
    else if (is_for_group && may_ask(cumr_thread_shortage()->device, size))
        CUMR_KEEPING_ERROR(is_worth_it = wait_for_room(self, size));
    self->refusals = cumr_thread_state.group_refusals;
    if (!is_worth_it && device != CUMR_NO_DEVICE) refusals[device]++;
    return is_worth_it;
}

bool cumr_ask_and_wait(cumr_wait *self, int device, size_t size) {
    cumr_group_terms terms;
    bool is_first = !self->has_asked;
    self->has_asked = true;
    if (is_first && cumr_ask_neighbours(device, size)) return true;
    if (may_ask(device, size)) {
        cumr_member_terms(&terms);
        CUMR_KEEPING_ERROR(note_full_device(device, size, &terms));
    }
    return cumr_wait_for_room(self, CUMR_ERROR_OUT_OF_MEMORY, device, size);
}

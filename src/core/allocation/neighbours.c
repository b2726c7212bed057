#include "core/allocation/neighbours.h"

#include "core/allocation/trim.h"
#include "core/device/charges.h"
#include "core/device/member.h"
#include "core/group/plea.h"

/* A request takes at most this much more of the device than its size, and at most this much less
 * once all that is idle has gone back. */
#define SLACK ((size_t)64 << 20)
#define SMALLEST_PAGE ((size_t)2 << 20)

enum {
    MILLISECOND = 1000 * 1000,
    /* A member that was silent is likely to stay so, and a request can ask many times. */
    BRIEF_PATIENCE = 20 * MILLISECOND,
    SILENCE_IS_RECENT = 1000 * MILLISECOND,
    /* Layers above cumr try a request several times, and it is to wait only once. */
    GIVING_UP_IS_RECENT = 100 * MILLISECOND
};

static _Atomic uint64_t refusals[CUMR_MAX_DEVICES];
static _Atomic int64_t silent_at;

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
} need;

static size_t look(void *user, cumr_group_view *view) {
    need *self = user;
    size_t room, within_reach = 0;
    self->is_hopeless = cumr_member_look(self->device, view, &room) != CUMR_OK;
    if (self->is_hopeless) return 0;
    room = cumr_min(room, free_on(self->device));
    if (room >= self->wanted) return 0;
    size_t out_of_reach = 0;
    for (const cumr_group_member *at = view->members; at < view->members + view->count; at++) {
        if (!at->is_self) within_reach += cumr_less(at->held, at->share);
        out_of_reach += at->is_self ? at->held : at->share;
    }
    self->is_hopeless = self->needs_all && (self->wanted - room > within_reach ||
                                            self->wanted > cumr_less(view->budget, out_of_reach));
    if (self->is_hopeless) return 0;
    /* A group that is over its budget has more to give than this request lacks. */
    return self->wanted - room + cumr_less(view->held, view->budget);
}

/* A full device is the group's concern too, since a budget leaves out the contexts. False if the
 * process's own limit is in the way. */
static bool note_full_device(int device, size_t size, const cumr_group_terms *terms) {
    size_t limit, held = held_on(device, &limit), free_bytes = free_on(device);
    size_t own_room = cumr_less(cumr_min(limit, terms->cap), held);
    if (free_bytes < size + SLACK && free_bytes < own_room &&
        free_bytes <= cumr_member_room(device, held, 0))
        cumr_thread_note_group_refusal(device, held + cumr_max(size, free_bytes + SMALLEST_PAGE));
    return size <= cumr_min(limit, terms->cap) && own_room >= SMALLEST_PAGE;
}

static bool ask(int device, size_t size) {
    cumr_group_terms terms;
    need wanted = {.device = device, .wanted = size + SLACK};
    cumr_member_terms(&terms);
    if (!note_full_device(device, size, &terms) || !terms.wait) return false;
    int64_t start = cumr_now();
    int64_t patience = start - silent_at < SILENCE_IS_RECENT ? BRIEF_PATIENCE : CUMR_TRIM_PATIENCE;
    if (!cumr_plead(look, &wanted, start + (patience < terms.wait ? patience : terms.wait), false))
        silent_at = cumr_now();
    cumr_thread_shortage()->ask_took = cumr_now() - start;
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
    const cumr_group_shortage *last = cumr_thread_shortage();
    int device = last->device;
    size_t lack = cumr_less(last->total, cumr_member_held[device]);
    need wanted = {device, cumr_max(lack, cumr_less(size, SLACK)), .needs_all = true};
    cumr_member_terms(&terms);
    bool has_just_given_up = cumr_now() - last->gave_up_at < GIVING_UP_IS_RECENT;
    if (!terms.wait || (!self->deadline && has_just_given_up)) return false;
    if (self->deadline) cumr_sleep(MILLISECOND); /* another member was quicker */
    else self->deadline = cumr_now() + terms.wait - last->ask_took;
    cumr_give_back_idle(device);
    if (!cumr_plead(look, &wanted, self->deadline, true) || cumr_now() >= self->deadline)
        self->is_last_try = true;
    return !wanted.is_hopeless;
}

static void tell_of_wait(cumr_status failure) {
    cumr_group_terms terms;
    cumr_member_terms(&terms);
    int64_t milliseconds = terms.wait / MILLISECOND;
    cumr_thread_shortage()->gave_up_at = cumr_now();
    cumr_set_error(failure, "%s; the request waited %d.%03d s for the other members",
                   cumr_last_error(), (int)(milliseconds / 1000), (int)(milliseconds % 1000));
}

CUMR_SLOW_PATH bool cumr_wait_for_room(cumr_wait *self, cumr_status failure, int device,
                                       size_t size) {
    bool is_for_group = self->refusals != cumr_thread_state.group_refusals, is_worth_it = false;
    if ((failure != CUMR_ERROR_OUT_OF_MEMORY && failure != CUMR_ERROR_REFUSED) || self->is_nested ||
        cumr_thread_state.scripts_locked || cumr_thread_state.parked_nesting)
        return false;
    if (is_for_group && self->is_last_try) tell_of_wait(failure);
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

#include "core/group/plea.h"

#include "core/base/lock.h"

#include <stdlib.h>
#include <string.h>

enum {
    LOOK_INTERVAL = 5 * 1000 * 1000,
    TRIM_INTERVAL = 50 * 1000 * 1000,
    PRESS_INTERVAL = 1000 * 1000 * 1000 /* for a member that gave nothing the last time */
};

typedef struct {
    uint64_t id;
    int64_t asked_at, pressed_at;
    size_t held_when_pressed;
    bool has_answered, is_pressed;
} neighbour;

/* Both arrays go by slot. */
typedef struct {
    cumr_group_view view;
    cumr_call calls[CUMR_MOST_MEMBERS];
    neighbour neighbours[CUMR_MOST_MEMBERS];
    cumr_call_request request;
    int64_t now, deadline;
} plea;

static bool may_have_more(const cumr_group_member *member) {
    return !member->is_self && (member->is_guest || member->held > member->share);
}

static void ask(plea *self, const cumr_group_member *member, cumr_call_kind kind, size_t bytes) {
    neighbour *asked = &self->neighbours[member->slot];
    self->request.kind = kind;
    self->request.bytes = bytes;
    self->request.patience = self->deadline - self->now;
    memcpy(self->request.uuid, self->view.uuid, sizeof self->request.uuid);
    cumr_call_begin(&self->calls[member->slot], member->id, &self->request);
    asked->asked_at = self->now;
    asked->is_pressed = kind == CUMR_CALL_PRESS;
    if (!asked->is_pressed) return;
    asked->pressed_at = self->now;
    asked->held_when_pressed = member->held;
}

static void note_answer(plea *self, const cumr_group_member *member) {
    neighbour *asked = &self->neighbours[member->slot];
    cumr_call *call = &self->calls[member->slot];
    if (asked->id != member->id) {
        cumr_call_end(call);
        *asked = (neighbour){.id = member->id};
    }
    if (call->state == CUMR_CALL_UNUSED || call->state == CUMR_CALL_OPEN) return;
    asked->has_answered = call->state == CUMR_CALL_ANSWERED;
    if (asked->is_pressed && member->held < asked->held_when_pressed) asked->pressed_at = 0;
    cumr_call_end(call);
}

static bool is_open(const plea *self, const cumr_group_member *member) {
    return self->calls[member->slot].state == CUMR_CALL_OPEN;
}

/* Whether an answer is worth waiting for before the next policy hears. One that is evicting gets
 * half of the time that was left, so that the others still have their turn if it hangs. */
static bool is_awaited(const plea *self, const cumr_group_member *member) {
    const neighbour *asked = &self->neighbours[member->slot];
    if (!may_have_more(member)) return false;
    if (!is_open(self, member)) return !asked->asked_at;
    if (asked->is_pressed) return self->now - asked->asked_at < self->deadline - self->now;
    return !asked->has_answered && self->now - asked->asked_at < CUMR_TRIM_PATIENCE;
}

static void press_next(plea *self, size_t missing) {
    const cumr_group_member *next = NULL;
    for (size_t i = 0; i < self->view.count; i++) {
        const cumr_group_member *member = &self->view.members[i];
        const neighbour *asked = &self->neighbours[member->slot];
        if (is_awaited(self, member)) return;
        if (may_have_more(member) && asked->has_answered && !is_open(self, member) &&
            (!asked->pressed_at || self->now - asked->pressed_at > PRESS_INTERVAL) &&
            (!next || member->held - member->share > next->held - next->share))
            next = member;
    }
    if (next) ask(self, next, CUMR_CALL_PRESS, missing);
}

static void ask_for_idle(plea *self, bool is_patient) {
    for (size_t i = 0; i < self->view.count; i++) {
        const cumr_group_member *member = &self->view.members[i];
        int64_t asked_at = self->neighbours[member->slot].asked_at;
        if (may_have_more(member) && !is_open(self, member) &&
            (!asked_at || (is_patient && self->now - asked_at > TRIM_INTERVAL)))
            ask(self, member, CUMR_CALL_TRIM, 0);
    }
}

static bool run(plea *self, cumr_plea_look look, void *user, bool is_patient) {
    for (size_t missing; (missing = look(user, &self->view));) {
        self->now = cumr_now();
        if (self->now >= self->deadline) return false;
        for (size_t i = 0; i < self->view.count; i++) note_answer(self, &self->view.members[i]);
        if (is_patient) press_next(self, missing);
        ask_for_idle(self, is_patient);
        if (cumr_calls_wait(self->calls, CUMR_MOST_MEMBERS, self->now + LOOK_INTERVAL)) continue;
        if (!is_patient) break;
        cumr_sleep(LOOK_INTERVAL);
    }
    return true;
}

bool cumr_plead(cumr_plea_look look, void *user, int64_t deadline, bool is_patient) {
    plea *self = calloc(1, sizeof *self);
    if (!self) return false;
    self->deadline = deadline;
    bool is_in_time = run(self, look, user, is_patient);
    for (size_t i = 0; i < CUMR_MOST_MEMBERS; i++) cumr_call_end(&self->calls[i]);
    free(self);
    return is_in_time;
}

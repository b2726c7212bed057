#include "core/group/plea.h"

#include "core/base/lock.h"

#include <stdlib.h>
#include <string.h>

enum {
    CALLS = 2 * CUMR_MOST_MEMBERS, /* each can have a trim and a press under way */
    LOOK_INTERVAL = 5 * 1000 * 1000,
    TRIM_INTERVAL = 50 * 1000 * 1000,
    PRESS_INTERVAL = 1000 * 1000 * 1000 /* for a member that gave nothing the last time */
};

typedef struct {
    uint64_t id;
    int64_t trimmed_at, pressed_at; /* when it was last asked, or 0 */
    size_t held_when_pressed;
    bool has_answered;
} neighbour;

typedef struct {
    cumr_group_view view;
    cumr_call calls[CALLS];
    neighbour neighbours[CUMR_MOST_MEMBERS];
    cumr_call_request request;
    int64_t now, deadline;
} plea;

static bool may_have_more(const cumr_group_member *member) {
    return !member->is_self && (member->is_guest || member->held > member->share);
}

static cumr_call *call_to(plea *self, const cumr_group_member *member, cumr_call_kind kind) {
    return &self->calls[2 * member->slot + (kind == CUMR_CALL_PRESS)];
}

static bool is_open(plea *self, const cumr_group_member *member, cumr_call_kind kind) {
    return call_to(self, member, kind)->state == CUMR_CALL_OPEN;
}

static void ask(plea *self, const cumr_group_member *member, cumr_call_kind kind, size_t bytes) {
    self->request.kind = kind;
    self->request.bytes = bytes;
    self->request.patience = self->deadline - self->now;
    memcpy(self->request.uuid, self->view.uuid, sizeof self->request.uuid);
    cumr_call_begin(call_to(self, member, kind), member->id, &self->request);
}

static bool has_ended(const cumr_call *call) {
    return call->state != CUMR_CALL_UNUSED && call->state != CUMR_CALL_OPEN;
}

static void note_answers(plea *self, const cumr_group_member *member) {
    neighbour *asked = &self->neighbours[member->slot];
    cumr_call *trim = call_to(self, member, CUMR_CALL_TRIM),
              *press = call_to(self, member, CUMR_CALL_PRESS);
    bool is_new = asked->id != member->id;
    if (has_ended(trim)) asked->has_answered = trim->state == CUMR_CALL_ANSWERED;
    if (has_ended(press) && member->held < asked->held_when_pressed) asked->pressed_at = 0;
    if (is_new || has_ended(trim)) cumr_call_end(trim);
    if (is_new || has_ended(press)) cumr_call_end(press);
    if (is_new) *asked = (neighbour){.id = member->id};
}

/* Whether an answer is worth waiting for before the next policy hears. One that is evicting gets
 * half of the time that was left, so that the others still have their turn if it hangs. */
static bool is_awaited(plea *self, const cumr_group_member *member) {
    const neighbour *asked = &self->neighbours[member->slot];
    if (!may_have_more(member)) return false;
    if (is_open(self, member, CUMR_CALL_PRESS))
        return self->now - asked->pressed_at < self->deadline - self->now;
    return !asked->trimmed_at || (is_open(self, member, CUMR_CALL_TRIM) && !asked->has_answered &&
                                  self->now - asked->trimmed_at < CUMR_TRIM_PATIENCE);
}

static void press_next(plea *self, size_t missing) {
    const cumr_group_member *next = NULL;
    for (size_t i = 0; i < self->view.count; i++) {
        const cumr_group_member *member = &self->view.members[i];
        const neighbour *asked = &self->neighbours[member->slot];
        if (is_awaited(self, member)) return;
        if (may_have_more(member) && asked->has_answered &&
            !is_open(self, member, CUMR_CALL_PRESS) &&
            (!asked->pressed_at || self->now - asked->pressed_at > PRESS_INTERVAL) &&
            (!next || member->held - member->share > next->held - next->share))
            next = member;
    }
    if (!next) return;
    self->neighbours[next->slot].pressed_at = self->now;
    self->neighbours[next->slot].held_when_pressed = next->held;
    ask(self, next, CUMR_CALL_PRESS, missing);
}

static void ask_for_idle(plea *self, bool is_patient) {
    for (size_t i = 0; i < self->view.count; i++) {
        const cumr_group_member *member = &self->view.members[i];
        int64_t *trimmed_at = &self->neighbours[member->slot].trimmed_at;
        if (!may_have_more(member) || is_open(self, member, CUMR_CALL_TRIM) ||
            (*trimmed_at && !(is_patient && self->now - *trimmed_at > TRIM_INTERVAL)))
            continue;
        *trimmed_at = self->now;
        ask(self, member, CUMR_CALL_TRIM, 0);
    }
}

static bool run(plea *self, cumr_plea_look look, void *user, bool is_patient) {
    for (size_t missing; (missing = look(user, &self->view));) {
        self->now = cumr_now();
        if (self->now >= self->deadline) return false;
        for (size_t i = 0; i < self->view.count; i++) note_answers(self, &self->view.members[i]);
        if (is_patient && !self->view.is_recovering) press_next(self, missing);
        if (!self->view.is_recovering) ask_for_idle(self, is_patient);
        if (cumr_calls_wait(self->calls, CALLS, self->now + LOOK_INTERVAL)) continue;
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
    for (size_t i = 0; i < CALLS; i++) cumr_call_end(&self->calls[i]);
    free(self);
    return is_in_time;
}

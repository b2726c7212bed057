/* The slots and the sums of a state file. Any process of the user can have written anything there,
 * so no index is read from it. */
#include "core/group/roster_file.h"

#include "core/base/lock.h"
#include "core/base/values.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* So that no sum overflows. */
#define LARGEST (CUMR_MAX_SIZE >> 8)

enum { MOST_TRIES = 8, MOST_NAMED = 5 };

/* A member looks at its file once a second. */
static bool is_recent(int64_t time) {
    return time && (uint64_t)cumr_now() - (uint64_t)time < 1500 * UINT64_C(1000000);
}

/* Each caller writes the same, so one that dies halfway leaves nothing for the next to wait for. */
cumr_status cumr_roster_column(cumr_roster *self, const char *uuid, size_t total, int *column) {
    uint64_t key = roster_hash(uuid);
    for (*column = 0; *column < CUMR_GROUP_DEVICES; ++*column) {
        uint64_t found = 0;
        if (!atomic_compare_exchange_strong(&self->file->devices[*column].key, &found, key) &&
            found != key)
            continue;
        memcpy(self->file->devices[*column].uuid, uuid, strnlen(uuid, CUMR_UUID_SIZE - 1));
        /* NVML and the driver differ on it, and a share of it must not jump to and fro. */
        atomic_compare_exchange_strong(&self->file->devices[*column].total, &(uint64_t){0}, total);
        return CUMR_OK;
    }
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "group %s has %d devices already, or %s is damaged",
                     self->name, CUMR_GROUP_DEVICES,
                     cumr_folder_path(self->name, CUMR_GROUP_SUFFIX).text);
}

cumr_budget_word cumr_roster_budget(const cumr_roster *self, int column) {
    return column == CUMR_ANY_DEVICE ? self->file->budget : self->file->devices[column].budget;
}

void cumr_roster_set_budget(cumr_roster *self, int column, cumr_budget_word word) {
    if (column == CUMR_ANY_DEVICE) self->file->budget = word;
    else self->file->devices[column].budget = word;
}

void cumr_roster_restore_budget(cumr_roster *self, int column, cumr_budget_word word) {
    cumr_budget_word unset = column == CUMR_ANY_DEVICE ? cumr_budget_unset() : 0;
    atomic_compare_exchange_strong(column == CUMR_ANY_DEVICE ? &self->file->budget
                                                             : &self->file->devices[column].budget,
                                   &unset, word);
}

static size_t budget_on(const cumr_roster *self, int column) {
    cumr_budget_word own = cumr_roster_budget(self, column);
    return cumr_budget_in_bytes(own ? own : self->file->budget, self->file->devices[column].total);
}

static struct flock byte_of(uint64_t owner) {
    return (struct flock){
        .l_type = F_WRLCK, .l_start = (off_t)(owner % ROSTER_JOINING), .l_len = 1};
}

bool cumr_roster_has_joined(const cumr_roster *self) {
    return self->slot >= 0 && self->file->slots[self->slot].owner == cumr_own_id();
}

bool cumr_roster_reap(cumr_roster *self) {
    bool has_reaped = false;
    for (int slot = 0; slot < CUMR_MOST_MEMBERS; slot++) {
        uint64_t owner = self->file->slots[slot].owner;
        struct flock byte = byte_of(owner);
        if (owner && slot != self->slot && fcntl(self->fd, F_OFD_GETLK, &byte) == 0 &&
            byte.l_type == F_UNLCK) {
            self->file->reaped_at = cumr_now();
            atomic_compare_exchange_strong(&self->file->slots[slot].owner, &owner, 0);
            has_reaped = true;
        }
    }
    return has_reaped;
}

static bool take_slot(cumr_roster *self) {
    for (int slot = 0; slot < CUMR_MOST_MEMBERS && self->slot < 0; slot++)
        if (atomic_compare_exchange_strong(&self->file->slots[slot].owner, &(uint64_t){0},
                                           cumr_own_id() | ROSTER_JOINING))
            self->slot = slot;
    return self->slot >= 0;
}

cumr_status cumr_roster_join(cumr_roster *self, bool is_guest) {
    char name[CUMR_PROCESS_NAME_SIZE];
    struct flock byte = byte_of(cumr_own_id());
    self->slot = -1;
    cumr_roster_reap(self); /* first, so that a slot from an earlier stay goes too */
    if (fcntl(self->fd, F_OFD_SETLK, &byte) != 0)
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot lock the state of group %s in %s: %s", self->name,
                         cumr_folder(), strerror(errno));
    if (!take_slot(self))
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "group %s has %d members already", self->name,
                         CUMR_MOST_MEMBERS);
    for (int column = 0; column < CUMR_GROUP_DEVICES; column++) {
        roster_use *use = &self->file->devices[column].uses[self->slot];
        if (self->file->devices[column].key) use->claim = use->held = use->share = 0;
    }
    byte = roster_byte_in_folder(self->name, F_RDLCK);
    fcntl(self->folder_fd, F_OFD_SETLK, &byte);
    cumr_own_name(name);
    memcpy(self->file->slots[self->slot].name, name, strlen(name) + 1);
    self->file->slots[self->slot].pid = getpid();
    self->file->slots[self->slot].is_guest = is_guest;
    self->file->slots[self->slot].owner = cumr_own_id();
    return CUMR_OK;
}

static bool is_member(uint64_t owner) {
    return owner && owner < ROSTER_JOINING;
}

typedef struct {
    size_t held, with_shares; /* in the second, a share counts even while it is unused */
} sum;

typedef struct {
    sum claimed, granted;
    size_t shares;
} others;

static void add(sum *to, size_t held, size_t share) {
    to->held += held;
    to->with_shares += cumr_max(held, share);
}

/* A claim ends only after it is held, so it is read first. */
static size_t granted_to(const roster_use *use, size_t *claimed) {
    uint64_t claim = use->claim, held = use->held & LARGEST;
    *claimed = cumr_max(claim & LARGEST, held);
    return claim & ROSTER_TENTATIVE ? held : *claimed;
}

static others add_up(const cumr_roster *self, int column) {
    others sums = {0};
    for (int slot = 0; slot < CUMR_MOST_MEMBERS; slot++) {
        const roster_use *use = &self->file->devices[column].uses[slot];
        if (slot == self->slot || !is_member(self->file->slots[slot].owner)) continue;
        size_t share = use->share & LARGEST, claimed;
        add(&sums.granted, granted_to(use, &claimed), share);
        add(&sums.claimed, claimed, share);
        sums.shares += share;
    }
    return sums;
}

static roster_use *own_use(const cumr_roster *self, int column) {
    return &self->file->devices[column].uses[self->slot];
}

/* Within its share, only what the others really hold can be in its way. */
static size_t allowance(const cumr_roster *self, int column, sum of_others) {
    size_t budget = budget_on(self, column);
    size_t share = self->slot < 0 ? 0 : own_use(self, column)->share & LARGEST;
    if (is_recent(self->file->remade_at)) return self->slot < 0 ? 0 : own_use(self, column)->held;
    if (budget == CUMR_NO_LIMIT) return budget;
    return cumr_max(cumr_min(share, cumr_less(budget, of_others.held)),
                    cumr_less(budget, of_others.with_shares));
}

size_t cumr_roster_allowance(const cumr_roster *self, int column) {
    return allowance(self, column, add_up(self, column).granted);
}

void cumr_roster_hold(cumr_roster *self, int column, size_t bytes) {
    roster_use *use = own_use(self, column);
    if (bytes > use->held) self->file->grants++;
    use->held = bytes;
    use->claim = 0;
}

static void revoke_claims(cumr_roster *self, int column) {
    for (int slot = 0; slot < CUMR_MOST_MEMBERS; slot++) {
        _Atomic uint64_t *claim = &self->file->devices[column].uses[slot].claim;
        uint64_t found = *claim;
        if (found & ROSTER_TENTATIVE) atomic_compare_exchange_strong(claim, &found, 0);
    }
}

static bool commit(cumr_roster *self, int column, size_t bytes) {
    self->file->grants++;
    if (!atomic_compare_exchange_strong(&own_use(self, column)->claim,
                                        &(uint64_t){bytes | ROSTER_TENTATIVE}, bytes))
        return false;
    cumr_roster_hold(self, column, bytes);
    return true;
}

/* Two that race can both fail, and then try again. */
bool cumr_roster_claim(cumr_roster *self, int column, size_t bytes) {
    for (int tries = 0; tries < MOST_TRIES && bytes <= LARGEST; tries++) {
        own_use(self, column)->claim = bytes | ROSTER_TENTATIVE;
        others sums = add_up(self, column);
        if (bytes <= allowance(self, column, sums.claimed) && commit(self, column, bytes))
            return true;
        own_use(self, column)->claim = 0;
        if (bytes <= allowance(self, column, sums.granted)) revoke_claims(self, column);
        else if (!cumr_roster_reap(self)) break;
    }
    return false;
}

void cumr_roster_set_share(cumr_roster *self, int column, size_t share) {
    own_use(self, column)->share = share | ROSTER_PRESENT;
}

cumr_status cumr_roster_ask_share(cumr_roster *self, int column, size_t share) {
    roster_use *use = own_use(self, column);
    size_t before = use->share, promised = 0;
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        cumr_roster_set_share(self, column, share);
        promised = add_up(self, column).shares;
        if (share <= (before & LARGEST) || promised + share <= budget_on(self, column))
            return CUMR_OK;
        use->share = before;
        cumr_roster_reap(self);
        sched_yield();
    }
    return CUMR_FAIL(CUMR_ERROR_REFUSED,
                     "group %s cannot guarantee a share of %s: its budget is %s, and the other "
                     "members' shares are %s",
                     self->name, cumr_format_size(share).text,
                     cumr_format_size(budget_on(self, column)).text,
                     cumr_format_size(promised).text);
}

static void read_members(const cumr_roster *self, int column, cumr_group_view *view) {
    view->count = view->held = view->shares = 0;
    for (int slot = 0; slot < CUMR_MOST_MEMBERS; slot++) {
        const roster_use *use = &self->file->devices[column].uses[slot];
        uint64_t owner = self->file->slots[slot].owner;
        if (!is_member(owner) || !(use->share & ROSTER_PRESENT)) continue;
        cumr_group_member *member = &view->members[view->count++];
        *member = (cumr_group_member){.id = owner,
                                      .held = granted_to(use, &(size_t){0}),
                                      .share = use->share & LARGEST,
                                      .pid = self->file->slots[slot].pid,
                                      .slot = slot,
                                      .is_guest = self->file->slots[slot].is_guest,
                                      .is_self = slot == self->slot};
        cumr_copy_printable(member->name, sizeof member->name, self->file->slots[slot].name);
        view->held += member->held;
        view->shares += member->share;
    }
}

/* For a group that is never still: each member counts with the lesser of two readings. */
static void read_again(const cumr_roster *self, int column, cumr_group_view *view) {
    for (size_t i = 0; i < view->count; i++) {
        cumr_group_member *member = &view->members[i];
        size_t now = granted_to(&self->file->devices[column].uses[member->slot], &(size_t){0});
        if (self->file->slots[member->slot].owner != member->id) now = 0;
        view->held -= cumr_less(member->held, now);
        member->held = cumr_min(member->held, now);
    }
}

static int by_size(const void *left, const void *right) {
    const cumr_group_member *a = left, *b = right;
    return a->held != b->held ? (a->held < b->held ? 1 : -1) : a->slot - b->slot;
}

bool cumr_roster_view(const cumr_roster *self, int column, cumr_group_view *view) {
    if (!self->file->devices[column].key) return false;
    cumr_copy_printable(view->uuid, sizeof view->uuid, self->file->devices[column].uuid);
    view->total = self->file->devices[column].total;
    view->budget = budget_on(self, column);
    view->is_recovering = is_recent(self->file->remade_at);
    view->has_lost_member = is_recent(self->file->reaped_at);
    for (int tries = 1;; tries++) {
        uint64_t grants = self->file->grants;
        read_members(self, column, view);
        if (grants == self->file->grants) break;
        if (tries < MOST_TRIES) continue;
        read_again(self, column, view);
        break;
    }
    qsort(view->members, view->count, sizeof *view->members, by_size);
    return true;
}

void cumr_group_describe(const cumr_group_view *view, char *text, size_t size) {
    size_t length = 0, named = 0, rest = 0, rest_bytes = 0;
    snprintf(text, size, "%s",
             view->is_recovering ? "its state file was removed, and its members are making it again"
                                 : "nobody holds any");
    for (size_t i = 0; !view->is_recovering && i < view->count; i++) {
        const cumr_group_member *member = &view->members[i];
        char who[CUMR_PROCESS_NAME_SIZE + 16] = "this process", share[64] = "";
        if (!member->held && !member->share) continue;
        if (named >= MOST_NAMED && !member->is_self) {
            rest++;
            rest_bytes += member->held;
            continue;
        }
        if (!member->is_self) snprintf(who, sizeof who, "%.32s[%d]", member->name, member->pid);
        if (member->share)
            snprintf(share, sizeof share, " (its share is %s)",
                     cumr_format_size(member->share).text);
        length +=
            (size_t)snprintf(text + length, size - length, "%s%s holds %s%s", named++ ? ", " : "",
                             who, cumr_format_size(member->held).text, share);
        if (length >= size) return;
    }
    if (rest)
        snprintf(text + length, size - length, ", and %zu more hold %s", rest,
                 cumr_format_size(rest_bytes).text);
}

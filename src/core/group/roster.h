/* A group's state file, which each member maps: the budgets, and what each member holds.
 *
 * Nobody ever waits for a lock on it, so a process may be stopped or killed at any instruction.
 * A member writes only its own slot. To grow, it first writes what it wants and then adds up the
 * others', so of two that race at least one sees the other. Either may revoke the other's claim
 * before it is final, so a stopped member pins nothing that it does not hold. It keeps a record
 * lock on the byte whose offset is its id, and anyone who finds that unlocked frees its slot. */
#pragma once

#include "core/group/folder.h"
#include "core/group/terms.h"

enum { CUMR_MOST_MEMBERS = 256, CUMR_GROUP_DEVICES = 64, CUMR_UUID_SIZE = 40 };

typedef struct {
    struct cumr_roster_file *file; /* NULL while it is closed */
    int fd, folder_fd;
    int slot; /* its own, or -1 */
    char name[CUMR_GROUP_NAME_SIZE];
} cumr_roster;

#define CUMR_CLOSED_ROSTER                                                                         \
    { .fd = -1, .folder_fd = -1, .slot = -1 }

/* roster_file.c. Without may_make, a group that does not exist is an INVALID_ARGUMENT. */
CUMR_INTERNAL cumr_status cumr_roster_open(cumr_roster *self, const char *name, bool may_make);
CUMR_INTERNAL void cumr_roster_close(cumr_roster *self);

/* Comes before each use, since touching a file that was cut short is a crash. It succeeds for a
 * file that was removed, whatever is in it. */
CUMR_INTERNAL cumr_status cumr_roster_check(const cumr_roster *self, bool *is_removed);

/* A size or a share of the device, with a checksum. */
typedef uint64_t cumr_budget_word;
CUMR_INTERNAL cumr_budget_word cumr_budget_of_size(size_t bytes); /* or CUMR_NO_LIMIT */
cumr_budget_word cumr_budget_unset(void); /* no limit either, in a file that nobody gave one */
CUMR_INTERNAL cumr_budget_word cumr_budget_of_share(double share);
CUMR_INTERNAL size_t cumr_budget_in_bytes(cumr_budget_word word, size_t total);
CUMR_INTERNAL double cumr_budget_share(cumr_budget_word word); /* 0 for a size */

/* roster.c. Each device has a column. CUMR_ANY_DEVICE has the budget of those with none of their
 * own, which is 0 in their columns. */
enum { CUMR_ANY_DEVICE = -1 };
CUMR_INTERNAL cumr_status cumr_roster_column(cumr_roster *self, const char *uuid, size_t total,
                                             int *column);
CUMR_INTERNAL cumr_budget_word cumr_roster_budget(const cumr_roster *self, int column);
CUMR_INTERNAL void cumr_roster_set_budget(cumr_roster *self, int column, cumr_budget_word word);

/* For a member that comes back: it leaves a budget that someone has set since. */
void cumr_roster_restore_budget(cumr_roster *self, int column, cumr_budget_word word);

/* Removes the file if the group has no members. */
CUMR_INTERNAL void cumr_roster_remove_if_empty(cumr_roster *self);

/* A guest is charged through another member in its process, and is only here to be asked. */
cumr_status cumr_roster_join(cumr_roster *self, bool is_guest);
bool cumr_roster_has_joined(const cumr_roster *self);

/* Frees the slots of the dead, and says whether there were any. */
CUMR_INTERNAL bool cumr_roster_reap(cumr_roster *self);

/* Makes it a user of the device. The first fails if the shares would not fit the budget. */
cumr_status cumr_roster_ask_share(cumr_roster *self, int column, size_t share);
void cumr_roster_set_share(cumr_roster *self, int column, size_t share);

/* The most that it may hold now, or CUMR_NO_LIMIT. */
size_t cumr_roster_allowance(const cumr_roster *self, int column);

/* Each sets all that it holds. The first does nothing if that is more than it may. */
bool cumr_roster_claim(cumr_roster *self, int column, size_t bytes);
void cumr_roster_hold(cumr_roster *self, int column, size_t bytes);

typedef struct {
    uint64_t id;
    size_t held, share;
    int pid, slot;
    bool is_guest, is_self;
    char name[CUMR_PROCESS_NAME_SIZE]; /* printable ASCII */
} cumr_group_member;

typedef struct {
    char uuid[CUMR_UUID_SIZE];
    size_t total, budget, held, shares; /* the last two are sums */
    bool is_recovering;   /* the file is new, and nobody grows until the members are back in it */
    bool has_lost_member; /* just now, so the driver may still be freeing its memory */
    size_t count;
    cumr_group_member members[CUMR_MOST_MEMBERS]; /* the largest first */
} cumr_group_view;

/* False if no device has that column. Memory that passes to another member counts once. */
CUMR_INTERNAL bool cumr_roster_view(const cumr_roster *self, int column, cumr_group_view *view);

/* Who holds what, as part of a sentence. */
CUMR_INTERNAL void cumr_group_describe(const cumr_group_view *view, char *text, size_t size);

/* The layout of a group's state file. Any change to it needs a new version. */
#pragma once

#include "core/group/roster.h"

#include <fcntl.h>

#define ROSTER_MAGIC "cumr group\n"
#define ROSTER_JOINING                                                                             \
    (UINT64_C(1) << 62)                    /* in an owner: the slot's figures are not yet its own  \
                                            */
#define ROSTER_PRESENT (UINT64_C(1) << 63) /* in a share: the member uses the device */

#define ROSTER_TENTATIVE (UINT64_C(1) << 63) /* in a claim: another member may revoke it */

enum { ROSTER_VERSION = 1 };

typedef struct {
    _Atomic uint64_t claim; /* all that it wants to hold, while it adds up the others'; else 0 */
    _Atomic uint64_t held, share;
} roster_use;

struct cumr_roster_file {
    char magic[sizeof ROSTER_MAGIC];
    uint32_t version;
    _Atomic uint64_t budget;
    _Atomic int64_t remade_at; /* if it was made while the group had members */
    _Atomic int64_t reaped_at;
    _Atomic uint64_t grants; /* counts up before any held rises */
    struct {
        _Atomic uint64_t owner;
        int32_t pid, is_guest;
        char name[CUMR_PROCESS_NAME_SIZE];
    } slots[CUMR_MOST_MEMBERS];
    struct {
        _Atomic uint64_t key;    /* a hash of the UUID, or 0 */
        _Atomic uint64_t budget; /* or 0 for the group's */
        _Atomic uint64_t total;  /* or 0 while it is not known */
        char uuid[CUMR_UUID_SIZE];
        roster_use uses[CUMR_MOST_MEMBERS];
    } devices[CUMR_GROUP_DEVICES];
};

bool roster_budget_is_sound(cumr_budget_word word);

uint64_t roster_hash(const char *text); /* never 0 */

/* Each member has a read lock on this byte of the folder, which outlasts the file. */
struct flock roster_byte_in_folder(const char *name, short type);

/* The layout of a group's state file. Any change to it needs a new version. */
#pragma once

#include "core/group/roster.h"

#define ROSTER_MAGIC "cumr group\n"
#define ROSTER_JOINING                                                                             \
    (UINT64_C(1) << 62)                    /* in an owner: the slot's figures are not yet its own  \
                                            */
#define ROSTER_PRESENT (UINT64_C(1) << 63) /* in a share: the member uses the device */

enum { ROSTER_VERSION = 1 };

typedef struct {
    _Atomic uint64_t claimed; /* what it holds, or wants to while it adds up the others' */
    _Atomic uint64_t held, share;
} roster_use;

struct cumr_roster_file {
    char magic[sizeof ROSTER_MAGIC];
    uint32_t version;
    _Atomic uint64_t budget;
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

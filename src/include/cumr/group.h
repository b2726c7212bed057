/* Sharing a budget of device memory with other processes.
 *
 * A process is in one group at most, which covers all of its resources. `cumr limit` sets the
 * budget. A process that does not call cumr_group_join is in the group that the environment
 * variable CUMR_GROUP names, if any. See docs/groups.md. */
#ifndef CUMR_GROUP_H
#define CUMR_GROUP_H

#include <cumr/status.h>

/* As `wait_ms`, it makes a request that does not fit fail at once, with no member asked. */
#define CUMR_GROUP_NO_WAIT (-1)

/* The options of cumr_group_join. One that is left zero stays as it was, which at first is what the
 * environment says. */
typedef struct cumr_group_options {
    size_t struct_size;
    /* The bytes that no other member may take, on each device that this process uses. By default
     * there are none. */
    size_t share;
    /* The most that this process may hold of each device, by default CUMR_NO_LIMIT. */
    size_t cap;
    /* How long a request waits for the other members to give memory back, by default 5000. */
    int wait_ms;
} cumr_group_options;

/* Joins the group of that name, and makes it with no budget if there is none. A name has up to 63
 * letters, digits, '.', '_' and '-', and is not just a number. Joining the same group again changes
 * the options. `options` may be NULL.
 *
 * Fails with CUMR_ERROR_INVALID_ARGUMENT if the process is in another group, with
 * CUMR_ERROR_REFUSED if the budget has no room for the share or for what the process holds already,
 * with CUMR_ERROR_IO if the group's state file is damaged or out of reach, and with
 * CUMR_ERROR_NOT_SUPPORTED if it has another version. Nothing has changed then. */
CUMR_API cumr_status cumr_group_join(const char *name, const cumr_group_options *options);

/* Leaves the group, if the process is in one. What it holds no longer counts against the budget. It
 * cannot leave a group that `cumr run` has put it in, and then fails with
 * CUMR_ERROR_NOT_SUPPORTED. */
CUMR_API cumr_status cumr_group_leave(void);

/* A group's figures for one device. They count physical memory, with what caches keep idle. */
typedef struct cumr_group_usage {
    size_t struct_size;
    /* The group's name. It is empty, and the figures are zero, if the process is in no group. */
    char name[64];
    /* The budget, or CUMR_NO_LIMIT. */
    size_t budget;
    /* What all members hold, and what this process does. */
    size_t held_bytes, own_bytes;
    /* How much more this process could take now without asking anyone, or CUMR_NO_LIMIT. */
    size_t available_bytes;
    /* The members that use the device. */
    size_t member_count;
} cumr_group_usage;

/* Fills in the figures of this process's group. It counts as a use of the device. */
CUMR_API cumr_status cumr_group_get_usage(int device, cumr_group_usage *usage);

#endif

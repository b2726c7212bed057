/* This process's place in its group. The footprint calls it under its own lock, for each change. */
#pragma once

#include "core/device/context.h"
#include "core/group/roster.h"

/* A bit for each device that the process has begun to use. */
extern __attribute__((visibility("hidden"))) _Atomic uint64_t cumr_devices_in_use;
extern __attribute__((visibility("hidden"))) atomic_bool cumr_is_member;
extern __attribute__((visibility("hidden"))) atomic_size_t cumr_member_held[CUMR_MAX_DEVICES];

/* A higher layer sets this as it loads. It is called at each device's first use, and at a join. */
extern void (*cumr_on_first_use)(void);

cumr_status cumr_member_first_use(int device);

/* The process becomes a member here, and not when it joins. So one that only starts workers, or
 * loads their data, takes no share. */
static inline cumr_status cumr_member_use(int device) {
    uint64_t in_use = atomic_load_explicit(&cumr_devices_in_use, memory_order_acquire);
    return CUMR_UNLIKELY(!(in_use >> device & 1)) ? cumr_member_first_use(device) : CUMR_OK;
}

/* The rest is for a member, and a device in use. held is all that it holds. If the others leave it
 * less room than it wants, each of the first two counts a refusal for the thread. */
size_t cumr_member_room(int device, size_t held, size_t wanted);
bool cumr_member_claim(int device, size_t held, size_t bytes);
void cumr_member_publish(int device);

static inline void cumr_member_hold(int device, size_t held) {
    if (atomic_load_explicit(&cumr_member_held[device], memory_order_relaxed) == held) return;
    atomic_store_explicit(&cumr_member_held[device], held, memory_order_relaxed);
    if (CUMR_UNLIKELY(cumr_is_member)) cumr_member_publish(device);
}

/* Gives its room with no regard to its cap. A guest's is unlimited. */
cumr_status cumr_member_look(int device, cumr_group_view *view, size_t *room);

/* The name is empty in a process that is no member. It says whether it is a guest. */
bool cumr_member_terms(cumr_group_terms *terms);

/* Puts right what another process has done to the state file. It gives a bit for each device on
 * which the group is over its budget. */
uint64_t cumr_member_refresh(void);

/* Lowers a device's size to the budget and the cap, and its free memory to the room that they
 * leave. It needs no driver, and is no use of the device. */
void cumr_member_narrow(const char *uuid, size_t held, size_t *total, size_t *free_bytes);

/* group_usage.c. Adds who holds what to the text of an OUT_OF_MEMORY. */
void cumr_member_explain(int device);

/* Asking a group's members to give memory back. */
#pragma once

#include "core/group/call.h"

/* How long a member has to give back its idle memory before the asker goes on without it. */
#define CUMR_TRIM_PATIENCE INT64_C(250000000)

/* Fills in the view, and gives the bytes that are still missing. 0 ends the plea. */
typedef size_t (*cumr_plea_look)(void *user, cumr_group_view *view);

/* All that hold more than their share are asked for their idle memory.
 *
 * A brief plea ends when they have answered. A patient one asks again and again until the deadline,
 * and in between has their policies hear of the need: the largest first, and one at a time, so that
 * no more is evicted than is missing. Each gives false if the deadline has ended it. */
CUMR_INTERNAL bool cumr_plead(cumr_plea_look look, void *user, int64_t deadline, bool is_patient);

/* The other streams that some memory was used on, which its release has to wait for. */
#pragma once

#include "core/stream/order.h"

typedef struct cumr_user {
    struct cumr_user *next;
    cumr_order order;
} cumr_user;

/* Takes over a user, unless the list has its stream. Returns the list's new length, or else 0. */
size_t cumr_users_add(cumr_user **list, cumr_lock *lock, cumr_user *user);

/* For a holder that lets go on order now, whose later work therefore does not matter. */
void cumr_users_note(cumr_user **list, cumr_lock *lock, const cumr_order *order);

/* The rest are for a list that only the caller has. A wait into or out of a capture ruins it. */
bool cumr_users_involve_capture(const cumr_user *list, const cumr_order *release);
void cumr_users_forget(cumr_user **list);

/* Orders release after the users and forgets them. After a failure they are still listed. */
cumr_status cumr_users_join(cumr_user **list, const cumr_order *release);

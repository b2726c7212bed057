#include "core/stream/users.h"

#include "core/base/reserve.h"

#include <stdlib.h>

enum { USERS_BEFORE_PRUNING = 16 };

static void free_user(cumr_user *user) {
    cumr_order_drop(&user->order);
    free(user);
}

size_t cumr_users_add(cumr_user **list, cumr_lock *lock, cumr_user *user) {
    size_t count = 0;
    cumr_lock_acquire(lock);
    const cumr_user *known = *list;
    for (; known && !cumr_order_equal(&known->order, &user->order); known = known->next) count++;
    if (!known) {
        user->next = *list;
        *list = user;
    }
    cumr_lock_release(lock);
    if (known) free_user(user);
    return known ? 0 : count + 1;
}

static bool is_idle(const cumr_order *order) {
    cumr_use use;
    if (cumr_use_begin(&use, order, CUMR_USE_CHECK_CAPTURE) != CUMR_OK) return false;
    bool idle = !use.capturing && cumr_driver.stream_query(use.handle) == CUDA_SUCCESS;
    cumr_use_end(&use, CUMR_OK);
    return idle;
}

/* Forgets the idle ones, so that a slab does not remember every short-lived stream that ever had a
 * piece of it. */
static void prune(cumr_user **list, cumr_lock *lock) {
    cumr_lock_acquire(lock);
    cumr_user *next = *list;
    *list = NULL;
    cumr_lock_release(lock);
    while (next) {
        cumr_user *user = next;
        next = user->next;
        if (is_idle(&user->order)) free_user(user);
        else cumr_users_add(list, lock, user);
    }
}

void cumr_users_note(cumr_user **list, cumr_lock *lock, const cumr_order *order) {
    if (!order->context) return;
    cumr_user *user = cumr_or_reserve(malloc(sizeof *user), sizeof *user);
    if (!user) {
        cumr_order_sync(order);
        return;
    }
    user->order = cumr_order_copy(order);
    cumr_order_outlive(&user->order);
    if (cumr_users_add(list, lock, user) % USERS_BEFORE_PRUNING == USERS_BEFORE_PRUNING - 1)
        prune(list, lock);
}

bool cumr_users_involve_capture(const cumr_user *list, const cumr_order *release) {
    bool has_other_stream = false;
    for (const cumr_user *user = list; user; user = user->next) {
        if (cumr_order_equal(&user->order, release)) continue;
        if (cumr_order_is_capturing(&user->order)) return true;
        has_other_stream = true;
    }
    return has_other_stream && cumr_order_is_capturing(release);
}

cumr_status cumr_users_join(cumr_user **list, const cumr_order *release) {
    for (const cumr_user *user = *list; user; user = user->next)
        if (cumr_order_wait(release, &user->order, true) != CUMR_OK)
            CUMR_TRY(cumr_order_sync(&user->order));
    cumr_users_forget(list);
    return CUMR_OK;
}

CUMR_NOT_INLINE void cumr_users_forget(cumr_user **list) {
    while (*list) {
        cumr_user *user = *list;
        *list = user->next;
        free_user(user);
    }
}

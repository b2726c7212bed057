/* How C gets into a state and out again. */
#include "binding/state/entry.h"

#include "binding/state/limits.h"
#include "binding/state/tasks.h"

/* Lua bounds the C calls of each coroutine alone, and a thread that parks leaves its own behind. */
enum { MOST_PARKS = 100 };

static _Thread_local int parked_here; /* this thread's share of a bridge's parked */

static void come_in(cumr_bridge *bridge) {
    atomic_store_explicit(&bridge->thread, cumr_thread_state.serial, memory_order_relaxed);
    cumr_thread_state.scripts_locked++;
    CUMR_ASSERT(!bridge->stack.lock_depth);
}

static void lock_owned(cumr_bridge *bridge) {
    uint64_t self = cumr_this_thread()->serial;
    if (atomic_load_explicit(&bridge->thread, memory_order_relaxed) != self) {
        cumr_turns_take(&bridge->turns);
        come_in(bridge);
    }
    bridge->stack.lock_depth++;
}

static void let_others_in(cumr_bridge *bridge) {
    CUMR_ASSERT_LOCKED(bridge);
    CUMR_ASSERT(!bridge->stack.lock_depth && !bridge->stack.nesting);
    CUMR_ASSERT(!bridge->stack.overrides_running && !bridge->stack.order);
    atomic_store_explicit(&bridge->thread, 0, memory_order_relaxed);
    cumr_thread_state.scripts_locked--;
    cumr_turns_give(&bridge->turns);
}

/* The error is that of the call that happens to be the last inside. */
CUMR_SLOW_PATH static void close_now(cumr_bridge *bridge) {
    CUMR_KEEPING_ERROR(bridge->close_state(bridge->close_user));
    pthread_mutex_lock(&bridge->queue_lock);
    bridge->is_gone = true;
    pthread_cond_broadcast(&bridge->closed);
    pthread_mutex_unlock(&bridge->queue_lock);
}

static void unlock_owned(cumr_bridge *bridge) {
    CUMR_ASSERT(bridge->stack.lock_depth > 0);
    if (CUMR_UNLIKELY(bridge->close_state) && bridge->stack.lock_depth == 1 && !bridge->parked &&
        bridge->is_open)
        close_now(bridge);
    if (--bridge->stack.lock_depth == 0) let_others_in(bridge);
}

static void unlock(cumr_bridge *bridge) {
    if (bridge->is_owned) unlock_owned(bridge);
    else if (bridge->hooks.unlock) bridge->hooks.unlock(bridge->hooks.user);
}

cumr_admission cumr_bridge_enter(cumr_bridge *bridge) {
    if (!bridge->is_open) return CUMR_CLOSED;
    if (bridge->is_owned) lock_owned(bridge);
    else if (bridge->hooks.lock) bridge->hooks.lock(bridge->hooks.user);
    else if (bridge->thread != cumr_this_thread()->serial) return CUMR_WRONG_THREAD;
    cumr_admission admission = bridge->is_open ? CUMR_ENTERED : CUMR_CLOSED;
    /* Newcomers could keep a state from ever being idle. */
    if (CUMR_UNLIKELY(bridge->close_state) && bridge->is_open && bridge->stack.lock_depth == 1 &&
        !parked_here)
        admission = CUMR_CLOSING;
    if (admission != CUMR_ENTERED) unlock(bridge);
    return admission;
}

/* There is no trying a host's lock, so only a thread that has a policy's keeps away from it. */
cumr_admission cumr_bridge_enter_if_free(cumr_bridge *bridge) {
    if (bridge->hooks.lock && cumr_thread_state.scripts_locked) return CUMR_WRONG_THREAD;
    if (!bridge->is_owned || bridge->thread == cumr_this_thread()->serial)
        return cumr_bridge_enter(bridge);
    if (!cumr_turns_try(&bridge->turns)) return CUMR_WRONG_THREAD;
    come_in(bridge);
    if (bridge->is_open) return cumr_bridge_enter(bridge);
    let_others_in(bridge);
    return CUMR_CLOSED;
}

/* The caller may be inside another state, whose lock this one's holder may be waiting for. So it
 * waits only briefly, and not at all for a host's lock. */
bool cumr_bridge_enter_if_idle(cumr_bridge *bridge) {
    enum { TRIES = 1000, PAUSE_NANOSECONDS = 100 * 1000 };
    uint64_t self = cumr_this_thread()->serial;
    if (!bridge->is_open || (bridge->hooks.lock && cumr_thread_state.script != bridge))
        return false;
    if (bridge->is_owned && bridge->thread != self) {
        for (int tries = 0; !cumr_turns_try(&bridge->turns); cumr_sleep(PAUSE_NANOSECONDS))
            if (++tries == TRIES) return false;
        come_in(bridge);
    }
    if (bridge->is_owned) lock_owned(bridge);
    else if (cumr_bridge_enter(bridge) != CUMR_ENTERED) return false;
    bool is_idle = bridge->is_open && !bridge->close_state && !bridge->stack.nesting &&
                   !bridge->stack.overrides_running && !bridge->parked;
    if (!is_idle) unlock(bridge);
    return is_idle;
}

void cumr_bridge_leave(cumr_bridge *bridge) {
    CUMR_ASSERT_LOCKED(bridge);
    /* A Lua caller may be in an override that the bridge knows nothing of; it polls for itself. */
    if (CUMR_UNLIKELY(bridge->first_task) && !bridge->stack.nesting &&
        cumr_thread_state.script != bridge)
        cumr_bridge_drain(bridge);
    if (CUMR_UNLIKELY(bridge->wants_collection) && !bridge->stack.nesting && !bridge->close_state)
        cumr_collector_collect(bridge, bridge->coroutine);
    unlock(bridge);
}

/* The coroutine stays in the middle of this call, so those who come meanwhile get another. */
void cumr_bridge_run_unlocked(cumr_bridge *bridge, lua_State *L, void (*function)(void *),
                              void *argument) {
    CUMR_ASSERT(bridge->is_owned && bridge->stack.nesting);
    if (parked_here == MOST_PARKS) cumr_lua_error(L, "C stack overflow");
    lua_State *own = bridge->coroutine;
    bridge->coroutine = cumr_bridge_take_coroutine(bridge, L);
    cumr_call_stack stack = bridge->stack;
    cumr_budget budget = bridge->limits->budget;
    bridge->stack = (cumr_call_stack){0};
    cumr_thread_state.parked_nesting += (uint16_t)stack.nesting;
    bridge->limits->budget = (cumr_budget){.allowed = CUMR_NO_LIMIT};
    bridge->parked++;
    parked_here++;
    let_others_in(bridge);

    function(argument);

    lock_owned(bridge);
    parked_here--;
    bridge->parked--;
    CUMR_ASSERT(bridge->stack.lock_depth == 1 && bridge->parked >= parked_here);
    bridge->stack = stack;
    cumr_thread_state.parked_nesting -= (uint16_t)stack.nesting;
    bridge->limits->budget = budget;
    lua_State *unused = bridge->coroutine;
    CUMR_ASSERT(!lua_gettop(unused));
    bridge->coroutine = own;
    cumr_bridge_push(bridge, unused, CUMR_REF_COROUTINES);
    lua_pushthread(unused);
    lua_pushboolean(unused, true);
    lua_rawset(unused, -3);
    lua_pop(unused, 1);
}

void cumr_bridge_close_when_idle(cumr_bridge *bridge, void (*close_state)(void *), void *user) {
    cumr_bridge_retain(bridge);
    lock_owned(bridge);
    bridge->close_state = close_state;
    bridge->close_user = user;
    bool can_wait = bridge->stack.lock_depth == 1 && !parked_here;
    unlock_owned(bridge);
    if (can_wait) {
        pthread_mutex_lock(&bridge->queue_lock);
        while (!bridge->is_gone) pthread_cond_wait(&bridge->closed, &bridge->queue_lock);
        pthread_mutex_unlock(&bridge->queue_lock);
    }
    cumr_bridge_release(bridge);
}

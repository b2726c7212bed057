/* How C gets into a state and out again. */
#include "binding/binding.h"
#include "core/status.h"

/* Lua bounds the C calls of each lane alone, and every park moves on to a new one. */
enum { MOST_PARKS = 100 };

static _Thread_local int parked_here; /* this thread's share of a bridge's parked */

static void lock_owned(cumr_bridge *bridge) {
    uint64_t self = cumr_this_thread()->serial;
    if (atomic_load_explicit(&bridge->thread, memory_order_relaxed) != self) {
        pthread_mutex_lock(&bridge->mutex);
        atomic_store_explicit(&bridge->thread, self, memory_order_relaxed);
    }
    bridge->lock_depth++;
}

static void let_others_in(cumr_bridge *bridge) {
    atomic_store_explicit(&bridge->thread, 0, memory_order_relaxed);
    pthread_mutex_unlock(&bridge->mutex);
}

static void unlock_owned(cumr_bridge *bridge) {
    if (CUMR_UNLIKELY(bridge->close_state) && bridge->lock_depth == 1 && !bridge->parked &&
        bridge->is_open) {
        cumr_saved_error error; /* of the call that happens to be the last inside */
        cumr_error_set_aside(&error);
        bridge->close_state(bridge->close_user);
        cumr_error_restore(&error);
        pthread_cond_broadcast(&bridge->closed);
    }
    if (--bridge->lock_depth == 0) let_others_in(bridge);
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
    if (CUMR_UNLIKELY(bridge->close_state) && bridge->is_open && bridge->lock_depth == 1 &&
        !parked_here)
        admission = CUMR_CLOSING;
    if (admission != CUMR_ENTERED) unlock(bridge);
    return admission;
}

void cumr_bridge_leave(cumr_bridge *bridge) {
    /* A Lua caller may be in an override that the bridge knows nothing of; it polls for itself. */
    if (CUMR_UNLIKELY(bridge->first_task) && !bridge->nesting && cumr_thread_state.script != bridge)
        cumr_bridge_drain(bridge);
    if (CUMR_UNLIKELY(bridge->wants_collection) && !bridge->nesting && !bridge->close_state)
        cumr_collector_collect(bridge, bridge->lane);
    unlock(bridge);
}

void cumr_bridge_report(cumr_bridge *bridge, cumr_status status) {
    if (status == CUMR_OK) return;
    if (bridge->prints_reports || !bridge->is_open || cumr_has_report_callback()) {
        cumr_report(status, "%s", cumr_last_error());
        return;
    }
    if (!cumr_report_claim_turn()) return;
    lua_warning(bridge->lane, "cumr: ", 1);
    lua_warning(bridge->lane, cumr_last_error(), 0);
}

lua_State *cumr_bridge_take_lane(cumr_bridge *bridge, lua_State *L) {
    cumr_bridge_push(bridge, L, CUMR_REF_LANES);
    bool found = false;
    for (lua_pushnil(L); !found && lua_next(L, -2); lua_pop(L, 1)) found = lua_toboolean(L, -1);
    if (!found) lua_sethook(lua_newthread(L), NULL, 0, 0);
    lua_State *lane = lua_tothread(L, -1);
    lua_pushboolean(L, false);
    lua_rawset(L, -3);
    lua_pop(L, 1);
    return lane;
}

/* The lane stays in the middle of this call, so those who come meanwhile get another. */
void cumr_bridge_run_unlocked(cumr_bridge *bridge, lua_State *L, void (*function)(void *),
                              void *argument) {
    if (parked_here == MOST_PARKS) cumr_lua_error(L, "C stack overflow");
    lua_State *own = bridge->lane;
    bridge->lane = cumr_bridge_take_lane(bridge, L);
    int lock_depth = bridge->lock_depth, overrides_running = bridge->overrides_running;
    size_t nesting = bridge->nesting;
    cumr_budget budget = bridge->limits->budget;
    const cumr_request *request = bridge->request;
    bridge->request = NULL;
    bridge->lock_depth = bridge->overrides_running = 0;
    bridge->nesting = 0;
    cumr_thread_state.parked_nesting += nesting;
    bridge->limits->budget = (cumr_budget){.allowed = CUMR_NO_LIMIT};
    bridge->parked++;
    parked_here++;
    let_others_in(bridge);

    function(argument);

    lock_owned(bridge);
    parked_here--;
    bridge->parked--;
    bridge->lock_depth = lock_depth;
    bridge->nesting = nesting;
    cumr_thread_state.parked_nesting -= nesting;
    bridge->limits->budget = budget;
    bridge->overrides_running = overrides_running;
    bridge->request = request;
    lua_State *unused = bridge->lane;
    bridge->lane = own;
    cumr_bridge_push(bridge, unused, CUMR_REF_LANES);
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
    bool can_wait = bridge->lock_depth == 1 && !parked_here;
    unlock_owned(bridge);
    if (can_wait) {
        pthread_mutex_lock(&bridge->mutex);
        while (bridge->is_open) pthread_cond_wait(&bridge->closed, &bridge->mutex);
        pthread_mutex_unlock(&bridge->mutex);
    }
    cumr_bridge_release(bridge);
}

/* How C gets into a state, and calls it without letting an error out. */
#include "binding/binding.h"

#include <stdio.h>

enum { MOST_NESTING = 64, CALL_STACK = 6 };

static _Thread_local int parked_here; /* read only on slow paths */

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
        cumr_error_save(&error, CUMR_ERROR_SCRIPT);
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

static int describe(lua_State *L) {
    luaL_tolstring(L, 1, NULL);
    return 1;
}

/* Pops what was raised. A Lua caller is to get that very value, not only its text. */
CUMR_SLOW_PATH static cumr_status take_error(cumr_bridge *bridge, lua_State *lane, const char *what,
                                             bool is_for_lua) {
    lua_pushcfunction(lane, describe);
    lua_pushvalue(lane, -2);
    if (lua_type(lane, -1) == LUA_TSTRING) lua_remove(lane, -2);
    else lua_pcall(lane, 1, 1, 0);
    const char *text = lua_type(lane, -1) == LUA_TSTRING ? lua_tostring(lane, -1) : "(no message)";
    cumr_set_error(CUMR_ERROR_SCRIPT, "%s: %s", what, text);
    lua_pop(lane, 1);
    if (is_for_lua && !lua_isnil(lane, -1)) {
        snprintf(bridge->error_text, sizeof bridge->error_text, "%s", cumr_last_error());
        cumr_bridge_store(bridge, lane, CUMR_REF_ERROR);
    } else {
        lua_pop(lane, 1);
    }
    return CUMR_ERROR_SCRIPT;
}

cumr_status cumr_bridge_call_pushed(cumr_bridge *bridge, const char *what, lua_State *L,
                                    int argument_count) {
    lua_State *finalizing = bridge->finalizing;
    const void *script = cumr_thread_state.script;
    if (CUMR_UNLIKELY(bridge->nesting >= MOST_NESTING)) {
        lua_pop(L, argument_count + 1);
        return CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s: callbacks are nested more than %d deep", what,
                         MOST_NESTING);
    }
    bridge->nesting++;
    bridge->finalizing = NULL;
    cumr_thread_state.script = NULL;
    cumr_status status = CUMR_OK;
    if (CUMR_UNLIKELY(lua_pcall(L, argument_count, 0, 0) != LUA_OK))
        status = take_error(bridge, L, what, script == bridge && !finalizing);
    cumr_thread_state.script = script;
    bridge->finalizing = finalizing;
    bridge->nesting--;
    return status;
}

cumr_status cumr_bridge_call(cumr_bridge *bridge, const char *what, lua_CFunction function,
                             void *argument) {
    lua_State *lane = bridge->lane;
    if (CUMR_UNLIKELY(!lua_checkstack(lane, CALL_STACK)))
        return CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s: no room on Lua's stack", what);
    lua_pushcfunction(lane, function);
    lua_pushlightuserdata(lane, argument);
    return cumr_bridge_call_pushed(bridge, what, lane, 1);
}

void cumr_bridge_report(cumr_bridge *bridge, cumr_status status) {
    if (status == CUMR_OK) return;
    if (bridge->prints_reports || !bridge->is_open || cumr_has_report_callback()) {
        cumr_report(status, "%s", cumr_last_error());
        return;
    }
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
    lua_State *own = bridge->lane;
    bridge->lane = cumr_bridge_take_lane(bridge, L);
    int lock_depth = bridge->lock_depth, nesting = bridge->nesting;
    int overrides_running = bridge->overrides_running;
    bridge->lock_depth = bridge->nesting = bridge->overrides_running = 0;
    bridge->parked++;
    parked_here++;
    let_others_in(bridge);

    function(argument);

    lock_owned(bridge);
    parked_here--;
    bridge->parked--;
    bridge->lock_depth = lock_depth;
    bridge->nesting = nesting;
    bridge->overrides_running = overrides_running;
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

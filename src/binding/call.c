/* Calls into a state: protected, and within its limits. */
#include "binding/binding.h"

#include <stdio.h>

enum { CALL_STACK = 6 };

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

static cumr_status call_protected(cumr_bridge *bridge, const char *what, lua_State *L,
                                  int argument_count, bool is_for_lua) {
    int result = lua_pcall(L, argument_count, 0, 0);
    if (!CUMR_UNLIKELY(result != LUA_OK)) return CUMR_OK;
    cumr_status status = take_error(bridge, L, what, is_for_lua);
    /* Lua's words for it, which the script may have caught and raised again within its own. */
    if (!bridge->limits || !bridge->limits->heap.was_refused ||
        !strstr(cumr_last_error(), "not enough memory") ||
        strstr(cumr_last_error(), "max_heap_bytes"))
        return status;
    cumr_set_error(status, "%s: the script's heap would pass its cap of %zu bytes (max_heap_bytes)",
                   result == LUA_ERRMEM ? what : cumr_last_error(), bridge->limits->heap.cap);
    if (is_for_lua)
        snprintf(bridge->error_text, sizeof bridge->error_text, "%s", cumr_last_error());
    return status;
}

/* Each callback has a budget of its own, so that a release runs even while a spent call unwinds. A
 * call does not pay for the finalizers that happen to run in it. */
static cumr_status call_limited(cumr_bridge *bridge, const char *what, lua_State *L,
                                int argument_count, bool is_for_lua, bool is_charged) {
    cumr_limits *limits = bridge->limits;
    cumr_budget outer = limits->budget;
    cumr_budget_start(limits, L, limits->callback_instructions, "max_callback_instructions");
    cumr_status status = call_protected(bridge, what, L, argument_count, is_for_lua);
    if (CUMR_UNLIKELY(limits->budget.has_raised) && status == CUMR_OK) { /* a pcall came last */
        cumr_budget_describe(&limits->budget);
        status = CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s: %s", what, cumr_last_error());
    }
    cumr_budget_resume(limits, L, &outer, is_charged);
    if (bridge->nesting == 1) cumr_heap_end_call(&limits->heap, L, status != CUMR_OK);
    return status;
}

cumr_status cumr_bridge_call_pushed(cumr_bridge *bridge, const char *what, lua_State *L,
                                    int argument_count) {
    if (CUMR_UNLIKELY(bridge->nesting + cumr_thread_state.parked_nesting >= bridge->most_nesting)) {
        lua_pop(L, argument_count + 1);
        return CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s: callbacks are nested more than %zu deep%s", what,
                         bridge->most_nesting, bridge->limits ? " (max_nesting)" : "");
    }
    cumr_lua_call caller = cumr_lua_begin(bridge, NULL);
    bool is_for_lua = caller.script == bridge && !caller.finalizing;
    cumr_thread_state.script = NULL;
    bridge->nesting++;
    cumr_status status =
        bridge->limits
            ? call_limited(bridge, what, L, argument_count, is_for_lua, !caller.finalizing)
            : call_protected(bridge, what, L, argument_count, is_for_lua);
    bridge->nesting--;
    cumr_lua_end(bridge, caller);
    return status;
}

/* Returns the lane to go back to, if it had to change. */
static lua_State *avoid_finalizer(cumr_bridge *bridge) {
    lua_State *lane = bridge->lane;
    if (!CUMR_UNLIKELY(bridge->finalizing == lane) || !bridge->spare_lane) return NULL;
    bridge->lane = bridge->spare_lane;
    bridge->spare_lane = NULL;
    return lane;
}

static void restore_lane(cumr_bridge *bridge, lua_State *lane) {
    if (!CUMR_UNLIKELY(lane)) return;
    bridge->spare_lane = bridge->lane;
    bridge->lane = lane;
}

static cumr_status make_room(lua_State *lane, const char *what) {
    if (!CUMR_UNLIKELY(!lua_checkstack(lane, CALL_STACK))) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s: no room on Lua's stack", what);
}

cumr_status cumr_bridge_call(cumr_bridge *bridge, const char *what, lua_CFunction function,
                             void *argument) {
    lua_State *usual = avoid_finalizer(bridge), *lane = bridge->lane;
    cumr_status status = make_room(lane, what);
    if (status == CUMR_OK) {
        lua_pushcfunction(lane, function);
        lua_pushlightuserdata(lane, argument);
        status = cumr_bridge_call_pushed(bridge, what, lane, 1);
    }
    restore_lane(bridge, usual);
    return status;
}

void cumr_bridge_call_finalizer(cumr_bridge *bridge, lua_State *L) {
    cumr_saved_error error; /* of the call that the collector interrupts */
    cumr_error_set_aside(&error);
    cumr_lua_call call = cumr_lua_begin(bridge, L);
    lua_State *usual = avoid_finalizer(bridge), *lane = bridge->lane;
    cumr_status status = make_room(lane, "__gc");
    if (status == CUMR_OK) {
        lua_xmove(L, lane, 2);
        status = cumr_bridge_call_pushed(bridge, "__gc", lane, 1);
    }
    restore_lane(bridge, usual);
    cumr_bridge_report(bridge, status);
    cumr_lua_end(bridge, call);
    cumr_error_restore(&error);
}

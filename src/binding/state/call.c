/* Calls into a state: protected, and within its limits. */
#include "binding/state/entry.h"
#include "binding/state/limits.h"
#include "core/base/status.h"

enum { CALL_STACK = 6 };

void cumr_bridge_report(cumr_bridge *bridge, cumr_status status) {
    if (status == CUMR_OK) return;
    if (bridge->prints_reports || !bridge->is_open || cumr_has_report_callback()) {
        cumr_report(status, "%s", cumr_last_error());
        return;
    }
    if (!cumr_report_claim_turn()) return;
    lua_warning(bridge->coroutine, "cumr: ", 1);
    lua_warning(bridge->coroutine, cumr_last_error(), 0);
}

static int describe(lua_State *L) {
    luaL_tolstring(L, 1, NULL);
    return 1;
}

/* A script may catch Lua's memory error and raise one of its own, so it is the heap that says
 * whether its cap is to blame. Once a C caller has been told, the calls around need not add it. */
static void blame_heap(cumr_heap_limit *heap, const char *what, int result, bool is_for_lua) {
    if (!heap->unmet_size && !(result == LUA_ERRMEM && heap->was_refused)) return;
    cumr_set_error(CUMR_ERROR_SCRIPT,
                   "%s: the script's heap would pass its cap of %zu bytes (max_heap_bytes)",
                   result == LUA_ERRMEM ? what : cumr_last_error(), heap->cap);
    if (!is_for_lua) heap->unmet_size = 0;
}

/* Pops what was raised. A Lua caller is to get that very value, not only its text. */
CUMR_SLOW_PATH static cumr_status take_error(cumr_bridge *bridge, lua_State *L, const char *what,
                                             int result, bool is_for_lua) {
    lua_pushcfunction(L, describe);
    lua_pushvalue(L, -2);
    if (lua_type(L, -1) == LUA_TSTRING) lua_remove(L, -2);
    else lua_pcall(L, 1, 1, 0);
    const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "(no message)";
    cumr_set_error(CUMR_ERROR_SCRIPT, "%s: %s", what, text);
    lua_pop(L, 1);
    if (bridge->limits) blame_heap(&bridge->limits->heap, what, result, is_for_lua);
    if (is_for_lua && !lua_isnil(L, -1)) {
        bridge->error_thread = cumr_this_thread()->serial;
        bridge->error_serial = cumr_error_serial();
        cumr_bridge_store(bridge, L, CUMR_REF_ERROR);
    } else {
        lua_pop(L, 1);
    }
    return CUMR_ERROR_SCRIPT;
}

static cumr_status call_protected(cumr_bridge *bridge, const char *what, lua_State *L,
                                  int argument_count, int result_count, bool is_for_lua) {
    int result = lua_pcall(L, argument_count, result_count, 0);
    return CUMR_UNLIKELY(result != LUA_OK) ? take_error(bridge, L, what, result, is_for_lua)
                                           : CUMR_OK;
}

/* Each callback has a budget of its own, so that a release runs even while a spent call unwinds. A
 * call does not pay for the finalizers that happen to run in it. */
static cumr_status call_limited(cumr_bridge *bridge, const char *what, lua_State *L,
                                int argument_count, int result_count, bool is_for_lua,
                                bool is_charged) {
    cumr_limits *limits = bridge->limits;
    cumr_budget outer = limits->budget;
    cumr_budget_start(limits, L, limits->callback_instructions, "max_callback_instructions");
    cumr_status status = call_protected(bridge, what, L, argument_count, result_count, is_for_lua);
    if (CUMR_UNLIKELY(limits->budget.has_raised) && status == CUMR_OK) { /* a pcall came last */
        cumr_budget_describe(&limits->budget);
        status = CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s: %s", what, cumr_last_error());
    }
    cumr_budget_resume(limits, L, &outer, is_charged);
    if (bridge->stack.nesting == 1) cumr_heap_end_call(&limits->heap, L, status != CUMR_OK);
    return status;
}

cumr_status cumr_bridge_call_pushed(cumr_bridge *bridge, const char *what, lua_State *L,
                                    int argument_count, int result_count) {
    CUMR_ASSERT(lua_status(L) == LUA_OK && lua_gettop(L) > argument_count);
    if (CUMR_UNLIKELY(bridge->stack.nesting + cumr_thread_state.parked_nesting >=
                      bridge->most_nesting)) {
        lua_pop(L, argument_count + 1);
        return CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s: callbacks are nested more than %zu deep%s", what,
                         bridge->most_nesting, bridge->limits ? " (max_nesting)" : "");
    }
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    bool is_for_lua = (caller.script == bridge || caller.allocating) && !caller.finalizing;
    cumr_thread_state.script = NULL;
    int top = CUMR_ASSERTIONS ? lua_gettop(L) : 0;
    size_t nesting = bridge->stack.nesting++;
    bridge->prepared = NULL; /* any script could change what a close has looked up */
    cumr_status status =
        bridge->limits ? call_limited(bridge, what, L, argument_count, result_count, is_for_lua,
                                      !caller.finalizing)
                       : call_protected(bridge, what, L, argument_count, result_count, is_for_lua);
    CUMR_ASSERT(bridge->stack.nesting == nesting + 1 && !cumr_thread_state.script);
    CUMR_ASSERT(lua_gettop(L) == top - argument_count - 1 + result_count ||
                (status != CUMR_OK && lua_gettop(L) == top - argument_count - 1));
    bridge->stack.nesting = nesting;
    cumr_lua_end(bridge, caller);
    return status;
}

/* Calls function(argument) or, with no function, the function and argument on top of from. */
static inline cumr_status call_on_coroutine(cumr_bridge *bridge, const char *what,
                                            lua_CFunction function, void *argument,
                                            lua_State *from) {
    lua_State *usual = bridge->coroutine, *L = usual;
    if (CUMR_UNLIKELY(bridge->finalizing == usual) && bridge->spare_coroutine) {
        L = bridge->coroutine = bridge->spare_coroutine;
        bridge->spare_coroutine = NULL;
    }
    bool has_room = lua_checkstack(L, CALL_STACK);
    if (has_room && function) {
        lua_pushcfunction(L, function);
        lua_pushlightuserdata(L, argument);
    } else if (has_room) {
        lua_xmove(from, L, 2);
    }
    cumr_status status = has_room
                             ? cumr_bridge_call_pushed(bridge, what, L, 1, 0)
                             : CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s: no room on Lua's stack", what);
    if (CUMR_UNLIKELY(L != usual)) {
        bridge->spare_coroutine = bridge->coroutine;
        bridge->coroutine = usual;
    }
    return status;
}

cumr_status cumr_bridge_call(cumr_bridge *bridge, const char *what, lua_CFunction function,
                             void *argument) {
    return call_on_coroutine(bridge, what, function, argument, NULL);
}

void cumr_bridge_call_finalizer(cumr_bridge *bridge, lua_State *L) {
    /* The collector may have interrupted a call that has failed. */
    CUMR_KEEPING_ERROR(CUMR_LUA_CALL_CORE(
        bridge, L, cumr_bridge_report(bridge, call_on_coroutine(bridge, "__gc", NULL, NULL, L))));
}

/* The records of Lua's calls of overrides. */
#include "binding/state/override_calls.h"

enum { STACK_FOR_SEARCH = 6 };

static cumr_override_call *push_new(const cumr_bridge *bridge, lua_State *L) {
    cumr_override_call *call = lua_newuserdatauv(L, sizeof *call, 1);
    cumr_bridge_push(bridge, L, CUMR_REF_SENTINEL);
    *call = (cumr_override_call){.sentinel = lua_touserdata(L, -1), .L = L};
    lua_pop(L, 1);
    cumr_bridge_push(bridge, L, CUMR_CALL_TYPE);
    lua_setmetatable(L, -2);
    return call;
}

/* Pushes the table of chains, and then this Lua thread's chain or nil. */
static cumr_override_call *push_chain(const cumr_bridge *bridge, lua_State *L) {
    cumr_bridge_push(bridge, L, CUMR_REF_CALLS);
    lua_pushthread(L);
    lua_rawget(L, -2);
    return lua_touserdata(L, -1);
}

CUMR_SLOW_PATH static cumr_override_call *begin_chain(cumr_bridge *bridge, lua_State *L) {
    cumr_override_call *call = push_new(bridge, L);
    bool is_main = lua_pushthread(L);
    lua_pushvalue(L, -2);
    lua_rawset(L, -5);
    if (!is_main) return call;
    lua_pushvalue(L, -1);
    cumr_bridge_store(bridge, L, CUMR_REF_MAIN_CALL);
    return bridge->main_call = call;
}

/* What it looks through stays on the stack beneath the record, which is quicker. */
cumr_override_call *cumr_override_call_push(cumr_bridge *bridge, lua_State *L) {
    cumr_override_call *call = bridge->main_call;
    if (call && call->L == L) cumr_bridge_push(bridge, L, CUMR_REF_MAIN_CALL);
    else call = push_chain(bridge, L);
    if (CUMR_UNLIKELY(!call)) call = begin_chain(bridge, L);
    for (; call->number; call = call->inner) {
        if (!call->inner) {
            call->inner = push_new(bridge, L);
            lua_setiuservalue(L, -2, 1);
        }
        lua_getiuservalue(L, -1, 1);
        lua_replace(L, -2);
    }
    CUMR_ASSERT(call->L == L && lua_touserdata(L, -1) == call);
    return call;
}

static cumr_override_call *innermost(cumr_override_call *call) {
    if (!call || !call->number) return NULL;
    while (call->inner && call->inner->number) call = call->inner;
    return call;
}

/* A search drops the idle chains that it meets, so that many coroutines do not slow the next. */
cumr_override_call *cumr_override_call_current(const cumr_bridge *bridge, lua_State *L) {
    if (bridge->calls_begun == bridge->calls_ended) return NULL;
    int chains = lua_gettop(L) + 1;
    cumr_override_call *found = innermost(push_chain(bridge, L));
    bool is_own = found && found->nesting == bridge->stack.nesting;
    for (lua_pushnil(L); !is_own && lua_next(L, chains); lua_pop(L, 1)) {
        cumr_override_call *chain = lua_touserdata(L, -1), *other = innermost(chain);
        if (!other && chain != bridge->main_call) {
            lua_pushvalue(L, -2);
            lua_pushnil(L);
            lua_rawset(L, chains);
        } else if (other && lua_status(other->L) == LUA_OK &&
                   other->thread == cumr_this_thread()->serial &&
                   (!found || found->number < other->number)) {
            found = other;
        }
    }
    lua_settop(L, chains - 1);
    return found;
}

CUMR_SLOW_PATH bool cumr_lua_is_in_override(const cumr_bridge *bridge, lua_State *L) {
    if (bridge->stack.overrides_running) return true;
    if (bridge->calls_begun == bridge->calls_ended) return false;
    return !lua_checkstack(L, STACK_FOR_SEARCH) || cumr_override_call_current(bridge, L);
}

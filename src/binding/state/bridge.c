/* Making a bridge, finding it and freeing it. */
#include "binding/state/bridge.h"

#include "binding/state/errors.h"

#define REGISTRY_KEY "cumr.bridge"

enum { DEFAULT_NESTING = 64 };

void cumr_bridge_retain(cumr_bridge *bridge) {
    atomic_fetch_add_explicit(&bridge->references, 1, memory_order_relaxed);
}

void cumr_bridge_release(cumr_bridge *bridge) {
    if (atomic_fetch_sub(&bridge->references, 1) != 1) return;
    CUMR_ASSERT(!bridge->is_open && !bridge->first_task && !bridge->pending_bytes);
    free(bridge->slots);
    free(bridge->origins);
    free(bridge);
}

cumr_bridge *cumr_bridge_of(lua_State *L) {
    lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
    cumr_bridge **sentinel = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return sentinel ? *sentinel : NULL;
}

static void new_table(cumr_bridge *bridge, lua_State *L, cumr_ref ref, const char *weakness) {
    lua_newtable(L);
    if (weakness) {
        lua_createtable(L, 0, 1);
        lua_pushstring(L, weakness);
        lua_setfield(L, -2, "__mode");
        lua_setmetatable(L, -2);
    }
    cumr_bridge_store(bridge, L, ref);
}

cumr_bridge *cumr_bridge_create(lua_State *L, lua_CFunction shut_down) {
    cumr_bridge **sentinel = lua_newuserdatauv(L, sizeof(cumr_bridge *), 0);
    *sentinel = NULL;
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, shut_down);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);

    cumr_bridge *bridge = aligned_alloc(alignof(cumr_bridge), sizeof *bridge);
    if (!bridge) cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    *bridge = (cumr_bridge){.references = 1,
                            .is_open = true,
                            .closed = PTHREAD_COND_INITIALIZER,
                            .queue_lock = PTHREAD_MUTEX_INITIALIZER,
                            .most_nesting = DEFAULT_NESTING};
    cumr_turns_init(&bridge->turns);
    *sentinel = bridge;
    cumr_lua_note_thread(bridge);

    for (int ref = 0; ref < CUMR_REF_COUNT; ref++) {
        lua_pushboolean(L, false);
        bridge->refs[ref] = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    lua_pushvalue(L, -1);
    cumr_bridge_store(bridge, L, CUMR_REF_SENTINEL);
    new_table(bridge, L, CUMR_REF_PROXIES, "k");
    new_table(bridge, L, CUMR_REF_WEAK, "v");
    new_table(bridge, L, CUMR_REF_STRONG, NULL);
    new_table(bridge, L, CUMR_REF_CALLS, "k");
    new_table(bridge, L, CUMR_REF_DEVICES, NULL);
    new_table(bridge, L, CUMR_REF_COROUTINES, NULL);
    static const char *const methods[] = {"allocate",  "deallocate", "on_exhausted", "trim",
                                          "on_events", "on_timer",   "on_pressure",  "on_level"};
    for (int i = 0; i <= CUMR_REF_ON_LEVEL - CUMR_REF_ALLOCATE; i++) {
        lua_pushstring(L, methods[i]);
        cumr_bridge_store(bridge, L, (cumr_ref)(CUMR_REF_ALLOCATE + i));
    }
    bridge->coroutine = cumr_bridge_take_coroutine(bridge, L);
    return bridge;
}

void cumr_bridge_publish(const cumr_bridge *bridge, lua_State *L) {
    cumr_bridge_push(bridge, L, CUMR_REF_SENTINEL);
    lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
}

lua_State *cumr_bridge_take_coroutine(cumr_bridge *bridge, lua_State *L) {
    cumr_bridge_push(bridge, L, CUMR_REF_COROUTINES);
    bool found = false;
    for (lua_pushnil(L); !found && lua_next(L, -2); lua_pop(L, 1)) found = lua_toboolean(L, -1);
    if (!found) lua_sethook(lua_newthread(L), NULL, 0, 0);
    lua_State *coroutine = lua_tothread(L, -1);
    lua_pushboolean(L, false);
    lua_rawset(L, -3);
    lua_pop(L, 1);
    return coroutine;
}

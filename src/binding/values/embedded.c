/* Running the files of lua/cumr/, which are compiled in. */
#include "binding/state/tasks.h"
#include "binding/values/tables.h"

void cumr_lua_run_source(lua_State *L, const char *name, int arguments) {
    const cumr_lua_source *source = cumr_lua_sources;
    while (strcmp(source->name, name) != 0) source++;
    lua_pushfstring(L, CUMR_OWN_SOURCE "%s", name);
    if (luaL_loadbufferx(L, (const char *)source->text, source->size, lua_tostring(L, -1), "t"))
        lua_error(L);
    lua_replace(L, -2);
    lua_insert(L, -1 - arguments);
    lua_call(L, arguments, 1);
}

/* The name "resources" gives what that file returned when the module was opened. */
static int require_for_lua(lua_State *L) {
    const char *name = luaL_checkstring(L, 1);
    if (strcmp(name, "resources") == 0) cumr_bridge_push(cumr_lua_bridge(L), L, CUMR_REF_CLASSES);
    else cumr_lua_require(cumr_lua_bridge(L), L, name);
    return 1;
}

void cumr_lua_require(const cumr_bridge *bridge, lua_State *L, const char *name) {
    const char *key = lua_pushfstring(L, CUMR_OWN_SOURCE "%s", name);
    if (lua_getfield(L, LUA_REGISTRYINDEX, key) == LUA_TNIL) {
        lua_pop(L, 1);
        cumr_bridge_push(bridge, L, CUMR_REF_MODULE);
        cumr_bridge_push(bridge, L, CUMR_REF_SENTINEL);
        lua_pushcclosure(L, require_for_lua, 1);
        cumr_lua_run_source(L, name, 2);
        lua_pushvalue(L, -1);
        lua_setfield(L, LUA_REGISTRYINDEX, key);
    }
    lua_replace(L, -2);
}

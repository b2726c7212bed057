#include "binding/parts.h"

static int require_part(lua_State *L) {
    cumr_lua_push_part(L, luaL_checkstring(L, 1));
    return 1;
}

void cumr_lua_push_part(lua_State *L, const char *name) {
    const char *key = lua_pushfstring(L, CUMR_OWN_SOURCE "%s", name);
    if (lua_getfield(L, LUA_REGISTRYINDEX, key) == LUA_TNIL) {
        const cumr_lua_source *source = cumr_lua_sources;
        while (strcmp(source->name, name) != 0) source++;
        lua_pop(L, 1);
        if (luaL_loadbufferx(L, (const char *)source->text, source->size, key, "t")) lua_error(L);
        lua_pushcfunction(L, luaopen_cumr);
        lua_call(L, 0, 1);
        lua_pushcfunction(L, require_part);
        lua_call(L, 2, 1);
        lua_pushvalue(L, -1);
        lua_setfield(L, LUA_REGISTRYINDEX, key);
    }
    lua_replace(L, -2);
}

static int call_with_env(lua_State *L, const char *part, const char *function, const char *text) {
    if (!lua_istable(L, 1)) cumr_lua_type_error(L, 1, "env", "the table that the script got");
    cumr_lua_check_text(L, 2, text);
    cumr_lua_push_part(L, part);
    lua_getfield(L, -1, function);
    lua_insert(L, 1);
    lua_pop(L, 1);
    lua_call(L, lua_gettop(L) - 1, 1);
    return 1;
}

int cumr_lua_keep(lua_State *L) {
    if (!lua_istable(L, 3) && !lua_isfunction(L, 3) && lua_istable(L, 1))
        cumr_lua_type_error(L, 3, "what to keep", "a class, a function or a table");
    return call_with_env(L, "keeping", "keep", "name");
}

int cumr_lua_settings_under(lua_State *L) {
    return call_with_env(L, "settings", "under", "prefix");
}

/* Small helpers for tables. */
#include "binding/values/tables.h"

void cumr_lua_set_functions(const cumr_bridge *bridge, lua_State *L, const luaL_Reg *functions) {
    if (!functions) return;
    cumr_bridge_push(bridge, L, CUMR_REF_SENTINEL);
    luaL_setfuncs(L, functions, 1);
}

void cumr_lua_set_integer(lua_State *L, const char *name, uint64_t value) {
    lua_pushinteger(L, value < LUA_MAXINTEGER ? (lua_Integer)value : LUA_MAXINTEGER);
    lua_setfield(L, -2, name);
}

void cumr_lua_set_text(lua_State *L, const char *name, const char *text) {
    lua_pushstring(L, text);
    lua_setfield(L, -2, name);
}

void cumr_lua_copy_table(lua_State *L) {
    lua_newtable(L);
    for (lua_pushnil(L); lua_next(L, -3);) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
        lua_rawset(L, -4);
    }
    lua_replace(L, -2);
}

void cumr_lua_append(lua_State *L) {
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

void cumr_lua_set_raw_field(lua_State *L, int index, const char *name) {
    CUMR_ASSERT(index > 0 && lua_istable(L, index));
    lua_pushstring(L, name);
    lua_insert(L, -2);
    lua_rawset(L, index);
}

void cumr_lua_set_raw_flag(lua_State *L, int index, const char *name, bool value) {
    lua_pushboolean(L, value);
    cumr_lua_set_raw_field(L, index, name);
}

void cumr_lua_call_field(lua_State *L, const char *name, int arguments, int results) {
    lua_getfield(L, -1, name);
    lua_replace(L, -2);
    lua_insert(L, -1 - arguments);
    lua_call(L, arguments, results);
}

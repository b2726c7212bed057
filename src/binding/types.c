/* The metatables of the module's userdata types, and small helpers for tables. */
#include "binding/binding.h"

void cumr_lua_set_functions(lua_State *L, int sentinel, const luaL_Reg *functions) {
    if (!functions) return;
    lua_pushvalue(L, sentinel);
    luaL_setfuncs(L, functions, 1);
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

/* The second upvalue has the methods, and the third the properties. */
static int index_object(lua_State *L) {
    lua_pushvalue(L, 2);
    if (lua_rawget(L, lua_upvalueindex(2)) != LUA_TNIL) return 1;
    lua_pushvalue(L, 2);
    if (lua_rawget(L, lua_upvalueindex(3)) == LUA_TNIL) return 1;
    const cumr_property *property = lua_touserdata(L, -1);
    property->push(cumr_lua_bridge(L), L);
    return 1;
}

static int refuse_assignment(lua_State *L) {
    luaL_getmetafield(L, 1, "__name");
    const char *type = lua_tostring(L, -1);
    cumr_lua_error(L, "cannot set '%s': a %s is read-only", luaL_tolstring(L, 2, NULL), type);
}

void cumr_lua_define_type(cumr_bridge *bridge, lua_State *L, int sentinel,
                          const cumr_lua_type *type) {
    lua_newtable(L);
    int methods = lua_gettop(L);
    cumr_lua_set_functions(L, sentinel, type->methods);

    lua_newtable(L);
    lua_pushstring(L, type->name);
    lua_setfield(L, -2, "__name");
    lua_pushstring(L, type->name); /* hidden, so that its functions get only their own type */
    lua_setfield(L, -2, "__metatable");
    lua_pushcfunction(L, refuse_assignment);
    lua_setfield(L, -2, "__newindex");

    lua_pushvalue(L, sentinel);
    lua_pushvalue(L, methods);
    lua_newtable(L);
    for (const cumr_property *property = type->properties; property && property->name; property++) {
        lua_pushlightuserdata(L, (void *)property);
        lua_setfield(L, -2, property->name);
    }
    lua_pushcclosure(L, index_object, 3);
    lua_setfield(L, -2, "__index");

    cumr_lua_set_functions(L, sentinel, type->metamethods);

    cumr_bridge_store(bridge, L, type->ref);
}

void cumr_lua_set_integer(lua_State *L, const char *name, uint64_t value) {
    lua_pushinteger(L, value < LUA_MAXINTEGER ? (lua_Integer)value : LUA_MAXINTEGER);
    lua_setfield(L, -2, name);
}

void cumr_lua_set_text(lua_State *L, const char *name, const char *text) {
    lua_pushstring(L, text);
    lua_setfield(L, -2, name);
}

void cumr_lua_append(lua_State *L) {
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
}

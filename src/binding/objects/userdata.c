/* The metatables of the module's userdata types, and checks of their values. */
#include "binding/objects/userdata.h"

/* What overrides often read of their base's Buffer, and what a promised one knows as well. */
static bool is_plain_to_see(const cumr_property *property) {
    return strcmp(property->name, "ptr") == 0 || strcmp(property->name, "size") == 0;
}

/* The second upvalue has the methods, and the third the properties. */
static int index_object(lua_State *L) {
    lua_pushvalue(L, 2);
    if (lua_rawget(L, lua_upvalueindex(2)) != LUA_TNIL) return 1;
    lua_pushvalue(L, 2);
    if (lua_rawget(L, lua_upvalueindex(3)) == LUA_TNIL) return 1;
    const cumr_property *property = lua_touserdata(L, -1);
    cumr_bridge *bridge = cumr_lua_bridge_as_it_is(L);
    bool is_ready = bridge && bridge->keep_promise && is_plain_to_see(property);
    property->push(is_ready ? bridge : cumr_lua_begin_function(bridge, L), L);
    return 1;
}

static int refuse_assignment(lua_State *L) {
    luaL_getmetafield(L, 1, "__name");
    const char *type = lua_tostring(L, -1);
    cumr_lua_error(L, "cannot set '%s': a %s is read-only", luaL_tolstring(L, 2, NULL), type);
}

void cumr_lua_define_type(cumr_bridge *bridge, lua_State *L, const cumr_lua_type *type) {
    CUMR_ASSERT(!bridge->types[type->ref]);
    bridge->types[type->ref] = type;
    lua_newtable(L);
    int methods = lua_gettop(L);
    cumr_lua_set_functions(bridge, L, type->methods);

    lua_newtable(L);
    cumr_lua_set_text(L, "__name", type->name);
    /* Hidden, so that its functions get only their own type. */
    cumr_lua_set_text(L, "__metatable", type->name);
    lua_pushcfunction(L, refuse_assignment);
    lua_setfield(L, -2, "__newindex");

    cumr_bridge_push(bridge, L, CUMR_REF_SENTINEL);
    lua_pushvalue(L, methods);
    lua_newtable(L);
    for (const cumr_property *property = type->properties; property && property->name; property++) {
        lua_pushlightuserdata(L, (void *)property);
        lua_setfield(L, -2, property->name);
    }
    lua_pushcclosure(L, index_object, 3);
    lua_setfield(L, -2, "__index");

    cumr_lua_set_functions(bridge, L, type->metamethods);

    cumr_bridge_store(bridge, L, type->ref);
}

CUMR_SLOW_PATH _Noreturn static void refuse(lua_State *L, int index, const char *name,
                                            const cumr_lua_type *type) {
    char expected[32]; /* not on Lua's stack, where it would pass for a missing argument */
    snprintf(expected, sizeof expected, "a %s", type->name);
    cumr_lua_type_error(L, index, name, expected);
}

void *cumr_lua_check_type(const cumr_bridge *bridge, lua_State *L, int index, cumr_ref type,
                          const char *name) {
    void *self = cumr_lua_test(bridge, L, index, type);
    if (!self) refuse(L, index, name, bridge->types[type]);
    return self;
}

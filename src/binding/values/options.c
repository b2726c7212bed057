/* Tables of options. */
#include "binding/values/arguments.h"

unsigned cumr_lua_place_among(lua_State *L, int index, const char *const *names) {
    for (unsigned i = 0; names && names[i] && lua_type(L, index) == LUA_TSTRING; i++)
        if (strcmp(lua_tostring(L, index), names[i]) == 0) return i + 1;
    return 0;
}

static const char *push_joined(lua_State *L, const char *const *names) {
    luaL_Buffer list;
    luaL_buffinit(L, &list);
    for (; *names; names++) {
        luaL_addstring(&list, *names);
        if (names[1]) luaL_addstring(&list, ", ");
    }
    luaL_pushresult(&list);
    return lua_tostring(L, -1);
}

void cumr_lua_refuse_key(lua_State *L, int key, const char *noun, const char *const *known) {
    const char *given = luaL_tolstring(L, key, NULL);
    if (!known) cumr_lua_error(L, "unknown %s '%s'; there are no %ss", noun, given, noun);
    cumr_lua_error(L, "unknown %s '%s'; the %ss are %s", noun, given, noun, push_joined(L, known));
}

bool cumr_lua_check_options(lua_State *L, int index, const char *const *known) {
    if (lua_isnoneornil(L, index)) return false;
    if (!lua_istable(L, index)) cumr_lua_type_error(L, index, "options", "a table");
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
        if (!cumr_lua_place_among(L, -2, known))
            cumr_lua_refuse_key(L, lua_absindex(L, -2), "option", known);
    return true;
}

bool cumr_lua_push_option(lua_State *L, int index, const char *name) {
    if (lua_istable(L, index)) return lua_getfield(L, index, name) != LUA_TNIL;
    lua_pushnil(L);
    return false;
}

bool cumr_lua_size_option(lua_State *L, int index, const char *name, size_t *size) {
    bool is_given = cumr_lua_push_option(L, index, name);
    if (is_given) *size = cumr_lua_check_size(L, lua_gettop(L), name);
    lua_pop(L, 1);
    return is_given;
}

bool cumr_lua_flag_option(lua_State *L, int index, const char *name) {
    if (cumr_lua_push_option(L, index, name) && !lua_isboolean(L, -1))
        cumr_lua_type_error(L, -1, name, "a boolean");
    bool is_set = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return is_set;
}

unsigned cumr_lua_choice_option(lua_State *L, int index, const char *name,
                                const char *const *choices) {
    bool is_given = cumr_lua_push_option(L, index, name);
    unsigned place = cumr_lua_place_among(L, -1, choices);
    if (is_given && !place) {
        const char *given = luaL_tolstring(L, lua_gettop(L), NULL);
        cumr_lua_error(L, "%s cannot be '%s'; the choices are %s", name, given,
                       push_joined(L, choices));
    }
    lua_pop(L, 1);
    return place;
}

void cumr_lua_push_options(lua_State *L, int index, const char *const *known) {
    lua_settop(L, index);
    cumr_lua_check_options(L, index, known);
    for (; *known; known++) cumr_lua_push_option(L, index, *known);
}

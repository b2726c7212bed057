/* Raising errors in Lua. */
#include "binding/state/errors.h"

#include <errno.h>

CUMR_SLOW_PATH void cumr_lua_error(lua_State *L, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    lua_pushvfstring(L, format, arguments);
    va_end(arguments);
    lua_Debug frame;
    int level = 1;
    while (lua_getstack(L, level, &frame) && lua_getinfo(L, "Sl", &frame) &&
           (frame.currentline < 0 || cumr_lua_is_own_frame(&frame)))
        level++;
    luaL_where(L, level);
    lua_insert(L, -2);
    lua_concat(L, 2);
    lua_error(L);
    __builtin_unreachable();
}

CUMR_SLOW_PATH void cumr_lua_raise(cumr_bridge *bridge, lua_State *L, cumr_status status) {
    if (status != CUMR_ERROR_SCRIPT || bridge->error_serial != cumr_error_serial() ||
        bridge->error_thread != cumr_this_thread()->serial)
        cumr_lua_error(L, "%s", cumr_last_error());
    bridge->error_thread = 0;
    cumr_bridge_push(bridge, L, CUMR_REF_ERROR);
    lua_pushboolean(L, false);
    cumr_bridge_store(bridge, L, CUMR_REF_ERROR);
    lua_error(L);
    __builtin_unreachable();
}

CUMR_SLOW_PATH int cumr_lua_outcome(cumr_bridge *bridge, lua_State *L, cumr_status status) {
    if (status == CUMR_OK) {
        lua_pushboolean(L, true);
        return 1;
    }
    const char *code = cumr_status_name(status);
    if (status == CUMR_ERROR_IO && errno == ETIMEDOUT) code = "timeout";
    else if (status == CUMR_ERROR_IO && errno == EPIPE) code = "closed";
    else if (status != CUMR_ERROR_IO && status != CUMR_ERROR_OUT_OF_MEMORY &&
             status != CUMR_ERROR_REFUSED)
        cumr_lua_raise(bridge, L, status);
    lua_pushnil(L);
    lua_pushstring(L, cumr_last_error());
    lua_pushstring(L, code);
    return 3;
}

static const char *type_name(lua_State *L, int index) {
    if (lua_isnone(L, index)) return "nothing";
    if (luaL_getmetafield(L, index, "__name") == LUA_TSTRING) return lua_tostring(L, -1);
    return luaL_typename(L, index);
}

CUMR_SLOW_PATH void cumr_lua_type_error(lua_State *L, int index, const char *name,
                                        const char *expected) {
    if (!name)
        cumr_lua_error(L, "self must be %s, got %s; call methods with ':', not '.'", expected,
                       type_name(L, index));
    cumr_lua_error(L, "%s must be %s, got %s", name, expected,
                   type_name(L, lua_absindex(L, index)));
}

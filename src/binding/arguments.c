/* Checking arguments, and raising errors that name them. */
#include "binding/binding.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

static void push_position(lua_State *L) {
    lua_Debug frame;
    for (int level = 1; lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Sl", &frame);
        if (frame.currentline < 0 || cumr_lua_is_own_frame(&frame)) continue;
        luaL_where(L, level);
        return;
    }
    lua_pushliteral(L, "");
}

CUMR_SLOW_PATH void cumr_lua_error(lua_State *L, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    lua_pushvfstring(L, format, arguments);
    va_end(arguments);
    push_position(L);
    lua_insert(L, -2);
    lua_concat(L, 2);
    lua_error(L);
    __builtin_unreachable();
}

CUMR_SLOW_PATH void cumr_lua_raise(cumr_bridge *bridge, lua_State *L, cumr_status status) {
    if (status != CUMR_ERROR_SCRIPT || strcmp(bridge->error_text, cumr_last_error()) != 0)
        cumr_lua_error(L, "%s", cumr_last_error());
    bridge->error_text[0] = '\0';
    cumr_bridge_push(bridge, L, CUMR_REF_ERROR);
    lua_pushboolean(L, false);
    cumr_bridge_store(bridge, L, CUMR_REF_ERROR);
    lua_error(L);
    __builtin_unreachable();
}

CUMR_SLOW_PATH int cumr_lua_fail(cumr_bridge *bridge, lua_State *L, cumr_status status) {
    const char *code = cumr_status_name(status);
    if (status == CUMR_ERROR_IO && errno == ETIMEDOUT) code = "timeout";
    else if (status == CUMR_ERROR_IO && errno == EPIPE) code = "closed";
    else if (status != CUMR_ERROR_IO && status != CUMR_ERROR_OUT_OF_MEMORY)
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
    cumr_lua_error(L, "%s must be %s, got %s", name, expected,
                   type_name(L, lua_absindex(L, index)));
}

CUMR_SLOW_PATH void cumr_lua_self_error(lua_State *L, const char *expected) {
    cumr_lua_error(L, "self must be %s, got %s; call methods with ':', not '.'", expected,
                   type_name(L, 1));
}

size_t cumr_lua_check_count(lua_State *L, int index, const char *name) {
    if (CUMR_UNLIKELY(lua_type(L, index) != LUA_TNUMBER))
        cumr_lua_type_error(L, index, name, "a number");
    int is_whole;
    lua_Integer count = lua_tointegerx(L, index, &is_whole);
    if (is_whole && count >= 0) return (size_t)count;
    lua_Number number = lua_tonumber(L, index);
    if (isnan(number)) cumr_lua_error(L, "%s must be a number, got NaN", name);
    const char *cause = "must be an integer, not fractional";
    if (number < 0) cause = "must not be negative";
    else if (number >= (lua_Number)LUA_MAXINTEGER) cause = "is too large: it overflows 63 bits";
    cumr_lua_error(L, "%s %s (got %s)", name, cause, luaL_tolstring(L, index, NULL));
}

const char *cumr_lua_check_text(lua_State *L, int index, const char *name) {
    if (lua_type(L, index) != LUA_TSTRING) cumr_lua_type_error(L, index, name, "a string");
    size_t length;
    const char *text = lua_tolstring(L, index, &length);
    if (strlen(text) != length) cumr_lua_error(L, "%s contains a zero byte", name);
    return text;
}

size_t cumr_lua_check_size(lua_State *L, int index, const char *name) {
    if (lua_type(L, index) == LUA_TNUMBER) return cumr_lua_check_count(L, index, name);
    if (lua_type(L, index) != LUA_TSTRING)
        cumr_lua_type_error(L, index, name, "a number or text such as \"512MiB\"");
    size_t size;
    if (cumr_parse_size(cumr_lua_check_text(L, index, name), &size) != CUMR_OK)
        cumr_lua_error(L, "%s: %s", name, cumr_last_error());
    return size;
}

size_t cumr_lua_check_list(lua_State *L, int index, const char *name, size_t longest) {
    if (!lua_istable(L, index)) cumr_lua_type_error(L, index, name, "a list");
    size_t length = lua_rawlen(L, index), keys = 0;
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) keys++;
    if (keys != length) cumr_lua_error(L, "%s must be a list, with no other keys or gaps", name);
    if (length > longest)
        cumr_lua_error(L, "%s has %I entries; the most is %I", name, (lua_Integer)length,
                       (lua_Integer)longest);
    return length;
}

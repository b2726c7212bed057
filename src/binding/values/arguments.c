/* Checking arguments. */
#include "binding/values/arguments.h"

#include <limits.h>
#include <math.h>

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

const char *cumr_lua_optional_text(lua_State *L, int index, const char *name) {
    return lua_isnoneornil(L, index) ? NULL : cumr_lua_check_text(L, index, name);
}

int cumr_lua_check_numa_id(lua_State *L, int index) {
    size_t node = cumr_lua_check_count(L, index, "numa_id");
    if (node > INT_MAX) cumr_lua_error(L, "NUMA node %I does not exist", (lua_Integer)node);
    return (int)node;
}

/* Text such as "12.5%". Lua reads the number, so the locale does not matter. */
static bool read_share(lua_State *L, int index, const char *name, double *share) {
    size_t length = 0;
    const char *text = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &length) : "";
    if (!length || text[length - 1] != '%') return false;
    if (lua_stringtonumber(L, lua_pushlstring(L, text, length - 1)) != length)
        cumr_lua_error(L, "%s: \"%s\" is not a share such as \"25%%\"", name, text);
    *share = lua_tonumber(L, -1) / 100;
    lua_pop(L, 2);
    return true;
}

/* Such as 0.5 or 1.0, also as a setting's text. The integer 1 is a byte. */
static bool is_fraction(lua_State *L, int index) {
    if (lua_type(L, index) != LUA_TSTRING) lua_pushvalue(L, index);
    else if (!lua_stringtonumber(L, lua_tostring(L, index))) return false;
    lua_Number number = lua_isinteger(L, -1) ? 0 : lua_tonumber(L, -1);
    lua_pop(L, 1);
    return number > 0 && number <= 1;
}

cumr_lua_limit cumr_lua_check_limit(lua_State *L, int index, const char *name) {
    cumr_lua_limit limit = {.bytes = CUMR_NO_LIMIT};
    if (is_fraction(L, index))
        cumr_lua_error(L, "%s is in bytes; write a share of the device as text, such as \"25%%\"",
                       name);
    limit.is_share = read_share(L, index, name, &limit.share);
    if (!limit.is_share && lua_toboolean(L, index))
        limit.bytes = cumr_lua_check_size(L, index, name);
    return limit;
}

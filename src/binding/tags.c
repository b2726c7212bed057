/* The module's functions for the thread's tag. */
#include "binding/binding.h"
#include "binding/parts.h"
#include "core/tag.h"

const char *cumr_lua_optional_tag(lua_State *L, int index) {
    return lua_isnoneornil(L, index) ? NULL : cumr_lua_check_text(L, index, "tag");
}

static int module_get_tag(lua_State *L) {
    cumr_order order = {0};
    cumr_lua_optional_order(cumr_lua_bridge(L), L, 1, &order);
    lua_pushstring(L, cumr_tag_name(cumr_tag_for(&order)));
    return 1;
}

static int module_set_tag(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const char *tag = cumr_lua_optional_tag(L, 1);
    lua_pushstring(L, cumr_tag_get());
    cumr_lua_check(bridge, L, cumr_tag_set(tag));
    return 1;
}

/* It cannot be yielded across: the tag is the thread's, and would pass to another coroutine. */
static int module_with_tag(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const char *tag = cumr_lua_optional_tag(L, 1);
    if (lua_isnoneornil(L, 2)) cumr_lua_type_error(L, 2, "action", "a function");
    cumr_tag_id previous = cumr_thread_state.tag;
    cumr_lua_check(bridge, L, cumr_tag_set(tag));
    int result = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
    cumr_thread_state.tag = previous;
    return result == LUA_OK ? lua_gettop(L) - 1 : lua_error(L);
}

const luaL_Reg cumr_lua_tag_functions[] = {{"get_tag", module_get_tag},
                                           {"set_tag", module_set_tag},
                                           {"with_tag", module_with_tag},
                                           {"keep", cumr_lua_keep},
                                           {"settings_under", cumr_lua_settings_under},
                                           {NULL, NULL}};

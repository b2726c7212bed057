/* The module's functions for sleep, which hold for the whole process. */
#include "binding/module/module.h"
#include "binding/objects/device.h"

#include <cumr/sleep.h>

static int let_sleep(lua_State *L) {
    enum { TAG = 1, OPTIONS };
    static const char *const known[] = {"discard", "from_outside", NULL};
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const char *tag = cumr_lua_check_text(L, TAG, "tag");
    lua_settop(L, OPTIONS);
    cumr_lua_check_options(L, OPTIONS, known);
    cumr_let_sleep_options options = {sizeof options, cumr_lua_flag_option(L, OPTIONS, "discard"),
                                      cumr_lua_flag_option(L, OPTIONS, "from_outside")};
    cumr_lua_check(bridge, L, cumr_let_sleep(tag, &options));
    return 0;
}

static int configure_host_copies(lua_State *L) {
    enum { OPTIONS = 1, FREE_AT_WAKE, PINNED_LIMIT, DIRECTORY };
    static const char *const known[] = {"free_at_wake", "pinned_limit", "directory", NULL};
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_push_options(L, OPTIONS, known);
    cumr_host_copies_options options = {
        sizeof options, cumr_lua_flag_option(L, OPTIONS, "free_at_wake"),
        .directory = cumr_lua_optional_text(L, DIRECTORY, "directory")};
    if (cumr_lua_size_option(L, OPTIONS, "pinned_limit", &options.pinned_limit))
        options.pinned_limit += !options.pinned_limit;
    cumr_lua_check(bridge, L, cumr_host_copies_configure(&options));
    return 0;
}

static int host_copies_usage(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_host_copies_usage usage = {.struct_size = sizeof usage};
    cumr_lua_check(bridge, L, cumr_host_copies_get_usage(&usage));
    lua_createtable(L, 0, 3);
    cumr_lua_set_integer(L, "pinned_bytes", usage.pinned_bytes);
    cumr_lua_set_integer(L, "ordinary_bytes", usage.ordinary_bytes);
    cumr_lua_set_integer(L, "file_bytes", usage.file_bytes);
    return 1;
}

/* The function cannot yield, so nothing but an error can come between the two calls. */
static int stay_awake(lua_State *L) {
    enum { TAG = 1, FUNCTION };
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const char *tag = cumr_lua_check_text(L, TAG, "tag");
    if (lua_isnoneornil(L, FUNCTION)) cumr_lua_type_error(L, FUNCTION, "action", "a function");
    cumr_lua_check(bridge, L, cumr_stay_awake_begin(tag));
    int outcome = lua_pcall(L, lua_gettop(L) - FUNCTION, LUA_MULTRET, 0);
    cumr_stay_awake_end(tag);
    return outcome == LUA_OK ? lua_gettop(L) - TAG : lua_error(L);
}

const luaL_Reg cumr_lua_sleep_functions[] = {{"let_sleep", let_sleep},
                                             {"stay_awake", stay_awake},
                                             {"configure_host_copies", configure_host_copies},
                                             {"host_copies_usage", host_copies_usage},
                                             {NULL, NULL}};

/* The module's functions for groups. */
#include "binding/module/module.h"
#include "binding/objects/device.h"
#include "core/group/terms.h"

enum { NAME = 1, OPTIONS, SHARE, CAP, WAIT };

static size_t read_size(lua_State *L, int index, const char *name) {
    cumr_lua_limit limit = cumr_lua_check_limit(L, index, name);
    if (limit.is_share)
        cumr_lua_error(L, "%s must be a size such as \"8GiB\", not a percentage", name);
    return limit.bytes == CUMR_NO_LIMIT ? 0 : limit.bytes;
}

static int read_wait(lua_State *L) {
    int is_number;
    if (lua_isnil(L, WAIT)) return 0;
    lua_Number milliseconds = lua_tonumberx(L, WAIT, &is_number) * 1000;
    if (!is_number) cumr_lua_type_error(L, WAIT, "wait", "a number of seconds");
    if (!(milliseconds >= 0 && milliseconds <= CUMR_LONGEST_WAIT_MS))
        cumr_lua_error(L, "the wait must be from 0 to %d seconds", CUMR_LONGEST_WAIT_MS / 1000);
    return milliseconds < 1 ? CUMR_GROUP_NO_WAIT : (int)(milliseconds + 0.5);
}

static int join_group(lua_State *L) {
    static const char *const known[] = {"share", "cap", "wait", NULL};
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const char *name = cumr_lua_check_text(L, NAME, "name");
    cumr_lua_push_options(L, OPTIONS, known);
    cumr_group_options options = {sizeof options, read_size(L, SHARE, "share"),
                                  read_size(L, CAP, "cap"), read_wait(L)};
    if (!options.cap && lua_toboolean(L, CAP)) cumr_lua_error(L, "a cap of 0 would let nothing in");
    cumr_lua_check(bridge, L, cumr_group_join(name, &options));
    return 0;
}

static int leave_group(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_check(bridge, L, cumr_group_leave());
    return 0;
}

static int group_usage(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_group_usage usage = {.struct_size = sizeof usage};
    int device = lua_isnoneornil(L, 1) ? 0 : cumr_lua_check_device(bridge, L, 1)->ordinal;
    cumr_lua_check(bridge, L, cumr_group_get_usage(device, &usage));
    if (!*usage.name) {
        lua_pushnil(L);
        return 1;
    }
    lua_newtable(L);
    cumr_lua_set_text(L, "name", usage.name);
    if (usage.budget != CUMR_NO_LIMIT) cumr_lua_set_integer(L, "budget", usage.budget);
    cumr_lua_set_integer(L, "held_bytes", usage.held_bytes);
    cumr_lua_set_integer(L, "own_bytes", usage.own_bytes);
    if (usage.available_bytes != CUMR_NO_LIMIT)
        cumr_lua_set_integer(L, "available_bytes", usage.available_bytes);
    cumr_lua_set_integer(L, "member_count", usage.member_count);
    return 1;
}

const luaL_Reg cumr_lua_group_functions[] = {{"join_group", join_group},
                                             {"leave_group", leave_group},
                                             {"group_usage", group_usage},
                                             {NULL, NULL}};

/* The methods sleep, wake and sleepers, which sources and adaptors share. */
#include "binding/classes/init.h"

enum { SLEEP_OPTIONS = 2, TAG, SECOND_OPTION };
enum { TABLE = 1, ROW };

static void push_left_awake(lua_State *L, const cumr_left_awake *left) {
    lua_createtable(L, 0, 5);
    cumr_lua_set_integer(L, "bytes", left->bytes);
    cumr_lua_set_integer(L, "exported", left->exported);
    cumr_lua_set_integer(L, "imported", left->imported);
    cumr_lua_set_integer(L, "other_tags", left->other_tags);
    cumr_lua_set_integer(L, "in_use", left->in_use);
}

static int sleep_or_wake(lua_State *L, const char *const *known, bool is_waking) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_push_options(L, SLEEP_OPTIONS, known);
    cumr_left_awake left = {.struct_size = sizeof left};
    cumr_sleep_options options = {.struct_size = sizeof options,
                                  .left_awake = &left,
                                  .tag = cumr_lua_optional_text(L, TAG, "tag")};
    cumr_wake_options waking = {sizeof waking, options.tag, NULL};
    if (is_waking) waking.instead_of = cumr_lua_optional_text(L, SECOND_OPTION, "instead_of");
    else options.discard = cumr_lua_flag_option(L, SLEEP_OPTIONS, "discard");
    size_t bytes;
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    cumr_status status = is_waking ? cumr_virtual_wake(mr, &waking, &bytes)
                                   : cumr_virtual_sleep(mr, &options, &bytes);
    cumr_lua_end(bridge, caller);
    if (cumr_lua_release_handle(bridge, mr, status) != CUMR_OK)
        return cumr_lua_outcome(bridge, L, status);
    lua_pushinteger(L, (lua_Integer)bytes);
    if (!left.bytes) return 1;
    push_left_awake(L, &left);
    return 2;
}

static int method_sleep(lua_State *L) {
    static const char *const known[] = {"tag", "discard", NULL};
    return sleep_or_wake(L, known, false);
}

static int method_wake(lua_State *L) {
    static const char *const known[] = {"tag", "instead_of", NULL};
    return sleep_or_wake(L, known, true);
}

static int add_sleeper(lua_State *L) {
    const cumr_sleeper *sleeper = lua_touserdata(L, ROW);
    lua_settop(L, TABLE);
    lua_createtable(L, 0, 5);
    cumr_lua_set_text(L, "tag", sleeper->tag);
    cumr_lua_set_integer(L, "bytes", sleeper->bytes);
    cumr_lua_set_raw_flag(L, ROW, "is_asleep", sleeper->is_asleep);
    cumr_lua_set_raw_flag(L, ROW, "is_in_use", sleeper->is_in_use);
    lua_pushnumber(L, sleeper->idle_seconds);
    lua_setfield(L, ROW, "idle_seconds");
    cumr_lua_append(L);
    return 0;
}

static void visit_sleeper(void *rows, const cumr_sleeper *sleeper) {
    cumr_lua_add_row(rows, sleeper);
}

static int sleepers(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_rows rows = {L, add_sleeper, false};
    lua_settop(L, SELF);
    lua_newtable(L);
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    return cumr_lua_end_rows(bridge, &rows, mr, cumr_sleepers_visit(mr, visit_sleeper, &rows));
}

const luaL_Reg cumr_lua_sleep_methods[] = {
    {"sleep", method_sleep}, {"wake", method_wake}, {"sleepers", sleepers}, {NULL, NULL}};

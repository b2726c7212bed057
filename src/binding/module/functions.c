/* The module's own functions. */
#include "binding/module/module.h"
#include "binding/objects/device.h"
#include "binding/objects/stream.h"
#include "core/base/tag.h"
#include "core/stream/stream_tags.h"

static int module_device(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (lua_istable(L, 1))
        cumr_lua_error(L, "device must be a cumr.Device or its number, got table; call cumr.device "
                          "with '.', not ':'");
    if (lua_isnone(L, 1)) lua_pushinteger(L, 0);
    cumr_lua_push_device(bridge, L, cumr_lua_check_device(bridge, L, 1));
    return 1;
}

static int module_device_count(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    int count;
    cumr_lua_check(bridge, L, cumr_device_count(&count));
    lua_pushinteger(L, count);
    return 1;
}

static int module_backend(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const char *name;
    cumr_lua_check(bridge, L, cumr_backend_name(&name));
    lua_pushstring(L, name);
    return 1;
}

static int module_size(lua_State *L) {
    lua_pushinteger(L, (lua_Integer)cumr_lua_check_size(L, 1, "size"));
    return 1;
}

static int module_live(lua_State *L) {
    static const char *const names[CUMR_LIVE_KINDS] = {
        [CUMR_LIVE_ALLOCATIONS] = "allocations",
        [CUMR_LIVE_POOLS] = "pools",
        [CUMR_LIVE_RESERVATIONS] = "reservations",
        [CUMR_LIVE_PHYSICAL_ALLOCATIONS] = "physical_allocations",
        [CUMR_LIVE_STREAMS] = "streams",
        [CUMR_LIVE_GRAPHS] = "graphs",
        [CUMR_LIVE_IPC_DESCRIPTORS] = "ipc_descriptors"};
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (bridge) cumr_lua_poll_if_needed(bridge, L);
    size_t counts[CUMR_LIVE_KINDS]; /* read together, before the table can set off a finalizer */
    for (int kind = 0; kind < CUMR_LIVE_KINDS; kind++)
        counts[kind] = cumr_live_count((cumr_live_kind)kind);
    lua_createtable(L, 0, CUMR_LIVE_KINDS);
    for (int kind = 0; kind < CUMR_LIVE_KINDS; kind++)
        cumr_lua_set_integer(L, names[kind], counts[kind]);
    return 1;
}

static int module_poll(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (bridge) cumr_collector_poll_now(bridge);
    return 0;
}

static int module_collect(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (bridge) cumr_collector_collect(bridge, L);
    return 0;
}

static int module_get_tag(lua_State *L) {
    cumr_order order = {0};
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_optional_order(bridge, L, 1, &order);
    bridge->tag_reads++;
    lua_pushstring(L, cumr_tag_name(cumr_tag_for(&order)));
    return 1;
}

static int module_set_tag(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const char *tag = cumr_lua_optional_text(L, 1, "tag");
    lua_pushstring(L, cumr_tag_get());
    cumr_lua_check(bridge, L, cumr_tag_set(tag));
    return 1;
}

/* It cannot be yielded across: the tag is the thread's, and would pass to another coroutine. */
static int module_with_tag(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const char *tag = cumr_lua_optional_text(L, 1, "tag");
    if (lua_isnoneornil(L, 2)) cumr_lua_type_error(L, 2, "action", "a function");
    cumr_tag_id previous = cumr_thread_state.tag;
    cumr_lua_check(bridge, L, cumr_tag_set(tag));
    int result = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
    cumr_thread_state.tag = previous;
    return result == LUA_OK ? lua_gettop(L) - 1 : lua_error(L);
}

static int call_with_env(lua_State *L, const char *file, const char *function, const char *text) {
    if (!lua_istable(L, 1)) cumr_lua_type_error(L, 1, "env", "the table that the script got");
    cumr_lua_check_text(L, 2, text);
    cumr_lua_require(cumr_lua_bridge(L), L, file);
    cumr_lua_call_field(L, function, lua_gettop(L) - 1, 1);
    return 1;
}

static int module_keep(lua_State *L) {
    if (!lua_istable(L, 3) && !lua_isfunction(L, 3) && lua_istable(L, 1))
        cumr_lua_type_error(L, 3, "what to keep", "a class, a function or a table");
    return call_with_env(L, "keeping", "keep", "name");
}

static int module_settings_under(lua_State *L) {
    return call_with_env(L, "settings", "under", "prefix");
}

static int module_report_failures(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_check(bridge, L, cumr_report_failures(cumr_lua_optional_text(L, 1, "path")));
    return 0;
}

const luaL_Reg cumr_lua_module_functions[] = {{"device", module_device},
                                              {"device_count", module_device_count},
                                              {"backend", module_backend},
                                              {"size", module_size},
                                              {"live", module_live},
                                              {"poll", module_poll},
                                              {"collect", module_collect},
                                              {"get_tag", module_get_tag},
                                              {"set_tag", module_set_tag},
                                              {"with_tag", module_with_tag},
                                              {"keep", module_keep},
                                              {"settings_under", module_settings_under},
                                              {"report_failures", module_report_failures},
                                              {NULL, NULL}};

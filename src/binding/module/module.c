/* Opening the module. */
#include "binding/module/module.h"

#include "binding/classes/classes.h"
#include "binding/objects/resource.h"
#include "binding/overrides/overrides.h"
#include "binding/types/types.h"

/* The native_ functions serve the files in lua/cumr/. */
static int native_fail(lua_State *L) {
    cumr_lua_error(L, "%s", luaL_checkstring(L, 1));
}

static int native_has_proxy(lua_State *L) {
    lua_pushboolean(L, cumr_lua_find_resource(cumr_lua_bridge(L), L, 1) != NULL);
    return 1;
}

/* (instance, or nil for a class) */
static int native_method_changed(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (!bridge) return 0;
    if (lua_isnil(L, 1)) cumr_lua_refresh_all(bridge, L);
    else cumr_lua_refresh(bridge, L, 1);
    return 0;
}

static void open_types(cumr_bridge *bridge, lua_State *L, int module) {
    static const cumr_lua_type *const types[] = {&cumr_lua_device_type,
                                                 &cumr_lua_stream_type,
                                                 &cumr_lua_buffer_type,
                                                 &cumr_lua_graph_type,
                                                 &cumr_lua_tensor_type,
                                                 &cumr_lua_descriptor_type,
                                                 &cumr_lua_socket_type,
                                                 &cumr_lua_proxy_type,
                                                 &cumr_lua_call_type,
                                                 &cumr_lua_attributes_type,
                                                 NULL};
    for (const cumr_lua_type *const *each = types; *each; each++) {
        const cumr_lua_type *type = *each;
        cumr_lua_define_type(bridge, L, type);
        if (!type->metamethods) cumr_lua_make_closable(bridge, L, type->ref);
        if (type->noun) lua_setfield(L, module, strchr(type->name, '.') + 1);
        else lua_pop(L, 1);
    }
    lua_getfield(L, module, "Buffer");
    cumr_lua_set_functions(bridge, L, cumr_lua_buffer_data_methods);
    cumr_lua_set_functions(bridge, L, cumr_lua_managed_methods);
    cumr_bridge_push(bridge, L, CUMR_BUFFER_TYPE);
    cumr_lua_copy_table(L);
    lua_pushnil(L);
    lua_setfield(L, -2, "__gc");
    cumr_bridge_store(bridge, L, CUMR_CLOSED_BUFFER_TYPE);
    lua_pop(L, 1);
}

static void open_classes(cumr_bridge *bridge, lua_State *L, int module) {
    static const luaL_Reg helpers[] = {{"fail", native_fail},
                                       {"wrap", cumr_lua_wrap},
                                       {"has_proxy", native_has_proxy},
                                       {"method_changed", native_method_changed},
                                       {NULL, NULL}};
    static const luaL_Reg *const lists[] = {helpers,
                                            cumr_lua_resource_methods,
                                            cumr_lua_source_functions,
                                            cumr_lua_pool_functions,
                                            cumr_lua_virtual_functions,
                                            cumr_lua_adaptor_functions,
                                            cumr_lua_quota_functions,
                                            cumr_lua_stats_functions,
                                            cumr_lua_faults_functions,
                                            cumr_lua_trace_functions,
                                            cumr_lua_router_functions,
                                            cumr_lua_watcher_functions,
                                            cumr_lua_levels_functions,
                                            cumr_lua_sleep_methods,
                                            NULL};
    lua_newtable(L);
    for (const luaL_Reg *const *list = lists; *list; list++)
        cumr_lua_set_functions(bridge, L, *list);
    lua_pushvalue(L, -1);
    cumr_lua_run_source(L, "class", 1);
    lua_pushvalue(L, module);
    lua_pushvalue(L, -3);
    lua_pushvalue(L, module);
    cumr_lua_run_source(L, "routing", 2);
    cumr_lua_run_source(L, "resources", 4);
    cumr_bridge_store(bridge, L, CUMR_REF_CLASSES);
}

/* require looks for this name in cumr.so by itself. */
CUMR_INTERNAL int luaopen_cumr_busted(lua_State *L);

int luaopen_cumr_busted(lua_State *L) {
    enum { MODULE = 1 };
    lua_settop(L, 0);
    luaL_requiref(L, "cumr", luaopen_cumr, 0);
    const cumr_bridge *bridge = cumr_bridge_of(L);
    if (!bridge) cumr_lua_error(L, "cumr has shut down: the Lua state is closing");
    lua_newtable(L);
    cumr_lua_set_functions(bridge, L, cumr_lua_origin_functions);
    lua_pushvalue(L, MODULE);
    cumr_lua_run_source(L, "leaks", 2);
    lua_pushvalue(L, MODULE);
    cumr_lua_run_source(L, "busted", 2);
    return 1;
}

static int make_large_buffer(lua_State *L) {
    luaL_Buffer buffer;
    luaL_buffinitsize(L, &buffer,
                      (size_t)LUAL_BUFFERSIZE + 1); /* NOLINT(bugprone-sizeof-expression) */
    return 0;
}

/* Lua makes the metatable of its large string buffers at their first use. If memory runs out
 * halfway through that, every later one fails. */
static void prepare_large_buffers(lua_State *L) {
    lua_pushcfunction(L, make_large_buffer);
    if (lua_pcall(L, 0, 0, 0) == LUA_OK) return;
    lua_pushnil(L);
    lua_setfield(L, LUA_REGISTRYINDEX, "_UBOX*");
    lua_error(L);
}

/* For a program that has the module built in. */
static void preload_submodules(lua_State *L) {
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    lua_pushcfunction(L, luaopen_cumr_busted);
    lua_setfield(L, -2, "cumr.busted");
    lua_pop(L, 1);
}

int luaopen_cumr(lua_State *L) {
    luaL_checkversion(L);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    cumr_bridge *bridge = cumr_bridge_of(L);
    if (bridge) {
        cumr_bridge_push(bridge, L, CUMR_REF_MODULE);
        return 1;
    }
    if (lua_getglobal(L, "setmetatable") == LUA_TNIL)
        cumr_lua_error(L, "cumr needs Lua's base library; open that first");
    lua_pop(L, 1);
    prepare_large_buffers(L);
    bridge = cumr_bridge_create(L, cumr_lua_shut_down);
    bridge->hook_functions = &cumr_lua_hook_functions;
    lua_newtable(L);
    int module = lua_gettop(L);
    cumr_lua_set_functions(bridge, L, cumr_lua_module_functions);
    cumr_lua_set_functions(bridge, L, cumr_lua_group_functions);
    cumr_lua_set_functions(bridge, L, cumr_lua_sleep_functions);
    cumr_lua_set_text(L, "version", cumr_version());
    open_types(bridge, L, module);
    open_classes(bridge, L, module);
    lua_newtable(L);
    cumr_lua_set_functions(bridge, L, cumr_lua_sim_functions);
    lua_setfield(L, module, "sim");
    preload_submodules(L);

    lua_pushvalue(L, module);
    cumr_bridge_store(bridge, L, CUMR_REF_MODULE);
    cumr_bridge_publish(bridge, L);
    CUMR_ASSERT(lua_gettop(L) == module);
    lua_remove(L, module - 1); /* the sentinel */
    return 1;
}

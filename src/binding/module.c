/* The module's table. */
#include "binding/owned.h"

#include <string.h>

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
    for (int kind = 0; kind < CUMR_LIVE_KINDS; kind++) {
        lua_pushinteger(L, (lua_Integer)counts[kind]);
        lua_setfield(L, -2, names[kind]);
    }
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

/* The native_ functions serve the files in lua/cumr/. */
static int native_fail(lua_State *L) {
    cumr_lua_error(L, "%s", luaL_checkstring(L, 1));
}

static int native_has_core(lua_State *L) {
    lua_pushboolean(L, cumr_lua_find_binding(cumr_lua_bridge(L), L, 1) != NULL);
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

/* Calls an embedded file with the values on top of the stack, and leaves its result. */
static void run_source(lua_State *L, const char *name, int argument_count) {
    const cumr_lua_source *source = cumr_lua_sources;
    while (strcmp(source->name, name) != 0) source++;
    lua_pushfstring(L, CUMR_OWN_SOURCE "%s", name);
    if (luaL_loadbufferx(L, (const char *)source->text, source->size, lua_tostring(L, -1), "t"))
        lua_error(L);
    lua_replace(L, -2);
    lua_insert(L, -1 - argument_count);
    lua_call(L, argument_count, 1);
}

static void open_classes(cumr_bridge *bridge, lua_State *L, int sentinel, int module) {
    static const luaL_Reg helpers[] = {{"fail", native_fail},
                                       {"has_core", native_has_core},
                                       {"method_changed", native_method_changed},
                                       {NULL, NULL}};
    static const luaL_Reg *const parts[] = {helpers,
                                            cumr_lua_resource_methods,
                                            cumr_lua_request_functions,
                                            cumr_lua_source_functions,
                                            cumr_lua_pool_functions,
                                            cumr_lua_virtual_functions,
                                            cumr_lua_adaptor_functions,
                                            cumr_lua_quota_functions,
                                            cumr_lua_stats_functions,
                                            cumr_lua_faults_functions,
                                            cumr_lua_trace_functions,
                                            NULL};
    lua_newtable(L);
    for (const luaL_Reg *const *part = parts; *part; part++)
        cumr_lua_set_functions(L, sentinel, *part);
    lua_pushvalue(L, -1);
    run_source(L, "class", 1);
    lua_pushvalue(L, module);
    run_source(L, "resources", 3);
    cumr_bridge_store(bridge, L, CUMR_REF_CLASSES);
}

/* require looks for this name in cumr.so by itself. */
CUMR_INTERNAL int luaopen_cumr_busted(lua_State *L);

int luaopen_cumr_busted(lua_State *L) {
    enum { MODULE = 1, SENTINEL };
    lua_settop(L, 0);
    luaL_requiref(L, "cumr", luaopen_cumr, 0);
    cumr_bridge_push_sentinel(L);
    lua_newtable(L);
    cumr_lua_set_functions(L, SENTINEL, cumr_lua_origin_functions);
    lua_pushvalue(L, MODULE);
    run_source(L, "leaks", 2);
    lua_pushvalue(L, MODULE);
    run_source(L, "busted", 2);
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
    static const luaL_Reg functions[] = {
        {"device", module_device},   {"device_count", module_device_count},
        {"backend", module_backend}, {"size", module_size},
        {"live", module_live},       {"poll", module_poll},
        {"collect", module_collect}, {NULL, NULL}};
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
    bridge = cumr_bridge_create(L);
    int sentinel = lua_gettop(L), module = sentinel + 1;
    lua_newtable(L);
    cumr_lua_set_functions(L, sentinel, functions);
    cumr_lua_set_functions(L, sentinel, cumr_lua_tag_functions);
    lua_pushstring(L, cumr_version());
    lua_setfield(L, module, "version");

    cumr_lua_open_device(bridge, L, sentinel);
    lua_setfield(L, module, "Device");
    cumr_lua_open_stream(bridge, L, sentinel);
    lua_setfield(L, module, "Stream");
    cumr_lua_open_buffer(bridge, L, sentinel);
    lua_setfield(L, module, "Buffer");
    cumr_lua_open_owned(bridge, L, sentinel, module);
    cumr_lua_open_core(bridge, L, sentinel);
    cumr_lua_open_requests(bridge, L, sentinel);
    cumr_lua_open_attributes(bridge, L, sentinel);
    open_classes(bridge, L, sentinel, module);
    lua_newtable(L);
    cumr_lua_set_functions(L, sentinel, cumr_lua_sim_functions);
    lua_setfield(L, module, "sim");
    preload_submodules(L);

    lua_pushvalue(L, module);
    cumr_bridge_store(bridge, L, CUMR_REF_MODULE);
    cumr_bridge_publish(L, sentinel);
    lua_remove(L, sentinel);
    return 1;
}

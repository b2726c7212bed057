/* The init of the built-in classes that need no file of their own, and their methods. */
#include "binding/sources.h"

cumr_bridge *cumr_lua_begin_init(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (!lua_istable(L, SELF)) cumr_lua_self_error(L, "a resource");
    lua_settop(L, OPTIONS);
    return bridge;
}

int cumr_lua_finish_init(cumr_bridge *bridge, lua_State *L, cumr_status status,
                         cumr_resource *const *mr) {
    cumr_lua_check(bridge, L, status);
    cumr_lua_bind(bridge, L, SELF, *mr, true);
    cumr_lua_add_own_fields(bridge, L, SELF, *mr);
    return 0;
}

cumr_resource *cumr_lua_hold_self(cumr_bridge *bridge, lua_State *L) {
    return cumr_resource_retain(cumr_lua_open_binding_at(bridge, L, SELF, NULL)->mr);
}

cumr_status cumr_lua_let_go(cumr_bridge *bridge, cumr_resource *mr, cumr_status status) {
    cumr_lua_call call = cumr_lua_begin(bridge, NULL);
    cumr_resource_release(mr);
    cumr_lua_end(bridge, call);
    return status;
}

static int init_without_options(lua_State *L, cumr_status (*create)(int, cumr_resource **)) {
    static const char *const known[] = {NULL};
    cumr_bridge *bridge = cumr_lua_begin_init(L);
    int device = cumr_lua_check_device(bridge, L, SOURCE)->ordinal;
    cumr_lua_check_options(L, OPTIONS, known);
    cumr_resource *mr;
    cumr_lua_prepare_binding(bridge, L, SELF);
    return cumr_lua_finish_init(bridge, L, create(device, &mr), &mr);
}

static int init_synchronous_memory(lua_State *L) {
    return init_without_options(L, cumr_synchronous_memory_resource_create);
}

static int init_legacy_pinned_memory(lua_State *L) {
    return init_without_options(L, cumr_legacy_pinned_memory_resource_create);
}

static int init_graph_memory(lua_State *L) {
    return init_without_options(L, cumr_graph_memory_resource_create);
}

static int init_caching_memory(lua_State *L) {
    static const char *const known[] = {"limit", NULL};
    cumr_bridge *bridge = cumr_lua_begin_init(L);
    int device = cumr_lua_check_device(bridge, L, SOURCE)->ordinal;
    cumr_caching_memory_options options = {.struct_size = sizeof options};
    if (cumr_lua_check_options(L, OPTIONS, known) &&
        cumr_lua_size_option(L, OPTIONS, "limit", &options.limit) && !options.limit)
        cumr_lua_error(L, "limit must be more than 0; leave it out for none");
    cumr_resource *mr;
    cumr_lua_prepare_binding(bridge, L, SELF);
    return cumr_lua_finish_init(bridge, L,
                                cumr_caching_memory_resource_create(device, &options, &mr), &mr);
}

static int cache_usage(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    cumr_resource *mr = cumr_lua_hold_self(bridge, L);
    cumr_lua_check(bridge, L, cumr_lua_let_go(bridge, mr, cumr_cache_get_usage(mr, &usage)));
    lua_createtable(L, 0, 4);
    cumr_lua_set_integer(L, "live_bytes", usage.live_bytes);
    cumr_lua_set_integer(L, "reserved_bytes", usage.reserved_bytes);
    cumr_lua_set_integer(L, "pending_bytes", usage.pending_bytes);
    cumr_lua_set_integer(L, "largest_free_block", usage.largest_free_block);
    return 1;
}

const luaL_Reg cumr_lua_source_functions[] = {
    {"init_synchronous_memory", init_synchronous_memory},
    {"init_legacy_pinned_memory", init_legacy_pinned_memory},
    {"init_graph_memory", init_graph_memory},
    {"init_caching_memory", init_caching_memory},
    {"cache_usage", cache_usage},

    {NULL, NULL}};

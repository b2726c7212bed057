/* The init of the built-in classes that need no file of their own, and their methods. */
#include "binding/sources.h"

#include "adaptors/adaptor.h"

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

static void set_bytes(lua_State *L, const char *name, size_t bytes) {
    lua_pushinteger(L, (lua_Integer)bytes);
    lua_setfield(L, -2, name);
}

static int cache_usage(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_resource *mr = cumr_lua_open_binding_at(bridge, L, SELF, NULL)->mr;
    cumr_cache_usage usage;
    cumr_resource_ref(mr);
    cumr_status status = cumr_cache_read_usage(mr, &usage);
    cumr_resource_unref(mr);
    cumr_lua_check(bridge, L, status);
    lua_createtable(L, 0, 4);
    set_bytes(L, "live_bytes", usage.live_bytes);
    set_bytes(L, "reserved_bytes", usage.reserved_bytes);
    set_bytes(L, "pending_bytes", usage.pending_bytes);
    set_bytes(L, "largest_free_block", usage.largest_free_block);
    return 1;
}

static int init_adaptor(lua_State *L) {
    static const char *const known[] = {NULL};
    cumr_bridge *bridge = cumr_lua_begin_init(L);
    cumr_lua_open_binding_at(bridge, L, SOURCE, "upstream");
    cumr_lua_check_options(L, OPTIONS, known);
    cumr_lua_refresh(bridge, L, SOURCE);
    cumr_lua_prepare_binding(bridge, L, SELF);
    lua_getiuservalue(L, -1, CUMR_CORE_LINKS);
    lua_pushvalue(L, SOURCE);
    lua_rawseti(L, -2, 1);
    lua_pop(L, 1);
    cumr_resource *upstream = cumr_lua_open_binding_at(bridge, L, SOURCE, "upstream")->mr, *mr;
    cumr_lua_check(bridge, L, cumr_adaptor_create_linked(upstream, &mr));
    cumr_lua_bind(bridge, L, SELF, mr, true);
    lua_pushvalue(L, SOURCE);
    cumr_lua_set_raw_field(L, SELF, "upstream");
    return 0;
}

const luaL_Reg cumr_lua_source_functions[] = {
    {"init_synchronous_memory", init_synchronous_memory},
    {"init_legacy_pinned_memory", init_legacy_pinned_memory},
    {"init_graph_memory", init_graph_memory},
    {"init_caching_memory", init_caching_memory},
    {"cache_usage", cache_usage},
    {"init_adaptor", init_adaptor},
    {NULL, NULL}};

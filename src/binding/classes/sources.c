/* The init of the built-in classes that need no file of their own, and their methods. */
#include "binding/classes/init.h"
#include "resources/cache/interface.h"

static int init_without_options(lua_State *L, cumr_status (*create)(int, cumr_resource **)) {
    cumr_bridge *bridge = cumr_lua_begin_init(L);
    int device = cumr_lua_check_device(bridge, L, SOURCE)->ordinal;
    cumr_lua_check_options(L, OPTIONS, NULL);
    cumr_resource *mr;
    cumr_lua_prepare_bind(bridge, L, SELF);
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

static cumr_lua_limit check_cache_limit(lua_State *L, int index) {
    cumr_lua_limit limit = cumr_lua_check_limit(L, index, "limit");
    if (!limit.bytes) cumr_lua_error(L, "limit must be more than 0; leave it out for none");
    return limit;
}

static cumr_status create_cache(int device, cumr_lua_limit limit, cumr_resource **mr) {
    cumr_caching_memory_options options = {sizeof options, limit.bytes};
    *mr = NULL;
    if (limit.is_share) CUMR_TRY(cumr_cache_share_in_bytes(device, limit.share, &options.limit));
    return cumr_caching_memory_resource_create(device, &options, mr);
}

static int init_caching_memory(lua_State *L) {
    enum { LIMIT = OPTIONS + 1 };
    static const char *const known[] = {"limit", NULL};
    cumr_bridge *bridge = cumr_lua_begin_init(L);
    int device = cumr_lua_check_device(bridge, L, SOURCE)->ordinal;
    cumr_lua_push_options(L, OPTIONS, known);
    cumr_lua_limit limit = check_cache_limit(L, LIMIT);
    cumr_resource *mr;
    cumr_lua_prepare_bind(bridge, L, SELF);
    return cumr_lua_finish_init(bridge, L, create_cache(device, limit, &mr), &mr);
}

static int cache_set_limit(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_resource_at(bridge, L, SELF, NULL);
    if (lua_isnone(L, 2)) cumr_lua_error(L, "set_limit needs a limit, or nil for none");
    cumr_lua_limit limit = check_cache_limit(L, 2);
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    cumr_status status = limit.is_share ? cumr_cache_set_share(mr, limit.share)
                                        : cumr_cache_set_limit(mr, limit.bytes);
    return cumr_lua_end_method(bridge, L, mr, status);
}

static int cache_usage(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    cumr_lua_end_method(bridge, L, mr, cumr_cache_get_usage(mr, &usage));
    lua_createtable(L, 0, 4);
    cumr_lua_set_integer(L, "live_bytes", usage.live_bytes);
    cumr_lua_set_integer(L, "reserved_bytes", usage.reserved_bytes);
    cumr_lua_set_integer(L, "pending_bytes", usage.pending_bytes);
    cumr_lua_set_integer(L, "sleeping_bytes", usage.sleeping_bytes);
    cumr_lua_set_integer(L, "largest_free_block", usage.largest_free_block);
    return 1;
}

const luaL_Reg cumr_lua_source_functions[] = {
    {"init_synchronous_memory", init_synchronous_memory},
    {"init_legacy_pinned_memory", init_legacy_pinned_memory},
    {"init_graph_memory", init_graph_memory},
    {"init_caching_memory", init_caching_memory},
    {"cache_set_limit", cache_set_limit},
    {"cache_usage", cache_usage},
    {NULL, NULL}};

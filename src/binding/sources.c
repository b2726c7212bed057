/* The init of the built-in classes that need no file of their own, and their methods. */
#include "binding/sources.h"

#include "resources/cache/room.h"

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

/* Text such as "12.5%". Lua reads the number, so the locale does not matter. */
static bool read_share(lua_State *L, int index, const char *name, double *share) {
    size_t length = 0;
    const char *text = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &length) : "";
    if (!length || text[length - 1] != '%') return false;
    if (lua_stringtonumber(L, lua_pushlstring(L, text, length - 1)) != length)
        cumr_lua_error(L, "%s: \"%s\" is not a share such as \"25%%\"", name, text);
    *share = lua_tonumber(L, -1) / 100;
    lua_pop(L, 2);
    return true;
}

/* Such as 0.5 or 1.0, also as a setting's text. The integer 1 is a byte. */
static bool is_fraction(lua_State *L, int index) {
    if (lua_type(L, index) != LUA_TSTRING) lua_pushvalue(L, index);
    else if (!lua_stringtonumber(L, lua_tostring(L, index))) return false;
    lua_Number number = lua_isinteger(L, -1) ? 0 : lua_tonumber(L, -1);
    lua_pop(L, 1);
    return number > 0 && number <= 1;
}

cumr_lua_limit cumr_lua_check_limit(lua_State *L, int index, const char *name) {
    cumr_lua_limit limit = {.bytes = CUMR_NO_LIMIT};
    if (is_fraction(L, index))
        cumr_lua_error(L, "%s is in bytes; write a share of the device as text, such as \"25%%\"",
                       name);
    limit.is_share = read_share(L, index, name, &limit.share);
    if (!limit.is_share && lua_toboolean(L, index))
        limit.bytes = cumr_lua_check_size(L, index, name);
    return limit;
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
    cumr_lua_prepare_binding(bridge, L, SELF);
    return cumr_lua_finish_init(bridge, L, create_cache(device, limit, &mr), &mr);
}

static int cache_set_limit(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_open_binding_at(bridge, L, SELF, NULL);
    if (lua_isnone(L, 2)) cumr_lua_error(L, "set_limit needs a limit, or nil for none");
    cumr_lua_limit limit = check_cache_limit(L, 2);
    cumr_resource *mr = cumr_lua_hold_self(bridge, L);
    cumr_status status = limit.is_share ? cumr_cache_set_share(mr, limit.share)
                                        : cumr_cache_set_limit(mr, limit.bytes);
    cumr_lua_check(bridge, L, cumr_lua_let_go(bridge, mr, status));
    return 0;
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
    {"cache_set_limit", cache_set_limit},
    {"cache_usage", cache_usage},
    {NULL, NULL}};

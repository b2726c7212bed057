/* cumr.Device. There is one object for each device, so they compare by identity. */
#include "binding/types/types.h"

static cumr_context *check_self(cumr_bridge *bridge, lua_State *L) {
    return ((cumr_lua_device *)cumr_lua_check_type(bridge, L, 1, CUMR_DEVICE_TYPE, NULL))->context;
}

static int device_create_stream(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const cumr_context *context = check_self(bridge, L);
    cumr_lua_check_options(L, 2, NULL);
    cumr_lua_create_stream(bridge, L, context);
    return 1;
}

static int device_sync(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_check(bridge, L, cumr_device_sync(check_self(bridge, L)->ordinal));
    return 0;
}

static int device_enable_peer_access(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    int ordinal = check_self(bridge, L)->ordinal;
    int peer = cumr_lua_check_device(bridge, L, 2)->ordinal;
    cumr_lua_check(bridge, L, cumr_device_enable_peer_access(ordinal, peer));
    return 0;
}

static int device_memory_info(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    size_t free_bytes, total_bytes;
    int ordinal = check_self(bridge, L)->ordinal;
    cumr_lua_check(bridge, L, cumr_device_memory_info(ordinal, &free_bytes, &total_bytes));
    lua_pushinteger(L, (lua_Integer)free_bytes);
    lua_pushinteger(L, (lua_Integer)total_bytes);
    return 2;
}

static int device_tostring(lua_State *L) {
    const cumr_context *context = ((cumr_lua_device *)lua_touserdata(L, 1))->context;
    lua_pushfstring(L, "cumr.Device %d (%s)", context->ordinal, context->name);
    return 1;
}

static void push_device_id(cumr_bridge *bridge, lua_State *L) {
    lua_pushinteger(L, check_self(bridge, L)->ordinal);
}

static void push_name(cumr_bridge *bridge, lua_State *L) {
    lua_pushstring(L, check_self(bridge, L)->name);
}

static void push_default_stream(cumr_bridge *bridge, lua_State *L) {
    cumr_order order = cumr_order_default(check_self(bridge, L));
    cumr_lua_push_order(bridge, L, &order);
}

static const luaL_Reg metamethods[] = {{"__tostring", device_tostring}, {NULL, NULL}};
static const luaL_Reg methods[] = {{"create_stream", device_create_stream},
                                   {"sync", device_sync},
                                   {"enable_peer_access", device_enable_peer_access},
                                   {"memory_info", device_memory_info},
                                   {NULL, NULL}};
static const cumr_property properties[] = {{"device_id", push_device_id},
                                           {"name", push_name},
                                           {"default_stream", push_default_stream},
                                           {NULL, NULL}};

const cumr_lua_type cumr_lua_device_type = {
    "cumr.Device", "the device", CUMR_DEVICE_TYPE, metamethods, methods, properties, NULL};

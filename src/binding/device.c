/* cumr.Device. There is one object for each device, so they compare by identity. */
#include "binding/binding.h"

#include <limits.h>

typedef struct {
    cumr_lua_type_mark tag;
    cumr_context *context;
} lua_device;

void cumr_lua_push_device(cumr_bridge *bridge, lua_State *L, cumr_context *context) {
    if (!context) {
        lua_pushnil(L);
        return;
    }
    cumr_bridge_push(bridge, L, CUMR_REF_DEVICES);
    if (lua_rawgeti(L, -1, context->ordinal) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_device *device =
            cumr_lua_new_object(bridge, L, CUMR_REF_DEVICE_TYPE, sizeof *device, 0);
        device->context = context;
        lua_pushvalue(L, -1);
        lua_rawseti(L, -3, context->ordinal);
    }
    lua_remove(L, -2);
}

cumr_context *cumr_lua_check_device(cumr_bridge *bridge, lua_State *L, int index) {
    const lua_device *device = cumr_lua_test(bridge, L, index, CUMR_REF_DEVICE_TYPE);
    if (device) return device->context;
    if (lua_type(L, index) != LUA_TNUMBER)
        cumr_lua_type_error(L, index, "device", "a cumr.Device or its number");
    size_t ordinal = cumr_lua_check_count(L, index, "device");
    if (ordinal > INT_MAX) cumr_lua_error(L, "device %I does not exist", (lua_Integer)ordinal);
    cumr_context *context;
    cumr_lua_check(bridge, L, cumr_context_get((int)ordinal, &context));
    return context;
}

size_t cumr_lua_check_devices(cumr_bridge *bridge, lua_State *L, int index, const char *name,
                              int *ordinals) {
    size_t count = cumr_lua_check_list(L, index, name, CUMR_MAX_DEVICES);
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, index, (lua_Integer)i + 1);
        ordinals[i] = cumr_lua_check_device(bridge, L, lua_gettop(L))->ordinal;
        lua_pop(L, 1);
    }
    return count;
}

void cumr_lua_push_devices(cumr_bridge *bridge, lua_State *L, uint64_t bits) {
    lua_newtable(L);
    for (lua_Integer place = 1; bits; bits &= bits - 1, place++) {
        cumr_lua_push_location(bridge, L,
                               (cumr_location){CUMR_LOCATION_DEVICE, __builtin_ctzll(bits)});
        lua_rawseti(L, -2, place);
    }
}

static cumr_context *check_self(cumr_bridge *bridge, lua_State *L) {
    const lua_device *device = cumr_lua_test(bridge, L, 1, CUMR_REF_DEVICE_TYPE);
    if (!device) cumr_lua_self_error(L, "a cumr.Device");
    return device->context;
}

static int device_create_stream(lua_State *L) {
    static const char *const known[] = {NULL};
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const cumr_context *context = check_self(bridge, L);
    cumr_lua_check_options(L, 2, known);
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
    const cumr_context *context = ((lua_device *)lua_touserdata(L, 1))->context;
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

void cumr_lua_open_device(cumr_bridge *bridge, lua_State *L, int sentinel) {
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
    static const cumr_lua_type type = {"cumr.Device", CUMR_REF_DEVICE_TYPE, metamethods, methods,
                                       properties};
    cumr_lua_define_type(bridge, L, sentinel, &type);
}

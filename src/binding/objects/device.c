/* Devices and locations, to and from Lua. */
#include "binding/objects/device.h"

#include <limits.h>

void cumr_lua_push_device(cumr_bridge *bridge, lua_State *L, cumr_context *context) {
    if (!context) {
        lua_pushnil(L);
        return;
    }
    cumr_bridge_push(bridge, L, CUMR_REF_DEVICES);
    if (lua_rawgeti(L, -1, context->ordinal) == LUA_TNIL) {
        lua_pop(L, 1);
        cumr_lua_device *device =
            cumr_lua_new_object(bridge, L, CUMR_DEVICE_TYPE, sizeof *device, 0);
        device->context = context;
        lua_pushvalue(L, -1);
        lua_rawseti(L, -3, context->ordinal);
    }
    lua_remove(L, -2);
}

cumr_context *cumr_lua_check_device(cumr_bridge *bridge, lua_State *L, int index) {
    const cumr_lua_device *device = cumr_lua_test(bridge, L, index, CUMR_DEVICE_TYPE);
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
    for (; bits; bits &= bits - 1) {
        cumr_lua_push_location(bridge, L,
                               (cumr_location){CUMR_LOCATION_DEVICE, __builtin_ctzll(bits)});
        cumr_lua_append(L);
    }
}

cumr_location cumr_lua_check_location(cumr_bridge *bridge, lua_State *L, int index,
                                      const char *name) {
    static const char *const known[] = {"numa_id", NULL};
    if (lua_type(L, index) == LUA_TNUMBER || cumr_lua_test(bridge, L, index, CUMR_DEVICE_TYPE))
        return (cumr_location){CUMR_LOCATION_DEVICE,
                               cumr_lua_check_device(bridge, L, index)->ordinal};
    if (lua_type(L, index) == LUA_TSTRING && strcmp(lua_tostring(L, index), "host") == 0)
        return (cumr_location){CUMR_LOCATION_HOST, 0};
    if (!lua_istable(L, index))
        cumr_lua_type_error(L, index, name, "a device, \"host\" or { numa_id = n }");
    cumr_lua_check_options(L, index, known);
    lua_getfield(L, index, "numa_id");
    int node = cumr_lua_check_numa_id(L, lua_gettop(L));
    lua_pop(L, 1);
    return (cumr_location){CUMR_LOCATION_HOST_NUMA, node};
}

void cumr_lua_push_location(cumr_bridge *bridge, lua_State *L, cumr_location location) {
    if (location.type == CUMR_LOCATION_DEVICE) {
        cumr_context *context;
        cumr_lua_check(bridge, L, cumr_context_get(location.id, &context));
        cumr_lua_push_device(bridge, L, context);
    } else if (location.type == CUMR_LOCATION_HOST_NUMA) {
        lua_createtable(L, 0, 1);
        cumr_lua_set_integer(L, "numa_id", (uint64_t)location.id);
    } else if (location.type == CUMR_LOCATION_HOST) {
        lua_pushliteral(L, "host");
    } else {
        lua_pushnil(L);
    }
}

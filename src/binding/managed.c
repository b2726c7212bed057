/* Locations, and the Buffer's methods for managed memory. */
#include "core/managed.h"
#include "binding/binding.h"

#include <limits.h>

int cumr_lua_check_numa_id(lua_State *L, int index) {
    size_t node = cumr_lua_check_count(L, index, "numa_id");
    if (node > INT_MAX) cumr_lua_error(L, "NUMA node %I does not exist", (lua_Integer)node);
    return (int)node;
}

cumr_location cumr_lua_check_location(cumr_bridge *bridge, lua_State *L, int index,
                                      const char *name) {
    static const char *const known[] = {"numa_id", NULL};
    if (lua_type(L, index) == LUA_TNUMBER || cumr_lua_test(bridge, L, index, CUMR_REF_DEVICE_TYPE))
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
        lua_pushinteger(L, location.id);
        lua_setfield(L, -2, "numa_id");
    } else if (location.type == CUMR_LOCATION_HOST) {
        lua_pushliteral(L, "host");
    } else {
        lua_pushnil(L);
    }
}

static int buffer_prefetch(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_self_buffer(bridge, L);
    cumr_location location = cumr_lua_check_location(bridge, L, 2, "location");
    cumr_buffer *self = cumr_lua_self_buffer(bridge, L);
    cumr_order order = self->order;
    cumr_lua_optional_order(bridge, L, 3, &order);
    cumr_lua_check(bridge, L, cumr_managed_prefetch(self, location, &order));
    return 0;
}

enum { OPTIONS = 2, READ_MOSTLY, PREFERRED_LOCATION, ACCESSED_BY };

static void read_accessors(cumr_bridge *bridge, lua_State *L, cumr_managed_state *wanted) {
    size_t count = cumr_lua_check_list(L, ACCESSED_BY, "accessed_by", CUMR_MAX_DEVICES + 1);
    for (size_t i = 1; i <= count; i++) {
        lua_rawgeti(L, ACCESSED_BY, (lua_Integer)i);
        cumr_location at = cumr_lua_check_location(bridge, L, lua_gettop(L), "each of accessed_by");
        if (at.type == CUMR_LOCATION_HOST_NUMA)
            cumr_lua_error(L, "accessed_by takes devices and \"host\", not a NUMA node");
        if (at.type == CUMR_LOCATION_HOST) wanted->accessed_by_host = true;
        else wanted->accessed_by_devices |= (uint64_t)1 << at.id;
        lua_pop(L, 1);
    }
}

/* Each advice to unset follows the one that sets. */
static cumr_status advise(cumr_buffer *buffer, cumr_advice setting, bool is_set, cumr_location at) {
    return cumr_buffer_advise(buffer, (cumr_advice)(setting + !is_set), at);
}

static cumr_status set_accessors(cumr_buffer *buffer, const cumr_managed_state *wanted) {
    int count;
    CUMR_TRY(cumr_device_count(&count));
    for (int id = 0; id < count; id++)
        CUMR_TRY(advise(buffer, CUMR_ADVICE_SET_ACCESSED_BY, wanted->accessed_by_devices >> id & 1,
                        (cumr_location){CUMR_LOCATION_DEVICE, id}));
    return advise(buffer, CUMR_ADVICE_SET_ACCESSED_BY, wanted->accessed_by_host,
                  (cumr_location){CUMR_LOCATION_HOST, 0});
}

static int buffer_advise(lua_State *L) {
    static const char *const known[] = {"read_mostly", "preferred_location", "accessed_by", NULL};
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_self_buffer(bridge, L);
    if (!lua_istable(L, OPTIONS)) cumr_lua_type_error(L, OPTIONS, "advice", "a table");
    cumr_lua_push_options(L, OPTIONS, known);
    cumr_managed_state wanted = {.read_mostly = cumr_lua_flag_option(L, OPTIONS, "read_mostly")};
    cumr_location *preferred = &wanted.preferred_location;
    if (lua_toboolean(L, PREFERRED_LOCATION))
        *preferred = cumr_lua_check_location(bridge, L, PREFERRED_LOCATION, "preferred_location");
    if (!lua_isnil(L, ACCESSED_BY)) read_accessors(bridge, L, &wanted);

    cumr_buffer *self = cumr_lua_self_buffer(bridge, L);
    cumr_status status = cumr_managed_check(self);
    if (status == CUMR_OK && !lua_isnil(L, PREFERRED_LOCATION))
        status = advise(self, CUMR_ADVICE_SET_PREFERRED_LOCATION, preferred->type, *preferred);
    if (status == CUMR_OK && !lua_isnil(L, READ_MOSTLY))
        status = advise(self, CUMR_ADVICE_SET_READ_MOSTLY, wanted.read_mostly, *preferred);
    if (status == CUMR_OK && !lua_isnil(L, ACCESSED_BY)) status = set_accessors(self, &wanted);
    cumr_lua_check(bridge, L, status);
    return 0;
}

static int buffer_managed_state(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_managed_state state = {.struct_size = sizeof state};
    cumr_lua_check(bridge, L,
                   cumr_buffer_get_managed_state(cumr_lua_self_buffer(bridge, L), &state));
    lua_createtable(L, 0, 4);
    lua_pushboolean(L, state.read_mostly);
    lua_setfield(L, -2, "read_mostly");
    cumr_lua_push_location(bridge, L, state.preferred_location);
    lua_setfield(L, -2, "preferred_location");
    cumr_lua_push_location(bridge, L, state.last_prefetch_location);
    lua_setfield(L, -2, "last_prefetch_location");
    cumr_lua_push_devices(bridge, L, state.accessed_by_devices);
    if (state.accessed_by_host) {
        lua_pushliteral(L, "host");
        cumr_lua_append(L);
    }
    lua_setfield(L, -2, "accessed_by");
    return 1;
}

const luaL_Reg cumr_lua_managed_methods[] = {{"prefetch", buffer_prefetch},
                                             {"advise", buffer_advise},
                                             {"managed_state", buffer_managed_state},
                                             {NULL, NULL}};

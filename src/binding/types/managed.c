/* The Buffer's methods for managed memory. */
#include "core/ops/managed.h"
#include "binding/types/types.h"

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

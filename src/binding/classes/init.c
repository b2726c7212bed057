/* How a built-in class's init and methods begin and end. */
#include "binding/classes/init.h"
#include "resources/pool/interface.h"

void cumr_lua_add_own_fields(cumr_bridge *bridge, lua_State *L, int index,
                             const cumr_resource *mr) {
    const cumr_pool_facts *facts = cumr_pool_facts_of(mr);
    if (facts || mr->ops->is_graph_memory) cumr_lua_add_attributes(bridge, L, index);
    if (mr->access & CUMR_MANAGED) {
        cumr_lua_push_location(bridge, L, mr->location);
        cumr_lua_set_raw_field(L, index, "preferred_location");
    } else if (mr->location.type == CUMR_LOCATION_HOST_NUMA) {
        lua_pushinteger(L, mr->location.id);
        cumr_lua_set_raw_field(L, index, "numa_id");
    }
    if (!facts) return;
    lua_pushinteger(L, (lua_Integer)(uintptr_t)facts->handle);
    cumr_lua_set_raw_field(L, index, "handle");
    cumr_lua_set_raw_flag(L, index, "is_handle_owned", facts->is_owned);
    cumr_lua_set_raw_flag(L, index, "is_mapped", facts->is_mapped);
}

cumr_bridge *cumr_lua_begin_init(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (!lua_istable(L, SELF)) cumr_lua_type_error(L, 1, NULL, "a resource");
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

cumr_resource *cumr_lua_retain_self(cumr_bridge *bridge, lua_State *L) {
    return cumr_resource_retain(cumr_lua_resource_at(bridge, L, SELF, NULL)->mr);
}

cumr_status cumr_lua_release_handle(cumr_bridge *bridge, cumr_resource *mr, cumr_status status) {
    CUMR_LUA_CALL_CORE(bridge, NULL, cumr_resource_release(mr));
    return status;
}

int cumr_lua_end_method(cumr_bridge *bridge, lua_State *L, cumr_resource *mr, cumr_status status) {
    cumr_lua_check(bridge, L, cumr_lua_release_handle(bridge, mr, status));
    return 0;
}

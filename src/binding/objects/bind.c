/* Giving a table its resource. */
#include "binding/objects/device.h"
#include "binding/objects/resource.h"
#include "resources/abstract.h"

/* It reads only the struct's memory, which outlasts the resource. */
static void set_fields(cumr_bridge *bridge, lua_State *L, int index, const cumr_resource *mr) {
    cumr_lua_push_device(bridge, L, mr->context);
    cumr_lua_set_raw_field(L, index, "device");
    cumr_lua_set_raw_flag(L, index, "is_device_accessible", mr->access & CUMR_DEVICE_ACCESSIBLE);
    cumr_lua_set_raw_flag(L, index, "is_host_accessible", mr->access & CUMR_HOST_ACCESSIBLE);
    cumr_lua_set_raw_flag(L, index, "is_managed", mr->access & CUMR_MANAGED);
    cumr_lua_set_raw_flag(L, index, "is_ipc_enabled", mr->is_ipc_enabled);
}

bool cumr_lua_bind(cumr_bridge *bridge, lua_State *L, int index, cumr_resource *mr,
                   bool has_handle) {
    /* A resource that outlives an error here keeps its table, which must then be complete. */
    if (!has_handle) set_fields(bridge, L, index, mr);
    cumr_lua_resource *resource =
        cumr_slot_object(bridge, ((cumr_lua_owner *)lua_touserdata(L, -1))->slot);
    CUMR_ASSERT(resource && !resource->mr && !resource->is_open);
    cumr_hooks *none = NULL;
    lua_pop(L, 1);
    resource->mr = mr;
    if (!atomic_compare_exchange_strong(&mr->hooks, &none, &resource->hooks)) {
        resource->mr = NULL;
        if (has_handle) cumr_resource_release(mr);
        return false;
    }
    resource->is_open = true;
    /* It may be in its own allocate, whose wrapper could not tell its device. */
    cumr_override_call *call = cumr_override_call_current(bridge, L);
    if (call && call->table == lua_topointer(L, index)) call->context = mr->context;
    cumr_resource_watch(mr);
    cumr_resource_ref(mr);
    cumr_lua_make_strong(resource, L, index);
    if (has_handle) cumr_resource_release(mr);
    cumr_lua_make_weak(resource);

    cumr_lua_refresh(bridge, L, index);
    if (has_handle) set_fields(bridge, L, index, mr);
    return true;
}

CUMR_SLOW_PATH static void bind_abstract(cumr_bridge *bridge, lua_State *L, int index,
                                         const char *name) {
    int top = lua_gettop(L);
    if (lua_istable(L, index)) cumr_lua_call_classes(bridge, L, "describe", index, 5);
    if (!lua_istable(L, index) || !lua_toboolean(L, top + 1)) {
        lua_settop(L, top);
        cumr_lua_type_error(L, index, name, "a resource");
    }
    cumr_context *context =
        lua_isnil(L, top + 2) ? NULL : cumr_lua_check_device(bridge, L, top + 2);
    unsigned access = (lua_toboolean(L, top + 3) ? CUMR_DEVICE_ACCESSIBLE : 0U) |
                      (lua_toboolean(L, top + 4) ? CUMR_HOST_ACCESSIBLE : 0U) |
                      (lua_toboolean(L, top + 5) ? CUMR_MANAGED : 0U);
    lua_settop(L, top);
    cumr_resource *mr;
    cumr_lua_prepare_bind(bridge, L, index);
    cumr_lua_check(bridge, L, cumr_abstract_resource_create(context, access, &mr));
    cumr_lua_bind(bridge, L, index, mr, true);
}

cumr_lua_resource *cumr_lua_any_resource_at(cumr_bridge *bridge, lua_State *L, int index,
                                            const char *name) {
    cumr_lua_resource *resource = cumr_lua_find_resource(bridge, L, index);
    if (resource) return resource;
    if (cumr_lua_was_finalized(bridge, L, index))
        cumr_lua_error(L, "%s is closed", name ? name : "the resource");
    bind_abstract(bridge, L, index, name);
    return cumr_lua_find_resource(bridge, L, index);
}

/* Closing only drops Lua's reference: an override that C calls must still reach its base. */
cumr_lua_resource *cumr_lua_resource_at(cumr_bridge *bridge, lua_State *L, int index,
                                        const char *name) {
    cumr_lua_resource *resource = cumr_lua_any_resource_at(bridge, L, index, name);
    if (CUMR_UNLIKELY(!resource->is_open && !resource->callbacks))
        cumr_lua_error(L, "%s is closed", name ? name : "the resource");
    return resource;
}

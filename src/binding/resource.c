/* The tie between a resource's table and its C side.
 *
 * The table has no finalizer and no field that leads to C, so a copy of it is only a table. A core
 * userdata, found through a table with weak keys, has both. */
#include "binding/binding.h"
#include "resources/resources.h"

#include <stdlib.h>

typedef struct {
    cumr_lua_type_mark tag;
    uint32_t slot;
} core;

static cumr_binding *binding_of_core(const cumr_bridge *bridge, lua_State *L, int index) {
    const core *self = lua_touserdata(L, index);
    cumr_binding *binding = self ? cumr_held_object(bridge, self->slot) : NULL;
    return binding && binding->mr ? binding : NULL;
}

CUMR_SLOW_PATH static void push_core(const cumr_bridge *bridge, lua_State *L, int index) {
    cumr_bridge_push(bridge, L, CUMR_REF_CORES);
    lua_pushvalue(L, index);
    lua_rawget(L, -2);
    lua_replace(L, -2);
}

cumr_binding *cumr_lua_find_binding(cumr_bridge *bridge, lua_State *L, int index) {
    const void *table = lua_topointer(L, index);
    size_t recent = (uintptr_t)table * 0x9E3779B97F4A7C15ULL >> 32 & (CUMR_RECENT_TABLES - 1);
    if (bridge->recent[recent].table == table) return bridge->recent[recent].binding;
    if (!lua_istable(L, index)) return NULL;
    push_core(bridge, L, index);
    cumr_binding *binding = binding_of_core(bridge, L, -1);
    lua_pop(L, 1);
    if (binding) {
        bridge->recent[recent].table = table;
        bridge->recent[recent].binding = binding;
    }
    return binding;
}

void cumr_lua_push_links(cumr_bridge *bridge, lua_State *L, int index) {
    push_core(bridge, L, index);
    lua_getiuservalue(L, -1, CUMR_CORE_LINKS);
    lua_replace(L, -2);
}

/* Pops a value into one of the tables that have bindings as keys. */
static void set_entry(const cumr_binding *binding, lua_State *L, cumr_ref table) {
    cumr_bridge_push(binding->bridge, L, table);
    lua_insert(L, -2);
    lua_rawseti(L, -2, binding->number);
    lua_pop(L, 1);
}

void cumr_lua_pin(cumr_binding *binding, lua_State *L, int index) {
    lua_pushvalue(L, index);
    set_entry(binding, L, CUMR_REF_PINS);
}

void cumr_lua_unpin(cumr_binding *binding) {
    lua_State *L = cumr_bridge_lane_for_task(binding->bridge);
    if (!L || cumr_resource_is_held(binding->mr) ||
        cumr_held_object(binding->bridge, (uint32_t)binding->number) != binding)
        return;
    cumr_bridge_push(binding->bridge, L, CUMR_REF_PINS);
    bool is_pinned = lua_rawgeti(L, -1, binding->number) == LUA_TTABLE;
    lua_pop(L, 2);
    if (!is_pinned) return;
    binding->bridge->wants_collection |= binding->bridge->is_owned && binding->is_known_to_c;
    lua_pushboolean(L, false);
    set_entry(binding, L, CUMR_REF_PINS);
}

static int push_listed_table(const cumr_binding *binding, lua_State *L) {
    cumr_bridge_push(binding->bridge, L, CUMR_REF_TABLES);
    int type = lua_rawgeti(L, -1, binding->number);
    lua_replace(L, -2);
    return type;
}

/* Lua clears weak values before it runs finalizers, but weak keys only afterwards, so the table of
 * a resource that is being collected can still be found among the keys. */
bool cumr_lua_push_table(cumr_binding *binding, lua_State *L) {
    if (push_listed_table(binding, L) == LUA_TTABLE) return true;
    lua_pop(L, 1);
    cumr_bridge_push(binding->bridge, L, CUMR_REF_CORES);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        const cumr_binding *other = binding_of_core(binding->bridge, L, -1);
        if (!other) continue;
        lua_pushvalue(L, -2);
        set_entry(other, L, CUMR_REF_TABLES);
    }
    lua_pop(L, 1);
    return push_listed_table(binding, L) == LUA_TTABLE;
}

static void call_classes(const cumr_bridge *bridge, lua_State *L, const char *function, int index,
                         int results) {
    cumr_bridge_push(bridge, L, CUMR_REF_CLASSES);
    lua_getfield(L, -1, function);
    lua_replace(L, -2);
    lua_pushvalue(L, index);
    lua_call(L, 1, results);
}

void cumr_lua_refresh(cumr_bridge *bridge, lua_State *L, int index) {
    call_classes(bridge, L, "overrides", index, 1);
    cumr_binding *binding = cumr_lua_find_binding(bridge, L, index);
    if (binding) binding->hooks.overrides = (unsigned)lua_tointeger(L, -1);
    lua_pop(L, 1);
}

/* From a copy of the keys, since a finalizer may make a resource meanwhile. */
void cumr_lua_refresh_all(cumr_bridge *bridge, lua_State *L) {
    lua_Integer count = 0;
    lua_newtable(L);
    cumr_bridge_push(bridge, L, CUMR_REF_CORES);
    for (lua_pushnil(L); lua_next(L, -2);) {
        lua_copy(L, -2, -1);
        lua_rawseti(L, -4, ++count);
    }
    lua_pop(L, 1);
    for (; count; count--) {
        lua_rawgeti(L, -1, count);
        cumr_lua_refresh(bridge, L, lua_gettop(L));
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
}

void cumr_lua_prepare_binding(cumr_bridge *bridge, lua_State *L, int index) {
    if (!lua_istable(L, index)) cumr_lua_self_error(L, "a resource");
    if (cumr_lua_find_binding(bridge, L, index))
        cumr_lua_error(L, "the resource is already initialized; call the base's init only once");
    call_classes(bridge, L, "check_instance", index, 0);
    cumr_collector_pace(bridge, L);
    core *self = cumr_lua_new_object(bridge, L, CUMR_REF_CORE_TYPE, sizeof *self, 2);
    lua_pushvalue(L, index);
    lua_setiuservalue(L, -2, CUMR_CORE_TABLE);
    lua_newtable(L);
    lua_setiuservalue(L, -2, CUMR_CORE_LINKS);
    self->slot = cumr_held_take_slot(bridge, L, CUMR_HELD_CORE);

    cumr_binding *binding = malloc(sizeof *binding);
    if (!binding) cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    *binding = (cumr_binding){.hooks = {&cumr_lua_hook_functions, bridge, 0},
                              .bridge = bridge,
                              .number = self->slot,
                              .task = {.run = cumr_binding_run_task}};
    cumr_bridge_retain(bridge);
    bridge->held[self->slot].object = binding;

    lua_pushboolean(L, false);
    set_entry(binding, L, CUMR_REF_PINS);
    lua_pushvalue(L, index);
    set_entry(binding, L, CUMR_REF_TABLES);
    cumr_bridge_push(bridge, L, CUMR_REF_CORES);
    lua_pushvalue(L, index);
    lua_pushvalue(L, -3);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

void cumr_lua_set_raw_field(lua_State *L, int index, const char *name) {
    lua_pushstring(L, name);
    lua_insert(L, -2);
    lua_rawset(L, index);
}

/* It reads only the struct's memory, which outlasts the resource. */
static void set_fields(cumr_bridge *bridge, lua_State *L, int index, const cumr_resource *mr) {
    cumr_lua_push_device(bridge, L, mr->context);
    cumr_lua_set_raw_field(L, index, "device");
    lua_pushboolean(L, (mr->access & CUMR_DEVICE_ACCESSIBLE) != 0);
    cumr_lua_set_raw_field(L, index, "is_device_accessible");
    lua_pushboolean(L, (mr->access & CUMR_HOST_ACCESSIBLE) != 0);
    cumr_lua_set_raw_field(L, index, "is_host_accessible");
    lua_pushboolean(L, (mr->access & CUMR_MANAGED) != 0);
    cumr_lua_set_raw_field(L, index, "is_managed");
    lua_pushboolean(L, mr->is_ipc_enabled);
    cumr_lua_set_raw_field(L, index, "is_ipc_enabled");
}

bool cumr_lua_bind(cumr_bridge *bridge, lua_State *L, int index, cumr_resource *mr,
                   bool has_handle) {
    /* A resource that outlives an error here keeps its table, which must then be complete. */
    if (!has_handle) set_fields(bridge, L, index, mr);
    cumr_binding *binding = cumr_held_object(bridge, ((core *)lua_touserdata(L, -1))->slot);
    cumr_hooks *none = NULL;
    lua_pop(L, 1);
    binding->mr = mr;
    if (!atomic_compare_exchange_strong(&mr->hooks, &none, &binding->hooks)) {
        binding->mr = NULL;
        if (has_handle) cumr_resource_release(mr);
        return false;
    }
    binding->is_open = true;
    cumr_resource_watch(mr);
    cumr_resource_ref(mr);
    cumr_lua_pin(binding, L, index);
    if (has_handle) cumr_resource_release(mr);
    cumr_lua_unpin(binding);

    cumr_lua_refresh(bridge, L, index);
    if (has_handle) set_fields(bridge, L, index, mr);
    return true;
}

CUMR_SLOW_PATH static void bind_abstract(cumr_bridge *bridge, lua_State *L, int index,
                                         const char *name) {
    int top = lua_gettop(L);
    if (lua_istable(L, index)) call_classes(bridge, L, "describe", index, 5);
    if (!lua_istable(L, index) || !lua_toboolean(L, top + 1)) {
        lua_settop(L, top);
        if (!name) cumr_lua_self_error(L, "a resource");
        cumr_lua_type_error(L, index, name, "a resource");
    }
    cumr_context *context =
        lua_isnil(L, top + 2) ? NULL : cumr_lua_check_device(bridge, L, top + 2);
    unsigned access = (lua_toboolean(L, top + 3) ? CUMR_DEVICE_ACCESSIBLE : 0U) |
                      (lua_toboolean(L, top + 4) ? CUMR_HOST_ACCESSIBLE : 0U) |
                      (lua_toboolean(L, top + 5) ? CUMR_MANAGED : 0U);
    lua_settop(L, top);
    cumr_resource *mr;
    cumr_lua_prepare_binding(bridge, L, index);
    cumr_lua_check(bridge, L, cumr_abstract_resource_create(context, access, &mr));
    cumr_lua_bind(bridge, L, index, mr, true);
}

CUMR_SLOW_PATH bool cumr_lua_was_finalized(const cumr_bridge *bridge, lua_State *L, int index) {
    if (!lua_istable(L, index)) return false;
    push_core(bridge, L, index);
    const core *self = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return self && !self->slot;
}

cumr_binding *cumr_lua_binding_at(cumr_bridge *bridge, lua_State *L, int index, const char *name) {
    cumr_binding *binding = cumr_lua_find_binding(bridge, L, index);
    if (binding) return binding;
    if (cumr_lua_was_finalized(bridge, L, index))
        cumr_lua_error(L, "%s is closed", name ? name : "the resource");
    bind_abstract(bridge, L, index, name);
    return cumr_lua_find_binding(bridge, L, index);
}

/* Closing only drops Lua's reference: an override that C calls must still reach its base. */
cumr_binding *cumr_lua_open_binding_at(cumr_bridge *bridge, lua_State *L, int index,
                                       const char *name) {
    cumr_binding *binding = cumr_lua_binding_at(bridge, L, index, name);
    if (CUMR_UNLIKELY(!binding->is_open && !binding->callbacks))
        cumr_lua_error(L, "%s is closed", name ? name : "the resource");
    return binding;
}

bool cumr_binding_close(cumr_binding *binding, lua_State *finalizing) {
    if (!binding->is_open) return false;
    binding->is_open = false;
    if (binding->uses && !binding->owes_reference) {
        binding->owes_reference = true;
        return true;
    }
    cumr_lua_call call = cumr_lua_begin(binding->bridge, finalizing);
    cumr_resource_unref(binding->mr);
    cumr_lua_end(binding->bridge, call);
    return true;
}

void cumr_binding_end_use(cumr_binding *binding) {
    if (--binding->uses || !CUMR_UNLIKELY(binding->owes_reference)) return;
    binding->owes_reference = false;
    cumr_resource_unref(binding->mr);
}

bool cumr_lua_close_resources(cumr_bridge *bridge) {
    bool found = false;
    for (uint32_t slot = bridge->held_capacity - 1; slot > 0; slot--)
        if (bridge->held[slot].kind == CUMR_HELD_CORE && bridge->held[slot].object)
            found |= cumr_binding_close(bridge->held[slot].object, NULL);
    return found;
}

void cumr_binding_abandon(cumr_binding *binding) {
    cumr_binding_close(binding, NULL);
    if (binding->mr) cumr_resource_unwatch(binding->mr);
    else cumr_lua_hook_functions.dispose(&binding->hooks);
}

static int core_gc(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    core *self = lua_touserdata(L, 1);
    cumr_binding *binding = bridge ? cumr_held_object(bridge, self->slot) : NULL;
    if (binding && cumr_binding_close(binding, L)) bridge->finalized++;
    if (binding && binding->mr && binding->mr->references) {
        /* Other garbage still has blocks of it, whose releases need the table. Ask again later. */
        cumr_bridge_push(bridge, L, CUMR_REF_CORE_TYPE);
        lua_setmetatable(L, 1);
        return 0;
    }
    if (bridge) cumr_held_free_slot(bridge, &self->slot);
    if (!binding) return 0;
    memset(bridge->recent, 0, sizeof bridge->recent);
    lua_pushnil(L);
    set_entry(binding, L, CUMR_REF_PINS);
    lua_pushnil(L);
    set_entry(binding, L, CUMR_REF_TABLES);
    cumr_binding_abandon(binding);
    return 0;
}

void cumr_lua_open_core(cumr_bridge *bridge, lua_State *L, int sentinel) {
    static const luaL_Reg metamethods[] = {{"__gc", core_gc}, {NULL, NULL}};
    static const cumr_lua_type type = {"cumr.core", CUMR_REF_CORE_TYPE, metamethods, NULL, NULL};
    cumr_lua_define_type(bridge, L, sentinel, &type);
    lua_pop(L, 1);
}

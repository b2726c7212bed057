/* A resource's proxy, and finding its table and its C side from each other. */
#include "binding/objects/resource.h"

#include "core/lifetime/timer.h"

static cumr_lua_resource *resource_of_proxy(const cumr_bridge *bridge, lua_State *L, int index) {
    const cumr_lua_owner *self = lua_touserdata(L, index);
    cumr_lua_resource *resource = self ? cumr_slot_object(bridge, self->slot) : NULL;
    return resource && resource->mr ? resource : NULL;
}

CUMR_SLOW_PATH static void push_proxy(const cumr_bridge *bridge, lua_State *L, int index) {
    cumr_bridge_push(bridge, L, CUMR_REF_PROXIES);
    lua_pushvalue(L, index);
    lua_rawget(L, -2);
    lua_replace(L, -2);
}

cumr_lua_resource *cumr_lua_find_resource(cumr_bridge *bridge, lua_State *L, int index) {
    const void *table = lua_topointer(L, index);
    size_t recent = (uintptr_t)table * 0x9E3779B97F4A7C15ULL >> 32 & (CUMR_RECENT_TABLES - 1);
    if (bridge->recent[recent].table == table) return bridge->recent[recent].resource;
    if (!lua_istable(L, index)) return NULL;
    push_proxy(bridge, L, index);
    cumr_lua_resource *resource = resource_of_proxy(bridge, L, -1);
    lua_pop(L, 1);
    if (resource) {
        bridge->recent[recent].table = table;
        bridge->recent[recent].resource = resource;
    }
    return resource;
}

void cumr_lua_push_dependency_table(cumr_bridge *bridge, lua_State *L, int index) {
    push_proxy(bridge, L, index);
    lua_getiuservalue(L, -1, CUMR_PROXY_DEPENDENCIES);
    lua_replace(L, -2);
}

/* Pops a value into one of the tables whose keys are the resources' numbers. */
static void set_entry(const cumr_lua_resource *resource, lua_State *L, cumr_ref table) {
    CUMR_ASSERT_LOCKED(resource->bridge);
    cumr_bridge_push(resource->bridge, L, table);
    lua_insert(L, -2);
    lua_rawseti(L, -2, resource->number);
    lua_pop(L, 1);
}

void cumr_lua_make_strong(cumr_lua_resource *resource, lua_State *L, int index) {
    lua_pushvalue(L, index);
    set_entry(resource, L, CUMR_REF_STRONG);
}

void cumr_lua_make_weak(cumr_lua_resource *resource) {
    lua_State *L = cumr_bridge_task_coroutine(resource->bridge);
    if (!L || cumr_resource_is_held(resource->mr) ||
        cumr_slot_object(resource->bridge, (uint32_t)resource->number) != resource)
        return;
    cumr_bridge_push(resource->bridge, L, CUMR_REF_STRONG);
    bool is_strong = lua_rawgeti(L, -1, resource->number) == LUA_TTABLE;
    lua_pop(L, 2);
    if (!is_strong) return;
    cumr_shortcuts_drop(&resource->bridge->shortcuts);
    resource->bridge->wants_collection |= resource->bridge->is_owned && resource->is_known_to_c;
    lua_pushboolean(L, false);
    set_entry(resource, L, CUMR_REF_STRONG);
}

int cumr_lua_push_listed_table(const cumr_lua_resource *resource, lua_State *L) {
    cumr_bridge_push(resource->bridge, L, CUMR_REF_WEAK);
    int type = lua_rawgeti(L, -1, resource->number);
    lua_replace(L, -2);
    return type;
}

/* Lua clears weak values before it runs finalizers, but weak keys only afterwards, so the table of
 * a resource that is being collected can still be found among the keys. */
bool cumr_lua_push_table(cumr_lua_resource *resource, lua_State *L) {
    if (cumr_lua_push_listed_table(resource, L) == LUA_TTABLE) return true;
    lua_pop(L, 1);
    cumr_bridge_push(resource->bridge, L, CUMR_REF_PROXIES);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        const cumr_lua_resource *other = resource_of_proxy(resource->bridge, L, -1);
        if (!other) continue;
        lua_pushvalue(L, -2);
        set_entry(other, L, CUMR_REF_WEAK);
    }
    lua_pop(L, 1);
    return cumr_lua_push_listed_table(resource, L) == LUA_TTABLE;
}

void cumr_lua_call_classes(const cumr_bridge *bridge, lua_State *L, const char *name, int index,
                           int results) {
    lua_pushvalue(L, index);
    cumr_bridge_push(bridge, L, CUMR_REF_CLASSES);
    cumr_lua_call_field(L, name, 1, results);
}

void cumr_lua_refresh(cumr_bridge *bridge, lua_State *L, int index) {
    cumr_lua_call_classes(bridge, L, "overrides", index, 1);
    cumr_lua_resource *resource = cumr_lua_find_resource(bridge, L, index);
    cumr_shortcuts_drop(&bridge->shortcuts);
    if (resource) resource->hooks.overrides = (unsigned)lua_tointeger(L, -1);
    lua_pop(L, 1);
}

/* From a copy of the keys, since a finalizer may make a resource meanwhile. */
void cumr_lua_refresh_all(cumr_bridge *bridge, lua_State *L) {
    lua_Integer count = 0;
    lua_newtable(L);
    cumr_bridge_push(bridge, L, CUMR_REF_PROXIES);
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

void cumr_lua_prepare_bind(cumr_bridge *bridge, lua_State *L, int index) {
    if (!lua_istable(L, index)) cumr_lua_type_error(L, 1, NULL, "a resource");
    if (cumr_lua_find_resource(bridge, L, index))
        cumr_lua_error(L, "the resource is already initialized; call the base's init only once");
    cumr_lua_call_classes(bridge, L, "check_instance", index, 0);
    cumr_lua_owner *self = cumr_lua_new_owner(bridge, L, CUMR_PROXY_TYPE, sizeof *self, 2);
    lua_pushvalue(L, index);
    lua_setiuservalue(L, -2, CUMR_PROXY_TABLE);
    lua_newtable(L);
    lua_setiuservalue(L, -2, CUMR_PROXY_DEPENDENCIES);

    cumr_lua_resource *resource = malloc(sizeof *resource);
    if (!resource) cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    *resource = (cumr_lua_resource){
        .hooks = {bridge->hook_functions, bridge, 0}, .bridge = bridge, .number = self->slot};
    cumr_bridge_retain(bridge);
    bridge->slots[self->slot].object = resource;

    lua_pushboolean(L, false);
    set_entry(resource, L, CUMR_REF_STRONG);
    lua_pushvalue(L, index);
    set_entry(resource, L, CUMR_REF_WEAK);
    cumr_bridge_push(bridge, L, CUMR_REF_PROXIES);
    lua_pushvalue(L, index);
    lua_pushvalue(L, -3);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

CUMR_SLOW_PATH bool cumr_lua_was_finalized(const cumr_bridge *bridge, lua_State *L, int index) {
    if (!lua_istable(L, index)) return false;
    push_proxy(bridge, L, index);
    const cumr_lua_owner *self = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return self && !self->slot;
}

bool cumr_lua_close_resource(cumr_lua_resource *resource, lua_State *finalizing) {
    if (resource->is_open && resource->on_close) resource->on_close(resource, finalizing);
    if (!resource->is_open) return false;
    resource->is_open = false;
    if (resource->has_timer) cumr_timer_set(resource->mr, 0);
    if (resource->uses && !resource->owes_reference) {
        resource->owes_reference = true;
        return true;
    }
    CUMR_LUA_CALL_CORE(resource->bridge, finalizing, cumr_resource_unref(resource->mr));
    return true;
}

void cumr_lua_end_resource_use(cumr_lua_resource *resource) {
    CUMR_ASSERT(resource->uses > 0);
    if (--resource->uses || !CUMR_UNLIKELY(resource->owes_reference)) return;
    resource->owes_reference = false;
    cumr_resource_unref(resource->mr);
}

static void unlist_notifier(const cumr_lua_resource *resource) {
    cumr_lua_resource *at = resource->bridge->notifiers;
    if (at == resource) resource->bridge->notifiers = at->next_notifier;
    while (at && at->next_notifier != resource) at = at->next_notifier;
    if (at) at->next_notifier = resource->next_notifier;
}

static void abandon(void *object) {
    cumr_lua_resource *resource = object;
    if (resource->deliver) unlist_notifier(resource);
    resource->on_close = NULL;
    cumr_lua_close_resource(resource, NULL);
    if (resource->mr) cumr_resource_unwatch(resource->mr);
    else resource->hooks.functions->dispose(&resource->hooks);
}

static int proxy_gc(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    cumr_lua_owner *self = lua_touserdata(L, 1);
    cumr_lua_resource *resource = bridge ? cumr_slot_object(bridge, self->slot) : NULL;
    if (resource && cumr_lua_close_resource(resource, L)) bridge->finalized++;
    if (resource && resource->mr && resource->mr->references) {
        /* Other garbage still has blocks of it, whose releases need the table. Ask again later. */
        cumr_bridge_push(bridge, L, CUMR_PROXY_TYPE);
        lua_setmetatable(L, 1);
        return 0;
    }
    if (bridge) cumr_slot_free(bridge, &self->slot);
    if (!resource) return 0;
    memset(bridge->recent, 0, sizeof bridge->recent);
    cumr_shortcuts_drop(&bridge->shortcuts);
    lua_pushnil(L);
    set_entry(resource, L, CUMR_REF_STRONG);
    lua_pushnil(L);
    set_entry(resource, L, CUMR_REF_WEAK);
    abandon(resource);
    return 0;
}

static const luaL_Reg metamethods[] = {{"__gc", proxy_gc}, {NULL, NULL}};

const cumr_lua_type cumr_lua_proxy_type = {"cumr.proxy", NULL, CUMR_PROXY_TYPE, metamethods,
                                           NULL,         NULL, abandon};

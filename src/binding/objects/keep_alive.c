/* Keep-alives: a buffer that passes from Lua to C takes along the Lua values that it depends on.
 *
 * Where a resource takes the buffer, the values hang from that resource's table and not from the
 * registry, so that a cycle through them can still be collected. */
#include "binding/objects/buffer.h"
#include "binding/objects/resource.h"

typedef struct {
    cumr_attachment attachment;
    cumr_task task;
    cumr_bridge *bridge;
    lua_Integer holder; /* a resource's number, or 0; another may have it by now, but not the key */
    lua_Integer key;
} keep_alive;

/* Leaves the table that has the value on top. A holder that is garbage needs no tidying. */
static bool push_home(const keep_alive *self, lua_State *L) {
    if (!self->holder) return cumr_bridge_push(self->bridge, L, CUMR_REF_STRONG) == LUA_TTABLE;
    cumr_bridge_push(self->bridge, L, CUMR_REF_PROXIES);
    cumr_bridge_push(self->bridge, L, CUMR_REF_WEAK);
    lua_rawgeti(L, -1, self->holder);
    return lua_rawget(L, -3) == LUA_TUSERDATA &&
           lua_getiuservalue(L, -1, CUMR_PROXY_DEPENDENCIES) == LUA_TTABLE;
}

static void drop(cumr_task *task, cumr_bridge *bridge) {
    keep_alive *self = CUMR_CONTAINER_OF(task, keep_alive, task);
    lua_State *L = cumr_bridge_task_coroutine(bridge);
    if (L) {
        int top = lua_gettop(L);
        if (push_home(self, L)) {
            lua_pushnil(L);
            lua_rawseti(L, -2, self->key);
        }
        lua_settop(L, top);
    }
    free(self);
    cumr_bridge_release(bridge);
}

static void release(cumr_attachment *attachment) {
    keep_alive *self = (keep_alive *)attachment;
    cumr_bridge *bridge = self->bridge;
    cumr_bridge_retain(bridge); /* once it is posted, another thread may run it */
    cumr_bridge_post(bridge, &self->task);
    cumr_bridge_release(bridge);
}

void cumr_lua_expose_to_c(cumr_bridge *bridge, lua_State *L, int index) {
    lua_getiuservalue(L, index, CUMR_BUFFER_RESOURCE);
    cumr_lua_resource *resource = cumr_lua_find_resource(bridge, L, lua_gettop(L));
    if (resource && !resource->is_known_to_c) {
        cumr_lua_refresh(bridge, L, lua_gettop(L));
        resource->is_known_to_c = true;
    }
    lua_pop(L, 1);
}

void cumr_lua_push_dependencies(lua_State *L, int index) {
    lua_getiuservalue(L, index, CUMR_BUFFER_RESOURCE);
    if (lua_getiuservalue(L, index, CUMR_BUFFER_OWNER) == LUA_TNIL) {
        lua_pop(L, 1);
        return;
    }
    lua_createtable(L, 2, 0);
    lua_insert(L, -3);
    lua_rawseti(L, -3, 2);
    lua_rawseti(L, -2, 1);
}

static bool needs_only(lua_State *L, int index, int holder) {
    bool has_owner = lua_getiuservalue(L, index, CUMR_BUFFER_OWNER) != LUA_TNIL;
    bool has_resource = lua_getiuservalue(L, index, CUMR_BUFFER_RESOURCE) != LUA_TNIL;
    bool is_enough = !has_owner && (!has_resource || (holder && lua_rawequal(L, -1, holder)));
    lua_pop(L, 2);
    return is_enough;
}

void cumr_lua_keep_alive(cumr_bridge *bridge, lua_State *L, int index, int holder,
                         cumr_buffer *buffer) {
    if (needs_only(L, index, holder)) return;
    cumr_lua_expose_to_c(bridge, L, index);
    if (holder) cumr_lua_push_dependency_table(bridge, L, holder);
    else cumr_bridge_push(bridge, L, CUMR_REF_STRONG);
    cumr_lua_push_dependencies(L, index);
    if (!buffer) buffer = cumr_lua_buffer_at(bridge, L, index, "the buffer");
    lua_Integer key = --bridge->last_key;
    lua_rawseti(L, -2, key);

    keep_alive *self = malloc(sizeof *self);
    if (!self) {
        lua_pushnil(L);
        lua_rawseti(L, -2, key);
        cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    }
    lua_pop(L, 1);
    *self = (keep_alive){.attachment = {.release = release},
                         .task = {.run = drop},
                         .bridge = bridge,
                         .holder = holder ? cumr_lua_find_resource(bridge, L, holder)->number : 0,
                         .key = key};
    cumr_bridge_retain(bridge);
    cumr_buffer_attach(buffer, &self->attachment);
}

/* C gets a view, so that the script's values are let go when C lets go. Until the keep-alive is in
 * place, a Buffer owns that view in case of an error. */
cumr_buffer *cumr_lua_view_for_c(cumr_bridge *bridge, lua_State *L, int index) {
    cumr_lua_buffer_at(bridge, L, index, "the value");
    cumr_lua_buffer *keeper = cumr_lua_new_buffer(bridge, L);
    cumr_buffer *buffer = cumr_lua_buffer_at(bridge, L, index, "the value"), *view;
    cumr_lua_check(bridge, L, cumr_buffer_slice(buffer, 0, buffer->size, &view));
    cumr_lua_fill_buffer(bridge, keeper, view);
    cumr_lua_keep_alive(bridge, L, index, 0, view);
    cumr_lua_take_buffer(bridge, L, lua_gettop(L));
    lua_pop(L, 1);
    return view;
}

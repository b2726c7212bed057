/* Anchors: a buffer that passes from Lua to C takes along the Lua values that it depends on.
 *
 * Where a resource takes the buffer, the values hang from that resource's table and not from the
 * registry, so that a cycle through them can still be collected. */
#include "binding/binding.h"

#include <stdlib.h>

typedef struct {
    cumr_attachment attachment;
    cumr_task task;
    cumr_bridge *bridge;
    lua_Integer holder; /* a binding's number, or 0; another may have it by now, but not the key */
    lua_Integer key;
} anchor;

/* Leaves the table that has the value on top. A holder that is garbage needs no tidying. */
static bool push_home(const anchor *self, lua_State *L) {
    if (!self->holder) return cumr_bridge_push(self->bridge, L, CUMR_REF_PINS) == LUA_TTABLE;
    cumr_bridge_push(self->bridge, L, CUMR_REF_CORES);
    cumr_bridge_push(self->bridge, L, CUMR_REF_TABLES);
    lua_rawgeti(L, -1, self->holder);
    return lua_rawget(L, -3) == LUA_TUSERDATA &&
           lua_getiuservalue(L, -1, CUMR_CORE_LINKS) == LUA_TTABLE;
}

static void lift(cumr_task *task, cumr_bridge *bridge) {
    anchor *self = CUMR_CONTAINER_OF(task, anchor, task);
    lua_State *L = cumr_bridge_lane_for_task(bridge);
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
    anchor *self = (anchor *)attachment;
    cumr_bridge *bridge = self->bridge;
    cumr_bridge_retain(bridge); /* once it is posted, another thread may run it */
    cumr_bridge_post(bridge, &self->task);
    cumr_bridge_release(bridge);
}

void cumr_lua_introduce(cumr_bridge *bridge, lua_State *L, int index) {
    lua_getiuservalue(L, index, CUMR_BUFFER_RESOURCE);
    cumr_binding *binding = cumr_lua_find_binding(bridge, L, lua_gettop(L));
    if (binding && !binding->is_known_to_c) {
        cumr_lua_refresh(bridge, L, lua_gettop(L));
        binding->is_known_to_c = true;
    }
    lua_pop(L, 1);
}

static bool needs_only(lua_State *L, int index, int holder) {
    bool has_owner = lua_getiuservalue(L, index, CUMR_BUFFER_OWNER) != LUA_TNIL;
    bool has_resource = lua_getiuservalue(L, index, CUMR_BUFFER_RESOURCE) != LUA_TNIL;
    bool is_enough = !has_owner && (!has_resource || (holder && lua_rawequal(L, -1, holder)));
    lua_pop(L, 2);
    return is_enough;
}

void cumr_lua_anchor(cumr_bridge *bridge, lua_State *L, int index, int holder,
                     cumr_buffer *buffer) {
    if (needs_only(L, index, holder)) return;
    cumr_lua_introduce(bridge, L, index);
    if (holder) cumr_lua_push_links(bridge, L, holder);
    else cumr_bridge_push(bridge, L, CUMR_REF_PINS);
    cumr_lua_push_dependencies(L, index);
    if (!buffer) buffer = cumr_lua_buffer_at(bridge, L, index, "the buffer");
    lua_Integer key = --bridge->last_anchor;
    lua_rawseti(L, -2, key);

    anchor *self = malloc(sizeof *self);
    if (!self) {
        lua_pushnil(L);
        lua_rawseti(L, -2, key);
        cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    }
    lua_pop(L, 1);
    *self = (anchor){.attachment = {.release = release},
                     .task = {.run = lift},
                     .bridge = bridge,
                     .holder = holder ? cumr_lua_find_binding(bridge, L, holder)->number : 0,
                     .key = key};
    cumr_bridge_retain(bridge);
    cumr_buffer_attach(buffer, &self->attachment);
}

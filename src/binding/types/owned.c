/* The types whose userdata owns one C object and nothing else: graphs, descriptors, tensors and
 * sockets. They are made, closed and collected alike. */
#include "binding/types/types.h"

cumr_lua_owner *cumr_lua_new_owned(cumr_bridge *bridge, lua_State *L, cumr_ref type) {
    return cumr_lua_new_owner(bridge, L, type, sizeof(cumr_lua_owner), 0);
}

/* They count as open buffers, since a collection of them can free memory too. */
void cumr_lua_fill_owned(cumr_bridge *bridge, const cumr_lua_owner *self, void *object) {
    CUMR_ASSERT(self->slot && !cumr_slot_object(bridge, self->slot));
    bridge->slots[self->slot].object = object;
    bridge->open_buffers++;
}

void *cumr_lua_take_owned(cumr_bridge *bridge, cumr_lua_owner *self) {
    void *object = cumr_slot_object(bridge, self->slot);
    if (object) bridge->open_buffers--;
    cumr_slot_free(bridge, &self->slot);
    return object;
}

/* The second upvalue is the type. */
static int end_object(lua_State *L, bool is_finalizer) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (!bridge) return 0;
    cumr_ref type = (cumr_ref)lua_tointeger(L, lua_upvalueindex(2));
    void *object = cumr_lua_take_owned(bridge, cumr_lua_check_type(bridge, L, 1, type, NULL));
    bridge->finalized += object && is_finalizer;
    if (object)
        CUMR_LUA_CALL_CORE(bridge, is_finalizer ? L : NULL, bridge->types[type]->release(object));
    if (!is_finalizer) cumr_lua_poll_if_needed(bridge, L);
    return 0;
}

static int owned_close(lua_State *L) {
    return end_object(L, false);
}

static int owned_gc(lua_State *L) {
    return end_object(L, true);
}

void cumr_lua_make_closable(cumr_bridge *bridge, lua_State *L, cumr_ref type) {
    static const luaL_Reg metamethods[] = {
        {"__close", owned_close}, {"__gc", owned_gc}, {NULL, NULL}};
    cumr_bridge_push(bridge, L, type);
    cumr_bridge_push(bridge, L, CUMR_REF_SENTINEL);
    lua_pushinteger(L, type);
    luaL_setfuncs(L, metamethods, 2);
    lua_getfield(L, -1, "__close");
    lua_setfield(L, -3, "close");
    lua_pop(L, 1);
}

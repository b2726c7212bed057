/* The types whose userdata owns one C object and nothing else: graphs, descriptors, tensors and
 * sockets. They are made, closed and collected alike. */
#include "binding/owned.h"

struct cumr_lua_owned {
    cumr_lua_type_mark tag;
    uint32_t slot;
    cumr_held_kind kind;
};

static const cumr_owned_type *type_of(cumr_held_kind kind) {
    static const cumr_owned_type *const types[] = {[CUMR_HELD_GRAPH] = &cumr_lua_graph_type,
                                                   [CUMR_HELD_TENSOR] = &cumr_lua_tensor_type,
                                                   [CUMR_HELD_DESCRIPTOR] =
                                                       &cumr_lua_descriptor_type,
                                                   [CUMR_HELD_SOCKET] = &cumr_lua_socket_type};
    return types[kind];
}

cumr_lua_owned *cumr_lua_new_owned(cumr_bridge *bridge, lua_State *L, cumr_held_kind kind) {
    cumr_collector_pace(bridge, L);
    cumr_lua_owned *self = cumr_lua_new_object(bridge, L, type_of(kind)->ref, sizeof *self, 0);
    self->kind = kind;
    self->slot = cumr_held_take_slot(bridge, L, kind);
    return self;
}

/* They count as open buffers, since a collection of them can free memory too. */
void cumr_lua_fill_owned(cumr_bridge *bridge, const cumr_lua_owned *self, void *object) {
    bridge->held[self->slot].object = object;
    bridge->open_buffers++;
}

static cumr_lua_owned *check_type(const cumr_bridge *bridge, lua_State *L, int index,
                                  cumr_held_kind kind, const char *name) {
    const cumr_owned_type *type = type_of(kind);
    cumr_lua_owned *self = cumr_lua_test(bridge, L, index, type->ref);
    if (self) return self;
    if (!name) cumr_lua_self_error(L, type->described);
    cumr_lua_type_error(L, index, name, type->described);
}

void *cumr_lua_owned_at(cumr_bridge *bridge, lua_State *L, int index, cumr_held_kind kind,
                        const char *name) {
    void *object = cumr_held_object(bridge, check_type(bridge, L, index, kind, name)->slot);
    if (!object) cumr_lua_error(L, "%s is closed", name ? name : type_of(kind)->noun);
    return object;
}

static void *empty_slot(cumr_bridge *bridge, uint32_t slot) {
    void *object = cumr_held_object(bridge, slot);
    if (!object) return NULL;
    bridge->held[slot].object = NULL;
    bridge->open_buffers--;
    return object;
}

void *cumr_lua_take_owned(cumr_bridge *bridge, cumr_lua_owned *self) {
    void *object = empty_slot(bridge, self->slot);
    cumr_held_free_slot(bridge, &self->slot);
    return object;
}

static void release(cumr_bridge *bridge, lua_State *finalizing, cumr_held_kind kind, void *object) {
    if (!object) return;
    cumr_lua_call call = cumr_lua_begin(bridge, finalizing);
    type_of(kind)->release(object);
    cumr_lua_end(bridge, call);
}

void cumr_lua_finalize_owned(cumr_bridge *bridge, uint32_t slot) {
    cumr_held_kind kind = bridge->held[slot].kind;
    release(bridge, NULL, kind, empty_slot(bridge, slot));
}

/* The second upvalue is the kind. */
static int owned_close(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (!bridge) return 0;
    cumr_held_kind kind = (cumr_held_kind)lua_tointeger(L, lua_upvalueindex(2));
    release(bridge, NULL, kind, cumr_lua_take_owned(bridge, check_type(bridge, L, 1, kind, NULL)));
    cumr_lua_poll_if_needed(bridge, L);
    return 0;
}

static int owned_gc(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    cumr_lua_owned *self = lua_touserdata(L, 1);
    void *object = bridge ? cumr_lua_take_owned(bridge, self) : NULL;
    if (!object) return 0;
    bridge->finalized++;
    release(bridge, L, self->kind, object);
    return 0;
}

void cumr_lua_push_is_closed(cumr_bridge *bridge, lua_State *L) {
    lua_pushboolean(L, !cumr_held_object(bridge, ((cumr_lua_owned *)lua_touserdata(L, 1))->slot));
}

static void define(cumr_bridge *bridge, lua_State *L, int sentinel, cumr_held_kind kind) {
    static const luaL_Reg metamethods[] = {{"__gc", owned_gc}, {NULL, NULL}};
    const cumr_owned_type *type = type_of(kind);
    cumr_lua_define_type(
        bridge, L, sentinel,
        &(cumr_lua_type){type->name, type->ref, metamethods, type->methods, type->properties});
    cumr_bridge_push(bridge, L, type->ref);
    lua_pushvalue(L, sentinel);
    lua_pushinteger(L, kind);
    lua_pushcclosure(L, owned_close, 2);
    lua_pushvalue(L, -1);
    lua_setfield(L, -3, "__close");
    lua_setfield(L, -3, "close");
    lua_pop(L, 1);
}

void cumr_lua_open_owned(cumr_bridge *bridge, lua_State *L, int sentinel, int module) {
    for (cumr_held_kind kind = CUMR_HELD_GRAPH; kind < CUMR_HELD_KINDS; kind++) {
        define(bridge, L, sentinel, kind);
        lua_setfield(L, module, strchr(type_of(kind)->name, '.') + 1);
    }
}

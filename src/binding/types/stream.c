/* cumr.Stream */
#include "binding/types/types.h"
#include "core/base/tag.h"
#include "core/stream/stream_tags.h"

static int stream_sync(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_check(bridge, L, cumr_stream_sync(cumr_lua_stream_at(bridge, L, 1, NULL)));
    return 0;
}

static int stream_wait(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (lua_gettop(L) == 1)
        cumr_lua_error(L, "wait needs the other stream; call methods with ':', not '.'");
    cumr_stream *self = cumr_lua_stream_at(bridge, L, 1, NULL);
    cumr_lua_check(bridge, L, cumr_stream_wait(self, cumr_lua_stream_at(bridge, L, 2, "other")));
    return 0;
}

static int stream_set_tag(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_order order = cumr_order_of_stream(cumr_lua_stream_at(bridge, L, 1, NULL));
    cumr_lua_check(bridge, L, cumr_order_set_tag(&order, cumr_lua_optional_text(L, 2, "tag")));
    return 0;
}

/* The objects for the other kinds are shared by all who were given that stream. */
static int stream_close(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (!bridge) return 0;
    cumr_lua_stream *self = cumr_lua_check_type(bridge, L, 1, CUMR_STREAM_TYPE, NULL);
    const cumr_stream *stream = cumr_slot_object(bridge, self->owner.slot);
    if (!stream || stream->kind != CUMR_STREAM_OWNED) return 0;
    self->is_closed = true;
    cumr_lua_release_stream_if_unused(bridge, self);
    return 0;
}

static int stream_gc(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    cumr_lua_stream *self = lua_touserdata(L, 1);
    self->is_closed = true;
    self->is_retained = false;
    if (bridge) cumr_lua_release_stream_if_unused(bridge, self);
    return 0;
}

static int stream_eq(lua_State *L) {
    bool is_same_type = lua_getmetatable(L, 1) && lua_getmetatable(L, 2) && lua_rawequal(L, -1, -2);
    const cumr_lua_stream *a = lua_touserdata(L, 1), *b = lua_touserdata(L, 2);
    lua_pushboolean(L, is_same_type && a->id == b->id);
    return 1;
}

static int stream_tostring(lua_State *L) {
    const cumr_lua_stream *self = lua_touserdata(L, 1);
    lua_pushfstring(L, "cumr.Stream %I", (lua_Integer)self->id);
    return 1;
}

static void push_handle(cumr_bridge *bridge, lua_State *L) {
    cumr_cuda_stream handle = cumr_stream_handle(cumr_lua_stream_at(bridge, L, 1, NULL));
    lua_pushinteger(L, (lua_Integer)(uintptr_t)handle);
}

static void push_id(cumr_bridge *bridge, lua_State *L) {
    (void)bridge;
    lua_pushinteger(L, (lua_Integer)((cumr_lua_stream *)lua_touserdata(L, 1))->id);
}

static void push_device(cumr_bridge *bridge, lua_State *L) {
    cumr_lua_push_device(bridge, L, ((cumr_lua_stream *)lua_touserdata(L, 1))->context);
}

static void push_is_closed(cumr_bridge *bridge, lua_State *L) {
    const cumr_lua_stream *self = lua_touserdata(L, 1);
    lua_pushboolean(L, self->is_closed || !cumr_slot_object(bridge, self->owner.slot));
}

static void push_is_capturing(cumr_bridge *bridge, lua_State *L) {
    bool is_capturing;
    cumr_lua_check(bridge, L,
                   cumr_stream_is_capturing(cumr_lua_stream_at(bridge, L, 1, NULL), &is_capturing));
    lua_pushboolean(L, is_capturing);
}

static void push_tag(cumr_bridge *bridge, lua_State *L) {
    cumr_order order = cumr_order_of_stream(cumr_lua_stream_at(bridge, L, 1, NULL));
    lua_pushstring(L, cumr_tag_name(cumr_order_tag(&order)));
}

static void release(void *stream) {
    cumr_stream_release(stream);
}

static const luaL_Reg metamethods[] = {{"__gc", stream_gc},
                                       {"__close", stream_close},
                                       {"__eq", stream_eq},
                                       {"__tostring", stream_tostring},
                                       {NULL, NULL}};
static const luaL_Reg methods[] = {{"sync", stream_sync},
                                   {"wait", stream_wait},
                                   {"close", stream_close},
                                   {"set_tag", stream_set_tag},
                                   {"begin_capture", cumr_lua_begin_capture},
                                   {NULL, NULL}};
static const cumr_property properties[] = {{"handle", push_handle},
                                           {"id", push_id},
                                           {"device", push_device},
                                           {"is_closed", push_is_closed},
                                           {"is_capturing", push_is_capturing},
                                           {"tag", push_tag},
                                           {NULL, NULL}};

const cumr_lua_type cumr_lua_stream_type = {
    "cumr.Stream", "the stream", CUMR_STREAM_TYPE, metamethods, methods, properties, release};

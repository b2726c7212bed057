/* cumr.Stream. While a script has an open object for a stream, it is given that one again. */
#include "binding/owned.h"
#include "core/tag.h"

typedef struct cumr_lua_stream {
    cumr_lua_type_mark tag;
    uint32_t slot;
    bool is_retained; /* a policy may need it to reuse a block, so only the collector lets it go */
    bool is_closed;
    int uses;
    uint64_t id;
    cumr_context *context;
} lua_stream;

CUMR_SLOW_PATH static lua_stream *new_stream(cumr_bridge *bridge, lua_State *L) {
    cumr_collector_pace(bridge, L);
    lua_stream *self = cumr_lua_new_object(bridge, L, CUMR_REF_STREAM_TYPE, sizeof *self, 0);
    self->slot = cumr_held_take_slot(bridge, L, CUMR_HELD_STREAM);
    return self;
}

/* Gives the object on top its stream. */
static void fill(cumr_bridge *bridge, lua_State *L, lua_stream *self, cumr_stream *stream) {
    bridge->held[self->slot].object = stream;
    self->id = stream->id;
    self->context = stream->context;
    cumr_bridge_push(bridge, L, CUMR_REF_STREAMS);
    lua_pushvalue(L, -2);
    lua_rawseti(L, -2, (lua_Integer)stream->id);
    lua_pop(L, 1);
}

void cumr_lua_create_stream(cumr_bridge *bridge, lua_State *L, const cumr_context *context) {
    lua_stream *self = new_stream(bridge, L);
    cumr_stream *stream;
    cumr_status status = cumr_stream_create(context->ordinal, &stream);
    if (status == CUMR_ERROR_OUT_OF_MEMORY) { /* garbage may hold some */
        cumr_collector_collect(bridge, L);
        status = cumr_stream_create(context->ordinal, &stream);
    }
    cumr_lua_check(bridge, L, status);
    fill(bridge, L, self, stream);
}

/* Pushes nothing if the script has no open object with that id. */
static cumr_stream *push_known(const cumr_bridge *bridge, lua_State *L, uint64_t id) {
    cumr_bridge_push(bridge, L, CUMR_REF_STREAMS);
    lua_rawgeti(L, -1, (lua_Integer)id);
    const lua_stream *known = lua_touserdata(L, -1);
    cumr_stream *stream = known && !known->is_closed ? cumr_held_object(bridge, known->slot) : NULL;
    if (stream) lua_replace(L, -2);
    else lua_pop(L, 2);
    return stream;
}

bool cumr_lua_push_open_stream(const cumr_bridge *bridge, lua_State *L, const cumr_stream *stream) {
    const cumr_stream *known = push_known(bridge, L, stream->id);
    if (known && known != stream) lua_pop(L, 1);
    return known == stream;
}

cumr_stream *cumr_lua_push_order(cumr_bridge *bridge, lua_State *L, const cumr_order *order) {
    if (!order->context) {
        lua_pushnil(L);
        return NULL;
    }
    /* If the driver will not say, the handle has to do: a release must not skip its override. */
    uint64_t id = cumr_stream_id(order->stream);
    if (!id) cumr_stream_identify(order->context, order->handle, &id);
    cumr_stream *stream = push_known(bridge, L, id);
    if (stream && (!order->stream || stream == order->stream)) return stream;
    if (stream) lua_pop(L, 1);

    lua_stream *self = new_stream(bridge, L);
    stream = cumr_stream_retain(order->stream);
    if (!stream)
        cumr_lua_check(
            bridge, L,
            cumr_stream_intern(cumr_order_locate(order).context, order->handle, id, &stream));
    fill(bridge, L, self, stream);
    return stream;
}

void cumr_lua_keep_stream_usable(const cumr_bridge *bridge, lua_State *L, uint64_t id) {
    if (push_known(bridge, L, id)) ((lua_stream *)lua_touserdata(L, -1))->is_retained = true;
}

cumr_stream *cumr_lua_stream_at(cumr_bridge *bridge, lua_State *L, int index, const char *name) {
    const lua_stream *self = cumr_lua_test(bridge, L, index, CUMR_REF_STREAM_TYPE);
    if (!self && !name) cumr_lua_self_error(L, "a cumr.Stream");
    if (!self) cumr_lua_type_error(L, index, name, "a cumr.Stream");
    cumr_stream *stream = cumr_held_object(bridge, self->slot);
    if (!stream) cumr_lua_error(L, "%s is closed", name ? name : "the stream");
    return stream;
}

cumr_stream *cumr_lua_test_stream(const cumr_bridge *bridge, lua_State *L, int index) {
    const lua_stream *self = cumr_lua_test(bridge, L, index, CUMR_REF_STREAM_TYPE);
    return self ? cumr_held_object(bridge, self->slot) : NULL;
}

bool cumr_lua_optional_order(cumr_bridge *bridge, lua_State *L, int index, cumr_order *order) {
    cumr_stream *stream = cumr_lua_test_stream(bridge, L, index);
    if (!stream && lua_isnoneornil(L, index)) return false;
    *order = cumr_order_of_stream(stream ? stream : cumr_lua_stream_at(bridge, L, index, "stream"));
    return true;
}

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
    cumr_lua_check(bridge, L, cumr_order_set_tag(&order, cumr_lua_optional_tag(L, 2)));
    return 0;
}

static void release(cumr_bridge *bridge, lua_stream *self) {
    cumr_stream *stream = cumr_held_object(bridge, self->slot);
    cumr_held_free_slot(bridge, &self->slot);
    cumr_stream_release(stream);
}

lua_stream *cumr_lua_use_stream(cumr_bridge *bridge, lua_State *L, int index, cumr_order *order) {
    lua_stream *self = cumr_lua_test(bridge, L, index, CUMR_REF_STREAM_TYPE);
    cumr_stream *stream = self ? cumr_held_object(bridge, self->slot) : NULL;
    if (!stream && lua_isnil(L, index)) return NULL;
    if (!self) cumr_lua_type_error(L, index, "stream", "a cumr.Stream");
    if (!stream || self->is_closed) cumr_lua_error(L, "stream is closed");
    *order = cumr_order_of_stream(stream);
    self->uses++;
    return self;
}

void cumr_lua_end_stream_use(cumr_bridge *bridge, lua_stream *self) {
    if (self && !--self->uses && self->is_closed && !self->is_retained) release(bridge, self);
}

/* The objects for the other kinds are shared by all who were given that stream. */
static int stream_close(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (!bridge) return 0;
    lua_stream *self = cumr_lua_test(bridge, L, 1, CUMR_REF_STREAM_TYPE);
    if (!self) cumr_lua_self_error(L, "a cumr.Stream");
    const cumr_stream *stream = cumr_held_object(bridge, self->slot);
    if (!stream || stream->kind != CUMR_STREAM_OWNED) return 0;
    self->is_closed = true;
    if (!self->is_retained && !self->uses) release(bridge, self);
    return 0;
}

static int stream_gc(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    lua_stream *self = lua_touserdata(L, 1);
    self->is_closed = true;
    self->is_retained = false;
    if (bridge && !self->uses) release(bridge, self);
    return 0;
}

static int stream_eq(lua_State *L) {
    bool is_same_type = lua_getmetatable(L, 1) && lua_getmetatable(L, 2) && lua_rawequal(L, -1, -2);
    const lua_stream *a = lua_touserdata(L, 1), *b = lua_touserdata(L, 2);
    lua_pushboolean(L, is_same_type && a->id == b->id);
    return 1;
}

static int stream_tostring(lua_State *L) {
    const lua_stream *self = lua_touserdata(L, 1);
    lua_pushfstring(L, "cumr.Stream %I", (lua_Integer)self->id);
    return 1;
}

static void push_handle(cumr_bridge *bridge, lua_State *L) {
    cumr_cuda_stream handle = cumr_stream_handle(cumr_lua_stream_at(bridge, L, 1, NULL));
    lua_pushinteger(L, (lua_Integer)(uintptr_t)handle);
}

static void push_id(cumr_bridge *bridge, lua_State *L) {
    (void)bridge;
    lua_pushinteger(L, (lua_Integer)((lua_stream *)lua_touserdata(L, 1))->id);
}

static void push_device(cumr_bridge *bridge, lua_State *L) {
    cumr_lua_push_device(bridge, L, ((lua_stream *)lua_touserdata(L, 1))->context);
}

static void push_is_closed(cumr_bridge *bridge, lua_State *L) {
    const lua_stream *self = lua_touserdata(L, 1);
    lua_pushboolean(L, self->is_closed || !cumr_held_object(bridge, self->slot));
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

void cumr_lua_open_stream(cumr_bridge *bridge, lua_State *L, int sentinel) {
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
    static const cumr_lua_type type = {"cumr.Stream", CUMR_REF_STREAM_TYPE, metamethods, methods,
                                       properties};
    cumr_lua_define_type(bridge, L, sentinel, &type);
}

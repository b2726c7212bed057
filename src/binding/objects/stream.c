/* Streams, to and from Lua. */
#include "binding/objects/stream.h"

/* Gives the object on top its stream. */
static void fill(cumr_bridge *bridge, lua_State *L, cumr_lua_stream *self, cumr_stream *stream) {
    bridge->slots[self->owner.slot].object = stream;
    self->id = stream->id;
    self->context = stream->context;
    cumr_bridge_push(bridge, L, CUMR_REF_WEAK);
    lua_pushvalue(L, -2);
    lua_rawseti(L, -2, -(lua_Integer)stream->id);
    lua_pop(L, 1);
}

void cumr_lua_create_stream(cumr_bridge *bridge, lua_State *L, const cumr_context *context) {
    cumr_lua_stream *self = cumr_lua_new_owner(bridge, L, CUMR_STREAM_TYPE, sizeof *self, 0);
    cumr_stream *stream;
    cumr_status status = cumr_stream_create(context->ordinal, &stream);
    if (status == CUMR_ERROR_OUT_OF_MEMORY) { /* garbage may hold some */
        cumr_collector_collect(bridge, L);
        status = cumr_stream_create(context->ordinal, &stream);
    }
    cumr_lua_check(bridge, L, status);
    fill(bridge, L, self, stream);
}

cumr_stream *cumr_lua_push_open_stream(const cumr_bridge *bridge, lua_State *L, int weak,
                                       uint64_t id) {
    lua_rawgeti(L, weak, -(lua_Integer)id);
    const cumr_lua_stream *known = lua_touserdata(L, -1);
    return known && !known->is_closed ? cumr_slot_object(bridge, known->owner.slot) : NULL;
}

CUMR_NOT_INLINE cumr_stream *cumr_lua_push_order(cumr_bridge *bridge, lua_State *L,
                                                 const cumr_order *order) {
    if (!order->context) {
        lua_pushnil(L);
        return NULL;
    }
    /* If the driver will not say, the handle has to do: a release must not skip its override. */
    uint64_t id = cumr_stream_id(order->stream);
    if (!id) cumr_stream_identify(order->context, order->handle, &id);
    cumr_bridge_push(bridge, L, CUMR_REF_WEAK);
    cumr_stream *stream = cumr_lua_push_open_stream(bridge, L, -1, id);
    lua_replace(L, -2);
    if (stream && (!order->stream || stream == order->stream)) return stream;
    lua_pop(L, 1);

    cumr_lua_stream *self = cumr_lua_new_owner(bridge, L, CUMR_STREAM_TYPE, sizeof *self, 0);
    stream = cumr_stream_retain(order->stream);
    if (!stream)
        cumr_lua_check(
            bridge, L,
            cumr_stream_intern(cumr_order_locate(order).context, order->handle, id, &stream));
    fill(bridge, L, self, stream);
    return stream;
}

void cumr_lua_keep_stream_usable(const cumr_bridge *bridge, lua_State *L, uint64_t id) {
    cumr_bridge_push(bridge, L, CUMR_REF_WEAK);
    if (cumr_lua_push_open_stream(bridge, L, -1, id))
        ((cumr_lua_stream *)lua_touserdata(L, -1))->is_retained = true;
}

bool cumr_lua_optional_order(cumr_bridge *bridge, lua_State *L, int index, cumr_order *order) {
    cumr_stream *stream = cumr_lua_test_object(bridge, L, index, CUMR_STREAM_TYPE);
    if (!stream && lua_isnoneornil(L, index)) return false;
    *order = cumr_order_of_stream(stream ? stream : cumr_lua_stream_at(bridge, L, index, "stream"));
    return true;
}

cumr_lua_stream *cumr_lua_use_stream(cumr_bridge *bridge, lua_State *L, int index,
                                     cumr_order *order) {
    cumr_lua_stream *self = cumr_lua_test(bridge, L, index, CUMR_STREAM_TYPE);
    cumr_stream *stream = self ? cumr_slot_object(bridge, self->owner.slot) : NULL;
    if (!stream && lua_isnil(L, index)) return NULL;
    if (!self) cumr_lua_type_error(L, index, "stream", "a cumr.Stream");
    if (!stream || self->is_closed) cumr_lua_error(L, "stream is closed");
    *order = cumr_order_of_stream(stream);
    self->uses++;
    return self;
}

void cumr_lua_end_stream_use(cumr_bridge *bridge, cumr_lua_stream *self) {
    CUMR_ASSERT(!self || self->uses > 0);
    if (self && !--self->uses) cumr_lua_release_stream_if_unused(bridge, self);
}

void cumr_lua_release_stream_if_unused(cumr_bridge *bridge, cumr_lua_stream *self) {
    if (!self->is_closed || self->is_retained || self->uses) return;
    cumr_stream *stream = cumr_slot_object(bridge, self->owner.slot);
    cumr_slot_free(bridge, &self->owner.slot);
    cumr_stream_release(stream);
}

/* Opening and closing a Buffer, and the counts of those that are open. */
#include "binding/objects/buffer.h"

#include "binding/state/entry.h"

static void count_open(cumr_bridge *bridge, const cumr_buffer *buffer, size_t sign) {
    size_t open = atomic_load_explicit(&bridge->open_buffers, memory_order_relaxed);
    atomic_store_explicit(&bridge->open_buffers, open + sign, memory_order_relaxed);
    if (buffer->block) bridge->open_bytes += sign * buffer->size;
}

cumr_lua_buffer *cumr_lua_new_buffer(cumr_bridge *bridge, lua_State *L) {
    return cumr_lua_new_owner(bridge, L, CUMR_BUFFER_TYPE, sizeof(cumr_lua_buffer),
                              CUMR_BUFFER_OWNER);
}

int cumr_lua_return_buffer(lua_State *L, int index) {
    lua_pushvalue(L, index);
    lua_setiuservalue(L, -2, CUMR_BUFFER_RESOURCE);
    return 1;
}

void cumr_lua_fill_buffer(cumr_bridge *bridge, cumr_lua_buffer *self, cumr_buffer *buffer) {
    CUMR_ASSERT(self->owner.slot && !cumr_slot_object(bridge, self->owner.slot));
    bridge->slots[self->owner.slot].object = buffer;
    self->size = buffer->size;
    if (CUMR_UNLIKELY(bridge->origins))
        cumr_origin_mark(buffer, bridge->slots[self->owner.slot].origin);
    bridge->stream_uses++;
    count_open(bridge, buffer, 1);
}

static cumr_buffer *empty_slot(cumr_bridge *bridge, uint32_t slot) {
    cumr_buffer *buffer = cumr_slot_object(bridge, slot);
    if (!buffer) return NULL;
    CUMR_ASSERT(bridge->slots[slot].type == CUMR_BUFFER_TYPE && bridge->open_buffers);
    bridge->slots[slot].object = NULL;
    count_open(bridge, buffer, (size_t)-1);
    return buffer;
}

cumr_buffer *cumr_lua_take_buffer(cumr_bridge *bridge, lua_State *L, int index) {
    CUMR_ASSERT(index > 0 && cumr_lua_test(bridge, L, index, CUMR_BUFFER_TYPE));
    cumr_lua_buffer *self = lua_touserdata(L, index);
    cumr_buffer *buffer = empty_slot(bridge, self->owner.slot);
    cumr_slot_free(bridge, &self->owner.slot);
    for (int value = CUMR_BUFFER_RESOURCE; value <= CUMR_BUFFER_RESOURCE + self->has_owner;
         value++) {
        lua_pushnil(L);
        lua_setiuservalue(L, index, value);
    }
    return buffer;
}

void cumr_lua_finalize_buffer(cumr_bridge *bridge, lua_State *finalizing, uint32_t slot) {
    cumr_buffer *buffer = empty_slot(bridge, slot);
    if (!buffer) return;
    bridge->finalized++;
    CUMR_LUA_CALL_CORE(bridge, finalizing,
                       cumr_bridge_report(bridge, cumr_buffer_drop(buffer, NULL, false)));
}

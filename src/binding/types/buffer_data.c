/* cumr.Buffer: the methods that touch its memory. */
#include "binding/types/types.h"
#include "core/ops/graph.h"
#include "core/ops/transfer.h"

#include <limits.h>

/* No script runs during a transfer, so the order can borrow from either object. */
static cumr_order order_at(cumr_bridge *bridge, lua_State *L, int index, const cumr_buffer *self) {
    cumr_order order;
    return cumr_lua_optional_order(bridge, L, index, &order) ? order : self->order;
}

static size_t optional_count(lua_State *L, int index, const char *name, size_t otherwise) {
    return lua_isnoneornil(L, index) ? otherwise : cumr_lua_check_count(L, index, name);
}

static int buffer_fill(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (cumr_graph_any_capturing()) cumr_lua_offer_to_graph(bridge, L, 1);
    cumr_buffer *self = cumr_lua_self_buffer(bridge, L);
    unsigned char byte;
    const void *pattern = &byte;
    size_t width = sizeof byte;
    if (lua_type(L, 2) == LUA_TSTRING) {
        pattern = lua_tolstring(L, 2, &width);
    } else {
        size_t value = cumr_lua_check_count(L, 2, "value");
        if (value > UCHAR_MAX)
            cumr_lua_error(L, "value must be a byte from 0 to 255, got %I", (lua_Integer)value);
        byte = (unsigned char)value;
    }
    cumr_order order = order_at(bridge, L, 3, self);
    cumr_lua_check(bridge, L, cumr_transfer_fill(self, pattern, width, &order));
    return 0;
}

static int copy(lua_State *L, bool is_self_source) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (lua_gettop(L) == 1)
        cumr_lua_error(L, "%s must be a cumr.Buffer, got nothing; call methods with ':', not '.'",
                       is_self_source ? "destination" : "source");
    for (int operand = 1; operand <= 2 && cumr_graph_any_capturing(); operand++)
        cumr_lua_offer_to_graph(bridge, L, operand);
    cumr_buffer *self = cumr_lua_self_buffer(bridge, L);
    cumr_buffer *other =
        cumr_lua_buffer_at(bridge, L, 2, is_self_source ? "destination" : "source");
    cumr_order order = order_at(bridge, L, 3, self);
    if (!order.context) order = other->order;
    cumr_lua_check(bridge, L,
                   is_self_source ? cumr_transfer_copy(other, self, &order)
                                  : cumr_transfer_copy(self, other, &order));
    lua_pushvalue(L, is_self_source ? 2 : 1);
    return 1;
}

static int buffer_copy_to(lua_State *L) {
    return copy(L, true);
}

static int buffer_copy_from(lua_State *L) {
    return copy(L, false);
}

static int buffer_write(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_buffer *self = cumr_lua_self_buffer(bridge, L);
    if (lua_type(L, 2) != LUA_TSTRING) cumr_lua_type_error(L, 2, "text", "a string");
    size_t size;
    const char *text = lua_tolstring(L, 2, &size);
    size_t offset = optional_count(L, 3, "offset", 0);
    cumr_order order = order_at(bridge, L, 4, self);
    cumr_lua_check(bridge, L, cumr_transfer_write(self, offset, text, size, &order));
    return 0;
}

static int buffer_read(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_buffer *self = cumr_lua_self_buffer(bridge, L);
    size_t offset = optional_count(L, 2, "offset", 0);
    size_t length = optional_count(L, 3, "length", offset < self->size ? self->size - offset : 0);
    cumr_lua_check(bridge, L, cumr_buffer_check_range(self, offset, length));
    lua_settop(L, 4);
    luaL_Buffer text;
    char *data = luaL_buffinitsize(L, &text, length);
    self = cumr_lua_self_buffer(bridge, L);
    cumr_order order = order_at(bridge, L, 4, self);
    cumr_lua_check(bridge, L, cumr_transfer_read(self, offset, data, length, &order));
    luaL_pushresultsize(&text, length);
    return 1;
}

const luaL_Reg cumr_lua_buffer_data_methods[] = {
    {"fill", buffer_fill},   {"copy_to", buffer_copy_to}, {"copy_from", buffer_copy_from},
    {"write", buffer_write}, {"read", buffer_read},       {NULL, NULL}};

/* A Stream. While a script has an open one for a stream, it is given that one again. An order
 * borrows from its Stream: copy it around a call that can come back. */
#pragma once

#include "binding/objects/userdata.h"

typedef struct cumr_lua_stream {
    cumr_lua_owner owner;
    bool is_retained; /* a policy may need it to reuse a block, so only the collector lets it go */
    bool is_closed;
    int uses;
    uint64_t id;
    cumr_context *context;
} cumr_lua_stream;

static inline cumr_stream *cumr_lua_stream_at(const cumr_bridge *bridge, lua_State *L, int index,
                                              const char *name) {
    return cumr_lua_object_at(bridge, L, index, CUMR_STREAM_TYPE, name);
}

void cumr_lua_create_stream(cumr_bridge *bridge, lua_State *L, const cumr_context *context);
bool cumr_lua_optional_order(cumr_bridge *bridge, lua_State *L, int index, cumr_order *order);

/* As cumr_lua_optional_order, and a close of the Stream does not take effect until the use ends. */
cumr_lua_stream *cumr_lua_use_stream(cumr_bridge *bridge, lua_State *L, int index,
                                     cumr_order *order);
void cumr_lua_end_stream_use(cumr_bridge *bridge, cumr_lua_stream *self);
void cumr_lua_release_stream_if_unused(cumr_bridge *bridge, cumr_lua_stream *self);

/* For the Stream of a release that the script kept: it stays usable if it is closed. This leaves
 * two values on the stack. */
void cumr_lua_keep_stream_usable(const cumr_bridge *bridge, lua_State *L, uint64_t id);

/* Pushes one value, and allocates nothing. If the script has an open Stream with that id, the value
 * is that, and this returns its stream; else NULL. The stack has CUMR_REF_WEAK at the index weak.
 */
cumr_stream *cumr_lua_push_open_stream(const cumr_bridge *bridge, lua_State *L, int weak,
                                       uint64_t id);

/* Pushes the order's Stream and returns its object; nil and NULL if it has no device. */
cumr_stream *cumr_lua_push_order(cumr_bridge *bridge, lua_State *L, const cumr_order *order);

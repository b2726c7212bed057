/* A Buffer, and the Lua values that have to live as long as its memory. */
#pragma once

#include "binding/objects/userdata.h"

typedef struct {
    cumr_lua_owner owner;
    bool has_owner;
    bool is_kept_alive; /* as a graph needs it to be */
    size_t size;
} cumr_lua_buffer;

/* A Buffer's user values: its memory_resource, and whatever else must live as long. */
enum { CUMR_BUFFER_RESOURCE = 1, CUMR_BUFFER_OWNER = 2 };

static inline cumr_buffer *cumr_lua_buffer_at(const cumr_bridge *bridge, lua_State *L, int index,
                                              const char *name) {
    return cumr_lua_object_at(bridge, L, index, CUMR_BUFFER_TYPE, name);
}

static inline cumr_buffer *cumr_lua_self_buffer(const cumr_bridge *bridge, lua_State *L) {
    return cumr_lua_buffer_at(bridge, L, 1, NULL);
}

/* buffer.c. Pushes a Buffer that is closed until it is filled; filling cannot fail. */
cumr_lua_buffer *cumr_lua_new_buffer(cumr_bridge *bridge, lua_State *L);
void cumr_lua_fill_buffer(cumr_bridge *bridge, cumr_lua_buffer *self, cumr_buffer *buffer);

/* Gives the Buffer on top the resource at index, and returns 1. */
int cumr_lua_return_buffer(lua_State *L, int index);

/* Closes the open Buffer at index, and returns the reference that it had. */
cumr_buffer *cumr_lua_take_buffer(cumr_bridge *bridge, lua_State *L, int index);
void cumr_lua_finalize_buffer(cumr_bridge *bridge, lua_State *finalizing, uint32_t slot);

/* keep_alive.c. Pushes one value that keeps alive all that the Buffer at index does. */
void cumr_lua_push_dependencies(lua_State *L, int index);

/* For a Buffer that C is about to hold: brings its resource's overrides up to date. */
void cumr_lua_expose_to_c(cumr_bridge *bridge, lua_State *L, int index);

/* That, and it keeps what the Buffer needs alive until buffer ends, which is NULL for the Buffer's
 * own. The value lives among the dependencies of the resource at holder, or with 0 in the registry.
 */
void cumr_lua_keep_alive(cumr_bridge *bridge, lua_State *L, int index, int holder,
                         cumr_buffer *buffer);

/* A reference for C to all of the Buffer at index. */
cumr_buffer *cumr_lua_view_for_c(cumr_bridge *bridge, lua_State *L, int index);

/* The userdata types as a script sees them, and the methods that one gives to another. */
#pragma once

#include "binding/objects/buffer.h"
#include "binding/objects/device.h"
#include "binding/objects/stream.h"

extern const cumr_lua_type cumr_lua_device_type, cumr_lua_stream_type, cumr_lua_buffer_type,
    cumr_lua_graph_type, cumr_lua_tensor_type, cumr_lua_descriptor_type, cumr_lua_socket_type;

/* buffer_data.c and managed.c: more of a Buffer's methods. */
extern const luaL_Reg cumr_lua_buffer_data_methods[], cumr_lua_managed_methods[];

/* graph.c. The first is for the Buffer at index, before a graph may get it. */
void cumr_lua_offer_to_graph(cumr_bridge *bridge, lua_State *L, int index);
int cumr_lua_begin_capture(lua_State *L);

/* tensor.c and descriptor.c */
int cumr_lua_to_dlpack(lua_State *L);
int cumr_lua_ipc_descriptor(lua_State *L);
int cumr_lua_from_ipc_descriptor(lua_State *L);

/* socket.c. An argument is an IPCSocket or a file descriptor, and a timeout is in seconds. */
int cumr_lua_check_socket(cumr_bridge *bridge, lua_State *L, int index);
int cumr_lua_check_timeout(lua_State *L, int index); /* gives milliseconds, or -1 for none */

/* Waits until the socket at index has input, and returns what is left of the timeout. */
int cumr_lua_await_input(cumr_bridge *bridge, lua_State *L, int index, int timeout);

/* owned.c, for a type whose userdata owns one C object and nothing else. The first gives one that
 * has just been defined its close, __close and __gc. */
void cumr_lua_make_closable(cumr_bridge *bridge, lua_State *L, cumr_ref type);

/* Pushes one that is closed until it is filled; filling cannot fail. */
cumr_lua_owner *cumr_lua_new_owned(cumr_bridge *bridge, lua_State *L, cumr_ref type);
void cumr_lua_fill_owned(cumr_bridge *bridge, const cumr_lua_owner *self, void *object);

/* Closes it, and returns the object that it had, if any. */
void *cumr_lua_take_owned(cumr_bridge *bridge, cumr_lua_owner *self);

/* Userdata that own one C object each, and the files of their types. */
#ifndef CUMR_BINDING_OWNED_H
#define CUMR_BINDING_OWNED_H

#include "binding/binding.h"

typedef struct {
    const char *name, *described, *noun; /* "cumr.Graph", "a cumr.Graph", "the graph" */
    cumr_ref ref;
    void (*release)(void *object); /* it may come back as an override */
    const luaL_Reg *methods;       /* besides close */
    const cumr_property *properties;
} cumr_owned_type;

typedef struct cumr_lua_owned cumr_lua_owned;

void cumr_lua_open_owned(cumr_bridge *bridge, lua_State *L, int sentinel, int module);

/* Pushes one that is closed until it is filled; filling cannot fail. */
cumr_lua_owned *cumr_lua_new_owned(cumr_bridge *bridge, lua_State *L, cumr_held_kind kind);
void cumr_lua_fill_owned(cumr_bridge *bridge, const cumr_lua_owned *self, void *object);

/* The object of an open one. A NULL name means self. */
void *cumr_lua_owned_at(cumr_bridge *bridge, lua_State *L, int index, cumr_held_kind kind,
                        const char *name);

/* Closes it, and returns the object that it had, if any. */
void *cumr_lua_take_owned(cumr_bridge *bridge, cumr_lua_owned *self);
void cumr_lua_finalize_owned(cumr_bridge *bridge, uint32_t slot);
void cumr_lua_push_is_closed(cumr_bridge *bridge, lua_State *L);

/* graph.c. The second is for the Buffer at index, before a graph may get it. */
extern const cumr_owned_type cumr_lua_graph_type;
void cumr_lua_offer_to_graph(cumr_bridge *bridge, lua_State *L, int index);
int cumr_lua_begin_capture(lua_State *L);

/* tensor.c */
extern const cumr_owned_type cumr_lua_tensor_type;
int cumr_lua_to_dlpack(lua_State *L);

/* descriptor.c */
extern const cumr_owned_type cumr_lua_descriptor_type;
int cumr_lua_ipc_descriptor(lua_State *L);
int cumr_lua_from_ipc_descriptor(lua_State *L);

/* socket.c. An argument is an IPCSocket or a file descriptor, and a timeout is in seconds. */
extern const cumr_owned_type cumr_lua_socket_type;
int cumr_lua_check_socket(cumr_bridge *bridge, lua_State *L, int index);
int cumr_lua_check_timeout(lua_State *L, int index); /* gives milliseconds, or -1 for none */

/* Waits until the socket at index has input, and returns what is left of the timeout. */
int cumr_lua_await_input(cumr_bridge *bridge, lua_State *L, int index, int timeout);

#endif

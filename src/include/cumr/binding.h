/* cumr in a Lua state that the host owns. Link cumr-lua.
 *
 * These are Lua API functions: call them where the state may be used, after luaopen_cumr. They
 * raise a Lua error for a bad argument or lack of memory, and return no status. */
#ifndef CUMR_BINDING_H
#define CUMR_BINDING_H

#include <cumr/cumr.h>

struct lua_State;

/* Pushes the module: luaL_requiref(state, "cumr", luaopen_cumr, 0). It loads no driver. */
CUMR_API int luaopen_cumr(struct lua_State *state);

/* Give C a new reference to the value at index. It stays valid after lua_close. */
CUMR_API cumr_resource *cumr_lua_check_resource(struct lua_State *state, int index);
CUMR_API cumr_buffer *cumr_lua_check_buffer(struct lua_State *state, int index);
CUMR_API cumr_stream *cumr_lua_check_stream(struct lua_State *state, int index);

/* Give Lua its own reference; the caller keeps its one. Overrides that a script sets on a pushed
 * resource apply to C callers too. A policy's resource, or one that another state has, arrives
 * behind a cumr.Adaptor. */
CUMR_API void cumr_lua_push_resource(struct lua_State *state, cumr_resource *mr);
CUMR_API void cumr_lua_push_buffer(struct lua_State *state, cumr_buffer *buffer);
CUMR_API void cumr_lua_push_stream(struct lua_State *state, cumr_stream *stream);

/* Makes a new resource for Class:new([device]); device is CUMR_NO_DEVICE if none was given. cumr
 * takes over the reference in *mr. */
typedef cumr_status (*cumr_resource_factory)(void *user, int device, cumr_resource **mr);

/* Pushes a class that scripts instantiate and subclass like a built-in one. name is copied; user
 * must last until lua_close. */
CUMR_API void cumr_lua_push_class(struct lua_State *state, const char *name,
                                  cumr_resource_factory factory, void *user);

/* Without lock and unlock, only the thread that last called into the module enters the state:
 * other threads' releases are queued, and their allocations that need Lua fail. */
typedef struct cumr_lua_hooks {
    size_t struct_size;
    /* A recursive lock that the host also holds whenever it uses the state, lua_close included. */
    void (*lock)(void *user);
    void (*unlock)(void *user);
    /* Runs on the releasing thread when a release is queued, and gets the bytes that wait now. It
     * should arrange a cumr_lua_poll, and must not use the state itself. */
    void (*wake)(void *user, size_t pending_bytes);
    void *user;
} cumr_lua_hooks;

/* Call it before another thread gets one of the state's resources. The hooks must stay callable
 * until lua_close has returned and the cumr calls that began before that have too. */
CUMR_API void cumr_lua_set_hooks(struct lua_State *state, const cumr_lua_hooks *hooks);

/* Runs the queued releases, as cumr.poll() does. */
CUMR_API void cumr_lua_poll(struct lua_State *state);

/* The bytes of the releases that are queued. */
CUMR_API size_t cumr_lua_pending_bytes(struct lua_State *state);

#endif

/* Using cumr in a Lua state that your program owns.
 *
 * Link the library cumr-lua. These functions follow the rules of Lua's C API: call them only where
 * the state may be used, and after luaopen_cumr. They return no status, but raise a Lua error for a
 * bad argument or a lack of memory. See docs/embedding.md#a-lua-state-of-your-own. */
#ifndef CUMR_BINDING_H
#define CUMR_BINDING_H

#include <cumr/cumr.h>

struct lua_State;

/* Opens the module and pushes its table. Call it as
 * `luaL_requiref(state, "cumr", luaopen_cumr, 0)`. It loads no driver. */
CUMR_API int luaopen_cumr(struct lua_State *state);

/* Returns a new reference to the resource at a stack index, and raises if the value is anything
 * else. The caller must release it. It stays valid after lua_close. */
CUMR_API cumr_resource *cumr_lua_check_resource(struct lua_State *state, int index);

/* Does what cumr_lua_check_resource does, for a Buffer. */
CUMR_API cumr_buffer *cumr_lua_check_buffer(struct lua_State *state, int index);

/* Does what cumr_lua_check_resource does, for a Stream. */
CUMR_API cumr_stream *cumr_lua_check_stream(struct lua_State *state, int index);

/* Pushes a resource. Lua gets a reference of its own, and the caller keeps its one. Overrides that
 * a script sets on it apply to C callers too. A policy's resource, or one that another Lua state
 * already has, arrives wrapped in a `cumr.Adaptor`. */
CUMR_API void cumr_lua_push_resource(struct lua_State *state, cumr_resource *mr);

/* Pushes a Buffer. Lua gets a reference of its own, and the caller keeps its one. */
CUMR_API void cumr_lua_push_buffer(struct lua_State *state, cumr_buffer *buffer);

/* Pushes a Stream. Lua gets a reference of its own, and the caller keeps its one. */
CUMR_API void cumr_lua_push_stream(struct lua_State *state, cumr_stream *stream);

/* Creates the resource when a script calls `Class:new([device])` on a class from
 * cumr_lua_push_class. `device` is CUMR_NO_DEVICE if the script gave none. cumr takes over the
 * reference that is stored in `*mr`. */
typedef cumr_status (*cumr_resource_factory)(void *user, int device, cumr_resource **mr);

/* Pushes a class of resources that are written in C. Scripts can instantiate and subclass it like a
 * built-in one. `name` is copied, and `user` must stay valid until lua_close. */
CUMR_API void cumr_lua_push_class(struct lua_State *state, const char *name,
                                  cumr_resource_factory factory, void *user);

/* Lets other threads use resources whose overrides are in your Lua state. Without `lock` and
 * `unlock`, only the thread that last called into the module enters the state. Other threads'
 * releases are then queued, and those of their allocations that need Lua fail. */
typedef struct cumr_lua_hooks {
    size_t struct_size;
    /* Takes a recursive lock, which your program must also hold whenever it uses the state,
     * including for lua_close. */
    void (*lock)(void *user);
    /* Releases that lock. */
    void (*unlock)(void *user);
    /* Runs on the releasing thread when a release is queued, and gets the bytes that are waiting.
     * It should arrange for cumr_lua_poll to be called, and must not use the state itself. */
    void (*wake)(void *user, size_t pending_bytes);
    /* Passed to each of the three. */
    void *user;
} cumr_lua_hooks;

/* Sets the state's hooks. Call it before another thread gets one of the state's resources. The
 * hooks must stay callable until lua_close has returned, and so have all cumr calls that began
 * before that. */
CUMR_API void cumr_lua_set_hooks(struct lua_State *state, const cumr_lua_hooks *hooks);

/* Runs the releases that other threads have queued, as `cumr.poll()` does. */
CUMR_API void cumr_lua_poll(struct lua_State *state);

/* Returns the bytes of the queued releases, which cumr_lua_poll would free. */
CUMR_API size_t cumr_lua_pending_bytes(struct lua_State *state);

#endif

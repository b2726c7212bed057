/* The four methods that a script can override: their bases, and the calls of them by Lua and C. */
#pragma once

#include "binding/objects/userdata.h"

/* base.c: MemoryResource's methods. The last pushes the Buffer. */
extern const luaL_Reg cumr_lua_resource_methods[];
int cumr_lua_base_allocate(lua_State *L);
int cumr_lua_base_deallocate(lua_State *L);
int cumr_lua_fail_allocation(cumr_bridge *bridge, lua_State *L, cumr_status status); /* or raises */
int cumr_lua_base_trim(lua_State *L);
void cumr_lua_adopt(cumr_bridge *bridge, lua_State *L, int table, int index);

/* wrapper.c. The second is what a class stores in place of an override, which is its upvalue. */
int cumr_lua_wrap(lua_State *L);
int cumr_lua_call_wrapped(lua_State *L);
enum { CUMR_WRAPPED_OVERRIDE = 2 };
extern const cumr_lua_type cumr_lua_call_type;

/* Gives a new buffer the stream of the allocation that it is made in. It allocates nothing. */
void cumr_lua_inherit_stream(cumr_bridge *bridge, lua_State *L, cumr_buffer *buffer);

/* release.c: a Buffer's close and __close. */
int cumr_lua_close_buffer(lua_State *L);
int cumr_lua_leave_buffer_scope(lua_State *L);

/* hooks.c */
extern const cumr_hook_functions cumr_lua_hook_functions;

/* What luaopen_cumr puts together. */
#pragma once

#include <lauxlib.h>

extern const luaL_Reg cumr_lua_module_functions[], cumr_lua_group_functions[],
    cumr_lua_sleep_functions[], cumr_lua_sim_functions[];

/* The sentinel's finalizer. */
int cumr_lua_shut_down(lua_State *L);

/* The built-in resource classes: what lua/cumr/resources.lua makes them of. */
#pragma once

#include "binding/objects/userdata.h"

/* Each file's init functions and methods. */
extern const luaL_Reg cumr_lua_source_functions[], cumr_lua_pool_functions[],
    cumr_lua_virtual_functions[], cumr_lua_adaptor_functions[], cumr_lua_quota_functions[],
    cumr_lua_stats_functions[], cumr_lua_faults_functions[], cumr_lua_trace_functions[],
    cumr_lua_router_functions[], cumr_lua_watcher_functions[], cumr_lua_levels_functions[],
    cumr_lua_sleep_methods[];

/* attributes.c */
extern const cumr_lua_type cumr_lua_attributes_type;
void cumr_lua_add_attributes(cumr_bridge *bridge, lua_State *L, int index);

/* init.c. Sets the fields that only some kinds of resource have. */
void cumr_lua_add_own_fields(cumr_bridge *bridge, lua_State *L, int index, const cumr_resource *mr);

/* A Device, of which there is one for each device, and the locations that include them. */
#pragma once

#include "binding/objects/userdata.h"

typedef struct {
    cumr_lua_type_id type;
    cumr_context *context;
} cumr_lua_device;

void cumr_lua_push_device(cumr_bridge *bridge, lua_State *L, cumr_context *context); /* or nil */
cumr_context *cumr_lua_check_device(cumr_bridge *bridge, lua_State *L, int index);

/* A list of devices. The first fills in up to CUMR_MAX_DEVICES ordinals, and returns how many. */
size_t cumr_lua_check_devices(cumr_bridge *bridge, lua_State *L, int index, const char *name,
                              int *ordinals);
void cumr_lua_push_devices(cumr_bridge *bridge, lua_State *L, uint64_t bits);

cumr_location cumr_lua_check_location(cumr_bridge *bridge, lua_State *L, int index,
                                      const char *name);
void cumr_lua_push_location(cumr_bridge *bridge, lua_State *L, cumr_location location); /* or nil */

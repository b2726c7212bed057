/* Raising errors in Lua. They carry the position of the nearest caller outside cumr. */
#pragma once

#include "binding/state/bridge.h"

/* What the chunk names of the files in lua/cumr/ begin with. */
#define CUMR_OWN_SOURCE "=cumr."

static inline bool cumr_lua_is_own_frame(const lua_Debug *frame) {
    return strncmp(frame->source, CUMR_OWN_SOURCE, strlen(CUMR_OWN_SOURCE)) == 0;
}

_Noreturn void cumr_lua_error(lua_State *L, const char *format, ...);

/* Raises the last error or, if an override caused that, the very value that it raised. */
_Noreturn void cumr_lua_raise(cumr_bridge *bridge, lua_State *L, cumr_status status);

/* Here and wherever an argument is named, a NULL name means self. */
_Noreturn void cumr_lua_type_error(lua_State *L, int index, const char *name, const char *expected);

static inline void cumr_lua_check(cumr_bridge *bridge, lua_State *L, cumr_status status) {
    if (CUMR_UNLIKELY(status != CUMR_OK)) cumr_lua_raise(bridge, L, status);
}

/* Returns true for a success, and nil, a message and a code for a failure that is no mistake. It
 * raises any other. */
int cumr_lua_outcome(cumr_bridge *bridge, lua_State *L, cumr_status status);

/* gate.h for the specs: `local open = require("gate").hold(stream.handle)`, later `open()`. */
#include "support/gate.h"

#include <lauxlib.h>

static int open_gate(lua_State *L) {
    gate *self = lua_touserdata(L, lua_upvalueindex(1));
    if (!self) return luaL_error(L, "the gate is already open");
    lua_pushnil(L);
    lua_replace(L, lua_upvalueindex(1));
    lua_pushboolean(L, gate_open(self));
    return 1;
}

static int hold(lua_State *L) {
    gate *self = gate_hold((cumr_cuda_stream)(uintptr_t)luaL_checkinteger(L, 1));
    if (!self) return luaL_error(L, "cannot hold the stream");
    lua_pushlightuserdata(L, self);
    lua_pushcclosure(L, open_gate, 1);
    return 1;
}

int luaopen_gate(lua_State *L) {
    static const luaL_Reg functions[] = {{"hold", hold}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}

/* Filling tables and calling what is in them, cumr's own Lua files among them. */
#pragma once

#include "binding/state/bridge.h"

/* tables.c. These work on the table on top. Each function gets the sentinel as its upvalue. */
void cumr_lua_set_functions(const cumr_bridge *bridge, lua_State *L, const luaL_Reg *functions);
void cumr_lua_set_integer(lua_State *L, const char *name, uint64_t value);
void cumr_lua_set_text(lua_State *L, const char *name, const char *text);
void cumr_lua_copy_table(lua_State *L); /* replaces it by a shallow copy */
void cumr_lua_append(lua_State *L);     /* pops a value into the list beneath it */

/* These go past a table's metamethods. The first pops the value. */
void cumr_lua_set_raw_field(lua_State *L, int index, const char *name);
void cumr_lua_set_raw_flag(lua_State *L, int index, const char *name, bool value);

/* Pops a table, and calls one of its functions with the arguments beneath it. */
void cumr_lua_call_field(lua_State *L, const char *name, int arguments, int results);

/* embedded.c. The build makes the list of the files in lua/cumr/. */
typedef struct {
    const char *name;
    const unsigned char *text;
    size_t size;
} cumr_lua_source;

extern const cumr_lua_source cumr_lua_sources[];

/* Calls one of those files with the values on top of the stack, and leaves its result. */
void cumr_lua_run_source(lua_State *L, const char *name, int arguments);

/* Pushes the result of one that only policies need, which a state runs at its first use. The file
 * gets the module, and a function that does the same as this. */
void cumr_lua_require(const cumr_bridge *bridge, lua_State *L, const char *name);

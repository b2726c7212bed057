/* The files of lua/cumr/ that only policies need. A state runs each at its first use. */
#ifndef CUMR_BINDING_PARTS_H
#define CUMR_BINDING_PARTS_H

#include "binding/binding.h"

/* Pushes what the file returns. It gets the module, and a function that does the same as this. */
void cumr_lua_push_part(lua_State *L, const char *name);

/* cumr.keep and cumr.settings_under */
int cumr_lua_keep(lua_State *L);
int cumr_lua_settings_under(lua_State *L);

#endif

/* What the init functions of the built-in classes share. */
#ifndef CUMR_BINDING_SOURCES_H
#define CUMR_BINDING_SOURCES_H

#include "binding/binding.h"
#include "resources/resources.h"

/* An init's arguments. The source is a device, or an adaptor's upstream. */
enum { SELF = 1, SOURCE, OPTIONS };

/* Between the two, an init reads its options, prepares the binding and makes the resource. */
cumr_bridge *cumr_lua_begin_init(lua_State *L);
int cumr_lua_finish_init(cumr_bridge *bridge, lua_State *L, cumr_status status,
                         cumr_resource *const *mr);

#endif

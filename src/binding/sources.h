/* What the functions of the built-in classes share. */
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

/* A handle on self for a method. Nothing may raise until the second, which returns status. */
cumr_resource *cumr_lua_hold_self(cumr_bridge *bridge, lua_State *L);
cumr_status cumr_lua_let_go(cumr_bridge *bridge, cumr_resource *mr, cumr_status status);

/* A limit as a script writes it: a size, a share of the device such as "25%", or nil for none. */
typedef struct {
    bool is_share;
    double share;
    size_t bytes; /* or CUMR_NO_LIMIT */
} cumr_lua_limit;

cumr_lua_limit cumr_lua_check_limit(lua_State *L, int index, const char *name);

#endif

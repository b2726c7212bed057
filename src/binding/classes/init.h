/* What the functions of the built-in classes share. They use the public functions, with a handle.
 */
#pragma once

#include "binding/classes/classes.h"
#include "binding/objects/device.h"
#include "binding/objects/resource.h"
#include "resources/source/source.h"

/* An init's arguments. The source is a device, or an adaptor's upstream. */
enum { SELF = 1, SOURCE, OPTIONS };

/* init.c. Between these, an init reads its options, prepares to bind and makes the resource. */
cumr_bridge *cumr_lua_begin_init(lua_State *L);
int cumr_lua_finish_init(cumr_bridge *bridge, lua_State *L, cumr_status status,
                         cumr_resource *const *mr);

/* A handle on self for a method. Nothing may raise until it has been released. */
cumr_resource *cumr_lua_retain_self(cumr_bridge *bridge, lua_State *L);

/* Releases that handle, and returns status. */
cumr_status cumr_lua_release_handle(cumr_bridge *bridge, cumr_resource *mr, cumr_status status);

/* Releases that handle, and then raises status or returns 0. */
int cumr_lua_end_method(cumr_bridge *bridge, lua_State *L, cumr_resource *mr, cumr_status status);

/* adaptors.c. An adaptor's init begins with this, and then reads its options. */
cumr_bridge *cumr_lua_begin_adaptor(lua_State *L);

/* Gives the upstream's handle. Nothing may raise from here until cumr_lua_finish_adaptor. */
cumr_resource *cumr_lua_prepare_adaptor(cumr_bridge *bridge, lua_State *L);
int cumr_lua_finish_adaptor(cumr_bridge *bridge, lua_State *L, cumr_resource *upstream,
                            cumr_status status, cumr_resource *const *mr);

/* Fills the table on top from a visitor, which must not raise. Once add has, later rows are
 * skipped, and the end raises that error. add gets the table and the row, as a light userdata. */
typedef struct {
    lua_State *L;
    lua_CFunction add;
    bool has_raised;
} cumr_lua_rows;

void cumr_lua_add_row(cumr_lua_rows *rows, const void *row);
int cumr_lua_end_rows(cumr_bridge *bridge, const cumr_lua_rows *rows, cumr_resource *mr,
                      cumr_status status);

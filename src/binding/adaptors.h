/* What the files of the adaptors' classes share. They use the public functions, with a handle. */
#ifndef CUMR_BINDING_ADAPTORS_H
#define CUMR_BINDING_ADAPTORS_H

#include "binding/sources.h"

/* An init begins with the first, and reads its options. Nothing may raise between the other two,
 * where it makes the adaptor over the handle that the second returns. */
cumr_bridge *cumr_lua_begin_adaptor(lua_State *L);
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
int cumr_lua_end_rows(cumr_bridge *bridge, const cumr_lua_rows *rows, cumr_status status);

#endif

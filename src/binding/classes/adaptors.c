/* cumr.Adaptor, and what its built-in relatives share. */
#include "adaptors/adaptor.h"
#include "binding/classes/init.h"

cumr_bridge *cumr_lua_begin_adaptor(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_begin_init(L);
    cumr_lua_resource_at(bridge, L, SOURCE, "upstream");
    return bridge;
}

cumr_resource *cumr_lua_prepare_adaptor(cumr_bridge *bridge, lua_State *L) {
    cumr_lua_refresh(bridge, L, SOURCE);
    cumr_lua_prepare_bind(bridge, L, SELF);
    lua_getiuservalue(L, -1, CUMR_PROXY_DEPENDENCIES);
    lua_pushvalue(L, SOURCE);
    lua_rawseti(L, -2, 1);
    lua_pop(L, 1);
    return cumr_resource_retain(cumr_lua_resource_at(bridge, L, SOURCE, "upstream")->mr);
}

int cumr_lua_finish_adaptor(cumr_bridge *bridge, lua_State *L, cumr_resource *upstream,
                            cumr_status status, cumr_resource *const *mr) {
    if (status == CUMR_OK) cumr_adaptor_link(*mr);
    cumr_lua_finish_init(bridge, L, cumr_lua_release_handle(bridge, upstream, status), mr);
    lua_pushvalue(L, SOURCE);
    cumr_lua_set_raw_field(L, SELF, "upstream");
    return 0;
}

void cumr_lua_add_row(cumr_lua_rows *rows, const void *row) {
    if (rows->has_raised) return;
    lua_pushcfunction(rows->L, rows->add);
    lua_pushvalue(rows->L, -2);
    lua_pushlightuserdata(rows->L, (void *)row);
    rows->has_raised = lua_pcall(rows->L, 2, 0, 0) != LUA_OK;
}

int cumr_lua_end_rows(cumr_bridge *bridge, const cumr_lua_rows *rows, cumr_resource *mr,
                      cumr_status status) {
    cumr_lua_release_handle(bridge, mr, status);
    if (rows->has_raised) lua_error(rows->L);
    cumr_lua_check(bridge, rows->L, status);
    return 1;
}

static int init_adaptor(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_begin_adaptor(L);
    cumr_lua_check_options(L, OPTIONS, NULL);
    cumr_resource *upstream = cumr_lua_prepare_adaptor(bridge, L), *mr;
    return cumr_lua_finish_adaptor(bridge, L, upstream, cumr_adaptor_create(upstream, &mr), &mr);
}

const luaL_Reg cumr_lua_adaptor_functions[] = {{"init_adaptor", init_adaptor}, {NULL, NULL}};

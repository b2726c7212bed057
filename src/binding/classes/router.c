/* cumr.Router */
#include "adaptors/adaptor.h"
#include "binding/classes/init.h"
#include "core/allocation/routing.h"

static int init_router(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_begin_adaptor(L);
    cumr_lua_check_options(L, OPTIONS, NULL);
    cumr_resource *upstream = cumr_lua_prepare_adaptor(bridge, L), *mr;
    return cumr_lua_finish_adaptor(bridge, L, upstream, cumr_router_create(upstream, &mr), &mr);
}

/* A Router that the script has closed may still serve C, so this takes one too. */
static int router_forget(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (cumr_lua_was_finalized(bridge, L, SELF) || cumr_is_forked) return 0;
    cumr_resource *mr = cumr_lua_any_resource_at(bridge, L, SELF, NULL)->mr;
    if (!mr->is_router) cumr_lua_error(L, "the resource (%s) is no Router", mr->ops->name);
    if (!cumr_resource_try_ref(mr)) return 0;
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    cumr_router_forget((cumr_router *)mr);
    cumr_resource_unref(mr);
    cumr_lua_finish(bridge, L, caller, CUMR_OK);
    return 0;
}

/* (router, target). One that could be no route's target is left out. */
static int router_introduce(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_resource *mr = cumr_lua_resource_at(bridge, L, SELF, NULL)->mr;
    cumr_resource *target = cumr_lua_resource_at(bridge, L, 2, "target")->mr;
    cumr_status status = mr->is_router ? cumr_route_introduce((cumr_router *)mr, target) : CUMR_OK;
    if (status == CUMR_ERROR_OUT_OF_MEMORY) cumr_lua_raise(bridge, L, status);
    return 0;
}

/* It runs in a finalizer. The caller lets the resource go, which the next cycle will collect. */
static int is_done_with(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    const cumr_lua_resource *resource = bridge ? cumr_lua_find_resource(bridge, L, 1) : NULL;
    bool is_done = !resource || resource->mr->references <= resource->is_open;
    if (resource && is_done) {
        cumr_shortcuts_drop(&bridge->shortcuts);
        bridge->finalized++;
    }
    lua_pushboolean(L, is_done);
    return 1;
}

const luaL_Reg cumr_lua_router_functions[] = {{"init_router", init_router},
                                              {"router_forget", router_forget},
                                              {"router_introduce", router_introduce},
                                              {"is_done_with", is_done_with},
                                              {NULL, NULL}};

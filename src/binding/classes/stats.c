/* cumr.Stats */
#include "binding/classes/init.h"

enum { TABLE = 1, ROW };

static int init_stats(lua_State *L) {
    static const char *const known[] = {"track_live", NULL};
    cumr_bridge *bridge = cumr_lua_begin_adaptor(L);
    cumr_lua_check_options(L, OPTIONS, known);
    cumr_stats_options options = {sizeof options, cumr_lua_flag_option(L, OPTIONS, "track_live")};
    cumr_resource *upstream = cumr_lua_prepare_adaptor(bridge, L), *mr;
    return cumr_lua_finish_adaptor(bridge, L, upstream, cumr_stats_create(upstream, &options, &mr),
                                   &mr);
}

static void set_figures(lua_State *L, const cumr_stats_figures *figures) {
    cumr_lua_set_integer(L, "current_bytes", figures->current_bytes);
    cumr_lua_set_integer(L, "peak_bytes", figures->peak_bytes);
    cumr_lua_set_integer(L, "total_bytes", figures->total_bytes);
    cumr_lua_set_integer(L, "current_count", figures->current_count);
    cumr_lua_set_integer(L, "total_count", figures->total_count);
    if (!figures->max_size) cumr_lua_set_integer(L, "sleeping_bytes", figures->sleeping_bytes);
}

static int add_figures(lua_State *L) {
    const cumr_stats_figures *figures = lua_touserdata(L, ROW);
    lua_settop(L, TABLE);
    if (!figures->tag && !figures->max_size) {
        set_figures(L, figures);
        return 0;
    }
    lua_getfield(L, TABLE, figures->tag ? "by_tag" : "by_size");
    lua_createtable(L, 0, 6);
    set_figures(L, figures);
    if (figures->tag) {
        lua_setfield(L, -2, figures->tag);
    } else {
        cumr_lua_set_integer(L, "max_size", figures->max_size);
        cumr_lua_append(L);
    }
    return 0;
}

static void visit_figures(void *rows, const cumr_stats_figures *figures) {
    cumr_lua_add_row(rows, figures);
}

static int stats_snapshot(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_rows rows = {L, add_figures, false};
    lua_settop(L, SELF);
    lua_newtable(L);
    lua_newtable(L);
    lua_setfield(L, -2, "by_tag");
    lua_newtable(L);
    lua_setfield(L, -2, "by_size");
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    return cumr_lua_end_rows(bridge, &rows, mr, cumr_stats_visit(mr, visit_figures, &rows));
}

static int stats_reset_peaks(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    return cumr_lua_end_method(bridge, L, mr, cumr_stats_reset_peaks(mr));
}

static int add_allocation(lua_State *L) {
    const cumr_live_allocation *allocation = lua_touserdata(L, ROW);
    lua_settop(L, TABLE);
    lua_createtable(L, 0, 4);
    cumr_lua_set_integer(L, "ptr", (uintptr_t)allocation->ptr);
    cumr_lua_set_integer(L, "size", allocation->size);
    cumr_lua_set_text(L, "tag", allocation->tag);
    cumr_lua_set_text(L, "where", allocation->where);
    cumr_lua_append(L);
    return 0;
}

static void visit_allocation(void *rows, const cumr_live_allocation *allocation) {
    cumr_lua_add_row(rows, allocation);
}

static int stats_live_allocations(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_rows rows = {L, add_allocation, false};
    lua_settop(L, SELF);
    lua_newtable(L);
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    return cumr_lua_end_rows(bridge, &rows, mr, cumr_stats_visit_live(mr, visit_allocation, &rows));
}

const luaL_Reg cumr_lua_stats_functions[] = {{"init_stats", init_stats},
                                             {"stats_snapshot", stats_snapshot},
                                             {"stats_reset_peaks", stats_reset_peaks},
                                             {"stats_live_allocations", stats_live_allocations},
                                             {NULL, NULL}};

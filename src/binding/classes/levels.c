/* cumr.Levels */
#include "adaptors/levels.h"
#include "binding/classes/init.h"
#include "binding/overrides/callback.h"

typedef struct {
    cumr_callback call;
    cumr_crossing crossing;
    bool is_called;
} delivery;

static int call_on_level(lua_State *L) {
    delivery *self = lua_touserdata(L, CUMR_CALLBACK);
    if (!cumr_callback_push_method(&self->call, L, CUMR_REF_ON_LEVEL, NULL)) return 0;
    lua_pushstring(L, self->crossing.name);
    lua_pushboolean(L, self->crossing.is_above);
    lua_pushinteger(L, (lua_Integer)self->crossing.bytes);
    self->is_called = true;
    lua_call(L, 4, 0);
    return 0;
}

/* The crossings that on_level itself causes wait for the next time, so that this ends. So do
 * those for which it could not even be called. */
static void deliver(cumr_lua_resource *resource) {
    for (size_t left = cumr_levels_count_crossings(resource->mr); left; left--) {
        delivery self = {.call = {.resource = resource}};
        if (!cumr_levels_take_crossing(resource->mr, &self.crossing)) return;
        cumr_status status = cumr_callback_run(&self.call, "on_level", call_on_level, NULL);
        bool is_untold = status != CUMR_OK && !self.is_called;
        if (is_untold) cumr_levels_put_back(resource->mr, &self.crossing);
        cumr_lua_report_news(status);
        if (is_untold) return;
    }
}

static int init_levels(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_begin_adaptor(L);
    cumr_lua_check_options(L, OPTIONS, NULL);
    cumr_resource *upstream = cumr_lua_prepare_adaptor(bridge, L), *mr;
    cumr_lua_finish_adaptor(bridge, L, upstream, cumr_levels_create(upstream, &mr), &mr);
    cumr_lua_listen((cumr_lua_resource *)mr->hooks, deliver);
    return 0;
}

enum { NAME = 2, LEVEL, LIVE, RESERVED, TAG };

static cumr_level_options read_level(lua_State *L) {
    static const char *const known[] = {"live", "reserved", "tag", NULL};
    if (!lua_istable(L, LEVEL))
        cumr_lua_type_error(L, LEVEL, "level", "a table such as { live = \"1GiB\" }");
    cumr_lua_push_options(L, LEVEL, known);
    bool is_reserved = lua_toboolean(L, RESERVED);
    if (is_reserved == lua_toboolean(L, LIVE))
        cumr_lua_error(L, "a level needs either live or reserved, such as { live = \"1GiB\" }");
    if (is_reserved && !lua_isnil(L, TAG))
        cumr_lua_error(L, "tags share pages, so reserved bytes have no tag; route the tag to a "
                          "cache of its own, and put Levels over that");
    cumr_lua_limit limit = is_reserved ? cumr_lua_check_limit(L, RESERVED, "reserved")
                                       : cumr_lua_check_limit(L, LIVE, "live");
    return (cumr_level_options){is_reserved, cumr_lua_optional_text(L, TAG, "tag"), limit.is_share,
                                limit.share, limit.bytes};
}

static int levels_set_level(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_resource_at(bridge, L, SELF, NULL);
    const char *name = cumr_lua_check_text(L, NAME, "name");
    if (lua_isnone(L, LEVEL)) cumr_lua_error(L, "set_level needs a level, or nil to remove it");
    bool has_level = !lua_isnil(L, LEVEL);
    cumr_level_options options = has_level ? read_level(L) : (cumr_level_options){0};
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    cumr_status status = cumr_levels_set(mr, name, has_level ? &options : NULL);
    cumr_resource_release(mr);
    cumr_lua_end(bridge, caller);
    cumr_lua_check(bridge, L, status);
    return 0;
}

const luaL_Reg cumr_lua_levels_functions[] = {
    {"init_levels", init_levels}, {"levels_set_level", levels_set_level}, {NULL, NULL}};

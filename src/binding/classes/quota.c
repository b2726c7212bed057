/* cumr.Quota */
#include "adaptors/adaptor.h"
#include "binding/classes/init.h"
#include "core/base/tag.h"

static void set_limit(cumr_bridge *bridge, lua_State *L, int index, const char *tag) {
    const char *name =
        tag ? lua_pushfstring(L, "the limit of '%s'", tag) : lua_pushliteral(L, "limit");
    cumr_lua_limit limit = cumr_lua_check_limit(L, index, name);
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    cumr_status status = limit.is_share ? cumr_quota_set_share(mr, tag, limit.share)
                                        : cumr_quota_set_limit(mr, tag, limit.bytes);
    cumr_lua_end_method(bridge, L, mr, status);
    lua_pop(L, 1);
}

static int init_quota(lua_State *L) {
    enum { LIMIT = OPTIONS + 1, TAGS, TAG, TAG_LIMIT };
    static const char *const known[] = {"limit", "tags", NULL};
    cumr_bridge *bridge = cumr_lua_begin_adaptor(L);
    cumr_lua_push_options(L, OPTIONS, known);
    if (!lua_isnil(L, TAGS) && !lua_istable(L, TAGS))
        cumr_lua_type_error(L, TAGS, "tags", "a table of limits by tag");
    cumr_resource *upstream = cumr_lua_prepare_adaptor(bridge, L), *mr;
    cumr_lua_finish_adaptor(bridge, L, upstream, cumr_quota_create(upstream, &mr), &mr);
    set_limit(bridge, L, LIMIT, NULL);
    for (lua_pushnil(L); !lua_isnil(L, TAGS) && lua_next(L, TAGS); lua_pop(L, 1)) {
        const char *tag = cumr_lua_check_text(L, TAG, "each key of tags");
        if (!*tag) cumr_lua_error(L, "a key of tags is empty; the total is the option limit");
        set_limit(bridge, L, TAG_LIMIT, tag);
    }
    return 0;
}

static int quota_set_limit(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_resource_at(bridge, L, SELF, NULL);
    if (lua_isnone(L, 2)) cumr_lua_error(L, "set_limit needs a limit, or nil for none");
    set_limit(bridge, L, 2, cumr_lua_optional_text(L, 3, "tag"));
    return 0;
}

static int quota_usage(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const char *tag = cumr_lua_optional_text(L, 2, "tag");
    cumr_quota_usage usage = {.struct_size = sizeof usage};
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    cumr_lua_end_method(bridge, L, mr, cumr_quota_get_usage(mr, tag, &usage));
    lua_createtable(L, 0, 3);
    cumr_lua_set_integer(L, "used_bytes", usage.used_bytes);
    cumr_lua_set_integer(L, "sleeping_bytes", usage.sleeping_bytes);
    if (usage.limit != CUMR_NO_LIMIT) cumr_lua_set_integer(L, "limit", usage.limit);
    if (usage.available_bytes != CUMR_NO_LIMIT)
        cumr_lua_set_integer(L, "available_bytes", usage.available_bytes);
    return 1;
}

static int quota_limits(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_resource_at(bridge, L, SELF, NULL);
    lua_newtable(L);
    for (size_t key = 0, limit;; key++) {
        cumr_resource *mr = cumr_lua_retain_self(bridge, L);
        cumr_lua_end_method(bridge, L, mr, cumr_quota_find_limit(mr, &key, &limit));
        if (limit == CUMR_NO_LIMIT) return 1;
        cumr_lua_set_integer(L, key ? cumr_tag_name((cumr_tag_id)key) : "", limit);
    }
}

const luaL_Reg cumr_lua_quota_functions[] = {{"init_quota", init_quota},
                                             {"quota_set_limit", quota_set_limit},
                                             {"quota_usage", quota_usage},
                                             {"quota_limits", quota_limits},
                                             {NULL, NULL}};

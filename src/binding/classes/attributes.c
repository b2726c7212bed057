/* mr.attributes: a live view of a pool's attributes, or of those of graphs' memory. */
#include "binding/classes/classes.h"
#include "binding/objects/resource.h"
#include "resources/pool/interface.h"

static const char *const names[] = {
    [CUMR_POOL_REUSE_FOLLOW_EVENT_DEPENDENCIES] = "reuse_follow_event_dependencies",
    [CUMR_POOL_REUSE_ALLOW_OPPORTUNISTIC] = "reuse_allow_opportunistic",
    [CUMR_POOL_REUSE_ALLOW_INTERNAL_DEPENDENCIES] = "reuse_allow_internal_dependencies",
    [CUMR_POOL_RELEASE_THRESHOLD] = "release_threshold",
    [CUMR_POOL_RESERVED_MEM_CURRENT] = "reserved_mem_current",
    [CUMR_POOL_RESERVED_MEM_HIGH] = "reserved_mem_high",
    [CUMR_POOL_USED_MEM_CURRENT] = "used_mem_current",
    [CUMR_POOL_USED_MEM_HIGH] = "used_mem_high",
    NULL};

enum { FIRST = CUMR_POOL_REUSE_FOLLOW_EVENT_DEPENDENCIES };
_Static_assert(FIRST == 1, "an attribute is its name's place");

static cumr_pool_attribute check_attribute(lua_State *L, int key) {
    cumr_pool_attribute attribute = cumr_lua_place_among(L, key, &names[FIRST]);
    if (!attribute) cumr_lua_refuse_key(L, key, "attribute", &names[FIRST]);
    return attribute;
}

static bool is_flag(cumr_pool_attribute attribute) {
    return attribute < CUMR_POOL_RELEASE_THRESHOLD;
}

static cumr_resource *resource_of(cumr_bridge *bridge, lua_State *L) {
    lua_getiuservalue(L, 1, 1);
    cumr_resource *mr = cumr_lua_any_resource_at(bridge, L, lua_gettop(L), "the resource")->mr;
    lua_pop(L, 1);
    return mr;
}

/* An override of a closed resource may still look, so any pool that has not ended will do. */
static cumr_resource *ref_pool(cumr_bridge *bridge, lua_State *L) {
    cumr_resource *mr = resource_of(bridge, L);
    if (!cumr_resource_try_ref(mr)) cumr_lua_error(L, "the resource is closed");
    return mr;
}

static void push_value(cumr_bridge *bridge, lua_State *L, cumr_pool_attribute attribute) {
    uint64_t value;
    cumr_resource *mr = ref_pool(bridge, L);
    cumr_status status = cumr_pool_read(mr, attribute, &value);
    cumr_resource_unref(mr);
    cumr_lua_check(bridge, L, status);
    if (is_flag(attribute)) lua_pushboolean(L, value != 0);
    else lua_pushinteger(L, value > LUA_MAXINTEGER ? LUA_MAXINTEGER : (lua_Integer)value);
}

static int attributes_index(lua_State *L) {
    push_value(cumr_lua_bridge(L), L, check_attribute(L, 2));
    return 1;
}

static int attributes_newindex(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_pool_attribute attribute = check_attribute(L, 2);
    if (is_flag(attribute) && !lua_isboolean(L, 3))
        cumr_lua_type_error(L, 3, names[attribute], "a boolean");
    uint64_t value = is_flag(attribute) ? (uint64_t)lua_toboolean(L, 3)
                                        : cumr_lua_check_size(L, 3, names[attribute]);
    cumr_resource *mr = ref_pool(bridge, L);
    cumr_status status = cumr_pool_write(mr, attribute, value);
    cumr_resource_unref(mr);
    cumr_lua_check(bridge, L, status);
    return 0;
}

static int attributes_next(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (!cumr_lua_test(bridge, L, 1, CUMR_ATTRIBUTES_TYPE))
        cumr_lua_type_error(L, 1, NULL, "a pool's attributes");
    cumr_pool_attribute attribute = cumr_lua_place_among(L, 2, &names[FIRST]) + 1;
    if (attribute == (int)FIRST && resource_of(bridge, L)->ops->is_graph_memory)
        attribute = CUMR_POOL_RESERVED_MEM_CURRENT;
    if (!names[attribute]) return 0;
    lua_pushstring(L, names[attribute]);
    push_value(bridge, L, attribute);
    return 2;
}

static int attributes_pairs(lua_State *L) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushcclosure(L, attributes_next, 1);
    lua_pushvalue(L, 1);
    return 2;
}

void cumr_lua_add_attributes(cumr_bridge *bridge, lua_State *L, int index) {
    cumr_lua_new_object(bridge, L, CUMR_ATTRIBUTES_TYPE, sizeof(cumr_lua_type_id), 1);
    lua_pushvalue(L, index);
    lua_setiuservalue(L, -2, 1);
    cumr_lua_set_raw_field(L, index, "attributes");
}

static const luaL_Reg metamethods[] = {{"__index", attributes_index},
                                       {"__newindex", attributes_newindex},
                                       {"__pairs", attributes_pairs},
                                       {NULL, NULL}};

const cumr_lua_type cumr_lua_attributes_type = {
    "cumr.PoolAttributes", NULL, CUMR_ATTRIBUTES_TYPE, metamethods, NULL, NULL, NULL};

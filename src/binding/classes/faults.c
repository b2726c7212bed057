/* cumr.Faults */
#include "binding/classes/init.h"

/* C cannot tell a chance of 0 from none. Lua can, so options that forget it are refused here. */
static cumr_faults_options read_options(lua_State *L, int index) {
    enum { MIN_SIZE = 1, MAX_SIZE, TAG, NTH, PERSIST, CHANCE, SEED };
    static const char *const known[] = {"min_size", "max_size", "tag",  "nth",
                                        "persist",  "chance",   "seed", NULL};
    cumr_faults_options options = {.struct_size = sizeof options};
    cumr_lua_push_options(L, index, known);
    cumr_lua_size_option(L, index, "min_size", &options.min_size);
    if (cumr_lua_size_option(L, index, "max_size", &options.max_size) && !options.max_size)
        cumr_lua_error(L, "max_size must be more than 0");
    options.tag = cumr_lua_optional_text(L, index + TAG, "tag");
    options.persist = cumr_lua_flag_option(L, index, "persist");
    /* A seed from C can have any 64 bits, which Lua may see as a negative number. */
    if (lua_isinteger(L, index + SEED)) options.seed = (uint64_t)lua_tointeger(L, index + SEED);
    else if (!lua_isnil(L, index + SEED))
        options.seed = cumr_lua_check_count(L, index + SEED, "seed");
    if (!lua_isnil(L, index + NTH)) {
        options.nth = cumr_lua_check_count(L, index + NTH, "nth");
        if (!options.nth) cumr_lua_error(L, "nth counts from 1");
    }
    if (!lua_isnil(L, index + CHANCE)) {
        if (lua_type(L, index + CHANCE) != LUA_TNUMBER)
            cumr_lua_type_error(L, index + CHANCE, "chance", "a number from 0 to 1");
        options.chance = lua_tonumber(L, index + CHANCE);
    } else if (!options.nth) {
        for (int option = MIN_SIZE; option <= SEED; option++)
            if (lua_toboolean(L, index + option))
                cumr_lua_error(L,
                               "%s alone fails nothing; add nth or chance (1 fails every "
                               "candidate, and 0 only counts them)",
                               known[option - 1]);
    }
    return options;
}

static int init_faults(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_begin_adaptor(L);
    cumr_faults_options options = read_options(L, OPTIONS);
    cumr_resource *upstream = cumr_lua_prepare_adaptor(bridge, L), *mr;
    return cumr_lua_finish_adaptor(bridge, L, upstream, cumr_faults_create(upstream, &options, &mr),
                                   &mr);
}

static int faults_configure(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_faults_options options = read_options(L, 2);
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    return cumr_lua_end_method(bridge, L, mr, cumr_faults_configure(mr, &options));
}

static int faults_counts(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_faults_counts counts = {.struct_size = sizeof counts};
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    cumr_lua_end_method(bridge, L, mr, cumr_faults_get_counts(mr, &counts));
    lua_createtable(L, 0, 2);
    cumr_lua_set_integer(L, "candidates", counts.candidates);
    cumr_lua_set_integer(L, "injected", counts.injected);
    return 1;
}

const luaL_Reg cumr_lua_faults_functions[] = {{"init_faults", init_faults},
                                              {"faults_configure", faults_configure},
                                              {"faults_counts", faults_counts},
                                              {NULL, NULL}};

/* cumr.sim */
#include "binding/objects/stream.h"

#include <limits.h>

static int sim_configure(lua_State *L) {
    static const char *const known[] = {"devices", "memory", NULL};
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_sim_options options = {.struct_size = sizeof options};
    if (!cumr_lua_check_options(L, 1, known)) cumr_lua_type_error(L, 1, "options", "a table");
    if (cumr_lua_size_option(L, 1, "memory", &options.memory) && !options.memory)
        cumr_lua_error(L, "memory must be more than 0");
    if (cumr_lua_push_option(L, 1, "devices")) {
        size_t devices = cumr_lua_check_count(L, lua_gettop(L), "devices");
        if (!devices) cumr_lua_error(L, "devices must be at least 1");
        options.devices = devices < INT_MAX ? (int)devices : INT_MAX;
    }
    cumr_lua_check(bridge, L, cumr_sim_configure(&options));
    return 0;
}

static int control_stream(lua_State *L, cumr_status (*control)(int, cumr_cuda_stream)) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const cumr_stream *stream = cumr_lua_stream_at(bridge, L, 1, "stream");
    if (cumr_stream_has_lapsed(stream))
        cumr_lua_error(L, "stream is the host's, and the call that lent it has returned");
    cumr_lua_check(bridge, L, control(cumr_stream_device(stream), cumr_stream_handle(stream)));
    return 0;
}

static int sim_hold(lua_State *L) {
    return control_stream(L, cumr_sim_hold);
}

static int sim_resume(lua_State *L) {
    return control_stream(L, cumr_sim_resume);
}

static int sim_fail_call(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_check(bridge, L, cumr_sim_fail_call(cumr_lua_check_count(L, 1, "n")));
    return 0;
}

static int sim_fail_device(lua_State *L) {
    cumr_lua_check(cumr_lua_bridge(L), L, cumr_sim_fail_device());
    return 0;
}

static int sim_stalls(lua_State *L) {
    lua_pushinteger(L, (lua_Integer)cumr_sim_stalls());
    return 1;
}

static int sim_violations(lua_State *L) {
    lua_pushinteger(L, (lua_Integer)cumr_sim_violations());
    return 1;
}

const luaL_Reg cumr_lua_sim_functions[] = {
    {"configure", sim_configure},     {"hold", sim_hold},
    {"resume", sim_resume},           {"fail_call", sim_fail_call},
    {"fail_device", sim_fail_device}, {"stalls", sim_stalls},
    {"violations", sim_violations},   {NULL, NULL}};

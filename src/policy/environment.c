/* env, the argument of a policy script: the device, the host's settings and its functions. */
#include "binding/objects/device.h"
#include "binding/state/entry.h"
#include "core/allocation/raw_release.h"
#include "policy/policy.h"

enum { MOST_ARGUMENTS = 32 };

typedef struct {
    const cumr_host_function *function;
    cumr_value arguments[MOST_ARGUMENTS];
    size_t count;
    cumr_value result;
    cumr_status status;
} host_call;

static cumr_value to_value(lua_State *L, int index) {
    switch (lua_type(L, index)) {
    case LUA_TNIL: return (cumr_value){.type = CUMR_VALUE_NIL};
    case LUA_TBOOLEAN:
        return (cumr_value){CUMR_VALUE_BOOLEAN, {.boolean = lua_toboolean(L, index)}};
    case LUA_TSTRING: return (cumr_value){CUMR_VALUE_STRING, {.string = lua_tostring(L, index)}};
    case LUA_TNUMBER:
        if (lua_isinteger(L, index))
            return (cumr_value){CUMR_VALUE_INTEGER, {.integer = lua_tointeger(L, index)}};
        return (cumr_value){CUMR_VALUE_NUMBER, {.number = lua_tonumber(L, index)}};
    default:
        cumr_lua_type_error(L, index, lua_pushfstring(L, "argument %d of a host function", index),
                            "nil, a boolean, a number or a string");
    }
}

static void push_value(lua_State *L, const cumr_value *value) {
    switch (value->type) {
    case CUMR_VALUE_BOOLEAN: lua_pushboolean(L, value->as.boolean); break;
    case CUMR_VALUE_INTEGER: lua_pushinteger(L, value->as.integer); break;
    case CUMR_VALUE_NUMBER: lua_pushnumber(L, value->as.number); break;
    case CUMR_VALUE_STRING: lua_pushstring(L, value->as.string); break;
    default: lua_pushnil(L);
    }
}

static void invoke(void *argument) {
    host_call *call = argument;
    cumr_error_clear();
    call->status =
        call->function->callback(call->function->user, call->arguments, call->count, &call->result);
}

/* Upvalues: the sentinel, a copy of the host's entry, and its name. */
static int call_host(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    host_call call = {.function = lua_touserdata(L, lua_upvalueindex(2)),
                      .count = (size_t)lua_gettop(L)};
    if (call.count > MOST_ARGUMENTS)
        cumr_lua_error(L, "a host function takes at most %d arguments", MOST_ARGUMENTS);
    for (size_t i = 0; i < call.count; i++) call.arguments[i] = to_value(L, (int)i + 1);
    bridge->chances_to_capture++;
    cumr_raw_release_settle(); /* other threads may be given the block */
    if (call.function->flags & CUMR_HOST_FUNCTION_UNLOCKED)
        cumr_bridge_run_unlocked(bridge, L, invoke, &call);
    else invoke(&call);
    if (call.status != CUMR_OK)
        cumr_lua_error(L, "host function '%s' failed: %s", lua_tostring(L, lua_upvalueindex(3)),
                       cumr_error_serial() ? cumr_last_error() : cumr_status_name(call.status));
    push_value(L, &call.result);
    return 1;
}

void cumr_policy_push_settings(lua_State *L, const cumr_setting *settings, size_t count) {
    lua_newtable(L);
    for (size_t i = 0; i < count; i++) {
        if (settings[i].value) lua_pushstring(L, settings[i].value);
        else lua_pushboolean(L, false);
        lua_setfield(L, -2, settings[i].name);
    }
}

void cumr_policy_call(cumr_policy *policy, lua_State *L, const char *name, int arguments,
                      int results) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, policy->runs);
    cumr_lua_call_field(L, name, arguments, results);
}

void cumr_policy_store_options(cumr_policy *policy, lua_State *L,
                               const cumr_policy_options *options) {
    cumr_lua_require(policy->bridge, L, "runs");
    policy->runs = luaL_ref(L, LUA_REGISTRYINDEX);

    lua_newtable(L);
    for (size_t i = 0; i < options->host_function_count; i++) {
        const cumr_host_function *function = &options->host_functions[i];
        cumr_bridge_push(policy->bridge, L, CUMR_REF_SENTINEL);
        *(cumr_host_function *)lua_newuserdatauv(L, sizeof *function, 0) = *function;
        lua_pushstring(L, function->name);
        lua_pushcclosure(L, call_host, 3);
        lua_setfield(L, -2, function->name);
    }
    policy->host = luaL_ref(L, LUA_REGISTRYINDEX);
}

static int refuse_device(lua_State *L) {
    lua_pushliteral(L, "device");
    if (!lua_rawequal(L, 2, -1)) return 0;
    cumr_lua_error(L, "%s", lua_tostring(L, lua_upvalueindex(1)));
}

void cumr_policy_push_environment(cumr_policy *policy, lua_State *L, int device,
                                  cumr_context *context, const char *no_device) {
    lua_newtable(L);
    /* Each run gets its own copy, so that one that fails has changed nothing for the others. */
    lua_rawgeti(L, LUA_REGISTRYINDEX, policy->host);
    cumr_lua_copy_table(L);
    lua_setfield(L, -2, "host");
    lua_rawgeti(L, LUA_REGISTRYINDEX, policy->resources);
    lua_rawgeti(L, -1, device);
    lua_setfield(L, -3, "previous");
    lua_pop(L, 1);
    cumr_lua_push_device(policy->bridge, L, context);
    lua_setfield(L, -2, "device");
    if (context) return;
    lua_newtable(L);
    lua_pushstring(L, no_device);
    lua_pushcclosure(L, refuse_device, 1);
    lua_setfield(L, -2, "__index");
    lua_setmetatable(L, -2);
}

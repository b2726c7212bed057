/* The limits of a policy's state, and the two library functions that would get around them. */
#include "binding/state/entry.h"
#include "binding/state/errors.h"
#include "policy/policy.h"

#define DEFAULT_LOAD_INSTRUCTIONS ((size_t)500 * 1000 * 1000)
#define DEFAULT_CALLBACK_INSTRUCTIONS ((size_t)50 * 1000 * 1000)
#define DEFAULT_HEAP_BYTES ((size_t)512 << 20)
#define SMALLEST_HEAP_BYTES ((size_t)256 << 10)

static int refuse_exit(lua_State *L) {
    cumr_lua_error(L, "a policy cannot end its host with os.exit; raise an error instead");
}

/* Upvalues: the sentinel, and the script's function. */
static int run_finalizer(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_insert(L, 1);
    if (bridge && lua_gettop(L) == 2 && lua_gc(L, LUA_GCISRUNNING) == -1) {
        cumr_bridge_call_finalizer(bridge, L);
        return 0;
    }
    lua_call(L, lua_gettop(L) - 1, LUA_MULTRET); /* the script calls it as any other function */
    return lua_gettop(L);
}

/* Lua runs no hook in a finalizer, so a script's __gc becomes a callback. Upvalues: the sentinel,
 * and Lua's own setmetatable. */
static int set_metatable(lua_State *L) {
    int top = lua_gettop(L);
    if (lua_istable(L, 2)) {
        lua_pushliteral(L, "__gc");
        lua_pushvalue(L, lua_upvalueindex(1));
        lua_pushvalue(L, -2);
        if (lua_rawget(L, 2) == LUA_TFUNCTION && !lua_iscfunction(L, -1)) {
            lua_pushcclosure(L, run_finalizer, 2);
            lua_rawset(L, 2);
        }
        lua_settop(L, top);
    }
    return lua_tocfunction(L, lua_upvalueindex(2))(L);
}

static size_t or_default(size_t value, size_t fallback) {
    return value ? value : fallback;
}

cumr_status cumr_policy_check_limits(const cumr_policy_options *options) {
    if (!options->max_heap_bytes || options->max_heap_bytes >= SMALLEST_HEAP_BYTES) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "max_heap_bytes is %zu, and a Lua state needs at least %zu",
                     options->max_heap_bytes, SMALLEST_HEAP_BYTES);
}

void cumr_policy_guard(cumr_policy *policy, lua_State *L, const cumr_policy_options *options) {
    lua_getglobal(L, "os");
    lua_pushcfunction(L, refuse_exit);
    lua_setfield(L, -2, "exit");
    lua_pop(L, 1);
    cumr_bridge_push(policy->bridge, L, CUMR_REF_SENTINEL);
    lua_getglobal(L, "setmetatable");
    lua_pushcclosure(L, set_metatable, 2);
    lua_setglobal(L, "setmetatable");

    cumr_limits *limits = &policy->limits;
    limits->load_instructions =
        or_default(options->max_load_instructions, DEFAULT_LOAD_INSTRUCTIONS);
    limits->callback_instructions =
        or_default(options->max_callback_instructions, DEFAULT_CALLBACK_INSTRUCTIONS);
    cumr_budget_install(limits, L);
    cumr_heap_install(&limits->heap, L, or_default(options->max_heap_bytes, DEFAULT_HEAP_BYTES));

    cumr_bridge *bridge = policy->bridge;
    bridge->spare_coroutine = cumr_bridge_take_coroutine(bridge, L);
    bridge->most_nesting = or_default(options->max_nesting, bridge->most_nesting);
    bridge->limits = limits;
}

void cumr_policy_start_load_budget(cumr_policy *policy, lua_State *L) {
    cumr_budget_start(&policy->limits, L, policy->limits.load_instructions,
                      "max_load_instructions");
}

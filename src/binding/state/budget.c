/* The instruction budget: a count hook, which coroutines inherit. */
#include "binding/state/errors.h"
#include "binding/state/limits.h"

/* A failed allocation collects and waits for the device, so a loop that retries one would take
 * hours to spend its budget on instructions alone. */
enum { INSTRUCTIONS_PER_CHECK = 100, INSTRUCTIONS_PER_FAILURE = 10000 };

static const char registry_key;

static void count_instructions(lua_State *L, lua_Debug *frame);

/* A script's own hook, such as a profiler's, is left alone. */
static void check_every(lua_State *L, int instructions) {
    lua_Hook hook = lua_gethook(L);
    if (!hook || hook == count_instructions)
        lua_sethook(L, count_instructions, LUA_MASKCOUNT, instructions);
}

void cumr_budget_describe(const cumr_budget *budget) {
    cumr_set_error(CUMR_ERROR_SCRIPT, "the script ran past its budget of %zu instructions (%s)",
                   budget->allowed, budget->option);
}

void cumr_budget_charge_failure(cumr_budget *budget) {
    budget->used += INSTRUCTIONS_PER_FAILURE;
}

/* A coroutine that the script makes while it loads may run in a callback. */
static bool needs_hook(const cumr_limits *limits) {
    return limits->budget.allowed != CUMR_NO_LIMIT ||
           limits->callback_instructions != CUMR_NO_LIMIT;
}

/* The count runs on from call to call, so a step is charged only after the check: the first of a
 * call may be mostly another's. */
static void count_instructions(lua_State *L, lua_Debug *frame) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &registry_key);
    cumr_limits *limits = lua_touserdata(L, -1);
    cumr_budget *budget = &limits->budget;
    lua_pop(L, 1);
    int step = lua_gethookcount(L);
    if (!needs_hook(limits)) {
        lua_sethook(L, NULL, 0, 0);
    } else if (budget->used < budget->allowed) {
        budget->used += (size_t)step;
        if (step != INSTRUCTIONS_PER_CHECK) check_every(L, INSTRUCTIONS_PER_CHECK);
    } else {
        /* From now on every instruction raises, so that no pcall lets the script go on. cumr's own
         * Lua code has no endless loop, and must not stop halfway through its bookkeeping. */
        check_every(L, 1);
        lua_getinfo(L, "S", frame);
        if (cumr_lua_is_own_frame(frame)) return;
        limits->overruns += !budget->has_raised;
        budget->has_raised = true;
        cumr_budget_describe(budget);
        luaL_where(L, 0);
        lua_pushstring(L, cumr_last_error());
        lua_concat(L, 2);
        lua_error(L);
    }
}

void cumr_budget_install(cumr_limits *limits, lua_State *L) {
    limits->budget.allowed = CUMR_NO_LIMIT;
    lua_pushlightuserdata(L, limits);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &registry_key);
}

void cumr_budget_start(cumr_limits *limits, lua_State *L, size_t allowed, const char *option) {
    limits->budget = (cumr_budget){.allowed = allowed, .option = option};
    if (needs_hook(limits) && CUMR_UNLIKELY(!lua_gethook(L)))
        check_every(L, INSTRUCTIONS_PER_CHECK);
}

/* A loop around a callback could be so regular that the hook only ever fires in the callback, and
 * one without a budget takes the hook away. */
void cumr_budget_resume(cumr_limits *limits, lua_State *L, const cumr_budget *outer,
                        bool is_charged) {
    size_t used = outer->used + (is_charged ? limits->budget.used : 0);
    limits->budget = *outer;
    limits->budget.used = used;
    if (outer->allowed != CUMR_NO_LIMIT && (used >= outer->allowed || !lua_gethook(L)))
        check_every(L, 1);
}

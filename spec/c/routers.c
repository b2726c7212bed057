#include "c/routers.h"

#include <stdio.h>

enum { MOST_HANDLES = 16, CODE_SIZE = 256 };

/* The first is a resource whose trim runs the pending code. */
static cumr_resource *handles[MOST_HANDLES];
static size_t handle_count, number;
static const char *pending;

int routed_teardown(void **state) {
    while (handle_count) cumr_resource_release(handles[--handle_count]);
    return tagged_teardown(state);
}

static int give(lua_State *L) {
    if (lua_isinteger(L, 1)) {
        number = (size_t)lua_tointeger(L, 1);
    } else {
        luaL_argcheck(L, handle_count < MOST_HANDLES, 1, "too many handles");
        cumr_resource *mr = cumr_lua_check_resource(L, 1);
        handles[handle_count++] = mr;
    }
    return 0;
}

static int run_pending(lua_State *L) {
    return luaL_dostring(L, pending) ? lua_error(L) : 0;
}

static void define_globals(lua_State *L, void *user) {
    static const char code[] =
        "Router, Quota, Stats, asked = cumr.Router, cumr.Quota, cumr.Stats, 0\n"
        "function new_cache(options) return cumr.CachingMemoryResource:new(0, options) end\n"
        "function by_tag(upstream, to)\n"
        "  local router = Router:new(upstream)\n"
        "  function router:route(request)\n"
        "    asked = asked + 1\n"
        "    return to[request.tag or '']\n"
        "  end\n"
        "  return router\n"
        "end\n"
        "runner = cumr.Adaptor:new(Probe:new(0))\n"
        "runner.trim = run_pending\n"
        "give(runner)";
    policy_options().prepare(L, user);
    lua_register(L, "give", give);
    lua_register(L, "run_pending", run_pending);
    if (luaL_dostring(L, code)) lua_error(L);
}

cumr_resource *routed_open(const char *body) {
    cumr_policy_options options = {.struct_size = sizeof options, .prepare = define_globals};
    while (handle_count) cumr_resource_release(handles[--handle_count]);
    return policy_open_with_options(body, &options);
}

cumr_status run_in_policy(const char *code) {
    assert_non_null(policy);
    pending = code;
    cumr_status status = cumr_resource_trim(handles[0], 0);
    pending = NULL;
    return status;
}

static void evaluate(const char *expression) {
    char code[CODE_SIZE];
    snprintf(code, sizeof code, "give(%s)", expression);
    in_policy(code);
}

size_t policy_number(const char *expression) {
    number = SIZE_MAX;
    evaluate(expression);
    return number;
}

cumr_resource *policy_handle(const char *expression) {
    evaluate(expression);
    return handles[handle_count - 1];
}

cumr_status try_as(const char *tag, cumr_resource *mr, size_t size) {
    const char *previous = cumr_tag_get();
    void *ptr;
    CUMR_TRY(cumr_tag_set(tag));
    cumr_status status = cumr_allocate(mr, size, NULL, &ptr);
    CUMR_TRY(cumr_tag_set(previous));
    return status == CUMR_OK ? cumr_deallocate(mr, ptr) : status;
}

/* A Lua state that cumr owns, and the runs of a policy script in it. */
#include "policy/policy.h"

#include "binding/objects/resource.h"
#include "binding/state/entry.h"
#include "core/base/values.h"
#include "core/lifetime/front.h"

#include <lualib.h>
#include <sys/stat.h>
#include <unistd.h>

/* One run of a script over some devices. It takes effect for all of them or for none. */
typedef struct {
    cumr_policy *policy;
    const char *path; /* NULL for the script in use */
    bool devices[CUMR_MAX_DEVICES];
    cumr_resource *made[CUMR_MAX_DEVICES];
    const cumr_setting *settings; /* to add to those in use */
    size_t setting_count;
    bool *was_read;    /* for each of them; if it is given, an unread one is no error */
    cumr_status cause; /* of a failure that is not the script's */
} script_run;

enum { RUN = 1, CHUNK, RESOURCES };

static void fail_run(lua_State *L, script_run *run, cumr_status status) {
    run->cause = status;
    lua_pushstring(L, cumr_last_error());
    lua_error(L);
}

/* So that a policy can require the files beside it, wherever the host was started. */
static void search_beside(lua_State *L, const char *path) {
    const char *slash = strrchr(path, '/');
    int top = lua_gettop(L);
    lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    if (slash && lua_getfield(L, -1, LUA_LOADLIBNAME) == LUA_TTABLE &&
        lua_getfield(L, -1, "path") == LUA_TSTRING) {
        lua_pushlstring(L, path, (size_t)(slash - path));
        lua_pushliteral(L, "/?.lua;");
        lua_concat(L, 2);
        if (strncmp(lua_tostring(L, -2), lua_tostring(L, -1), lua_rawlen(L, -1)) != 0) {
            lua_insert(L, -2);
            lua_concat(L, 2);
            lua_setfield(L, -2, "path");
        }
    }
    lua_settop(L, top);
}

static void push_chunk(lua_State *L, script_run *run) {
    if (!run->path) {
        lua_rawgeti(L, LUA_REGISTRYINDEX, run->policy->chunk);
        return;
    }
    int result = luaL_loadfilex(L, run->path, "t");
    if (result == LUA_ERRFILE) run->cause = CUMR_ERROR_INVALID_ARGUMENT;
    if (result != LUA_OK) lua_error(L);
    search_beside(L, run->path);
}

/* A script that never looks at its device works without a driver. */
static void push_environment(lua_State *L, script_run *run, int device) {
    cumr_context *context = NULL;
    cumr_saved_error no_driver;
    cumr_error_save(&no_driver, cumr_backend_load());
    if (no_driver.status == CUMR_ERROR_INVALID_ARGUMENT) fail_run(L, run, no_driver.status);
    if (no_driver.status == CUMR_OK) {
        cumr_status status = cumr_context_get(device, &context);
        if (status != CUMR_OK) fail_run(L, run, status);
    }
    cumr_policy_push_environment(run->policy, L, device, context, no_driver.text);
}

static void run_for_device(lua_State *L, script_run *run, int device) {
    push_environment(L, run, device);
    int environment = lua_gettop(L);
    cumr_policy_start_load_budget(run->policy, L);
    lua_pushvalue(L, environment);
    cumr_policy_call(run->policy, L, "enter", 1, 0);
    lua_pushvalue(L, CHUNK);
    lua_pushvalue(L, environment);
    lua_call(L, 1, 1);
    /* Else an override that mentions env would keep every resource before it alive. */
    lua_pushliteral(L, "previous");
    lua_pushnil(L);
    lua_rawset(L, environment);
    lua_remove(L, environment);
    int result = lua_gettop(L);
    cumr_lua_resource_at(run->policy->bridge, L, result, "what the script returns");
    run->made[device] = cumr_lua_check_resource(L, result);
    int actual = cumr_resource_device(run->made[device]);
    if (actual != device && actual != CUMR_NO_DEVICE)
        cumr_lua_error(L,
                       "the script returned a resource of device %d for device %d; use env.device",
                       actual, device);
    if (run->policy->limits.budget.has_raised) { /* and was caught */
        cumr_budget_describe(&run->policy->limits.budget);
        fail_run(L, run, CUMR_ERROR_SCRIPT);
    }
    lua_pushvalue(L, result);
    cumr_policy_call(run->policy, L, "leave", 1, 0);
    lua_rawseti(L, RESOURCES, device);
    CUMR_ASSERT(lua_gettop(L) == RESOURCES);
}

static void check_settings(lua_State *L, script_run *run) {
    for (size_t i = 0; run->was_read && i < run->setting_count; i++) {
        lua_pushstring(L, run->settings[i].name);
        cumr_policy_call(run->policy, L, "was_read", 1, 1);
        run->was_read[i] |= lua_toboolean(L, -1);
        lua_pop(L, 1);
    }
    if (run->was_read) return;
    cumr_policy_call(run->policy, L, "complaint", 0, 1);
    if (!lua_isnil(L, -1)) {
        run->cause = CUMR_ERROR_INVALID_ARGUMENT;
        lua_error(L);
    }
    lua_pop(L, 1);
}

static int run_protected(lua_State *L) {
    script_run *run = lua_touserdata(L, RUN);
    cumr_policy *policy = run->policy;
    push_chunk(L, run);
    lua_newtable(L);
    lua_rawgeti(L, LUA_REGISTRYINDEX, policy->resources);
    for (int device = 0; device < CUMR_MAX_DEVICES; device++) {
        lua_rawgeti(L, RESOURCES + 1, device);
        lua_rawseti(L, RESOURCES, device);
    }
    lua_pop(L, 1);
    cumr_policy_start_load_budget(policy, L);
    cumr_policy_push_settings(L, run->settings, run->setting_count);
    cumr_policy_call(policy, L, "begin", 1, 0);
    for (int device = 0; device < CUMR_MAX_DEVICES; device++) {
        if (!run->devices[device]) continue;
        run_for_device(L, run, device);
        cumr_resource **front = &policy->fronts[device];
        cumr_status status = *front ? CUMR_OK : cumr_front_create(front);
        if (status == CUMR_OK) status = cumr_front_reserve(*front);
        if (status != CUMR_OK) fail_run(L, run, status);
    }
    cumr_budget_start(&policy->limits, L, CUMR_NO_LIMIT, "");
    check_settings(L, run);
    cumr_policy_call(policy, L, "commit", 0, 0);
    /* Nothing fails from here on. */
    CUMR_ASSERT(lua_gettop(L) == RESOURCES && policy->is_running_script);
    lua_rawseti(L, LUA_REGISTRYINDEX, policy->resources);
    lua_rawseti(L, LUA_REGISTRYINDEX, policy->chunk);
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)
        if (run->devices[device]) cumr_front_switch(policy->fronts[device], run->made[device]);
    return 0;
}

static int undo_protected(lua_State *L) {
    cumr_policy *policy = lua_touserdata(L, RUN);
    cumr_budget_start(&policy->limits, L, CUMR_NO_LIMIT, "");
    cumr_policy_call(policy, L, "undo", 0, 0);
    return 0;
}

static bool serves(const cumr_policy *policy, int device) {
    return policy->fronts[device] && ((cumr_front *)policy->fronts[device])->current;
}

/* Links stay as they are, since a new version often comes by a link that has changed. */
static void remember_path(cumr_policy *policy, const char *path) {
    char folder[PATH_MAX] = "";
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) ||
        (*path != '/' && !getcwd(folder, sizeof folder)) ||
        snprintf(policy->path, PATH_MAX, "%s%s%s", folder, *folder ? "/" : "", path) >= PATH_MAX)
        *policy->path = '\0';
}

/* Inside the state. */
static cumr_status run_script(script_run *run) {
    cumr_policy *policy = run->policy;
    CUMR_ASSERT_LOCKED(policy->bridge);
    if (policy->is_running_script)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "the policy's script is already running");
    char what[CUMR_ERROR_SIZE / 2];
    snprintf(what, sizeof what, "policy %s", run->path ? run->path : "script");
    cumr_saved_error error;
    policy->is_running_script = true;
    cumr_bridge_deliver_news(policy->bridge); /* to the script under which it happened */
    cumr_heap_begin_script(&policy->limits.heap);
    cumr_error_save(&error, cumr_bridge_call(policy->bridge, what, run_protected, run));
    if (error.status != CUMR_OK) cumr_bridge_call(policy->bridge, what, undo_protected, policy);
    cumr_heap_end_script(&policy->limits.heap, error.status == CUMR_OK);
    policy->is_running_script = false;
    if (error.status == CUMR_OK && run->path) remember_path(policy, run->path);
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)
        cumr_resource_release(run->made[device]);
    /* A replaced resource, or one of a failed run, may have a pool; a quiet state would keep it. */
    policy->bridge->wants_collection = true;
    if (error.status != CUMR_OK && run->cause != CUMR_OK) error.status = run->cause;
    return cumr_error_restore(&error);
}

static cumr_status enter(cumr_policy *policy) {
    CUMR_REFUSE_IF_FORKED();
    if (cumr_bridge_enter(policy->bridge) == CUMR_ENTERED) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_STATE_CLOSED, "the policy is closed");
}

/* Leaving may be what closes the policy, and the bridge with it. */
static cumr_status leave(cumr_bridge *bridge, cumr_status status) {
    cumr_bridge_retain(bridge);
    cumr_bridge_leave(bridge);
    cumr_bridge_release(bridge);
    return status;
}

static cumr_status check_options(const cumr_policy_options *options) {
    if (options->device_count) CUMR_REQUIRE(options->devices);
    if (options->setting_count) CUMR_REQUIRE(options->settings);
    if (options->host_function_count) CUMR_REQUIRE(options->host_functions);
    for (size_t i = 0; i < options->device_count; i++)
        CUMR_TRY(cumr_check_device_number(options->devices[i]));
    for (size_t i = 0; i < options->setting_count; i++) {
        CUMR_REQUIRE(options->settings[i].name);
        CUMR_REQUIRE(options->settings[i].value);
    }
    for (size_t i = 0; i < options->host_function_count; i++) {
        CUMR_REQUIRE(options->host_functions[i].name);
        CUMR_REQUIRE(options->host_functions[i].callback);
    }
    return cumr_policy_check_limits(options);
}

typedef struct {
    cumr_policy *policy;
    const cumr_policy_options *options;
} setup;

static int open_state(lua_State *L) {
    const setup *self = lua_touserdata(L, 1);
    cumr_policy *policy = self->policy;
    luaL_openlibs(L);
    luaL_requiref(L, "cumr", luaopen_cumr, 0);
    policy->bridge = cumr_bridge_of(L);
    cumr_policy_store_options(policy, L, self->options);
    lua_pushboolean(L, false);
    policy->chunk = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_newtable(L);
    policy->resources = luaL_ref(L, LUA_REGISTRYINDEX);
    cumr_policy_guard(policy, L, self->options);
    policy->bridge->is_owned = policy->bridge->prints_reports = true;
    policy->bridge->thread = 0;
    return 0;
}

static int prepare_state(lua_State *L) {
    const setup *self = lua_touserdata(L, 1);
    lua_settop(L, 0);
    cumr_policy_start_load_budget(self->policy, L);
    if (self->options->prepare) self->options->prepare(L, self->options->prepare_user);
    return 0;
}

static void destroy(void *user) {
    cumr_policy *policy = user;
    CUMR_ASSERT(!policy->is_running_script);
    cumr_policy_unlist(policy);
    for (int device = 0; device < CUMR_MAX_DEVICES; device++) {
        cumr_resource *front = policy->fronts[device];
        policy->fronts[device] = NULL;
        cumr_resource_release(front);
    }
    if (policy->bridge && policy->bridge->is_owned) cumr_bridge_deliver_news(policy->bridge);
    if (policy->state) lua_close(policy->state);
    free(policy);
}

static cumr_status create(const cumr_policy_options *options, cumr_policy **made) {
    cumr_policy *policy = calloc(1, sizeof *policy);
    if (!policy) return CUMR_NO_HOST_MEMORY();
    setup self = {policy, options};
    lua_State *L = policy->state = luaL_newstate();
    if (L) {
        lua_pushcfunction(L, open_state);
        lua_pushlightuserdata(L, &self);
    }
    if (!L || lua_pcall(L, 1, 0, 0) != LUA_OK) {
        destroy(policy);
        return CUMR_NO_HOST_MEMORY();
    }
    *made = policy;
    return CUMR_OK;
}

static cumr_status load(const char *path, const cumr_policy_options *options,
                        bool has_default_device, bool *was_read, cumr_policy **policy) {
    *policy = NULL;
    CUMR_REFUSE_IF_FORKED();
    cumr_policy_options own;
    script_run run = {.path = path};
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    CUMR_TRY(check_options(&own));
    CUMR_TRY(create(&own, &run.policy));
    run.settings = own.settings;
    run.setting_count = own.setting_count;
    run.was_read = was_read;
    run.devices[0] = has_default_device && !own.device_count;
    for (size_t i = 0; i < own.device_count; i++) run.devices[own.devices[i]] = true;

    cumr_bridge *bridge = run.policy->bridge;
    cumr_bridge_enter(bridge);
    cumr_status status =
        cumr_bridge_call(bridge, "prepare", prepare_state, &(setup){run.policy, &own});
    if (status == CUMR_OK) status = run_script(&run);
    if (leave(bridge, status) != CUMR_OK)
        return CUMR_CLEAN_UP(status, cumr_policy_close(run.policy));
    cumr_policy_list(run.policy);
    *policy = run.policy;
    return CUMR_OK;
}

cumr_status cumr_policy_load(const char *path, const cumr_policy_options *options,
                             cumr_policy **policy) {
    CUMR_REQUIRE_RESULT(policy);
    CUMR_REQUIRE(path);
    return load(path, options, true, NULL, policy);
}

cumr_status cumr_policy_load_among_others(const char *path, const cumr_policy_options *options,
                                          bool *was_read, cumr_policy **policy) {
    return load(path, options, true, was_read, policy);
}

cumr_status cumr_policy_compile(const char *path, const cumr_policy_options *options,
                                cumr_policy **policy) {
    return load(path, options, false, NULL, policy);
}

cumr_status cumr_policy_resource(cumr_policy *policy, int device, cumr_resource **mr) {
    CUMR_REQUIRE_RESULT(mr);
    CUMR_REQUIRE(policy);
    CUMR_TRY(cumr_check_device_number(device));
    CUMR_TRY(enter(policy));
    script_run run = {.policy = policy};
    run.devices[device] = true;
    cumr_status status = serves(policy, device) ? CUMR_OK : run_script(&run);
    if (status == CUMR_OK) *mr = cumr_resource_retain(policy->fronts[device]);
    return leave(policy->bridge, status);
}

cumr_status cumr_policy_reload(cumr_policy *policy, const char *path) {
    return cumr_policy_reload_with(policy, path, NULL, 0);
}

cumr_status cumr_policy_reload_with(cumr_policy *policy, const char *path,
                                    const cumr_setting *settings, size_t setting_count) {
    CUMR_REQUIRE(policy);
    CUMR_REQUIRE(path);
    if (setting_count) CUMR_REQUIRE(settings);
    for (size_t i = 0; i < setting_count; i++) CUMR_REQUIRE(settings[i].name);
    CUMR_TRY(enter(policy));
    script_run run = {
        .policy = policy, .path = path, .settings = settings, .setting_count = setting_count};
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)
        run.devices[device] = serves(policy, device);
    cumr_status status = run_script(&run);
    return leave(policy->bridge, status);
}

void cumr_policy_close(cumr_policy *policy) {
    if (policy && !cumr_is_forked) cumr_bridge_close_when_idle(policy->bridge, destroy, policy);
}

/* A policy: a Lua state that cumr owns, and a front for each device that its script serves. */
#pragma once

#include "binding/state/bridge.h"
#include "binding/state/limits.h"
#include "policy/compile.h"

#include <cumr/policy.h>

#include <limits.h>

/* All of it is guarded by the state's lock. */
struct cumr_policy {
    lua_State *state;
    cumr_bridge *bridge;
    cumr_resource *fronts[CUMR_MAX_DEVICES];
    bool is_running_script;
    cumr_limits limits;
    /* In the registry: */
    int chunk;
    int resources; /* device -> what the script last returned for it */
    int runs;      /* the functions of lua/cumr/runs.lua */
    int host;

    char path[PATH_MAX]; /* absolute, of the script in use; empty if that is no file */
    cumr_policy_follower follower;
    struct cumr_policy *next; /* these two are the registry's */
    uint64_t serial;
};

/* registry.c */
void cumr_policy_list(cumr_policy *policy);
void cumr_policy_unlist(cumr_policy *policy);

/* guards.c. The second may raise. */
cumr_status cumr_policy_check_limits(const cumr_policy_options *options);
void cumr_policy_guard(cumr_policy *policy, lua_State *L, const cumr_policy_options *options);
void cumr_policy_start_load_budget(cumr_policy *policy, lua_State *L);

/* environment.c. All may raise. */
void cumr_policy_store_options(cumr_policy *policy, lua_State *L,
                               const cumr_policy_options *options);

/* Pushes a table of them, in which a NULL value is false. */
void cumr_policy_push_settings(lua_State *L, const cumr_setting *settings, size_t count);

/* Calls a function of lua/cumr/runs.lua with the values on top of the stack. */
void cumr_policy_call(cumr_policy *policy, lua_State *L, const char *name, int arguments,
                      int results);

/* With no context, reading env.device raises no_device. */
void cumr_policy_push_environment(cumr_policy *policy, lua_State *L, int device,
                                  cumr_context *context, const char *no_device);

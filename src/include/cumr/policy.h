/* Running a Lua script as a resource, in a Lua state that cumr owns.
 *
 * Such a script is called a policy. Link the library cumr-lua; lua.h is not needed. The conventions
 * in cumr.h hold here too. See docs/embedding.md#a-policy. */
#ifndef CUMR_POLICY_H
#define CUMR_POLICY_H

#include <cumr/cumr.h>

struct lua_State;

/* A loaded script and its Lua state. It has no reference count: end it with cumr_policy_close. */
typedef struct cumr_policy cumr_policy;

/* A value that you pass to the script, which sees it as `env.settings[name]`. The script must read
 * it while it loads, so that a misspelt name fails the load instead of being ignored. */
typedef struct cumr_setting {
    const char *name;  /* The key in env.settings. */
    const char *value; /* Always text, which the script converts if it needs a number. */
} cumr_setting;

/* The Lua types that can pass between a script and a host function. */
typedef enum cumr_value_type {
    CUMR_VALUE_NIL = 0,     /* There is no value. */
    CUMR_VALUE_BOOLEAN = 1, /* The value is in as.boolean. */
    CUMR_VALUE_INTEGER = 2, /* The value is in as.integer. */
    CUMR_VALUE_NUMBER = 3,  /* The value is in as.number. */
    CUMR_VALUE_STRING = 4   /* The value is in as.string. */
} cumr_value_type;

/* An argument or the result of a host function. */
typedef struct cumr_value {
    cumr_value_type type; /* Says which member of the union is set. */
    union {
        bool boolean;
        int64_t integer;
        double number;
        const char *string;
    } as; /* The value itself. */
} cumr_value;

/* A C function that the script can call. It may allocate and free, also through the same policy. If
 * it fails, it explains why with cumr_set_error, and that error is raised in the script.
 *
 * The arguments are valid until it returns. `result` starts as nil. A string that is put there is
 * copied only after the function has returned, so it must not be on the function's stack. */
typedef cumr_status (*cumr_host_callback)(void *user, const cumr_value *arguments, size_t count,
                                          cumr_value *result);

/* With this flag, a cumr_host_function runs without the lock of the Lua state. One that waits for
 * other threads needs that, or it could deadlock. Other threads' overrides may then run in the
 * middle of the override that called it. */
enum { CUMR_HOST_FUNCTION_UNLOCKED = 1 };

/* Offers a C function to the script, which finds it in `env.host[name]`. */
typedef struct cumr_host_function {
    const char *name;            /* The key in env.host. */
    cumr_host_callback callback; /* Runs on the thread that is running the script. */
    void *user;                  /* Passed to the callback. */
    unsigned flags;              /* 0 or CUMR_HOST_FUNCTION_UNLOCKED. */
} cumr_host_function;

/* The options of cumr_policy_load. It copies all of them, except what the `user` pointers point to.
 *
 * The `max_` fields are limits on the script. A call that exceeds one fails with CUMR_ERROR_SCRIPT,
 * and the next call works again. CUMR_NO_LIMIT lifts any of them. They guard against accidents, and
 * do not make it safe to run a hostile script. */
typedef struct cumr_policy_options {
    size_t struct_size;
    /* The devices to run the script for during the load, by default device 0. */
    const int *devices;
    size_t device_count;
    /* What the script finds in env.settings. */
    const cumr_setting *settings;
    size_t setting_count;
    /* What the script finds in env.host. */
    const cumr_host_function *host_functions;
    size_t host_function_count;
    /* Optional. It runs once before the script, in protected mode, with the standard libraries and
     * cumr open. */
    void (*prepare)(struct lua_State *state, void *user);
    void *prepare_user;
    /* The Lua instructions for each run of the script, by default 500 million. */
    size_t max_load_instructions;
    /* The Lua instructions for an override and all that it causes, by default 50 million. */
    size_t max_callback_instructions;
    /* The size of Lua's heap, at least 256 KiB and by default 512 MiB. */
    size_t max_heap_bytes;
    /* How deep callbacks may run within callbacks, by default 64. */
    size_t max_nesting;
} cumr_policy_options;

/* Runs the script at `path` in a new Lua state. The script must return a resource, which
 * cumr_policy_resource then gives. `options` may be NULL.
 *
 * Fails with CUMR_ERROR_INVALID_ARGUMENT if the file cannot be read, a device does not exist, or
 * the script leaves a setting unread. Fails with CUMR_ERROR_SCRIPT if the script does not parse,
 * raises an error, exceeds a limit or returns no resource. */
CUMR_API cumr_status cumr_policy_load(const char *path, const cumr_policy_options *options,
                                      cumr_policy **policy);

/* Gives the resource to allocate from for a device. If the script has not run for that device yet,
 * it runs now. The resource stays valid across reloads and after cumr_policy_close. */
CUMR_API cumr_status cumr_policy_resource(cumr_policy *policy, int device, cumr_resource **mr);

/* Replaces the script while the program runs. The new script runs in the same Lua state, once for
 * each device in use, and finds the old resource in `env.previous`. Live allocations still go back
 * to the resource that made them.
 *
 * Fails as cumr_policy_load does, and with CUMR_ERROR_NOT_SUPPORTED while the script is running.
 * After a failure, the old script still serves every device. */
CUMR_API cumr_status cumr_policy_reload(cumr_policy *policy, const char *path);

/* Works as cumr_policy_reload does, and also changes settings. A NULL value removes a setting, and
 * those that are not named stay as they are. After a failure, all settings are as they were
 * before. */
CUMR_API cumr_status cumr_policy_reload_with(cumr_policy *policy, const char *path,
                                             const cumr_setting *settings, size_t setting_count);

/* Closes the Lua state once its running callbacks have returned. It waits for that, unless it is
 * called from one of them. From then on, memory is freed without running the script. Other threads
 * may go on using the policy's resources, but not `policy` itself. NULL is allowed. */
CUMR_API void cumr_policy_close(cumr_policy *policy);

#endif

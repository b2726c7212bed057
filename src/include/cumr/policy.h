/* A Lua script as a resource, in a state that cumr owns. Link cumr-lua; no lua.h is needed.
 * The conventions at the top of cumr.h hold here too. */
#ifndef CUMR_POLICY_H
#define CUMR_POLICY_H

#include <cumr/cumr.h>

struct lua_State;

typedef struct cumr_policy cumr_policy;

/* The script sees env.settings[name] == value, and must read it while it loads. */
typedef struct cumr_setting {
    const char *name;
    const char *value;
} cumr_setting;

typedef enum cumr_value_type {
    CUMR_VALUE_NIL = 0,
    CUMR_VALUE_BOOLEAN = 1,
    CUMR_VALUE_INTEGER = 2,
    CUMR_VALUE_NUMBER = 3,
    CUMR_VALUE_STRING = 4
} cumr_value_type;

typedef struct cumr_value {
    cumr_value_type type;
    union {
        bool boolean;
        int64_t integer;
        double number;
        const char *string;
    } as;
} cumr_value;

/* The arguments live until it returns. result starts as nil; a string put there is copied after
 * the return, so it cannot be on the function's stack. A failure, explained with cumr_set_error,
 * raises in the script. It may allocate and free, through the same policy too. */
typedef cumr_status (*cumr_host_callback)(void *user, const cumr_value *arguments, size_t count,
                                          cumr_value *result);

/* Runs the function without the state's lock, as one that waits for other threads must. Their
 * overrides may then run in the middle of the one that called it. */
enum { CUMR_HOST_FUNCTION_UNLOCKED = 1 };

/* The script calls env.host[name](...). */
typedef struct cumr_host_function {
    const char *name;
    cumr_host_callback callback;
    void *user;
    unsigned flags;
} cumr_host_function;

/* All of it is copied, except what the user pointers point to. */
typedef struct cumr_policy_options {
    size_t struct_size;
    const int *devices; /* those to run the script for at once; by default device 0 */
    size_t device_count;
    const cumr_setting *settings;
    size_t setting_count;
    const cumr_host_function *host_functions;
    size_t host_function_count;
    /* Runs once before the script, in protected mode, with the standard libraries and cumr open. */
    void (*prepare)(struct lua_State *state, void *user);
    void *prepare_user;

    /* A call that passes a limit fails with SCRIPT, and the next one works. Each can be lifted with
     * CUMR_NO_LIMIT. They guard against accidents, and are no sandbox. */
    size_t max_load_instructions;     /* for each run of the script; 500 million by default */
    size_t max_callback_instructions; /* for an override and all that it causes; 50 million */
    size_t max_heap_bytes;            /* of Lua's heap: 256 KiB or more; 512 MiB */
    size_t max_nesting;               /* of callbacks within callbacks; 64 */
} cumr_policy_options;

/* Runs the script. options may be NULL. Fails with INVALID_ARGUMENT if the file cannot be read, a
 * device does not exist or the script leaves a setting unread, and with SCRIPT if it does not
 * parse, raises, passes a limit or returns no resource. */
CUMR_API cumr_status cumr_policy_load(const char *path, const cumr_policy_options *options,
                                      cumr_policy **policy);

/* The resource for a device, for which the script runs now if it has not yet. It stays good across
 * reloads and after cumr_policy_close. */
CUMR_API cumr_status cumr_policy_resource(cumr_policy *policy, int device, cumr_resource **mr);

/* Runs a script in the same state for each device in use, with env.previous. Live allocations go
 * back to the resource that made them. After a failure the old script still serves every device. It
 * fails as a load does, and with NOT_SUPPORTED while the script is running. */
CUMR_API cumr_status cumr_policy_reload(cumr_policy *policy, const char *path);

/* The same with changed settings. The others stay as they are, and a NULL value removes one. After
 * a failure all are as before. */
CUMR_API cumr_status cumr_policy_reload_with(cumr_policy *policy, const char *path,
                                             const cumr_setting *settings, size_t setting_count);

/* Ends the state once its running callbacks have returned, and waits for that unless it is called
 * from one. From then on C frees alone. Other threads may go on using the resources, but not policy
 * itself. NULL is allowed. */
CUMR_API void cumr_policy_close(cumr_policy *policy);

#endif

/* The bridge: all that C knows of one Lua state. It outlives the state, so that C can always find
 * out that the state is gone. Every function that Lua calls reaches it through its first upvalue,
 * the sentinel, whose finalizer shuts the bridge down. */
#pragma once

#include "binding/state/shortcuts.h"
#include "binding/state/turns.h"
#include "core/lifetime/resource.h"

#include <cumr/binding.h>

#include <lauxlib.h>
#include <string.h>

#if LUA_VERSION_NUM != 504 || LUA_VERSION_RELEASE_NUM < 50404
#error "cumr needs Lua 5.4.4 or a later 5.4"
#endif

typedef struct cumr_bridge cumr_bridge;

/* Work for the state that could not be done when it came up. It runs exactly once: inside the
 * state, or after its end with is_open false. */
typedef struct cumr_task {
    struct cumr_task *next;
    void (*run)(struct cumr_task *task, cumr_bridge *bridge);
} cumr_task;

/* The bridge's values in the registry. A userdata type is known by the entry of its metatable. */
typedef enum {
    CUMR_REF_MODULE,
    CUMR_REF_SENTINEL,
    CUMR_REF_CLASSES, /* what lua/cumr/resources.lua returned */
    CUMR_REF_PROXIES, /* resource's table -> its proxy; weak keys */
    CUMR_REF_WEAK,    /* its number -> that table, and minus a stream's id -> Stream; weak values */
    CUMR_REF_STRONG,  /* its number, or a keep-alive's key -> what C holds; false reserves it */
    CUMR_REF_CALLS,   /* Lua thread -> its outermost record of an override call; weak keys */
    CUMR_REF_MAIN_CALL, /* the main thread's, which is quicker to find here */
    CUMR_REF_DEVICES,
    CUMR_REF_COROUTINES, /* the set of those for callbacks, true while one is unused */
    CUMR_REF_SHORTCUTS,  /* their coroutine */
    CUMR_REF_PROMISE,    /* the last Buffer that was only promised */
    CUMR_REF_ERROR,      /* what an override raised, on its way to a Lua caller */
    CUMR_REF_ALLOCATE,   /* the names of the methods that C calls */
    CUMR_REF_DEALLOCATE,
    CUMR_REF_ON_EXHAUSTED,
    CUMR_REF_TRIM,
    CUMR_REF_ON_EVENTS,
    CUMR_REF_ON_TIMER,
    CUMR_REF_ON_PRESSURE,
    CUMR_REF_ON_LEVEL,
    CUMR_CALL_TYPE,
    CUMR_DEVICE_TYPE,
    CUMR_ATTRIBUTES_TYPE,
    CUMR_CLOSED_BUFFER_TYPE, /* a Buffer's without __gc, which spares the collector a call */
    /* These have slots. A state's end first releases graphs and the types after them, which can
     * keep memory, and then proxies and streams. Graphs lead, since one that is still capturing
     * would put off other releases. */
    CUMR_PROXY_TYPE,
    CUMR_STREAM_TYPE,
    CUMR_GRAPH_TYPE,
    CUMR_TENSOR_TYPE,
    CUMR_DESCRIPTOR_TYPE,
    CUMR_SOCKET_TYPE,
    CUMR_BUFFER_TYPE,
    CUMR_REF_COUNT
} cumr_ref;

/* The calls that the thread inside the state has under way. It takes them along when it parks. */
typedef struct {
    int lock_depth;
    int overrides_running;          /* those that C has called */
    size_t nesting;                 /* of callbacks */
    const struct cumr_order *order; /* of the innermost allocate or on_exhausted for C */
    size_t order_nesting;           /* of that call */
    const struct cumr_shortcut_call *releasing; /* the shortcut's call, if it is a deallocate */
    struct cumr_promise *promise;               /* or if it is an allocate */
} cumr_call_stack;

enum { CUMR_RECENT_TABLES = 16 };

struct cumr_bridge {
    cumr_turns turns; /* the lock of an owned state */
    atomic_size_t references;
    atomic_bool is_open;
    bool is_owned;       /* by cumr: any thread may enter, in its turn */
    bool prints_reports; /* in place of Lua warnings, which are off by default */
    cumr_lua_hooks hooks;
    const cumr_hook_functions *hook_functions; /* by which the core reaches its overrides */

    /* The thread inside an owned state, or the last to call into a host's. */
    _Atomic uint64_t thread;
    pthread_cond_t closed; /* goes with queue_lock */
    bool is_gone;          /* likewise: close_state has returned */
    int parked;            /* threads in a host function that runs unlocked */
    void (*close_state)(void *user);
    void *close_user;

    pthread_mutex_t queue_lock;
    _Atomic(cumr_task *) first_task;
    cumr_task *last_task;
    atomic_size_t task_count, pending_bytes;
    _Atomic(struct cumr_lua_resource *) notifiers; /* other threads only see whether it has any */
    cumr_task news;                                /* fetches theirs */
    atomic_bool has_news;                          /* that task is queued */
    atomic_bool wants_all_news;                    /* see CUMR_NOTIFY_ALL */

    /* The rest belongs to whichever thread is inside the state. */
    cumr_call_stack stack;
    size_t most_nesting;
    lua_State *coroutine;       /* that callbacks run on */
    lua_State *spare_coroutine; /* takes over during a finalizer on that, where Lua runs no hook */
    struct cumr_limits *limits; /* NULL in a host's state */
    uint64_t calls_begun, calls_ended;    /* of overrides, by Lua */
    struct cumr_override_call *main_call; /* CUMR_REF_MAIN_CALL */
    bool wants_collection; /* an owned state has lost a resource, and may make no more garbage */
    const struct cumr_prepared *prepared; /* by the close that is calling the core */
    lua_State *finalizing;                /* the Lua thread whose __gc has called the core */
    lua_State *allocating;                /* the one whose base allocate has called it */
    cumr_shortcuts shortcuts;
    void (*keep_promise)(cumr_bridge *bridge); /* set while the stack's promise is open */
    int refs[CUMR_REF_COUNT];
    const struct cumr_lua_type *types[CUMR_REF_COUNT];
    struct { /* saves a look in CUMR_REF_PROXIES; a table outlives its proxy's finalizer */
        const void *table;
        struct cumr_lua_resource *resource;
    } recent[CUMR_RECENT_TABLES];
    uint64_t error_thread, error_serial; /* of the failure that CUMR_REF_ERROR caused */
    /* Of the last base allocate. `a:allocate(n) or b:allocate(n)` keeps only the nil of it. */
    cumr_saved_error last_allocation;
    lua_Integer last_key; /* of a keep-alive */

    struct cumr_slot *slots;
    uint32_t slot_count, first_free;
    struct cumr_origins *origins; /* NULL until cumr.busted is required */

    atomic_size_t open_buffers; /* other threads read it, as a hint */
    size_t open_bytes, settled_bytes;
    size_t objects_made, finalized;
    struct { /* the last collection for a quota, if it let nothing go */
        size_t open_buffers, objects_made;
        int64_t next_time;
    } in_vain;
    size_t chances_to_capture; /* calls that may have begun a capture */
    size_t tag_reads;          /* by cumr.get_tag */
    size_t stream_uses;        /* how often a Buffer got a stream, which may have been a host's */
};

/* Pushes the sentinel, which gets that finalizer. The second is for when the module is whole. */
cumr_bridge *cumr_bridge_create(lua_State *L, lua_CFunction shut_down);
void cumr_bridge_publish(const cumr_bridge *bridge, lua_State *L);
CUMR_INTERNAL cumr_bridge *cumr_bridge_of(lua_State *L); /* NULL if it has none, or has closed it */
void cumr_bridge_retain(cumr_bridge *bridge);
void cumr_bridge_release(cumr_bridge *bridge);

/* A coroutine that no callback is using, and that the bridge keeps. It may raise. */
lua_State *cumr_bridge_take_coroutine(cumr_bridge *bridge, lua_State *L);

static inline int cumr_bridge_push(const cumr_bridge *bridge, lua_State *L, cumr_ref ref) {
    return lua_rawgeti(L, LUA_REGISTRYINDEX, bridge->refs[ref]);
}

/* Pops a value into one of the bridge's entries. */
static inline void cumr_bridge_store(const cumr_bridge *bridge, lua_State *L, cumr_ref ref) {
    lua_rawseti(L, LUA_REGISTRYINDEX, bridge->refs[ref]);
}

/* A host's state has the host's lock, if any, and cumr cannot tell who holds that. */
#define CUMR_ASSERT_LOCKED(bridge)                                                                 \
    CUMR_ASSERT(!(bridge)->is_owned || (bridge)->thread == cumr_this_thread()->serial)

static inline void cumr_lua_note_thread(cumr_bridge *bridge) {
    CUMR_ASSERT_LOCKED(bridge);
    atomic_store_explicit(&bridge->thread, cumr_this_thread()->serial, memory_order_relaxed);
    if (CUMR_UNLIKELY(bridge->keep_promise)) bridge->keep_promise(bridge);
}

/* For a function that does so little that it may see a promised Buffer. NULL once it is closed. */
static inline cumr_bridge *cumr_lua_bridge_as_it_is(lua_State *L) {
    return *(cumr_bridge **)lua_touserdata(L, lua_upvalueindex(1));
}

/* For closing and finalizing, which have nothing left to do once it returns NULL. */
static inline cumr_bridge *cumr_lua_bridge_if_open(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_as_it_is(L);
    if (CUMR_UNLIKELY(!bridge || cumr_is_forked)) return NULL;
    cumr_lua_note_thread(bridge);
    return bridge;
}

/* Brackets a call into the core that may come back as an override. Nothing in between may raise.
 * finalizing is the Lua thread if this is its __gc, else NULL. */
typedef struct {
    const void *script;
    lua_State *finalizing, *allocating;
} cumr_lua_caller;

static inline cumr_lua_caller cumr_lua_begin(cumr_bridge *bridge, lua_State *finalizing) {
    CUMR_ASSERT_LOCKED(bridge);
    cumr_lua_caller outer = {cumr_thread_state.script, bridge->finalizing, bridge->allocating};
    cumr_thread_state.script = bridge;
    bridge->finalizing = finalizing;
    bridge->allocating = NULL;
    return outer;
}

static inline void cumr_lua_end(cumr_bridge *bridge, cumr_lua_caller outer) {
    CUMR_ASSERT_LOCKED(bridge);
    cumr_thread_state.script = outer.script;
    bridge->finalizing = outer.finalizing;
    bridge->allocating = outer.allocating;
}

/* cumr_lua_begin and cumr_lua_end around one call. */
#define CUMR_LUA_CALL_CORE(bridge, finalizing, call)                                               \
    do {                                                                                           \
        cumr_lua_caller cumr_outer = cumr_lua_begin(bridge, finalizing);                           \
        call;                                                                                      \
        cumr_lua_end(bridge, cumr_outer);                                                          \
    } while (0)

/* The bridge between C and one Lua state: who may enter it, and what waits for it. It outlives the
 * state, so that C can always find out that the state is gone. */
#ifndef CUMR_BINDING_BRIDGE_H
#define CUMR_BINDING_BRIDGE_H

#include "binding/limits.h"
#include "core/thread.h"

#include <cumr/binding.h>

#include <lauxlib.h>
#include <lua.h>
#include <pthread.h>

#if LUA_VERSION_NUM != 504 || LUA_VERSION_RELEASE_NUM < 50404
#error "cumr needs Lua 5.4.4 or a later 5.4"
#endif

typedef struct cumr_bridge cumr_bridge;
typedef struct cumr_origins cumr_origins;

/* Work for the state that could not be done when it came up. It runs exactly once: inside the
 * state, or after its end with is_open false. */
typedef struct cumr_task {
    struct cumr_task *next;
    void (*run)(struct cumr_task *task, cumr_bridge *bridge);
} cumr_task;

/* The bridge's values in the registry. */
typedef enum {
    CUMR_REF_MODULE,
    CUMR_REF_CLASSES,  /* what lua/cumr/resources.lua returned */
    CUMR_REF_CORES,    /* resource table -> its core userdata; weak keys */
    CUMR_REF_TABLES,   /* binding's number -> resource table; weak values */
    CUMR_REF_PINS,     /* that, or an anchor's negative key -> what C holds; false reserves it */
    CUMR_REF_REQUESTS, /* Lua thread -> its innermost call of an override; weak keys */
    CUMR_REF_SPARE_REQUEST,
    CUMR_REF_STREAMS, /* id -> Stream; weak values */
    CUMR_REF_DEVICES,
    CUMR_REF_LANES,    /* the set of callback threads, true while one is unused */
    CUMR_REF_ERROR,    /* what an override raised, on its way to a Lua caller */
    CUMR_REF_ALLOCATE, /* the four methods' names */
    CUMR_REF_DEALLOCATE,
    CUMR_REF_ON_EXHAUSTED,
    CUMR_REF_TRIM,
    CUMR_REF_BUFFER_TYPE,
    CUMR_REF_CLOSED_BUFFER_TYPE, /* the same without __gc, which spares the collector a call */
    CUMR_REF_STREAM_TYPE,
    CUMR_REF_DEVICE_TYPE,
    CUMR_REF_CORE_TYPE,
    CUMR_REF_REQUEST_TYPE,
    CUMR_REF_ATTRIBUTES_TYPE,
    CUMR_REF_GRAPH_TYPE,
    CUMR_REF_TENSOR_TYPE,
    CUMR_REF_DESCRIPTOR_TYPE,
    CUMR_REF_SOCKET_TYPE,
    CUMR_REF_COUNT
} cumr_ref;

/* A C reference that a userdata owns. It is kept here, because Lua may never call its __gc. */
typedef enum {
    CUMR_HELD_FREE,
    CUMR_HELD_BUFFER,
    CUMR_HELD_STREAM,
    CUMR_HELD_CORE,
    CUMR_HELD_GRAPH, /* this and the rest are owned.h's */
    CUMR_HELD_TENSOR,
    CUMR_HELD_DESCRIPTOR,
    CUMR_HELD_SOCKET,
    CUMR_HELD_KINDS
} cumr_held_kind;

typedef struct {
    void *object;
    union {
        uint32_t next_free;
        uint32_t origin;
    };
    cumr_held_kind kind;
} cumr_held;

enum { CUMR_RECENT_TABLES = 16 };

struct cumr_bridge {
    atomic_size_t references;
    atomic_bool is_open;
    bool is_owned;       /* by cumr: any thread may enter, under mutex */
    bool prints_reports; /* in place of Lua warnings, which are off by default */
    cumr_lua_hooks hooks;

    /* The thread inside an owned state, or the last to call into a host's. */
    _Atomic uint64_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t closed;
    int lock_depth;
    int parked; /* threads in a host function that runs unlocked */
    void (*close_state)(void *user);
    void *close_user;

    pthread_mutex_t queue_lock;
    _Atomic(cumr_task *) first_task;
    cumr_task *last_task;
    atomic_size_t task_count, pending_bytes;

    /* The rest belongs to whichever thread is inside the state. */
    lua_State *lane;       /* the Lua thread that callbacks run on */
    lua_State *spare_lane; /* takes over during a finalizer on the lane, where Lua runs no hook */
    cumr_limits *limits;   /* NULL in a host's state */
    size_t nesting, most_nesting;
    int overrides_running;
    uint64_t requests_made;             /* by Lua */
    const struct cumr_request *request; /* the innermost that C is running */
    bool wants_collection; /* an owned state has lost a resource, and may make no more garbage */
    const struct cumr_prepared *prepared; /* by the close that is calling the core */
    lua_State *finalizing;                /* the Lua thread whose __gc has called the core */
    lua_State *allocating;                /* the one whose base allocate has */
    int refs[CUMR_REF_COUNT];
    struct { /* saves a look in CUMR_REF_CORES; a table outlives its core's finalizer */
        const void *table;
        struct cumr_binding *binding;
    } recent[CUMR_RECENT_TABLES];
    char error_text[CUMR_ERROR_SIZE]; /* of CUMR_REF_ERROR */
    /* Of the last base allocate. `a:allocate(n) or b:allocate(n)` keeps only the nil of it. */
    cumr_saved_error last_allocation;
    lua_Integer last_anchor;

    cumr_held *held;
    uint32_t held_capacity, first_free;
    cumr_origins *origins; /* NULL until cumr.busted is required */

    atomic_size_t open_buffers; /* other threads read it, as a hint */
    size_t open_bytes, settled_bytes;
    size_t objects_made, finalized;
    struct { /* the last collection for a quota, if it let nothing go */
        size_t open_buffers, objects_made;
        double next_time;
    } in_vain;
    size_t stream_uses; /* how often a Buffer got a stream, which may have been a host's */
};

typedef enum { CUMR_ENTERED, CUMR_CLOSING, CUMR_CLOSED, CUMR_WRONG_THREAD } cumr_admission;

/* Pushes the sentinel, the userdata whose finalizer closes the bridge. */
cumr_bridge *cumr_bridge_create(lua_State *L);
void cumr_bridge_push_sentinel(lua_State *L);
void cumr_bridge_publish(lua_State *L, int sentinel);    /* once the module is whole */
CUMR_INTERNAL cumr_bridge *cumr_bridge_of(lua_State *L); /* NULL if it has none, or has closed it */
void cumr_bridge_retain(cumr_bridge *bridge);
void cumr_bridge_release(cumr_bridge *bridge);

static inline int cumr_bridge_push(const cumr_bridge *bridge, lua_State *L, cumr_ref ref) {
    return lua_rawgeti(L, LUA_REGISTRYINDEX, bridge->refs[ref]);
}

/* Pops a value into one of the bridge's slots. */
static inline void cumr_bridge_store(const cumr_bridge *bridge, lua_State *L, cumr_ref ref) {
    lua_rawseti(L, LUA_REGISTRYINDEX, bridge->refs[ref]);
}

/* entry.c */
cumr_admission cumr_bridge_enter(cumr_bridge *bridge);
void cumr_bridge_leave(cumr_bridge *bridge);

/* Inside the state: reports the last error, which nobody is there to receive. */
void cumr_bridge_report(cumr_bridge *bridge, cumr_status status);

/* An anchored Lua thread that no callback is using. It may raise. */
lua_State *cumr_bridge_take_lane(cumr_bridge *bridge, lua_State *L);

/* For an owned state. The first lets other threads in while function runs, and may raise. The
 * second has close_state called once no callback is running, and waits for that if it can. */
void cumr_bridge_run_unlocked(cumr_bridge *bridge, lua_State *L, void (*function)(void *),
                              void *argument);
void cumr_bridge_close_when_idle(cumr_bridge *bridge, void (*close_state)(void *), void *user);

/* call.c. Inside the state: calls function(argument) on the lane, protected. A raise is a SCRIPT
 * error, whose text begins with what. */
cumr_status cumr_bridge_call(cumr_bridge *bridge, const char *what, lua_CFunction function,
                             void *argument);

/* The same for a function and its arguments that a running Lua thread has on top of its stack. */
cumr_status cumr_bridge_call_pushed(cumr_bridge *bridge, const char *what, lua_State *L,
                                    int argument_count);

/* The same for a script's __gc and its object, from the collector. It reports a failure. */
void cumr_bridge_call_finalizer(cumr_bridge *bridge, lua_State *L);

/* queue.c. Call it under queue_lock, and only while the bridge is open. */
void cumr_bridge_append(cumr_bridge *bridge, cumr_task *task);

/* For a task that runs no script: it runs at once where this thread is inside the state. */
void cumr_bridge_post(cumr_bridge *bridge, cumr_task *task);
bool cumr_bridge_is_inside(const cumr_bridge *bridge);

/* Where a task can make raw table accesses that allocate nothing; NULL after the state's end. */
lua_State *cumr_bridge_lane_for_task(const cumr_bridge *bridge);

/* Inside the state, or after its end. */
void cumr_bridge_drain(cumr_bridge *bridge);

/* held.c. A userdata takes a slot before it has its object, so that nothing fails afterwards. */
uint32_t cumr_held_take_slot(cumr_bridge *bridge, lua_State *L, cumr_held_kind kind);
void cumr_held_free_slot(cumr_bridge *bridge, uint32_t *slot);

/* Slot 0 is never given out, and holds nothing. */
static inline void *cumr_held_object(const cumr_bridge *bridge, uint32_t slot) {
    return bridge->held[slot].object;
}

/* collector.c */
void cumr_collector_pace(cumr_bridge *bridge, lua_State *L); /* before making a finalized object */
bool cumr_collector_collect(cumr_bridge *bridge, lua_State *L); /* true if anything was let go */
bool cumr_collector_collect_sparingly(cumr_bridge *bridge, lua_State *L); /* or does not */
void cumr_collector_poll_now(cumr_bridge *bridge);
void cumr_collector_poll(cumr_bridge *bridge, lua_State *L); /* unless that interrupts a policy */

#endif

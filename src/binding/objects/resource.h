/* The tie between a resource's table and its C side.
 *
 * The table has no finalizer and no field that leads to C, so a copy of it is only a table. Its
 * proxy, a userdata found through a table with weak keys, has both. */
#pragma once

#include "binding/objects/userdata.h"

/* What waits for a resource's on_timer and on_pressure. The task has a run while it is queued. */
typedef struct {
    cumr_task task;
    bool is_timer_due;
    cumr_signal pressure;
} cumr_lua_signals;

/* What a proxy owns. */
typedef struct cumr_lua_resource {
    cumr_hooks hooks;
    cumr_bridge *bridge;
    cumr_resource *mr;  /* watched by the proxy */
    lua_Integer number; /* its proxy's slot, and its key in the bridge's tables */
    bool is_open;       /* Lua has a reference to it */
    bool is_known_to_c; /* so its overrides are up to date */
    int uses;           /* base allocates in progress, for which a close leaves its reference */
    bool owes_reference;
    unsigned shortcut; /* which of the bridge's it had last */
    int callbacks;     /* its overrides that C is running now */

    cumr_task task; /* releases the claimed blocks; under the bridge's queue_lock */
    atomic_bool is_queued;
    cumr_block *first_claimed, *last_claimed;

    /* For a Watcher or Levels; see binding/overrides/news.c. */
    void (*deliver)(struct cumr_lua_resource *resource);
    void (*on_close)(struct cumr_lua_resource *resource, lua_State *finalizing);
    struct cumr_lua_resource *next_notifier;
    bool is_delivering, has_missed_news;

    cumr_lua_signals signals; /* under the bridge's queue_lock */
    bool has_timer, has_timer_failed, has_heard_pressure;
} cumr_lua_resource;

/* A proxy's user values: its table, and a table of the values that its blocks need. */
enum { CUMR_PROXY_TABLE = 1, CUMR_PROXY_DEPENDENCIES = 2 };

/* resource.c. The first returns NULL for a value that has no proxy. */
cumr_lua_resource *cumr_lua_find_resource(cumr_bridge *bridge, lua_State *L, int index);
bool cumr_lua_was_finalized(const cumr_bridge *bridge, lua_State *L, int index);
bool cumr_lua_push_table(cumr_lua_resource *resource, lua_State *L); /* pushes nil if it has none */
int cumr_lua_push_listed_table(const cumr_lua_resource *resource, lua_State *L); /* never raises */
void cumr_lua_push_dependency_table(cumr_bridge *bridge, lua_State *L, int index);

/* The bridge refers to a table strongly while C holds its resource. The second waits for that to
 * end. */
void cumr_lua_make_strong(cumr_lua_resource *resource, lua_State *L, int index);
void cumr_lua_make_weak(cumr_lua_resource *resource);

/* Calls a function of lua/cumr/resources.lua with the value at index. */
void cumr_lua_call_classes(const cumr_bridge *bridge, lua_State *L, const char *name, int index,
                           int results);

/* Asks the classes what is overridden: for the resource at index, or for every resource. */
void cumr_lua_refresh(cumr_bridge *bridge, lua_State *L, int index);
void cumr_lua_refresh_all(cumr_bridge *bridge, lua_State *L);

bool cumr_lua_close_resource(cumr_lua_resource *resource, lua_State *finalizing);
void cumr_lua_end_resource_use(cumr_lua_resource *resource);
extern const cumr_lua_type cumr_lua_proxy_type;

/* The table at index becomes a resource in two steps. The first can raise, and pushes the proxy. */
void cumr_lua_prepare_bind(cumr_bridge *bridge, lua_State *L, int index);

/* bind.c. The second step pops the proxy and sets the table's fields; should that raise, the proxy
 * owns mr already. It consumes the caller's handle if has_handle, and returns false if mr has a
 * table. */
bool cumr_lua_bind(cumr_bridge *bridge, lua_State *L, int index, cumr_resource *mr,
                   bool has_handle);

/* These bind a resource written in Lua at first need. The first takes a closed one too. */
cumr_lua_resource *cumr_lua_any_resource_at(cumr_bridge *bridge, lua_State *L, int index,
                                            const char *name);
cumr_lua_resource *cumr_lua_resource_at(cumr_bridge *bridge, lua_State *L, int index,
                                        const char *name);

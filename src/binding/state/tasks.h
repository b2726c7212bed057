/* Work that waits for a state, the collections and polls that get it done, and how a function that
 * Lua calls begins and ends.
 *
 * Any Lua allocation can run a finalizer that closes an object, so a function fetches its C
 * pointers after its last one. */
#pragma once

#include "binding/state/errors.h"
#include "binding/state/override_calls.h"

/* queue.c. Call it under queue_lock, and only while the bridge is open. */
void cumr_bridge_append(cumr_bridge *bridge, cumr_task *task);

/* For a task that runs no script: it runs at once where this thread is inside the state. */
void cumr_bridge_post(cumr_bridge *bridge, cumr_task *task);
bool cumr_bridge_is_inside(const cumr_bridge *bridge);

/* Queues the task that calls the state's on_events and on_level; false if the state is gone. The
 * second is for a thread inside it, and runs that for all of them. */
bool cumr_bridge_post_news(cumr_bridge *bridge);
void cumr_bridge_deliver_news(cumr_bridge *bridge);

/* Where a task can make raw table accesses that allocate nothing; NULL after the state's end. */
lua_State *cumr_bridge_task_coroutine(const cumr_bridge *bridge);

/* Inside the state, or after its end. */
void cumr_bridge_drain(cumr_bridge *bridge);

/* collector.c */
void cumr_collector_pace(cumr_bridge *bridge, lua_State *L); /* before making a finalized object */
bool cumr_collector_collect(cumr_bridge *bridge, lua_State *L); /* true if anything was let go */
bool cumr_collector_collect_sparingly(cumr_bridge *bridge, lua_State *L); /* it may skip */
void cumr_collector_poll_now(cumr_bridge *bridge);

/* Runs the tasks that wait, unless that would interrupt an override. */
static inline void cumr_lua_poll_if_needed(cumr_bridge *bridge, lua_State *L) {
    if (CUMR_UNLIKELY(atomic_load_explicit(&bridge->first_task, memory_order_relaxed)) &&
        !cumr_lua_is_in_override(bridge, L))
        cumr_bridge_drain(bridge);
}

/* How a function that Lua calls begins, unless it closes or finalizes. */
static inline cumr_bridge *cumr_lua_begin_function(cumr_bridge *bridge, lua_State *L) {
    if (CUMR_UNLIKELY(!bridge)) cumr_lua_error(L, "cumr has shut down: the Lua state is closing");
    cumr_lua_note_thread(bridge);
    cumr_lua_poll_if_needed(bridge, L);
    return bridge;
}

static inline cumr_bridge *cumr_lua_bridge(lua_State *L) {
    return cumr_lua_begin_function(cumr_lua_bridge_as_it_is(L), L);
}

/* cumr_lua_end for a function that has nothing left to let go: it raises the call's failure. */
static inline void cumr_lua_finish(cumr_bridge *bridge, lua_State *L, cumr_lua_caller outer,
                                   cumr_status status) {
    cumr_lua_end(bridge, outer);
    cumr_lua_poll_if_needed(bridge, L);
    cumr_lua_check(bridge, L, status);
}

/* How C gets into a state, calls Lua there, and gets out again. */
#pragma once

#include "binding/state/bridge.h"

typedef enum { CUMR_ENTERED, CUMR_CLOSING, CUMR_CLOSED, CUMR_WRONG_THREAD } cumr_admission;

/* entry.c */
cumr_admission cumr_bridge_enter(cumr_bridge *bridge);
cumr_admission cumr_bridge_enter_if_free(cumr_bridge *bridge); /* it waits for no other thread */
bool cumr_bridge_enter_if_idle(cumr_bridge *bridge); /* not while it has a callback under way */
void cumr_bridge_leave(cumr_bridge *bridge);

/* For an owned state. The first parks: it lets other threads in while function runs, and may raise.
 * The second has close_state called once no callback is running, and waits for that if it can. */
void cumr_bridge_run_unlocked(cumr_bridge *bridge, lua_State *L, void (*function)(void *),
                              void *argument);
void cumr_bridge_close_when_idle(cumr_bridge *bridge, void (*close_state)(void *), void *user);

/* call.c. Inside the state: calls function(argument) on the bridge's coroutine, protected. A raise
 * is a SCRIPT error, whose text begins with what. */
cumr_status cumr_bridge_call(cumr_bridge *bridge, const char *what, lua_CFunction function,
                             void *argument);

/* The same for a function and its arguments that a running Lua thread has on top of its stack.
 * The results are there if it has returned, which it may have done past its budget. */
cumr_status cumr_bridge_call_pushed(cumr_bridge *bridge, const char *what, lua_State *L,
                                    int argument_count, int result_count);

/* The same for a script's __gc and its object, from the collector. It reports a failure. */
void cumr_bridge_call_finalizer(cumr_bridge *bridge, lua_State *L);

/* Inside the state: reports the last error, which nobody is there to receive. */
void cumr_bridge_report(cumr_bridge *bridge, cumr_status status);

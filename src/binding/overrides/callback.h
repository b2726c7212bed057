/* One call of an override for C, which the core's hooks share. */
#pragma once

#include "binding/objects/resource.h"
#include "binding/objects/stream.h"
#include "binding/overrides/overrides.h"
#include "binding/state/entry.h"

typedef struct {
    cumr_lua_resource *resource;
    const cumr_order *order;
    size_t size;
    bool is_overridden;
    cumr_buffer *buffer; /* that it returned */
    cumr_stream *lent;   /* for a host's handle, which is good only while the callback lasts */
    cumr_loan loan;
} cumr_callback;

/* The stack of a callback's function, once it has pushed the method. */
enum { CUMR_CALLBACK = 1, CUMR_CALLBACK_WEAK, CUMR_CALLBACK_SELF };

/* callback.c. Inside the state: calls function(call), protected. With no function, it calls the
 * deallocate that is on top of L with its arguments. */
cumr_status cumr_callback_run(cumr_callback *call, const char *what, lua_CFunction function,
                              lua_State *L);

/* A Buffer that stays with the script may be released when the handle has lapsed. */
static inline void cumr_callback_end_loan(cumr_stream *lent, const cumr_loan *loan,
                                          bool has_buffers) {
    if (has_buffers) cumr_stream_cover(lent);
    cumr_loan_end(loan);
}

/* Pushes what the table at that index has under that name, out of its wrapper, and the table again
 * as its self. False, with some values left, if that is the base method or, with no base, nil. */
bool cumr_callback_push_override(const cumr_bridge *bridge, lua_State *L, int table, cumr_ref name,
                                 lua_CFunction base);

/* The same after pushing the resource's table. */
bool cumr_callback_push_method(cumr_callback *call, lua_State *L, cumr_ref name,
                               lua_CFunction base);

/* The first is for after cumr_callback_push_method, and the second for any stack. */
const cumr_stream *cumr_callback_push_stream(cumr_callback *call, lua_State *L);
const cumr_stream *cumr_callback_push_any_stream(cumr_callback *call, lua_State *L);

/* Enters the state for a callback without which a request fails. action completes "this resource".
 */
cumr_status cumr_callback_enter(cumr_bridge *bridge, const char *action);

/* allocate.c and release.c: hooks. The last queues the resource's task, with a block for it or
 * none, and returns false if the state is gone. */
cumr_status cumr_hook_allocate(cumr_hooks *hooks, cumr_request *request, cumr_buffer **buffer);
cumr_status cumr_hook_on_exhausted(cumr_hooks *hooks, const cumr_shortage *shortage,
                                   cumr_remedy *remedy);
cumr_status cumr_hook_deallocate_raw(cumr_hooks *hooks, struct cumr_raw_release *raw);
cumr_status cumr_hook_deallocate(cumr_hooks *hooks, cumr_block *block);
bool cumr_lua_queue_release(cumr_lua_resource *resource, cumr_block *block);

/* signals.c: a hook, and a method. */
bool cumr_hook_signal(cumr_hooks *hooks, const cumr_signal *signal);
int cumr_lua_set_timer(lua_State *L);

/* route.c and news.c: hooks. */
cumr_status cumr_hook_route(cumr_hooks *hooks, cumr_request *request, struct cumr_branch **branch);
cumr_notice cumr_hook_notify(cumr_hooks *hooks, unsigned how);

/* news.c. For a cumr_notifier: deliver calls the script with its news, and reports failures. */
void cumr_lua_listen(cumr_lua_resource *resource, void (*deliver)(cumr_lua_resource *resource));

/* Not as a Lua warning, which is off by default: nothing else would show that the method is broken.
 */
static inline void cumr_lua_report_news(cumr_status status) {
    if (status != CUMR_OK) cumr_report(status, "%s", cumr_last_error());
}

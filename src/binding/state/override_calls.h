/* Lua's own calls of overrides that are in progress.
 *
 * Each Lua thread has a chain of records, one for each depth, which its calls use again. A record
 * is a to-be-closed value: it falls idle when its call ends, however that ends, and counts for
 * nothing while its coroutine is suspended. */
#pragma once

#include "binding/state/bridge.h"

typedef struct cumr_override_call {
    struct cumr_override_call *inner; /* its user value */
    cumr_bridge *const *sentinel;
    lua_State *L;
    uint64_t thread;
    uint64_t number; /* later calls have higher ones; 0 while it is idle */
    size_t nesting;  /* a callback beneath it is no part of it */
    int index;       /* of the record, on the wrapper's stack */
    /* An allocation is for the stream in that slot, if the slot still has it. A caller that gave
     * none leaves the resource's table instead, and its device once that is known. */
    bool allocates;
    uint32_t stream_slot;
    uint64_t stream_id;
    const void *table;
    cumr_context *context;
} cumr_override_call;

/* Pushes an idle record of this Lua thread. It may raise. */
cumr_override_call *cumr_override_call_push(cumr_bridge *bridge, lua_State *L);

/* This Lua thread's innermost call, or else the latest of those that wait for it to return; or
 * NULL. Neither function allocates. */
cumr_override_call *cumr_override_call_current(const cumr_bridge *bridge, lua_State *L);
bool cumr_lua_is_in_override(const cumr_bridge *bridge, lua_State *L); /* for Lua or for C */

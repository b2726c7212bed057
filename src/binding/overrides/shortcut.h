/* Calling allocate or deallocate for a C caller's pointer, with the values of
 * binding/state/shortcuts.h. One such call is under way at a time; any other takes the long way. */
#pragma once

#include "binding/overrides/callback.h"

typedef struct cumr_shortcut_call {
    cumr_lua_resource *resource;
    const void *table;
    int base; /* the resource's places follow this one */
    cumr_lua_stream *object;
    cumr_stream *stream;
    int stream_place;
    bool is_lent;
    cumr_loan loan;
    size_t stream_uses, chances_to_capture; /* the bridge's, when it began */
} cumr_shortcut_call;

/* Looks up what the first has not found. It runs a script only to make the Stream. */
void cumr_shortcut_add(cumr_lua_resource *resource, const cumr_order *order, uint64_t stream_id);

static inline bool cumr_shortcut_find(cumr_shortcut_call *call, cumr_lua_resource *resource,
                                      unsigned method, const cumr_order *order, uint64_t id) {
    const cumr_shortcuts *all = &resource->bridge->shortcuts;
    const cumr_resource_shortcut *own = &all->resources[resource->shortcut];
    const cumr_stream_shortcut *stream = &all->streams[id % CUMR_SHORTCUT_STREAMS];
    if (own->resource != resource || !(own->methods & method) || stream->id != id ||
        stream->object->is_closed || (order->stream && order->stream != stream->stream))
        return false;
    call->resource = resource;
    call->table = own->table;
    call->base = (int)resource->shortcut * CUMR_SHORTCUT_DEALLOCATE;
    call->object = stream->object;
    call->stream = stream->stream;
    call->stream_place = CUMR_SHORTCUT_FIRST_STREAM + (int)(id % CUMR_SHORTCUT_STREAMS);
    return true;
}

/* 0 if the stream is capturing, or the driver will not say. */
static inline uint64_t cumr_shortcut_identify(const cumr_order *order) {
    unsigned long long id;
    if (order->stream) return order->stream->id;
    if (cumr_is_token(order->handle)) return cumr_token_id(order->context, order->handle);
    return cumr_order_is_plain(order) &&
                   cumr_driver.stream_get_id(order->handle, &id) == CUDA_SUCCESS
               ? id
               : 0;
}

/* Inside the state. Gives the coroutine with the method and the table pushed, or NULL if the call
 * has to take the long way. method is the bit of allocate or of deallocate. */
static inline lua_State *cumr_shortcut_begin(cumr_shortcut_call *call, cumr_lua_resource *resource,
                                             unsigned method, const cumr_order *order) {
    cumr_bridge *bridge = resource->bridge;
    if (bridge->shortcuts.is_busy || bridge->finalizing || !order->context ||
        resource->hooks.overrides & CUMR_OVERRIDES_UNTRACKED)
        return NULL;
    uint64_t id = cumr_shortcut_identify(order);
    if (!id) return NULL;
    if (CUMR_UNLIKELY(!cumr_shortcut_find(call, resource, method, order, id))) {
        cumr_shortcut_add(resource, order, id);
        if (bridge->shortcuts.is_busy || !cumr_shortcut_find(call, resource, method, order, id))
            return NULL;
    }
    bridge->shortcuts.is_busy = true;
    resource->callbacks++;
    bridge->stack.overrides_running++;
    call->object->uses++;
    call->stream_uses = bridge->stream_uses;
    call->chances_to_capture = bridge->chances_to_capture;
    call->is_lent = cumr_order_is_bare(order);
    if (call->is_lent) cumr_loan_begin(&call->loan, call->stream);
    lua_State *L = bridge->shortcuts.L;
    lua_pushvalue(L, call->base + (method == CUMR_OVERRIDES_ALLOCATE ? CUMR_SHORTCUT_ALLOCATE
                                                                     : CUMR_SHORTCUT_DEALLOCATE));
    lua_pushvalue(L, call->base + CUMR_SHORTCUT_TABLE);
    return L;
}

/* has_result says that one of the Buffers made meanwhile goes to the caller. */
static inline void cumr_shortcut_end(cumr_shortcut_call *call, bool has_result) {
    cumr_bridge *bridge = call->resource->bridge;
    CUMR_ASSERT(lua_gettop(bridge->shortcuts.L) == CUMR_SHORTCUT_PLACES);
    bridge->stack.overrides_running--;
    call->resource->callbacks--;
    if (call->is_lent)
        cumr_callback_end_loan(call->stream, &call->loan,
                               bridge->stream_uses - call->stream_uses > has_result);
    cumr_lua_end_stream_use(bridge, call->object);
    bridge->shortcuts.is_busy = false;
    if (CUMR_UNLIKELY(bridge->shortcuts.is_stale)) cumr_shortcuts_drop(&bridge->shortcuts);
}

/* For a base method, before it has looked at anything: whether its self and its stream are those of
 * the call. */
static inline bool cumr_shortcut_is_for(const cumr_shortcut_call *call, lua_State *L,
                                        int stream_index) {
    return lua_topointer(L, 1) == call->table && lua_touserdata(L, stream_index) == call->object &&
           !call->object->is_closed;
}

/* A host's stream was not capturing when the call began, or it would have had no id. */
static inline cumr_capture_state cumr_shortcut_capture(const cumr_shortcut_call *call) {
    return call->is_lent && call->chances_to_capture == call->resource->bridge->chances_to_capture
               ? CUMR_CAPTURE_NONE
               : CUMR_CAPTURE_UNKNOWN;
}

/* Whether an argument is that very integer, and not text that could be converted to it. */
static inline bool cumr_shortcut_has_integer(lua_State *L, int index, uint64_t value) {
    return lua_isinteger(L, index) && (uint64_t)lua_tointegerx(L, index, NULL) == value;
}

/* promise.c and release.c: the base methods, where the call lets them be quick. The first pushes
 * the results and gives their number, or else 0. */
int cumr_shortcut_allocate(cumr_bridge *bridge, lua_State *L);
bool cumr_shortcut_deallocate(cumr_bridge *bridge, lua_State *L);

/* Calling an override for C. What is looked through on the way stays on the stack, which is
 * quicker. */
#include "binding/overrides/callback.h"

cumr_status cumr_callback_run(cumr_callback *call, const char *what, lua_CFunction function,
                              lua_State *L) {
    cumr_lua_resource *resource = call->resource;
    cumr_bridge *bridge = resource->bridge;
    size_t stream_uses = bridge->stream_uses;
    resource->callbacks++;
    bridge->stack.overrides_running++;
    cumr_status status = function ? cumr_bridge_call(bridge, what, function, call)
                                  : cumr_bridge_call_pushed(bridge, what, L, 4, 0);
    CUMR_ASSERT(resource->callbacks > 0 && bridge->stack.overrides_running > 0);
    bridge->stack.overrides_running--;
    resource->callbacks--;
    if (call->lent) {
        cumr_callback_end_loan(call->lent, &call->loan,
                               bridge->stream_uses - stream_uses > (call->buffer != NULL));
        cumr_stream_release(call->lent);
    }
    return status;
}

bool cumr_callback_push_override(const cumr_bridge *bridge, lua_State *L, int table, cumr_ref name,
                                 lua_CFunction base) {
    cumr_bridge_push(bridge, L, name);
    bool is_nil = lua_gettable(L, table) == LUA_TNIL;
    lua_CFunction function = lua_tocfunction(L, -1);
    if (base ? function == base : is_nil) return false;
    if (function == cumr_lua_call_wrapped) lua_getupvalue(L, -1, CUMR_WRAPPED_OVERRIDE);
    lua_pushvalue(L, table);
    return true;
}

bool cumr_callback_push_method(cumr_callback *call, lua_State *L, cumr_ref name,
                               lua_CFunction base) {
    const cumr_bridge *bridge = call->resource->bridge;
    cumr_bridge_push(bridge, L, CUMR_REF_WEAK);
    if (CUMR_UNLIKELY(lua_rawgeti(L, -1, call->resource->number) != LUA_TTABLE)) {
        lua_pop(L, 1);
        if (!cumr_lua_push_table(call->resource, L)) return false;
    }
    CUMR_ASSERT(lua_gettop(L) == CUMR_CALLBACK_SELF);
    call->is_overridden = cumr_callback_push_override(bridge, L, CUMR_CALLBACK_SELF, name, base);
    return call->is_overridden;
}

const cumr_stream *cumr_callback_push_stream(cumr_callback *call, lua_State *L) {
    cumr_bridge *bridge = call->resource->bridge;
    cumr_stream *stream = call->order->stream;
    if (stream && cumr_lua_push_open_stream(bridge, L, CUMR_CALLBACK_WEAK, stream->id) == stream)
        return stream;
    if (stream) lua_pop(L, 1);
    return cumr_callback_push_any_stream(call, L);
}

const cumr_stream *cumr_callback_push_any_stream(cumr_callback *call, lua_State *L) {
    cumr_stream *stream = cumr_lua_push_order(call->resource->bridge, L, call->order);
    if (!cumr_order_is_bare(call->order)) return stream;
    call->lent = cumr_stream_retain(stream);
    cumr_loan_begin(&call->loan, stream);
    return stream;
}

cumr_status cumr_callback_enter(cumr_bridge *bridge, const char *action) {
    cumr_admission admission = cumr_bridge_enter(bridge);
    if (admission == CUMR_ENTERED) return CUMR_OK;
    if (admission != CUMR_WRONG_THREAD)
        return CUMR_FAIL(CUMR_ERROR_STATE_CLOSED,
                         "this resource %s through a Lua state that is closed", action);
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                     "this resource %s through a Lua state that belongs to another thread; give it "
                     "lock hooks with cumr_lua_set_hooks",
                     action);
}

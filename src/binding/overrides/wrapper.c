/* Lua calls an override as any other method, so a class stores each inside a wrapper. That records
 * the call and its stream, which are thus known whatever the script does with its parameters. */
#include "binding/objects/resource.h"
#include "binding/objects/stream.h"
#include "binding/overrides/overrides.h"
#include "core/allocation/handover.h"

/* A wrapper's last upvalue, and an allocate's arguments. */
enum { ALLOCATES = CUMR_WRAPPED_OVERRIDE + 1 };
enum { SELF = 1, STREAM = 3 };

static cumr_stream *stream_of(const cumr_bridge *bridge, const cumr_override_call *call) {
    const cumr_slot *slot = &bridge->slots[call->stream_slot];
    cumr_stream *stream = slot->type == CUMR_STREAM_TYPE ? slot->object : NULL;
    return stream && stream->id == call->stream_id ? stream : NULL;
}

void cumr_lua_inherit_stream(cumr_bridge *bridge, lua_State *L, cumr_buffer *buffer) {
    if (buffer->is_order_set) return;
    const cumr_override_call *call = cumr_override_call_current(bridge, L);
    cumr_order order = {0};
    if (call && call->nesting == bridge->stack.nesting) {
        cumr_stream *stream = stream_of(bridge, call);
        order = stream ? cumr_order_of_stream(stream) : cumr_order_default(call->context);
    } else if (bridge->stack.order && bridge->stack.order_nesting == bridge->stack.nesting) {
        order = *bridge->stack.order;
    }
    if (order.context) cumr_order_assign(&buffer->order, &order);
}

/* Whichever stream a script allocated on, the work of a caller that named one goes on that. */
static void deliver(cumr_bridge *bridge, cumr_buffer *buffer, cumr_stream *stream) {
    cumr_order order = stream ? cumr_order_of_stream(stream) : cumr_order_default(buffer->context);
    if (stream && !buffer->is_order_set &&
        (order.stream != buffer->order.stream || order.handle != buffer->order.handle)) {
        cumr_order_assign(&buffer->order, &order);
        bridge->stream_uses++;
    }
    cumr_buffer_note_served(buffer, &order);
}

/* A coroutine may have been resumed by another thread, or while its state is closing. */
static cumr_bridge *bridge_of(const cumr_override_call *call) {
    cumr_bridge *bridge = cumr_is_forked ? NULL : *call->sentinel;
    if (bridge) cumr_lua_note_thread(bridge);
    return bridge;
}

static int finish_call(lua_State *L, int status, lua_KContext record) {
    (void)status;
    const cumr_override_call *call = (const cumr_override_call *)record;
    if (!call) return lua_gettop(L);
    int results = lua_gettop(L) - call->index;
    CUMR_ASSERT(call->number && lua_touserdata(L, call->index) == call);
    cumr_bridge *bridge = call->allocates && results ? bridge_of(call) : NULL;
    cumr_buffer *buffer =
        bridge ? cumr_lua_test_object(bridge, L, -results, CUMR_BUFFER_TYPE) : NULL;
    if (buffer) deliver(bridge, buffer, stream_of(bridge, call));
    return results;
}

/* The record's __close. */
CUMR_WARM_PATH static int end_call(lua_State *L) {
    cumr_override_call *call = lua_touserdata(L, 1);
    cumr_bridge *bridge = bridge_of(call);
    CUMR_ASSERT(call->number && call->L == L);
    call->number = 0;
    if (!bridge) return 0;
    bridge->calls_ended++;
    CUMR_ASSERT(bridge->calls_ended <= bridge->calls_begun);
    cumr_lua_poll_if_needed(bridge, L);
    return 0;
}

static void note_stream(cumr_bridge *bridge, lua_State *L, cumr_override_call *call,
                        int arguments) {
    const cumr_lua_stream *stream =
        arguments >= STREAM ? cumr_lua_test(bridge, L, STREAM, CUMR_STREAM_TYPE) : NULL;
    if (stream) {
        call->stream_slot = stream->owner.slot;
        call->stream_id = stream->id;
    } else if (arguments < STREAM || lua_isnil(L, STREAM)) {
        const cumr_lua_resource *resource = cumr_lua_find_resource(bridge, L, SELF);
        call->context = resource ? resource->mr->context : NULL;
        call->table = lua_topointer(L, SELF);
    }
}

/* The override gets copies of the arguments, so that the Stream outlasts the call. */
CUMR_WARM_PATH int cumr_lua_call_wrapped(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    int arguments = lua_gettop(L);
    if (CUMR_UNLIKELY(!bridge)) {
        lua_pushvalue(L, lua_upvalueindex(CUMR_WRAPPED_OVERRIDE));
        lua_insert(L, 1);
        lua_callk(L, arguments, LUA_MULTRET, 0, finish_call);
        return lua_gettop(L);
    }
    if (CUMR_UNLIKELY(arguments > LUA_MINSTACK / 2))
        luaL_checkstack(L, arguments + LUA_MINSTACK, NULL);
    cumr_override_call *call = cumr_override_call_push(bridge, L);
    *call = (cumr_override_call){.inner = call->inner,
                                 .sentinel = call->sentinel,
                                 .L = L,
                                 .thread = cumr_thread_state.serial,
                                 .number = ++bridge->calls_begun,
                                 .nesting = bridge->stack.nesting,
                                 .index = lua_gettop(L),
                                 .allocates =
                                     arguments && lua_toboolean(L, lua_upvalueindex(ALLOCATES))};
    if (call->allocates) note_stream(bridge, L, call, arguments);
    lua_toclose(L, call->index);
    lua_pushvalue(L, lua_upvalueindex(CUMR_WRAPPED_OVERRIDE));
    for (int argument = 1; argument <= arguments; argument++) lua_pushvalue(L, argument);
    lua_callk(L, arguments, LUA_MULTRET, (lua_KContext)call, finish_call);
    return finish_call(L, LUA_OK, (lua_KContext)call);
}

/* (override, allocates) */
int cumr_lua_wrap(lua_State *L) {
    lua_settop(L, 2);
    if (lua_tocfunction(L, 1) == cumr_lua_call_wrapped ||
        (lua_iscfunction(L, 1) && !lua_toboolean(L, 2))) {
        lua_settop(L, 1);
        return 1;
    }
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    lua_pushcclosure(L, cumr_lua_call_wrapped, ALLOCATES);
    return 1;
}

static const luaL_Reg metamethods[] = {{"__close", end_call}, {NULL, NULL}};

const cumr_lua_type cumr_lua_call_type = {
    .name = "override call", .ref = CUMR_CALL_TYPE, .metamethods = metamethods};

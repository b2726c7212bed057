/* Lua's own calls of overrides that are in progress, and the streams that they were made for.
 *
 * Lua calls an override as any other method, so a class stores each inside a wrapper, which records
 * the call. The record is a to-be-closed value: it ends with the call, however that ends, and
 * counts for nothing while its coroutine is suspended. */
#include "binding/binding.h"

typedef struct {
    cumr_lua_type_mark tag;
    lua_State *L;
    uint64_t thread, number;
    size_t nesting; /* a callback beneath it is no part of it */
    bool allocates, has_stream;
} request;

/* A request's user values. The first is its stream or, for the default one, its resource. The
 * second is the request before it on its Lua thread. */
enum { SUBJECT = 1, OUTER };

/* A wrapper's upvalues, after the sentinel. */
enum { OVERRIDE = 2, ALLOCATES };

/* An allocate's arguments. */
enum { SELF_ARGUMENT = 1, STREAM_ARGUMENT = 3 };

/* A wrapper's stack, after the call. */
enum { RECORD = 1, FIRST_RESULT };

enum { STACK_FOR_SEARCH = 6 };

/* Pops a request or nil, which becomes the innermost of this Lua thread. */
static void set_innermost(const cumr_bridge *bridge, lua_State *L) {
    cumr_bridge_push(bridge, L, CUMR_REF_REQUESTS);
    lua_pushthread(L);
    lua_rotate(L, -3, -1);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

static const request *push_innermost(const cumr_bridge *bridge, lua_State *L) {
    cumr_bridge_push(bridge, L, CUMR_REF_REQUESTS);
    lua_pushthread(L);
    lua_rawget(L, -2);
    lua_replace(L, -2);
    return lua_touserdata(L, -1);
}

/* The last one that ended serves again. */
static request *push_unused(const cumr_bridge *bridge, lua_State *L) {
    cumr_bridge_push(bridge, L, CUMR_REF_SPARE_REQUEST);
    request *self = lua_touserdata(L, -1);
    if (self) {
        lua_pushboolean(L, false);
        cumr_bridge_store(bridge, L, CUMR_REF_SPARE_REQUEST);
        return self;
    }
    lua_pop(L, 1);
    return cumr_lua_new_object(bridge, L, CUMR_REF_REQUEST_TYPE, sizeof *self, OUTER);
}

/* Inserts the record beneath the arguments. */
static void begin_request(cumr_bridge *bridge, lua_State *L, int arguments, bool allocates) {
    request *self = push_unused(bridge, L);
    self->L = L;
    self->thread = cumr_this_thread()->serial;
    self->number = ++bridge->requests_made;
    self->nesting = bridge->nesting;
    self->allocates = allocates;
    if (allocates && arguments >= STREAM_ARGUMENT && !lua_isnil(L, STREAM_ARGUMENT)) {
        self->has_stream = true;
        lua_pushvalue(L, STREAM_ARGUMENT);
    } else {
        self->has_stream = false;
        lua_pushvalue(L, allocates ? SELF_ARGUMENT : -1);
    }
    lua_setiuservalue(L, -2, SUBJECT);
    push_innermost(bridge, L);
    lua_setiuservalue(L, -2, OUTER);
    lua_pushvalue(L, -1);
    set_innermost(bridge, L);
    lua_insert(L, RECORD);
    lua_toclose(L, RECORD);
}

static int end_request(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (!bridge) return 0;
    lua_getiuservalue(L, 1, OUTER);
    set_innermost(bridge, L);
    for (int value = SUBJECT; value <= OUTER; value++) {
        lua_pushnil(L);
        lua_setiuservalue(L, 1, value);
    }
    lua_pushvalue(L, 1);
    cumr_bridge_store(bridge, L, CUMR_REF_SPARE_REQUEST);
    cumr_lua_poll_if_needed(bridge, L);
    return 0;
}

/* This Lua thread's, or else the latest of those that are waiting for it to return. Pushes nil if
 * there is none. */
static const request *push_current(const cumr_bridge *bridge, lua_State *L) {
    const request *found = push_innermost(bridge, L);
    if (found && found->nesting == bridge->nesting) return found;
    cumr_bridge_push(bridge, L, CUMR_REF_REQUESTS);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        const request *other = lua_touserdata(L, -1);
        if (lua_status(other->L) != LUA_OK || other->thread != cumr_this_thread()->serial ||
            (found && found->number > other->number))
            continue;
        found = other;
        lua_copy(L, -1, -4);
    }
    lua_pop(L, 1);
    return found;
}

bool cumr_lua_is_in_override(const cumr_bridge *bridge, lua_State *L) {
    if (bridge->overrides_running) return true;
    if (!bridge->requests_made) return false;
    if (!lua_checkstack(L, STACK_FOR_SEARCH)) return true;
    bool is_inside = push_current(bridge, L) != NULL;
    lua_pop(L, 1);
    return is_inside;
}

/* For the request on top. False if it has no stream to give. */
static bool read_order(cumr_bridge *bridge, lua_State *L, const request *self, cumr_order *order) {
    lua_getiuservalue(L, -1, SUBJECT);
    if (self->has_stream) {
        cumr_stream *stream = cumr_lua_test_stream(bridge, L, -1);
        if (stream) *order = cumr_order_of_stream(stream);
        return stream != NULL;
    }
    const cumr_binding *binding = cumr_lua_find_binding(bridge, L, lua_gettop(L));
    *order = cumr_order_default(binding ? binding->mr->context : NULL);
    return order->context != NULL;
}

void cumr_lua_follow_request(cumr_bridge *bridge, lua_State *L, cumr_buffer *buffer) {
    if (buffer->is_order_set) return;
    cumr_order order;
    int top = lua_gettop(L);
    const request *own = bridge->requests_made ? push_current(bridge, L) : NULL;
    const cumr_request *from_c = bridge->request;
    if (own && own->nesting == bridge->nesting) {
        if (own->allocates && read_order(bridge, L, own, &order))
            cumr_order_assign(&buffer->order, &order);
    } else if (from_c && from_c->nesting == bridge->nesting && from_c->order.context) {
        cumr_order_assign(&buffer->order, &from_c->order);
    }
    lua_settop(L, top);
}

/* Whichever stream a script allocated on, the work of a caller that named one goes on that. */
static void deliver(cumr_bridge *bridge, lua_State *L) {
    const cumr_lua_buffer *given = cumr_lua_test(bridge, L, FIRST_RESULT, CUMR_REF_BUFFER_TYPE);
    cumr_buffer *buffer = given ? cumr_held_object(bridge, given->slot) : NULL;
    if (!buffer) return;
    lua_getiuservalue(L, RECORD, SUBJECT);
    cumr_stream *stream = cumr_lua_test_stream(bridge, L, -1);
    lua_pop(L, 1);
    cumr_order order = stream ? cumr_order_of_stream(stream) : cumr_order_default(buffer->context);
    if (stream && !buffer->is_order_set &&
        (order.stream != buffer->order.stream || order.handle != buffer->order.handle)) {
        cumr_order_assign(&buffer->order, &order);
        bridge->stream_uses++;
    }
    cumr_buffer_note_served(buffer, &order);
}

/* records is how many values lie beneath the results. */
static int finish_call(lua_State *L, int status, lua_KContext records) {
    (void)status;
    int results = lua_gettop(L) - (int)records;
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (bridge && records && results && lua_toboolean(L, lua_upvalueindex(ALLOCATES)) &&
        lua_checkstack(L, 1))
        deliver(bridge, L);
    return results;
}

int cumr_lua_call_wrapped(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    int arguments = lua_gettop(L), records = bridge != NULL;
    bool allocates = arguments && lua_toboolean(L, lua_upvalueindex(ALLOCATES));
    if (bridge) begin_request(bridge, L, arguments, allocates);
    lua_pushvalue(L, lua_upvalueindex(OVERRIDE));
    lua_insert(L, records + 1);
    lua_callk(L, arguments, LUA_MULTRET, records, finish_call);
    return finish_call(L, LUA_OK, records);
}

void cumr_lua_unwrap(lua_State *L) {
    lua_getupvalue(L, -1, OVERRIDE);
    lua_replace(L, -2);
}

/* (override, allocates) */
static int native_wrap(lua_State *L) {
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

const luaL_Reg cumr_lua_request_functions[] = {{"wrap", native_wrap}, {NULL, NULL}};

void cumr_lua_open_requests(cumr_bridge *bridge, lua_State *L, int sentinel) {
    static const luaL_Reg metamethods[] = {{"__close", end_request}, {NULL, NULL}};
    static const cumr_lua_type type = {"override call", CUMR_REF_REQUEST_TYPE, metamethods, NULL,
                                       NULL};
    cumr_lua_define_type(bridge, L, sentinel, &type);
    lua_pop(L, 1);
}

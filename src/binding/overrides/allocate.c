/* The hooks that run a script's allocate and on_exhausted. */
#include "binding/objects/buffer.h"
#include "binding/overrides/promise.h"
#include "binding/values/arguments.h"
#include "binding/values/tables.h"
#include "core/allocation/handover.h"
#include "core/base/tag.h"

typedef struct {
    cumr_callback call;
    cumr_order order; /* the caller's, with the object for a host's handle once there is one */
    const cumr_shortage *shortage;
    cumr_remedy *remedy;
    cumr_status refusal;
} allocation;

/* Buffers that the script makes meanwhile get the caller's stream. It leaves the state. */
CUMR_NOT_INLINE static cumr_status run(allocation *self, const char *what, lua_CFunction function,
                                       cumr_buffer **buffer) {
    cumr_bridge *bridge = self->call.resource->bridge;
    cumr_call_stack outer = bridge->stack;
    bridge->stack.order = &self->order;
    bridge->stack.order_nesting = outer.nesting + 1;
    cumr_status status = cumr_callback_run(&self->call, what, function, NULL);
    if (CUMR_UNLIKELY(status != CUMR_OK) && self->call.buffer)
        cumr_buffer_drop_after(self->call.buffer, status);
    CUMR_ASSERT(bridge->stack.order == &self->order &&
                bridge->stack.lock_depth == outer.lock_depth);
    bridge->stack = outer;
    cumr_bridge_leave(bridge);
    *buffer = status == CUMR_OK ? self->call.buffer : NULL;
    return status != CUMR_OK ? status : self->refusal;
}

static void push_size_and_stream(allocation *self, lua_State *L) {
    lua_pushinteger(L, (lua_Integer)self->call.size);
    cumr_callback_push_stream(&self->call, L);
    if (self->call.lent) self->order = cumr_order_of_stream(self->call.lent);
}

static int take_result(allocation *self, lua_State *L, int index, const char *name) {
    cumr_bridge *bridge = self->call.resource->bridge;
    cumr_lua_keep_alive(bridge, L, index, CUMR_CALLBACK_SELF, NULL);
    cumr_lua_buffer_at(bridge, L, index, name);
    self->call.buffer = cumr_lua_take_buffer(bridge, L, index);
    cumr_buffer_note_served(self->call.buffer, self->call.order);
    return 0;
}

/* The three results of allocate are on top. */
static int read_results(lua_State *L) {
    allocation *self = lua_touserdata(L, CUMR_CALLBACK);
    cumr_bridge *bridge = self->call.resource->bridge;
    int result = lua_gettop(L) - 2, message = result + 1;
    if (cumr_lua_test(bridge, L, result, CUMR_BUFFER_TYPE))
        return take_result(self, L, result, "the Buffer that allocate returned");
    if (lua_isnil(L, result) && lua_isnil(L, message))
        self->refusal = cumr_error_restore(&bridge->last_allocation);
    if (self->refusal != CUMR_OK) return 0;
    if (lua_toboolean(L, result) || lua_isnil(L, message))
        cumr_lua_type_error(L, result, "what allocate returns",
                            "a cumr.Buffer, or nil and a message");
    const char *code = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "";
    cumr_status status =
        strcmp(code, "out_of_memory") == 0 ? CUMR_ERROR_OUT_OF_MEMORY : CUMR_ERROR_REFUSED;
    self->refusal = cumr_set_error(status, "%s", luaL_tolstring(L, message, NULL));
    return 0;
}

static int call_allocate(lua_State *L) {
    allocation *self = lua_touserdata(L, CUMR_CALLBACK);
    if (!cumr_callback_push_method(&self->call, L, CUMR_REF_ALLOCATE, cumr_lua_base_allocate))
        return 0;
    push_size_and_stream(self, L);
    self->call.resource->bridge->last_allocation.status = CUMR_OK;
    lua_call(L, 3, 3);
    return read_results(L);
}

/* For a shortcut's call that has not returned its promise. Its results, if any, are on top.
 */
CUMR_NOT_INLINE static cumr_status finish_otherwise(cumr_promise *promise, lua_State *L,
                                                    cumr_status status, cumr_buffer **buffer) {
    const cumr_request *asked = promise->asked;
    allocation self = {{promise->call.resource, asked->order, .size = asked->size},
                       .order = *promise->order};
    cumr_saved_error error;
    cumr_error_save(&error, status);
    CUMR_TRY(cumr_promise_end(promise));
    if (lua_gettop(L) == CUMR_SHORTCUT_PLACES) return cumr_error_restore(&error);
    lua_pushcfunction(L, read_results);
    lua_pushlightuserdata(L, &self);
    lua_pushnil(L);
    lua_pushvalue(L, promise->call.base + CUMR_SHORTCUT_TABLE);
    lua_rotate(L, -7, 4);
    status = cumr_bridge_call_pushed(self.call.resource->bridge, "allocate", L, 6, 0);
    if (error.status != CUMR_OK) status = cumr_error_restore(&error);
    if (status == CUMR_OK) *buffer = self.call.buffer;
    else if (self.call.buffer) cumr_buffer_drop_after(self.call.buffer, status);
    return status != CUMR_OK ? status : self.refusal;
}

/* As run, for a pointer whose shortcut has begun. */
static cumr_status run_shortcut(cumr_promise *promise, lua_State *L, cumr_request *request,
                                cumr_buffer **buffer) {
    cumr_bridge *bridge = promise->call.resource->bridge;
    cumr_order order =
        promise->call.is_lent ? cumr_order_of_stream(promise->call.stream) : *request->order;
    const cumr_order *outer_order = bridge->stack.order;
    size_t outer_nesting = bridge->stack.order_nesting;
    promise->asked = request;
    promise->buffer = NULL;
    promise->served.ptr = 0;
    bridge->stack.order = promise->order = &order;
    bridge->stack.order_nesting = promise->nesting = bridge->stack.nesting + 1;
    bridge->stack.promise = promise;
    bridge->last_allocation.status = CUMR_OK;
    lua_pushinteger(L, (lua_Integer)request->size);
    lua_pushvalue(L, promise->call.stream_place);
    cumr_status status = cumr_bridge_call_pushed(bridge, "allocate", L, 3, 3);
    if (status == CUMR_OK && cumr_promise_hand_over(promise, L, -3)) {
        request->ptr = promise->served.ptr;
        request->page_bytes = promise->served.page_bytes;
    } else {
        status = finish_otherwise(promise, L, status, buffer);
    }
    lua_settop(L, CUMR_SHORTCUT_PLACES);
    bridge->stack.promise = NULL;
    bridge->stack.order = outer_order;
    bridge->stack.order_nesting = outer_nesting;
    cumr_shortcut_end(&promise->call, *buffer != NULL);
    cumr_bridge_leave(bridge);
    return status;
}

CUMR_WARM_PATH cumr_status cumr_hook_allocate(cumr_hooks *hooks, cumr_request *request,
                                              cumr_buffer **buffer) {
    cumr_lua_resource *resource = (cumr_lua_resource *)hooks;
    const cumr_order *order = request->order;
    cumr_promise promise;
    CUMR_TRY(cumr_callback_enter(resource->bridge, "allocates"));
    lua_State *L =
        request->held ? cumr_shortcut_begin(&promise.call, resource, CUMR_OVERRIDES_ALLOCATE, order)
                      : NULL;
    if (L) return run_shortcut(&promise, L, request, buffer);
    allocation self = {{resource, order, .size = request->size}, .order = *order};
    return run(&self, "allocate", call_allocate, buffer);
}

static void push_shortage(lua_State *L, const cumr_shortage *shortage) {
    lua_createtable(L, 0, 5);
    cumr_lua_set_text(L, "limit", cumr_limit_name(shortage->limit));
    cumr_lua_set_text(L, "limit_tag", cumr_tag_name(shortage->limit_tag));
    cumr_lua_set_integer(L, "missing", shortage->missing);
    cumr_lua_set_text(L, "tag", cumr_tag_name(shortage->tag));
    cumr_lua_set_raw_flag(L, lua_gettop(L), "is_wake", shortage->is_wake);
}

/* A wake cannot use a Buffer from elsewhere, so that counts as no answer. */
static int call_on_exhausted(lua_State *L) {
    allocation *self = lua_touserdata(L, CUMR_CALLBACK);
    cumr_bridge *bridge = self->call.resource->bridge;
    if (!cumr_callback_push_method(&self->call, L, CUMR_REF_ON_EXHAUSTED, NULL)) return 0;
    push_size_and_stream(self, L);
    lua_pushinteger(L, self->shortage->attempt);
    push_shortage(L, self->shortage);
    lua_call(L, 5, 1);
    int answer = lua_gettop(L);
    if (cumr_lua_test(bridge, L, answer, CUMR_BUFFER_TYPE)) {
        if (self->shortage->is_wake) return 0;
        cumr_lua_adopt(bridge, L, CUMR_CALLBACK_SELF, answer);
        return take_result(self, L, lua_gettop(L), "the Buffer that on_exhausted returned");
    }
    if (lua_type(L, answer) == LUA_TSTRING)
        cumr_lua_check(
            bridge, L,
            cumr_tag_intern(cumr_lua_check_text(L, answer, "the tag that on_exhausted returned"),
                            &self->remedy->victim));
    else if (!lua_isnil(L, answer) && !lua_isboolean(L, answer))
        cumr_lua_type_error(L, answer, "what on_exhausted returns",
                            "true, a tag, a cumr.Buffer or nothing");
    self->remedy->retries = lua_toboolean(L, answer);
    return 0;
}

cumr_status cumr_hook_on_exhausted(cumr_hooks *hooks, const cumr_shortage *shortage,
                                   cumr_remedy *remedy) {
    cumr_lua_resource *resource = (cumr_lua_resource *)hooks;
    if (cumr_bridge_enter(resource->bridge) != CUMR_ENTERED) return CUMR_OK;
    cumr_bridge_deliver_news(resource->bridge); /* so that it decides on all that has happened */
    allocation self = {{resource, shortage->order, .size = shortage->size},
                       *shortage->order,
                       .shortage = shortage,
                       .remedy = remedy};
    return run(&self, "on_exhausted", call_on_exhausted, &remedy->buffer);
}

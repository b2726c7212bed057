/* cumr.Buffer: its properties, and the methods that make one or change who owns it. */
#include "binding/objects/resource.h"
#include "binding/overrides/overrides.h"
#include "binding/overrides/promise.h"
#include "binding/types/types.h"
#include "core/allocation/handover.h"

static int buffer_gc(lua_State *L) {
    cumr_lua_buffer *self = lua_touserdata(L, 1);
    cumr_bridge *bridge = self->owner.slot ? cumr_lua_bridge_if_open(L) : NULL;
    if (!bridge) return 0;
    cumr_lua_finalize_buffer(bridge, L, self->owner.slot);
    cumr_lua_take_buffer(bridge, L, 1);
    return 0;
}

static int buffer_set_deallocation_stream(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_buffer *buffer = cumr_lua_self_buffer(bridge, L);
    cumr_order order = cumr_order_of_stream(cumr_lua_stream_at(bridge, L, 2, "stream"));
    cumr_buffer_set_order(buffer, &order);
    bridge->stream_uses++;
    return 0;
}

static int buffer_record_stream(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_buffer *buffer = cumr_lua_self_buffer(bridge, L);
    cumr_order order = cumr_order_of_stream(cumr_lua_stream_at(bridge, L, 2, "stream"));
    cumr_lua_check(bridge, L, cumr_buffer_record(buffer, &order));
    return 0;
}

static int buffer_slice(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_self_buffer(bridge, L);
    size_t offset = cumr_lua_check_count(L, 2, "offset");
    size_t size = cumr_lua_check_count(L, 3, "size");
    cumr_lua_buffer *result = cumr_lua_new_buffer(bridge, L);
    cumr_buffer *slice;
    cumr_lua_check(bridge, L,
                   cumr_buffer_slice(cumr_lua_self_buffer(bridge, L), offset, size, &slice));
    cumr_lua_inherit_stream(bridge, L, slice);
    cumr_lua_fill_buffer(bridge, result, slice);
    result->has_owner = ((cumr_lua_buffer *)lua_touserdata(L, 1))->has_owner;
    for (int value = CUMR_BUFFER_RESOURCE; value <= CUMR_BUFFER_OWNER; value++) {
        lua_getiuservalue(L, 1, value);
        lua_setiuservalue(L, -2, value);
    }
    return 1;
}

static int buffer_detach(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    lua_settop(L, 1);
    bool has_block = cumr_lua_self_buffer(bridge, L)->block != NULL;
    lua_getiuservalue(L, 1, CUMR_BUFFER_RESOURCE);
    if (lua_getiuservalue(L, 1, CUMR_BUFFER_OWNER) != LUA_TNIL && has_block)
        cumr_lua_keep_alive(bridge, L, 1, 2, NULL);
    cumr_buffer *buffer = cumr_lua_self_buffer(bridge, L);
    cumr_lua_check(bridge, L, cumr_buffer_check_detach(buffer));
    lua_pushinteger(L, (lua_Integer)buffer->ptr);
    lua_pushinteger(L, (lua_Integer)buffer->size);
    CUMR_LUA_CALL_CORE(bridge, NULL, cumr_buffer_detach(cumr_lua_take_buffer(bridge, L, 1)));
    return 2;
}

enum { PTR = 1, SIZE, OPTIONS, MR, OWNER, STREAM, DEPENDENCIES, RESULT };

static int buffer_from_handle(lua_State *L) {
    static const char *const known[] = {"mr", "owner", "stream", NULL};
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (lua_istable(L, PTR))
        cumr_lua_error(L, "ptr must be a number, got table; call from_handle with '.', not ':'");
    uintptr_t ptr = cumr_lua_check_count(L, PTR, "ptr");
    size_t size = cumr_lua_check_count(L, SIZE, "size");
    cumr_lua_push_options(L, OPTIONS, known);
    bool has_mr = !lua_isnil(L, MR), has_owner = !lua_isnil(L, OWNER);
    bool is_owner_buffer = cumr_lua_test(bridge, L, OWNER, CUMR_BUFFER_TYPE) != NULL;
    if (is_owner_buffer) {
        cumr_lua_expose_to_c(bridge, L, OWNER);
        cumr_lua_push_dependencies(L, OWNER);
    } else {
        lua_pushvalue(L, OWNER);
    }
    cumr_lua_buffer *result = cumr_lua_new_buffer(bridge, L);

    cumr_resource *mr = has_mr ? cumr_lua_resource_at(bridge, L, MR, "mr")->mr : NULL;
    cumr_buffer *owner = is_owner_buffer ? cumr_lua_buffer_at(bridge, L, OWNER, "owner") : NULL;
    cumr_order order;
    bool has_order = cumr_lua_optional_order(bridge, L, STREAM, &order);
    /* The ledger knows an owner as a buffer, so an empty one stands for any other object. */
    cumr_buffer *token = NULL, *buffer;
    if (has_mr && has_owner && !owner) {
        owner = token = cumr_buffer_new();
        if (!token) cumr_lua_raise(bridge, L, CUMR_ERROR_OUT_OF_MEMORY);
    }
    cumr_status status = cumr_buffer_wrap(ptr, size, mr, owner, has_order ? &order : NULL, &buffer);
    cumr_buffer_release(token);
    cumr_lua_check(bridge, L, status);
    if (!has_order) cumr_lua_inherit_stream(bridge, L, buffer);
    cumr_lua_fill_buffer(bridge, result, buffer);
    lua_pushvalue(L, MR);
    lua_setiuservalue(L, RESULT, CUMR_BUFFER_RESOURCE);
    result->has_owner = has_owner;
    lua_pushvalue(L, DEPENDENCIES);
    lua_setiuservalue(L, RESULT, CUMR_BUFFER_OWNER);
    return 1;
}

static int buffer_tostring(lua_State *L) {
    const cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    const cumr_lua_buffer *self = lua_touserdata(L, 1);
    const cumr_buffer *buffer = bridge ? cumr_slot_object(bridge, self->owner.slot) : NULL;
    lua_Integer size = (lua_Integer)self->size;
    if (buffer) lua_pushfstring(L, "cumr.Buffer (%I bytes at %p)", size, (void *)buffer->ptr);
    else lua_pushfstring(L, "cumr.Buffer (%I bytes, closed)", size);
    return 1;
}

static void push_ptr(cumr_bridge *bridge, lua_State *L) {
    const cumr_promise *promise = bridge->stack.promise;
    bool is_promised = promise && promise->buffer == lua_touserdata(L, 1);
    lua_pushinteger(
        L, (lua_Integer)(is_promised ? promise->served.ptr : cumr_lua_self_buffer(bridge, L)->ptr));
}

static void push_size(cumr_bridge *bridge, lua_State *L) {
    (void)bridge;
    lua_pushinteger(L, (lua_Integer)((cumr_lua_buffer *)lua_touserdata(L, 1))->size);
}

static void push_memory_resource(cumr_bridge *bridge, lua_State *L) {
    (void)bridge;
    lua_getiuservalue(L, 1, CUMR_BUFFER_RESOURCE);
}

static void push_device(cumr_bridge *bridge, lua_State *L) {
    cumr_lua_push_device(bridge, L, cumr_lua_self_buffer(bridge, L)->context);
}

static void push_is_device_accessible(cumr_bridge *bridge, lua_State *L) {
    lua_pushboolean(L, cumr_lua_self_buffer(bridge, L)->access & CUMR_DEVICE_ACCESSIBLE);
}

static void push_is_host_accessible(cumr_bridge *bridge, lua_State *L) {
    lua_pushboolean(L, cumr_lua_self_buffer(bridge, L)->access & CUMR_HOST_ACCESSIBLE);
}

static void push_is_managed(cumr_bridge *bridge, lua_State *L) {
    lua_pushboolean(L, cumr_lua_self_buffer(bridge, L)->access & CUMR_MANAGED);
}

static void push_tag(cumr_bridge *bridge, lua_State *L) {
    lua_pushstring(L, cumr_buffer_tag(cumr_lua_self_buffer(bridge, L)));
}

static void push_is_asleep(cumr_bridge *bridge, lua_State *L) {
    lua_pushboolean(L, cumr_buffer_is_asleep(cumr_lua_self_buffer(bridge, L)));
}

static const luaL_Reg metamethods[] = {{"__gc", buffer_gc},
                                       {"__close", cumr_lua_leave_buffer_scope},
                                       {"__tostring", buffer_tostring},
                                       {NULL, NULL}};
static const luaL_Reg methods[] = {{"close", cumr_lua_close_buffer},
                                   {"set_deallocation_stream", buffer_set_deallocation_stream},
                                   {"record_stream", buffer_record_stream},
                                   {"slice", buffer_slice},
                                   {"detach", buffer_detach},
                                   {"from_handle", buffer_from_handle},
                                   {"ipc_descriptor", cumr_lua_ipc_descriptor},
                                   {"from_ipc_descriptor", cumr_lua_from_ipc_descriptor},
                                   {"to_dlpack", cumr_lua_to_dlpack},
                                   {NULL, NULL}};
static const cumr_property properties[] = {{"ptr", push_ptr},
                                           {"size", push_size},
                                           {"memory_resource", push_memory_resource},
                                           {"is_closed", cumr_lua_push_is_closed},
                                           {"device", push_device},
                                           {"is_device_accessible", push_is_device_accessible},
                                           {"is_host_accessible", push_is_host_accessible},
                                           {"is_managed", push_is_managed},
                                           {"tag", push_tag},
                                           {"is_asleep", push_is_asleep},
                                           {NULL, NULL}};

const cumr_lua_type cumr_lua_buffer_type = {
    "cumr.Buffer", "the buffer", CUMR_BUFFER_TYPE, metamethods, methods, properties, NULL};

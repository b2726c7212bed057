/* cumr.Buffer: who owns it, and how it ends. */
#include "binding/owned.h"

static void count_open(cumr_bridge *bridge, const cumr_buffer *buffer, size_t sign) {
    size_t open = atomic_load_explicit(&bridge->open_buffers, memory_order_relaxed);
    atomic_store_explicit(&bridge->open_buffers, open + sign, memory_order_relaxed);
    if (buffer->block) bridge->open_bytes += sign * buffer->size;
}

cumr_lua_buffer *cumr_lua_new_buffer(cumr_bridge *bridge, lua_State *L) {
    cumr_collector_pace(bridge, L);
    cumr_lua_buffer *self = cumr_lua_new_object(bridge, L, CUMR_REF_BUFFER_TYPE, sizeof *self, 2);
    self->slot = cumr_held_take_slot(bridge, L, CUMR_HELD_BUFFER);
    return self;
}

void cumr_lua_fill_buffer(cumr_bridge *bridge, cumr_lua_buffer *self, cumr_buffer *buffer) {
    bridge->held[self->slot].object = buffer;
    self->size = buffer->size;
    if (CUMR_UNLIKELY(bridge->origins)) cumr_origin_mark(buffer, bridge->held[self->slot].origin);
    bridge->stream_uses++;
    count_open(bridge, buffer, 1);
}

static cumr_buffer *empty_slot(cumr_bridge *bridge, uint32_t slot) {
    cumr_buffer *buffer = cumr_held_object(bridge, slot);
    if (!buffer) return NULL;
    bridge->held[slot].object = NULL;
    count_open(bridge, buffer, (size_t)-1);
    return buffer;
}

static cumr_buffer *take(cumr_bridge *bridge, lua_State *L, int index, cumr_lua_buffer *self) {
    cumr_buffer *buffer = empty_slot(bridge, self->slot);
    cumr_held_free_slot(bridge, &self->slot);
    for (int value = CUMR_BUFFER_RESOURCE; value <= CUMR_BUFFER_RESOURCE + self->has_owner;
         value++) {
        lua_pushnil(L);
        lua_setiuservalue(L, index, value);
    }
    return buffer;
}

cumr_buffer *cumr_lua_take_buffer(cumr_bridge *bridge, lua_State *L, int index) {
    return take(bridge, L, index, lua_touserdata(L, index));
}

static cumr_lua_buffer *check_self(const cumr_bridge *bridge, lua_State *L) {
    cumr_lua_buffer *self = cumr_lua_test(bridge, L, 1, CUMR_REF_BUFFER_TYPE);
    if (!self) cumr_lua_self_error(L, "a cumr.Buffer");
    return self;
}

cumr_buffer *cumr_lua_self_buffer(cumr_bridge *bridge, lua_State *L) {
    cumr_buffer *buffer = cumr_held_object(bridge, check_self(bridge, L)->slot);
    if (!buffer) cumr_lua_error(L, "the buffer is closed");
    return buffer;
}

cumr_buffer *cumr_lua_buffer_at(cumr_bridge *bridge, lua_State *L, int index, const char *name) {
    const cumr_lua_buffer *self = cumr_lua_test(bridge, L, index, CUMR_REF_BUFFER_TYPE);
    if (!self) cumr_lua_type_error(L, index, name, "a cumr.Buffer");
    cumr_buffer *buffer = cumr_held_object(bridge, self->slot);
    if (!buffer) cumr_lua_error(L, "%s is closed", name);
    return buffer;
}

void cumr_lua_push_dependencies(lua_State *L, int index) {
    lua_getiuservalue(L, index, CUMR_BUFFER_RESOURCE);
    if (lua_getiuservalue(L, index, CUMR_BUFFER_OWNER) == LUA_TNIL) {
        lua_pop(L, 1);
        return;
    }
    lua_createtable(L, 2, 0);
    lua_insert(L, -3);
    lua_rawseti(L, -3, 2);
    lua_rawseti(L, -2, 1);
}

static int close_on(lua_State *L, bool takes_stream) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (!bridge) return 0;
    cumr_lua_poll_if_needed(bridge, L);
    cumr_lua_buffer *self = check_self(bridge, L);
    if (!cumr_held_object(bridge, self->slot)) return 0;
    cumr_order order = {0};
    bool is_given = takes_stream && cumr_lua_optional_order(bridge, L, 2, &order);
    if (is_given) cumr_buffer_set_order(cumr_held_object(bridge, self->slot), &order);
    if (self->has_owner) lua_getiuservalue(L, 1, CUMR_BUFFER_OWNER);
    lua_getiuservalue(L, 1, CUMR_BUFFER_RESOURCE); /* on the stack, they outlast the release */
    cumr_prepared prepared = cumr_lua_prepare_release(bridge, L, self);
    cumr_buffer *buffer = take(bridge, L, 1, self);
    cumr_bridge_push(bridge, L, CUMR_REF_CLOSED_BUFFER_TYPE);
    lua_setmetatable(L, 1);

    cumr_lua_call call = cumr_lua_begin(bridge, NULL);
    bridge->prepared = &prepared;
    cumr_status status = cumr_buffer_drop(buffer, NULL, false);
    bridge->prepared = NULL;
    cumr_lua_end(bridge, call);
    cumr_lua_poll_if_needed(bridge, L);
    cumr_lua_check(bridge, L, status);
    return 0;
}

CUMR_WARM_PATH static int buffer_close(lua_State *L) {
    return close_on(L, true);
}

static int buffer_leave_scope(lua_State *L) {
    return close_on(L, false);
}

void cumr_lua_finalize_buffer(cumr_bridge *bridge, lua_State *finalizing, uint32_t slot) {
    cumr_buffer *buffer = empty_slot(bridge, slot);
    if (!buffer) return;
    bridge->finalized++;
    cumr_lua_call call = cumr_lua_begin(bridge, finalizing);
    cumr_bridge_report(bridge, cumr_buffer_drop(buffer, NULL, false));
    cumr_lua_end(bridge, call);
}

static int buffer_gc(lua_State *L) {
    cumr_lua_buffer *self = lua_touserdata(L, 1);
    cumr_bridge *bridge = self->slot ? cumr_lua_bridge_if_open(L) : NULL;
    if (!bridge) return 0;
    cumr_lua_finalize_buffer(bridge, L, self->slot);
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
    cumr_lua_follow_request(bridge, L, slice);
    cumr_lua_fill_buffer(bridge, result, slice);
    result->has_owner = check_self(bridge, L)->has_owner;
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
        cumr_lua_anchor(bridge, L, 1, 2, NULL);
    cumr_buffer *buffer = cumr_lua_self_buffer(bridge, L);
    cumr_lua_check(bridge, L, cumr_buffer_check_detach(buffer));
    lua_pushinteger(L, (lua_Integer)buffer->ptr);
    lua_pushinteger(L, (lua_Integer)buffer->size);
    cumr_lua_call call = cumr_lua_begin(bridge, NULL);
    cumr_buffer_detach(cumr_lua_take_buffer(bridge, L, 1));
    cumr_lua_end(bridge, call);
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
    bool is_owner_buffer = cumr_lua_test(bridge, L, OWNER, CUMR_REF_BUFFER_TYPE) != NULL;
    if (is_owner_buffer) {
        cumr_lua_introduce(bridge, L, OWNER);
        cumr_lua_push_dependencies(L, OWNER);
    } else {
        lua_pushvalue(L, OWNER);
    }
    cumr_lua_buffer *result = cumr_lua_new_buffer(bridge, L);

    cumr_resource *mr = has_mr ? cumr_lua_open_binding_at(bridge, L, MR, "mr")->mr : NULL;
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
    if (!has_order) cumr_lua_follow_request(bridge, L, buffer);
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
    const cumr_buffer *buffer = bridge ? cumr_held_object(bridge, self->slot) : NULL;
    lua_Integer size = (lua_Integer)self->size;
    if (buffer) lua_pushfstring(L, "cumr.Buffer (%I bytes at %p)", size, (void *)buffer->ptr);
    else lua_pushfstring(L, "cumr.Buffer (%I bytes, closed)", size);
    return 1;
}

static void push_ptr(cumr_bridge *bridge, lua_State *L) {
    lua_pushinteger(L, (lua_Integer)cumr_lua_self_buffer(bridge, L)->ptr);
}

static void push_size(cumr_bridge *bridge, lua_State *L) {
    lua_pushinteger(L, (lua_Integer)check_self(bridge, L)->size);
}

static void push_memory_resource(cumr_bridge *bridge, lua_State *L) {
    (void)bridge;
    lua_getiuservalue(L, 1, CUMR_BUFFER_RESOURCE);
}

static void push_is_closed(cumr_bridge *bridge, lua_State *L) {
    lua_pushboolean(L, !cumr_held_object(bridge, check_self(bridge, L)->slot));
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

static void define_closed_type(const cumr_bridge *bridge, lua_State *L) {
    cumr_bridge_push(bridge, L, CUMR_REF_BUFFER_TYPE);
    cumr_lua_copy_table(L);
    lua_pushnil(L);
    lua_setfield(L, -2, "__gc");
    cumr_bridge_store(bridge, L, CUMR_REF_CLOSED_BUFFER_TYPE);
}

void cumr_lua_open_buffer(cumr_bridge *bridge, lua_State *L, int sentinel) {
    static const luaL_Reg metamethods[] = {{"__gc", buffer_gc},
                                           {"__close", buffer_leave_scope},
                                           {"__tostring", buffer_tostring},
                                           {NULL, NULL}};
    static const luaL_Reg methods[] = {{"close", buffer_close},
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
                                               {"is_closed", push_is_closed},
                                               {"device", push_device},
                                               {"is_device_accessible", push_is_device_accessible},
                                               {"is_host_accessible", push_is_host_accessible},
                                               {"is_managed", push_is_managed},
                                               {"tag", push_tag},
                                               {"is_asleep", push_is_asleep},
                                               {NULL, NULL}};
    static const cumr_lua_type type = {"cumr.Buffer", CUMR_REF_BUFFER_TYPE, metamethods, methods,
                                       properties};
    cumr_lua_define_type(bridge, L, sentinel, &type);
    cumr_lua_set_functions(L, sentinel, cumr_lua_buffer_data_methods);
    cumr_lua_set_functions(L, sentinel, cumr_lua_managed_methods);
    define_closed_type(bridge, L);
}

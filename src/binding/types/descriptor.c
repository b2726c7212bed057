/* cumr.IPCDescriptor, and the Buffer's two functions that make and take one. */
#include "resources/ipc/descriptor.h"
#include "binding/objects/resource.h"
#include "binding/types/types.h"

#include <errno.h>
#include <limits.h>

static cumr_ipc_descriptor *check_self(cumr_bridge *bridge, lua_State *L) {
    return cumr_lua_object_at(bridge, L, 1, CUMR_DESCRIPTOR_TYPE, NULL);
}

/* Returns the descriptor on top, or the failure to make it. */
static int finish(cumr_bridge *bridge, lua_State *L, cumr_lua_owner *result, cumr_status status,
                  cumr_ipc_descriptor *descriptor) {
    if (status != CUMR_OK) return cumr_lua_outcome(bridge, L, status);
    cumr_lua_fill_owned(bridge, result, descriptor);
    return 1;
}

/* The collector cannot see file descriptors either. */
static bool has_collected_fds(cumr_bridge *bridge, lua_State *L, cumr_status status) {
    if (status != CUMR_ERROR_IO || errno != EMFILE) return false;
    bool has_released = cumr_collector_collect(bridge, L);
    errno = EMFILE;
    return has_released;
}

int cumr_lua_ipc_descriptor(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_self_buffer(bridge, L);
    cumr_lua_owner *result = cumr_lua_new_owned(bridge, L, CUMR_DESCRIPTOR_TYPE);
    cumr_ipc_descriptor *descriptor;
    cumr_status status = cumr_buffer_ipc_descriptor(cumr_lua_self_buffer(bridge, L), &descriptor);
    if (has_collected_fds(bridge, L, status))
        status = cumr_buffer_ipc_descriptor(cumr_lua_self_buffer(bridge, L), &descriptor);
    return finish(bridge, L, result, status, descriptor);
}

int cumr_lua_from_ipc_descriptor(lua_State *L) {
    enum { MR = 1, DESCRIPTOR, STREAM };
    cumr_bridge *bridge = cumr_lua_bridge(L);
    lua_settop(L, STREAM);
    cumr_lua_buffer *result = cumr_lua_new_buffer(bridge, L);
    cumr_resource *mr = cumr_lua_resource_at(bridge, L, MR, "mr")->mr;
    cumr_ipc_descriptor *descriptor =
        cumr_lua_object_at(bridge, L, DESCRIPTOR, CUMR_DESCRIPTOR_TYPE, "descriptor");
    cumr_order order = cumr_order_default(mr->context);
    cumr_lua_stream *stream = cumr_lua_use_stream(bridge, L, STREAM, &order);

    cumr_buffer *buffer;
    cumr_resource_ref(mr);
    cumr_ipc_descriptor_retain(descriptor);
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    cumr_status status = cumr_ipc_import(mr, NULL, descriptor, &order, &buffer);
    if (status == CUMR_OK) cumr_lua_fill_buffer(bridge, result, buffer);
    cumr_ipc_descriptor_release(descriptor);
    cumr_lua_end_stream_use(bridge, stream);
    cumr_resource_unref(mr);
    cumr_lua_end(bridge, caller);
    if (status != CUMR_OK) return cumr_lua_outcome(bridge, L, status);
    return cumr_lua_return_buffer(L, MR);
}

/* Pushes room for a list's numbers. It may be too long; saying so is the core's business. */
static size_t *read_numbers(lua_State *L, int index, const char *name, size_t *count) {
    *count = cumr_lua_check_list(L, index, name, INT_MAX);
    size_t *numbers = lua_newuserdatauv(L, *count * sizeof *numbers, 0);
    for (size_t i = 0; i < *count; i++) {
        const char *element = lua_pushfstring(L, "%s[%d]", name, (int)i + 1);
        lua_rawgeti(L, index, (lua_Integer)i + 1);
        numbers[i] = cumr_lua_check_count(L, lua_gettop(L), element);
        lua_pop(L, 2);
    }
    return numbers;
}

static int *read_fds(lua_State *L, int index, size_t *count) {
    const size_t *numbers = read_numbers(L, index, "fds", count);
    int *fds = lua_newuserdatauv(L, *count * sizeof *fds, 0);
    for (size_t i = 0; i < *count; i++) fds[i] = numbers[i] < INT_MAX ? (int)numbers[i] : INT_MAX;
    return fds;
}

static int descriptor_from_fds(lua_State *L) {
    enum { FDS = 1, SIZES, OPTIONS };
    static const char *const known[] = {"offset", "size", NULL};
    cumr_bridge *bridge = cumr_lua_bridge(L);
    lua_settop(L, OPTIONS);
    size_t count, size_count, offset = 0, size = 0;
    const int *fds = read_fds(L, FDS, &count);
    const size_t *sizes = read_numbers(L, SIZES, "sizes", &size_count);
    if (size_count != count)
        cumr_lua_error(L, "there are %d fds and %d sizes; each chunk needs one of each", (int)count,
                       (int)size_count);
    if (cumr_lua_check_options(L, OPTIONS, known)) {
        cumr_lua_size_option(L, OPTIONS, "offset", &offset);
        if (cumr_lua_size_option(L, OPTIONS, "size", &size) && !size)
            cumr_lua_error(L, "size must be more than 0; leave it out for all");
    }
    cumr_lua_owner *result = cumr_lua_new_owned(bridge, L, CUMR_DESCRIPTOR_TYPE);
    cumr_ipc_descriptor *descriptor;
    cumr_status status = cumr_ipc_descriptor_from_fds(fds, sizes, count, offset, size, &descriptor);
    return finish(bridge, L, result, status, descriptor);
}

static int descriptor_from_message(lua_State *L) {
    enum { MESSAGE = 1, FDS };
    cumr_bridge *bridge = cumr_lua_bridge(L);
    lua_settop(L, FDS);
    if (lua_type(L, MESSAGE) != LUA_TSTRING) cumr_lua_type_error(L, MESSAGE, "message", "a string");
    size_t count, size;
    const char *message = lua_tolstring(L, MESSAGE, &size);
    const int *fds = read_fds(L, FDS, &count);
    cumr_lua_owner *result = cumr_lua_new_owned(bridge, L, CUMR_DESCRIPTOR_TYPE);
    cumr_ipc_descriptor *descriptor;
    cumr_status status = cumr_ipc_descriptor_from_message(message, size, fds, count, &descriptor);
    return finish(bridge, L, result, status, descriptor);
}

static int descriptor_send(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const cumr_ipc_descriptor *self = check_self(bridge, L);
    int socket = cumr_lua_check_socket(bridge, L, 2);
    return cumr_lua_outcome(bridge, L, cumr_ipc_send(socket, self, cumr_lua_check_timeout(L, 3)));
}

static int descriptor_receive(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_check_socket(bridge, L, 1);
    int timeout = cumr_lua_await_input(bridge, L, 1, cumr_lua_check_timeout(L, 2));
    cumr_lua_owner *result = cumr_lua_new_owned(bridge, L, CUMR_DESCRIPTOR_TYPE);
    cumr_ipc_descriptor *descriptor;
    cumr_status status =
        cumr_ipc_receive(cumr_lua_check_socket(bridge, L, 1), timeout, &descriptor);
    has_collected_fds(bridge, L, status); /* too late for this message, but not for the next */
    return finish(bridge, L, result, status, descriptor);
}

static void push_size(cumr_bridge *bridge, lua_State *L) {
    lua_pushinteger(L, (lua_Integer)check_self(bridge, L)->header.size);
}

static void push_offset(cumr_bridge *bridge, lua_State *L) {
    lua_pushinteger(L, (lua_Integer)check_self(bridge, L)->header.offset);
}

static void push_chunks(cumr_bridge *bridge, lua_State *L, bool wants_fds) {
    lua_createtable(L, (int)check_self(bridge, L)->header.count, 0);
    const cumr_ipc_descriptor *self = check_self(bridge, L);
    for (size_t i = 0; i < self->header.count; i++) {
        lua_pushinteger(L, wants_fds ? self->fds[i] : (lua_Integer)self->sizes[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
}

static void push_fds(cumr_bridge *bridge, lua_State *L) {
    push_chunks(bridge, L, true);
}

static void push_sizes(cumr_bridge *bridge, lua_State *L) {
    push_chunks(bridge, L, false);
}

static void push_message(cumr_bridge *bridge, lua_State *L) {
    const cumr_ipc_descriptor *self = check_self(bridge, L);
    /* Lua copies the bytes before it can collect. */
    lua_pushlstring(L, (const char *)&self->header, cumr_ipc_message_size(&self->header));
}

static void release(void *descriptor) {
    cumr_ipc_descriptor_release(descriptor);
}

static const luaL_Reg methods[] = {{"from_fds", descriptor_from_fds},
                                   {"from_message", descriptor_from_message},
                                   {"send", descriptor_send},
                                   {"receive", descriptor_receive},
                                   {NULL, NULL}};
static const cumr_property properties[] = {
    {"size", push_size},   {"offset", push_offset},   {"fds", push_fds},
    {"sizes", push_sizes}, {"message", push_message}, {"is_closed", cumr_lua_push_is_closed},
    {NULL, NULL}};

const cumr_lua_type cumr_lua_descriptor_type = {
    "cumr.IPCDescriptor", "the descriptor", CUMR_DESCRIPTOR_TYPE, NULL, methods,
    properties,           release};

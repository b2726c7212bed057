/* What the allocate in progress was asked for, when Lua called it as any other method. */
#include "binding/binding.h"

enum { FRAMES_TO_SEARCH = 8, SELF = 1, SIZE, STREAM };

/* An override has the form (resource, size, stream). A nil stream shows nothing by itself, so there
 * the function must be known as an override. It leaves some values on the stack. */
static bool read_frame(cumr_bridge *bridge, lua_State *L, lua_Debug *frame, cumr_order *order) {
    int function = lua_gettop(L) + 1;
    lua_getinfo(L, "fu", frame);
    if (frame->nparams < STREAM) return false;
    for (int parameter = SELF; parameter <= STREAM; parameter++)
        if (!lua_getlocal(L, frame, parameter)) return false;
    const cumr_binding *binding = cumr_lua_find_binding(bridge, L, function + SELF);
    if (!binding || lua_type(L, function + SIZE) != LUA_TNUMBER) return false;
    cumr_stream *stream = cumr_lua_test_stream(bridge, L, function + STREAM);
    *order = stream ? cumr_order_of_stream(stream) : cumr_order_default(binding->mr->context);
    if (stream || !order->context || !lua_isnil(L, function + STREAM)) return stream != NULL;
    cumr_bridge_push(bridge, L, CUMR_REF_METHODS);
    lua_pushvalue(L, function);
    return lua_rawget(L, -2) != LUA_TNIL ||
           (lua_getinfo(L, "n", frame) && frame->name && strcmp(frame->name, "allocate") == 0);
}

void cumr_lua_follow_caller(cumr_bridge *bridge, lua_State *L, cumr_buffer *buffer) {
    lua_Debug frame;
    cumr_order order;
    bool is_found = false;
    int top = lua_gettop(L);
    if (buffer->is_order_set || !lua_checkstack(L, LUA_MINSTACK)) return;
    for (int level = 1; !is_found && level <= FRAMES_TO_SEARCH && lua_getstack(L, level, &frame);
         level++) {
        is_found = read_frame(bridge, L, &frame, &order);
        lua_settop(L, top);
    }
    if (is_found) cumr_order_assign(&buffer->order, &order);
}

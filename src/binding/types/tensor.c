/* cumr.DLPackTensor: a DLManagedTensorVersioned that no consumer has taken yet. */
#include "binding/types/types.h"
#include "core/ops/dlpack.h"

enum { SELF = 1, OPTIONS, DTYPE, SHAPE, STREAM };

static size_t read_shape(lua_State *L, int64_t *shape) {
    size_t count = cumr_lua_check_list(L, SHAPE, "shape", CUMR_DLPACK_MOST_DIMENSIONS);
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, SHAPE, (lua_Integer)i + 1);
        shape[i] = (int64_t)cumr_lua_check_count(L, lua_gettop(L), "an extent of shape");
        lua_pop(L, 1);
    }
    return count;
}

int cumr_lua_to_dlpack(lua_State *L) {
    static const char *const known[] = {"dtype", "shape", "stream", NULL};
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_self_buffer(bridge, L);
    cumr_lua_push_options(L, OPTIONS, known);
    cumr_dlpack_options options = {.struct_size = sizeof options};
    int64_t shape[CUMR_DLPACK_MOST_DIMENSIONS];
    if (!lua_isnil(L, DTYPE)) options.dtype = cumr_lua_check_text(L, DTYPE, "dtype");
    if (!lua_isnil(L, SHAPE)) {
        options.shape = shape;
        options.ndim = read_shape(L, shape);
    }
    cumr_order consumer;
    bool has_consumer = cumr_lua_optional_order(bridge, L, STREAM, &consumer);
    const cumr_lua_owner *result = cumr_lua_new_owned(bridge, L, CUMR_TENSOR_TYPE);
    cumr_buffer *view = cumr_lua_view_for_c(bridge, L, SELF);

    /* Nothing raises until the view is let go, so the stream may have been closed meanwhile. */
    cumr_stream *stream = cumr_lua_test_object(bridge, L, STREAM, CUMR_STREAM_TYPE);
    struct DLManagedTensorVersioned *tensor = NULL;
    cumr_status status =
        has_consumer && !stream
            ? CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "stream is closed")
            : cumr_dlpack_export(view, &options, has_consumer ? &consumer : NULL, &tensor);
    if (status == CUMR_OK) cumr_lua_fill_owned(bridge, result, tensor);
    CUMR_LUA_CALL_CORE(bridge, NULL, cumr_buffer_drop_after(view, status));
    cumr_lua_check(bridge, L, status);
    return 1;
}

static void push_handle(cumr_bridge *bridge, lua_State *L) {
    void *tensor = cumr_lua_object_at(bridge, L, SELF, CUMR_TENSOR_TYPE, NULL);
    lua_pushinteger(L, (lua_Integer)(uintptr_t)tensor);
}

static int tensor_detach(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    push_handle(bridge, L);
    cumr_lua_take_owned(bridge, lua_touserdata(L, SELF));
    return 1;
}

static void release(void *tensor) {
    cumr_dlpack_delete(tensor);
}

static const luaL_Reg methods[] = {{"detach", tensor_detach}, {NULL, NULL}};
static const cumr_property properties[] = {
    {"handle", push_handle}, {"is_closed", cumr_lua_push_is_closed}, {NULL, NULL}};

const cumr_lua_type cumr_lua_tensor_type = {
    "cumr.DLPackTensor", "the tensor", CUMR_TENSOR_TYPE, NULL, methods, properties, release};

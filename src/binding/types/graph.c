/* cumr.Graph */
#include "core/ops/graph.h"
#include "binding/types/types.h"

static cumr_graph *check_self(cumr_bridge *bridge, lua_State *L) {
    return cumr_lua_object_at(bridge, L, 1, CUMR_GRAPH_TYPE, NULL);
}

int cumr_lua_begin_capture(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    bridge->chances_to_capture++;
    cumr_lua_stream_at(bridge, L, 1, NULL);
    const cumr_lua_owner *result = cumr_lua_new_owned(bridge, L, CUMR_GRAPH_TYPE);
    cumr_graph *graph;
    cumr_lua_check(bridge, L,
                   cumr_stream_begin_capture(cumr_lua_stream_at(bridge, L, 1, NULL), &graph));
    cumr_lua_fill_owned(bridge, result, graph);
    return 1;
}

/* A release that waited for this may reach an override, which may close the graph. */
static int graph_end_capture(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_graph *graph = cumr_graph_retain(check_self(bridge, L));
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    cumr_status status = cumr_graph_end_capture(graph);
    cumr_graph_release(graph);
    cumr_lua_finish(bridge, L, caller, status);
    lua_settop(L, 1);
    return 1;
}

static cumr_status try_launch(cumr_bridge *bridge, lua_State *L) {
    cumr_graph *graph = check_self(bridge, L);
    cumr_order order;
    bool is_given = cumr_lua_optional_order(bridge, L, 2, &order);
    return cumr_graph_launch_on(graph, is_given ? &order : NULL);
}

static int graph_launch(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_status status = try_launch(bridge, L);
    if (status == CUMR_ERROR_OUT_OF_MEMORY) {
        cumr_collector_collect(bridge, L);
        status = try_launch(bridge, L);
    }
    return cumr_lua_outcome(bridge, L, status);
}

/* A resource's table lasts as long as its blocks by itself, but an owner needs a keep-alive. */
void cumr_lua_offer_to_graph(cumr_bridge *bridge, lua_State *L, int index) {
    cumr_lua_buffer *buffer = cumr_lua_test(bridge, L, index, CUMR_BUFFER_TYPE);
    if (!buffer || !buffer->owner.slot || buffer->is_kept_alive) return;
    if (buffer->has_owner) cumr_lua_keep_alive(bridge, L, index, 0, NULL);
    else cumr_lua_expose_to_c(bridge, L, index);
    buffer->is_kept_alive = true;
}

static int graph_keep(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    check_self(bridge, L);
    cumr_lua_offer_to_graph(bridge, L, 2);
    cumr_buffer *buffer = cumr_lua_buffer_at(bridge, L, 2, "buffer");
    cumr_lua_check(bridge, L, cumr_graph_keep(check_self(bridge, L), buffer));
    return 0;
}

static void push_handle(cumr_bridge *bridge, lua_State *L) {
    cumr_cuda_graph_exec handle = cumr_graph_exec_handle(check_self(bridge, L));
    if (handle) lua_pushinteger(L, (lua_Integer)(uintptr_t)handle);
    else lua_pushnil(L);
}

static void release(void *graph) {
    cumr_graph_release(graph);
}

static const luaL_Reg methods[] = {{"end_capture", graph_end_capture},
                                   {"launch", graph_launch},
                                   {"keep", graph_keep},
                                   {NULL, NULL}};
static const cumr_property properties[] = {
    {"exec_handle", push_handle}, {"is_closed", cumr_lua_push_is_closed}, {NULL, NULL}};

const cumr_lua_type cumr_lua_graph_type = {"cumr.Graph", "the graph", CUMR_GRAPH_TYPE, NULL,
                                           methods,      properties,  release};

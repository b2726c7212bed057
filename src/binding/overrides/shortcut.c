#include "binding/overrides/shortcut.h"

enum { ROOM_FOR_A_CALL = 8 };

typedef struct {
    cumr_lua_resource *resource;
    const cumr_order *order;
    uint64_t stream_id;
} wanted;

static void open_shortcuts(cumr_bridge *bridge, lua_State *L) {
    lua_State *own = lua_newthread(L);
    lua_sethook(own, NULL, 0, 0);
    if (!lua_checkstack(own, CUMR_SHORTCUT_PLACES + ROOM_FOR_A_CALL))
        cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    lua_settop(own, CUMR_SHORTCUT_PLACES);
    if (bridge->shortcuts.L) return; /* a finalizer has made one meanwhile */
    cumr_bridge_store(bridge, L, CUMR_REF_SHORTCUTS);
    bridge->shortcuts.L = own;
}

static void put(const cumr_shortcuts *all, lua_State *L, int index, int place) {
    lua_pushvalue(L, index);
    lua_xmove(L, all->L, 1);
    lua_replace(all->L, place);
}

static unsigned put_method(const cumr_bridge *bridge, lua_State *L, int table, int base,
                           unsigned method) {
    bool allocates = method == CUMR_OVERRIDES_ALLOCATE;
    if (!cumr_callback_push_override(bridge, L, table,
                                     allocates ? CUMR_REF_ALLOCATE : CUMR_REF_DEALLOCATE,
                                     allocates ? cumr_lua_base_allocate : cumr_lua_base_deallocate))
        return 0;
    put(&bridge->shortcuts, L, -2,
        base + (allocates ? CUMR_SHORTCUT_ALLOCATE : CUMR_SHORTCUT_DEALLOCATE));
    return method;
}

/* The methods of a tracked resource are found in plain tables, so nothing runs after the Stream is
 * made. */
static int add(lua_State *L) {
    const wanted *self = lua_touserdata(L, 1);
    cumr_lua_resource *resource = self->resource;
    cumr_bridge *bridge = resource->bridge;
    cumr_shortcuts *all = &bridge->shortcuts;
    if (!all->L) open_shortcuts(bridge, L);
    if (!cumr_lua_push_table(resource, L)) return 0;
    int table = lua_gettop(L);
    cumr_stream *stream = cumr_lua_push_order(bridge, L, self->order);
    if (all->is_busy || resource->hooks.overrides & CUMR_OVERRIDES_UNTRACKED) return 0;
    all->has_any = true;
    size_t index = self->stream_id % CUMR_SHORTCUT_STREAMS;
    all->streams[index] = (cumr_stream_shortcut){stream->id, lua_touserdata(L, -1), stream};
    put(all, L, -1, CUMR_SHORTCUT_FIRST_STREAM + (int)index);

    if (all->resources[resource->shortcut].resource == resource) return 0;
    resource->shortcut = all->next_resource++ % CUMR_SHORTCUT_RESOURCES;
    all->resources[resource->shortcut].resource = NULL;
    int base = (int)resource->shortcut * CUMR_SHORTCUT_DEALLOCATE;
    put(all, L, table, base + CUMR_SHORTCUT_TABLE);
    unsigned methods = put_method(bridge, L, table, base, CUMR_OVERRIDES_ALLOCATE);
    methods |= put_method(bridge, L, table, base, CUMR_OVERRIDES_DEALLOCATE);
    all->resources[resource->shortcut] =
        (cumr_resource_shortcut){resource, lua_topointer(L, table), methods};
    return 0;
}

/* If this fails, the long way meets the same failure, and tells of it. */
CUMR_SLOW_PATH void cumr_shortcut_add(cumr_lua_resource *resource, const cumr_order *order,
                                      uint64_t stream_id) {
    cumr_bridge *bridge = resource->bridge;
    bridge->stack.overrides_running++; /* so that the collector's releases wait */
    CUMR_KEEPING_ERROR(
        cumr_bridge_call(bridge, "an override", add, &(wanted){resource, order, stream_id}));
    bridge->stack.overrides_running--;
}

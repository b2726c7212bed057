/* A state's end: releasing what Lua's finalizers have not. */
#include "binding/module/module.h"
#include "binding/objects/buffer.h"
#include "binding/objects/resource.h"
#include "core/stream/deferred.h"

/* An override that makes a new buffer at every release would otherwise never let the state end. */
enum { MOST_SWEEPS = 64 };

/* Newest slots first, roughly as Lua would have finalized them. */
static bool sweep(cumr_bridge *bridge, cumr_ref first_type, cumr_ref last_type) {
    bool found = false;
    for (cumr_ref type = first_type; type <= last_type; type++) {
        for (uint32_t slot = bridge->slot_count; slot-- > 0;) {
            void *object = bridge->slots[slot].object;
            if (!object || bridge->slots[slot].type != type) continue;
            found = true;
            if (type == CUMR_BUFFER_TYPE) {
                cumr_lua_finalize_buffer(bridge, NULL, slot);
                continue;
            }
            bridge->slots[slot].object = NULL;
            if (type >= CUMR_GRAPH_TYPE) bridge->open_buffers--;
            CUMR_LUA_CALL_CORE(bridge, NULL, bridge->types[type]->release(object));
        }
    }
    return found;
}

static bool close_resources(cumr_bridge *bridge) {
    bool found = false;
    for (uint32_t slot = bridge->slot_count; slot-- > 0;)
        if (bridge->slots[slot].type == CUMR_PROXY_TYPE && bridge->slots[slot].object)
            found |= cumr_lua_close_resource(bridge->slots[slot].object, NULL);
    return found;
}

/* The sentinel is older than every other object of ours, so Lua finalizes it after them. It may
 * run beneath a callback that called os.exit, and must not wait for that. */
int cumr_lua_shut_down(lua_State *L) {
    cumr_bridge **sentinel = lua_touserdata(L, 1);
    cumr_bridge *bridge = *sentinel;
    if (!bridge || cumr_is_forked) return 0;
    cumr_lua_note_thread(bridge);
    for (int pass = 0; pass < MOST_SWEEPS; pass++) {
        cumr_bridge_drain(bridge);
        if (!sweep(bridge, CUMR_GRAPH_TYPE, CUMR_BUFFER_TYPE) && !close_resources(bridge) &&
            !bridge->first_task)
            break;
    }
    pthread_mutex_lock(&bridge->queue_lock);
    bridge->is_open = false;
    pthread_mutex_unlock(&bridge->queue_lock);
    *sentinel = NULL;
    cumr_bridge_drain(bridge);
    sweep(bridge, CUMR_GRAPH_TYPE, CUMR_BUFFER_TYPE);
    sweep(bridge, CUMR_PROXY_TYPE, CUMR_STREAM_TYPE);
    CUMR_ASSERT(!bridge->open_buffers);
    cumr_deferred_finish();
    cumr_bridge_release(bridge);
    return 0;
}

/* A bridge's beginning and end. */
#include "binding/owned.h"

#include <stdlib.h>

#define REGISTRY_KEY "cumr.bridge"

/* An override that makes a new buffer at every release would otherwise never let the state end. */
enum { MOST_SWEEPS = 64 };

enum { DEFAULT_NESTING = 64 };

void cumr_bridge_retain(cumr_bridge *bridge) {
    atomic_fetch_add_explicit(&bridge->references, 1, memory_order_relaxed);
}

void cumr_bridge_release(cumr_bridge *bridge) {
    if (atomic_fetch_sub(&bridge->references, 1) != 1) return;
    free(bridge->held);
    free(bridge->origins);
    free(bridge);
}

void cumr_bridge_push_sentinel(lua_State *L) {
    lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
}

cumr_bridge *cumr_bridge_of(lua_State *L) {
    cumr_bridge_push_sentinel(L);
    cumr_bridge **sentinel = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return sentinel ? *sentinel : NULL;
}

/* Newest slots first, roughly as Lua would have finalized them. */
static bool sweep(cumr_bridge *bridge, cumr_held_kind kind) {
    bool found = false;
    for (uint32_t slot = bridge->held_capacity - 1; slot > 0; slot--) {
        void *object = bridge->held[slot].object;
        if (!object || bridge->held[slot].kind != kind) continue;
        found = true;
        if (kind == CUMR_HELD_BUFFER) {
            cumr_lua_finalize_buffer(bridge, NULL, slot);
        } else if (kind >= CUMR_HELD_GRAPH) {
            cumr_lua_finalize_owned(bridge, slot);
        } else {
            bridge->held[slot].object = NULL;
            if (kind == CUMR_HELD_STREAM) cumr_stream_release(object);
            else cumr_binding_abandon(object);
        }
    }
    return found;
}

/* A graph that is still capturing would put off the buffers' releases, so it goes first. */
static bool sweep_memory(cumr_bridge *bridge) {
    bool found = false;
    for (cumr_held_kind kind = CUMR_HELD_GRAPH; kind < CUMR_HELD_KINDS; kind++)
        found |= sweep(bridge, kind);
    return sweep(bridge, CUMR_HELD_BUFFER) || found;
}

/* The sentinel is older than every other object of ours, so Lua finalizes it after them. It may
 * run beneath a callback that called os.exit, and must not wait for that. */
static int close_bridge(lua_State *L) {
    cumr_bridge **sentinel = lua_touserdata(L, 1);
    cumr_bridge *bridge = *sentinel;
    if (!bridge || cumr_is_forked) return 0;
    cumr_lua_note_thread(bridge);
    for (int pass = 0; pass < MOST_SWEEPS; pass++) {
        cumr_bridge_drain(bridge);
        if (!sweep_memory(bridge) && !cumr_lua_close_resources(bridge) && !bridge->first_task)
            break;
    }
    pthread_mutex_lock(&bridge->queue_lock);
    bridge->is_open = false;
    pthread_mutex_unlock(&bridge->queue_lock);
    *sentinel = NULL;
    cumr_bridge_drain(bridge);
    sweep_memory(bridge);
    sweep(bridge, CUMR_HELD_CORE);
    sweep(bridge, CUMR_HELD_STREAM);
    cumr_poll();
    cumr_bridge_release(bridge);
    return 0;
}

static void new_table(cumr_bridge *bridge, lua_State *L, cumr_ref ref, const char *weakness) {
    lua_newtable(L);
    if (weakness) {
        lua_createtable(L, 0, 1);
        lua_pushstring(L, weakness);
        lua_setfield(L, -2, "__mode");
        lua_setmetatable(L, -2);
    }
    cumr_bridge_store(bridge, L, ref);
}

cumr_bridge *cumr_bridge_create(lua_State *L) {
    cumr_bridge **sentinel = lua_newuserdatauv(L, sizeof(cumr_bridge *), 0);
    *sentinel = NULL;
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, close_bridge);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);

    cumr_bridge *bridge = malloc(sizeof *bridge);
    cumr_held *held = calloc(1, sizeof *held);
    if (!bridge || !held) {
        free(bridge);
        free(held);
        cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    }
    *bridge = (cumr_bridge){.references = 1,
                            .is_open = true,
                            .mutex = PTHREAD_MUTEX_INITIALIZER,
                            .closed = PTHREAD_COND_INITIALIZER,
                            .queue_lock = PTHREAD_MUTEX_INITIALIZER,
                            .most_nesting = DEFAULT_NESTING,
                            .held = held,
                            .held_capacity = 1};
    *sentinel = bridge;
    cumr_lua_note_thread(bridge);

    for (int ref = 0; ref < CUMR_REF_COUNT; ref++) {
        lua_pushboolean(L, false);
        bridge->refs[ref] = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    new_table(bridge, L, CUMR_REF_CORES, "k");
    new_table(bridge, L, CUMR_REF_TABLES, "v");
    new_table(bridge, L, CUMR_REF_PINS, NULL);
    new_table(bridge, L, CUMR_REF_REQUESTS, "k");
    new_table(bridge, L, CUMR_REF_STREAMS, "v");
    new_table(bridge, L, CUMR_REF_DEVICES, NULL);
    new_table(bridge, L, CUMR_REF_LANES, NULL);
    static const char *const methods[] = {"allocate", "deallocate", "on_exhausted", "trim"};
    for (int i = 0; i <= CUMR_REF_TRIM - CUMR_REF_ALLOCATE; i++) {
        lua_pushstring(L, methods[i]);
        cumr_bridge_store(bridge, L, (cumr_ref)(CUMR_REF_ALLOCATE + i));
    }
    bridge->lane = cumr_bridge_take_lane(bridge, L);
    return bridge;
}

void cumr_bridge_publish(lua_State *L, int sentinel) {
    lua_pushvalue(L, sentinel);
    lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
}

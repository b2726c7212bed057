/* Living with the collector: telling it of memory that it cannot see, and keeping the releases
 * that it begins from interrupting a policy. */
#include "binding/state/limits.h"
#include "binding/state/tasks.h"
#include "core/stream/deferred.h"

#include <limits.h>

enum {
    /* Finalized objects take two cycles to go, which a loop of them outruns without this. */
    OBJECTS_PER_STEP = 64,
    STEP_KILOBYTES = 16,
    SMALL_HEAP_KILOBYTES = 256, /* below it, a cycle would mostly mark the same few objects again */
    MOST_CYCLES = 8,
    MANY_BUFFERS = 4096,
    BUFFERS_PER_REQUEST = 16,
    REST_PER_COLLECTION = 20
};

#define BYTES_BEFORE_STEP ((size_t)32 << 20)

/* Open buffers count as if Lua had allocated them, but only their net growth does: a loop that
 * closes what it allocates pays nothing. */
void cumr_collector_pace(cumr_bridge *bridge, lua_State *L) {
    if (bridge->limits && CUMR_UNLIKELY(bridge->limits->heap.is_tight))
        cumr_heap_relieve(&bridge->limits->heap, L);
    bool is_due = ++bridge->objects_made % OBJECTS_PER_STEP == 0 &&
                  lua_gc(L, LUA_GCCOUNT) >= SMALL_HEAP_KILOBYTES;
    size_t kilobytes = is_due ? STEP_KILOBYTES : 0;
    if (bridge->open_bytes < bridge->settled_bytes) bridge->settled_bytes = bridge->open_bytes;
    size_t growth = bridge->open_bytes - bridge->settled_bytes;
    if (growth > BYTES_BEFORE_STEP + bridge->settled_bytes / 2) {
        kilobytes += growth >> 10;
        bridge->settled_bytes = bridge->open_bytes;
    }
    if (kilobytes && lua_gc(L, LUA_GCISRUNNING) == 1)
        lua_gc(L, LUA_GCSTEP, kilobytes < INT_MAX / 2 ? (int)kilobytes : INT_MAX / 2);
}

/* One object's end can let go of another, which only the next cycle finds. */
CUMR_SLOW_PATH bool cumr_collector_collect(cumr_bridge *bridge, lua_State *L) {
    bool had_tasks = bridge->task_count > bridge->has_news; /* news lets no memory go */
    size_t at_first = bridge->finalized;
    cumr_saved_error error;
    cumr_error_set_aside(&error);
    cumr_bridge_drain(bridge);
    cumr_shortcuts_drop(&bridge->shortcuts);
    for (int cycle = 0; cycle < MOST_CYCLES; cycle++) {
        size_t finalized = bridge->finalized;
        bridge->wants_collection = false;
        lua_gc(L, LUA_GCCOLLECT);
        cumr_bridge_drain(bridge);
        if (bridge->finalized == finalized) break;
    }
    cumr_collector_poll_now(bridge);
    cumr_error_restore(&error);
    return had_tasks || bridge->finalized != at_first;
}

/* A collection walks every Buffer, and a tenant at its limit may be refused without end. So among
 * many Buffers, one that was in vain is repeated only once there are more, after enough requests to
 * pay for it, or after a rest that is many times as long as it took. */
CUMR_SLOW_PATH bool cumr_collector_collect_sparingly(cumr_bridge *bridge, lua_State *L) {
    int64_t start = cumr_now();
    size_t open = bridge->open_buffers;
    if (open >= MANY_BUFFERS && open <= bridge->in_vain.open_buffers &&
        bridge->objects_made - bridge->in_vain.objects_made < open / BUFFERS_PER_REQUEST &&
        start < bridge->in_vain.next_time) {
        bool had_tasks = bridge->task_count > bridge->has_news;
        if (bridge->first_task) cumr_bridge_drain(bridge);
        return had_tasks;
    }
    bool has_released = cumr_collector_collect(bridge, L);
    int64_t end = cumr_now();
    bridge->in_vain.open_buffers = has_released ? 0 : open;
    bridge->in_vain.objects_made = bridge->objects_made;
    bridge->in_vain.next_time = end + REST_PER_COLLECTION * (end - start);
    return has_released;
}

void cumr_collector_poll_now(cumr_bridge *bridge) {
    cumr_bridge_drain(bridge);
    CUMR_LUA_CALL_CORE(bridge, NULL, cumr_deferred_finish());
    cumr_bridge_deliver_news(bridge);
}

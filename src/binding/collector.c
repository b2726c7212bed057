/* Living with the collector: telling it of memory that it cannot see, and keeping the releases
 * that it begins from interrupting a policy. */
#include "binding/binding.h"

#include <limits.h>
#include <string.h>

enum {
    /* Finalized objects take two cycles to go, which a loop of them outruns without this. */
    OBJECTS_PER_STEP = 64,
    STEP_KILOBYTES = 16,
    SMALL_HEAP_KILOBYTES = 256, /* below it, a cycle would mostly mark the same few objects again */
    MOST_CYCLES = 8,
    FRAMES_TO_SEARCH = 64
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
    bool had_tasks = bridge->first_task != NULL;
    size_t at_first = bridge->finalized;
    cumr_saved_error error;
    cumr_error_set_aside(&error);
    cumr_bridge_drain(bridge);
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

void cumr_collector_poll_now(cumr_bridge *bridge) {
    cumr_bridge_drain(bridge);
    cumr_lua_call call = cumr_lua_begin(bridge, NULL);
    cumr_poll();
    cumr_lua_end(bridge, call);
}

/* Pops a value, and says whether it is a key of one of the bridge's tables. */
static bool is_in(const cumr_bridge *bridge, lua_State *L, cumr_ref table) {
    cumr_bridge_push(bridge, L, table);
    lua_insert(L, -2);
    bool found = lua_rawget(L, -2) != LUA_TNIL;
    lua_pop(L, 2);
    return found;
}

/* Lua calls an override as any other method, unseen by the bridge, so only the stack can tell. A
 * tail call takes the override's own frame away, which is why any method of a resource counts. */
static bool has_policy_frame(const cumr_bridge *bridge, lua_State *L) {
    lua_Debug frame;
    if (!lua_checkstack(L, 4)) return true;
    for (int level = 1; level <= FRAMES_TO_SEARCH && lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "f", &frame);
        if (is_in(bridge, L, CUMR_REF_METHODS)) return true;
        const char *first = lua_getlocal(L, &frame, 1);
        if (!first) continue;
        bool is_method = strcmp(first, "self") == 0 && lua_istable(L, -1);
        lua_pushvalue(L, -1);
        bool is_instance = is_in(bridge, L, CUMR_REF_METHODS);
        if ((is_in(bridge, L, CUMR_REF_CORES) || is_instance) && is_method) return true;
    }
    return false;
}

/* The Lua thread that is inside a policy, or NULL. An override may have resumed this coroutine. */
static lua_State *find_policy(const cumr_bridge *bridge, lua_State *L) {
    if (bridge->overrides_running || has_policy_frame(bridge, L)) return L;
    lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
    lua_State *main_thread = lua_tothread(L, -1);
    lua_pop(L, 1);
    return main_thread != L && has_policy_frame(bridge, main_thread) ? main_thread : NULL;
}

CUMR_SLOW_PATH void cumr_collector_poll(cumr_bridge *bridge, lua_State *L) {
    if (!find_policy(bridge, L)) cumr_bridge_drain(bridge);
}

static void poll_on_return(lua_State *L, lua_Debug *event) {
    (void)event;
    cumr_bridge *bridge = cumr_bridge_of(L);
    if (bridge && bridge->first_task && find_policy(bridge, L)) return;
    lua_sethook(L, NULL, 0, 0);
    if (!bridge) return;
    cumr_lua_note_thread(bridge);
    cumr_bridge_drain(bridge);
}

CUMR_SLOW_PATH bool cumr_collector_must_wait(cumr_bridge *bridge) {
    lua_State *L = find_policy(bridge, bridge->finalizing);
    if (!L) return false;
    /* With a hook of the script's in the way, the next call into the module has to do. */
    if (!bridge->overrides_running && !lua_gethook(L))
        lua_sethook(L, poll_on_return, LUA_MASKRET, 0);
    return true;
}

#include "c/sweep_lua.h"

#include <stdio.h>

static const char frame[] =
    "local device = cumr.device(0)\n"
    "local function make() return %s end\n"
    "local function serves(mr)\n"
    "  local buffer <close> = assert(mr:allocate(256))\n"
    "  buffer:write('ok')\n"
    "  return buffer:read(0, 2) == 'ok' and mr.device == device and mr.is_device_accessible\n"
    "end\n"
    "%s\n"
    "return function(result) assert(%s) end, function() %s end";

const luaL_Reg *lua_scene_functions;

enum { CHECK = 1, OPERATION, RESULT, MESSAGE, CODE };

static bool attempt(lua_State *L) {
    int outcome;
    lua_settop(L, OPERATION);
    lua_pushvalue(L, OPERATION);
    FAULTED_VOID(outcome = lua_pcall(L, 0, 3, 0));
    if (outcome == LUA_OK && !(lua_isnil(L, RESULT) && lua_isstring(L, MESSAGE))) return true;
    if (outcome == LUA_OK) assert_string_equal(lua_tostring(L, CODE), "out_of_memory");
    assert_names_fault(lua_tostring(L, outcome == LUA_OK ? MESSAGE : RESULT));
    return false;
}

/* A cache keeps its pages, so those are counted only at the end. */
static size_t count_live(void) {
    return live_count(CUMR_LIVE_ALLOCATIONS) + live_count(CUMR_LIVE_POOLS) +
           live_count(CUMR_LIVE_STREAMS) + live_count(CUMR_LIVE_GRAPHS) +
           live_count(CUMR_LIVE_IPC_DESCRIPTORS);
}

void play_lua_scene(void) {
    static char code[4 * KIB];
    const lua_scene *scene = playing.row->data;
    snprintf(code, sizeof code, frame, playing.variant.text ? playing.variant.text : POOL,
             scene->before, scene->check, scene->operation);
    lua_State *L = host_open();
    for (const luaL_Reg *each = lua_scene_functions; each && each->name; each++)
        lua_register(L, each->name, each->func);
    fault_watch(L);
    sweep_note_lua_calls(L);
    assert_runs(L, code);
    size_t live_before = count_live();
    if (!attempt(L)) {
        assert_runs(L, "cumr.collect()");
        assert_true(count_live() <= live_before);
        fault_cancel();
        assert_true(attempt(L));
    }
    lua_settop(L, RESULT);
    lua_remove(L, OPERATION);
    assert_string_equal(lua_pcall(L, 1, 0, 0) == LUA_OK ? "" : lua_tostring(L, -1), "");
    /* The state's end would hide what a failure left pinned. */
    assert_runs(L, "cumr.collect()");
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

/* Sweeps of the Lua members for tags and the adaptors. */
#include "c/sweep_lua.h"

#include <stdio.h>

#define OVER(class, options) "local tag, mr = new_tag(), cumr." class ":new(make(), " options ") "
#define TAG "local tag = new_tag() "
#define USED "local buffer = cumr.with_tag(tag, mr.allocate, mr, 256) "
#define ROUTER                                                                                     \
    OVER("Router", "nil")                                                                          \
    "local other, asked = cumr.Quota:new(make()), 0 "                                              \
    "function mr:route(request) asked = asked + 1 return request.tag and other end "
#define WATCHER                                                                                    \
    OVER("Watcher", "nil")                                                                         \
    "local live, signs = 0, { allocate = 1, free = -1 } "                                          \
    "function mr:on_events(events) "                                                               \
    "for action, size in events do live = live + size * (signs[action] or 0) end end "
#define LEVELS                                                                                     \
    OVER("Levels", "nil")                                                                          \
    "local crossings = 0 function mr:on_level() crossings = crossings + 1 end "

/* A tag that the process does not know yet takes memory. */
static int new_tag(lua_State *L) {
    static int count;
    lua_pushfstring(L, "play %d/part", count++);
    return 1;
}

static int empty_file(lua_State *L) {
    lua_pushstring(L, write_file("trace.csv", ""));
    return 1;
}

static int count_lines(lua_State *L) {
    int count = 0;
    FILE *file = fopen(lua_tostring(L, 1), "r");
    for (int byte; file && (byte = fgetc(file)) != EOF;) count += byte == '\n';
    if (file) fclose(file);
    lua_pushinteger(L, count);
    return 1;
}

/* Lua shares short strings, so only a long tag takes its memory to return. */
/* clang-format off */
static const sweep rows[] = {
    MEMBER("get_tag", STREAM TAG "stream:set_tag(tag:rep(5))", "return cumr.get_tag(stream)",
           "result == tag:rep(5)", LUA),
    MEMBER("set_tag", TAG, "return cumr.set_tag(tag)", "not result and cumr.set_tag() == tag",
           HOST),
    MEMBER("report_failures", "", "cumr.report_failures(nil)", "true", NONE),
    MEMBER("with_tag", MR TAG, "return cumr.with_tag(tag, mr.allocate, mr, 256)",
           "result.tag == tag and not cumr.get_tag()", ALL),
    MEMBER("Stream.set_tag", STREAM TAG, "stream:set_tag(tag)", "stream.tag == tag", HOST),
    MEMBER("Stream.tag", STREAM TAG "stream:set_tag(tag:rep(5))", "return stream.tag",
           "result == tag:rep(5)", LUA),
    MEMBER("Buffer.tag", MR TAG "tag = tag:rep(5)" USED, "return buffer.tag", "result == tag", LUA),

    MEMBER("Quota.init", MR TAG,
           "return cumr.Quota:new(mr, { limit = 256, tags = { [tag] = '0%' } })",
           "serves(result) and result:usage().limit == 256 and result:usage(tag).limit == 0", ALL),
    MEMBER("Quota.set_limit", OVER("Quota", "{}"), "mr:set_limit('0%', tag)",
           "mr:usage(tag).limit == 0", ALL),
    MEMBER("Quota.usage", OVER("Quota", "{ limit = 7 }"), "return mr:usage(tag)",
           "result.available_bytes == 7", LUA),
    MEMBER("Quota.limits", OVER("Quota", "{ limit = 7 }"), "return mr:limits()", "result[''] == 7",
           LUA),

    MEMBER("Stats.init", MR, "return cumr.Stats:new(mr, { track_live = true })",
           "serves(result) and result:snapshot().peak_bytes == 256", HEAPS),
    MEMBER("Stats.snapshot", OVER("Stats", "{}") USED, "return mr:snapshot()",
           "result.by_tag[tag].current_bytes == buffer.size and #result.by_size == 1", HEAPS),
    MEMBER("Stats.reset_peaks", OVER("Stats", "{}") "serves(mr)", "mr:reset_peaks()",
           "mr:snapshot().peak_bytes == 0", NONE),
    MEMBER("Stats.live_allocations", OVER("Stats", "{ track_live = true }") USED,
           "return mr:live_allocations()", "#result == 1 and result[1].ptr == buffer.ptr", HEAPS),

    MEMBER("Faults.init", MR TAG, "return cumr.Faults:new(mr, { tag = tag, chance = 1 })",
           "serves(result) and not cumr.with_tag(tag, result.allocate, result, 1)", HEAPS),
    MEMBER("Faults.configure", OVER("Faults", "{ nth = 1 }"), "mr:configure { tag = tag, chance = 1 }",
           "serves(mr) and not cumr.with_tag(tag, mr.allocate, mr, 1)", HEAPS),
    MEMBER("Faults.counts", OVER("Faults", "{}") "serves(mr)", "return mr:counts()",
           "result.candidates == 1", LUA),

    MEMBER("Trace.init", MR "local path = empty_file()",
           "return cumr.Trace:new(mr, { path = path })",
           "serves(result) and result:flush() and count_lines(path) == 3", HEAPS),
    MEMBER("Trace.flush", "local path = empty_file()" OVER("Trace", "{ path = path }") "serves(mr)",
           "return mr:flush()", "result and count_lines(path) == 3", NONE),
    MEMBER("Trace.dump", "local path = empty_file()" OVER("Trace", "{}") "serves(mr)",
           "return mr:dump(path)", "result and count_lines(path) == 3", HOST),
    MEMBER("Trace.events", OVER("Trace", "{}") "serves(mr)", "return mr:events()",
           "#result == 2 and result[2].action == 'free'", HEAPS),

    MEMBER("Router.init", MR, "return cumr.Router:new(mr)", "serves(result)", HEAPS),
    MEMBER("Router.forget", ROUTER "serves(mr)", "mr:forget()", "serves(mr) and asked == 2", NONE),
    MEMBER("MemoryResource.allocate", ROUTER, "return cumr.with_tag(tag, mr.allocate, mr, 256) --[[routed]]",
           "result.memory_resource == mr and other:usage(tag).used_bytes == 256", ALL),

    MEMBER("Watcher.init", MR, "return cumr.Watcher:new(mr)", "serves(result)", HEAPS),
    MEMBER("MemoryResource.allocate", WATCHER, "return cumr.with_tag(tag, mr.allocate, mr, 256) --[[watched]]",
           "cumr.poll() or live == result.size", ALL),

    MEMBER("Levels.init", MR, "return cumr.Levels:new(mr)", "serves(result)", HEAPS),
    MEMBER("Levels.set_level", LEVELS, "mr:set_level('a', { live = '0.000001%', tag = tag })",
           "cumr.with_tag(tag, mr.allocate, mr, 1 << 20):close() or crossings == 2", ALL),
    MEMBER("Levels.set_level", LEVELS "serves(mr)", "mr:set_level('a', { reserved = 1 })",
           "mr:allocate(1) and (cumr.poll() or crossings == 1)", NONE),

    MEMBER("MemoryResource.allocate", OVER("Stats", "{ track_live = true }")
           "mr = cumr.Trace:new(cumr.Quota:new(cumr.Faults:new(mr)))",
           "return cumr.with_tag(tag, mr.allocate, mr, 256)",
           "mr.upstream:usage(tag).used_bytes == result.size", ALL),
};
/* clang-format on */

int main(int argc, char **argv) {
    static const luaL_Reg functions[] = {
        {"new_tag", new_tag}, {"empty_file", empty_file}, {"count_lines", count_lines}, {0}};
    const sweep_table table = {.rows = rows, .count = COUNT_OF(rows)};
    lua_scene_functions = functions;
    return sweep_main(&table, argc, argv);
}

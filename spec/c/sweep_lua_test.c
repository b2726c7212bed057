/* Sweeps of the Lua module. A row names the member that it sweeps, and has three pieces of code:
 * what comes before, the operation, and a check that gets its first result as `result`.
 *
 * An operation fails by raising, or by returning nil, a message and "out_of_memory". It must then
 * have made nothing that lasts, and must work when it is run again. */
#include "c/sweep.h"

#include <stdio.h>

typedef struct {
    const char *before, *operation, *check;
} lua_scene;

#define MEMBER(member, before, operation, check, ...)                                              \
    {                                                                                              \
        .name = member " works or fails cleanly: " operation, .play = play,                        \
        .data = &(const lua_scene){before, operation, check}, .meets = __VA_ARGS__                 \
    }

#define POOL "Base:new(0, {})"

/* A variant's text is an expression, which a scene gets from make(). The default is a pool. */
static const sweep_variant sources[] = {
    {"overrides", 0, "recording(cumr.Adaptor, 'out'):new(recording(Base, 'in'):new(0, {}))"},
    {"pool", 0, POOL},
    {"VMM", 0, "cumr.VirtualMemoryResource:new(0)"},
    {"cache", 0, "cumr.CachingMemoryResource:new(0, { limit = '8MiB' })"},
    {"a host's", 0, "Probe:new(0)"},
    {"a hand-made class", 0,
     "setmetatable({}, { __index = recording(cumr.VirtualMemoryResource, 'freed') }):new(0)"},
    {0}};

/* An adaptor's deallocate cannot be run again: after a failure, its upstream has the block. */
#define OWN_SOURCES (sources + 1)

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
           live_count(CUMR_LIVE_STREAMS);
}

static void play(void) {
    static char code[4 * KIB];
    const lua_scene *scene = playing.row->data;
    snprintf(code, sizeof code, frame, playing.variant.text ? playing.variant.text : POOL,
             scene->before, scene->check, scene->operation);
    lua_State *L = host_open();
    fault_watch(L);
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

#define MR "local mr = make() "
#define STREAM "local stream = device:create_stream() "
#define BUFFER MR STREAM "local buffer = mr:allocate(256, stream) buffer:fill('a') "
#define TWO_BUFFERS BUFFER "local other = mr:allocate(256, stream) other:fill('b') "
#define KEPT BUFFER "local ptr = buffer:detach() "

/* clang-format off */
static const sweep rows[] = {
    MEMBER("device", "cumr.sim.configure { devices = 2 }", "return cumr.device(1)",
           "result.device_id == 1", DRIVER | LUA),
    MEMBER("device_count", "", "return cumr.device_count()", "result > 0", DRIVER),
    MEMBER("backend", "", "return cumr.backend()", "#result == 3", NONE),
    MEMBER("size", "", "return cumr.size('1.5 KiB')", "result == 1536", NONE),
    MEMBER("live", BUFFER, "return cumr.live()", "result.allocations == 1 and buffer", LUA),
    MEMBER("poll", "", "cumr.poll()", "serves(make())", NONE),
    MEMBER("collect", MR STREAM "mr:allocate(256, stream)", "cumr.collect()", "stream and serves(mr)",
           DRIVER, .over = sources),
    MEMBER("sim.configure", "", "cumr.sim.configure { devices = 2 }", "cumr.device_count() == 2",
           LUA),

    MEMBER("Device.create_stream", "", "return device:create_stream()", "not result:sync()", ALL),
    MEMBER("Device.sync", STREAM "local stalls = cumr.sim.stalls() cumr.sim.hold(stream)",
           "device:sync()", "stream and cumr.sim.stalls() == stalls + 1", DRIVER),
    MEMBER("Device.memory_info", "", "return device:memory_info()", "result > 0", DRIVER),
    MEMBER("Device.device_id", "", "return device.device_id", "result == 0", NONE),
    MEMBER("Device.name", "", "return device.name", "result:find('simulator')", LUA),
    MEMBER("Device.default_stream", "", "return device.default_stream",
           "result == device.default_stream", HEAPS),
    MEMBER("Device.__tostring", "", "return tostring(device)", "result:find('Device 0')", LUA),

    MEMBER("Stream.sync", STREAM "local stalls = cumr.sim.stalls() cumr.sim.hold(stream)",
           "stream:sync()", "cumr.sim.stalls() == stalls + 1", DRIVER),
    MEMBER("Stream.wait", BUFFER "local other = device:create_stream()", "other:wait(stream)",
           "buffer:read(0, 1, other) == 'a'", DRIVER),
    MEMBER("Stream.close", STREAM, "stream:close()", "stream.is_closed", DRIVER, .flags = MAY_LEAK),
    MEMBER("Stream.__close", STREAM, "local _ <close> = stream", "stream.is_closed", DRIVER,
           .flags = MAY_LEAK),
    MEMBER("Stream.__gc", "device:create_stream()", "collectgarbage()", "not device:sync()", DRIVER,
           .flags = MAY_LEAK),
    MEMBER("Stream.handle", STREAM, "return stream.handle", "result ~= 0", NONE),
    MEMBER("Stream.id", STREAM, "return stream.id", "result > 0", NONE),
    MEMBER("Stream.device", STREAM, "return stream.device", "result == device", NONE),
    MEMBER("Stream.is_closed", STREAM, "return stream.is_closed", "result == false", NONE),
    MEMBER("Stream.__eq", STREAM "local other = device.default_stream", "return stream == other",
           "result == false", NONE),
    MEMBER("Stream.__tostring", STREAM, "return tostring(stream)", "result:find('Stream')", LUA),

    MEMBER("MemoryResource.extend", "", "return Base:extend('Mine')", "serves(result:new(0))", LUA),
    MEMBER("MemoryResource.init", "local Mine = cumr.MemoryResource:extend('Mine')",
           "return Mine:new()", "result.is_host_accessible", LUA),
    MEMBER("MemoryResource.new", "local Mine = recording(Base, 'freed')", "return Mine:new(0, {})",
           "serves(result)", ALL),
    MEMBER("DeviceMemoryResource.init", "", "return Base:new(0, { max_size = '64MiB' })",
           "serves(result) and result.handle and result.attributes", ALL),
    MEMBER("DeviceMemoryResource.init", "", "return Base:new(device)", "serves(result)", ALL),
    MEMBER("VirtualMemoryResource.init", "", "return cumr.VirtualMemoryResource:new(0)",
           "serves(result)", ALL),
    MEMBER("CachingMemoryResource.init", "",
           "return cumr.CachingMemoryResource:new(0, { limit = '8MiB' })", "serves(result)", ALL),
    MEMBER("Adaptor.init", MR, "return cumr.Adaptor:new(mr)",
           "serves(result) and result.upstream == mr", HEAPS),
    MEMBER("MemoryResource.allocate", MR STREAM, "return mr:allocate(256, stream)",
           "result.size == 256 and result.memory_resource == mr and serves(mr)", ALL,
           .over = sources),
    MEMBER("MemoryResource.allocate",
           "local mr, spare = Base:new(0, { max_size = 1 }), make()\n"
           "function mr:on_exhausted(size) return assert(spare:allocate(size)) end",
           "return mr:allocate(33 << 20)", "result.memory_resource == mr", ALL),
    MEMBER("MemoryResource.deallocate", KEPT, "mr:deallocate(ptr, 256, stream)", "serves(mr)",
           DRIVER, .over = OWN_SOURCES),
    MEMBER("MemoryResource.adopt", BUFFER "local adaptor = cumr.Adaptor:new(mr)",
           "return adaptor:adopt(buffer)",
           "result.memory_resource == adaptor and result:read(0, 1) == 'a'", HEAPS),
    MEMBER("MemoryResource.trim", MR "serves(mr)", "mr:trim()", "serves(mr)", DRIVER),
    MEMBER("MemoryResource.close", MR "serves(mr)", "mr:close()", "mr.is_closed", DRIVER,
           .flags = MAY_LEAK),
    MEMBER("MemoryResource.close", MR, "local _ <close> = mr", "mr.is_closed", DRIVER,
           .flags = MAY_LEAK),
    MEMBER("core.__gc", "serves(make())", "collectgarbage()", "serves(make())", DRIVER,
           .flags = MAY_LEAK),
    MEMBER("CachingMemoryResource.usage",
           "local mr = cumr.CachingMemoryResource:new(0, { limit = '8MiB' })\n"
           "mr.held = mr:allocate(1)",
           "return mr:usage()", "result.live_bytes == 1", LUA),
    MEMBER("an override", BUFFER "local seen",
           "function mr:deallocate(...) seen = true return Base.deallocate(self, ...) end",
           "not buffer:close() and seen", LUA),

    MEMBER("PoolAttributes.__index", BUFFER, "return mr.attributes.used_mem_current",
           "result >= buffer.size", DRIVER),
    MEMBER("PoolAttributes.__newindex", MR, "mr.attributes.release_threshold = '1KiB'",
           "mr.attributes.release_threshold == 1024", DRIVER),
    MEMBER("PoolAttributes.__pairs", MR,
           "local n = 0 for _ in pairs(mr.attributes) do n = n + 1 end return n", "result == 8",
           DRIVER | LUA),

    MEMBER("Buffer.close", BUFFER, "buffer:close()", "buffer.is_closed and serves(mr)", DRIVER,
           .over = sources),
    MEMBER("Buffer.close", BUFFER "local slice, other = buffer:slice(0, 1), device:create_stream()",
           "slice:close(other) buffer:close()", "buffer.is_closed and serves(mr)", DRIVER | HOST),
    MEMBER("Buffer.__close", BUFFER, "local _ <close> = buffer", "buffer.is_closed", DRIVER),
    MEMBER("Buffer.__gc", MR "mr:allocate(256)", "collectgarbage()", "serves(mr)", DRIVER),
    MEMBER("Buffer.set_deallocation_stream", BUFFER "local other = device:create_stream()",
           "buffer:set_deallocation_stream(other)", "buffer:read(0, 1) == 'a'", NONE),
    MEMBER("Buffer.record_stream", BUFFER "local other = device:create_stream()",
           "buffer:record_stream(other)", "not buffer:close() and serves(mr)", HOST),
    MEMBER("Buffer.fill", BUFFER, "buffer:fill('xy')", "buffer:read(0, 4) == 'xyxy'", DRIVER),
    MEMBER("Buffer.write", BUFFER, "buffer:write('x', 1)", "buffer:read(0, 3) == 'axa'", DRIVER),
    MEMBER("Buffer.read", MR "local buffer = mr:allocate(4096) buffer:fill('a')",
           "return buffer:read()", "result == ('a'):rep(4096)", DRIVER | LUA),
    MEMBER("Buffer.copy_to", TWO_BUFFERS, "buffer:copy_to(other)", "other:read(0, 1) == 'a'",
           DRIVER),
    MEMBER("Buffer.copy_from", BUFFER "local other = Probe:new():allocate(256) other:fill('b')",
           "buffer:copy_from(other)", "buffer:read(0, 1) == 'b'", DRIVER | HOST),
    MEMBER("Buffer.slice", BUFFER, "return buffer:slice(1, 2)",
           "not buffer:close() and result:read() == 'aa'", HEAPS),
    MEMBER("Buffer.detach", BUFFER, "return buffer:detach()", "not mr:deallocate(result, 256)",
           NONE),
    MEMBER("Buffer.detach",
           BUFFER "local view = cumr.Buffer.from_handle(buffer.ptr, 8, { mr = make(), owner = buffer })",
           "return view:detach()", "result == buffer.ptr and view.is_closed", HEAPS),
    MEMBER("Buffer.from_handle", BUFFER, "return cumr.Buffer.from_handle(buffer.ptr, 2)",
           "result:read() == 'aa'", ALL),
    MEMBER("Buffer.from_handle", KEPT,
           "return cumr.Buffer.from_handle(ptr, 2, { mr = mr, stream = stream })",
           "result:read() == 'aa'", HEAPS, .over = sources),
    MEMBER("Buffer.from_handle", BUFFER "local other = make()",
           "return cumr.Buffer.from_handle(buffer.ptr, 2, { mr = other, owner = buffer })",
           "not buffer:close() and result:read() == 'aa'", HEAPS),
    MEMBER("Buffer.from_handle", "local mr = cumr.MemoryResource:new()",
           "return cumr.Buffer.from_handle(4096, 2, { mr = mr, owner = {} })",
           "result.memory_resource == mr", HEAPS),
    MEMBER("Buffer.ptr", BUFFER, "return buffer.ptr", "result ~= 0", NONE),
    MEMBER("Buffer.size", BUFFER, "return buffer.size", "result == 256", NONE),
    MEMBER("Buffer.memory_resource", BUFFER, "return buffer.memory_resource", "result == mr", NONE),
    MEMBER("Buffer.is_closed", BUFFER, "return buffer.is_closed", "result == false", NONE),
    MEMBER("Buffer.device", BUFFER, "return buffer.device", "result == device", NONE),
    MEMBER("Buffer.is_device_accessible", BUFFER, "return buffer.is_device_accessible", "result",
           NONE),
    MEMBER("Buffer.is_host_accessible", BUFFER, "return buffer.is_host_accessible",
           "result == false", NONE),
    MEMBER("Buffer.__tostring", BUFFER, "return tostring(buffer)", "result:find('256 bytes')", LUA),
};
/* clang-format on */

int main(int argc, char **argv) {
    const sweep_table table = {.rows = rows, .count = COUNT_OF(rows)};
    return sweep_main(&table, argc, argv);
}

/* Sweeps of the functions in binding.h. */
#include "c/sweep.h"

#include <lualib.h>

enum { HOSTS, POOL, CACHE, POLICY };

static const sweep_variant resources[] = {{"a host's", HOSTS, NULL},
                                          {"pool", POOL, NULL},
                                          {"cache", CACHE, NULL},
                                          {"a policy's", POLICY, NULL},
                                          {0}};

static const sweep_variant values[] = {
    {"built in", 0, "value = Base:new(0, {})"},
    {"overridden", 0, "value = recording(Probe, 'freed'):new(0)"},
    {"written in Lua", 0,
     "local inner = Probe:new(0)\n"
     "value = cumr.MemoryResource:new()\n"
     "value.device, value.is_device_accessible, value.is_host_accessible = 0, true, false\n"
     "function value:allocate(size, stream) return inner:allocate(size, stream) end"},
    {0}};

static lua_State *state;
static CUstream stream;
static cumr_resource *mr;
static cumr_buffer *buffer;
static cumr_stream *own_stream;

static void before(void) {
    mr = NULL;
    buffer = NULL;
    own_stream = NULL;
    stream = host_stream_create();
}

/* What C holds outlives the state. */
static void after(void) {
    host_close();
    if (buffer) assert_true(is_usable(cumr_buffer_ptr(buffer), cumr_buffer_size(buffer)));
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
    cumr_stream_release(own_stream);
    host_stream_destroy(stream);
    policy_close();
    release_resources();
    assert_true(probe.ends || !probe.allocations);
}

static void open_watched(const char *code) {
    state = host_open();
    fault_watch(state);
    assert_runs(state, code);
}

/* What fails must work at the next try, when no fault is left. */
static void run_until_it_works(lua_State *L, lua_CFunction function) {
    if (sweep_protect(L, function)) return;
    fault_cancel();
    assert_true(sweep_protect(L, function));
}

static int open_module(lua_State *L) {
    FAULTED_VOID(luaopen_cumr(L));
    return 1;
}

static void the_module_can_be_opened_after_a_failure(void) {
    lua_State *L = luaL_newstate();
    luaL_requiref(L, LUA_GNAME, luaopen_base, 0);
    fault_watch(L);
    run_until_it_works(L, open_module);
    lua_setglobal(L, "cumr");
    assert_runs(L, "held = assert(cumr.DeviceMemoryResource:new(0):allocate(1))");
    lua_close(L);
}

static int check_resource(lua_State *L) {
    lua_getglobal(L, "value");
    FAULTED_VOID(mr = cumr_lua_check_resource(L, -1));
    return 0;
}

static void a_resource_reaches_c_whole_or_not_at_all(void) {
    open_watched(playing.variant.text);
    run_until_it_works(state, check_resource);
    assert_runs(state, "value = nil cumr.collect()");
    assert_serves(mr);
}

static int check_buffer(lua_State *L) {
    lua_getglobal(L, "value");
    FAULTED_VOID(buffer = cumr_lua_check_buffer(L, -1));
    return 0;
}

static void a_buffer_that_reaches_c_is_released_once_through_its_override(void) {
    open_watched("value = recording(Probe, 'freed'):new(0):allocate(256)");
    run_until_it_works(state, check_buffer);
    assert_runs(state, "value = nil cumr.collect()");
    assert_notes("");
    assert_ok(cumr_buffer_release(buffer));
    buffer = NULL;
    assert_notes("freed 256");
}

static int pass_stream_both_ways(lua_State *L) {
    cumr_stream *same;
    FAULTED_VOID(cumr_lua_push_stream(L, own_stream));
    FAULTED_VOID(same = cumr_lua_check_stream(L, -1));
    lua_pushboolean(L, same == own_stream);
    cumr_stream_release(same);
    return 1;
}

static void a_stream_comes_back_as_itself(void) {
    open_watched("");
    assert_ok(cumr_stream_create(0, &own_stream));
    run_until_it_works(state, pass_stream_both_ways);
    assert_true(lua_toboolean(state, -1));
}

static void make_resource(void) {
    size_t kind = playing.variant.number;
    if (kind == HOSTS) assert_ok(probe_create(NULL, 0, &mr));
    else if (kind == POLICY) mr = cumr_resource_retain(policy_open("return Probe:new(0)"));
    else mr = source_create(kind == POOL ? SOURCE_POOL : SOURCE_CACHE);
}

static int push_resource(lua_State *L) {
    FAULTED_VOID(cumr_lua_push_resource(L, mr));
    FAULTED_VOID(cumr_resource_release(cumr_lua_check_resource(L, -1)));
    return 1;
}

static void a_resource_reaches_lua_whole_or_not_at_all(void) {
    open_watched("");
    make_resource();
    run_until_it_works(state, push_resource);
    lua_setglobal(state, "mr");
    assert_runs(state, "assert(mr.device == cumr.device(0) and mr.is_device_accessible)\n"
                       "assert(mr.is_host_accessible == false)\n"
                       "assert(mr:allocate(256)):close()");
    if (playing.variant.number == POOL) assert_runs(state, "assert(mr.attributes and mr.handle)");
    assert_serves(mr);
}

static int push_buffer(lua_State *L) {
    FAULTED_VOID(cumr_lua_push_buffer(L, buffer));
    FAULTED_VOID(cumr_buffer_release(cumr_lua_check_buffer(L, -1)));
    return 1;
}

static void a_buffer_reaches_lua_whole_or_not_at_all(void) {
    open_watched("");
    make_resource();
    buffer = source_buffer(mr, 256, stream);
    run_until_it_works(state, push_buffer);
    lua_setglobal(state, "buffer");
    assert_runs(state, "buffer:write('x') assert(buffer:read(0, 1) == 'x')\n"
                       "local mr = buffer.memory_resource\n"
                       "assert(not mr or mr.device == cumr.device(0))");
}

static int push_class(lua_State *L) {
    FAULTED_VOID(cumr_lua_push_class(L, "Mine", probe_create, NULL));
    return 1;
}

static int instantiate(lua_State *L) {
    luaL_loadstring(L, "return Mine:new(0)");
    FAULTED_VOID(lua_call(L, 0, 1));
    return 1;
}

static void a_hosts_class_and_its_instances_are_whole_or_absent(void) {
    open_watched("");
    run_until_it_works(state, push_class);
    lua_setglobal(state, "Mine");
    run_until_it_works(state, instantiate);
    lua_setglobal(state, "mr");
    assert_runs(state, "assert(mr:allocate(1)):close()");
}

static void count_wake(void *wakes, size_t pending_bytes) {
    (void)pending_bytes;
    ++*(int *)wakes;
}

static int wakes;

static int set_hooks(lua_State *L) {
    const cumr_lua_hooks hooks = {sizeof hooks, .wake = count_wake, .user = &wakes};
    FAULTED_VOID(cumr_lua_set_hooks(L, &hooks));
    return 0;
}

static int poll_queue(lua_State *L) {
    size_t pending;
    FAULTED_VOID(cumr_lua_poll(L));
    FAULTED_VOID(pending = cumr_lua_pending_bytes(L));
    lua_pushinteger(L, (lua_Integer)pending);
    return 1;
}

static void a_release_from_another_thread_is_queued_and_run_once(void) {
    open_watched("");
    mr = cumr_resource_retain(host_resource(state, "return recording(Probe, 'freed'):new(0)"));
    run_until_it_works(state, set_hooks);
    void *ptr = allocate_on(mr, 256, stream);
    wakes = 0;
    FAULTED(deallocate_elsewhere(mr, ptr));
    assert_int_equal(wakes, 1);
    run_until_it_works(state, poll_queue);
    assert_int_equal(lua_tointeger(state, -1), 0);
    if (!fault_has_struck()) assert_notes("freed 256");
    assert_serves(mr);
}

static void c_allocates_and_frees_through_overrides_or_fails_cleanly(void) {
    open_watched("");
    mr = cumr_resource_retain(host_resource(state,
                                            "local inner = recording(Probe, 'in'):new(0)\n"
                                            "local mr = recording(cumr.Adaptor, 'out'):new(inner)\n"
                                            "function mr:allocate(size, stream)\n"
                                            "  return self:adopt(inner:allocate(size, stream))\n"
                                            "end\n"
                                            "return mr"));
    void *ptr;
    if (FAULTED(cumr_allocate(mr, 256, stream, &ptr))) FAULTED(cumr_deallocate(mr, ptr));
    assert_serves(mr);
}

static void the_states_end_frees_all_that_lua_held(void) {
    open_watched("mr = recording(Probe, 'freed'):new(0)\n"
                 "adaptor = recording(cumr.Adaptor, 'adapted'):new(mr)\n"
                 "stream = cumr.device(0):create_stream()\n"
                 "held = { mr:allocate(1, stream), adaptor:allocate(2):slice(0, 1) }");
    FAULTED_VOID(host_close());
    assert_int_equal(probe.ends, 1);
}

static const sweep rows[] = {
    SWEEP(the_module_can_be_opened_after_a_failure, HOST | LUA),
    SWEEP(a_resource_reaches_c_whole_or_not_at_all, LUA, .over = values),
    SWEEP(a_buffer_that_reaches_c_is_released_once_through_its_override, HOST | LUA),
    SWEEP(a_stream_comes_back_as_itself, HOST | LUA),
    SWEEP(a_resource_reaches_lua_whole_or_not_at_all, HOST | LUA, .over = resources),
    SWEEP(a_buffer_reaches_lua_whole_or_not_at_all, ALL, .over = resources),
    SWEEP(a_hosts_class_and_its_instances_are_whole_or_absent, ALL),
    SWEEP(a_release_from_another_thread_is_queued_and_run_once, ALL),
    SWEEP(c_allocates_and_frees_through_overrides_or_fails_cleanly, ALL),
    SWEEP(the_states_end_frees_all_that_lua_held, DRIVER | LUA, .flags = MAY_LEAK),
};

int main(int argc, char **argv) {
    const sweep_table table = {rows, COUNT_OF(rows), VIA_SCRIPT, before, after};
    return sweep_main(&table, argc, argv);
}

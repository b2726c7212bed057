/* Objects that cross between a host and a Lua state of its own. */
#include "c/process.h"
#include "c/script.h"

static void push_global(lua_State *L, const char *name, cumr_resource *mr) {
    cumr_lua_push_resource(L, mr);
    lua_setglobal(L, name);
}

static cumr_resource *new_probe(int device) {
    cumr_resource *mr;
    assert_ok(probe_create(NULL, device, &mr));
    return mr;
}

#define LUA_FUNCTION(name, call)                                                                   \
    static int name(lua_State *L) {                                                                \
        call;                                                                                      \
        return 0;                                                                                  \
    }

LUA_FUNCTION(check_resource, cumr_lua_check_resource(L, 1))
LUA_FUNCTION(check_buffer, cumr_lua_check_buffer(L, 1))
LUA_FUNCTION(check_stream, cumr_lua_check_stream(L, 1))
LUA_FUNCTION(push_no_resource, cumr_lua_push_resource(L, NULL))
LUA_FUNCTION(push_no_buffer, cumr_lua_push_buffer(L, NULL))
LUA_FUNCTION(push_no_stream, cumr_lua_push_stream(L, NULL))
LUA_FUNCTION(push_nameless_class, cumr_lua_push_class(L, NULL, probe_create, NULL))
LUA_FUNCTION(push_sourceless_class, cumr_lua_push_class(L, "Mine", NULL, NULL))

TEST(a_bad_argument_raises_with_its_cause) {
    static const struct {
        lua_CFunction function;
        const char *code, *cause;
    } cases[] = {
        {check_resource, "", "must be a resource, got nothing"},
        {check_resource, "return {}", "must be a resource, got table"},
        {check_resource, "return Base", "is a class"},
        {check_resource, "local mr <close> = Base:new(0) return mr", "is closed"},
        {check_buffer, "return io.stdout", "must be a cumr.Buffer, got FILE*"},
        {check_buffer, "local b <close> = Base:new(0):allocate(1) return b", "is closed"},
        {check_stream, "return 0", "must be a cumr.Stream, got number"},
        {check_stream, "local s <close> = cumr.device():create_stream() return s", "is closed"},
        {push_no_resource, "", "mr is NULL"},
        {push_no_buffer, "", "buffer is NULL"},
        {push_no_stream, "", "stream is NULL"},
        {push_nameless_class, "", "name is NULL"},
        {push_sourceless_class, "", "factory is NULL"},
    };
    lua_State *L = host_open();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(error_of_call(L, cases[i].function, cases[i].code), cases[i].cause);
}

TEST(a_state_without_the_module_is_told_to_open_it) {
    lua_State *L = luaL_newstate();
    assert_contains(error_of_call(L, check_resource, "return {}"), "call luaopen_cumr");
    assert_contains(error_of_call(L, luaopen_cumr, ""), "base library");
    lua_close(L);
}

TEST(opening_the_module_again_gives_the_same_one) {
    lua_State *L = host_open();
    assert_int_equal(luaopen_cumr(L), 1);
    lua_getglobal(L, "cumr");
    assert_true(lua_rawequal(L, 1, 2));
}

TEST(a_check_leaves_the_stack_alone_and_a_push_adds_one_value) {
    lua_State *L = host_open();
    assert_runs(L, "local mr, stream = Base:new(0, {}), cumr.device():create_stream()\n"
                   "return mr, mr:allocate(256, stream), stream");
    cumr_resource *mr = cumr_lua_check_resource(L, -3);
    cumr_buffer *buffer = cumr_lua_check_buffer(L, -2);
    cumr_stream *stream = cumr_lua_check_stream(L, -1);
    assert_int_equal(lua_gettop(L), 3);
    cumr_lua_push_resource(L, mr);
    cumr_lua_push_buffer(L, buffer);
    cumr_lua_push_stream(L, stream);
    assert_int_equal(lua_gettop(L), 6);
    assert_true(lua_rawequal(L, 1, 4));
    assert_true(lua_compare(L, 3, 6, LUA_OPEQ));
    lua_getfield(L, 5, "memory_resource");
    assert_true(lua_rawequal(L, 1, -1));
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
    cumr_stream_release(stream);
}

TEST(what_c_took_outlives_the_state) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, "mr = recording(Base, 'freed'):new(0, {}) return mr");
    assert_runs(L, "stream = cumr.device():create_stream() return stream");
    cumr_stream *stream = cumr_lua_check_stream(L, -1);
    cumr_buffer *buffer = host_buffer(L, "b = mr:allocate(256, stream) b:write('kept') return b");
    host_close();

    char text[5] = "";
    assert_ok(cumr_buffer_read(buffer, 0, text, 4, cumr_stream_handle(stream)));
    assert_string_equal(text, "kept");
    assert_ok(cumr_stream_sync(stream));
    cumr_stream_release(stream);
    assert_ok(allocate_elsewhere(mr, KIB));
    release_resources();
    assert_live(CUMR_LIVE_POOLS, 1);
    assert_live(CUMR_LIVE_STREAMS, 1);
    assert_ok(release_elsewhere(buffer));
    assert_notes("");
}

static lua_State *inherited;

static void free_the_kept_block(void) {
    EXPECT(luaL_dostring(inherited, "mr:deallocate(ptr, 256)") == LUA_OK);
}

TEST(a_forked_child_frees_no_kept_block) {
    inherited = host_open();
    assert_runs(inherited, "mr = Base:new(0, {}) ptr = mr:allocate(256):detach()");
    run_in_forked_child(free_the_kept_block);
    free_the_kept_block();
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(the_end_of_a_state_finishes_a_release_that_waited_for_a_capture) {
    lua_State *L = host_open();
    cumr_stream *stream;
    assert_ok(cumr_stream_create(0, &stream));
    cumr_lua_push_stream(L, stream);
    lua_setglobal(L, "stream");
    assert_runs(L, "buffer = cumr.VirtualMemoryResource:new(0):allocate(256, stream)");
    capture_begin(cumr_stream_handle(stream));
    assert_runs(L, "buffer:close()");
    assert_true(capture_end());
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    host_close();
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    cumr_stream_release(stream);
}

TEST(a_shared_buffer_is_released_once_by_whoever_lets_go_last) {
    lua_State *L = host_open();
    assert_runs(L, "mr = recording(Base, 'freed'):new(0)");
    cumr_buffer *first = host_buffer(L, "first = mr:allocate(1) return first");
    cumr_buffer *second = host_buffer(L, "second = mr:allocate(2) return second");
    assert_runs(L, "first:close()");
    assert_ok(cumr_buffer_release(second));
    assert_notes("");
    assert_ok(cumr_buffer_release(first));
    assert_runs(L, "second:close()");
    assert_notes("freed 1; freed 2");
}

TEST(a_pushed_buffer_outlives_the_hosts_reference_and_stream) {
    lua_State *L = host_open();
    cumr_resource *mr = new_probe(0);
    CUstream stream = host_stream_create();
    cumr_buffer *buffer;
    assert_ok(cumr_buffer_allocate(mr, 256, stream, &buffer));
    assert_ok(cumr_buffer_write(buffer, 0, "from C", 6, stream));
    cumr_lua_push_buffer(L, buffer);
    lua_setglobal(L, "buffer");
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
    host_stream_destroy(stream);

    assert_runs(L, "note(buffer.size, buffer:read(0, 6))\n"
                   "buffer.memory_resource.deallocate = recording(Probe, 'freed').deallocate\n"
                   "buffer:close()\n"
                   "cumr.collect()");
    assert_notes("256 from C; freed 256");
    assert_int_equal(probe.releases, 1);
    assert_int_equal(probe.ends, 1);
}

TEST(a_pushed_stream_is_the_same_stream_with_a_reference_of_its_own) {
    lua_State *L = host_open();
    cumr_stream *stream;
    assert_ok(cumr_stream_create(0, &stream));
    cumr_lua_push_stream(L, stream);
    lua_setglobal(L, "stream");
    assert_runs(L, "return stream.handle, stream.id");
    assert_int_equal(lua_tointeger(L, 1), (uintptr_t)cumr_stream_handle(stream));
    assert_int_equal(lua_tointeger(L, 2), cumr_stream_id(stream));
    cumr_stream_release(stream);
    assert_runs(L, "stream:sync()");
    assert_live(CUMR_LIVE_STREAMS, 1);
    assert_runs(L, "stream:close()");
    assert_live(CUMR_LIVE_STREAMS, 0);
}

TEST(overrides_on_a_pushed_resource_apply_to_c_and_to_its_earlier_pointers) {
    lua_State *L = host_open();
    cumr_resource *mr;
    assert_ok(cumr_device_memory_resource_create(0, NULL, &mr));
    void *ptr = allocate(mr, 256);
    push_global(L, "mr", mr);
    assert_runs(L, "note(mr.device.device_id, mr.attributes.used_mem_current > 0)\n"
                   "mr.deallocate = recording(Base, 'freed').deallocate\n"
                   "mr:close()\n"
                   "mr = nil\n"
                   "cumr.collect()");
    assert_ok(cumr_deallocate(mr, ptr));
    push_global(L, "again", mr);
    cumr_resource_release(mr);
    assert_runs(L, "again:allocate(512):close()");
    assert_notes("0 true; freed 256; freed 512");
}

TEST(a_resource_of_a_policy_or_of_another_state_arrives_behind_an_adaptor) {
    lua_State *L = host_open(), *other = new_state();
    push_global(L, "a", policy_open("return recording(Base, 'policy'):new(env.device)"));
    push_global(L, "b", host_resource(other, "return recording(Base, 'other'):new(0)"));
    release_resources();
    assert_runs(L, "a.deallocate = recording(cumr.Adaptor, 'here').deallocate\n"
                   "b.deallocate = a.deallocate\n"
                   "a:allocate(1):close()\n"
                   "b:allocate(2):close()\n"
                   "late_a, late_b = a:allocate(3), b:allocate(4)");
    assert_notes("here 1; policy 1; here 2; other 2");
    policy_close();
    lua_close(other);
    assert_runs(L, "late_a:close() late_b:close()");
    assert_notes("here 3; here 4");
}

TEST(a_class_of_the_host_is_subclassed_like_a_built_in_one) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, "local Deep = recording(recording(Probe, 'in'), 'out')\n"
                                         "function Deep:init(name, device)\n"
                                         "  Probe.init(self, device)\n"
                                         "  self.name = name\n"
                                         "end\n"
                                         "local mr = Deep:new('mine', cumr.device(0))\n"
                                         "note(mr.name, mr.is_device_accessible)\n"
                                         "return mr");
    assert_ok(cumr_deallocate(mr, allocate(mr, 256)));
    assert_notes("mine true; out 256; in 256");
    assert_runs(L, "local mr <close> = Probe:new()\n"
                   "local buffer <close> = mr:allocate(8)\n"
                   "buffer:write('hostside')\n"
                   "note(mr.device, mr.is_host_accessible, buffer:read())");
    assert_notes("nil true hostside");
    assert_int_equal(probe.releases, 2);
    assert_int_equal(probe.ends, 1);
}

static cumr_status give_existing(void *user, int device, cumr_resource **mr) {
    *mr = cumr_resource_retain(device == CUMR_NO_DEVICE ? user : NULL);
    return *mr ? CUMR_OK : cumr_set_error(CUMR_ERROR_NOT_SUPPORTED, "host memory only");
}

TEST(a_factory_that_fails_or_repeats_itself_raises) {
    lua_State *L = host_open();
    cumr_resource *mr = new_probe(CUMR_NO_DEVICE);
    cumr_lua_push_class(L, "Single", give_existing, mr);
    lua_setglobal(L, "Single");
    assert_contains(error_of(L, "Single:new(0)"), "host memory only");
    assert_runs(L, "first = Single:new()");
    assert_contains(error_of(L, "Single:new()"), "a new resource each time");
    cumr_resource_release(mr);
    host_close();
    assert_int_equal(probe.ends, 1);
}

#define WITNESSED                                                                                  \
    "local mr = Probe:new(0)\n"                                                                    \
    "mr.name, mr.witness = 'intact', witness('resource')\n"                                        \
    "function mr:deallocate(...) note(self.name) return Probe.deallocate(self, ...) end\n"

static void assert_notes_after_collection(lua_State *L, const char *expected) {
    assert_runs(L, "cumr.collect() cumr.collect()");
    assert_notes(expected);
}

TEST(a_resource_is_pinned_while_c_has_a_reference_a_pointer_or_a_buffer) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, WITNESSED "return mr");
    assert_notes_after_collection(L, "");
    cumr_buffer *buffer;
    void *ptr = allocate(mr, 256);
    assert_ok(cumr_buffer_allocate(mr, 256, NULL, &buffer));
    release_resources();
    assert_notes_after_collection(L, "");
    if (*state) assert_ok(cumr_deallocate(mr, ptr));
    else assert_ok(cumr_buffer_release(buffer));
    assert_notes_after_collection(L, "intact");
    if (*state) assert_ok(cumr_buffer_release(buffer));
    else assert_ok(cumr_deallocate(mr, ptr));
    assert_notes_after_collection(L, "intact; resource collected");
    assert_int_equal(probe.ends, 1);
}

TEST(a_buffer_that_c_took_pins_its_resource) {
    lua_State *L = host_open();
    cumr_buffer *buffer = host_buffer(L, WITNESSED "return mr:allocate(512):slice(256, 256)");
    assert_notes_after_collection(L, "");
    assert_ok(cumr_buffer_release(buffer));
    assert_notes_after_collection(L, "intact; resource collected");
}

TEST(a_buffer_that_c_took_pins_its_owner) {
    lua_State *L = host_open();
    cumr_buffer *buffer =
        host_buffer(L, "return cumr.Buffer.from_handle(4096, 8, { owner = witness('owner') })");
    assert_notes_after_collection(L, "");
    assert_ok(release_elsewhere(buffer));
    assert_notes_after_collection(L, "owner collected");
}

TEST(a_pointer_pins_the_resource_that_it_was_routed_to) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, "local router = cumr.Adaptor:new(Base:new(0))\n"
                                         "function router:allocate(size, stream)\n" WITNESSED
                                         "  return mr:allocate(size, stream)\n"
                                         "end\n"
                                         "return router");
    void *ptr = allocate(mr, 256);
    assert_notes_after_collection(L, "");
    assert_ok(cumr_deallocate(mr, ptr));
    assert_notes_after_collection(L, "intact; resource collected");
}

TEST(a_resource_that_holds_its_own_buffers_is_collected_once_c_lets_go) {
    lua_State *L = host_open();
    host_resource(L, WITNESSED "mr.scratch = mr:allocate(256) return mr");
    release_resources();
    assert_notes_after_collection(L, "intact; resource collected");
    assert_int_equal(probe.ends, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED(a_bad_argument_raises_with_its_cause),
        SCRIPTED(a_state_without_the_module_is_told_to_open_it),
        SCRIPTED(opening_the_module_again_gives_the_same_one),
        SCRIPTED(a_check_leaves_the_stack_alone_and_a_push_adds_one_value),
        SCRIPTED(what_c_took_outlives_the_state),
        SCRIPTED(a_forked_child_frees_no_kept_block),
        SCRIPTED(the_end_of_a_state_finishes_a_release_that_waited_for_a_capture),
        SCRIPTED(a_shared_buffer_is_released_once_by_whoever_lets_go_last),
        SCRIPTED(a_pushed_buffer_outlives_the_hosts_reference_and_stream),
        SCRIPTED(a_pushed_stream_is_the_same_stream_with_a_reference_of_its_own),
        SCRIPTED(overrides_on_a_pushed_resource_apply_to_c_and_to_its_earlier_pointers),
        SCRIPTED(a_resource_of_a_policy_or_of_another_state_arrives_behind_an_adaptor),
        SCRIPTED(a_class_of_the_host_is_subclassed_like_a_built_in_one),
        SCRIPTED(a_factory_that_fails_or_repeats_itself_raises),
        SCRIPTED_WITH(a_resource_is_pinned_while_c_has_a_reference_a_pointer_or_a_buffer,
                      "pointer last", 0),
        SCRIPTED_WITH(a_resource_is_pinned_while_c_has_a_reference_a_pointer_or_a_buffer,
                      "buffer last", 1),
        SCRIPTED(a_buffer_that_c_took_pins_its_resource),
        SCRIPTED(a_buffer_that_c_took_pins_its_owner),
        SCRIPTED(a_pointer_pins_the_resource_that_it_was_routed_to),
        SCRIPTED(a_resource_that_holds_its_own_buffers_is_collected_once_c_lets_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

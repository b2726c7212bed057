/* Which of a C caller's requests enter the host's state, and when.
 *
 * Another thread may not enter it, so what such a thread can finish has not touched Lua. */
#include "c/script.h"

#include <lualib.h>
#include <stdio.h>
#include <string.h>

#define HIERARCHY                                                                                  \
    "function seen(self, ptr, size, stream)\n"                                                     \
    "  note('seen', size)\n"                                                                       \
    "  return cumr.MemoryResource.deallocate(self, ptr, size, stream)\n"                           \
    "end\n"                                                                                        \
    "Parent = Probe:extend('Parent')\n"                                                            \
    "Child = Parent:extend('Child')\n"                                                             \
    "mr = Child:new(0)\n"                                                                          \
    "return mr"

static void assert_stays_out_of_lua(lua_State *L, cumr_resource *mr) {
    int releases = probe.releases;
    assert_ok(allocate_elsewhere(mr, 256));
    assert_int_equal(probe.releases, releases + 1);
    assert_int_equal(cumr_lua_pending_bytes(L), 0);
}

TEST(an_override_is_seen_from_its_assignment_until_its_removal) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, HIERARCHY);
    char code[128];
    for (int round = 0; round < 2; round++) {
        assert_stays_out_of_lua(L, mr);
        void *earlier = allocate(mr, 1), *later = allocate(mr, 2);
        snprintf(code, sizeof code, "%s.deallocate = seen", (const char *)*state);
        assert_runs(L, code);
        assert_ok(cumr_deallocate(mr, earlier));
        snprintf(code, sizeof code, "%s.deallocate = nil", (const char *)*state);
        assert_runs(L, code);
        assert_ok(cumr_deallocate(mr, later));
        assert_notes("seen 1");
    }
}

TEST(putting_the_base_method_back_removes_the_override) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, HIERARCHY);
    assert_runs(L, "local original = mr.deallocate\n"
                   "mr.deallocate = seen\n"
                   "mr.deallocate = original");
    assert_stays_out_of_lua(L, mr);
}

TEST(an_override_on_one_instance_leaves_its_siblings_alone) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, HIERARCHY);
    cumr_resource *sibling = host_resource(L, "return Child:new(0)");
    assert_runs(L, "function mr:allocate() return nil, 'not this one' end");
    void *ptr;
    assert_fails(cumr_allocate(mr, 256, NULL, &ptr), CUMR_ERROR_REFUSED, "not this one");
    assert_stays_out_of_lua(L, sibling);
}

TEST(an_allocate_override_alone_keeps_releases_out_of_lua) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, HIERARCHY);
    assert_runs(L,
                "function Parent:allocate(...) note('asked') return Probe.allocate(self, ...) end");
    assert_ok(deallocate_elsewhere(mr, allocate(mr, 256)));
    assert_int_equal(probe.releases, 1);
    assert_notes("asked");
}

TEST(an_override_added_to_an_upstream_is_seen_through_the_adaptor) {
    lua_State *L = host_open();
    assert_runs(L, HIERARCHY);
    cumr_resource *adaptor = host_resource(L, "return cumr.Adaptor:new(mr)");
    assert_stays_out_of_lua(L, adaptor);
    void *ptr = allocate(adaptor, 256);
    assert_runs(L, "Parent.deallocate = seen");
    assert_ok(cumr_deallocate(adaptor, ptr));
    assert_notes("seen 256");
}

TEST(any_callable_is_an_override_and_anything_else_is_an_error) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, HIERARCHY);
    assert_runs(L, "mr.deallocate = setmetatable({}, { __call = function(_, ...) seen(...) end })");
    assert_ok(cumr_deallocate(mr, allocate(mr, 256)));
    assert_notes("seen 256");
    assert_runs(L, "mr.deallocate = 42");
    assert_fails(cumr_deallocate(mr, allocate(mr, 256)), CUMR_ERROR_SCRIPT, "call a number");
}

#define HAND_MADE                                                                                  \
    "Class = setmetatable({}, { __index = Probe })\n"                                              \
    "mr = setmetatable({}, { __index = Class })\n"                                                 \
    "mr:init(0)\n"                                                                                 \
    "return mr"

TEST(a_hand_made_class_is_asked_at_every_call) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, *state);
    assert_ok(cumr_deallocate(mr, allocate(mr, 1)));
    void *ptr = allocate(mr, 2);
    assert_runs(L, "rawset(Class, 'deallocate', recording(Probe, 'seen').deallocate)\n"
                   "function Class:allocate() return nil, 'no more' end");
    assert_ok(cumr_deallocate(mr, ptr));
    assert_fails(cumr_allocate(mr, 3, NULL, &ptr), CUMR_ERROR_REFUSED, "no more");
    assert_notes("seen 2");
    assert_int_equal(probe.releases, 2);
}

TEST(a_method_lookup_that_raises_is_an_error_of_the_script) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(L, HAND_MADE);
    void *ptr = allocate(mr, 256), *second;
    assert_runs(L, "getmetatable(mr).__index = function(_, key) error('no ' .. key) end");
    assert_fails(cumr_allocate(mr, 256, NULL, &second), CUMR_ERROR_SCRIPT, "no allocate");
    assert_fails(cumr_deallocate(mr, ptr), CUMR_ERROR_SCRIPT, "no deallocate");
    assert_int_equal(probe.releases, 1);
}

TEST(a_rawset_before_c_gets_the_resource_is_seen) {
    lua_State *L = host_open();
    assert_runs(L, HIERARCHY);
    cumr_resource *mr = host_resource(L, "rawset(mr, 'deallocate', seen)\n"
                                         "return cumr.Adaptor:new(mr)");
    assert_ok(cumr_deallocate(mr, allocate(mr, 256)));
    assert_notes("seen 256");
}

TEST(an_override_runs_after_the_coroutine_that_gave_the_resource_is_gone) {
    lua_State *L = host_open(), *coroutine = lua_newthread(L);
    cumr_resource *mr = host_resource(coroutine, "return recording(Probe, 'seen'):new(0)");
    lua_settop(L, 0);
    assert_runs(L, "cumr.collect()");
    assert_ok(cumr_deallocate(mr, allocate(mr, 256)));
    assert_notes("seen 256");
}

static int release_upvalue(lua_State *L) {
    cumr_status status = cumr_buffer_release(lua_touserdata(L, lua_upvalueindex(1)));
    lua_pushstring(L, cumr_status_name(status));
    return 1;
}

static void define_release(lua_State *L, cumr_resource *mr) {
    cumr_buffer *buffer;
    assert_ok(cumr_buffer_allocate(mr, 256, NULL, &buffer));
    lua_pushlightuserdata(L, buffer);
    lua_pushcclosure(L, release_upvalue, 1);
    lua_setglobal(L, "release");
}

TEST(no_error_crosses_the_frames_of_a_host_that_lua_called) {
    lua_State *L = host_open();
    define_release(L, host_resource(L, HIERARCHY));
    assert_runs(L, "function mr:deallocate() error('inside') end\n"
                   "note(coroutine.wrap(release)())");
    assert_notes("script");
    assert_int_equal(probe.releases, 1);
}

TEST(a_release_from_a_finalizer_older_than_the_module_is_done_by_c_alone) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    assert_runs(L, "old = setmetatable({}, { __gc = function() release() end })");
    luaL_requiref(L, "cumr", luaopen_cumr, 1);
    define_release(L, host_resource(L, "local mr = cumr.DeviceMemoryResource:new(0)\n"
                                       "function mr:deallocate() error('it ran') end\n"
                                       "return mr"));
    lua_close(L);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

static const char collecting[] = "mr = recording(Probe, 'freed'):new(0)\n"
                                 "Probe.allocate(mr, 1)\n"
                                 "function mr:allocate(size, stream)\n"
                                 "  local buffer = Probe.allocate(self, size, stream)\n"
                                 "  collectgarbage()\n"
                                 "  note('collected')\n"
                                 "  if size > 256 then cumr.poll() end\n"
                                 "  note('returning')\n"
                                 "  return buffer\n"
                                 "end\n"
                                 "return mr";

TEST(a_release_that_the_collector_starts_in_an_override_waits_for_its_return) {
    cumr_resource *mr = host_resource(host_open(), collecting);
    void *ptr = allocate(mr, 256);
    assert_notes("collected; returning; freed 1");
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(an_override_that_polls_lets_such_a_release_run) {
    cumr_resource *mr = host_resource(host_open(), collecting);
    void *ptr = allocate(mr, 512);
    assert_notes("collected; freed 1; returning");
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(a_queued_release_is_run_before_an_allocation_fails) {
    lua_State *L = host_open();
    cumr_resource *mr =
        host_resource(L, "return recording(Base, 'freed'):new(0, { max_size = '32MiB' })");
    assert_ok(deallocate_elsewhere(mr, allocate(mr, 20 * MIB)));
    assert_notes("");
    void *ptr = allocate(mr, 20 * MIB);
    assert_notes("freed 20971520");
    assert_ok(cumr_deallocate(mr, ptr));
}

static void keep_warning(void *user, const char *message, int is_continued) {
    (void)is_continued;
    size_t length = strlen(user);
    snprintf((char *)user + length, KIB - length, "%s", message);
}

TEST(an_error_with_no_caller_is_a_lua_warning_unless_the_host_takes_reports) {
    static char warnings[KIB];
    lua_State *L = host_open();
    lua_setwarnf(L, keep_warning, warnings);
    assert_runs(L, "mr = Probe:new(0)\n"
                   "function mr:deallocate(_, size) error('size ' .. size) end\n"
                   "mr:allocate(1)\n"
                   "cumr.collect()");
    assert_reported("size 1");
    assert_string_equal(warnings, "");
    cumr_set_report_callback(NULL, NULL);
    assert_runs(L, "mr:allocate(2) cumr.collect()");
    assert_contains(warnings, "size 2");
    assert_int_equal(probe.releases, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_WITH(an_override_is_seen_from_its_assignment_until_its_removal, "instance", "mr"),
        SCRIPTED_WITH(an_override_is_seen_from_its_assignment_until_its_removal, "class", "Child"),
        SCRIPTED_WITH(an_override_is_seen_from_its_assignment_until_its_removal, "inherited",
                      "Parent"),
        SCRIPTED_WITH(an_override_is_seen_from_its_assignment_until_its_removal, "the host's class",
                      "Probe"),
        SCRIPTED(putting_the_base_method_back_removes_the_override),
        SCRIPTED(an_override_on_one_instance_leaves_its_siblings_alone),
        SCRIPTED(an_allocate_override_alone_keeps_releases_out_of_lua),
        SCRIPTED(an_override_added_to_an_upstream_is_seen_through_the_adaptor),
        SCRIPTED(any_callable_is_an_override_and_anything_else_is_an_error),
        SCRIPTED_WITH(a_hand_made_class_is_asked_at_every_call, "hand-made instance", HAND_MADE),
        SCRIPTED_WITH(a_hand_made_class_is_asked_at_every_call, "extended",
                      "Class = setmetatable({}, { __index = Probe })\n"
                      "return Class:extend('Child'):new(0)"),
        SCRIPTED(a_method_lookup_that_raises_is_an_error_of_the_script),
        SCRIPTED(a_rawset_before_c_gets_the_resource_is_seen),
        SCRIPTED(an_override_runs_after_the_coroutine_that_gave_the_resource_is_gone),
        SCRIPTED(no_error_crosses_the_frames_of_a_host_that_lua_called),
        SCRIPTED(a_release_from_a_finalizer_older_than_the_module_is_done_by_c_alone),
        SCRIPTED(a_release_that_the_collector_starts_in_an_override_waits_for_its_return),
        SCRIPTED(an_override_that_polls_lets_such_a_release_run),
        SCRIPTED(a_queued_release_is_run_before_an_allocation_fails),
        SCRIPTED(an_error_with_no_caller_is_a_lua_warning_unless_the_host_takes_reports),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

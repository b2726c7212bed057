/* What C holds when a policy's state is gone. */
#include "c/script.h"

static const char pool[] = "return recording(Base, 'freed'):new(env.device, {})";
static const char mapped[] =
    "return recording(cumr.VirtualMemoryResource, 'freed'):new(env.device)";
static const char adaptor[] = "local inner = recording(Base, 'inner'):new(env.device, {})\n"
                              "return recording(cumr.Adaptor, 'outer'):new(inner)";
static const char routed[] =
    "local inner = recording(Base, 'inner'):new(env.device, {})\n"
    "local Router = cumr.MemoryResource:extend('Router')\n"
    "function Router:init() self.device = env.device end\n"
    "function Router:allocate(size, stream) return inner:allocate(size, stream) end\n"
    "return Router:new()";
static const char adopted[] =
    "local inner = cumr.VirtualMemoryResource:new(env.device)\n"
    "local mr = recording(cumr.MemoryResource, 'freed'):new()\n"
    "mr.device, mr.is_device_accessible = env.device, true\n"
    "function mr:allocate(size, stream) return self:adopt(inner:allocate(size, stream)) end\n"
    "return mr";
static const char slab[] = "local Slab = recording(cumr.Adaptor, 'freed')\n"
                           "local mr = Slab:new(Base:new(env.device, {}))\n"
                           "local slab, used = assert(mr.upstream:allocate(65536)), 0\n"
                           "function Slab:allocate(size)\n"
                           "  used = used + size\n"
                           "  return self:adopt(slab:slice(used - size, size))\n"
                           "end\n"
                           "return mr";
static const char viewed[] =
    "local mr = cumr.Adaptor:new(Base:new(env.device, {}))\n"
    "function mr:allocate(size, stream)\n"
    "  local outer <close> = assert(self.upstream:allocate(size + 512, stream))\n"
    "  return cumr.Buffer.from_handle(outer.ptr + 256, size, { mr = self, owner = outer })\n"
    "end\n"
    "return mr";

#define FOR_EACH_POLICY(test)                                                                      \
    SCRIPTED_WITH(test, "pool", pool), SCRIPTED_WITH(test, "VMM", mapped),                         \
        SCRIPTED_WITH(test, "adaptor", adaptor), SCRIPTED_WITH(test, "routed", routed),            \
        SCRIPTED_WITH(test, "adopted", adopted), SCRIPTED_WITH(test, "slab", slab),                \
        SCRIPTED_WITH(test, "handle with an owner", viewed)

static void assert_nothing_is_live(void) {
    for (cumr_live_kind kind = CUMR_LIVE_ALLOCATIONS; kind <= CUMR_LIVE_STREAMS; kind++)
        assert_live(kind, 0);
}

TEST(pointers_outlive_lua_and_are_freed_from_a_thread_with_no_context) {
    cumr_resource *mr = policy_open(*state);
    void *first = allocate(mr, 4 * KIB), *second = allocate(mr, KIB);
    queue_fill(first, 4 * KIB, 7, NULL);
    policy_close();

    assert_true(is_usable(second, KIB));
    assert_true(is_filled(first, 4 * KIB, 7, NULL));
    assert_ok(deallocate_elsewhere(mr, first));
    assert_true(is_usable(second, KIB));
    assert_int_equal(live_count(CUMR_LIVE_ALLOCATIONS), 1);
    assert_ok(deallocate_elsewhere(mr, second));
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    release_resources();
    assert_nothing_is_live();
    assert_notes("");
}

TEST(a_slice_of_a_buffer_outlives_lua_the_resource_and_the_stream) {
    cumr_resource *mr = policy_open(*state);
    cumr_stream *stream;
    cumr_buffer *buffer, *slice;
    assert_ok(cumr_stream_create(0, &stream));
    assert_ok(cumr_buffer_allocate(mr, KIB, cumr_stream_handle(stream), &buffer));
    assert_ok(cumr_buffer_write(buffer, 512, "before", 6, cumr_stream_handle(stream)));
    assert_ok(cumr_buffer_slice(buffer, 512, 12, &slice));
    cumr_stream_release(stream);
    policy_close();
    release_resources();
    assert_ok(cumr_buffer_release(buffer));

    char text[13] = "";
    assert_ok(cumr_buffer_write(slice, 6, " after", 6, NULL));
    assert_ok(cumr_buffer_read(slice, 0, text, 12, NULL));
    assert_string_equal(text, "before after");
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_ok(release_elsewhere(slice));
    assert_nothing_is_live();
    assert_notes("");
}

TEST(a_resource_that_allocates_in_lua_says_that_its_state_is_closed) {
    cumr_resource *mr = policy_open(routed);
    policy_close();
    void *ptr = &ptr;
    cumr_buffer *buffer;
    assert_fails(cumr_allocate(mr, KIB, NULL, &ptr), CUMR_ERROR_STATE_CLOSED, "closed");
    assert_null(ptr);
    assert_fails(cumr_buffer_allocate(mr, KIB, NULL, &buffer), CUMR_ERROR_STATE_CLOSED, "closed");
    assert_int_equal(cumr_resource_device(mr), 0);
}

TEST(a_resource_that_only_frees_in_lua_goes_on_allocating) {
    cumr_resource *mr = policy_open(adaptor);
    assert_ok(cumr_deallocate(mr, allocate(mr, KIB)));
    assert_notes("outer 1024; inner 1024");
    policy_close();
    assert_ok(allocate_elsewhere(mr, KIB));
    assert_notes("");
}

TEST(the_buffers_of_the_script_go_through_their_override_at_the_close) {
    policy_open("local mr = recording(Base, 'freed'):new(env.device, {})\n"
                "scratch = assert(mr:allocate(512, env.device:create_stream()))\n"
                "return mr");
    policy_close();
    assert_notes("freed 512");
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    assert_live(CUMR_LIVE_STREAMS, 0);
}

TEST(kept_blocks_are_freed_when_the_resource_ends) {
    cumr_resource *mr = policy_open("local mr = Probe:new(env.device)\n"
                                    "function mr:deallocate() end\n"
                                    "return mr");
    void *ptr = allocate(mr, KIB);
    assert_ok(cumr_deallocate(mr, ptr));
    policy_close();
    assert_fails(cumr_deallocate(mr, ptr), CUMR_ERROR_INVALID_ARGUMENT, "double free");
    assert_int_equal(probe.releases, 0);
    release_resources();
    assert_int_equal(probe.releases, 1);
    assert_int_equal(probe.ends, 1);
}

TEST(a_pointer_that_only_the_script_could_free_is_reported_as_leaked) {
    cumr_resource *mr =
        policy_open("local mr = cumr.MemoryResource:new()\n"
                    "function mr:allocate(size)\n"
                    "  return cumr.Buffer.from_handle(size * 16, size, { mr = self })\n"
                    "end\n"
                    "function mr:deallocate(ptr) note(ptr) end\n"
                    "return mr");
    void *early = allocate(mr, 16), *late = allocate(mr, 4 * KIB);
    assert_ok(cumr_deallocate(mr, early));
    assert_notes("256");
    policy_close();
    assert_int_equal(report_count(), 0);
    assert_ok(cumr_deallocate(mr, late));
    assert_int_equal(report_count(), 1);
    assert_reported("leaked 4096 bytes at 0x10000");
}

static cumr_status close_policy(void *user, const cumr_value *arguments, size_t count,
                                cumr_value *result) {
    (void)user, (void)arguments, (void)count, (void)result;
    policy_close();
    return CUMR_OK;
}

static const cumr_host_function closing = {"close", close_policy, NULL, 0};
static const cumr_host_function closing_unlocked = {"close", close_policy, NULL,
                                                    CUMR_HOST_FUNCTION_UNLOCKED};

TEST(a_close_inside_allocate_lets_that_call_finish) {
    cumr_resource *mr = policy_open_with("local mr = Base:new(env.device, {})\n"
                                         "mr.witness = witness('state')\n"
                                         "function mr:allocate(size, stream)\n"
                                         "  env.host.close()\n"
                                         "  note('went on')\n"
                                         "  return Base.allocate(self, size, stream)\n"
                                         "end\n"
                                         "return mr",
                                         *state, 1);
    void *ptr = allocate(mr, KIB), *second;
    assert_notes("went on; state collected");
    assert_true(is_usable(ptr, KIB));
    assert_fails(cumr_allocate(mr, KIB, NULL, &second), CUMR_ERROR_STATE_CLOSED, "closed");
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(a_close_inside_the_last_release_ends_everything) {
    cumr_resource *mr = policy_open_with("local mr = Base:new(env.device, {})\n"
                                         "function mr:deallocate(...)\n"
                                         "  env.host.close()\n"
                                         "  Base.deallocate(self, ...)\n"
                                         "  note('went on')\n"
                                         "end\n"
                                         "return mr",
                                         *state, 1);
    cumr_buffer *buffer;
    assert_ok(cumr_buffer_allocate(mr, KIB, NULL, &buffer));
    release_resources();
    assert_ok(cumr_buffer_release(buffer));
    assert_notes("went on");
    assert_nothing_is_live();
}

TEST(an_error_after_a_close_inside_a_callback_still_reaches_the_caller) {
    cumr_resource *mr = policy_open_with("local mr = Base:new(env.device, {})\n"
                                         "function mr:deallocate() error('at the end') end\n"
                                         "scratch = Base.allocate(mr, 256)\n"
                                         "function mr:allocate()\n"
                                         "  env.host.close()\n"
                                         "  return nil, 'shutting down'\n"
                                         "end\n"
                                         "return mr",
                                         &closing, 1);
    void *ptr;
    assert_fails(cumr_allocate(mr, KIB, NULL, &ptr), CUMR_ERROR_REFUSED, "shutting down");
    assert_reported("at the end");
}

TEST(a_callback_that_is_running_at_the_close_can_still_wait_unlocked) {
    cumr_resource *mr = policy_open_with("local mr = Base:new(env.device)\n"
                                         "function mr:allocate(size, stream)\n"
                                         "  env.host.close()\n"
                                         "  env.host.close()\n"
                                         "  return Base.allocate(self, size, stream)\n"
                                         "end\n"
                                         "return mr",
                                         &closing_unlocked, 1);
    assert_ok(allocate_elsewhere(mr, KIB));
}

TEST(a_close_inside_a_reload_takes_effect_after_it) {
    cumr_resource *mr = policy_open_with(pool, &closing, 1);
    void *ptr = allocate(mr, KIB);
    assert_ok(cumr_policy_reload(policy, script("env.host.close()\n"
                                                "kept = witness('state')\n"
                                                "return Probe:new(env.device)")));
    assert_notes("state collected");
    assert_ok(cumr_deallocate(mr, ptr));
    assert_ok(allocate_elsewhere(mr, KIB));
    assert_int_equal(probe.releases, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOR_EACH_POLICY(pointers_outlive_lua_and_are_freed_from_a_thread_with_no_context),
        FOR_EACH_POLICY(a_slice_of_a_buffer_outlives_lua_the_resource_and_the_stream),
        SCRIPTED(a_resource_that_allocates_in_lua_says_that_its_state_is_closed),
        SCRIPTED(a_resource_that_only_frees_in_lua_goes_on_allocating),
        SCRIPTED(the_buffers_of_the_script_go_through_their_override_at_the_close),
        SCRIPTED(kept_blocks_are_freed_when_the_resource_ends),
        SCRIPTED(a_pointer_that_only_the_script_could_free_is_reported_as_leaked),
        SCRIPTED_WITH(a_close_inside_allocate_lets_that_call_finish, "locked", &closing),
        SCRIPTED_WITH(a_close_inside_allocate_lets_that_call_finish, "unlocked", &closing_unlocked),
        SCRIPTED_WITH(a_close_inside_the_last_release_ends_everything, "locked", &closing),
        SCRIPTED_WITH(a_close_inside_the_last_release_ends_everything, "unlocked",
                      &closing_unlocked),
        SCRIPTED(an_error_after_a_close_inside_a_callback_still_reaches_the_caller),
        SCRIPTED(a_callback_that_is_running_at_the_close_can_still_wait_unlocked),
        SCRIPTED(a_close_inside_a_reload_takes_effect_after_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* A scripted cache under a C host, whose pointers the cache tracks in its own headers. */
#include "c/script.h"

#define PRELUDE "local Cache = cumr.CachingMemoryResource\n"

TEST(an_override_added_after_the_allocation_sees_its_release) {
    cumr_resource *mr = policy_open(PRELUDE "mr = Cache:new(env.device); return mr");
    void *small = allocate(mr, 1000), *large = allocate(mr, 3 * MIB);
    assert_ok(
        cumr_policy_reload(policy, script(PRELUDE "function mr:deallocate(ptr, size, stream)\n"
                                                  "  Cache.deallocate(self, ptr, size, stream)\n"
                                                  "  note(size .. ' ' .. self:usage().live_bytes)\n"
                                                  "end\n"
                                                  "return Cache:new(env.device)")));
    assert_ok(cumr_deallocate(mr, large));
    assert_ok(cumr_deallocate(mr, small));
    assert_notes("3145728 1000; 1000 0");
    assert_invalid(cumr_deallocate(mr, small), "double free");
}

TEST(a_kept_block_goes_to_nobody_else_and_is_freed_with_the_cache) {
    cumr_resource *mr = policy_open(PRELUDE "local mr = Cache:new(env.device)\n"
                                            "function mr.deallocate() end\n"
                                            "return mr");
    for (size_t size = KIB; size <= 4 * MIB; size *= 4096) {
        void *kept = allocate(mr, size);
        assert_ok(cumr_deallocate(mr, kept));
        assert_invalid(cumr_deallocate(mr, kept), "");
        void *next = allocate(mr, size);
        assert_ptr_not_equal(next, kept);
        assert_ok(cumr_deallocate(mr, next));
    }
    assert_live(CUMR_LIVE_ALLOCATIONS, 4);
}

TEST(on_exhausted_runs_for_a_c_caller_only_when_reclaiming_fails) {
    cumr_resource *mr = policy_open(PRELUDE "local mr = Cache:new(env.device, { limit = '8MiB' })\n"
                                            "local victim = mr:allocate(4 << 20)\n"
                                            "function mr.on_exhausted(_, size)\n"
                                            "  note(size); victim:close(); return true\n"
                                            "end\n"
                                            "return mr");
    assert_ok(cumr_deallocate(mr, allocate(mr, KIB)));
    assert_ok(cumr_deallocate(mr, allocate(mr, 4 * MIB)));
    assert_notes("");
    assert_ok(cumr_deallocate(mr, allocate(mr, 8 * MIB)));
    assert_notes("8388608");
}

TEST(pointers_outlive_the_script_and_keep_their_recorded_streams) {
    CUstream side = host_stream_create();
    cumr_resource *mr = policy_open(PRELUDE "return recording(Cache, 'cache'):new(env.device)");
    void *ptr = allocate(mr, KIB);
    assert_ok(cumr_record_stream(mr, ptr, side));
    late_read_begin(ptr, KIB, side);
    policy_close();
    assert_ok(cumr_deallocate(mr, ptr));
    resume_soon();
    release_resources();
    assert_true(has_waited_for_resume());
    late_read_end();
    assert_notes("");
    host_stream_destroy(side);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED(an_override_added_after_the_allocation_sees_its_release),
        SCRIPTED(a_kept_block_goes_to_nobody_else_and_is_freed_with_the_cache),
        SCRIPTED(on_exhausted_runs_for_a_c_caller_only_when_reclaiming_fails),
        SCRIPTED(pointers_outlive_the_script_and_keep_their_recorded_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

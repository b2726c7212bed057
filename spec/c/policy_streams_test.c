/* A host's own streams, which a policy may use only while the call that lent them lasts. */
#include "c/script.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char *handles(CUstream first, CUstream second) {
    static char text[64];
    snprintf(text, sizeof text, "%" PRIuPTR "; %" PRIuPTR, (uintptr_t)first, (uintptr_t)second);
    return text;
}

#define NOTING(expression)                                                                         \
    "local mr = Probe:new(env.device)\n"                                                           \
    "function mr:allocate(size, stream)\n"                                                         \
    "  note(" expression ")\n"                                                                     \
    "  return Probe.allocate(self, size, stream)\n"                                                \
    "end\n"                                                                                        \
    "function mr:deallocate(ptr, size, stream)\n"                                                  \
    "  note(" expression ")\n"                                                                     \
    "  return Probe.deallocate(self, ptr, size, stream)\n"                                         \
    "end\n"                                                                                        \
    "return mr"

TEST(overrides_get_the_stream_given_else_the_one_set_else_the_allocations) {
    cumr_resource *mr = policy_open(NOTING("stream.handle"));
    CUstream first = host_stream_create(), second = host_stream_create();
    assert_ok(deallocate_elsewhere(mr, allocate_on(mr, KIB, first)));
    assert_notes(handles(first, first));
    assert_ptr_equal(probe.stream, first);

    void *ptr = allocate_on(mr, KIB, first);
    host_stream_wait(second, first);
    assert_ok(cumr_deallocate_on(mr, ptr, second));
    assert_notes(handles(first, second));
    assert_ptr_equal(probe.stream, second);

    cumr_buffer *buffer;
    assert_ok(cumr_buffer_allocate(mr, KIB, second, &buffer));
    host_stream_wait(first, second);
    assert_ok(cumr_buffer_set_deallocation_stream(buffer, first));
    assert_ok(cumr_buffer_release(buffer));
    assert_notes(handles(second, first));
    host_stream_destroy(first);
    host_stream_destroy(second);
}

TEST(no_stream_is_the_default_stream_of_the_device) {
    cumr_resource *mr = policy_open(NOTING("stream == env.device.default_stream"));
    assert_ok(allocate_elsewhere(mr, KIB));
    assert_ok(cumr_deallocate(mr, allocate_on(mr, KIB, CU_STREAM_LEGACY)));
    assert_ok(deallocate_elsewhere(mr, allocate_on(mr, KIB, CU_STREAM_PER_THREAD)));
    assert_notes("true; true; true; true; false; false");
}

TEST(a_stream_keeps_its_id_and_a_reused_handle_gets_a_new_one) {
    cumr_resource *mr = policy_open("local ids, count = {}, 0\n"
                                    "local function number(stream)\n"
                                    "  collectgarbage()\n"
                                    "  if not ids[stream.id] then\n"
                                    "    count = count + 1\n"
                                    "    ids[stream.id] = count\n"
                                    "  end\n"
                                    "  return ids[stream.id]\n"
                                    "end\n" NOTING("number(stream)"));
    for (int round = 0; round < 2; round++) {
        CUstream stream = host_stream_create();
        for (int i = 0; i < 2; i++) assert_ok(cumr_deallocate(mr, allocate_on(mr, KIB, stream)));
        host_stream_destroy(stream);
    }
    assert_notes("1; 1; 1; 1; 2; 2; 2; 2");
}

/* Leaves a write pending on stream until the resume. The hold is on a stream that outlives it. */
static CUstream stall_with_a_write(void *ptr, CUstream stream) {
    CUstream blocker = host_stream_create();
    queue_fill(ptr, KIB, 0, stream);
    host_stream_sync(stream);
    hold(blocker);
    host_stream_wait(stream, blocker);
    queue_fill(ptr, KIB, 1, stream);
    return blocker;
}

static void finish(CUstream blocker) {
    assert_true(resume());
    assert_ok(cumr_device_sync(0));
    host_stream_destroy(blocker);
}

static const char keeping[] = "local mr = Probe:new(env.device)\n"
                              "function mr:deallocate() end\n"
                              "return mr";
static const char freeing_late[] = "local mr = Probe:new(env.device)\n"
                                   "function mr:deallocate(ptr, size, stream)\n"
                                   "  at_the_end = setmetatable({}, { __gc = function()\n"
                                   "    Probe.deallocate(self, ptr, size, stream)\n"
                                   "  end })\n"
                                   "end\n"
                                   "return mr";
static const char slab[] = "local mr = cumr.Adaptor:new(Probe:new(env.device))\n"
                           "local slab = assert(mr.upstream:allocate(65536))\n"
                           "env.device:sync()\n"
                           "function mr:allocate(size) return self:adopt(slab:slice(0, size)) end\n"
                           "return mr";
static const char lazy_slab[] = "local mr = cumr.Adaptor:new(Probe:new(env.device))\n"
                                "function mr:allocate(size, stream)\n"
                                "  self.slab = assert(self.upstream:allocate(65536, stream))\n"
                                "  return self.slab:slice(0, size)\n"
                                "end\n"
                                "return mr";

TEST(memory_that_the_script_kept_is_released_after_the_work_of_a_destroyed_stream) {
    cumr_resource *mr = policy_open(*state);
    CUstream stream = host_stream_create();
    void *ptr = allocate_on(mr, KIB, stream);
    CUstream blocker = stall_with_a_write(ptr, stream);
    assert_ok(cumr_deallocate(mr, ptr));
    host_stream_destroy(stream);
    assert_int_equal(probe.releases, 0);

    policy_close();
    release_resources();
    assert_int_equal(probe.releases, 1);
    assert_true(probe.was_busy);
    assert_ptr_not_equal(probe.stream, stream);
    finish(blocker);
}

TEST(a_slab_waits_for_a_stream_whose_slice_is_freed_after_the_close) {
    cumr_resource *mr = policy_open(slab);
    CUstream stream = host_stream_create();
    void *ptr = allocate_on(mr, KIB, stream);
    policy_close();
    CUstream blocker = stall_with_a_write(ptr, stream);
    assert_ok(deallocate_elsewhere(mr, ptr));
    host_stream_destroy(stream);
    assert_int_equal(probe.releases, 1);
    assert_true(probe.was_busy);
    finish(blocker);
}

TEST(a_free_list_reuses_a_block_on_another_stream_after_a_wait) {
    cumr_resource *mr =
        policy_open("local mr, free = Probe:new(env.device), {}\n"
                    "function mr:allocate(size, stream)\n"
                    "  local block = table.remove(free)\n"
                    "  if not block then return Probe.allocate(self, size, stream) end\n"
                    "  stream:wait(block.stream)\n"
                    "  return cumr.Buffer.from_handle(block.ptr, size, { mr = self })\n"
                    "end\n"
                    "function mr:deallocate(ptr, _, stream)\n"
                    "  table.insert(free, { ptr = ptr, stream = stream })\n"
                    "end\n"
                    "return mr");
    bool destroys_first = *state != NULL;
    CUstream first = host_stream_create();
    void *ptr = allocate_on(mr, KIB, first);
    CUstream blocker = stall_with_a_write(ptr, first);
    assert_ok(cumr_deallocate(mr, ptr));
    if (destroys_first) host_stream_destroy(first);

    CUstream second = host_stream_create();
    assert_ptr_equal(allocate_on(mr, KIB, second), ptr);
    queue_fill(ptr, KIB, 2, second);
    assert_false(stream_is_idle(second));
    finish(blocker);
    assert_true(is_filled(ptr, KIB, 2, second));
    assert_ok(cumr_deallocate(mr, ptr));
    assert_int_equal(probe.allocations, 1);
    if (!destroys_first) host_stream_destroy(first);
    host_stream_destroy(second);
}

TEST(memory_that_a_script_hands_out_again_follows_the_streams_recorded_for_it) {
    cumr_resource *mr = policy_open(
        "local mr, slab = Base:new(env.device), Base:new(env.device, {}):allocate(1024)\n"
        "function mr:allocate(size, stream)\n"
        "  return cumr.Buffer.from_handle(slab.ptr, size, { mr = self, stream = stream })\n"
        "end\n"
        "function mr:deallocate() end\n"
        "return mr");
    assert_ok(cumr_device_sync(0));
    CUstream home = host_stream_create(), side = host_stream_create();
    void *ptr = allocate_on(mr, KIB, home);
    host_stream_sync(home);
    assert_ok(cumr_record_stream(mr, ptr, side));
    late_read_begin(ptr, KIB, side);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_ptr_equal(allocate_on(mr, KIB, home), ptr);
    queue_fill(ptr, KIB, 'n', home);
    late_read_end();
    assert_ok(cumr_deallocate(mr, ptr));
    host_stream_destroy(home);
    host_stream_destroy(side);
}

TEST(a_pointer_is_released_after_the_work_on_a_slice_that_its_override_made) {
    cumr_resource *mr =
        policy_open("local mr, side = Probe:new(env.device), env.device:create_stream()\n"
                    "function mr:allocate(size, stream)\n"
                    "  local buffer = Probe.allocate(self, size, stream)\n"
                    "  buffer:slice(0, 256):close(side)\n"
                    "  return buffer\n"
                    "end\n"
                    "note(side.handle)\n"
                    "return mr");
    CUstream side = (CUstream)(uintptr_t)strtoull(take_notes(), NULL, 10);
    void *ptr = allocate(mr, KIB);
    assert_ok(cumr_device_sync(0));
    late_read_begin(ptr, KIB, side);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_true(probe.was_busy);
    late_read_end();
}

TEST(a_script_that_remembers_a_stream_can_use_it_after_the_host_destroyed_it) {
    cumr_resource *mr = policy_open("local mr = Probe:new(env.device)\n"
                                    "function mr:allocate(size, stream)\n"
                                    "  if last then\n"
                                    "    local scratch <close> = Probe.allocate(self, 4, last)\n"
                                    "    scratch:write('text')\n"
                                    "    last:sync()\n"
                                    "    note(scratch:read(), last == stream)\n"
                                    "  end\n"
                                    "  last = stream\n"
                                    "  return Probe.allocate(self, size, stream)\n"
                                    "end\n"
                                    "return mr");
    CUstream stream = host_stream_create();
    assert_ok(cumr_deallocate(mr, allocate_on(mr, KIB, stream)));
    host_stream_destroy(stream);
    assert_ok(allocate_elsewhere(mr, KIB));
    assert_notes("text false");
}

TEST(a_release_on_a_capturing_stream_runs_its_override_and_spares_the_capture) {
    cumr_resource *mr = policy_open("return recording(Base, 'freed'):new(env.device)");
    CUstream stream = host_stream_create();
    void *ptr = allocate_on(mr, KIB, stream);
    capture_begin(stream);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_notes("freed 1024");
    assert_true(capture_end());
    host_stream_destroy(stream);
    cumr_poll();
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

#define KEPT(label, body)                                                                          \
    SCRIPTED_WITH(memory_that_the_script_kept_is_released_after_the_work_of_a_destroyed_stream,    \
                  label, body)

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED(overrides_get_the_stream_given_else_the_one_set_else_the_allocations),
        SCRIPTED(no_stream_is_the_default_stream_of_the_device),
        SCRIPTED(a_stream_keeps_its_id_and_a_reused_handle_gets_a_new_one),
        KEPT("a block that C frees", keeping),
        KEPT("a block that the script frees", freeing_late),
        KEPT("a slab", slab),
        KEPT("a slab from that stream", lazy_slab),
        SCRIPTED(a_slab_waits_for_a_stream_whose_slice_is_freed_after_the_close),
        SCRIPTED(a_free_list_reuses_a_block_on_another_stream_after_a_wait),
        SCRIPTED_WITH(a_free_list_reuses_a_block_on_another_stream_after_a_wait,
                      "the first is destroyed", 1),
        SCRIPTED(memory_that_a_script_hands_out_again_follows_the_streams_recorded_for_it),
        SCRIPTED(a_pointer_is_released_after_the_work_on_a_slice_that_its_override_made),
        SCRIPTED(a_script_that_remembers_a_stream_can_use_it_after_the_host_destroyed_it),
        SCRIPTED(a_release_on_a_capturing_stream_runs_its_override_and_spares_the_capture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

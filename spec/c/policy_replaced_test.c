/* A policy's handle still reaches the resources that reloads have replaced, and a script's trim. */
#include "c/script.h"

#define CACHE "return cumr.Stats:new(cumr.CachingMemoryResource:new(env.device))"
#define VIRTUAL "return cumr.VirtualMemoryResource:new(env.device)"
#define NOTING_TRIM                                                                                \
    "local mr = cumr.CachingMemoryResource:new(env.device)\n"                                      \
    "function mr:trim(keep) note(keep) return cumr.CachingMemoryResource.trim(self, keep) end\n"

static void reload(const char *body) {
    assert_ok(cumr_policy_reload(policy, script(body)));
}

static size_t pages(void) {
    return live_count(CUMR_LIVE_PHYSICAL_ALLOCATIONS);
}

/* Returns a small block that keeps the resource alive. */
static void *leave_free_memory(cumr_resource *mr, size_t size) {
    void *small = allocate(mr, 256);
    assert_ok(cumr_deallocate(mr, allocate(mr, size)));
    assert_ok(cumr_device_sync(0));
    return small;
}

TEST(a_trim_reaches_every_replaced_cache) {
    cumr_resource *mr = policy_open(CACHE);
    void *first = leave_free_memory(mr, 100 * MIB);
    reload(CACHE);
    void *second = leave_free_memory(mr, 100 * MIB);
    reload(CACHE);
    assert_true(pages() > 2);
    assert_ok(cumr_resource_trim(mr, 0));
    assert_int_equal(pages(), 2);
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, second));
}

TEST(a_lack_of_memory_trims_a_replaced_cache) {
    skip_unless_simulated();
    configure_simulator(256 * MIB, 0);
    cumr_resource *mr = policy_open(CACHE);
    void *first = leave_free_memory(mr, 200 * MIB);
    reload(CACHE);
    void *second = leave_free_memory(mr, 200 * MIB);
    reload(VIRTUAL);
    assert_ok(cumr_deallocate(mr, allocate(mr, 200 * MIB)));
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, second));
}

static void *take_much(cumr_resource *mr) {
    void *ptr;
    cumr_status status = cumr_allocate(mr, 200 * MIB, NULL, &ptr);
    return status == CUMR_OK ? ptr : NULL;
}

TEST(a_lack_of_memory_has_a_free_list_in_lua_give_its_blocks_back) {
    skip_unless_simulated();
    configure_simulator(256 * MIB, 0);
    cumr_resource *lists =
        policy_open("return loadfile('" SOURCE_DIR "/examples/free_list.lua')(env)");
    cumr_resource *other = source_cache(0);
    assert_ok(cumr_deallocate(lists, take_much(lists)));
    void *ptr = take_much(other);
    assert_non_null(ptr);
    assert_ok(cumr_deallocate(other, ptr));
    cumr_resource_release(other);
}

TEST(a_lack_of_memory_does_not_call_trim_in_the_middle_of_an_override) {
    skip_unless_simulated();
    configure_simulator(256 * MIB, 0);
    cumr_resource *mr = policy_open(
        NOTING_TRIM "local pages = cumr.VirtualMemoryResource:new(env.device)\n"
                    "function mr:allocate(size, stream) return pages:allocate(size, stream) end\n"
                    "function mr:deallocate() end return mr");
    void *ptr = take_much(mr);
    assert_null(take_much(mr));
    assert_notes("");
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(a_trim_runs_the_override_once_also_beneath_an_adaptor_and_after_a_reload) {
    cumr_resource *mr = policy_open(NOTING_TRIM "return cumr.Stats:new(mr)");
    void *ptr = leave_free_memory(mr, 100 * MIB);
    assert_ok(cumr_resource_trim(mr, 7));
    assert_int_equal(pages(), 1);
    reload("return env.previous");
    assert_ok(cumr_resource_trim(mr, 8));
    reload(CACHE);
    assert_ok(cumr_resource_trim(mr, 9));
    assert_notes("7; 8; 9");
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(a_trim_that_raises_fails_and_without_lua_the_base_trims) {
    cumr_resource *mr = policy_open(NOTING_TRIM "function mr:trim() error('no') end return mr");
    void *ptr = leave_free_memory(mr, 100 * MIB);
    assert_fails(cumr_resource_trim(mr, SIZE_MAX), CUMR_ERROR_SCRIPT, "no");
    policy_close();
    assert_ok(cumr_resource_trim(mr, 0));
    assert_int_equal(pages(), 1);
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(buffers_from_before_a_reload_sleep_wake_and_grow) {
    cumr_resource *mr = policy_open(VIRTUAL);
    cumr_buffer *old = source_buffer(mr, 2 * MIB, NULL), *grown;
    size_t bytes;
    char byte = 'o';
    assert_ok(cumr_buffer_write(old, 0, &byte, 1, NULL));
    reload(VIRTUAL);
    cumr_buffer *recent = source_buffer(mr, 2 * MIB, NULL);
    assert_ok(cumr_virtual_sleep(mr, NULL, &bytes));
    assert_int_equal(bytes, 4 * MIB);
    reload(CACHE);
    assert_ok(cumr_virtual_wake(mr, NULL, &bytes));
    assert_int_equal(bytes, 4 * MIB);
    assert_ok(cumr_virtual_modify_allocation(mr, old, 4 * MIB, NULL, &grown));
    assert_ok(cumr_buffer_release(old));
    assert_ok(cumr_buffer_release(recent));
    byte = 0;
    assert_ok(cumr_buffer_read(grown, 0, &byte, 1, NULL));
    assert_int_equal(byte, 'o');
    assert_ok(cumr_buffer_release(grown));
    assert_invalid(cumr_virtual_wake(mr, NULL, NULL), "no tag of the cache may sleep");
}

TEST(waking_is_all_or_nothing_across_reloads) {
    skip_unless_simulated();
    configure_simulator(6 * MIB, 0);
    cumr_resource *mr = policy_open(VIRTUAL);
    cumr_buffer *old = source_buffer(mr, 2 * MIB, NULL);
    reload(VIRTUAL);
    cumr_buffer *recent = source_buffer(mr, 2 * MIB, NULL);
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    void *intruder = allocate(mr, 4 * MIB);
    assert_fails(cumr_virtual_wake(mr, NULL, NULL), CUMR_ERROR_OUT_OF_MEMORY, "sleeps on");
    assert_true(cumr_buffer_is_asleep(old) && cumr_buffer_is_asleep(recent));
    assert_ok(cumr_deallocate(mr, intruder));
    assert_ok(cumr_buffer_release(old));
    assert_ok(cumr_buffer_release(recent));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED(a_trim_reaches_every_replaced_cache),
        SCRIPTED(a_lack_of_memory_trims_a_replaced_cache),
        SCRIPTED(a_lack_of_memory_has_a_free_list_in_lua_give_its_blocks_back),
        SCRIPTED(a_lack_of_memory_does_not_call_trim_in_the_middle_of_an_override),
        SCRIPTED(a_trim_runs_the_override_once_also_beneath_an_adaptor_and_after_a_reload),
        SCRIPTED(a_trim_that_raises_fails_and_without_lua_the_base_trims),
        SCRIPTED(buffers_from_before_a_reload_sleep_wake_and_grow),
        SCRIPTED(waking_is_all_or_nothing_across_reloads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Sweeps of sleep and wake, from C and from Lua. */
#include "c/sweep_lua.h"

#define CHUNK (2 * MIB)

/* Three chunks: one in two mappings, one that is read-only, and one alone. */
static cumr_resource *mr;
static cumr_buffer *buffers[3];

static void allocate_all(void) {
    const cumr_virtual_memory_options read_only = {sizeof read_only,
                                                   .self_access = CUMR_ACCESS_READ};
    mr = source_create(SOURCE_VMM);
    for (int i = 0; i < 2; i++) {
        buffers[i] = source_buffer(mr, KIB, NULL);
        assert_ok(cumr_buffer_fill(buffers[i], "a", 1, NULL));
    }
    assert_ok(cumr_virtual_modify_allocation(mr, buffers[0], 4 * CHUNK, &read_only, &buffers[2]));
}

static void release_all(void) {
    for (size_t i = 0; i < COUNT_OF(buffers); i++) assert_ok(cumr_buffer_release(buffers[i]));
    cumr_resource_release(mr);
}

static void assert_wakes_whole(void) {
    assert_ok(cumr_virtual_wake(mr, NULL, NULL));
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        assert_true(is_filled(cumr_buffer_ptr(buffers[i]), KIB, 'a', NULL));
    release_all();
}

static void a_sleep_that_fails_loses_nothing(void) {
    allocate_all();
    FAULTED(cumr_virtual_sleep(mr, &(cumr_sleep_options){.struct_size = sizeof(cumr_sleep_options)},
                               NULL));
    assert_wakes_whole();
}

static void a_sleep_that_fails_can_be_finished(void) {
    allocate_all();
    FAULTED(cumr_virtual_sleep(mr, NULL, NULL));
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 0);
    assert_wakes_whole();
}

static void a_waking_is_all_or_nothing(void) {
    allocate_all();
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    bool has_woken = FAULTED(cumr_virtual_wake(mr, NULL, NULL));
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, has_woken ? 3 : 0);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        FAULTED_VOID(assert_int_equal(cumr_buffer_is_asleep(buffers[i]), !has_woken));
    assert_wakes_whole();
}

static void a_waking_that_fails_after_a_discard_can_be_repeated(void) {
    allocate_all();
    assert_ok(cumr_virtual_sleep(
        mr, &(cumr_sleep_options){sizeof(cumr_sleep_options), .discard = true}, NULL));
    FAULTED(cumr_virtual_wake(mr, NULL, NULL));
    assert_ok(cumr_virtual_wake(mr, NULL, NULL));
    assert_true(is_usable(cumr_buffer_ptr(buffers[1]), KIB));
    release_all();
}

static void a_trim_that_fails_keeps_the_copies_that_are_needed(void) {
    allocate_all();
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_ok(cumr_virtual_wake(mr, NULL, NULL));
    FAULTED(cumr_resource_trim(mr, 0));
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_wakes_whole();
}

static void a_sleeping_buffer_is_released_whatever_fails(void) {
    allocate_all();
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    FAULTED(cumr_buffer_release(buffers[1]));
    buffers[1] = cumr_buffer_retain(buffers[0]);
    assert_wakes_whole();
}

/* Two tags on a cache under a Quota, which has room for one of them. */
static void allocate_models(void) {
    cumr_resource *cache = source_cache(64 * MIB);
    assert_ok(cumr_quota_create(cache, &mr));
    cumr_resource_release(cache);
    assert_ok(cumr_let_sleep("m/*", NULL));
    for (int i = 0; i < 3; i++) {
        assert_ok(cumr_tag_set(i ? "m/b" : "m/a"));
        buffers[i] = source_buffer(mr, i == 1 ? KIB : CHUNK, NULL);
        assert_ok(cumr_buffer_fill(buffers[i], "a", 1, NULL));
    }
    assert_ok(cumr_tag_set(NULL));
}

static void assert_all_wakes_and_is_charged(void) {
    cumr_quota_usage usage = {.struct_size = sizeof usage};
    assert_ok(cumr_virtual_wake(mr, NULL, NULL));
    assert_ok(cumr_quota_get_usage(mr, NULL, &usage));
    assert_int_equal(usage.used_bytes, 2 * CHUNK + KIB);
    assert_ok(cumr_host_copies_configure(NULL));
    assert_wakes_whole();
}

static void a_staged_sleep_of_the_cache_that_fails_loses_nothing(void) {
    const cumr_host_copies_options options = {sizeof options, .pinned_limit = 2 * CHUNK,
                                              .directory = "/tmp"};
    allocate_models();
    FAULTED(cumr_host_copies_configure(&options));
    FAULTED(cumr_virtual_sleep(mr, NULL, NULL));
    assert_all_wakes_and_is_charged();
}

static void an_exchange_that_fails_loses_nothing(void) {
    allocate_models();
    assert_ok(cumr_virtual_sleep(
        mr, &(cumr_sleep_options){sizeof(cumr_sleep_options), .tag = "m/b"}, NULL));
    bool has_woken = FAULTED(
        cumr_virtual_wake(mr, &(cumr_wake_options){sizeof(cumr_wake_options), "m/b", "m/a"}, NULL));
    for (int i = 1; i < 3; i++) assert_int_equal(cumr_buffer_is_asleep(buffers[i]), !has_woken);
    assert_all_wakes_and_is_charged();
}

static void ignore_sleeper(void *user, const cumr_sleeper *sleeper) {
    (void)user, (void)sleeper;
}

static void a_tag_gets_pages_of_its_own_or_nothing(void) {
    cumr_host_copies_usage usage = {.struct_size = sizeof usage};
    void *ptr;
    mr = source_cache(64 * MIB);
    assert_ok(cumr_tag_set("m/a"));
    FAULTED(cumr_let_sleep("m/*", NULL));
    if (FAULTED(cumr_stay_awake_begin("m/a"))) FAULTED(cumr_stay_awake_end("m/a"));
    if (FAULTED(cumr_allocate(mr, KIB, NULL, &ptr))) assert_ok(cumr_deallocate(mr, ptr));
    FAULTED(cumr_sleepers_visit(mr, ignore_sleeper, NULL));
    FAULTED(cumr_host_copies_get_usage(&usage));
    assert_serves(mr);
    assert_ok(cumr_tag_set(NULL));
    cumr_resource_release(mr);
}

#define CACHE                                                                                      \
    "cumr.let_sleep('m/*') local mr = cumr.CachingMemoryResource:new(0, { limit = '64MiB' }) "     \
    "local buffer = cumr.with_tag('m/a', mr.allocate, mr, 256) buffer:fill('a') "

#define VIRTUAL                                                                                    \
    "local mr = cumr.VirtualMemoryResource:new(0) local buffer = mr:allocate(256) "                \
    "buffer:fill('a') "

/* clang-format off */
static const sweep rows[] = {
    SWEEP(a_sleep_that_fails_loses_nothing, DRIVER),
    SWEEP(a_sleep_that_fails_can_be_finished, DRIVER),
    SWEEP(a_waking_is_all_or_nothing, DRIVER),
    SWEEP(a_waking_that_fails_after_a_discard_can_be_repeated, DRIVER),
    SWEEP(a_trim_that_fails_keeps_the_copies_that_are_needed, DRIVER),
    SWEEP(a_sleeping_buffer_is_released_whatever_fails, DRIVER),
    SWEEP(a_staged_sleep_of_the_cache_that_fails_loses_nothing, DRIVER | HOST),
    SWEEP(an_exchange_that_fails_loses_nothing, DRIVER | HOST),
    SWEEP(a_tag_gets_pages_of_its_own_or_nothing, DRIVER | HOST, .flags = MAY_LEAK),
    MEMBER("MemoryResource.sleepers", CACHE, "return mr:sleepers()", "result[1].tag == buffer.tag", HEAPS),
    MEMBER("let_sleep", "", "cumr.let_sleep('m/*', {})", "true", NONE),
    MEMBER("stay_awake", CACHE, "return cumr.stay_awake('m', mr.usage, mr)", "mr:sleep() and buffer.is_asleep", NONE),
    MEMBER("configure_host_copies", "", "cumr.configure_host_copies {}", "true", NONE),
    MEMBER("host_copies_usage", "", "return cumr.host_copies_usage()", "result.file_bytes", LUA),
    MEMBER("MemoryResource.modify_allocation", "local mr = cumr.Quota:new(cumr.Trace:new(cumr.VirtualMemoryResource:new(0))) "
           "local buffer = mr:allocate(256) ", "return mr:modify_allocation(buffer, '4MiB')",
           "mr:usage().used_bytes == 4 << 20", ALL, .flags = MAY_LEAK),
    MEMBER("MemoryResource.sleep", VIRTUAL, "return mr:sleep {}",
           "buffer.is_asleep and mr:wake() and buffer:read(0, 1) == 'a'", DRIVER),
    MEMBER("MemoryResource.wake", VIRTUAL "mr:sleep()", "return mr:wake {}",
           "buffer:read(0, 1) == 'a'", DRIVER),
    MEMBER("Buffer.is_asleep", VIRTUAL "mr:sleep()", "return buffer.is_asleep", "result", NONE),
};
/* clang-format on */

int main(int argc, char **argv) {
    return sweep_main(&(sweep_table){.rows = rows, .count = COUNT_OF(rows)}, argc, argv);
}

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
    MEMBER("VirtualMemoryResource.sleep", VIRTUAL, "return mr:sleep {}",
           "buffer.is_asleep and mr:wake() and buffer:read(0, 1) == 'a'", DRIVER),
    MEMBER("VirtualMemoryResource.wake", VIRTUAL "mr:sleep()", "return mr:wake {}",
           "buffer:read(0, 1) == 'a'", DRIVER),
    MEMBER("Buffer.is_asleep", VIRTUAL "mr:sleep()", "return buffer.is_asleep", "result", NONE),
};
/* clang-format on */

int main(int argc, char **argv) {
    return sweep_main(&(sweep_table){.rows = rows, .count = COUNT_OF(rows)}, argc, argv);
}

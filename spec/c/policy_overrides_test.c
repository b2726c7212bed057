/* What a C caller gets from overrides that refuse, fail or misbehave. */
#include "c/script.h"

#include <stdio.h>

/* The override runs statement for any size but 1, which shows that the policy still works. */
static cumr_resource *open_allocating(const char *statement) {
    char body[1024];
    snprintf(body, sizeof body,
             "local mr = recording(Probe, 'freed'):new(env.device)\n"
             "local function base(size) return Probe.allocate(mr, size) end\n"
             "function mr:allocate(size, stream)\n"
             "  if size == 1 then return base(1) end\n"
             "  %s\n"
             "end\n"
             "return mr",
             statement);
    return policy_open(body);
}

typedef struct {
    const char *statement;
    cumr_status status;
    const char *cause;
} failure;

#define FAILING(label, ...)                                                                        \
    SCRIPTED_WITH(a_failed_allocate_names_its_cause_and_leaks_nothing, label,                      \
                  (&(failure){__VA_ARGS__}))

TEST(a_failed_allocate_names_its_cause_and_leaks_nothing) {
    const failure *expected = *state;
    cumr_resource *mr = open_allocating(expected->statement);
    void *ptr = &ptr;
    cumr_buffer *buffer = (cumr_buffer *)&buffer;
    assert_fails(cumr_allocate(mr, KIB, NULL, &ptr), expected->status, expected->cause);
    assert_null(ptr);
    assert_fails(cumr_buffer_allocate(mr, KIB, NULL, &buffer), expected->status, expected->cause);
    assert_null(buffer);
    assert_fails(cumr_allocate_aligned(mr, KIB, 512, NULL, &ptr), expected->status,
                 expected->cause);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    assert_ok(allocate_elsewhere(mr, 1));
    assert_int_equal(probe.releases, probe.allocations);
}

TEST(no_override_runs_for_an_empty_or_impossible_request) {
    cumr_resource *mr = open_allocating("error('it ran')");
    cumr_buffer *buffer;
    void *ptr;
    assert_null(allocate(mr, 0));
    assert_ok(cumr_deallocate(mr, NULL));
    assert_ok(cumr_buffer_allocate(mr, 0, NULL, &buffer));
    assert_ok(cumr_buffer_release(buffer));
    assert_fails(cumr_allocate(mr, SIZE_MAX, NULL, &ptr), CUMR_ERROR_INVALID_ARGUMENT, "too large");
    assert_notes("");
}

TEST(a_larger_buffer_is_accepted_and_released_whole) {
    cumr_resource *mr = open_allocating("return base(2 * size)");
    cumr_buffer *buffer;
    assert_ok(cumr_deallocate(mr, allocate(mr, 100)));
    assert_ok(cumr_buffer_allocate(mr, 300, NULL, &buffer));
    assert_int_equal(cumr_buffer_size(buffer), 600);
    assert_ok(cumr_buffer_release(buffer));
    assert_notes("freed 200; freed 600");
}

TEST(an_aligned_pointer_is_released_as_the_block_that_the_script_gave) {
    cumr_resource *mr = open_allocating("given = base(size) note('freed', size) return given");
    void *ptr;
    char asked[64];
    assert_ok(cumr_allocate_aligned(mr, KIB, 64 * KIB, NULL, &ptr));
    snprintf(asked, sizeof asked, "%s", take_notes());
    assert_int_equal((uintptr_t)ptr % (64 * KIB), 0);
    assert_true(is_usable(ptr, KIB));
    assert_ok(cumr_deallocate(mr, ptr));
    assert_notes(asked);
}

TEST(the_script_cannot_free_a_buffer_that_it_gave_to_c) {
    cumr_resource *mr = open_allocating("if given then given:close() end\n"
                                        "given = base(size)\n"
                                        "return given");
    void *first = allocate(mr, KIB), *second = allocate(mr, KIB);
    assert_notes("");
    assert_true(is_usable(first, KIB));
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, second));
}

TEST(the_same_memory_is_not_given_to_two_callers) {
    cumr_resource *mr = open_allocating("slab = slab or base(4096) return slab:slice(0, size)");
    void *first = allocate(mr, KIB), *second;
    assert_fails(cumr_allocate(mr, KIB, NULL, &second), CUMR_ERROR_SCRIPT, "still has");
    assert_ok(cumr_deallocate(mr, first));
    assert_ptr_equal(allocate(mr, KIB), first);
    assert_ok(cumr_deallocate(mr, first));
}

TEST(a_double_free_or_a_stray_pointer_runs_no_override) {
    cumr_resource *mr = open_allocating("return base(size)");
    cumr_buffer *buffer;
    assert_ok(cumr_buffer_allocate(mr, 512, NULL, &buffer));
    char *ptr = allocate(mr, KIB);
    assert_fails(cumr_deallocate(mr, ptr + 256), CUMR_ERROR_INVALID_ARGUMENT, "not out");
    assert_fails(cumr_deallocate(mr, cumr_buffer_ptr(buffer)), CUMR_ERROR_INVALID_ARGUMENT,
                 "not out");
    assert_ok(cumr_deallocate(mr, ptr));
    assert_fails(cumr_deallocate(mr, ptr), CUMR_ERROR_INVALID_ARGUMENT, "double free");
    assert_ok(cumr_buffer_release(buffer));
    assert_notes("freed 1024; freed 512");
}

typedef struct {
    const char *statement, *cause;
} raising;

#define RAISING(label, ...)                                                                        \
    SCRIPTED_WITH(a_deallocate_that_raises_gives_its_block_up_once, label,                         \
                  (&(raising){__VA_ARGS__}))

TEST(a_deallocate_that_raises_gives_its_block_up_once) {
    const raising *expected = *state;
    char body[256];
    snprintf(body, sizeof body,
             "local mr = Probe:new(env.device) function mr:deallocate(...) %s end return mr",
             expected->statement);
    cumr_resource *mr = policy_open(body);
    cumr_buffer *buffer;
    void *ptr = allocate(mr, KIB);
    assert_ok(cumr_buffer_allocate(mr, KIB, NULL, &buffer));
    assert_fails(cumr_deallocate(mr, ptr), CUMR_ERROR_SCRIPT, expected->cause);
    assert_fails(cumr_deallocate(mr, ptr), CUMR_ERROR_INVALID_ARGUMENT, "double free");
    assert_fails(release_elsewhere(buffer), CUMR_ERROR_SCRIPT, expected->cause);
    assert_int_equal(probe.releases, 2);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(an_error_of_an_upstream_override_reaches_the_caller) {
    cumr_resource *mr = policy_open("local inner = Probe:new(env.device)\n"
                                    "function inner:deallocate() error('from below') end\n"
                                    "return recording(cumr.Adaptor, 'outer'):new(inner)");
    assert_fails(allocate_elsewhere(mr, KIB), CUMR_ERROR_SCRIPT, "from below");
    assert_notes("outer 1024");
    assert_int_equal(probe.releases, 1);
}

TEST(a_wrapped_pointer_goes_through_the_override) {
    cumr_resource *mr = policy_open("local mr = cumr.MemoryResource:new()\n"
                                    "function mr:deallocate(...) note(...) end\n"
                                    "return mr");
    cumr_buffer *buffer, *twin;
    assert_ok(cumr_buffer_from_handle((void *)4096, 16, mr, NULL, NULL, &buffer));
    assert_fails(cumr_buffer_from_handle((void *)4096, 16, mr, NULL, NULL, &twin),
                 CUMR_ERROR_INVALID_ARGUMENT, "already out");
    assert_ok(cumr_buffer_release(buffer));
    assert_notes("4096 16 nil");
    assert_fails(allocate_elsewhere(mr, 16), CUMR_ERROR_NOT_SUPPORTED, "must define allocate");
}

#define SMALL_POOL "local mr = Base:new(env.device, { max_size = '32MiB' })\n"

TEST(garbage_is_collected_before_an_allocation_fails) {
    cumr_resource *mr = policy_open(SMALL_POOL "collectgarbage('stop')\n"
                                               "hoard = assert(mr:allocate(20 << 20))\n"
                                               "function mr:allocate(size, stream)\n"
                                               "  if size > 20 << 20 then hoard = nil end\n"
                                               "  return Base.allocate(self, size, stream)\n"
                                               "end\n"
                                               "return mr");
    assert_fails(allocate_elsewhere(mr, 20 * MIB), CUMR_ERROR_OUT_OF_MEMORY, "out of memory");
    assert_ok(allocate_elsewhere(mr, 21 * MIB));
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(on_exhausted_can_give_a_buffer_from_elsewhere) {
    cumr_resource *mr =
        policy_open(SMALL_POOL "local spare = Probe:new(env.device)\n"
                               "mr.deallocate = recording(Base, 'freed').deallocate\n"
                               "function mr:on_exhausted(n, s) return spare:allocate(n, s) end\n"
                               "return mr");
    void *ptr = allocate(mr, 40 * MIB);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_notes("freed 41943040");
    assert_int_equal(probe.releases, 1);
}

TEST(on_exhausted_cannot_retry_for_ever_or_answer_nonsense) {
    cumr_resource *mr =
        policy_open(SMALL_POOL "local answers = { true, 'yes' }\n"
                               "function mr:on_exhausted(size)\n"
                               "  return answers[size >> 26] or error('no answer')\n"
                               "end\n"
                               "return mr");
    assert_fails(allocate_elsewhere(mr, 64 * MIB), CUMR_ERROR_OUT_OF_MEMORY, "out of memory");
    assert_fails(allocate_elsewhere(mr, 128 * MIB), CUMR_ERROR_SCRIPT,
                 "returned the tag 'yes', but");
    assert_fails(allocate_elsewhere(mr, 192 * MIB), CUMR_ERROR_SCRIPT, "no answer");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FAILING("refuses", "return nil, 'over budget'", CUMR_ERROR_REFUSED, "over budget"),
        FAILING("has no memory", "return nil, 'full', 'out_of_memory'", CUMR_ERROR_OUT_OF_MEMORY,
                "full"),
        FAILING("raises", "local b <close> = base(size) error('broken')", CUMR_ERROR_SCRIPT,
                "policy.lua:5: broken"),
        FAILING("raises nil", "error()", CUMR_ERROR_SCRIPT, "allocate"),
        FAILING("overflows the stack", "return (self:allocate(size))", CUMR_ERROR_SCRIPT,
                "stack overflow"),
        FAILING("yields", "coroutine.yield()", CUMR_ERROR_SCRIPT, "yield"),
        FAILING("returns nothing", "return", CUMR_ERROR_SCRIPT, "must be a cumr.Buffer"),
        FAILING("returns a pointer", "return 4096", CUMR_ERROR_SCRIPT, "got number"),
        FAILING("returns a closed Buffer", "local b <close> = base(size) return b",
                CUMR_ERROR_SCRIPT, "is closed"),
        FAILING("returns too little", "return base(size - 1)", CUMR_ERROR_SCRIPT, "too small"),
        FAILING("returns a misaligned slice",
                "local b <close> = base(size + 8) return b:slice(8, size)", CUMR_ERROR_SCRIPT,
                "not aligned to 256"),
        FAILING("returns host memory for a device", "return Probe:new():allocate(size)",
                CUMR_ERROR_SCRIPT, "device"),
        SCRIPTED(no_override_runs_for_an_empty_or_impossible_request),
        SCRIPTED(a_larger_buffer_is_accepted_and_released_whole),
        SCRIPTED(an_aligned_pointer_is_released_as_the_block_that_the_script_gave),
        SCRIPTED(the_script_cannot_free_a_buffer_that_it_gave_to_c),
        SCRIPTED(the_same_memory_is_not_given_to_two_callers),
        SCRIPTED(a_double_free_or_a_stray_pointer_runs_no_override),
        RAISING("before its base", "error('early')", "early"),
        RAISING("after its base", "Probe.deallocate(self, ...) error('late')", "late"),
        RAISING("by a second free", "Probe.deallocate(self, ...) Probe.deallocate(self, ...)",
                "double free"),
        RAISING("by a yield", "coroutine.yield()", "yield"),
        SCRIPTED(an_error_of_an_upstream_override_reaches_the_caller),
        SCRIPTED(a_wrapped_pointer_goes_through_the_override),
        SCRIPTED(garbage_is_collected_before_an_allocation_fails),
        SCRIPTED(on_exhausted_can_give_a_buffer_from_elsewhere),
        SCRIPTED(on_exhausted_cannot_retry_for_ever_or_answer_nonsense),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

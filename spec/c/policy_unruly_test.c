/* Overrides that do what they should not, over each source of memory, for C callers. */
#include "c/script.h"

#include <stdio.h>

enum { SIZE = 512, LARGE = 20 << 20 };

typedef struct {
    const char *class_name;
    const char *small; /* options that leave room for one LARGE block; NULL if only a device can */
} source;

static const source pool = {"DeviceMemoryResource", "{ max_size = '32MiB' }"},
                    vmm = {"VirtualMemoryResource", NULL},
                    cache = {"CachingMemoryResource", "{ limit = '32MiB' }"};

typedef struct {
    const char *statement;
    const char *cause; /* of the failure; NULL if the call succeeds */
    size_t count;      /* each test says of what */
} misdeed;

static cumr_resource *served;
static void *victim;
static const char *trying;

static cumr_status evict(void *user, const cumr_value *arguments, size_t count,
                         cumr_value *result) {
    (void)user, (void)arguments, (void)count;
    void *ptr = victim;
    victim = NULL;
    *result = (cumr_value){CUMR_VALUE_BOOLEAN, {.boolean = ptr != NULL}};
    return cumr_deallocate(served, ptr);
}

static cumr_status give_victim(void *user, const cumr_value *arguments, size_t count,
                               cumr_value *result) {
    (void)user, (void)arguments, (void)count;
    *result = (cumr_value){CUMR_VALUE_INTEGER, {.integer = (int64_t)(uintptr_t)victim}};
    return CUMR_OK;
}

/* The statement, if any, goes into the format. The script has mr, whose class is Class, and dead,
 * which resumes a dead coroutine. */
static void open_source(const source *kind, const char *options, const char *format,
                        const char *statement) {
    static const cumr_host_function functions[] = {
        {"evict", evict, NULL, 0},
        {"evict_unlocked", evict, NULL, CUMR_HOST_FUNCTION_UNLOCKED},
        {"victim", give_victim, NULL, 0}};
    char overrides[1024], body[2048];
    snprintf(overrides, sizeof overrides, format, statement);
    snprintf(body, sizeof body,
             "local Class, dead = cumr.%s, coroutine.wrap(function() end)\n"
             "dead()\n"
             "local mr = Class:new(env.device, %s)\n"
             "%s\n"
             "return mr",
             kind->class_name, options ? options : "{}", overrides);
    trying = statement;
    served = policy_open_with(body, functions, COUNT_OF(functions));
}

static void close_source(void) {
    assert_ok(cumr_deallocate(served, victim));
    victim = NULL;
    assert_ok(cumr_device_sync(0));
    policy_close();
    release_resources();
    for (cumr_live_kind kind = 0; kind <= CUMR_LIVE_STREAMS; kind++) assert_live(kind, 0);
    assert_int_equal(report_count(), 0);
    take_notes();
    trying = NULL;
}

static void assert_outcome(cumr_status status, const misdeed *deed) {
    if (deed->cause) assert_fails(status, CUMR_ERROR_SCRIPT, deed->cause);
    else assert_ok(status);
}

/* The count is of the blocks that it keeps. */
static const misdeed in_deallocate[] = {
    {"error('early')", "early", 0},
    {"base(ptr) error('late')", "late", 0},
    {"coroutine.yield() base(ptr)", "yield", 0},
    {"base(ptr) coroutine.yield()", "yield", 0},
    {"base(ptr) base(ptr)", "double free", 0},
    {"base(ptr + 256)", "is not a block", 0},
    {"base(env.host.victim())", "still in use", 0},
    {"base((self:allocate(size):detach()))", NULL, 1},
    {"cumr.Buffer.from_handle(ptr, size, { mr = self }):close()", NULL, 0},
    {"self:close() base(ptr)", NULL, 0},
    {"self:close() error('closed too')", "closed too", 0},
    {"local inner <close> = assert(self:allocate(size)) assert(inner.ptr ~= ptr) base(ptr)", NULL,
     0},
    {"base(ptr) self:allocate(size):detach() error('reused')", "reused", 1},
    {"coroutine.wrap(base)(ptr)", NULL, 0},
    {"dead()", "dead coroutine", 0},
};

TEST(a_deallocate_runs_once_loses_no_block_and_spares_the_neighbours) {
    for (const misdeed *deed = in_deallocate; deed < in_deallocate + COUNT_OF(in_deallocate);
         deed++) {
        open_source(*state, NULL,
                    "local is_inside\n"
                    "function mr:deallocate(ptr, size, stream)\n"
                    "  local function base(at) Class.deallocate(self, at, size, stream) end\n"
                    "  if is_inside or size == 1 then return base(ptr) end\n"
                    "  note('ran')\n"
                    "  local _ <close> = setmetatable({}, {\n"
                    "    __close = function() is_inside = false end })\n"
                    "  is_inside = true;\n"
                    "  %s\n"
                    "end",
                    deed->statement);
        victim = allocate(served, 1);
        queue_fill(victim, 1, 'v', NULL);
        void *ptr = allocate(served, SIZE);
        cumr_buffer *buffer = source_buffer(served, SIZE, NULL);
        assert_outcome(cumr_deallocate(served, ptr), deed);
        assert_invalid(cumr_deallocate(served, ptr), "not out");
        assert_outcome(release_elsewhere(buffer), deed);
        assert_notes("ran; ran");
        assert_live(CUMR_LIVE_ALLOCATIONS, 1 + 2 * deed->count);
        assert_true(is_filled(victim, 1, 'v', NULL));
        close_source();
    }
}

/* The count is of the blocks that it takes from its base. */
static const misdeed in_allocate[] = {
    {"error('early')", "early", 0},
    {"base() error('late')", "late", 1},
    {"coroutine.yield()", "yield", 0},
    {"local made = base() coroutine.yield() return made", "yield", 1},
    {"base() return base()", NULL, 2},
    {"local made <close> = base() return made", "is closed", 1},
    {"self:close() return base()", NULL, 1},
    {"local made = base() self:close() return made", NULL, 1},
    {"return coroutine.wrap(base)()", NULL, 1},
    {"return dead(base())", "dead coroutine", 1},
};

TEST(all_that_an_allocate_makes_is_released_through_deallocate) {
    for (const misdeed *deed = in_allocate; deed < in_allocate + COUNT_OF(in_allocate); deed++) {
        open_source(
            *state, NULL,
            "releases = 0\n"
            "function mr:deallocate(...)\n"
            "  releases = releases + 1\n"
            "  return Class.deallocate(self, ...)\n"
            "end\n"
            "function mr:allocate(size, stream)\n"
            "  local function base() return assert(Class.allocate(self, size, stream)) end\n"
            "  %s\n"
            "end",
            deed->statement);
        void *ptr;
        assert_outcome(cumr_allocate(served, SIZE, NULL, &ptr), deed);
        assert_true(deed->cause ? !ptr : is_usable(ptr, SIZE));
        assert_outcome(allocate_elsewhere(served, SIZE), deed);
        assert_ok(cumr_deallocate(served, ptr));
        assert_ok(cumr_device_sync(0));
        assert_ok(cumr_policy_reload(
            policy, script("cumr.collect() note(releases) return cumr.MemoryResource:new()")));
        char expected[32];
        snprintf(expected, sizeof expected, "%zu", 2 * deed->count);
        assert_notes(expected);
        close_source();
    }
}

/* The count is of the victims that it evicts. */
static const misdeed in_on_exhausted[] = {
    {"return env.host.evict()", NULL, 1},
    {"return env.host.evict_unlocked()", NULL, 1},
    {"return coroutine.wrap(env.host.evict)()", NULL, 1},
    {"self:close() return env.host.evict()", NULL, 1},
    {"env.host.evict() return Class.allocate(self, size, stream)", NULL, 1},
    {"env.host.evict() Class.allocate(self, size, stream) return true", NULL, 1},
    {"error('early')", "early", 0},
    {"env.host.evict() error('late')", "late", 1},
    {"env.host.evict() coroutine.yield()", "yield", 1},
    {"env.host.evict() local made <close> = self:allocate(size) return made", "is closed", 1},
    {"function self:deallocate() self.deallocate = nil error('below') end env.host.evict()",
     "below", 1},
    {"return self:allocate(size, stream)", "nested", 0},
    {"return dead()", "dead coroutine", 0},
};

TEST(an_on_exhausted_gets_the_block_or_fails_that_call_alone) {
    const source *kind = *state;
    if (!kind->small) {
        skip_unless_simulated();
        configure_simulator(32 * MIB, 0);
    }
    for (const misdeed *deed = in_on_exhausted; deed < in_on_exhausted + COUNT_OF(in_on_exhausted);
         deed++) {
        void *ptr;
        open_source(kind, kind->small, "function mr:on_exhausted(size, stream) %s end",
                    deed->statement);
        victim = allocate(served, LARGE);
        assert_outcome(cumr_allocate(served, LARGE, NULL, &ptr), deed);
        assert_true(deed->cause ? !ptr : is_usable(ptr, SIZE));
        assert_int_equal(!victim, deed->count);
        assert_ok(cumr_deallocate(served, ptr));
        assert_live(CUMR_LIVE_ALLOCATIONS, victim != NULL);
        assert_ok(cumr_deallocate(served, victim));
        victim = allocate(served, LARGE);
        assert_true(is_usable(victim, SIZE));
        close_source();
    }
}

TEST(a_host_function_can_free_in_the_middle_of_allocate_or_deallocate) {
    open_source(*state, NULL,
                "function mr:allocate(size, stream)\n"
                "  note('evicted', env.host.evict())\n"
                "  return Class.allocate(self, size, stream)\n"
                "end\n"
                "function mr:deallocate(ptr, size, stream)\n"
                "  note('freeing', size, env.host.evict())\n"
                "  return Class.deallocate(self, ptr, size, stream)\n"
                "end",
                NULL);
    victim = allocate(served, 1);
    void *ptr = allocate(served, SIZE);
    assert_notes("evicted false; freeing 1 false; evicted true");
    victim = allocate(served, 2);
    assert_ok(cumr_deallocate(served, ptr));
    assert_notes("evicted false; freeing 2 false; freeing 512 true");
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    close_source();
}

TEST(overrides_run_after_the_coroutine_that_defined_them_is_gone) {
    open_source(
        *state, NULL,
        "pcall(coroutine.wrap(function()\n"
        "  local tell = note\n"
        "  for _, name in ipairs { 'allocate', 'deallocate', 'on_exhausted' } do\n"
        "    mr[name] = function(...) tell(name) return Class[name] and Class[name](...) end\n"
        "  end\n"
        "  mr:allocate(1):close()\n"
        "  error('the end')\n"
        "end))\n"
        "cumr.collect()",
        NULL);
    take_notes();
    assert_ok(allocate_elsewhere(served, SIZE));
    assert_fails(allocate_elsewhere(served, (size_t)1 << 60), CUMR_ERROR_OUT_OF_MEMORY, "memory");
    assert_notes("allocate; deallocate; allocate; on_exhausted");
    close_source();
}

TEST(a_buffer_that_went_to_c_is_not_freed_by_its_resurrection) {
    open_source(*state, NULL,
                "function mr:allocate(size, stream)\n"
                "  cumr.collect()\n"
                "  if saved then note(saved.is_closed) saved:close() return saved end\n"
                "  local holder = setmetatable({}, { __gc = function(self) saved = self[1] end })\n"
                "  holder[1] = Class.allocate(self, size, stream)\n"
                "  return holder[1]\n"
                "end",
                NULL);
    victim = allocate(served, SIZE);
    assert_fails(allocate_elsewhere(served, SIZE), CUMR_ERROR_SCRIPT, "is closed");
    assert_notes("true");
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_true(is_usable(victim, SIZE));
    close_source();
}

TEST(a_replaced_resource_in_a_cycle_with_its_buffers_ends_with_its_last_pointer) {
    open_source(*state, NULL,
                "mr.deallocate = recording(Class, 'freed').deallocate\n"
                "mr.own = { mr:allocate(1), cumr.Adaptor:new(mr):allocate(1) }",
                NULL);
    void *ptr = allocate(served, SIZE);
    assert_ok(cumr_policy_reload(policy, script("return cumr.MemoryResource:new()")));
    assert_notes("");
    assert_ok(cumr_device_sync(0));
    assert_ok(deallocate_elsewhere(served, ptr));
    assert_notes("freed 512; freed 1; freed 1");
    for (cumr_live_kind kind = 0; kind <= CUMR_LIVE_STREAMS; kind++) assert_live(kind, 0);
    close_source();
}

static int teardown(void **state) {
    if (trying) printf("# with the statement: %s\n", trying);
    trying = NULL;
    if (victim) cumr_deallocate(served, victim);
    victim = NULL;
    if (gate_is_simulated()) configure_simulator((size_t)80 << 30, 0);
    return script_teardown(state);
}

#define OVER(test, label, kind)                                                                    \
    { #test " (" label ")", test, script_setup, teardown, (void *)&(kind) }
#define OVER_EACH(test) OVER(test, "pool", pool), OVER(test, "VMM", vmm), OVER(test, "cache", cache)

int main(void) {
    const struct CMUnitTest tests[] = {
        OVER_EACH(a_deallocate_runs_once_loses_no_block_and_spares_the_neighbours),
        OVER_EACH(all_that_an_allocate_makes_is_released_through_deallocate),
        OVER_EACH(an_on_exhausted_gets_the_block_or_fails_that_call_alone),
        OVER_EACH(a_host_function_can_free_in_the_middle_of_allocate_or_deallocate),
        OVER_EACH(overrides_run_after_the_coroutine_that_defined_them_is_gone),
        OVER_EACH(a_buffer_that_went_to_c_is_not_freed_by_its_resurrection),
        OVER_EACH(a_replaced_resource_in_a_cycle_with_its_buffers_ends_with_its_last_pointer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

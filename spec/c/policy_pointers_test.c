/* Overrides for C callers' pointers. These take shortcuts: a Buffer that is only promised, a
 * release with no ledger entry, and methods that are not looked up. A script must not be able to
 * tell. */
#include "c/script.h"

#include <cumr/cumr.h>

#include <stdio.h>

typedef struct {
    const char *make; /* sets Class, and gives mr */
    const char *top;
} shape;

#define CACHE "cumr.CachingMemoryResource:new(env.device)"

static const shape cache = {"Class = cumr.CachingMemoryResource mr = " CACHE, "mr"};
static const shape quota = {"Class = cumr.Quota mr = Class:new(cumr.Stats:new(" CACHE "))",
                            "cumr.Stats:new(mr)"};
static const shape traced = {"Class = cumr.Adaptor mr = Class:new(cumr.Trace:new(" CACHE "))",
                             "cumr.Stats:new(cumr.Trace:new(mr))"};
static const shape pool = {"Class = Base mr = Class:new(env.device, {})", "cumr.Stats:new(mr)"};
static const shape routed = {"Class = cumr.CachingMemoryResource mr = " CACHE "\n"
                             "router = cumr.Router:new(" CACHE ")\n"
                             "function router.route() return mr end",
                             "cumr.Stats:new(router)"};

#define EACH_SHAPE(test)                                                                           \
    SCRIPTED_WITH(test, "cache", &cache), SCRIPTED_WITH(test, "Quota", &quota),                    \
        SCRIPTED_WITH(test, "over a Trace", &traced), SCRIPTED_WITH(test, "pool", &pool),          \
        SCRIPTED_WITH(test, "behind a Router", &routed)

static cumr_resource *current;

static cumr_status free_again(void *user, const cumr_value *arguments, size_t count,
                              cumr_value *result) {
    (void)user, (void)count;
    cumr_status status = cumr_deallocate(current, (void *)(uintptr_t)arguments[0].as.integer);
    *result = (cumr_value){CUMR_VALUE_STRING, {.string = cumr_status_name(status)}};
    return CUMR_OK;
}

static cumr_status allocate_meanwhile(void *user, const cumr_value *arguments, size_t count,
                                      cumr_value *result) {
    (void)user, (void)arguments, (void)count, (void)result;
    return allocate_elsewhere(current, KIB);
}

static cumr_resource *open_with(const shape *self, const char *overrides) {
    static const cumr_host_function functions[] = {
        {"free", free_again, NULL, 0},
        {"allocate_meanwhile", allocate_meanwhile, NULL, CUMR_HOST_FUNCTION_UNLOCKED}};
    char body[2048];
    snprintf(body, sizeof body, "%s\n%s\nreturn %s", self->make, overrides, self->top);
    return current = policy_open_with(body, functions, COUNT_OF(functions));
}

static void assert_nothing_is_counted(cumr_resource *mr) {
    cumr_stats_figures figures = {.struct_size = sizeof figures};
    cumr_quota_usage usage = {.struct_size = sizeof usage};
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    cumr_stats_get(mr, NULL, &figures);
    cumr_quota_get_usage(mr, NULL, &usage);
    assert_int_equal(figures.current_bytes + usage.used_bytes, 0);
}

#define NOTING_RELEASES                                                                            \
    "function mr:deallocate(ptr, size, stream)\n"                                                  \
    "  note('freed', size)\n"                                                                      \
    "  return Class.deallocate(self, ptr, size, stream)\n"                                         \
    "end\n"

#define ALLOCATING(statements)                                                                     \
    NOTING_RELEASES "function mr:allocate(size, stream)\n"                                         \
                    "  local buffer = assert(Class.allocate(self, size, stream))\n" statements     \
                    "\nend"

TEST(the_script_sees_the_pointer_the_size_and_the_stream_of_small_and_large_blocks) {
    cumr_resource *mr = open_with(*state, "function mr:allocate(size, stream)\n"
                                          "  local buffer = Class.allocate(self, size, stream)\n"
                                          "  note(buffer.ptr, buffer.size, stream.handle)\n"
                                          "  return buffer\n"
                                          "end\n"
                                          "function mr:deallocate(ptr, size, stream)\n"
                                          "  note(ptr, size, stream.handle)\n"
                                          "  return Class.deallocate(self, ptr, size, stream)\n"
                                          "end");
    CUstream own = host_stream_create(), other = host_stream_create();
    for (size_t size = 1000; size < 10 * MIB; size *= 5000)
        for (int turn = 0; turn < 3; turn++) {
            char expected[256];
            void *ptr = allocate_on(mr, size, own);
            assert_true(is_usable(ptr, size));
            assert_ok(turn ? cumr_deallocate_on(mr, ptr, turn == 1 ? own : other)
                           : cumr_deallocate(mr, ptr));
            snprintf(expected, sizeof expected, "%zu %zu %zu; %zu %zu %zu", (size_t)ptr, size,
                     (size_t)own, (size_t)ptr, size, (size_t)(turn == 2 ? other : own));
            assert_notes(expected);
            assert_nothing_is_counted(mr);
        }
    host_stream_destroy(own);
    host_stream_destroy(other);
}

TEST(the_bases_buffer_is_a_whole_one_to_a_script_that_uses_it) {
    cumr_resource *mr =
        open_with(*state, ALLOCATING("buffer:fill(7)\n"
                                     "note(buffer.memory_resource == mr, buffer.tag)\n"
                                     "return buffer"));
    assert_ok(cumr_tag_set("model"));
    void *ptr = allocate(mr, KIB);
    assert_ok(cumr_tag_set(NULL));
    assert_true(is_filled(ptr, KIB, 7, NULL));
    assert_ok(cumr_deallocate(mr, ptr));
    assert_notes("true model; freed 1024");
    assert_nothing_is_counted(mr);
}

TEST(a_buffer_that_c_has_taken_is_closed_for_good) {
    cumr_resource *mr = open_with(
        *state,
        ALLOCATING(
            "if last then note(rawequal(last, buffer), (pcall(function() return last.ptr end)))\n"
            "  last:close() end\n"
            "last = buffer return buffer"));
    void *first = allocate(mr, KIB), *second = allocate(mr, KIB);
    assert_notes("false false");
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, second));
    assert_notes("freed 1024; freed 1024");
}

TEST(a_buffer_that_is_not_returned_stays_with_the_script_or_its_collector) {
    cumr_resource *mr = open_with(
        *state, ALLOCATING("if size == 1 then held = buffer return nil, 'no' end\n"
                           "if size == 2 then error('raised') end\n"
                           "if size == 3 then return Class.allocate(self, size, stream) end\n"
                           "held:write('x') held:close() cumr.collect()\n"
                           "return buffer"));
    void *ptr;
    assert_fails(cumr_allocate(mr, 1, NULL, &ptr), CUMR_ERROR_REFUSED, "no");
    assert_fails(cumr_allocate(mr, 2, NULL, &ptr), CUMR_ERROR_SCRIPT, "raised");
    void *third = allocate(mr, 3), *fourth = allocate(mr, 4);
    const char *notes = take_notes();
    for (const char *const *each = (const char *[]){"freed 1", "freed 2", "freed 3", NULL}; *each;
         each++)
        assert_contains(notes, *each);
    assert_live(CUMR_LIVE_ALLOCATIONS, 2);
    assert_ok(cumr_deallocate(mr, third));
    assert_ok(cumr_deallocate(mr, fourth));
    assert_notes("freed 3; freed 4");
    assert_nothing_is_counted(mr);
}

TEST(the_base_serves_the_tag_and_the_size_that_the_script_asks_for) {
    cumr_resource *mr =
        open_with(*state, NOTING_RELEASES
                  "function mr:allocate(size, stream)\n"
                  "  if size == 1 then return Class.allocate(self, 2, stream) end\n"
                  "  local buffer = cumr.with_tag('inner', Class.allocate, self, size, stream)\n"
                  "  note(buffer.tag) return buffer\n"
                  "end");
    assert_ok(cumr_deallocate(mr, allocate(mr, 1)));
    assert_ok(cumr_deallocate(mr, allocate(mr, 5)));
    assert_notes("freed 2; inner; freed 5");
    assert_nothing_is_counted(mr);
}

TEST(a_thread_that_comes_while_another_waits_in_its_override_gets_a_block_of_its_own) {
    cumr_resource *mr =
        open_with(*state, NOTING_RELEASES
                  "function mr:allocate(size, stream)\n"
                  "  if not waits then waits = true env.host.allocate_meanwhile() end\n"
                  "  return Class.allocate(self, size, stream)\n"
                  "end");
    void *ptr = allocate(mr, KIB);
    assert_notes("freed 1024");
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_notes("freed 1024");
    assert_nothing_is_counted(mr);
}

TEST(a_block_that_deallocate_keeps_can_be_handed_out_then_or_later) {
    cumr_resource *mr = open_with(
        *state, "function mr:deallocate(ptr, size)\n"
                "  if size == 1 then held = cumr.Buffer.from_handle(ptr, size, { mr = self })\n"
                "  else kept = ptr end\n"
                "end\n"
                "function mr:trim()\n"
                "  self.deallocate = nil\n"
                "  held:close() Class.deallocate(self, kept, 2)\n"
                "end");
    void *first = allocate(mr, 1), *second = allocate(mr, 2);
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, second));
    assert_invalid(cumr_deallocate(mr, second), "double free");
    assert_live(CUMR_LIVE_ALLOCATIONS, 2);
    assert_ok(cumr_resource_trim(mr, 0));
    assert_nothing_is_counted(mr);
}

TEST(a_pointer_is_released_once_whatever_its_override_does) {
    cumr_resource *mr =
        open_with(*state, "function mr:deallocate(ptr, size, stream)\n"
                          "  if size == 1 then note(env.host.free(ptr)) end\n"
                          "  if size == 2 then error('before') end\n"
                          "  if size == 3 then note((pcall(Class.deallocate, self, tostring(ptr), "
                          "size, stream))) end\n"
                          "  Class.deallocate(self, ptr, size, stream)\n"
                          "  if size == 4 then error('after') end\n"
                          "  note((pcall(Class.deallocate, self, ptr, size, stream)))\n"
                          "end");
    assert_ok(cumr_deallocate(mr, allocate(mr, 1)));
    assert_fails(cumr_deallocate(mr, allocate(mr, 2)), CUMR_ERROR_SCRIPT, "before");
    assert_ok(cumr_deallocate(mr, allocate(mr, 3)));
    assert_fails(cumr_deallocate(mr, allocate(mr, 4)), CUMR_ERROR_SCRIPT, "after");
    assert_notes("invalid_argument; false; false; false");
    assert_nothing_is_counted(mr);
}

TEST(what_is_raised_beneath_the_base_reaches_the_override_as_it_is) {
    cumr_resource *mr = open_with(
        &quota, "function mr.upstream.allocate() error { code = 7 } end\n"
                "function mr:allocate(size, stream)\n"
                "  return nil, select(2, pcall(Class.allocate, self, size, stream)).code\n"
                "end");
    void *ptr;
    assert_fails(cumr_allocate(mr, KIB, NULL, &ptr), CUMR_ERROR_REFUSED, "7");
}

TEST(a_method_that_replaces_itself_is_not_called_again) {
    cumr_resource *mr =
        open_with(*state, "local function numbered(number)\n"
                          "  return function(self, ...)\n"
                          "    note(number)\n"
                          "    self.deallocate = number < 3 and numbered(number + 1) or nil\n"
                          "    return Class.deallocate(self, ...)\n"
                          "  end\n"
                          "end\n"
                          "mr.deallocate = numbered(1)");
    void *pointers[5];
    for (size_t i = 0; i < COUNT_OF(pointers); i++) pointers[i] = allocate(mr, KIB);
    for (size_t i = 0; i < COUNT_OF(pointers); i++) assert_ok(cumr_deallocate(mr, pointers[i]));
    assert_notes("1; 2; 3");
    assert_nothing_is_counted(mr);
}

TEST(a_method_that_rawset_put_there_is_looked_up_at_each_call) {
    cumr_resource *mr =
        open_with(*state, "rawset(mr, 'deallocate', function(self, ...)\n"
                          "  function self.deallocate(...) note(2) Class.deallocate(...) end\n"
                          "  note(1) Class.deallocate(self, ...)\n"
                          "end)");
    for (int i = 0; i < 2; i++) assert_ok(cumr_deallocate(mr, allocate(mr, KIB)));
    assert_notes("1; 2");
}

TEST(a_replaced_script_is_collected_after_its_overrides_have_run) {
    cumr_resource *mr =
        open_with(*state, "mr.witness = witness('old')\n" ALLOCATING("return buffer"));
    void *ptr = allocate(mr, KIB);
    assert_ok(cumr_policy_reload(policy, script("mr, router = nil return Base:new(env.device)")));
    assert_notes("");
    assert_ok(cumr_deallocate(mr, ptr));
    assert_notes("freed 1024; old collected");
}

TEST(each_of_many_streams_is_itself_also_where_a_handle_is_reused) {
    cumr_resource *mr = open_with(*state, "seen = {}\n"
                                          "function mr:deallocate(ptr, size, stream)\n"
                                          "  assert((seen[stream] or size) == size)\n"
                                          "  seen[stream] = size\n"
                                          "  return Class.deallocate(self, ptr, size, stream)\n"
                                          "end");
    for (size_t size = 1; size <= 80; size++) {
        CUstream stream = host_stream_create();
        for (int i = 0; i < 2; i++)
            assert_ok(cumr_deallocate_on(mr, allocate_on(mr, size, stream), stream));
        host_stream_destroy(stream);
    }
    assert_nothing_is_counted(mr);
}

static cumr_status begin_capture(void *stream, const cumr_value *arguments, size_t count,
                                 cumr_value *result) {
    (void)arguments, (void)count, (void)result;
    capture_begin(stream);
    return CUMR_OK;
}

TEST(a_capture_that_begins_inside_an_override_survives_the_base) {
    CUstream stream = host_stream_create();
    cumr_resource *mr =
        policy_open_with("local Class = cumr.CachingMemoryResource\n"
                         "local mr = Class:new(env.device)\n"
                         "function mr:allocate(size, stream)\n"
                         "  env.host.begin_capture()\n"
                         "  return Class.allocate(self, size, stream)\n"
                         "end\n"
                         "return mr",
                         &(cumr_host_function){"begin_capture", begin_capture, stream, 0}, 1);
    assert_ok(cumr_deallocate(mr, allocate_on(mr, KIB, stream)));
    assert_true(capture_end());
    host_stream_destroy(stream);
}

TEST(a_pointer_is_freed_alone_when_its_script_is_gone) {
    cumr_resource *mr = open_with(*state, ALLOCATING("return buffer"));
    void *small = allocate(mr, KIB), *large = allocate(mr, 4 * MIB);
    policy_close();
    assert_ok(cumr_deallocate(mr, small));
    assert_ok(deallocate_elsewhere(mr, large));
    assert_notes("");
    assert_nothing_is_counted(mr);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED(what_is_raised_beneath_the_base_reaches_the_override_as_it_is),
        EACH_SHAPE(the_script_sees_the_pointer_the_size_and_the_stream_of_small_and_large_blocks),
        EACH_SHAPE(the_bases_buffer_is_a_whole_one_to_a_script_that_uses_it),
        EACH_SHAPE(a_buffer_that_c_has_taken_is_closed_for_good),
        EACH_SHAPE(a_buffer_that_is_not_returned_stays_with_the_script_or_its_collector),
        EACH_SHAPE(the_base_serves_the_tag_and_the_size_that_the_script_asks_for),
        EACH_SHAPE(a_thread_that_comes_while_another_waits_in_its_override_gets_a_block_of_its_own),
        EACH_SHAPE(a_block_that_deallocate_keeps_can_be_handed_out_then_or_later),
        EACH_SHAPE(a_pointer_is_released_once_whatever_its_override_does),
        EACH_SHAPE(a_method_that_replaces_itself_is_not_called_again),
        EACH_SHAPE(a_method_that_rawset_put_there_is_looked_up_at_each_call),
        EACH_SHAPE(a_replaced_script_is_collected_after_its_overrides_have_run),
        EACH_SHAPE(each_of_many_streams_is_itself_also_where_a_handle_is_reused),
        SCRIPTED(a_capture_that_begins_inside_an_override_survives_the_base),
        EACH_SHAPE(a_pointer_is_freed_alone_when_its_script_is_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

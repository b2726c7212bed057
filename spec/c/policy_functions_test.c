/* The functions that a host gives to its policy. */
#include "c/script.h"

#include <string.h>

#define HOST_FUNCTION(name)                                                                        \
    static cumr_status name(                                                                       \
        void *user __attribute__((unused)), const cumr_value *arguments __attribute__((unused)),   \
        size_t count __attribute__((unused)), cumr_value *result __attribute__((unused)))

#define THEN_A_POOL "\nreturn Base:new(env.device)"

HOST_FUNCTION(echo_last) {
    if (count) *result = arguments[count - 1];
    return CUMR_OK;
}

HOST_FUNCTION(has_each_type) {
    result->type = CUMR_VALUE_BOOLEAN;
    result->as.boolean =
        count == 5 && arguments[0].type == CUMR_VALUE_NIL &&
        arguments[1].type == CUMR_VALUE_BOOLEAN && arguments[1].as.boolean &&
        arguments[2].type == CUMR_VALUE_INTEGER && arguments[2].as.integer == INT64_MIN &&
        arguments[3].type == CUMR_VALUE_NUMBER && arguments[3].as.number == 2.0 &&
        arguments[4].type == CUMR_VALUE_STRING && strcmp(arguments[4].as.string, "12") == 0;
    return CUMR_OK;
}

HOST_FUNCTION(fail_with) {
    return user ? cumr_set_error(CUMR_ERROR_REFUSED, "%s", (char *)user) : CUMR_ERROR_DRIVER;
}

static const cumr_host_function simple[] = {{"echo", echo_last, NULL, 0},
                                            {"has_each_type", has_each_type, NULL, 0},
                                            {"explained", fail_with, "nothing to evict", 0},
                                            {"unexplained", fail_with, NULL, 0}};

static cumr_resource *open_simple(const char *body) {
    return policy_open_with(body, simple, COUNT_OF(simple));
}

TEST(every_type_of_value_passes_both_ways) {
    open_simple("local echo = env.host.echo\n"
                "note(env.host.has_each_type(nil, true, math.mininteger, 2.0, '12'))\n"
                "note(echo(), echo(1, nil), echo(false), echo(math.maxinteger), echo(0.5),\n"
                "     echo(2.0), echo(('ab'):rep(2)), env.host.absent)" THEN_A_POOL);
    assert_notes("true; nil nil false 9223372036854775807 0.5 2.0 abab nil");
}

TEST(arguments_that_c_cannot_take_raise) {
    open_simple("note(pcall(env.host.echo, 1, {}))\n"
                "note(pcall(env.host.echo, table.unpack({}, 1, 100)))" THEN_A_POOL);
    const char *notes = take_notes();
    assert_contains(notes, "argument 2 of a host function must be nil, a boolean");
    assert_contains(notes, "got table");
    assert_contains(notes, "takes at most");
}

TEST(a_failure_raises_in_the_script_with_the_name_and_the_cause) {
    cumr_resource *mr = open_simple("local mr = Base:new(env.device)\n"
                                    "function mr:allocate()\n"
                                    "  note(pcall(env.host.explained))\n"
                                    "  env.host.unexplained()\n"
                                    "end\n"
                                    "return mr");
    assert_fails(allocate_elsewhere(mr, KIB), CUMR_ERROR_SCRIPT, "'unexplained' failed: driver");
    assert_contains(take_notes(), "'explained' failed: nothing to evict");
}

TEST(the_table_of_functions_is_copied) {
    char name[] = "echo";
    cumr_host_function function = {name, echo_last, NULL, 0};
    policy_open_with(THEN_A_POOL, &function, 1);
    memset(name, 0, sizeof name);
    memset(&function, 0, sizeof function);
    assert_ok(cumr_policy_reload(policy, script("note(env.host.echo(7))" THEN_A_POOL)));
    assert_notes("7");
}

static cumr_resource *served;

HOST_FUNCTION(evict) {
    void **cached = user, *ptr = *cached;
    *cached = NULL;
    *result = (cumr_value){CUMR_VALUE_BOOLEAN, {.boolean = ptr != NULL}};
    return cumr_deallocate(served, ptr);
}

TEST(a_function_frees_through_the_policy_to_make_room) {
    void *cached = NULL, *ptr;
    served = policy_open_with(
        "local mr = recording(Base, 'freed'):new(env.device, { max_size = '32MiB' })\n"
        "function mr:on_exhausted(size, _, attempt)\n"
        "  note('exhausted', size >> 20, attempt)\n"
        "  return env.host.evict()\n"
        "end\n"
        "return mr",
        &(cumr_host_function){"evict", evict, &cached, *(unsigned *)*state}, 1);
    cached = allocate(served, 20 * MIB);
    void *second = allocate(served, 18 * MIB);
    assert_notes("exhausted 18 1; freed 20971520");
    assert_fails(cumr_allocate(served, 19 * MIB, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY, "memory");
    assert_notes("exhausted 19 1");
    assert_ok(cumr_deallocate(served, second));
}

HOST_FUNCTION(allocate_again) {
    void *ptr;
    CUMR_TRY(cumr_allocate(served, (size_t)arguments[0].as.integer, NULL, &ptr));
    return cumr_deallocate(served, ptr);
}

HOST_FUNCTION(allocate_on_a_thread) {
    return allocate_elsewhere(served, (size_t)arguments[0].as.integer);
}

static const char nesting[] = "local mr = recording(Base, 'freed'):new(env.device)\n"
                              "function mr:allocate(size, stream)\n"
                              "  note('begin', size)\n"
                              "  if size > 1 then env.host.allocate(size - 1) end\n"
                              "  note('end', size)\n"
                              "  return Base.allocate(self, size, stream)\n"
                              "end\n"
                              "return mr";

static const cumr_host_function on_this_thread = {"allocate", allocate_again, NULL, 0};
static const cumr_host_function on_other_threads = {"allocate", allocate_on_a_thread, NULL,
                                                    CUMR_HOST_FUNCTION_UNLOCKED};

TEST(a_function_allocates_in_the_middle_of_an_override) {
    served = policy_open_with(nesting, *state, 1);
    for (int round = 0; round < 2; round++) {
        assert_ok(cumr_deallocate(served, allocate(served, 3)));
        assert_notes("begin 3; begin 2; begin 1; end 1; freed 1; end 2; freed 2; end 3; freed 3");
    }
}

TEST(endless_recursion_through_the_host_is_an_error) {
    void *ptr;
    served = policy_open_with(nesting, &on_this_thread, 1);
    assert_fails(cumr_allocate(served, MIB, NULL, &ptr), CUMR_ERROR_SCRIPT, "'allocate' failed");
    assert_ok(allocate_elsewhere(served, 1));
}

TEST(an_unlocked_function_can_be_called_from_a_coroutine) {
    served = policy_open_with("local mr = Base:new(env.device)\n"
                              "function mr:allocate(size, stream)\n"
                              "  collectgarbage()\n"
                              "  if size > 1 then coroutine.wrap(env.host.allocate)(1) end\n"
                              "  note(size)\n"
                              "  return Base.allocate(self, size, stream)\n"
                              "end\n"
                              "return mr",
                              &on_other_threads, 1);
    assert_ok(cumr_deallocate(served, allocate(served, 2)));
    assert_notes("1; 2");
}

int main(void) {
    const unsigned locked = 0, unlocked = CUMR_HOST_FUNCTION_UNLOCKED;
    const struct CMUnitTest tests[] = {
        SCRIPTED(every_type_of_value_passes_both_ways),
        SCRIPTED(arguments_that_c_cannot_take_raise),
        SCRIPTED(a_failure_raises_in_the_script_with_the_name_and_the_cause),
        SCRIPTED(the_table_of_functions_is_copied),
        SCRIPTED_WITH(a_function_frees_through_the_policy_to_make_room, "locked", &locked),
        SCRIPTED_WITH(a_function_frees_through_the_policy_to_make_room, "unlocked", &unlocked),
        SCRIPTED_WITH(a_function_allocates_in_the_middle_of_an_override, "on its own thread",
                      &on_this_thread),
        SCRIPTED_WITH(a_function_allocates_in_the_middle_of_an_override,
                      "unlocked, waiting for another thread", &on_other_threads),
        SCRIPTED(endless_recursion_through_the_host_is_an_error),
        SCRIPTED(an_unlocked_function_can_be_called_from_a_coroutine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Sweeps of groups and timers. */
#include "c/sweep_lua.h"

static void joining_and_leaving(void) {
    cumr_group_options options = {sizeof options, .cap = 64 * MIB};
    cumr_group_usage usage = {.struct_size = sizeof usage};
    bool has_joined = FAULTED(cumr_group_join("swept", &options));
    if (FAULTED(cumr_group_get_usage(0, &usage)))
        assert_string_equal(usage.name, has_joined ? "swept" : "");
    assert_true(FAULTED(cumr_group_leave()));
}

static void leave(void) {
    assert_ok(cumr_group_leave());
}

/* clang-format off */
static const sweep rows[] = {
    SWEEP(joining_and_leaving, DRIVER | HOST),
    MEMBER("join_group", "", "cumr.join_group('swept', { wait = 1 }) return true",
           "cumr.group_usage().name == 'swept'", DRIVER),
    MEMBER("group_usage", "cumr.join_group('swept') ", "return cumr.group_usage()",
           "result.member_count == 1", ALL),
    MEMBER("leave_group", "cumr.join_group('swept') ", "cumr.leave_group() return true",
           "not cumr.group_usage()", NONE),
    MEMBER("MemoryResource.set_timer", MR "mr:set_timer(1000) mr:set_timer(nil) ",
           "mr:set_timer(1000) return true", "serves(mr)", HOST),
};
/* clang-format on */

int main(int argc, char **argv) {
    const sweep_table table = {.rows = rows, .count = COUNT_OF(rows), .after = leave};
    return sweep_main(&table, argc, argv);
}

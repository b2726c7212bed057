/* The ways out of a process. Steps after one of them run in an exit handler, which has the driver
 * until the step "driver". */
#include "c/shutdown.h"

#include <stdlib.h>

static void call_exit(void) {
    exit(EXIT_SUCCESS);
}

static void call_os_exit(void) {
    state_run("os.exit(0)");
}

static void call_os_exit_with_close(void) {
    state_close_by("os.exit(0, true)");
}

static const shutdown_step steps[] = {
    {"return", NULL, LEAVES_MAIN},
    {"exit", call_exit, LEAVES_MAIN},
    {"os.exit", call_os_exit, LEAVES_MAIN},
    {"os.exit-close", call_os_exit_with_close, LEAVES_MAIN | ENDS_STATE}};

static void add_for_any_state(const char *words) {
    shutdown_add_mixes(words, gate_is_simulated() ? 16 : 2);
}

/* A policy cannot end its host, so os.exit is for the host's own states. */
static void add_for_a_hosts_state(const char *words) {
    static size_t turn;
    for (size_t left = gate_is_simulated() ? 12 : 1; left; left--, turn++)
        shutdown_add((state_kind)(STATE_HOST + turn % 3),
                     (source_kind)((turn + turn / 4) % SOURCES),
                     (holder_kind)(turn % HELD_EVERY_WAY), words);
}

TEST(an_exit_with_everything_open_releases_nothing_and_is_quiet) {
    add_for_any_state("return driver");
    add_for_any_state("exit driver");
    add_for_a_hosts_state("os.exit driver");
    shutdown_assert_cases_pass();
}

TEST(an_exit_after_the_close_leaves_alone_what_c_holds) {
    add_for_any_state("state exit driver");
    add_for_a_hosts_state("os.exit-close driver");
    shutdown_assert_cases_pass();
}

TEST(an_exit_handler_that_has_the_driver_releases_each_block_once) {
    add_for_any_state("return buffer state resource stream driver");
    add_for_any_state("exit state stream resource buffer driver");
    add_for_a_hosts_state("os.exit buffer resource state stream driver");
    add_for_a_hosts_state("os.exit-close resource stream buffer driver");
    shutdown_assert_cases_pass();
}

TEST(an_exit_handler_that_outlives_the_driver_releases_without_it) {
    add_for_any_state("exit resource driver buffer stream state");
    add_for_a_hosts_state("os.exit driver buffer state resource stream");
    add_for_a_hosts_state("os.exit-close driver stream resource buffer");
    shutdown_assert_cases_pass();
}

TEST(a_router_a_watcher_and_levels_are_quiet_at_any_exit) {
    for (cover_kind cover = UNDER_ROUTER; cover < COVERS; cover++) {
        shutdown_cover(cover);
        add_for_any_state("exit driver");
        add_for_a_hosts_state("os.exit-close resource stream buffer driver");
    }
    shutdown_assert_cases_pass();
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_exit_with_everything_open_releases_nothing_and_is_quiet),
        cmocka_unit_test(an_exit_after_the_close_leaves_alone_what_c_holds),
        cmocka_unit_test(an_exit_handler_that_has_the_driver_releases_each_block_once),
        cmocka_unit_test(an_exit_handler_that_outlives_the_driver_releases_without_it),
        cmocka_unit_test(a_router_a_watcher_and_levels_are_quiet_at_any_exit)};
    return shutdown_main(count, arguments, steps, COUNT_OF(steps), tests, COUNT_OF(tests));
}

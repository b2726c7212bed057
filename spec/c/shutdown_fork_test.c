/* A forked child lets go of everything. It writes to its parent's trace, where any override or free
 * of its own is one too many; the parent then releases the same blocks. */
#include "c/shutdown.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

static sem_t has_parked, may_go_on;
static bool is_parked;

static void let_go_of_everything(void) {
    state_kind kind = stage.which->state;
    for (size_t i = 0; i < stage.block_count; i++) stage_end_block(i);
    cumr_stream_release(stage.stream);
    cumr_resource_release(stage.mr);
    /* A host cannot take its own lock from a thread that the fork left behind. */
    if (state_is_open() && !(kind == STATE_LOCKED && is_parked)) {
        if (kind != STATE_POLICY && kind != STATE_PLUGIN)
            state_run("for buffer in pairs(held or {}) do buffer:close() end collectgarbage()");
        if (kind != STATE_PLUGIN) state_close();
    }
    /* What a real driver's exit handlers do in a child is not cumr's to promise. */
    if (gate_is_simulated()) exit(EXIT_SUCCESS);
}

static void fork_now(void) {
    run_in_forked_child(let_go_of_everything);
}

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) {
    }
}

static void park(void) {
    sem_post(&has_parked);
    await(&may_go_on);
}

static void *allocate_in_vain(void *unused) {
    void *ptr;
    EXPECT_FAILURE(cumr_allocate(stage.mr, 1, NULL, &ptr), CUMR_ERROR_REFUSED, "parked");
    return unused;
}

/* The state's lock is taken at the fork, so a child that asked for it would wait for ever. */
static void fork_during_an_override(void) {
    pthread_t thread;
    EXPECT(sem_init(&has_parked, 0, 0) == 0 && sem_init(&may_go_on, 0, 0) == 0);
    state_host_call = park;
    state_run("function mr.allocate() call_host() return nil, 'parked' end");
    EXPECT(pthread_create(&thread, NULL, allocate_in_vain, NULL) == 0);
    await(&has_parked);
    is_parked = true;
    fork_now();
    is_parked = false;
    sem_post(&may_go_on);
    EXPECT(pthread_join(thread, NULL) == 0);
}

static const shutdown_step steps[] = {{"fork", fork_now, 0},
                                      {"fork-in-override", fork_during_an_override, 0}};

TEST(a_child_runs_no_override_and_frees_nothing_of_its_parents) {
    shutdown_add_mixes("fork buffer state resource stream driver", gate_is_simulated() ? MIXES : 2);
    shutdown_add_mixes("state fork buffer resource stream driver", gate_is_simulated() ? 16 : 1);
    shutdown_add(STATE_PLUGIN, FROM_POOL, HELD_AS_POINTER, "fork buffer stream driver");
    shutdown_assert_cases_pass();
}

TEST(a_child_does_not_wait_for_a_state_that_was_locked_at_the_fork) {
    static const char words[] = "fork-in-override buffer state resource stream driver";
    for (size_t source = 0; source < (gate_is_simulated() ? SOURCES : 1); source++) {
        shutdown_add(STATE_POLICY, (source_kind)source, HELD_EVERY_WAY, words);
        shutdown_add(STATE_LOCKED, (source_kind)source, HELD_EVERY_WAY, words);
    }
    shutdown_assert_cases_pass();
}

TEST(a_child_tells_no_script_of_its_parents_routes_events_or_levels) {
    for (cover_kind cover = UNDER_ROUTER; cover < COVERS; cover++) {
        shutdown_cover(cover);
        shutdown_add_mixes("fork buffer state resource stream driver", gate_is_simulated() ? 8 : 1);
    }
    shutdown_assert_cases_pass();
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_runs_no_override_and_frees_nothing_of_its_parents),
        cmocka_unit_test(a_child_does_not_wait_for_a_state_that_was_locked_at_the_fork),
        cmocka_unit_test(a_child_tells_no_script_of_its_parents_routes_events_or_levels)};
    return shutdown_main(count, arguments, steps, COUNT_OF(steps), tests, COUNT_OF(tests));
}

/* Frees on other threads: racing the state's close, and from the destructors of a thread's keys. */
#include "c/shutdown.h"

#include <pthread.h>
#include <sched.h>

enum { THREADS = 4, SHARE = CROWD_OF_BLOCKS / THREADS, HEAD_START = CROWD_OF_BLOCKS / 8 };

typedef struct {
    pthread_t thread;
    size_t next, end; /* its share of the stage's blocks */
    bool is_odd;
} worker;

static worker workers[THREADS];

/* Relaxed, so that they order nothing and hide no race. */
static atomic_size_t workers_ready, blocks_ended, closes;

static void count_one(atomic_size_t *counter) {
    atomic_fetch_add_explicit(counter, 1, memory_order_relaxed);
}

static void await(atomic_size_t *counter, size_t value) {
    while (atomic_load_explicit(counter, memory_order_relaxed) < value) sched_yield();
}

static void start_workers(void *(*work)(void *)) {
    EXPECT(stage.block_count == CROWD_OF_BLOCKS);
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (worker){.next = i * SHARE, .end = (i + 1) * SHARE, .is_odd = i % 2};
        EXPECT(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }
}

static void join_workers(void) {
    for (size_t i = 0; i < THREADS; i++) EXPECT(pthread_join(workers[i].thread, NULL) == 0);
}

/* Half of the threads keep a few blocks back, so some frees follow the close whatever the timing.
 * The close in turn waits for the first few. */
static void *free_around_the_close(void *argument) {
    worker *self = argument;
    count_one(&workers_ready);
    await(&workers_ready, THREADS);
    for (; self->next < self->end; self->next++) {
        if (self->is_odd && self->end - self->next == HELD_EVERY_WAY) await(&closes, 1);
        stage_end_block(self->next);
        count_one(&blocks_ended);
        sched_yield();
    }
    return NULL;
}

static void race_the_close(void) {
    start_workers(free_around_the_close);
    await(&blocks_ended, HEAD_START);
    state_close();
    count_one(&closes);
    join_workers();
}

static pthread_key_t key;

static void free_half_a_share(worker *self) {
    for (size_t i = 0; i < SHARE / 2; i++) stage_end_block(self->next++);
}

/* Setting the key again brings a second round, which follows the first of cumr's own destructor. */
static void free_as_the_thread_ends(void *argument) {
    worker *self = argument;
    free_half_a_share(self);
    if (self->next < self->end) EXPECT(pthread_setspecific(key, self) == 0);
}

/* The threads that free nothing here first meet cumr in their destructor. */
static void *leave_it_to_the_destructor(void *argument) {
    worker *self = argument;
    if (self->is_odd) free_half_a_share(self);
    EXPECT(pthread_setspecific(key, self) == 0);
    return NULL;
}

static void free_in_destructors(void) {
    EXPECT(pthread_key_create(&key, free_as_the_thread_ends) == 0);
    start_workers(leave_it_to_the_destructor);
    join_workers();
}

static const shutdown_step steps[] = {
    {"race", race_the_close, ENDS_STATE | ENDS_C_BLOCKS | ON_OTHER_THREADS},
    {"destructors", free_in_destructors, ENDS_C_BLOCKS | ON_OTHER_THREADS}};

/* On the simulator every state with every source; on a GPU a few of those, in turn. */
static void add_crowds(const char *words, size_t count_on_gpu) {
    static size_t turn;
    size_t count = gate_is_simulated() ? (size_t)STATE_PLUGIN * SOURCES : count_on_gpu;
    for (; count; count--, turn++)
        shutdown_add((state_kind)(turn % STATE_PLUGIN),
                     (source_kind)((turn + turn / STATE_PLUGIN) % SOURCES), HELD_EVERY_WAY, words);
}

TEST(a_free_that_races_the_close_releases_its_block_once) {
    add_crowds("race resource stream driver", 2);
    add_crowds("resource stream race driver", 4);
    add_crowds("driver stream race resource", 0);
    shutdown_assert_cases_pass();
}

TEST(a_free_in_a_threads_destructor_releases_its_block_once) {
    add_crowds("destructors state resource stream driver", 3);
    add_crowds("state resource stream destructors driver", 1);
    shutdown_assert_cases_pass();
}

TEST(a_free_that_was_queued_may_outlast_the_driver_or_the_process) {
    add_crowds("destructors driver state resource stream", 2);
    add_crowds("resource stream destructors driver", 0);
    shutdown_assert_cases_pass();
}

TEST(a_router_a_watcher_and_levels_meet_each_of_those_frees_once) {
    for (cover_kind cover = UNDER_ROUTER; cover < COVERS; cover++) {
        shutdown_cover(cover);
        add_crowds("race resource stream driver", 1);
        add_crowds("resource stream race driver", 0);
        add_crowds("destructors driver state resource stream", 1);
    }
    shutdown_assert_cases_pass();
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_free_that_races_the_close_releases_its_block_once),
        cmocka_unit_test(a_free_in_a_threads_destructor_releases_its_block_once),
        cmocka_unit_test(a_free_that_was_queued_may_outlast_the_driver_or_the_process),
        cmocka_unit_test(a_router_a_watcher_and_levels_meet_each_of_those_frees_once)};
    return shutdown_main(count, arguments, steps, COUNT_OF(steps), tests, COUNT_OF(tests));
}

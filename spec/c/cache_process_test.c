/* The cache at exit and after a fork. Each scene runs in a process of its own, which must be
 * silent.
 */
#include "c/process.h"

#include <stdlib.h>
#include <string.h>

static const size_t sizes[] = {KIB, 2 * MIB};
static cumr_resource *mr;
static CUstream stream;
static struct {
    void *plain, *recorded;
    cumr_buffer *buffer;
} owned[COUNT_OF(sizes)];

/* Blocks that are live, recorded, pending and free. */
static void acquire_everything(void) {
    mr = source_cache(0);
    stream = host_stream_create();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *pending;
        EXPECT_OK(cumr_allocate(mr, sizes[i], stream, &owned[i].plain));
        EXPECT_OK(cumr_allocate(mr, sizes[i], NULL, &owned[i].recorded));
        EXPECT_OK(cumr_record_stream(mr, owned[i].recorded, stream));
        EXPECT_OK(cumr_buffer_allocate(mr, sizes[i], NULL, &owned[i].buffer));
        EXPECT_OK(cumr_buffer_write(owned[i].buffer, 0, "x", 1, NULL));
        EXPECT_OK(cumr_allocate(mr, sizes[i], NULL, &pending));
        EXPECT_OK(cumr_record_stream(mr, pending, CU_STREAM_PER_THREAD));
        EXPECT_OK(cumr_deallocate(mr, pending));
    }
}

static void release_everything(void) {
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        EXPECT_OK(cumr_deallocate(mr, owned[i].plain));
        EXPECT_OK(cumr_deallocate(mr, owned[i].recorded));
        EXPECT_OK(cumr_buffer_release_on(owned[i].buffer, stream));
    }
    cumr_resource_release(mr);
    cumr_poll();
}

static void release_to_the_last(void) {
    release_everything();
    for (cumr_live_kind kind = 0; kind <= CUMR_LIVE_STREAMS; kind++) EXPECT(!cumr_live_count(kind));
}

static void release_without_the_driver(void) {
    void *ptr;
    EXPECT(cumr_allocate(mr, 64 * MIB, stream, &ptr) == CUMR_ERROR_DRIVER);
    take_the_driver_away();
    release_to_the_last();
}

static void exit_after_the_driver(void) {
    atexit(release_without_the_driver);
    acquire_everything();
}

static void exit_unaware_of_the_shutdown(void) {
    atexit(release_to_the_last);
    acquire_everything();
}

static void act_as_the_child(void) {
    void *ptr;
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    const cumr_status refused[] = {cumr_allocate(mr, KIB, NULL, &ptr), cumr_resource_trim(mr, 0),
                                   cumr_cache_get_usage(mr, &usage),
                                   cumr_record_stream(mr, owned[0].plain, NULL),
                                   cumr_buffer_record_stream(owned[0].buffer, NULL)};
    for (size_t i = 0; i < COUNT_OF(refused); i++) EXPECT(refused[i] == CUMR_ERROR_NOT_SUPPORTED);
    release_everything();
}

static void take_locks(void) {
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    EXPECT_OK(cumr_cache_get_usage(mr, &usage));
}

static void fork_with_everything(void) {
    acquire_everything();
    fork_beside_a_busy_thread(take_locks, act_as_the_child);
    char byte;
    EXPECT(cumr_buffer_read(owned[1].buffer, 0, &byte, 1, NULL) == CUMR_OK && byte == 'x');
    release_to_the_last();
}

typedef struct {
    const char *name;
    void (*play)(void);
} scene;

static const scene scenes[] = {
    {"a release after the driver's shutdown is quiet and calls no driver", exit_after_the_driver},
    {"a release that is the first to meet the shutdown is quiet", exit_unaware_of_the_shutdown},
    {"a forked child's releases do nothing, and the rest is refused", fork_with_everything},
};

TEST(play_in_another_process) {
    char output[4096];
    int code = run_self(((const scene *)*state)->name, output, sizeof output);
    assert_string_equal(output, "");
    assert_int_equal(code, 0);
}

int main(int count, char **arguments) {
    struct CMUnitTest tests[COUNT_OF(scenes)];
    for (size_t i = 0; i < COUNT_OF(scenes); i++) {
        tests[i] = (struct CMUnitTest){.name = scenes[i].name,
                                       .test_func = play_in_another_process,
                                       .initial_state = (void *)&scenes[i]};
        if (count < 2 || strcmp(arguments[1], scenes[i].name) != 0) continue;
        scenes[i].play();
        return 0;
    }
    return count < 2 ? cmocka_run_group_tests(tests, NULL, NULL) : 2;
}

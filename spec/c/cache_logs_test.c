/* The recorded logs of real jobs, replayed. */
#include "c/script.h"
#include "support/log.h"

#include <stdio.h>

static allocation_log job;
static CUstream streams[LOG_MOST_STREAMS];

static int setup(void **state) {
    char path[512];
    snprintf(path, sizeof path, SOURCE_DIR "/spec/logs/%s.csv.xz", (const char *)*state);
    assert_true(log_read(path, &job));
    for (size_t i = 1; i < job.stream_count; i++) streams[i] = host_stream_create();
    return script_setup(state);
}

static int teardown(void **state) {
    for (size_t i = 1; i < job.stream_count; i++) host_stream_destroy(streams[i]);
    log_free(&job);
    return script_teardown(state);
}

static void skip_unless_it_fits(void) {
    size_t free_bytes, total_bytes;
    assert_ok(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    if (free_bytes < 2 * job.peak_bytes) skip();
}

static void replay(cumr_resource *mr) {
    for (const log_step *step = job.steps; step < job.steps + job.step_count; step++) {
        void **ptr = &job.pointers[step->block];
        assert_ok(step->is_free ? cumr_deallocate_on(mr, *ptr, streams[step->stream])
                                : cumr_allocate(mr, step->size, streams[step->stream], ptr));
    }
}

TEST(a_log_replays_twice_under_a_limit_of_five_percent_above_its_peak) {
    skip_unless_it_fits();
    size_t limit = job.peak_bytes + job.peak_bytes / 20;
    cumr_resource *mr = source_cache(limit);
    replay(mr);
    replay(mr);
    assert_in_range(source_usage(mr).reserved_bytes, 1, limit);
    source_assert_empty_and_release(mr);
}

TEST(the_footprint_is_small_and_the_same_in_every_pass) {
    skip_unless_it_fits();
    cumr_resource *mr = source_cache(0);
    replay(mr);
    size_t first = source_usage(mr).reserved_bytes;
    assert_in_range(first, job.peak_bytes, job.peak_bytes / 100 * 135);
    for (int pass = 0; pass < 3; pass++) replay(mr);
    assert_int_equal(source_usage(mr).reserved_bytes, first);
    source_assert_empty_and_release(mr);
}

/* It notes its totals whenever as many blocks have been released as the log has. */
static const char counting[] =
    "local mr, allocations, allocated, releases, released = Base:new(env.device, {}), 0, 0, 0, 0\n"
    "function mr:allocate(size, stream)\n"
    "  allocations, allocated = allocations + 1, allocated + size\n"
    "  return Base.allocate(self, size, stream)\n"
    "end\n"
    "function mr:deallocate(ptr, size, stream)\n"
    "  releases, released = releases + 1, released + size\n"
    "  if releases >= %zu then note(table.concat({allocations, allocated, releases, released}, ' "
    "')) end\n"
    "  return Base.deallocate(self, ptr, size, stream)\n"
    "end\n"
    "return mr";

TEST(a_policy_sees_every_allocation_and_release_of_a_log) {
    char body[1024], expected[128];
    skip_unless_it_fits();
    snprintf(body, sizeof body, counting, job.block_count);
    replay(policy_open(body));
    snprintf(expected, sizeof expected, "%zu %zu %zu %zu", job.block_count, job.total_bytes,
             job.block_count, job.total_bytes);
    assert_notes(expected);
}

#define WITH(test, name)                                                                           \
    { #test " (" name ")", test, setup, teardown, (void *)(name) }
#define EACH_LOG(test)                                                                             \
    WITH(test, "four-models-four-streams"), WITH(test, "gpt2-train-varlen"),                       \
        WITH(test, "groupby-sort"), WITH(test, "llama-serve"), WITH(test, "resnet50-train")

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_LOG(a_log_replays_twice_under_a_limit_of_five_percent_above_its_peak),
        EACH_LOG(the_footprint_is_small_and_the_same_in_every_pass),
        EACH_LOG(a_policy_sees_every_allocation_and_release_of_a_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

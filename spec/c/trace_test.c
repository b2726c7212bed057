/* Trace's files, from C. trace_spec.lua has the ring, the names and the end of a process. */
#include "adaptors/trace_clock.h"
#include "c/adaptors.h"
#include "c/process.h"
#include "core/base/thread.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define HEADER "Thread,Time,Action,Pointer,Size,Stream,Tag,Stack,Memory\n"

static cumr_resource *mr;
static char path[4096], text[2 * MIB];

static int setup(void **state) {
    snprintf(path, sizeof path, "%s", write_file("trace.csv", "an older file\n"));
    return script_setup(state);
}

static void end_trace(void) {
    cumr_resource_release(mr);
    mr = NULL;
}

static int teardown(void **state) {
    end_trace();
    return tagged_teardown(state);
}

static void trace_to(const char *file, cumr_resource *source) {
    const cumr_trace_options options = {sizeof options, .path = file};
    assert_ok(cumr_trace_create(source, &options, &mr));
    cumr_resource_release(source);
}

static const char *read_text(const char *name) {
    FILE *file = fopen(name, "rb");
    assert_non_null(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

/* The rows after the header, without their first two columns. */
static const char *read_rows(void) {
    static char rows[sizeof text];
    size_t length = 0;
    assert_memory_equal(read_text(path), HEADER, strlen(HEADER));
    rows[0] = '\0';
    for (char *line = strtok(text + strlen(HEADER), "\n"); line; line = strtok(NULL, "\n"))
        length +=
            (size_t)sprintf(rows + length, "%s\n", strchr(line, ',') + sizeof "HH:MM:SS.ffffff,");
    return rows;
}

static size_t count_rows(void) {
    size_t count = 0;
    for (const char *at = read_rows(); *at; at++) count += *at == '\n';
    return count;
}

static void make_pairs(cumr_resource *through, int count) {
    while (count--) assert_ok(cumr_deallocate(through, allocate(through, 8)));
}

TEST(it_writes_format_version_2) {
    CUstream stream = host_stream_create();
    void *failed;
    trace_to(path, source_cache(8 * MIB));
    void *first = allocate(mr, KIB), *second = allocate_as("=1+1, \"b\"", mr, 3 * MIB, stream);
    assert_fails(cumr_allocate(mr, 8 * MIB, CU_STREAM_PER_THREAD, &failed),
                 CUMR_ERROR_OUT_OF_MEMORY, "the largest tag is '=1+1, \"b\"' with 3.00 MiB");
    assert_ok(cumr_deallocate_on(mr, first, stream));
    assert_ok(cumr_trace_flush(mr));
    assert_memory_equal(read_text(SOURCE_DIR "/spec/fixtures/trace-v2.csv"), HEADER,
                        strlen(HEADER));

    char expected[KIB];
    snprintf(expected, sizeof expected,
             "allocate,%p,1024,0,,,\nallocate,%p,3145728,%p,\"'=1+1, \"\"b\"\"'\",,\n"
             "allocate failure,(nil),8388608,0x2,,,limit=cache room=2097152 reserved=6291456 "
             "live=3146752 pending=0 graphs=0\nfree,%p,1024,%p,,,\n",
             first, second, (void *)stream, first, (void *)stream);
    assert_string_equal(read_rows(), expected);
    assert_ok(cumr_deallocate(mr, second));
    end_trace();
    host_stream_destroy(stream);
}

TEST(a_stack_has_its_frames_in_its_first_row_of_each_file) {
    cumr_resource *source = host_memory();
    const cumr_trace_options options = {sizeof options, .path = path, .ring = 2, .stacks = true};
    assert_ok(cumr_trace_create(source, &options, &mr));
    cumr_resource_release(source);
    for (volatile int i = 0; i < 2; i++) make_pairs(mr, 1);
    assert_ok(cumr_trace_flush(mr));
    const char *frames = strstr(read_rows(), ",,\"#");
    assert_non_null(frames);
    assert_non_null(strstr(frames, "trace_test+0x"));
    assert_null(strstr(frames, "libcumr"));
    assert_non_null(strstr(frames, ",8,0,,#"));
    const char *dump = write_file("dump.csv", "");
    assert_ok(cumr_trace_dump(mr, dump));
    assert_non_null(strstr(read_text(dump), "trace_test+0x"));
}

static void check_row(void *rest, const cumr_trace_event *event) {
    char start[64];
    struct tm clock;
    time_t second = (time_t)(event->microseconds / 1000000);
    assert_in_range(second, time(NULL) - 60, time(NULL) + 1);
    localtime_r(&second, &clock);
    snprintf(start, sizeof start, "\n%d,%02d:%02d:%02d.%06d,", (int)event->thread, clock.tm_hour,
             clock.tm_min, clock.tm_sec, (int)(event->microseconds % 1000000));
    const char **at = rest;
    assert_memory_equal(*at, start, strlen(start));
    *at = strchr(*at + 1, '\n');
    assert_int_equal(event->thread == cumr_this_thread()->serial,
                     event->action == CUMR_TRACE_ALLOCATE);
    assert_string_equal(event->tag, "maker");
}

TEST(a_row_has_the_thread_that_called_and_the_local_time) {
    trace_to(path, host_memory());
    assert_ok(deallocate_elsewhere(mr, allocate_as("maker", mr, 8, NULL)));
    assert_ok(cumr_trace_flush(mr));
    const char *rest = strchr(read_text(path), '\n');
    assert_ok(cumr_trace_visit(mr, check_row, &rest));
    assert_string_equal(rest, "\n");
}

static uint64_t time_of_day(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

TEST(its_clock_stays_with_the_systems_and_never_goes_back_though_the_counter_jumps) {
    enum { SLACK = CUMR_CLOCK_PERIOD / 1000 + 1 };
    cumr_trace_clock clock = {0};
    uint64_t latest = 0;
    for (int i = 1; i < 100000; i++) {
        if (i % 9000 == 0) clock.ticks += i % 2 ? (uint64_t)1 << 40 : -((uint64_t)1 << 40);
        if (i % 20000 == 0) usleep(2000);
        uint64_t before = time_of_day(), now = cumr_trace_clock_microseconds(&clock);
        assert_in_range(now, cumr_max(latest, before - SLACK), time_of_day() + SLACK);
        latest = now;
    }
}

TEST(a_trace_with_no_event_leaves_only_the_header) {
    trace_to(path, host_memory());
    end_trace();
    assert_string_equal(read_text(path), HEADER);
}

TEST(rows_are_written_when_the_buffer_fills_and_none_is_lost) {
    trace_to(path, host_memory());
    make_pairs(mr, 10000); /* at most two queues of 8192 rows are not written yet */
    struct stat file;
    assert_int_equal(stat(path, &file), 0);
    assert_true(file.st_size > (off_t)3000 * 30);
    end_trace();
    assert_int_equal(count_rows(), 20000);
}

static void fill_pipe(int fd) {
    assert_int_equal(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
    for (size_t piece = 4 * KIB; piece;)
        if (write(fd, text, piece) < 0) piece /= 2;
    assert_int_equal(fcntl(fd, F_SETFL, 0), 0);
}

/* The flusher takes the newest file first, and there it is stuck on a full pipe. */
TEST(no_row_is_lost_when_the_flusher_falls_behind) {
    int ends[2];
    char name[32];
    trace_to(path, host_memory());
    cumr_resource *busy = mr;
    assert_int_equal(pipe(ends), 0);
    snprintf(name, sizeof name, "/dev/fd/%d", ends[1]);
    trace_to(name, host_memory());
    make_pairs(mr, 1);
    assert_ok(cumr_trace_flush(mr));
    fill_pipe(ends[1]);
    make_pairs(mr, 1);
    make_pairs(busy, 10000);
    assert_true(read(ends[0], text, sizeof text) > 0);
    end_trace();
    cumr_resource_release(busy);
    close(ends[0]);
    close(ends[1]);
    assert_int_equal(count_rows(), 20000);
}

TEST(a_reloaded_policy_goes_on_with_its_file) {
    char body[sizeof path + 128];
    snprintf(body, sizeof body, "return cumr.Trace:new(Base:new(0), { path = [[%s]] })", path);
    cumr_resource *front = policy_open(body);
    void *older = allocate(front, 1);
    assert_ok(cumr_policy_reload(policy, script(body)));
    void *newer = allocate(front, 2);
    assert_ok(cumr_deallocate(front, older));
    assert_ok(cumr_policy_reload(policy, script("collectgarbage() return env.previous")));
    policy_close();
    assert_ok(cumr_deallocate(front, newer));
    release_resources();
    snprintf(body, sizeof body,
             "allocate,%p,1,0,,,\nallocate,%p,2,0,,,\nfree,%p,1,0,,,\nfree,%p,2,0,,,\n", older,
             newer, older, newer);
    assert_string_equal(read_rows(), body);
}

TEST(a_full_disk_is_reported_once_and_fails_no_allocation) {
    trace_to("/dev/full", host_memory());
    make_pairs(mr, 2000);
    assert_int_equal(report_count(), 1);
    assert_int_equal(last_report_status(), CUMR_ERROR_IO);
    assert_reported("cannot write the trace /dev/full: No space left on device");
    assert_fails(cumr_trace_flush(mr), CUMR_ERROR_IO, "rows are lost");
    assert_fails(cumr_trace_dump(mr, "/dev/full"), CUMR_ERROR_IO, "No space left");
    assert_ok(cumr_trace_dump(mr, path));
    assert_int_equal(count_rows(), 1024);
}

TEST(a_limit_on_the_files_size_ends_it_with_a_whole_row_and_kills_nobody) {
    struct rlimit before;
    trace_to(path, host_memory());
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max}), 0);
    for (int i = 0; i < 10000; i++) {
        void *ptr;
        EXPECT(cumr_allocate(mr, 8, NULL, &ptr) == CUMR_OK && cumr_deallocate(mr, ptr) == CUMR_OK);
    }
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_reported("File too large");
    make_pairs(mr, 1);
    end_trace();
    size_t length = strlen(read_text(path));
    assert_in_range(length, 900, 1000);
    assert_int_equal(text[length - 1], '\n');
}

TEST(a_pipe_whose_reader_has_gone_is_reported_and_kills_nobody) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[1]);
    trace_to(path, host_memory());
    close(ends[0]);
    close(ends[1]);
    make_pairs(mr, 1);
    assert_reported("Broken pipe");
}

static void *inherited;

static void use_and_exit(void) {
    EXPECT_OK(cumr_deallocate(mr, inherited));
    EXPECT_FAILURE(cumr_trace_flush(mr), CUMR_ERROR_NOT_SUPPORTED, "forked");
    EXPECT_FAILURE(cumr_trace_dump(mr, path), CUMR_ERROR_NOT_SUPPORTED, "forked");
    cumr_resource_release(mr);
    exit(0);
}

/* The child runs the handlers of an exit, one of which removes write_file's folder. */
TEST(a_forked_child_does_not_write_its_parents_rows_again) {
    FILE *file = tmpfile();
    assert_non_null(file);
    snprintf(path, sizeof path, "/dev/fd/%d", fileno(file));
    trace_to(path, host_memory());
    make_pairs(mr, 5);
    inherited = allocate(mr, 8);
    fflush(NULL);
    run_in_forked_child(use_and_exit);
    assert_ok(cumr_deallocate(mr, inherited));
    end_trace();
    assert_int_equal(count_rows(), 12);
    fclose(file);
}

TEST(a_forked_child_that_lives_on_does_not_keep_the_file_from_the_next_trace) {
    int ends[2];
    trace_to(path, host_memory());
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child) _exit(close(ends[1]) != 0 || read(ends[0], text, 1) != 0);
    end_trace();
    cumr_resource *source = host_memory();
    cumr_status status = cumr_trace_create(
        source, &(cumr_trace_options){sizeof(cumr_trace_options), .path = path}, &mr);
    cumr_resource_release(source);
    close(ends[0]);
    close(ends[1]);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_ok(status);
}

static void free_after_the_last_flush(void) {
    EXPECT_OK(cumr_deallocate(mr, inherited));
    EXPECT(count_rows() == 2);
}

/* A handler that is older than the first trace runs after the trace's own. */
TEST(a_free_in_a_late_handler_of_the_exit_is_written) {
    snprintf(path, sizeof path, "%s", write_file("late.csv", ""));
    assert_int_equal(atexit(free_after_the_last_flush), 0);
    trace_to(path, host_memory());
    inherited = allocate(mr, 8);
    exit(0);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        FIXTURE(it_writes_format_version_2),
        FIXTURE(a_stack_has_its_frames_in_its_first_row_of_each_file),
        FIXTURE(a_row_has_the_thread_that_called_and_the_local_time),
        FIXTURE(its_clock_stays_with_the_systems_and_never_goes_back_though_the_counter_jumps),
        FIXTURE(a_trace_with_no_event_leaves_only_the_header),
        FIXTURE(rows_are_written_when_the_buffer_fills_and_none_is_lost),
        FIXTURE(no_row_is_lost_when_the_flusher_falls_behind),
        FIXTURE(a_reloaded_policy_goes_on_with_its_file),
        FIXTURE(a_full_disk_is_reported_once_and_fails_no_allocation),
        FIXTURE(a_limit_on_the_files_size_ends_it_with_a_whole_row_and_kills_nobody),
        FIXTURE(a_pipe_whose_reader_has_gone_is_reported_and_kills_nobody),
        ISOLATED(a_forked_child_does_not_write_its_parents_rows_again),
        FIXTURE(a_forked_child_that_lives_on_does_not_keep_the_file_from_the_next_trace),
        ISOLATED(a_free_in_a_late_handler_of_the_exit_is_written),
    };
    return run_tests_or_one(tests, COUNT_OF(tests), argc > 1 ? argv[1] : NULL);
}

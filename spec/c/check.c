#include "c/check.h"

#include "core/base/thread.h"

#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const live_names[] = {"allocations",          "pools",   "reservations",
                                         "physical allocations", "streams", "graphs",
                                         "IPC descriptors"};

static size_t left_live[COUNT_OF(live_names)];
static size_t known_violations;
static CUstream capturing;
static gate *held;
static pthread_t resumer;
static bool has_resumer;
static atomic_bool is_resuming;

enum { LATE_BYTE = 'o', LATE_GRANULE = 2 << 20 };
static struct {
    CUstream gate_stream;
    CUdeviceptr source, copy;
    size_t size, mapped_size;
} late;

static pthread_mutex_t reports_lock = PTHREAD_MUTEX_INITIALIZER;
typedef struct {
    size_t count;
    cumr_status status;
    char text[4096];
} report_log;
static report_log reports;

/* cmocka prints an assertion's expression as the test's failure, in every output format. */
__attribute__((format(printf, 3, 4))) static void fail_at(const char *file, int line,
                                                          const char *format, ...) {
    static char text[2 * sizeof reports.text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    _assert_true(false, text, file, line);
}

void check_status(cumr_status status, cumr_status expected, const char *substring, const char *file,
                  int line) {
    if (status != expected)
        fail_at(file, line, "expected %s, got %s: %s", cumr_status_name(expected),
                cumr_status_name(status), status == CUMR_OK ? "no error" : cumr_last_error());
    check_contains(cumr_last_error(), substring, file, line);
}

static const char *result_name(CUresult result) {
    const char *name = NULL;
    return cumr_driver.get_error_name(result, &name) == CUDA_SUCCESS ? name : "an unnamed error";
}

void check_result(CUresult result, CUresult expected, const char *file, int line) {
    if (result != expected)
        fail_at(file, line, "expected %s, got %s (%d)", result_name(expected), result_name(result),
                (int)result);
}

void check_contains(const char *text, const char *substring, const char *file, int line) {
    if (!text || !strstr(text, substring))
        fail_at(file, line, "\"%s\" is not in \"%s\"", substring, text ? text : "(NULL)");
}

static void keep_report(void *user, cumr_status status, const char *message) {
    (void)user;
    pthread_mutex_lock(&reports_lock);
    size_t length = strlen(reports.text);
    snprintf(reports.text + length, sizeof reports.text - length, "%s\n", message);
    reports.count++;
    reports.status = status;
    pthread_mutex_unlock(&reports_lock);
}

static report_log read_reports(bool clear) {
    pthread_mutex_lock(&reports_lock);
    report_log copy = reports;
    if (clear) reports = (report_log){0};
    pthread_mutex_unlock(&reports_lock);
    return copy;
}

size_t report_count(void) {
    return read_reports(false).count;
}

cumr_status last_report_status(void) {
    return read_reports(false).status;
}

void check_reported(const char *substring, const char *file, int line) {
    report_log taken = read_reports(true);
    if (!taken.count) fail_at(file, line, "nothing was reported");
    check_contains(taken.text, substring, file, line);
}

static size_t take_violations(void) {
    size_t before = known_violations;
    known_violations = cumr_sim_violations();
    return known_violations - before;
}

void check_violation(const char *substring, const char *file, int line) {
    if (!take_violations()) fail_at(file, line, "the simulator saw no violation");
    check_reported(substring, file, line);
}

size_t live_count(cumr_live_kind kind) {
    return cumr_live_count(kind) - left_live[kind];
}

size_t take_leaks(cumr_live_kind kind) {
    size_t count = live_count(kind);
    left_live[kind] += count;
    return count;
}

int check_setup(void **state) {
    (void)state;
    cumr_set_report_callback(keep_report, NULL);
    return 0;
}

static void forget_late_read(void) {
    context_push();
    assert_driver(cumr_driver.context_synchronize());
    raw_unmap(late.copy, late.mapped_size);
    context_pop();
    host_stream_destroy(late.gate_stream);
    late.copy = 0;
}

int check_teardown(void **state) {
    (void)state;
    if (gate_is_simulated()) cumr_sim_fail_call(0);
    if (has_resumer) has_waited_for_resume();
    if (held) resume();
    if (capturing) capture_end();
    if (late.copy) forget_late_read();
    cumr_set_report_callback(NULL, NULL);
    report_log unasserted = read_reports(true);
    bool is_clean = !take_violations() && !unasserted.count;
    if (!is_clean) printf("# unexpected violations or reports:\n%s", unasserted.text);
    for (cumr_live_kind kind = 0; kind < COUNT_OF(live_names); kind++) {
        size_t count = cumr_live_count(kind);
        if (count > left_live[kind]) {
            printf("# %zu %s are still live\n", count - left_live[kind], live_names[kind]);
            is_clean = false;
        }
        left_live[kind] = count;
    }
    return is_clean ? 0 : -1;
}

CUcontext context_push(void) {
    static CUcontext context;
    if (!context) {
        CUdevice device;
        assert_ok(cumr_backend_load());
        assert_driver(cumr_driver.device_get(&device, 0));
        assert_driver(cumr_driver.context_retain(&context, device));
    }
    assert_driver(cumr_driver.context_push(context));
    return context;
}

void context_pop(void) {
    CUcontext popped;
    assert_driver(cumr_driver.context_pop(&popped));
}

/* Follows a context_push, so that a failed assertion leaves no context behind. */
static CUresult then_pop(CUresult result) {
    context_pop();
    return result;
}

CUstream host_stream_create(void) {
    return host_stream_create_with(CU_STREAM_NON_BLOCKING);
}

CUstream host_stream_create_with(unsigned flags) {
    CUstream stream;
    context_push();
    assert_driver(then_pop(cumr_driver.stream_create(&stream, flags)));
    return stream;
}

void host_stream_destroy(CUstream stream) {
    context_push();
    assert_driver(then_pop(cumr_driver.stream_destroy(stream)));
}

void host_stream_sync(CUstream stream) {
    context_push();
    assert_driver(then_pop(cumr_driver.stream_synchronize(stream)));
}

void host_stream_wait(CUstream stream, CUstream other) {
    CUevent event;
    context_push();
    assert_driver(cumr_driver.event_create(&event, CU_EVENT_DISABLE_TIMING));
    assert_driver(cumr_driver.event_record(event, other));
    assert_driver(cumr_driver.stream_wait_event(stream, event, 0));
    assert_driver(then_pop(cumr_driver.event_destroy(event)));
}

bool stream_is_idle(CUstream stream) {
    context_push();
    CUresult result = then_pop(cumr_driver.stream_query(stream));
    if (result != CUDA_ERROR_NOT_READY) assert_driver(result);
    return result == CUDA_SUCCESS;
}

void capture_begin(CUstream stream) {
    assert_null(capturing);
    context_push();
    assert_driver(
        then_pop(cumr_driver.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)));
    capturing = stream;
}

bool capture_end(void) {
    CUstream stream = capturing;
    CUgraph graph = NULL;
    capturing = NULL;
    context_push();
    CUresult result = cumr_driver.stream_end_capture(stream, &graph);
    if (result == CUDA_SUCCESS) result = cumr_driver.graph_destroy(graph);
    context_pop();
    if (result != CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) assert_driver(result);
    return result == CUDA_SUCCESS;
}

CUgraph capture_end_with_graph(void) {
    CUstream stream = capturing;
    CUgraph graph = NULL;
    capturing = NULL;
    context_push();
    assert_driver(then_pop(cumr_driver.stream_end_capture(stream, &graph)));
    return graph;
}

void graph_destroy(CUgraph graph) {
    context_push();
    assert_driver(then_pop(cumr_driver.graph_destroy(graph)));
}

void hold(CUstream stream) {
    assert_null(held);
    held = gate_hold(stream);
    assert_non_null(held);
}

bool resume(void) {
    gate *opening = held;
    held = NULL;
    return gate_open(opening);
}

static void *resume_after_a_moment(void *unused) {
    usleep(20 * 1000);
    is_resuming = true;
    resume();
    return unused;
}

void resume_soon(void) {
    is_resuming = false;
    has_resumer = pthread_create(&resumer, NULL, resume_after_a_moment, NULL) == 0;
    assert_true(has_resumer);
}

bool has_waited_for_resume(void) {
    bool has_waited = is_resuming;
    pthread_join(resumer, NULL);
    has_resumer = false;
    return has_waited;
}

bool patience_lasts(int *tries) {
    if (gate_is_simulated() || ++*tries > 1000) return false;
    usleep(1000);
    return true;
}

bool poll_until_live(cumr_live_kind kind, size_t count) {
    int tries = 0;
    do cumr_poll();
    while (live_count(kind) > count && patience_lasts(&tries));
    return live_count(kind) == count;
}

/* The first copy loads whatever the driver needs for one, which it may not do behind a hold. */
void late_read_prepare(void *ptr, size_t size, CUstream stream) {
    late.gate_stream = host_stream_create();
    late.source = (CUdeviceptr)ptr;
    late.size = size;
    late.mapped_size = (size + LATE_GRANULE - 1) / LATE_GRANULE * LATE_GRANULE;
    context_push();
    late.copy = raw_map(late.mapped_size);
    assert_driver(cumr_driver.copy(late.copy, late.source, size, stream));
    assert_driver(cumr_driver.fill_8(late.copy, 0, size, stream));
    assert_driver(cumr_driver.fill_8(late.source, LATE_BYTE, size, stream));
    assert_driver(then_pop(cumr_driver.stream_synchronize(stream)));
}

void late_read_queue(CUstream stream) {
    hold(late.gate_stream);
    host_stream_wait(stream, late.gate_stream);
    context_push();
    assert_driver(then_pop(cumr_driver.copy(late.copy, late.source, late.size, stream)));
}

void late_read_begin(void *ptr, size_t size, CUstream stream) {
    late_read_prepare(ptr, size, stream);
    late_read_queue(stream);
}

void late_read_end(void) {
    if (!gate_is_simulated()) usleep(2000); /* for a write that wrongly does not wait */
    if (!has_resumer && held) assert_true(resume());
    unsigned char *bytes = calloc(late.size, 1);
    assert_non_null(bytes);
    context_push();
    CUresult result = cumr_driver.context_synchronize();
    if (!result) result = cumr_driver.copy_to_host(bytes, late.copy, late.size, NULL);
    bool is_uniform = late.size && memcmp(bytes, bytes + 1, late.size - 1) == 0;
    size_t intact = is_uniform && bytes[0] == LATE_BYTE ? late.size : 0;
    while (intact < late.size && bytes[intact] == LATE_BYTE) intact++;
    free(bytes);
    assert_driver(then_pop(result));
    forget_late_read();
    if (intact < late.size)
        fail_at(__FILE__, __LINE__, "byte %zu was overwritten before its last read", intact);
}

typedef struct {
    cumr_status (*function)(void *argument);
    void *argument;
    cumr_saved_error outcome;
} errand;

static void *run_errand(void *argument) {
    errand *self = argument;
    cumr_error_save(&self->outcome, self->function(self->argument));
    return NULL;
}

cumr_status on_fresh_thread(cumr_status (*function)(void *argument), void *argument) {
    errand self = {.function = function, .argument = argument};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run_errand, &self), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    return cumr_error_restore(&self.outcome);
}

int run_self(const char *argument, char *output, size_t output_size) {
    char program[] = "/proc/self/exe";
    char *arguments[] = {program, (char *)argument, NULL};
    FILE *log = tmpfile();
    assert_non_null(log);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(log), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(log), STDERR_FILENO);
    pid_t child;
    int status = 0;
    bool has_run = posix_spawn(&child, program, &actions, NULL, arguments, environ) == 0 &&
                   waitpid(child, &status, 0) == child;
    posix_spawn_file_actions_destroy(&actions);
    rewind(log);
    output[fread(output, 1, output_size - 1, log)] = '\0';
    fclose(log);
    assert_true(has_run);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

cumr_resource *source_create(source_flags flags) {
    const cumr_device_memory_options options = {.struct_size = sizeof options};
    cumr_resource *mr, *adaptor;
    if (flags & SOURCE_CACHE) {
        mr = source_cache(0);
    } else if (flags & SOURCE_VMM) {
        assert_ok(cumr_virtual_memory_resource_create(0, NULL, &mr));
    } else {
        assert_ok(cumr_device_memory_resource_create(0, &options, &mr));
        assert_ok(cumr_buffer_release(source_buffer(mr, 1, NULL)));
        host_stream_sync(NULL);
    }
    if (!(flags & SOURCE_ADAPTED)) return mr;
    assert_ok(cumr_adaptor_create(mr, &adaptor));
    cumr_resource_release(mr);
    return adaptor;
}

cumr_buffer *source_buffer(cumr_resource *mr, size_t size, CUstream stream) {
    cumr_buffer *buffer;
    assert_ok(cumr_buffer_allocate(mr, size, stream, &buffer));
    return buffer;
}

uint64_t source_attribute(cumr_resource *pool, cumr_pool_attribute attribute) {
    uint64_t value;
    assert_ok(cumr_pool_get_attribute(pool, attribute, &value));
    return value;
}

cumr_resource *source_cache(size_t limit) {
    const cumr_caching_memory_options options = {sizeof options, limit};
    cumr_resource *mr;
    assert_ok(cumr_caching_memory_resource_create(0, &options, &mr));
    return mr;
}

cumr_cache_usage source_usage(cumr_resource *cache) {
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    assert_ok(cumr_cache_get_usage(cache, &usage));
    return usage;
}

void source_assert_empty_and_release(cumr_resource *cache) {
    assert_ok(cumr_device_sync(0));
    assert_soon(cumr_resource_trim(cache, 0) == CUMR_OK && !source_usage(cache).reserved_bytes);
    cumr_cache_usage usage = source_usage(cache);
    assert_int_equal(usage.live_bytes, 0);
    assert_int_equal(usage.pending_bytes, 0);
    assert_int_equal(usage.largest_free_block, 0);
    cumr_resource_release(cache);
}

raw_objects raw;
const CUmemPoolProps raw_pool_properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
const CUmemAllocationProp raw_physical_properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                     .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
const CUmemAccessDesc raw_access = {.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
                                    .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

int raw_setup(void **state) {
    cuuint64_t keep = UINT64_MAX;
    raw.context = context_push();
    raw.stream = host_stream_create();
    raw.other = host_stream_create();
    assert_driver(cumr_driver.event_create(&raw.event, CU_EVENT_DISABLE_TIMING));
    assert_driver(cumr_driver.pool_create(&raw.pool, &raw_pool_properties));
    assert_driver(
        cumr_driver.pool_set_attribute(raw.pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep));
    raw.block = raw_allocate(RAW_BLOCK_SIZE);
    assert_driver(cumr_driver.fill_8(raw.block, 0, RAW_BLOCK_SIZE, raw.stream));
    host_stream_sync(raw.stream);
    return check_setup(state);
}

/* A test that disposes of one of the objects sets it to zero. */
int raw_teardown(void **state) {
    int outcome = check_teardown(state);
    assert_driver(cumr_driver.context_synchronize());
    if (raw.block) assert_driver(cumr_driver.pool_free(raw.block, raw.stream));
    host_stream_sync(raw.stream);
    if (raw.pool) assert_driver(cumr_driver.pool_destroy(raw.pool));
    if (raw.event) assert_driver(cumr_driver.event_destroy(raw.event));
    if (raw.other) host_stream_destroy(raw.other);
    host_stream_destroy(raw.stream);
    context_pop();
    return outcome;
}

bool driver_has_cuda_13(void) {
    return cumr_driver.version >= CUMR_CUDA_13;
}

CUdeviceptr raw_allocate(size_t size) {
    CUdeviceptr ptr;
    assert_driver(cumr_driver.pool_allocate(&ptr, size, raw.pool, raw.stream));
    return ptr;
}

unsigned char raw_read(CUdeviceptr address) {
    unsigned char byte;
    assert_driver(cumr_driver.copy_to_host(&byte, address, 1, raw.stream));
    host_stream_sync(raw.stream);
    return byte;
}

CUdeviceptr raw_map(size_t size) {
    CUdeviceptr start;
    CUmemGenericAllocationHandle physical;
    assert_driver(cumr_driver.address_reserve(&start, size, 0, 0, 0));
    assert_driver(cumr_driver.physical_create(&physical, size, &raw_physical_properties, 0));
    assert_driver(cumr_driver.map(start, size, 0, physical, 0));
    assert_driver(cumr_driver.physical_release(physical));
    assert_driver(cumr_driver.set_access(start, size, &raw_access, 1));
    return start;
}

void raw_unmap(CUdeviceptr start, size_t size) {
    assert_driver(cumr_driver.unmap(start, size));
    assert_driver(cumr_driver.address_free(start, size));
}

/* LeakSanitizer would warn in a forked child that it cannot stop the parent's threads. */
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) {
    return cumr_is_forked;
}

/* What the C tests share. Everything here is for device 0, and only the test's own thread may
 * assert. */
#ifndef CUMR_SPEC_CHECK_H
#define CUMR_SPEC_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/device/backend.h"
#include "support/gate.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
/* NOLINTNEXTLINE(bugprone-sizeof-expression): the elements may be pointers */
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Under a sanitizer the longest tests take a sample of their cases. Other builds take them all. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { IS_SANITIZED = 1 };
#else
enum { IS_SANITIZED = 0 };
#endif

/* Defines a test; state is there for those that have a use for it. */
#define TEST(name) static void name(void **state __attribute__((unused)))

/* An entry in a list of tests. The second gives value to the test as *state, and adds a label. */
#define CHECKED(test) cmocka_unit_test_setup_teardown(test, check_setup, check_teardown)
#define CHECKED_WITH(test, label, value)                                                           \
    { #test " (" label ")", test, check_setup, check_teardown, (void *)(value) }

/* The same for a file that has a setup and a teardown of its own. */
#define FIXTURE(test) cmocka_unit_test_setup_teardown(test, setup, teardown)
#define FIXTURE_WITH(test, label, value)                                                           \
    { #test " (" label ")", test, setup, teardown, (void *)(value) }
#define FIXTURE_WITH_EACH_SOURCE(test)                                                             \
    EACH_SOURCE(FIXTURE_WITH, test), EACH_CACHE(FIXTURE_WITH, test)

/* The setup captures reports. The teardown fails if the test left anything live, or caused a report
 * or a simulator violation that it did not assert. It undoes what a failed test left in force: a
 * hold, a capture, an injected failure. */
int check_setup(void **state);
int check_teardown(void **state);

#define skip_unless_simulated()                                                                    \
    do {                                                                                           \
        if (!gate_is_simulated()) skip();                                                          \
    } while (0)
#define skip_unless_gpu()                                                                          \
    do {                                                                                           \
        if (gate_is_simulated()) skip();                                                           \
    } while (0)

#define assert_ok(status) check_status(status, CUMR_OK, "", __FILE__, __LINE__)

/* Also, cumr_last_error() must contain substring. */
#define assert_fails(status, expected, substring)                                                  \
    check_status(status, expected, substring, __FILE__, __LINE__)
#define assert_invalid(status, substring)                                                          \
    assert_fails(status, CUMR_ERROR_INVALID_ARGUMENT, substring)

/* For a CUresult. */
#define assert_driver(result) check_result(result, CUDA_SUCCESS, __FILE__, __LINE__)
#define assert_driver_gives(result, expected) check_result(result, expected, __FILE__, __LINE__)

#define assert_contains(text, substring) check_contains(text, substring, __FILE__, __LINE__)
#define assert_live(kind, count) assert_int_equal(live_count(kind), count)

/* For a leak that the test caused on purpose. It then no longer counts. */
#define assert_leaked(kind, count) assert_int_equal(take_leaks(kind), count)

/* One of the reports so far must contain substring. All of them then count as asserted. */
#define assert_reported(substring) check_reported(substring, __FILE__, __LINE__)

/* The same for the simulator's violations. */
#define assert_violation(substring) check_violation(substring, __FILE__, __LINE__)

void check_status(cumr_status status, cumr_status expected, const char *substring, const char *file,
                  int line);
void check_result(CUresult result, CUresult expected, const char *file, int line);
void check_contains(const char *text, const char *substring, const char *file, int line);
void check_reported(const char *substring, const char *file, int line);
void check_violation(const char *substring, const char *file, int line);

/* cumr_live_count, less what earlier tests left, so that one leak fails one test. */
size_t live_count(cumr_live_kind kind);
size_t take_leaks(cumr_live_kind kind);

/* The reports that have not been asserted: how many, and the status of the last. */
size_t report_count(void);
cumr_status last_report_status(void);

/* For the simulator. A 0 leaves that setting as it is. */
#define configure_simulator(memory, devices)                                                       \
    assert_ok(cumr_sim_configure(&(cumr_sim_options){sizeof(cumr_sim_options), memory, devices}))

/* Loads the back end and makes the device's context current, as a host would. */
CUcontext context_push(void);
void context_pop(void);

/* A stream that the host makes itself. None of these needs a current context or leaves one. */
CUstream host_stream_create(void); /* CU_STREAM_NON_BLOCKING */
CUstream host_stream_create_with(unsigned flags);
void host_stream_destroy(CUstream stream);
void host_stream_sync(CUstream stream);
void host_stream_wait(CUstream stream, CUstream other);
bool stream_is_idle(CUstream stream);

/* One capture at a time, in global mode. The end returns false if the capture was ruined. */
void capture_begin(CUstream stream);
bool capture_end(void);

/* Ends a capture that must have survived, and leaves its graph to the caller. */
CUgraph capture_end_with_graph(void);
void graph_destroy(CUgraph graph);

/* Polls until no more than that many are live: a graph's destructor runs on a driver's thread. */
bool poll_until_live(cumr_live_kind kind, size_t count);

/* One held stream at a time. The resume returns false if the host had to wait for the stream. */
void hold(CUstream stream);
bool resume(void);

/* For a call that must block: another thread resumes the stream after a moment. Asked right after
 * that call, the second says whether it returned only then. */
void resume_soon(void);
bool has_waited_for_resume(void);

/* The condition must hold: at once on the simulator, within a second on a GPU. */
bool patience_lasts(int *tries);
#define assert_soon(condition)                                                                     \
    for (int tries = 0; !(condition);)                                                             \
        if (!patience_lasts(&tries)) _assert_true(false, #condition, __FILE__, __LINE__)

/* Fills a block and leaves a read of it pending on stream, behind the one hold. The end lets the
 * read run, and fails if the block was overwritten first or the host had to wait for it. */
void late_read_prepare(void *ptr, size_t size, CUstream stream);
void late_read_begin(void *ptr, size_t size, CUstream stream); /* prepares too */
void late_read_queue(CUstream stream);                         /* for what was prepared */
void late_read_end(void);

/* Runs function on a new thread, which has no context, and waits for that thread's end. A failure's
 * text becomes this thread's cumr_last_error(). */
cumr_status on_fresh_thread(cumr_status (*function)(void *argument), void *argument);

/* Runs this program again with one argument, and returns its exit code, or 128 plus its signal.
 * output gets its stdout and stderr. */
int run_self(const char *argument, char *output, size_t output_size);

/* The built-in resources. EACH_SOURCE lists a test once for each, with the kind as *state. */
typedef enum { SOURCE_POOL = 0, SOURCE_VMM = 1, SOURCE_ADAPTED = 2, SOURCE_CACHE = 4 } source_flags;
#define SOURCE_OF(state) ((source_flags)(uintptr_t) * (state))
#define EACH_SOURCE(entry, test)                                                                   \
    entry(test, "pool", SOURCE_POOL), entry(test, "VMM", SOURCE_VMM),                              \
        entry(test, "adapted pool", SOURCE_ADAPTED | SOURCE_POOL),                                 \
        entry(test, "adapted VMM", SOURCE_ADAPTED | SOURCE_VMM)

#define EACH_CACHE(entry, test)                                                                    \
    entry(test, "cache", SOURCE_CACHE), entry(test, "adapted cache", SOURCE_ADAPTED | SOURCE_CACHE)

/* A pool is a new one, and warm. */
cumr_resource *source_create(source_flags flags);
cumr_buffer *source_buffer(cumr_resource *mr, size_t size, CUstream stream);
uint64_t source_attribute(cumr_resource *pool, cumr_pool_attribute attribute);
cumr_resource *source_cache(size_t limit); /* 0 for none */
cumr_cache_usage source_usage(cumr_resource *cache);

/* Waits for the device and trims, after which the cache must have nothing. Then releases it. */
void source_assert_empty_and_release(cumr_resource *cache);

/* For tests of the driver table. Between this setup and teardown the context is current, and these
 * exist. The pool keeps its memory and is warm; the block has RAW_BLOCK_SIZE zeroes from it. */
enum { RAW_BLOCK_SIZE = 4096 };
typedef struct {
    CUcontext context;
    CUstream stream, other;
    CUevent event;
    CUmemoryPool pool;
    CUdeviceptr block;
} raw_objects;
extern raw_objects raw;

#define RAW(test) cmocka_unit_test_setup_teardown(test, raw_setup, raw_teardown)
#define RAW_WITH(test, label, value)                                                               \
    { #test " (" label ")", test, raw_setup, raw_teardown, (void *)(value) }
int raw_setup(void **state);
int raw_teardown(void **state);

extern const CUmemPoolProps raw_pool_properties;
extern const CUmemAllocationProp raw_physical_properties;
extern const CUmemAccessDesc raw_access;

bool driver_has_cuda_13(void);
#define skip_unless_cuda_13()                                                                      \
    do {                                                                                           \
        assert_ok(cumr_backend_load());                                                            \
        if (!driver_has_cuda_13()) skip();                                                         \
    } while (0)

/* Both work on raw.stream, and the read waits for it. */
CUdeviceptr raw_allocate(size_t size);
unsigned char raw_read(CUdeviceptr address);

/* A range with memory of its own mapped and accessible. */
CUdeviceptr raw_map(size_t size);
void raw_unmap(CUdeviceptr start, size_t size);

#endif

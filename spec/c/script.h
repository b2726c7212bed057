/* What the tests of embedding share: scripts from strings, and ways to see what they did.
 *
 * A script that runs through these has some globals:
 *   cumr, Base             the module, and cumr.DeviceMemoryResource
 *   note(...)              adds an entry to the notes
 *   recording(Class, name) a subclass whose deallocate notes name and size, then calls its base
 *   witness(name)          an object that notes "name collected" when it is
 *   Probe                  the class of probe_create */
#ifndef CUMR_SPEC_SCRIPT_H
#define CUMR_SPEC_SCRIPT_H

#include "c/check.h"

#include <cumr/binding.h>
#include <cumr/policy.h>

#include <lauxlib.h>
#include <stdatomic.h>

/* As CHECKED, but the teardown first closes what policy_open and host_open opened. */
#define SCRIPTED(test) cmocka_unit_test_setup_teardown(test, script_setup, script_teardown)
#define SCRIPTED_WITH(test, label, value)                                                          \
    { #test " (" label ")", test, script_setup, script_teardown, (void *)(value) }

/* A test that gets a process of its own. Its program must end in run_tests_or_one. */
#define ISOLATED(test)                                                                             \
    { #test, run_isolated, NULL, NULL, &(struct CMUnitTest)SCRIPTED(test) }

int script_setup(void **state);
int script_teardown(void **state);
void run_isolated(void **state);
int run_tests_or_one(const struct CMUnitTest *tests, size_t count, const char *name);

/* Each writes a file into a folder that goes with the process. The path lasts until the next call.
 * The second puts `local env = ...` before the body. */
const char *write_file(const char *name, const char *text);
const char *script(const char *body);

/* The entries since the last look, joined by "; ". Any thread may add to them. */
const char *take_notes(void);
#define assert_notes(expected) assert_string_equal(take_notes(), expected)

/* A resource that the host wrote: the device's own pool, or malloc for no device. */
typedef struct {
    atomic_int allocations, releases, ends;
    _Atomic(CUstream) stream; /* of the last release */
    atomic_bool was_busy;     /* whether that stream had work pending */
} probe_record;
extern probe_record probe;
cumr_status probe_create(void *user, int device, cumr_resource **mr);

/* Options that define the globals. */
cumr_policy_options policy_options(void);

/* One policy at a time. The resource is device 0's, and its reference is the fixture's. */
extern cumr_policy *policy;
cumr_resource *policy_open(const char *body);
cumr_resource *policy_open_with(const char *body, const cumr_host_function *functions,
                                size_t count);
cumr_resource *policy_open_with_options(const char *body, const cumr_policy_options *options);
void policy_close(void);

/* Releases every resource that policy_open and host_resource returned. */
void release_resources(void);

/* A state of the host's, with a stopped collector. host_open's is closed by the teardown. */
lua_State *new_state(void);
lua_State *host_open(void);
void host_close(void);

#define assert_runs(L, code) check_runs(L, code, __FILE__, __LINE__)
void check_runs(lua_State *L, const char *code, const char *file, int line);

/* What code, or function applied to what code returns, raises; "" if it does not. */
const char *error_of(lua_State *L, const char *code);
const char *error_of_call(lua_State *L, lua_CFunction function, const char *code);

/* What code returns. The resource's reference is the fixture's; the buffer's is the caller's. */
cumr_resource *host_resource(lua_State *L, const char *code);
cumr_buffer *host_buffer(lua_State *L, const char *code);

/* On the default stream, and for the second on the one given. Both must succeed. */
void *allocate(cumr_resource *mr, size_t size);
void *allocate_on(cumr_resource *mr, size_t size, CUstream stream);

/* The same calls as cumr's, from a new thread. The first frees what it got. */
cumr_status allocate_elsewhere(cumr_resource *mr, size_t size);
cumr_status deallocate_elsewhere(cumr_resource *mr, void *ptr);
cumr_status release_elsewhere(cumr_buffer *buffer);

/* The same sequence for the same seed, which must not be 0. */
uint32_t next_random(uint32_t *seed);

/* Threads that allocate and free at random, each on its own stream. They trade pointers, so that
 * many are freed by another thread than their maker. A closed state is no failure to them. */
void workers_start(cumr_resource *mr);
void workers_await(size_t calls); /* until they have made that many more */
size_t workers_stop(void);        /* frees what is left, and gives the bytes that they allocated */

/* These go to the driver, not through cumr. The last two wait for the stream. */
void queue_fill(void *ptr, size_t size, unsigned char byte, CUstream stream);
bool is_filled(void *ptr, size_t size, unsigned char byte, CUstream stream);
bool is_usable(void *ptr, size_t size);

#endif

#include "c/script.h"

#include <ftw.h>
#include <limits.h>
#include <lualib.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TEXT_SIZE = 8192, MOST_RESOURCES = 8, WORKERS = 4, SLOTS = 32 };

probe_record probe;
cumr_policy *policy;

static lua_State *host;
static cumr_resource *resources[MOST_RESOURCES];
static size_t resource_count;

static pthread_mutex_t notes_lock = PTHREAD_MUTEX_INITIALIZER;
static char notes[TEXT_SIZE];
static char folder[PATH_MAX];

int script_setup(void **state) {
    probe = (probe_record){0};
    take_notes();
    return check_setup(state);
}

static void join_workers(void);

int script_teardown(void **state) {
    join_workers();
    policy_close();
    host_close();
    release_resources();
    return check_teardown(state);
}

void run_isolated(void **state) {
    const struct CMUnitTest *test = *state;
    static char output[TEXT_SIZE];
    if (run_self(test->name, output, sizeof output) == 0) return;
    for (char *line = strtok(output, "\n"); line; line = strtok(NULL, "\n")) printf("# %s\n", line);
    fail();
}

int run_tests_or_one(const struct CMUnitTest *tests, size_t count, const char *name) {
    if (!name) return _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
    for (size_t i = 0; i < count; i++)
        if (tests[i].test_func == run_isolated && strcmp(tests[i].name, name) == 0)
            return _cmocka_run_group_tests(name, tests[i].initial_state, 1, NULL, NULL);
    return EXIT_FAILURE;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
}

const char *write_file(const char *name, const char *text) {
    static char path[2 * PATH_MAX];
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/cumr-XXXXXX", parent && *parent ? parent : "/tmp");
        assert_non_null(mkdtemp(folder));
        atexit(remove_folder);
    }
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
    return path;
}

const char *script(const char *body) {
    char text[TEXT_SIZE];
    snprintf(text, sizeof text, "local env = ...; %s", body);
    return write_file("policy.lua", text);
}

static int note(lua_State *L) {
    int count = lua_gettop(L);
    for (int i = 1; i <= count; i++) {
        lua_pushstring(L, i > 1 ? " " : "");
        luaL_tolstring(L, i, NULL);
        lua_concat(L, i > 1 ? 3 : 2);
    }
    pthread_mutex_lock(&notes_lock);
    size_t length = strlen(notes);
    snprintf(notes + length, sizeof notes - length, "%s%s", length ? "; " : "",
             lua_tostring(L, -1));
    pthread_mutex_unlock(&notes_lock);
    return 0;
}

const char *take_notes(void) {
    static char taken[sizeof notes];
    pthread_mutex_lock(&notes_lock);
    memcpy(taken, notes, sizeof notes);
    notes[0] = '\0';
    pthread_mutex_unlock(&notes_lock);
    return taken;
}

static cumr_status probe_allocate(void *pool, size_t size, CUstream stream, void **ptr) {
    CUdeviceptr address = 0;
    if (pool && cumr_driver.pool_allocate(&address, size, pool, stream) != CUDA_SUCCESS)
        return CUMR_ERROR_DRIVER;
    *ptr = pool ? (void *)address : malloc(size);
    probe.allocations++;
    return CUMR_OK;
}

static cumr_status probe_deallocate(void *pool, void *ptr, size_t size, CUstream stream) {
    (void)size;
    probe.releases++;
    probe.stream = stream;
    if (!pool) {
        free(ptr);
        return CUMR_OK;
    }
    probe.was_busy = cumr_driver.stream_query(stream) == CUDA_ERROR_NOT_READY;
    CUresult result = cumr_driver.pool_free((CUdeviceptr)ptr, stream);
    return result == CUDA_SUCCESS ? CUMR_OK : CUMR_ERROR_DRIVER;
}

static void probe_destroy(void *pool) {
    (void)pool;
    probe.ends++;
}

cumr_status probe_create(void *user, int device, cumr_resource **mr) {
    static const cumr_resource_functions functions = {sizeof functions, probe_allocate,
                                                      probe_deallocate, probe_destroy};
    CUmemoryPool pool = NULL;
    (void)user;
    if (device != CUMR_NO_DEVICE) {
        cumr_resource *borrowed;
        CUMR_TRY(cumr_device_memory_resource_create(device, NULL, &borrowed));
        cumr_pool_handle(borrowed, &pool);
        cumr_resource_release(borrowed);
    }
    return cumr_resource_create(&functions, pool, device,
                                pool ? CUMR_DEVICE_ACCESSIBLE : CUMR_HOST_ACCESSIBLE, mr);
}

static void define_globals(lua_State *L, void *user) {
    static const char code[] =
        "cumr = require 'cumr'\n"
        "Base = cumr.DeviceMemoryResource\n"
        "function recording(Class, name)\n"
        "  local Recording = Class:extend('Recording')\n"
        "  function Recording:deallocate(ptr, size, stream)\n"
        "    note(name, size)\n"
        "    return Class.deallocate(self, ptr, size, stream)\n"
        "  end\n"
        "  return Recording\n"
        "end\n"
        "function witness(name)\n"
        "  return setmetatable({}, { __gc = function() note(name, 'collected') end })\n"
        "end";
    (void)user;
    lua_register(L, "note", note);
    cumr_lua_push_class(L, "Probe", probe_create, NULL);
    lua_setglobal(L, "Probe");
    if (luaL_dostring(L, code)) lua_error(L);
}

cumr_policy_options policy_options(void) {
    return (cumr_policy_options){.struct_size = sizeof(cumr_policy_options),
                                 .prepare = define_globals};
}

static cumr_resource *keep(cumr_resource *mr) {
    assert_true(resource_count < MOST_RESOURCES);
    return resources[resource_count++] = mr;
}

void release_resources(void) {
    while (resource_count) cumr_resource_release(resources[--resource_count]);
}

cumr_resource *policy_open_with(const char *body, const cumr_host_function *functions,
                                size_t count) {
    cumr_policy_options options = policy_options();
    options.host_functions = functions;
    options.host_function_count = count;
    return policy_open_with_options(body, &options);
}

cumr_resource *policy_open_with_options(const char *body, const cumr_policy_options *options) {
    cumr_resource *mr;
    assert_null(policy);
    assert_ok(cumr_policy_load(script(body), options, &policy));
    assert_ok(cumr_policy_resource(policy, 0, &mr));
    return keep(mr);
}

cumr_resource *policy_open(const char *body) {
    return policy_open_with(body, NULL, 0);
}

void policy_close(void) {
    cumr_policy *closing = policy;
    policy = NULL;
    cumr_policy_close(closing);
}

lua_State *new_state(void) {
    lua_State *L = luaL_newstate();
    assert_non_null(L);
    lua_gc(L, LUA_GCSTOP);
    luaL_openlibs(L);
    luaL_requiref(L, "cumr", luaopen_cumr, 0);
    lua_pop(L, 1);
    define_globals(L, NULL);
    return L;
}

lua_State *host_open(void) {
    assert_null(host);
    return host = new_state();
}

void host_close(void) {
    if (host) lua_close(host);
    host = NULL;
}

static const char *outcome(lua_State *L, bool has_raised, int top) {
    static char text[TEXT_SIZE];
    snprintf(text, sizeof text, "%s", has_raised ? luaL_tolstring(L, -1, NULL) : "");
    lua_settop(L, top);
    return text;
}

const char *error_of(lua_State *L, const char *code) {
    int top = lua_gettop(L);
    return outcome(L, luaL_dostring(L, code), top);
}

const char *error_of_call(lua_State *L, lua_CFunction function, const char *code) {
    int top = lua_gettop(L);
    lua_pushcfunction(L, function);
    assert_runs(L, code);
    return outcome(L, lua_pcall(L, lua_gettop(L) - top - 1, 0, 0) != LUA_OK, top);
}

void check_runs(lua_State *L, const char *code, const char *file, int line) {
    if (luaL_dostring(L, code)) _assert_true(false, outcome(L, true, 0), file, line);
}

cumr_resource *host_resource(lua_State *L, const char *code) {
    assert_runs(L, code);
    cumr_resource *mr = cumr_lua_check_resource(L, -1);
    lua_pop(L, 1);
    return keep(mr);
}

cumr_buffer *host_buffer(lua_State *L, const char *code) {
    assert_runs(L, code);
    cumr_buffer *buffer = cumr_lua_check_buffer(L, -1);
    lua_pop(L, 1);
    return buffer;
}

void *allocate_on(cumr_resource *mr, size_t size, CUstream stream) {
    void *ptr;
    assert_ok(cumr_allocate(mr, size, stream, &ptr));
    return ptr;
}

void *allocate(cumr_resource *mr, size_t size) {
    return allocate_on(mr, size, NULL);
}

typedef struct {
    cumr_resource *mr;
    void *ptr;
    size_t size;
} request;

static cumr_status allocate_and_free(void *argument) {
    request *self = argument;
    CUMR_TRY(cumr_allocate(self->mr, self->size, NULL, &self->ptr));
    return cumr_deallocate(self->mr, self->ptr);
}

static cumr_status deallocate(void *argument) {
    const request *self = argument;
    return cumr_deallocate(self->mr, self->ptr);
}

static cumr_status release(void *buffer) {
    return cumr_buffer_release(buffer);
}

cumr_status allocate_elsewhere(cumr_resource *mr, size_t size) {
    return on_fresh_thread(allocate_and_free, &(request){.mr = mr, .size = size});
}

cumr_status deallocate_elsewhere(cumr_resource *mr, void *ptr) {
    return on_fresh_thread(deallocate, &(request){.mr = mr, .ptr = ptr});
}

cumr_status release_elsewhere(cumr_buffer *buffer) {
    return on_fresh_thread(release, buffer);
}

uint32_t next_random(uint32_t *seed) {
    *seed ^= *seed << 13;
    *seed ^= *seed >> 17;
    *seed ^= *seed << 5;
    return *seed;
}

typedef struct {
    pthread_t thread;
    cumr_stream *stream;
    uint32_t seed;
    size_t bytes;
    cumr_saved_error outcome;
} worker;

enum { CALLS_AHEAD = 2000 };

static struct {
    cumr_resource *mr;
    worker members[WORKERS];
    size_t running;
    _Atomic(void *) slots[SLOTS];
    atomic_size_t calls, allowed_calls;
    atomic_bool must_stop;
} crew;

static cumr_status trade(worker *self) {
    CUstream stream = cumr_stream_handle(self->stream);
    uint32_t choice = next_random(&self->seed);
    size_t size = 1 + choice % (4 * KIB);
    void *ptr = NULL;
    cumr_buffer *buffer = NULL;
    cumr_status status = choice >> 30 ? cumr_allocate(crew.mr, size, stream, &ptr)
                                      : cumr_buffer_allocate(crew.mr, size, stream, &buffer);
    if (status == CUMR_OK) self->bytes += size;
    else if (status != CUMR_ERROR_STATE_CLOSED) return status;
    CUMR_TRY(cumr_buffer_release(buffer));
    return cumr_deallocate(crew.mr, atomic_exchange(&crew.slots[(choice >> 16) % SLOTS], ptr));
}

static void *work(void *argument) {
    worker *self = argument;
    cumr_status status = CUMR_OK;
    while (status == CUMR_OK && !crew.must_stop) {
        /* With cores to spare they would queue releases faster than any script can run them. */
        if (atomic_load_explicit(&crew.calls, memory_order_relaxed) >
            atomic_load_explicit(&crew.allowed_calls, memory_order_relaxed)) {
            sched_yield();
            continue;
        }
        status = trade(self);
        /* Relaxed, so that the count orders nothing and hides no race. */
        if (atomic_fetch_add_explicit(&crew.calls, 1, memory_order_relaxed) % 8 == 0) sched_yield();
    }
    cumr_error_save(&self->outcome, status);
    crew.must_stop = true;
    return NULL;
}

void workers_start(cumr_resource *mr) {
    crew.mr = mr;
    crew.must_stop = false;
    crew.allowed_calls = crew.calls + CALLS_AHEAD;
    for (; crew.running < WORKERS; crew.running++) {
        worker *member = &crew.members[crew.running];
        *member = (worker){.seed = 0x9E3779B9U * (uint32_t)(crew.running + 1)};
        assert_ok(cumr_stream_create(0, &member->stream));
        assert_int_equal(pthread_create(&member->thread, NULL, work, member), 0);
    }
}

void workers_await(size_t calls) {
    size_t start = atomic_load_explicit(&crew.calls, memory_order_relaxed);
    atomic_store_explicit(&crew.allowed_calls, start + calls + CALLS_AHEAD, memory_order_relaxed);
    while (atomic_load_explicit(&crew.calls, memory_order_relaxed) - start < calls &&
           !crew.must_stop)
        sched_yield();
}

static void join_workers(void) {
    crew.must_stop = true;
    while (crew.running) {
        worker *member = &crew.members[--crew.running];
        pthread_join(member->thread, NULL);
        cumr_stream_release(member->stream);
    }
}

size_t workers_stop(void) {
    size_t bytes = 0;
    join_workers();
    for (size_t i = 0; i < SLOTS; i++)
        assert_ok(cumr_deallocate(crew.mr, atomic_exchange(&crew.slots[i], NULL)));
    for (size_t i = 0; i < WORKERS; i++) {
        assert_ok(cumr_error_restore(&crew.members[i].outcome));
        bytes += crew.members[i].bytes;
    }
    return bytes;
}

void queue_fill(void *ptr, size_t size, unsigned char byte, CUstream stream) {
    context_push();
    CUresult result = cumr_driver.fill_8((CUdeviceptr)ptr, byte, size, stream);
    context_pop();
    assert_driver(result);
}

bool is_filled(void *ptr, size_t size, unsigned char byte, CUstream stream) {
    unsigned char *copy = calloc(size, 1);
    if (!copy) return false;
    context_push();
    bool matches =
        cumr_driver.copy((CUdeviceptr)copy, (CUdeviceptr)ptr, size, stream) == CUDA_SUCCESS &&
        cumr_driver.stream_synchronize(stream) == CUDA_SUCCESS;
    context_pop();
    for (size_t i = 0; matches && i < size; i++) matches = copy[i] == byte;
    free(copy);
    return matches;
}

bool is_usable(void *ptr, size_t size) {
    static unsigned char byte;
    byte = (unsigned char)(byte % UCHAR_MAX + 1);
    queue_fill(ptr, size, byte, NULL);
    return is_filled(ptr, size, byte, NULL);
}

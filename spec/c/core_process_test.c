/* Loading a driver, exit and fork. Each scene runs in a process of its own, which must be silent.
 */
#include "c/process.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static atomic_int host_deallocates;

static cumr_status host_allocate(void *user, size_t size, CUstream stream, void **ptr) {
    (void)user;
    (void)stream;
    *ptr = malloc(size);
    return CUMR_OK;
}

static cumr_status host_deallocate(void *user, void *ptr, size_t size, CUstream stream) {
    (void)user;
    (void)size;
    (void)stream;
    host_deallocates++;
    free(ptr);
    return CUMR_OK;
}

static cumr_resource *create_host_resource(int device) {
    const cumr_resource_functions functions = {sizeof functions, host_allocate, host_deallocate,
                                               NULL};
    cumr_resource *mr;
    EXPECT_OK(cumr_resource_create(&functions, NULL, device, CUMR_HOST_ACCESSIBLE, &mr));
    return mr;
}

/* Something of every kind that needs a release. */
enum { POOL, VMM, ADAPTOR, HOST, RESOURCES };
static struct {
    cumr_stream *stream;
    CUstream host_stream;
    cumr_resource *mr[RESOURCES];
    void *ptr[RESOURCES];
    cumr_buffer *buffer[RESOURCES], *slice[RESOURCES];
} owned;

static void acquire_everything(void) {
    EXPECT_OK(cumr_stream_create(0, &owned.stream));
    owned.host_stream = host_stream_create();
    owned.mr[POOL] = source_create(SOURCE_POOL);
    owned.mr[VMM] = source_create(SOURCE_VMM);
    owned.mr[ADAPTOR] = source_create(SOURCE_ADAPTED);
    owned.mr[HOST] = create_host_resource(0);
    for (int i = 0; i < RESOURCES; i++) {
        cumr_buffer *earlier;
        EXPECT_OK(cumr_allocate(owned.mr[i], KIB, cumr_stream_handle(owned.stream), &owned.ptr[i]));
        EXPECT_OK(cumr_buffer_allocate(owned.mr[i], KIB, NULL, &owned.buffer[i]));
        EXPECT_OK(cumr_buffer_write(owned.buffer[i], 0, "x", 1, NULL));
        EXPECT_OK(cumr_buffer_slice(owned.buffer[i], 0, 1, &owned.slice[i]));
        EXPECT_OK(cumr_buffer_slice(owned.buffer[i], 0, 1, &earlier));
        EXPECT_OK(cumr_buffer_release_on(earlier, owned.host_stream));
    }
}

static void release_everything(void) {
    cumr_stream_release(owned.stream);
    for (int i = 0; i < RESOURCES; i++) {
        EXPECT_OK(cumr_deallocate(owned.mr[i], owned.ptr[i]));
        EXPECT_OK(cumr_buffer_release_on(owned.slice[i], owned.host_stream));
        EXPECT_OK(cumr_buffer_release(owned.buffer[i]));
        cumr_resource_release(owned.mr[i]);
    }
    cumr_poll();
}

static void release_to_the_last(void) {
    release_everything();
    EXPECT(host_deallocates == 2);
    for (cumr_live_kind kind = 0; kind <= CUMR_LIVE_STREAMS; kind++) EXPECT(!cumr_live_count(kind));
}

static void release_without_the_driver(void) {
    void *ptr;
    EXPECT_FAILURE(cumr_allocate(owned.mr[POOL], 1, NULL, &ptr), CUMR_ERROR_DRIVER, "shut down");
    EXPECT_FAILURE(cumr_allocate(owned.mr[VMM], 1, NULL, &ptr), CUMR_ERROR_DRIVER, "shut down");
    take_the_driver_away();
    release_to_the_last();
}

static void exit_after_the_driver(void) {
    atexit(release_without_the_driver);
    acquire_everything();
}

static void exit_before_the_driver(void) {
    acquire_everything();
    atexit(release_to_the_last);
}

static void exit_with_a_release_put_off(void) {
    atexit(release_without_the_driver);
    acquire_everything();
    for (int i = POOL; i <= VMM; i++) {
        void *ptr;
        EXPECT_OK(cumr_allocate(owned.mr[i], KIB, owned.host_stream, &ptr));
        capture_begin(owned.host_stream);
        EXPECT_OK(cumr_deallocate(owned.mr[i], ptr));
        EXPECT(capture_end());
    }
}

static void act_as_the_child(void) {
    cumr_resource *mr;
    cumr_stream *stream;
    void *ptr;
    char byte;
    const cumr_status refused[] = {cumr_allocate(owned.mr[POOL], 1, NULL, &ptr),
                                   cumr_allocate(owned.mr[HOST], 1, NULL, &ptr),
                                   cumr_resource_trim(owned.mr[POOL], 0),
                                   cumr_buffer_read(owned.buffer[VMM], 0, &byte, 1, NULL),
                                   cumr_buffer_fill(owned.buffer[VMM], "y", 1, NULL),
                                   cumr_stream_create(0, &stream),
                                   cumr_stream_sync(owned.stream),
                                   cumr_device_sync(0),
                                   cumr_adaptor_create(owned.mr[POOL], &mr)};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        EXPECT_FAILURE(refused[i], CUMR_ERROR_NOT_SUPPORTED, "forked");
    release_everything();
    EXPECT(host_deallocates == 0);
}

static void take_locks(void) {
    cumr_buffer *slice;
    EXPECT_OK(cumr_buffer_slice(owned.buffer[POOL], 0, 1, &slice));
    EXPECT_OK(cumr_buffer_release_on(slice, owned.host_stream));
    cumr_resource_release(cumr_resource_retain(owned.mr[POOL]));
}

static void fork_with_everything(void) {
    acquire_everything();
    fork_beside_a_busy_thread(take_locks, act_as_the_child);
    for (int i = 0; i < RESOURCES; i++) {
        char byte;
        EXPECT(cumr_buffer_read(owned.buffer[i], 0, &byte, 1, NULL) == CUMR_OK && byte == 'x');
    }
    release_to_the_last();
}

static bool back_end_is(const char *expected) {
    const char *name;
    return cumr_backend_name(&name) == CUMR_OK && strcmp(name, expected) == 0;
}

static void choose_a_back_end(void) {
    int count;
    unsetenv("CUMR_BACKEND");
    EXPECT(back_end_is("cuda"));
    EXPECT_FAILURE(cumr_sim_fail_call(1), CUMR_ERROR_NOT_SUPPORTED, "CUMR_BACKEND=sim");
    setenv("CUMR_BACKEND", "metal", 1);
    EXPECT_FAILURE(cumr_device_count(&count), CUMR_ERROR_INVALID_ARGUMENT,
                   "CUMR_BACKEND is \"metal\"");
    EXPECT_OK(cumr_backend_select("cuda"));
    EXPECT(back_end_is("cuda"));
    EXPECT_OK(cumr_backend_select("sim"));
    EXPECT(cumr_device_count(&count) == CUMR_OK && count == 1 && back_end_is("sim"));
}

static void use_host_memory_alone(void) {
    cumr_buffer *buffer;
    char byte;
    setenv("CUMR_BACKEND", "none", 1); /* so that any load fails */
    cumr_resource *mr = create_host_resource(CUMR_NO_DEVICE);
    EXPECT_OK(cumr_buffer_allocate(mr, 4, NULL, &buffer));
    EXPECT_OK(cumr_buffer_fill(buffer, "ab", 2, NULL));
    EXPECT(cumr_buffer_read(buffer, 3, &byte, 1, NULL) == CUMR_OK && byte == 'b');
    cumr_resource_release(mr);
    EXPECT(cumr_buffer_release(buffer) == CUMR_OK && host_deallocates == 1);
}

/* The scenes from here on find the fake driver below in place of the real one. */
static void expect_refusal(const char *version, cumr_status status, const char *cause) {
    int count;
    setenv("FAKE_VERSION", version, 1);
    EXPECT_OK(cumr_backend_select("cuda"));
    EXPECT_FAILURE(cumr_device_count(&count), status, cause);
    EXPECT_FAILURE(cumr_device_sync(0), status, "CUMR_BACKEND=sim");
    EXPECT(back_end_is("cuda"));
    EXPECT_OK(cumr_backend_select("auto"));
    EXPECT(back_end_is("sim"));
}

static void load_an_old_driver(void) {
    expect_refusal("12010", CUMR_ERROR_NOT_SUPPORTED, "CUDA 12.1 and cumr needs 12.2");
}

static void load_a_driver_without_calls(void) {
    expect_refusal("12020", CUMR_ERROR_NOT_SUPPORTED, "lacks cuGetErrorName");
}

static void load_a_stub(void) {
    expect_refusal("0", CUMR_ERROR_DRIVER, "stub");
}

static const char fake_driver[] =
    "#include <stdlib.h>\n"
    "int cuDriverGetVersion(int *v) { return (*v = atoi(getenv(\"FAKE_VERSION\"))) ? 0 : 34; }\n"
    "int cuGetProcAddress_v2(void) { return 500; }\n"
    "int cuInit(void) { abort(); }\n";

#define FAKE_FOLDER BUILD_DIR "/spec/fake-driver"

static bool build_fake_driver(void) {
    if (system("command -v cc >/dev/null") != 0) return false;
    FILE *compiler = popen("mkdir -p '" FAKE_FOLDER "' && cd '" FAKE_FOLDER
                           "' && cc -shared -fPIC -Wl,-soname,libcuda.so.1 -x c -o libcuda.so.1 -",
                           "w");
    assert_non_null(compiler);
    fputs(fake_driver, compiler);
    assert_int_equal(pclose(compiler), 0);
    return true;
}

static void use_fake_driver(void) {
    static bool is_built;
    if (!is_built) is_built = build_fake_driver();
    if (!is_built) skip();
}

typedef struct {
    const char *name;
    void (*play)(void);
    bool has_fake_driver;
} scene;

static const scene scenes[] = {
    {"a release after the driver's shutdown is quiet and calls no driver", exit_after_the_driver,
     false},
    {"a release in an exit handler before the shutdown works", exit_before_the_driver, false},
    {"a release that was put off past the shutdown is quiet", exit_with_a_release_put_off, false},
    {"a process can exit with everything still allocated", acquire_everything, false},
    {"a forked child's releases do nothing, and the rest is refused", fork_with_everything, false},
    {"the back end is the one selected, else the variable's, else cuda", choose_a_back_end, false},
    {"a host resource with no device loads no driver", use_host_memory_alone, false},
    {"a driver older than 12.2 is refused by version", load_an_old_driver, true},
    {"a driver that lacks a call is refused by name", load_a_driver_without_calls, true},
    {"a stub is no driver", load_a_stub, true},
};

TEST(play_in_another_process) {
    const scene *self = *state;
    char output[4096];
    if (self->has_fake_driver) use_fake_driver();
    int code = run_self(self->name, output, sizeof output);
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
        /* The loader takes a library that it already has under that name. */
        if (scenes[i].has_fake_driver) EXPECT(dlopen(FAKE_FOLDER "/libcuda.so.1", RTLD_NOW));
        scenes[i].play();
        return 0;
    }
    return count < 2 ? cmocka_run_group_tests(tests, NULL, NULL) : 2;
}

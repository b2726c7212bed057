#include "job/scene.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

extern const scene __start_scenes[], __stop_scenes[];
const sim_controls *simulator;

void scene_fail(const char *file, int line, const char *text, long long found, long long wanted) {
    printf("%s:%d: %s is %lld, against %lld\n", basename(file), line, text, found, wanted);
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

CUcontext open_device(int device) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

CUstream new_stream(void) {
    CUstream stream;
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUmemAllocationProp on_device(int device) {
    return (CUmemAllocationProp){CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
}

size_t seen_free(void) {
    size_t free_bytes, total;
    OK(cuMemGetInfo(&free_bytes, &total));
    return free_bytes;
}

/* Through the C library's own dlsym, which knows of no hook. */
void *true_function(const char *symbol) {
    void *(*look_up)(void *, const char *), *address = dlsym(dlopen(LIBC_SO, RTLD_NOW), "dlsym");
    if (!address) address = dlsym(dlopen(LIBDL_SO, RTLD_NOW), "dlsym");
    CHECK(address);
    memcpy(&look_up, &address, sizeof address);
    return look_up(dlopen("libcuda.so.1", RTLD_NOW), symbol);
}

size_t true_free(void) {
    size_t free_bytes, total;
    PFN_cuMemGetInfo_v3020 get_info;
    void *address = true_function("cuMemGetInfo_v2");
    memcpy(&get_info, &address, sizeof address);
    OK(get_info(&free_bytes, &total));
    return free_bytes;
}

void check_all_is_free(void) {
    CUmemGenericAllocationHandle whole, more;
    CUmemAllocationProp properties = on_device(0);
    OK(cuCtxGetDevice(&properties.location.id));
    OK(cuCtxSynchronize());
    OK(cuMemCreate(&whole, LIMIT, &properties, 0));
    REFUSED(cuMemCreate(&more, 2 * MIB, &properties, 0));
    OK(cuMemRelease(whole));
    EQUAL(seen_free(), LIMIT);
}

static atomic_bool is_held;

static void wait_a_moment(void *unused) {
    (void)unused;
    usleep(100 * 1000);
    is_held = false;
}

static void *resume_later(void *stream) {
    wait_a_moment(NULL);
    OK(simulator->resume(0, stream));
    return NULL;
}

void hold_briefly(CUstream stream) {
    pthread_t thread;
    is_held = true;
    if (simulator) {
        OK(simulator->hold(0, stream));
        EQUAL(pthread_create(&thread, NULL, resume_later, stream), 0);
        pthread_detach(thread);
    } else {
        PFN_cuLaunchHostFunc_v10000 launch;
        void *address = true_function("cuLaunchHostFunc");
        memcpy(&launch, &address, sizeof address);
        OK(launch(stream, wait_a_moment, NULL));
    }
}

bool is_still_held(void) {
    return is_held;
}

int main(int count, char **words) {
    simulator = dlsym(RTLD_DEFAULT, "cumr_sim_driver_controls");
    for (const scene *at = __start_scenes; count > 1 && at < __stop_scenes; at++) {
        if (strcmp(at->name, words[1]) != 0) continue;
        at->play(count > 2 ? words[2] : "");
        if (simulator) EQUAL(simulator->violations(), 0);
        return EXIT_SUCCESS;
    }
    puts("there is no such scene");
    return EXIT_FAILURE;
}

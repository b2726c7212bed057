/* Sleep and wake of models on the cache, beside one copy of as much to and from pinned memory. The
 * contents are checked, and a second process takes the memory meanwhile. */
#include "bench/bench.h"

#include <cumr/cumr.h>

#include <pthread.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 5, BUFFERS = 64, MIB = 1 << 20 };

static CUstream stream;
static size_t each = (size_t)128 * MIB;

static double milliseconds_since(double start) {
    must_drive(cumr_driver.stream_synchronize(stream));
    return (now_ns() - start) / 1e6;
}

static void time_plain_copies(void) {
    double out[ROUNDS], in[ROUNDS], both[ROUNDS];
    size_t size = BUFFERS * each;
    CUdeviceptr on_device;
    void *on_host;
    CUstream other = open_device();
    must_drive(cumr_driver.memory_allocate(&on_device, size));
    double start = now_ns();
    must_drive(cumr_driver.host_allocate(&on_host, size, 0));
    printf("pin %f\n", milliseconds_since(start));
    for (int round = 0; round < ROUNDS; round++) {
        start = now_ns();
        must_drive(cumr_driver.copy((uintptr_t)on_host, on_device, size, stream));
        out[round] = milliseconds_since(start);
        start = now_ns();
        must_drive(cumr_driver.copy(on_device, (uintptr_t)on_host, size, stream));
        in[round] = milliseconds_since(start);
        start = now_ns();
        for (size_t half = size / 2, twice = 0; twice < 2; twice++) {
            must_drive(cumr_driver.copy((uintptr_t)on_host, on_device, half, stream));
            must_drive(cumr_driver.copy(on_device + half, (uintptr_t)on_host + half, half, other));
        }
        must_drive(cumr_driver.stream_synchronize(other));
        both[round] = milliseconds_since(start);
    }
    printf("copy_out %f\ncopy_in %f\n", median(out, ROUNDS), median(in, ROUNDS));
    printf("copy_both %f\n", median(both, ROUNDS));
    must_drive(cumr_driver.host_free(on_host));
    must_drive(cumr_driver.memory_free(on_device));
}

typedef struct {
    const char *tag;
    cumr_buffer *buffers[BUFFERS];
} model;

static uint32_t pattern_of(const model *self, int buffer) {
    return 0x01020304U * (uint32_t)(buffer + 1) + (uint32_t)*self->tag;
}

static void load(cumr_resource *mr, model *self) {
    must(cumr_let_sleep(self->tag, NULL));
    must(cumr_tag_set(self->tag));
    for (int i = 0; i < BUFFERS; i++) {
        uint32_t pattern = pattern_of(self, i);
        must(cumr_buffer_allocate(mr, each, stream, &self->buffers[i]));
        must(cumr_buffer_fill(self->buffers[i], &pattern, sizeof pattern, stream));
    }
    milliseconds_since(0);
}

static void check_and_unload(const model *self) {
    uint32_t *words = malloc(each);
    for (int i = 0; i < BUFFERS; i++) {
        must(cumr_buffer_read(self->buffers[i], 0, words, each, stream));
        if (words[0] != pattern_of(self, i) || memcmp(words, words + 1, each - sizeof *words) != 0)
            must(cumr_set_error(CUMR_ERROR_DRIVER, "buffer %d lost its contents", i));
        must(cumr_buffer_release(self->buffers[i]));
    }
    free(words);
}

/* It asks for more than was free while the buffers were awake, and overwrites it. */
static void run_other_process(size_t size) {
    char text[32];
    pid_t child;
    int result = 1;
    snprintf(text, sizeof text, "%zu", size);
    if (posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){"other", text, NULL},
                    environ) ||
        waitpid(child, &result, 0) < 0 || result)
        must(cumr_set_error(CUMR_ERROR_DRIVER, "another process could not use the memory"));
}

static size_t free_memory(void) {
    size_t free_bytes, total_bytes;
    must(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    return free_bytes;
}

static atomic_bool is_bystander_done;
static double longest_stall;

/* Another tag's requests, of which one in 32 makes the cache grow. */
static void *stand_by(void *mr) {
    enum { MOST_KEPT = 4096, PAUSE_NANOSECONDS = 300 * 1000 };
    static void *kept[MOST_KEPT];
    CUstream own = open_device();
    size_t count = 0;
    must(cumr_tag_set("bystander"));
    for (size_t turn = 0; !is_bystander_done && count < MOST_KEPT; turn++) {
        double start = now_ns();
        must(
            cumr_allocate(mr, turn % 32 ? (size_t)1024 << turn % 13 : each / 6, own, &kept[count]));
        if (turn % 32) must(cumr_deallocate(mr, kept[count]));
        else count++;
        if (turn > 32 && now_ns() - start > longest_stall) longest_stall = now_ns() - start;
        cumr_sleep(PAUSE_NANOSECONDS);
    }
    while (count) must(cumr_deallocate(mr, kept[--count]));
    must_drive(cumr_driver.stream_synchronize(own));
    return NULL;
}

static double time_sleep(cumr_resource *mr, const char *tag) {
    double start = now_ns();
    must(cumr_virtual_sleep(mr, &(cumr_sleep_options){sizeof(cumr_sleep_options), .tag = tag},
                            NULL));
    return milliseconds_since(start);
}

static double time_wake(cumr_resource *mr, const char *tag, const char *instead_of) {
    double start = now_ns();
    must(cumr_virtual_wake(mr, &(cumr_wake_options){sizeof(cumr_wake_options), tag, instead_of},
                           NULL));
    return milliseconds_since(start);
}

static void time_sleeps(cumr_resource *mr, bool is_simulated) {
    double asleep[ROUNDS], awake[ROUNDS], exchanges[ROUNDS];
    model a = {.tag = "a"}, b = {.tag = "b"};
    pthread_t bystander;
    load(mr, &a);
    size_t free_while_awake = free_memory();
    printf("size %zu\nfirst_sleep %f\n", BUFFERS * each / MIB, time_sleep(mr, "a"));
    if (free_memory() < free_while_awake + BUFFERS * each - each / 4)
        must(cumr_set_error(CUMR_ERROR_DRIVER, "the memory is not free yet"));
    for (int round = 0; round < ROUNDS; round++) {
        awake[round] = time_wake(mr, "a", NULL);
        asleep[round] = time_sleep(mr, "a");
    }
    if (!is_simulated) run_other_process(free_while_awake + BUFFERS * each / 4 * 3);
    load(mr, &b);
    if (pthread_create(&bystander, NULL, stand_by, mr)) abort();
    cumr_sleep(100L * 1000 * 1000);
    time_sleep(mr, "b"); /* which has to pin, as a first one does */
    time_wake(mr, "b", NULL);
    time_sleep(mr, "b");
    is_bystander_done = true;
    pthread_join(bystander, NULL);
    time_wake(mr, "b", NULL);
    for (int round = 0; round < ROUNDS; round++)
        exchanges[round] = time_wake(mr, round % 2 ? "b" : "a", round % 2 ? "a" : "b");
    printf("sleep %f\nwake %f\n", median(asleep, ROUNDS), median(awake, ROUNDS));
    printf("exchange %f\nstall %f\n", median(exchanges, ROUNDS), longest_stall / 1e6);
    time_wake(mr, NULL, NULL);
    check_and_unload(&a);
    check_and_unload(&b);
}

int main(int argc, char **argv) {
    cumr_resource *mr;
    cumr_buffer *taken;
    const char *backend;
    stream = open_device();
    must(cumr_backend_name(&backend));
    bool is_simulated = strcmp(backend, "sim") == 0;
    if (argc > 1) {
        must(cumr_virtual_memory_resource_create(0, NULL, &mr));
        must(cumr_buffer_allocate(mr, strtoull(argv[1], NULL, 10), stream, &taken));
        must(cumr_buffer_fill(taken, "x", 1, stream));
        must(cumr_buffer_release(taken));
    } else {
        if (is_simulated) each /= 64; /* its memory is the host's */
        must(cumr_caching_memory_resource_create(0, NULL, &mr));
        time_sleeps(mr, is_simulated);
        must(cumr_resource_trim(mr, 0));
        time_plain_copies();
    }
    cumr_resource_release(mr);
    return 0;
}

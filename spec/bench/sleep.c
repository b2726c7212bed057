/* Sleep and wake of a model's worth of buffers, beside one copy of as much to and from pinned
 * memory. The contents are checked, and a second process takes the memory meanwhile. */
#include "bench/bench.h"

#include <cumr/cumr.h>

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
    double out[ROUNDS], in[ROUNDS];
    CUdeviceptr on_device;
    void *on_host;
    must_drive(cumr_driver.memory_allocate(&on_device, BUFFERS * each));
    double start = now_ns();
    must_drive(cumr_driver.host_allocate(&on_host, BUFFERS * each, 0));
    printf("pin %f\n", milliseconds_since(start));
    for (int round = 0; round < ROUNDS; round++) {
        start = now_ns();
        must_drive(cumr_driver.copy((uintptr_t)on_host, on_device, BUFFERS * each, stream));
        out[round] = milliseconds_since(start);
        start = now_ns();
        must_drive(cumr_driver.copy(on_device, (uintptr_t)on_host, BUFFERS * each, stream));
        in[round] = milliseconds_since(start);
    }
    printf("copy_out %f\ncopy_in %f\n", median(out, ROUNDS), median(in, ROUNDS));
    must_drive(cumr_driver.host_free(on_host));
    must_drive(cumr_driver.memory_free(on_device));
}

static uint32_t pattern_of(int buffer) {
    return 0x01020304U * (uint32_t)(buffer + 1);
}

static void check_contents(cumr_buffer *const *buffers) {
    uint32_t *words = malloc(each);
    for (int i = 0; i < BUFFERS; i++) {
        must(cumr_buffer_read(buffers[i], 0, words, each, stream));
        if (words[0] != pattern_of(i) || memcmp(words, words + 1, each - sizeof *words) != 0)
            must(cumr_set_error(CUMR_ERROR_DRIVER, "buffer %d lost its contents", i));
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

static void time_sleeps(cumr_resource *mr, bool is_simulated) {
    double asleep[ROUNDS + 1], awake[ROUNDS + 1];
    cumr_buffer *buffers[BUFFERS];
    for (int i = 0; i < BUFFERS; i++) {
        uint32_t pattern = pattern_of(i);
        must(cumr_buffer_allocate(mr, each, stream, &buffers[i]));
        must(cumr_buffer_fill(buffers[i], &pattern, sizeof pattern, stream));
    }
    size_t free_while_awake = free_memory();
    for (int round = 0; round <= ROUNDS; round++) {
        double start = now_ns();
        must(cumr_virtual_sleep(mr, NULL, NULL));
        asleep[round] = milliseconds_since(start);
        if (round == ROUNDS && !is_simulated)
            run_other_process(free_while_awake + BUFFERS * each / 4 * 3);
        start = now_ns();
        must(cumr_virtual_wake(mr, NULL, NULL));
        awake[round] = milliseconds_since(start);
    }
    check_contents(buffers);
    printf("size %zu\nfirst_sleep %f\n", BUFFERS * each / MIB, asleep[0]);
    printf("sleep %f\nwake %f\n", median(asleep + 1, ROUNDS), median(awake, ROUNDS));
    for (int i = 0; i < BUFFERS; i++) must(cumr_buffer_release(buffers[i]));
}

int main(int argc, char **argv) {
    cumr_resource *mr;
    cumr_buffer *taken;
    const char *backend;
    stream = open_device();
    must(cumr_backend_name(&backend));
    must(cumr_virtual_memory_resource_create(0, NULL, &mr));
    bool is_simulated = strcmp(backend, "sim") == 0;
    if (argc > 1) {
        must(cumr_buffer_allocate(mr, strtoull(argv[1], NULL, 10), stream, &taken));
        must(cumr_buffer_fill(taken, "x", 1, stream));
        must(cumr_buffer_release(taken));
    } else {
        if (is_simulated) each /= 64; /* its memory is the host's */
        time_plain_copies();
        time_sleeps(mr, is_simulated);
    }
    cumr_resource_release(mr);
    return 0;
}

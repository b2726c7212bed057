/* Measures any library that has PyTorch's pluggable pair, from the outside:
 *   bench_plugin LIBRARY ALLOC FREE log FILE.csv.xz
 *   bench_plugin LIBRARY ALLOC FREE pairs THREADS BYTES
 * Footprint is the fall in the device's free memory, so no allocator reports its own. */
#include "bench/bench.h"
#include "support/log.h"

enum { ROUNDS = 7, PAIRS = 20000, MOST_THREADS = 64, SLOW_CALL_NS = 3000 };

static void *(*allocate)(size_t size, int device, CUstream stream);
static void (*deallocate)(void *ptr, size_t size, int device, CUstream stream);

static void *must_allocate(size_t size, CUstream stream) {
    void *ptr = allocate(size, 0, stream);
    if (!ptr) must(cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY, "no memory for %zu bytes", size));
    return ptr;
}

static size_t free_bytes(void) {
    size_t left, total;
    must_drive(cumr_driver.memory_get_info(&left, &total));
    return left;
}

static inline void play(const allocation_log *log, const log_step *step, const CUstream *streams) {
    void **ptr = &log->pointers[step->block];
    if (step->is_free) deallocate(*ptr, step->size, 0, streams[step->stream]);
    else *ptr = must_allocate(step->size, streams[step->stream]);
}

/* Returns the time in the allocator. Only a slow call can have taken memory from the device. */
static double watch_pass(const allocation_log *log, const CUstream *streams, size_t *least_free) {
    double total = 0;
    for (size_t i = 0; i < log->step_count; i++) {
        double start = now_ns();
        play(log, &log->steps[i], streams);
        double took = now_ns() - start;
        total += took;
        size_t left = took > SLOW_CALL_NS || i % 256 == 0 ? free_bytes() : SIZE_MAX;
        if (left < *least_free) *least_free = left;
    }
    return total;
}

static void replay(const char *path) {
    allocation_log log;
    CUstream streams[LOG_MOST_STREAMS] = {NULL};
    if (!log_read(path, &log)) must(cumr_set_error(CUMR_ERROR_DRIVER, "cannot read %s", path));
    for (size_t i = 1; i < log.stream_count; i++) streams[i] = open_device();
    size_t before = free_bytes(), least_free = before;
    double warm[ROUNDS];
    printf("streams %zu\npeak %zu\n", log.stream_count, log.peak_bytes);
    printf("cold %f\n", watch_pass(&log, streams, &least_free) / 1e6);
    printf("first_footprint %zu\n", before - least_free);
    for (int round = 0; round < ROUNDS; round++) {
        double start = now_ns();
        for (size_t i = 0; i < log.step_count; i++) play(&log, &log.steps[i], streams);
        warm[round] = (now_ns() - start) / (double)log.step_count;
    }
    watch_pass(&log, streams, &least_free);
    printf("warm %f\nfootprint %zu\n", median(warm, ROUNDS), before - least_free);
    log_free(&log);
}

static pthread_barrier_t start_line;
static size_t pair_bytes;
static const char *pair_tag;

/* One block is always live, as in a real job. */
static void *time_pairs(void *result) {
    CUstream stream = open_device();
    must(cumr_tag_set(pair_tag));
    void *previous = must_allocate(pair_bytes, stream);
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&start_line);
        double start = now_ns();
        for (int i = 0; i < PAIRS; i++) {
            void *next = must_allocate(pair_bytes, stream);
            deallocate(previous, pair_bytes, 0, stream);
            previous = next;
        }
        times[round] = (now_ns() - start) / PAIRS;
    }
    deallocate(previous, pair_bytes, 0, stream);
    *(double *)result = median(times, ROUNDS);
    return NULL;
}

static void pairs(size_t count) {
    pthread_t threads[MOST_THREADS];
    double times[MOST_THREADS], slowest = 0;
    if (!count || count > MOST_THREADS) must(cumr_set_error(CUMR_ERROR_DRIVER, "1 to 64 threads"));
    pthread_barrier_init(&start_line, NULL, (unsigned)count);
    for (size_t i = 0; i < count; i++) pthread_create(&threads[i], NULL, time_pairs, &times[i]);
    for (size_t i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        if (times[i] > slowest) slowest = times[i];
    }
    printf("pair %f\n", slowest);
}

int main(int argc, char **argv) {
    pair_tag = getenv("CUMR_BENCH_TAG");
    if (argc < 6) must(cumr_set_error(CUMR_ERROR_DRIVER, "see the top of plugin.c for the usage"));
    open_device();
    void *library = dlopen(argv[1], RTLD_NOW);
    find_function(library, argv[2], &allocate);
    find_function(library, argv[3], &deallocate);
    if (argc == 6) {
        replay(argv[5]);
    } else {
        must(cumr_parse_size(argv[6], &pair_bytes));
        pairs(strtoul(argv[5], NULL, 10));
    }
    return 0;
}

/* A 1 KiB pair under a policy, beside a peer and on several threads:
 *   bench_policy_pair POLICY THREADS (PEER_POLICY | LIBRARY ALLOC FREE)
 * The peer is another policy, or a library's pluggable pair. CUMR_BENCH_SCRIPT becomes the
 * setting script, CUMR_BENCH_TAGS gives each thread a tag, and CUMR_BENCH_NO_BUDGET lifts the limit
 * on instructions.
 *
 * A neighbour on the same core can halve a thread's speed from one millisecond to the next. So what
 * is compared alternates in short rounds on the same thread, and the median of the ratios counts.
 */
#include "bench/bench.h"

#include <cumr/cumr.h>
#include <cumr/policy.h>

enum { BYTES = 1024, SHORT_PAIRS = 2048, SHORT_ROUNDS = 301 };
enum { LONG_PAIRS = 20480, LONG_ROUNDS = 11, MOST_THREADS = 64 };

typedef struct {
    cumr_resource *mr; /* NULL for the library */
    CUstream stream;
    void *live; /* one block always is, as in a real job */
} side;

static void *(*peer_allocate)(size_t size, int device, CUstream stream);
static void (*peer_free)(void *ptr, size_t size, int device, CUstream stream);
static cumr_resource *scripted;
static pthread_barrier_t start_line;
static size_t thread_count;

static double time_pairs(side *self, int pairs) {
    double start = now_ns();
    for (int i = 0; i < pairs; i++) {
        void *next;
        if (self->mr) {
            must(cumr_allocate(self->mr, BYTES, self->stream, &next));
            must(cumr_deallocate_on(self->mr, self->live, self->stream));
        } else {
            next = peer_allocate(BYTES, 0, self->stream);
            if (self->live) peer_free(self->live, BYTES, 0, self->stream);
        }
        self->live = next;
    }
    return (now_ns() - start) / pairs;
}

static void tag_thread(size_t number) {
    char tag[32];
    snprintf(tag, sizeof tag, "tenant%zu", number);
    if (getenv("CUMR_BENCH_TAGS")) must(cumr_tag_set(tag));
}

static void compare_with_peer(cumr_resource *plain) {
    side ours = {scripted, open_device(), NULL}, theirs = {plain, ours.stream, NULL};
    double times[SHORT_ROUNDS], ratios[SHORT_ROUNDS];
    tag_thread(0);
    for (int round = 0; round < SHORT_ROUNDS; round++) {
        times[round] = time_pairs(&theirs, SHORT_PAIRS);
        ratios[round] = time_pairs(&ours, SHORT_PAIRS) / times[round];
    }
    printf("peer %f\nratio %f\n", median(times, SHORT_ROUNDS), median(ratios, SHORT_ROUNDS));
    must(cumr_deallocate(scripted, ours.live));
}

typedef struct {
    size_t number;
    double alone, ratio;
} runner;

/* Each thread runs alone in its turn, and then all run together. */
static void *run_alone_and_together(void *argument) {
    runner *self = argument;
    side own = {scripted, open_device(), NULL};
    double alone[LONG_ROUNDS] = {0}, ratios[LONG_ROUNDS];
    tag_thread(self->number);
    for (int round = 0; round < LONG_ROUNDS; round++) {
        for (size_t turn = 0; turn < thread_count; turn++) {
            pthread_barrier_wait(&start_line);
            if (turn == self->number) alone[round] = time_pairs(&own, LONG_PAIRS);
        }
        pthread_barrier_wait(&start_line);
        ratios[round] = time_pairs(&own, LONG_PAIRS) / alone[round];
    }
    self->alone = median(alone, LONG_ROUNDS);
    self->ratio = median(ratios, LONG_ROUNDS);
    must(cumr_deallocate(scripted, own.live));
    return NULL;
}

static void compare_threads(void) {
    pthread_t threads[MOST_THREADS];
    runner runners[MOST_THREADS], slowest = {0};
    pthread_barrier_init(&start_line, NULL, (unsigned)thread_count);
    for (size_t i = 0; i < thread_count; i++) {
        runners[i].number = i;
        pthread_create(&threads[i], NULL, run_alone_and_together, &runners[i]);
    }
    for (size_t i = 0; i < thread_count; i++) {
        pthread_join(threads[i], NULL);
        if (runners[i].ratio > slowest.ratio) slowest = runners[i];
    }
    printf("alone %f\nthreads_ratio %f\n", slowest.alone, slowest.ratio);
}

static cumr_resource *load(const char *path, const char *script) {
    cumr_policy_options options = {.struct_size = sizeof options,
                                   .settings = &(cumr_setting){"script", script},
                                   .setting_count = script != NULL,
                                   .max_callback_instructions =
                                       getenv("CUMR_BENCH_NO_BUDGET") ? CUMR_NO_LIMIT : 0};
    cumr_policy *policy;
    cumr_resource *mr;
    must(cumr_policy_load(path, &options, &policy));
    must(cumr_policy_resource(policy, 0, &mr));
    return mr;
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 6)
        must(cumr_set_error(CUMR_ERROR_DRIVER, "see the top of policy_pair.c"));
    thread_count = cumr_min(strtoul(argv[2], NULL, 10), MOST_THREADS);
    scripted = load(argv[1], getenv("CUMR_BENCH_SCRIPT"));
    if (argc == 6) {
        void *library = dlopen(argv[3], RTLD_NOW);
        find_function(library, argv[4], &peer_allocate);
        find_function(library, argv[5], &peer_free);
    }
    compare_with_peer(argc == 6 ? NULL : load(argv[3], NULL));
    if (thread_count) compare_threads();
    return 0;
}

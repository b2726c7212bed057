/* Threads that share a cache and trade blocks, while another holds their streams back, trims and
 * counts the holders.
 *
 * Each block is filled with a tag, and its last user copies two of its bytes aside.
 * CUMR_SPEC_SEEDS sets the number of seeds. */
#include "c/script.h"
#include "core/allocation/census.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORKERS = 6, STEPS = 300, SLOTS = 32, MOST_SAMPLES = 4 * STEPS, PAGE = 2 << 20 };
typedef enum { HOSTS, OWN, PER_THREAD, LEGACY, SHORT_LIVED, SHARED_WITH_FIRST } stream_kind;

typedef struct {
    pthread_mutex_t lock;
    CUevent filled;
    char *ptr;
    cumr_buffer *buffer; /* NULL for a raw pointer */
    size_t size;
    unsigned char tag;
} slot;

typedef struct {
    pthread_t thread;
    CUstream stream;
    stream_kind kind;
    uint32_t seed;
    size_t sample_count;
    unsigned char expected[MOST_SAMPLES];
    cumr_saved_error outcome;
} worker;

static cumr_resource *mr;
static size_t limit;
static CUcontext context;
static CUstream gate_stream;
static CUdeviceptr samples;
static slot slots[SLOTS];
static worker workers[WORKERS];
static atomic_int running;

#define DRIVE(call)                                                                                \
    CUMR_TRY(cumr_driver.call == CUDA_SUCCESS ? CUMR_OK : CUMR_FAIL(CUMR_ERROR_DRIVER, "%s", #call))

static size_t below(worker *self, size_t bound) {
    return (next_random(&self->seed) >> 4) % bound;
}

static cumr_status take(worker *self, slot *at) {
    size_t size =
        below(self, 3) ? 1 + below(self, MIB >> below(self, 10)) : (3 + below(self, 5)) * MIB / 2;
    void *ptr = NULL;
    at->buffer = NULL;
    cumr_status status = below(self, 3) ? cumr_allocate(mr, size, self->stream, &ptr)
                                        : cumr_buffer_allocate(mr, size, self->stream, &at->buffer);
    if (status != CUMR_OK) return limit && status == CUMR_ERROR_OUT_OF_MEMORY ? CUMR_OK : status;
    at->ptr = at->buffer ? cumr_buffer_ptr(at->buffer) : ptr;
    at->size = size;
    at->tag = (unsigned char)(1 + below(self, 255));
    DRIVE(fill_8((CUdeviceptr)at->ptr, at->tag, size, self->stream));
    DRIVE(event_record(at->filled, self->stream));
    return CUMR_OK;
}

static cumr_status sample(worker *self, const slot *at) {
    CUdeviceptr own_samples = samples + (size_t)(self - workers) * MOST_SAMPLES;
    const size_t offsets[] = {below(self, at->size), at->size - 1};
    DRIVE(stream_wait_event(self->stream, at->filled, 0));
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        DRIVE(copy_on_device(own_samples + self->sample_count, (CUdeviceptr)at->ptr + offsets[i], 1,
                             self->stream));
        self->expected[self->sample_count++] = at->tag;
    }
    return CUMR_OK;
}

static cumr_status give(slot *at, CUstream stream) {
    void *ptr = at->ptr;
    at->ptr = NULL;
    return at->buffer ? cumr_buffer_release_on(at->buffer, stream)
                      : cumr_deallocate_on(mr, ptr, stream);
}

static cumr_status visit(worker *self, slot *at) {
    if (!at->ptr) return take(self, at);
    CUMR_TRY(sample(self, at));
    if (below(self, 5)) return give(at, self->stream);
    return at->buffer ? cumr_buffer_record_stream(at->buffer, self->stream)
                      : cumr_record_stream(mr, at->ptr, self->stream);
}

static cumr_status take_a_step(worker *self, CUevent event) {
    if (!below(self, 16)) {
        DRIVE(event_record(event, gate_stream));
        DRIVE(stream_wait_event(self->stream, event, 0));
    }
    if (self->kind == SHORT_LIVED && !below(self, 4)) {
        DRIVE(stream_destroy(self->stream));
        DRIVE(stream_create(&self->stream, CU_STREAM_NON_BLOCKING));
    }
    /* A pair that stays on its stream takes the warm path. */
    slot private = {.filled = event};
    CUMR_TRY(take(self, &private));
    if (private.ptr) CUMR_TRY(sample(self, &private));
    if (private.ptr) CUMR_TRY(give(&private, self->stream));

    slot *at = &slots[below(self, SLOTS)];
    pthread_mutex_lock(&at->lock);
    cumr_status status = visit(self, at);
    pthread_mutex_unlock(&at->lock);
    return status;
}

static cumr_status take_all_steps(worker *self) {
    CUevent event;
    DRIVE(context_push(context));
    DRIVE(event_create(&event, CU_EVENT_DISABLE_TIMING));
    for (int step = 0; step < STEPS; step++) CUMR_TRY(take_a_step(self, event));
    DRIVE(event_destroy(event));
    return CUMR_OK;
}

static void *work(void *argument) {
    worker *self = argument;
    cumr_error_save(&self->outcome, take_all_steps(self));
    running--;
    return NULL;
}

/* Returns the most that was ever reserved. */
/* The blocks change meanwhile, but each that it sees is one that was asked for. */
static void count_holders(void) {
    cumr_census census;
    assert_true(cumr_take_census(0, &census));
    assert_true(census.largest[0].size <= 7 * MIB / 2 && !census.tags[0].bytes);
}

static size_t interfere(void) {
    size_t most = 0;
    for (int round = 1; running; round++) {
        hold(gate_stream);
        usleep(2000);
        resume();
        count_holders();
        size_t reserved = source_usage(mr).reserved_bytes;
        if (reserved > most) most = reserved;
        if (round % 8 == 0) assert_ok(cumr_resource_trim(mr, 0));
    }
    return most;
}

static void start_workers(uint32_t seed, CUstream own) {
    running = WORKERS;
    for (stream_kind kind = HOSTS; kind <= SHARED_WITH_FIRST; kind++) {
        worker *self = &workers[kind];
        *self = (worker){.kind = kind, .seed = (seed * WORKERS + kind) * 2654435761U};
        if (kind == HOSTS || kind == SHORT_LIVED) self->stream = host_stream_create();
        if (kind == OWN) self->stream = own;
        if (kind == PER_THREAD) self->stream = CU_STREAM_PER_THREAD;
        if (kind == SHARED_WITH_FIRST) self->stream = workers[0].stream;
        assert_int_equal(pthread_create(&self->thread, NULL, work, self), 0);
    }
}

static void play(uint32_t seed) {
    static unsigned char seen[WORKERS][MOST_SAMPLES];
    cumr_stream *own;
    assert_ok(cumr_stream_create(0, &own));
    mr = source_cache(limit);
    start_workers(seed, cumr_stream_handle(own));
    size_t most_reserved = interfere(), live_bytes = 0;
    for (size_t i = 0; i < WORKERS; i++) pthread_join(workers[i].thread, NULL);
    assert_driver(cumr_driver.context_synchronize());
    assert_driver(cumr_driver.copy_to_host(seen, samples, sizeof seen, NULL));
    for (size_t i = 0; i < WORKERS; i++) {
        assert_ok(cumr_error_restore(&workers[i].outcome));
        assert_true(workers[i].sample_count > STEPS / 2);
        assert_memory_equal(seen[i], workers[i].expected, workers[i].sample_count);
    }
    if (limit) assert_true(most_reserved <= limit);
    for (slot *at = slots; at < slots + SLOTS; at++) live_bytes += at->ptr ? at->size : 0;
    assert_int_equal(source_usage(mr).live_bytes, live_bytes);
    for (slot *at = slots; at < slots + SLOTS; at++)
        if (at->ptr) assert_ok(give(at, NULL));
    host_stream_destroy(workers[HOSTS].stream);
    host_stream_destroy(workers[SHORT_LIVED].stream);
    cumr_stream_release(own);
    source_assert_empty_and_release(mr);
}

TEST(no_thread_gets_a_block_before_its_last_user_is_done_and_all_come_back) {
    const char *wanted = getenv("CUMR_SPEC_SEEDS");
    limit = (uintptr_t)*state;
    gate_stream = host_stream_create();
    context = context_push();
    samples = raw_map(PAGE);
    for (slot *at = slots; at < slots + SLOTS; at++) {
        *at = (slot){.lock = PTHREAD_MUTEX_INITIALIZER};
        assert_driver(cumr_driver.event_create(&at->filled, CU_EVENT_DISABLE_TIMING));
    }
    for (uint32_t seed = 1; seed <= (wanted ? strtoul(wanted, NULL, 10) : 1); seed++) play(seed);
    for (slot *at = slots; at < slots + SLOTS; at++)
        assert_driver(cumr_driver.event_destroy(at->filled));
    raw_unmap(samples, PAGE);
    context_pop();
    host_stream_destroy(gate_stream);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKED_WITH(no_thread_gets_a_block_before_its_last_user_is_done_and_all_come_back,
                     "no limit", 0),
        CHECKED_WITH(no_thread_gets_a_block_before_its_last_user_is_done_and_all_come_back,
                     "a tight limit", 28 * MIB),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

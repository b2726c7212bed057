/* Several threads share resources, buffers and streams. */
#include "c/check.h"

#include <pthread.h>

enum { WORKERS = 4, SLOTS = 16, STEPS = 3000, GPU_STEPS = 300, SIZE = 1024, SOURCES = 4 };

typedef struct worker {
    cumr_status (*work)(struct worker *self);
    size_t index;
    uint32_t random;
    cumr_saved_error outcome;
} worker;

static pthread_barrier_t everyone;

static void *run_worker(void *argument) {
    worker *self = argument;
    pthread_barrier_wait(&everyone);
    cumr_error_save(&self->outcome, self->work(self));
    return NULL;
}

static void run_workers(size_t count, cumr_status (*work)(worker *self)) {
    static worker workers[300];
    pthread_t threads[COUNT_OF(workers)];
    pthread_barrier_init(&everyone, NULL, (unsigned)count);
    for (size_t i = 0; i < count; i++) {
        workers[i] = (worker){.work = work, .random = 2463534242U + (uint32_t)i * 7919, .index = i};
        assert_int_equal(pthread_create(&threads[i], NULL, run_worker, &workers[i]), 0);
    }
    for (size_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&everyone);
    for (size_t i = 0; i < count; i++) assert_ok(cumr_error_restore(&workers[i].outcome));
}

static uint32_t below(worker *self, uint32_t limit) {
    self->random ^= self->random << 13;
    self->random ^= self->random >> 17;
    self->random ^= self->random << 5;
    return self->random % limit;
}

static int steps(void) {
    return gate_is_simulated() ? STEPS : GPU_STEPS;
}

/* What the workers share. The lock covers only the taking and placing of references. */
static struct {
    pthread_mutex_t lock;
    cumr_resource *resources[SOURCES];
    cumr_stream *stream;
    CUstream host_stream;
    cumr_buffer *buffers[SLOTS]; /* each is full of its slot's number */
    struct pointer {
        cumr_resource *mr; /* no reference: the pointer keeps it alive */
        void *ptr;
    } pointers[SLOTS];
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

#define EXCHANGE(place, value)                                                                     \
    do {                                                                                           \
        pthread_mutex_lock(&shared.lock);                                                          \
        __typeof__(place) previous = (place);                                                      \
        (place) = (value);                                                                         \
        (value) = previous;                                                                        \
        pthread_mutex_unlock(&shared.lock);                                                        \
    } while (0)

static cumr_status replace_buffer(cumr_resource *mr, uint32_t slot, CUstream stream) {
    cumr_buffer *buffer;
    CUMR_TRY(cumr_buffer_allocate(mr, SIZE, stream, &buffer));
    CUMR_TRY(cumr_buffer_fill(buffer, &slot, sizeof slot, stream));
    CUMR_TRY(cumr_buffer_write(buffer, 0, &slot, sizeof slot, stream));
    EXCHANGE(shared.buffers[slot], buffer);
    return cumr_buffer_release(buffer);
}

static cumr_status read_slice(uint32_t slot, CUstream stream) {
    cumr_buffer *slice;
    uint32_t value;
    pthread_mutex_lock(&shared.lock);
    cumr_buffer *buffer = cumr_buffer_retain(shared.buffers[slot]);
    pthread_mutex_unlock(&shared.lock);
    if (!buffer) return CUMR_OK;
    CUMR_TRY(cumr_buffer_set_deallocation_stream(buffer, stream));
    CUMR_TRY(cumr_buffer_slice(buffer, SIZE / 2, SIZE / 2, &slice));
    CUMR_TRY(cumr_buffer_release(buffer));
    CUMR_TRY(cumr_buffer_read(slice, 0, &value, sizeof value, stream));
    if (value != slot) return CUMR_FAIL(CUMR_ERROR_DRIVER, "slot %u holds %u", slot, value);
    return cumr_buffer_release_on(slice, stream);
}

static cumr_status replace_pointer(cumr_resource *mr, uint32_t slot, CUstream stream) {
    struct pointer pointer = {mr, NULL};
    CUMR_TRY(cumr_allocate_aligned(mr, SIZE, (size_t)1 << slot, stream, &pointer.ptr));
    EXCHANGE(shared.pointers[slot], pointer);
    return pointer.ptr ? cumr_deallocate(pointer.mr, pointer.ptr) : CUMR_OK;
}

static cumr_status replace_stream(void) {
    cumr_stream *stream;
    CUMR_TRY(cumr_stream_create(0, &stream));
    EXCHANGE(shared.stream, stream);
    cumr_stream_release(stream);
    return CUMR_OK;
}

/* The adaptors come and go, each over the resource of its own kind. */
static cumr_status replace_adaptor(source_flags upstream) {
    cumr_resource *adaptor;
    CUMR_TRY(cumr_adaptor_create(shared.resources[upstream], &adaptor));
    EXCHANGE(shared.resources[upstream | SOURCE_ADAPTED], adaptor);
    cumr_resource_release(adaptor);
    return CUMR_OK;
}

static cumr_status act(worker *self, cumr_resource *mr, CUstream stream) {
    uint32_t slot = below(self, SLOTS), choice = below(self, 16);
    if (choice < 4) return replace_buffer(mr, slot, stream);
    if (choice < 9) return read_slice(slot, stream);
    if (choice < 13) return replace_pointer(mr, slot, stream);
    if (choice == 13) return replace_stream();
    if (choice == 14) return replace_adaptor(slot % 2 ? SOURCE_VMM : SOURCE_POOL);
    /* Driver 580 can deadlock in itself when a pool is trimmed among threads that wait for the
     * legacy stream; see docs/architecture.md. */
    return gate_is_simulated() ? cumr_resource_trim(mr, 32 * MIB) : CUMR_OK;
}

static cumr_status do_everything(worker *self) {
    cumr_status status = CUMR_OK;
    for (int step = steps(); step && status == CUMR_OK; step--) {
        pthread_mutex_lock(&shared.lock);
        cumr_resource *mr = cumr_resource_retain(shared.resources[below(self, SOURCES)]);
        cumr_stream *own = cumr_stream_retain(shared.stream);
        pthread_mutex_unlock(&shared.lock);
        const CUstream streams[] = {NULL, CU_STREAM_PER_THREAD, cumr_stream_handle(own),
                                    shared.host_stream};
        status = act(self, mr, streams[below(self, COUNT_OF(streams))]);
        cumr_stream_release(own);
        cumr_resource_release(mr);
    }
    return status;
}

static int setup(void **state) {
    for (source_flags flags = 0; flags < (source_flags)SOURCES; flags++)
        shared.resources[flags] = source_create(flags);
    assert_ok(cumr_stream_create(0, &shared.stream));
    shared.host_stream = host_stream_create();
    return check_setup(state);
}

static int teardown(void **state) {
    for (size_t i = 0; i < SOURCES; i++) cumr_resource_release(shared.resources[i]);
    cumr_stream_release(shared.stream);
    for (size_t i = 0; i < SLOTS; i++) {
        struct pointer *pointer = &shared.pointers[i];
        if (pointer->ptr) assert_ok(cumr_deallocate(pointer->mr, pointer->ptr));
        assert_ok(cumr_buffer_release(shared.buffers[i]));
        pointer->ptr = shared.buffers[i] = NULL;
    }
    int outcome = check_teardown(state);
    host_stream_destroy(shared.host_stream);
    return outcome;
}

#define SHARING(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

TEST(threads_that_trade_everything_keep_their_data_and_leak_nothing) {
    run_workers(WORKERS, do_everything);
    size_t placed = 0;
    for (size_t i = 0; i < SLOTS; i++)
        placed += (size_t)(!!shared.buffers[i] + !!shared.pointers[i].ptr);
    assert_live(CUMR_LIVE_ALLOCATIONS, placed);
}

static atomic_size_t winners;

static cumr_status race_to_release(worker *self) {
    (void)self;
    for (size_t i = 0; i < SLOTS; i++) {
        pthread_barrier_wait(&everyone);
        winners += cumr_deallocate(shared.pointers[i].mr, shared.pointers[i].ptr) == CUMR_OK;
    }
    return CUMR_OK;
}

TEST(one_of_several_threads_wins_the_release_of_a_pointer) {
    for (uint32_t i = 0; i < SLOTS; i++)
        assert_ok(replace_pointer(shared.resources[i % SOURCES], i, NULL));
    run_workers(WORKERS, race_to_release);
    for (size_t i = 0; i < SLOTS; i++) shared.pointers[i].ptr = NULL;
    assert_int_equal(winners, SLOTS);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

static cumr_resource *doomed;
static void *last_pointers[WORKERS];
static cumr_buffer *last_slices[WORKERS];

static cumr_status let_go_at_once(worker *self) {
    if (self->index == 0) cumr_resource_release(doomed);
    CUMR_TRY(cumr_buffer_release_on(last_slices[self->index], shared.host_stream));
    return cumr_deallocate(doomed, last_pointers[self->index]);
}

TEST(whichever_thread_lets_go_last_ends_the_resource) {
    for (int round = steps() / 15; round; round--) {
        doomed = source_create(SOURCE_VMM | SOURCE_ADAPTED);
        cumr_buffer *parent = source_buffer(doomed, SIZE, NULL);
        for (size_t i = 0; i < WORKERS; i++) {
            assert_ok(cumr_allocate(doomed, SIZE, NULL, &last_pointers[i]));
            assert_ok(cumr_buffer_slice(parent, i, 1, &last_slices[i]));
        }
        assert_ok(cumr_buffer_release(parent));
        run_workers(WORKERS, let_go_at_once);
        assert_live(CUMR_LIVE_RESERVATIONS, 0);
    }
}

static void *crowds_pointers[300];

static cumr_status allocate_in_a_crowd(worker *self) {
    cumr_status status =
        cumr_allocate(shared.resources[SOURCE_POOL], 1, NULL, &crowds_pointers[self->index]);
    pthread_barrier_wait(&everyone);
    return status;
}

TEST(counts_are_exact_with_hundreds_of_threads_alive_and_after_their_end) {
    run_workers(COUNT_OF(crowds_pointers), allocate_in_a_crowd);
    assert_live(CUMR_LIVE_ALLOCATIONS, COUNT_OF(crowds_pointers));
    for (size_t i = 0; i < COUNT_OF(crowds_pointers); i++)
        assert_ok(cumr_deallocate(shared.resources[SOURCE_POOL], crowds_pointers[i]));
}

static cumr_status release_in_the_capture(worker *self) {
    for (size_t i = self->index; i < SLOTS; i += WORKERS) {
        CUMR_TRY(cumr_buffer_release(shared.buffers[i]));
        shared.buffers[i] = NULL;
        cumr_poll();
    }
    return CUMR_OK;
}

static cumr_status poll_once(worker *self) {
    (void)self;
    cumr_poll();
    return CUMR_OK;
}

TEST(threads_release_and_poll_during_one_capture_without_ruining_it) {
    for (int round = steps() / 100; round; round--) {
        for (uint32_t i = 0; i < SLOTS; i++)
            assert_ok(replace_buffer(shared.resources[i % SOURCES], i, shared.host_stream));
        capture_begin(shared.host_stream);
        run_workers(WORKERS, release_in_the_capture);
        assert_true(capture_end());
        assert_live(CUMR_LIVE_ALLOCATIONS, SLOTS);
        run_workers(WORKERS, poll_once);
        assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SHARING(threads_that_trade_everything_keep_their_data_and_leak_nothing),
        SHARING(one_of_several_threads_wins_the_release_of_a_pointer),
        SHARING(whichever_thread_lets_go_last_ends_the_resource),
        SHARING(counts_are_exact_with_hundreds_of_threads_alive_and_after_their_end),
        SHARING(threads_release_and_poll_during_one_capture_without_ruining_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Nobody tells the cache that a stream or a thread has ended, yet its memory stays bounded. */
#include "c/script.h"

#include <malloc.h>

enum { MANY = IS_SANITIZED ? 3000 : 100000, FEWER = 3000, SURVIVORS = 40 };

#define MOST_RESERVED (512 * MIB)
#define MOST_HOST_GROWTH (48 * MIB)

static cumr_resource *mr;
static void *survivors[SURVIVORS];
static size_t round_number;

/* A sanitizer's allocator reports nothing here, and then only device memory is checked. */
static size_t host_bytes(void) {
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

static cumr_status use_once(void *stream) {
    void *small, *large;
    CUMR_TRY(cumr_allocate(mr, KIB, stream, &small));
    CUMR_TRY(cumr_allocate(mr, 2 * MIB, stream, &large));
    CUMR_TRY(cumr_deallocate(mr, small));
    return cumr_deallocate(mr, large);
}

/* Frees the block of a stream that went a while ago, and leaves one in its place. */
static cumr_status leave_a_block(void *stream) {
    void **slot = &survivors[round_number % SURVIVORS];
    CUMR_TRY(cumr_deallocate_on(mr, *slot, stream));
    return cumr_allocate(mr, KIB, stream, slot);
}

static cumr_status record_a_block(void *stream) {
    void **slot = &survivors[round_number % SURVIVORS];
    CUMR_TRY(cumr_deallocate(mr, *slot));
    CUMR_TRY(cumr_allocate(mr, KIB, NULL, slot));
    return cumr_record_stream(mr, *slot, stream);
}

typedef cumr_status (*use)(void *stream);

static void on_a_host_stream(use action) {
    CUstream stream = host_stream_create();
    assert_ok(action(stream));
    host_stream_destroy(stream);
}

static void on_an_own_stream(use action) {
    cumr_stream *stream;
    assert_ok(cumr_stream_create(0, &stream));
    assert_ok(action(cumr_stream_handle(stream)));
    cumr_stream_release(stream);
}

static void on_a_thread(use action) {
    assert_ok(on_fresh_thread(action, CU_STREAM_PER_THREAD));
}

static void in_a_capture(use action) {
    CUstream stream = host_stream_create();
    capture_begin(stream);
    assert_ok(action(stream));
    assert_true(capture_end());
    host_stream_destroy(stream);
}

typedef struct {
    void (*place)(use action);
    use action;
    size_t rounds, gpu_rounds;
} churn;

TEST(memory_stays_bounded) {
    const churn *self = *state;
    size_t rounds = gate_is_simulated() ? self->rounds : self->gpu_rounds;
    if (!rounds) skip();
    mr = source_cache(0);
    size_t host_before = host_bytes();
    for (size_t i = 0; i < SURVIVORS; i++) survivors[i] = NULL;
    for (round_number = 0; round_number < rounds; round_number++) {
        self->place(self->action);
        if (round_number % 500 != 499) continue;
        assert_in_range(source_usage(mr).reserved_bytes, 0, MOST_RESERVED);
        assert_in_range(host_bytes(), 0, host_before + MOST_HOST_GROWTH);
    }
    for (size_t i = 0; i < SURVIVORS; i++) assert_ok(cumr_deallocate_on(mr, survivors[i], NULL));
    source_assert_empty_and_release(mr);
}

#define CHURN(place, action, rounds, gpu_rounds)                                                   \
    CHECKED_WITH(memory_stays_bounded, #action " " #place,                                         \
                 (&(churn){place, action, rounds, gpu_rounds}))

int main(void) {
    const struct CMUnitTest tests[] = {
        CHURN(on_a_host_stream, use_once, MANY, MANY),
        CHURN(on_a_host_stream, leave_a_block, MANY, FEWER),
        CHURN(on_a_host_stream, record_a_block, MANY, FEWER),
        CHURN(on_an_own_stream, use_once, MANY, FEWER),
        CHURN(on_an_own_stream, leave_a_block, MANY, 0),
        CHURN(on_an_own_stream, record_a_block, MANY, 0),
        CHURN(on_a_thread, use_once, MANY, FEWER),
        CHURN(on_a_thread, leave_a_block, FEWER, 0),
        CHURN(on_a_thread, record_a_block, FEWER, 0),
        CHURN(in_a_capture, use_once, MANY, 0),
        CHURN(in_a_capture, leave_a_block, FEWER, 0),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

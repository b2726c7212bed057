/* PyTorch's allocator on several threads. */
#include "c/torch_host.h"

#include <stdlib.h>
#include <string.h>

enum { THREADS = 6, ROUNDS = 1500, KEPT = 8 };

static pthread_barrier_t barrier;
static _Atomic(void *) mailboxes[KEPT];
static atomic_int failures, finished;

static void expect_ok(cumr_status status) {
    if (status == CUMR_OK) return;
    printf("# %s\n", cumr_last_error());
    failures++;
}

static void *get(size_t size, CUstream stream) {
    cumr_torch_extent block = {0};
    expect_ok(cumr_torch_allocate(0, size, stream, false, &block));
    return (void *)block.address;
}

static void drop(void *ptr) {
    cumr_torch_extent block;
    if (ptr) expect_ok(cumr_torch_free(ptr, &block));
}

static void run_threads(void *(*work)(void *number), void (*meanwhile)(void)) {
    pthread_t threads[THREADS];
    finished = 0;
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (uintptr_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, (void *)i), 0);
    while (meanwhile && finished < THREADS) meanwhile();
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&barrier);
    assert_int_equal(failures, 0);
}

/* Each has much in its turn, and then all have a little at once. */
static void *take_turns(void *number) {
    for (uintptr_t turn = 0; turn < THREADS; turn++) {
        if (turn == (uintptr_t)number) drop(get(4 * KIB, NULL));
        pthread_barrier_wait(&barrier);
    }
    for (int i = 0; i < ROUNDS; i++) drop(get(KIB, NULL));
    void *ptr = get(KIB, NULL);
    pthread_barrier_wait(&barrier);
    drop(ptr);
    return NULL;
}

TEST(the_peak_is_that_of_the_sum_and_not_the_sum_of_the_threads_peaks) {
    torch_open(NULL, NULL, NULL);
    run_threads(take_turns, NULL);
    cumr_torch_gauge count = torch_gauge(CUMR_TORCH_ALLOCATIONS);
    assert_int_equal(torch_gauge(CUMR_TORCH_ALLOCATED_BYTES).peak, THREADS * KIB);
    assert_true(count.peak == THREADS && count.added == (int64_t)THREADS * (ROUNDS + 2));
}

static void *pass_blocks_around(void *number) {
    unsigned seed = (unsigned)(uintptr_t)number;
    for (int i = 0; i < ROUNDS; i++) {
        size_t size = rand_r(&seed) % 8 ? KIB : 3 * MIB;
        void *ptr = get(size, rand_r(&seed) % 2 ? main_stream : NULL);
        if (ptr && rand_r(&seed) % 4 == 0) expect_ok(cumr_torch_record_stream(ptr, 0, side_stream));
        drop(atomic_exchange(&mailboxes[rand_r(&seed) % KEPT], ptr));
    }
    finished++;
    return NULL;
}

static void look_and_tidy(void) {
    cumr_torch_row *rows;
    size_t count;
    torch_pool_enter(POOL(1));
    assert_ok(cumr_torch_snapshot(0, POOL(0), &rows, &count));
    for (size_t i = 1; i < count; i++)
        assert_true(rows[i].extent.address >= rows[i - 1].extent.address);
    free(rows);
    torch_pool_leave(POOL(1));
    assert_true(torch_gauge(CUMR_TORCH_ALLOCATIONS).peak <= THREADS + KEPT);
    torch_empty_cache();
}

TEST(blocks_change_threads_while_pools_come_and_go) {
    torch_open(*state, NULL, NULL);
    run_threads(pass_blocks_around, look_and_tidy);
    for (int i = 0; i < KEPT; i++) drop(atomic_exchange(&mailboxes[i], NULL));
    torch_empty_cache();
    assert_int_equal(torch_gauge(CUMR_TORCH_ACTIVE).removed, THREADS * ROUNDS);
    assert_int_equal(policy_bytes(NULL), 0);
}

static void *ask_for_a_share(void *unused) {
    pthread_barrier_wait(&barrier);
    void *ptr = get(6 * MIB, main_stream);
    pthread_barrier_wait(&barrier);
    drop(ptr);
    return unused;
}

TEST(all_threads_get_the_memory_that_one_of_them_waits_for) {
    torch_open(*state, strstr(*state, "budget") ? "budget" : "limit", "40MiB");
    void *ptr = torch_get(38 * MIB, main_stream);
    assert_ok(cumr_torch_record_stream(ptr, 0, side_stream));
    hold(side_stream);
    torch_drop(ptr);
    resume_soon();
    run_threads(ask_for_a_share, NULL);
    assert_true(has_waited_for_resume());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TORCH(the_peak_is_that_of_the_sum_and_not_the_sum_of_the_threads_peaks),
        TORCH_WITH(all_threads_get_the_memory_that_one_of_them_waits_for, "quota",
                   EXAMPLE("training")),
        TORCH_WITH(all_threads_get_the_memory_that_one_of_them_waits_for, "script",
                   EXAMPLE("budget")),
        TORCH_WITH(blocks_change_threads_while_pools_come_and_go, "cache", NULL),
        TORCH_WITH(blocks_change_threads_while_pools_come_and_go, "overrides", EXAMPLE("budget")),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

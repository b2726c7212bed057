/* Parts of slabs that threads make and release, while others allocate around them. */
#include "c/check.h"

#include <pthread.h>

enum { THREADS = 4, ROUNDS = 300, NEIGHBOURS = 128 };

static cumr_resource *source, *mr;
static void *shared_slab;

/* Returns whether the part still had its slab after that was let go. */
static bool part_outlives_slab(size_t thread) {
    cumr_buffer *slab = NULL, *own = NULL, *shared = NULL;
    char byte = 0;
    bool works =
        !cumr_buffer_allocate(source, 2 * KIB, NULL, &slab) &&
        !cumr_buffer_from_handle((char *)cumr_buffer_ptr(slab) + KIB, KIB, mr, NULL, NULL, &own) &&
        !cumr_buffer_from_handle((char *)shared_slab + thread * KIB, KIB, mr, NULL, NULL, &shared);
    works = !cumr_buffer_release(slab) && works && !cumr_buffer_write(own, 0, "x", 1, NULL) &&
            !cumr_buffer_read(own, 0, &byte, 1, NULL);
    works &= !cumr_buffer_release(own);
    works &= !cumr_buffer_release(shared);
    return works && byte == 'x';
}

static void *work(void *thread) {
    bool works = true;
    for (int round = 0; round < ROUNDS && works; round++)
        works = part_outlives_slab((size_t)thread);
    return works ? &shared_slab : NULL;
}

TEST(threads_make_parts_of_their_own_slabs_and_of_a_shared_one) {
    pthread_t threads[THREADS];
    cumr_buffer *neighbours[NEIGHBOURS];
    source = source_create(SOURCE_OF(state));
    mr = source_create(SOURCE_POOL);
    for (size_t i = 0; i < NEIGHBOURS; i++) neighbours[i] = source_buffer(source, KIB, NULL);
    assert_ok(cumr_allocate(source, THREADS * KIB, NULL, &shared_slab));
    for (size_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    size_t successes = 0;
    for (size_t i = 0; i < THREADS; i++) {
        void *result;
        pthread_join(threads[i], &result);
        successes += result != NULL;
    }
    assert_int_equal(successes, THREADS);
    assert_ok(cumr_deallocate(source, shared_slab));
    for (size_t i = 0; i < NEIGHBOURS; i++) assert_ok(cumr_buffer_release(neighbours[i]));
    cumr_resource_release(source);
    cumr_resource_release(mr);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKED_WITH(threads_make_parts_of_their_own_slabs_and_of_a_shared_one, "pool",
                     SOURCE_POOL),
        CHECKED_WITH(threads_make_parts_of_their_own_slabs_and_of_a_shared_one, "adapted pool",
                     SOURCE_ADAPTED),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

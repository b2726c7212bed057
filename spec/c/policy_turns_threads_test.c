/* The lock of a policy's state, under threads that never stop asking for it. */
#include "c/script.h"

#include <pthread.h>

enum { BUSY_THREADS = 6, POLITE_CALLS = 20 };

/* The loop makes some calls long, and the assertion fails if two threads are ever inside. */
static const char body[] = "local Class = cumr.CachingMemoryResource\n"
                           "local mr, inside = Class:new(env.device), 0\n"
                           "function mr:deallocate(ptr, size, stream)\n"
                           "  inside = inside + 1\n"
                           "  for _ = 1, size > 1024 and 20000 or 0 do end\n"
                           "  assert(inside == 1)\n"
                           "  inside = inside - 1\n"
                           "  return Class.deallocate(self, ptr, size, stream)\n"
                           "end\n"
                           "return mr";

static struct {
    cumr_resource *mr;
    size_t size;
    atomic_bool is_over;
    atomic_int failures, served;
} run;

static void pair(size_t size) {
    void *ptr;
    if (cumr_allocate(run.mr, size, NULL, &ptr) != CUMR_OK ||
        cumr_deallocate(run.mr, ptr) != CUMR_OK)
        run.failures++;
}

static void *keep_busy(void *argument) {
    for (int calls = 0; !run.is_over; calls++) {
        pair(run.size);
        if (calls == POLITE_CALLS) run.served++;
    }
    return argument;
}

/* Were any thread starved, this would never end. */
TEST(every_thread_gets_its_turn_and_is_alone_in_the_script) {
    pthread_t threads[BUSY_THREADS];
    run.mr = policy_open(body);
    run.size = (size_t)(uintptr_t)*state;
    run.is_over = false;
    run.failures = run.served = 0;
    for (int i = 0; i < BUSY_THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_busy, NULL), 0);
    for (int calls = 0; calls < POLITE_CALLS || run.served < BUSY_THREADS; calls++) pair(KIB);
    run.is_over = true;
    for (int i = 0; i < BUSY_THREADS; i++) pthread_join(threads[i], NULL);
    assert_int_equal(run.failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_WITH(every_thread_gets_its_turn_and_is_alone_in_the_script, "short calls", KIB),
        SCRIPTED_WITH(every_thread_gets_its_turn_and_is_alone_in_the_script, "long calls", 2 * KIB),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The order of a release's steps, which another thread could see. An adaptor of the test's own
 * stands in the stack and looks at the others between two steps. */
#include "core/lifetime/resource.h" /* first, or its parameters would shadow a global of check.h */

#include "c/adaptors.h"

typedef struct {
    size_t calls, charged, counted, in_source, traced_frees;
} sight;

static cumr_resource *mr, *source;
static size_t size;
static sight at_releasing, at_released;

/* A pool's own figure would lag behind its streams. */
static size_t bytes_in_source(void) {
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    bool is_cache = cumr_cache_get_usage(source, &usage) == CUMR_OK;
    return is_cache ? usage.live_bytes : live_count(CUMR_LIVE_ALLOCATIONS) * size;
}

static void count_free(void *count, const cumr_trace_event *event) {
    *(size_t *)count += event->action == CUMR_TRACE_FREE;
}

static void look(sight *seen) {
    *seen = (sight){seen->calls + 1, usage_of(mr, NULL).used_bytes,
                    figures_of(mr, NULL).current_bytes, bytes_in_source(), 0};
    cumr_trace_visit(mr, count_free, &seen->traced_frees); /* the stack need not have one */
}

static void releasing(cumr_resource *self, cumr_request *request) {
    (void)self, (void)request;
    look(&at_releasing);
}

static void released(cumr_resource *self, cumr_request *request) {
    (void)self, (void)request;
    look(&at_released);
}

/* It is made as a plain adaptor, so it does not itself ask to hear of a free early. */
static void stack_around_onlooker(const char *above, const char *below) {
    static const cumr_resource_ops ops = {.name = "Onlooker",
                                          .on = {.releasing = releasing, .released = released}};
    cumr_resource *onlooker = stack_on("A", stack_on(below, cumr_resource_retain(source)));
    onlooker->ops = &ops;
    mr = stack_on(above, onlooker);
}

enum { IS_LARGE = 8 };

static int setup(void **state) {
    size = SOURCE_OF(state) & IS_LARGE ? 4 * MIB : KIB;
    source = source_create(SOURCE_OF(state));
    at_releasing = at_released = (sight){0};
    return check_setup(state);
}

static int teardown(void **state) {
    cumr_resource_release(mr);
    cumr_resource_release(source);
    mr = NULL;
    return check_teardown(state);
}

static void assert_released_once_when_nothing_counted_it(void) {
    assert_int_equal(at_released.calls, 1);
    assert_int_equal(at_released.counted, 0);
    assert_charged(mr, NULL, 0);
}

TEST(a_quota_is_refunded_only_when_a_stats_and_the_source_are_done) {
    stack_around_onlooker("Q", "S");
    assert_ok(cumr_deallocate(mr, allocate(mr, size)));
    assert_int_equal(at_releasing.charged, size);
    assert_int_equal(at_released.in_source, 0);
    assert_released_once_when_nothing_counted_it();
}

TEST(a_failed_free_stays_charged_and_is_then_refunded_last) {
    skip_unless_simulated();
    stack_around_onlooker("S", "Q");
    void *ptr = allocate(mr, size);
    assert_ok(cumr_sim_fail_call(1));
    assert_int_equal(cumr_deallocate(mr, ptr), CUMR_ERROR_DRIVER);
    assert_int_equal(at_released.calls, 0);
    assert_charged(mr, NULL, size);
    cumr_poll();
    assert_released_once_when_nothing_counted_it();
}

TEST(a_trace_notes_a_free_before_the_address_can_be_reused) {
    stack_around_onlooker("QST", "");
    assert_ok(cumr_deallocate(mr, allocate(mr, size)));
    assert_int_equal(at_releasing.traced_frees, 1);
    assert_int_equal(at_releasing.in_source, size);
}

TEST(a_stats_forgets_a_live_allocation_before_its_address_can_be_reused) {
    stack_around_onlooker("QL", "");
    assert_ok(cumr_deallocate(mr, allocate(mr, size)));
    assert_int_equal(at_releasing.counted, 0);
    assert_int_equal(at_releasing.in_source, size);
}

#define EACH(test)                                                                                 \
    FIXTURE_WITH(test, "pool", SOURCE_POOL), FIXTURE_WITH(test, "small", SOURCE_CACHE),            \
        FIXTURE_WITH(test, "large", SOURCE_CACHE | IS_LARGE)

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH(a_quota_is_refunded_only_when_a_stats_and_the_source_are_done),
        FIXTURE_WITH(a_failed_free_stays_charged_and_is_then_refunded_last, "pool", SOURCE_POOL),
        EACH(a_trace_notes_a_free_before_the_address_can_be_reused),
        EACH(a_stats_forgets_a_live_allocation_before_its_address_can_be_reused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The registry of mappings, and the footprint beside it under threads. */
#include "c/process.h"
#include "c/script.h"
#include "resources/pages/mapped.h"

#include <pthread.h>

enum { MOST_SEEN = 256, THREADS = 4, ROUNDS = 100 };

#define PAGE (2 * MIB)

typedef struct {
    size_t count;
    cumr_mapped mappings[MOST_SEEN];
} sighting;

static sighting seen;
static long observed_bytes, events;

static void note(void *user, const cumr_mapped *mapping) {
    sighting *self = user;
    if (self->count < MOST_SEEN) self->mappings[self->count] = *mapping;
    self->count++;
}

static size_t look(uintptr_t start, uintptr_t end) {
    seen.count = 0;
    cumr_mapped_visit(0, start, end, note, &seen);
    return seen.count;
}

static size_t look_at_all(void) {
    return look(0, UINTPTR_MAX);
}

static void observe(int device, const cumr_mapped *mapping, bool is_mapped) {
    if (device == 0) observed_bytes += is_mapped ? (long)mapping->size : -(long)mapping->size;
    events++;
}

static int setup(void **state) {
    observed_bytes = events = 0;
    cumr_mapped_observe(observe);
    return check_setup(state);
}

static int teardown(void **state) {
    cumr_mapped_observe(NULL);
    cumr_footprint_set_limit(0, CUMR_NO_LIMIT);
    int result = check_teardown(state);
    return look_at_all() || observed_bytes ? -1 : result;
}

TEST(a_visit_has_the_pages_that_overlap_by_rising_address) {
    cumr_resource *mr = source_cache(64 * MIB);
    void *large = allocate(mr, 5 * PAGE), *small = allocate(mr, KIB);
    uintptr_t start = (uintptr_t)large;
    assert_int_equal(look_at_all(), 6);
    assert_int_equal(look(start + PAGE, start + 3 * PAGE), 2);
    assert_int_equal(look(start + 1, start + 1), 0);
    assert_int_equal(look(start + PAGE - 1, start + 3 * PAGE + 1), 4);
    for (size_t i = 0; i < seen.count; i++) {
        const cumr_mapped *page = &seen.mappings[i];
        assert_true(page->start == start + i * PAGE && page->size == PAGE && page->range == start);
        assert_true(page->size_class == CUMR_LARGE && !page->is_imported && page->physical);
    }
    assert_int_equal(look((uintptr_t)small, (uintptr_t)small + 1), 1);
    assert_true(seen.mappings[0].size_class == CUMR_SMALL && seen.mappings[0].range != start);
    assert_int_equal(observed_bytes, 6 * PAGE);
    assert_ok(cumr_deallocate(mr, large));
    assert_ok(cumr_deallocate(mr, small));
    source_assert_empty_and_release(mr);
}

TEST(a_page_that_moves_is_listed_only_at_its_new_address) {
    CUstream stream = host_stream_create();
    cumr_resource *mr = source_cache(2 * PAGE);
    void *hole = allocate_on(mr, PAGE, stream), *wall = allocate_on(mr, PAGE, stream);
    assert_int_equal(look((uintptr_t)hole, (uintptr_t)hole + 1), 1);
    CUmemGenericAllocationHandle physical = seen.mappings[0].physical;
    hold(stream);
    assert_ok(cumr_deallocate(mr, hole));
    void *small = allocate_on(mr, KIB, stream);
    assert_int_equal(look((uintptr_t)hole, (uintptr_t)hole + 1), 0);
    assert_int_equal(look((uintptr_t)small, (uintptr_t)small + 1), 1);
    assert_true(seen.mappings[0].physical == physical && seen.mappings[0].size_class == CUMR_SMALL);
    assert_int_equal(observed_bytes, 2 * PAGE);
    resume();
    assert_ok(cumr_deallocate(mr, small));
    assert_ok(cumr_deallocate(mr, wall));
    source_assert_empty_and_release(mr);
    host_stream_destroy(stream);
}

TEST(virtual_memory_is_listed_while_it_is_awake) {
    cumr_resource *mr = source_create(SOURCE_VMM);
    cumr_buffer *first = source_buffer(mr, PAGE, NULL), *grown;
    assert_ok(cumr_virtual_modify_allocation(mr, first, 2 * PAGE, NULL, &grown));
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_int_equal(look_at_all(), 0);
    assert_ok(cumr_virtual_wake(mr, NULL, NULL));
    assert_int_equal(look_at_all(), 2);
    assert_int_equal(seen.mappings[1].range, (uintptr_t)cumr_buffer_ptr(grown));
    assert_int_equal(events, 6);
    cumr_mapped_observe(NULL);
    assert_ok(cumr_buffer_release(first));
    assert_ok(cumr_buffer_release(grown));
    assert_int_equal(events, 6);
    observed_bytes = 0;
    cumr_resource_release(mr);
}

TEST(an_import_is_listed_and_not_counted) {
    cumr_resource *mr = source_create(SOURCE_VMM);
    cumr_buffer *own = source_buffer(mr, PAGE, NULL), *imported;
    cumr_ipc_descriptor *descriptor;
    cumr_footprint_set_limit(0, PAGE);
    assert_ok(cumr_buffer_ipc_descriptor(own, &descriptor));
    assert_ok(cumr_buffer_from_ipc_descriptor(mr, descriptor, NULL, &imported));
    uintptr_t start = (uintptr_t)cumr_buffer_ptr(imported);
    assert_int_equal(look(start, start + 1), 1);
    assert_true(seen.mappings[0].is_imported && !seen.mappings[0].is_exportable);
    cumr_ipc_descriptor_release(descriptor);
    assert_ok(cumr_buffer_release(imported));
    assert_ok(cumr_buffer_release(own));
    cumr_resource_release(mr);
}

TEST(it_stays_in_order_through_random_changes) {
    void *blocks[100] = {0};
    size_t live = 0;
    uint32_t seed = 1;
    cumr_resource *mr = source_create(SOURCE_VMM);
    for (int step = 0; step < 1000; step++) {
        void **block = &blocks[next_random(&seed) % COUNT_OF(blocks)];
        assert_ok(cumr_deallocate(mr, *block));
        live += *block ? SIZE_MAX : 1;
        *block = *block ? NULL : allocate(mr, PAGE);
        if (*block) assert_int_equal(look((uintptr_t)*block, (uintptr_t)*block + PAGE), 1);
        assert_int_equal(look_at_all(), live);
        for (size_t i = 1; i < live; i++)
            assert_true(seen.mappings[i - 1].start < seen.mappings[i].start);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) assert_ok(cumr_deallocate(mr, blocks[i]));
    cumr_resource_release(mr);
}

static void *compete(void *mr) {
    for (int round = 0; round < ROUNDS; round++) {
        void *ptr;
        sighting own = {0};
        cumr_status status = cumr_allocate(mr, 4 * PAGE, NULL, &ptr);
        EXPECT(status == CUMR_OK || status == CUMR_ERROR_OUT_OF_MEMORY);
        cumr_mapped_visit(0, 0, UINTPTR_MAX, note, &own);
        EXPECT(own.count >= (ptr != NULL));
        EXPECT_OK(cumr_deallocate(mr, ptr));
        EXPECT_OK(cumr_resource_trim(mr, 0));
    }
    return NULL;
}

TEST(resources_that_compete_never_pass_the_limit) {
    pthread_t threads[THREADS];
    cumr_resource *resources[THREADS];
    cumr_footprint footprint;
    cumr_footprint_reset_peaks(0);
    cumr_footprint_set_limit(0, 10 * PAGE);
    for (int i = 0; i < THREADS; i++) {
        resources[i] = i % 2 ? source_cache(64 * MIB) : source_create(SOURCE_VMM);
        assert_int_equal(pthread_create(&threads[i], NULL, compete, resources[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) cumr_resource_release(resources[i]);
    cumr_footprint_read(0, &footprint);
    assert_in_range(footprint.bytes[CUMR_ALL_SIZES].peak, 4 * PAGE, 10 * PAGE);
    assert_int_equal(footprint.bytes[CUMR_ALL_SIZES].current, 0);
}

static void take_the_lock(void) {
    sighting own = {0};
    cumr_mapped_visit(0, 0, UINTPTR_MAX, note, &own);
}

static void act_as_the_child(void) {
    cumr_mapped_observe(NULL);
    EXPECT(look_at_all() == 0);
}

TEST(a_forked_child_sees_none) {
    cumr_resource *mr = source_create(SOURCE_VMM);
    void *ptr = allocate(mr, PAGE);
    fork_beside_a_busy_thread(take_the_lock, act_as_the_child);
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE(a_visit_has_the_pages_that_overlap_by_rising_address),
        FIXTURE(a_page_that_moves_is_listed_only_at_its_new_address),
        FIXTURE(virtual_memory_is_listed_while_it_is_awake),
        FIXTURE(an_import_is_listed_and_not_counted),
        FIXTURE(it_stays_in_order_through_random_changes),
        FIXTURE(resources_that_compete_never_pass_the_limit),
        FIXTURE(a_forked_child_sees_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

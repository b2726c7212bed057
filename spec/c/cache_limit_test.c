/* A limit that changes while the cache runs, and a process with few addresses. */
#include "c/script.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define GIB (KIB * MIB)
#define SIZE_OF(state) ((size_t)(uintptr_t) * (state))

static cumr_resource *mr;
static void *blocks[1024];
static size_t count;

static size_t fill_up(size_t size, size_t most_bytes) {
    while (count * size < most_bytes && !cumr_allocate(mr, size, NULL, &blocks[count])) count++;
    return count * size;
}

static void give_all(void) {
    while (count) assert_ok(cumr_deallocate(mr, blocks[--count]));
}

static size_t reserved(void) {
    return source_usage(mr).reserved_bytes;
}

TEST(bad_limits_are_refused_and_change_nothing) {
    cumr_resource *other = source_create(SOURCE_VMM);
    mr = source_cache(8 * MIB);
    assert_invalid(cumr_cache_set_limit(NULL, GIB), "mr");
    assert_invalid(cumr_cache_set_share(NULL, 1), "mr");
    assert_invalid(cumr_cache_set_limit(other, GIB), "is no CachingMemoryResource");
    assert_invalid(cumr_cache_set_share(other, 1), "is no CachingMemoryResource");
    assert_invalid(cumr_cache_set_limit(mr, 0), "2 MiB");
    assert_invalid(cumr_cache_set_share(mr, 0), "2 MiB");
    assert_invalid(cumr_cache_set_share(mr, 1.5), "150%");
    assert_int_equal(fill_up(MIB, GIB), 8 * MIB);
    give_all();
    cumr_resource_release(other);
    source_assert_empty_and_release(mr);
}

TEST(a_limit_is_raised_lifted_and_lowered) {
    size_t size = SIZE_OF(state);
    mr = source_cache(8 * MIB);
    assert_ok(cumr_cache_set_limit(mr, 64 * MIB));
    assert_int_equal(fill_up(size, GIB), 64 * MIB);
    assert_ok(cumr_cache_set_limit(mr, CUMR_NO_LIMIT));
    assert_int_equal(fill_up(size, GIB), GIB);
    give_all();
    assert_ok(cumr_cache_set_limit(mr, 16 * MIB));
    assert_int_equal(reserved(), 16 * MIB);
    assert_int_equal(fill_up(size, GIB), 16 * MIB);
    give_all();
    source_assert_empty_and_release(mr);
}

TEST(a_first_limit_gets_pages_that_suit_it) {
    mr = source_cache(0);
    fill_up(2 * MIB, 64 * MIB);
    give_all();
    assert_ok(cumr_cache_set_limit(mr, 14 * MIB));
    assert_int_equal(fill_up(2 * MIB, GIB), 14 * MIB);
    give_all();
    source_assert_empty_and_release(mr);
}

TEST(below_the_live_blocks_it_refuses_and_gives_pages_back_as_they_are_released) {
    size_t size = SIZE_OF(state);
    void *ptr;
    mr = source_cache(256 * MIB);
    fill_up(size, 128 * MIB);
    assert_ok(cumr_cache_set_limit(mr, 16 * MIB));
    assert_ok(cumr_deallocate(mr, blocks[--count]));
    assert_fails(cumr_allocate(mr, size, NULL, &ptr), CUMR_ERROR_OUT_OF_MEMORY,
                 "its limit is 16.00 MiB");
    give_all();
    if (gate_is_simulated()) assert_in_range(live_count(CUMR_LIVE_PHYSICAL_ALLOCATIONS), 0, 8);
    assert_soon(reserved() <= 16 * MIB);
    assert_int_equal(fill_up(size, GIB), 16 * MIB);
    give_all();
    source_assert_empty_and_release(mr);
}

TEST(a_share_is_of_the_device_and_is_set_through_a_stack) {
    size_t free_bytes, total_bytes;
    assert_ok(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    mr = source_create(SOURCE_ADAPTED | SOURCE_CACHE);
    assert_ok(cumr_cache_set_share(mr, 65.0 * MIB / (double)total_bytes));
    assert_int_equal(fill_up(MIB, GIB), 64 * MIB);
    give_all();
    source_assert_empty_and_release(mr);
}

TEST(a_raised_limit_has_addresses_for_a_block_beside_a_large_hole) {
    skip_unless_simulated();
    mr = source_cache(64 * MIB);
    assert_ok(cumr_cache_set_limit(mr, 70 * GIB));
    void *first = allocate(mr, 40 * GIB), *pin = allocate(mr, 100 * MIB);
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, allocate(mr, 45 * GIB)));
    assert_ok(cumr_deallocate(mr, pin));
    source_assert_empty_and_release(mr);
}

static size_t addresses_in_use(void) {
    char line[64] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    assert_non_null(file);
    assert_non_null(fgets(line, sizeof line, file));
    fclose(file);
    return strtoul(line, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static struct rlimit usual;

static int restore_addresses(void **state) {
    if (usual.rlim_max) setrlimit(RLIMIT_AS, &usual);
    return check_teardown(state);
}

TEST(it_starts_with_few_addresses) {
    skip_unless_simulated();
    assert_int_equal(getrlimit(RLIMIT_AS, &usual), 0);
    size_t before = addresses_in_use();
    assert_int_equal(setrlimit(RLIMIT_AS, &(struct rlimit){before + 8 * GIB, usual.rlim_max}), 0);
    mr = source_cache(SIZE_OF(state));
    assert_int_equal(fill_up(MIB, 128 * MIB), 128 * MIB);
    assert_true(is_usable(blocks[0], MIB));
    assert_ok(cumr_deallocate(mr, allocate(mr, 128 * MIB)));
    cumr_resource *second = source_cache(SIZE_OF(state));
    assert_ok(cumr_deallocate(second, allocate(second, 128 * MIB)));
    cumr_resource_release(second);
    give_all();
    source_assert_empty_and_release(mr);
}

#define BOTH(test) CHECKED_WITH(test, "small", MIB), CHECKED_WITH(test, "large", 4 * MIB)
#define RATIONED(test, label, value)                                                               \
    { #test " (" label ")", test, check_setup, restore_addresses, (void *)(value) }

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKED(bad_limits_are_refused_and_change_nothing),
        BOTH(a_limit_is_raised_lifted_and_lowered),
        CHECKED(a_first_limit_gets_pages_that_suit_it),
        BOTH(below_the_live_blocks_it_refuses_and_gives_pages_back_as_they_are_released),
        CHECKED(a_share_is_of_the_device_and_is_set_through_a_stack),
        CHECKED(a_raised_limit_has_addresses_for_a_block_beside_a_large_hole),
        RATIONED(it_starts_with_few_addresses, "a limit", 256 * MIB),
        RATIONED(it_starts_with_few_addresses, "no limit", 0),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Raw pointers from the built-in resources, and what is particular to pools and to VMM. */
#include "c/check.h"

static void *allocate(cumr_resource *mr, size_t size) {
    void *ptr;
    assert_ok(cumr_allocate(mr, size, NULL, &ptr));
    return ptr;
}

/* Writes and reads the last byte, through a buffer that only borrows. */
static void assert_usable(void *ptr, size_t size) {
    cumr_buffer *view;
    char byte = 0;
    assert_ok(cumr_buffer_from_handle(ptr, size, NULL, NULL, NULL, &view));
    assert_ok(cumr_buffer_write(view, size - 1, "x", 1, NULL));
    assert_ok(cumr_buffer_read(view, size - 1, &byte, 1, NULL));
    assert_ok(cumr_buffer_release(view));
    assert_int_equal(byte, 'x');
}

static cumr_resource *pool_with(cumr_device_memory_options options) {
    cumr_resource *mr;
    options.struct_size = sizeof options;
    assert_ok(cumr_device_memory_resource_create(0, &options, &mr));
    return mr;
}

TEST(a_resource_gives_aligned_device_memory_and_counts_each_block_once) {
    const size_t sizes[] = {1, 255, 257, 2 * MIB, 2 * MIB + 1};
    void *ptrs[COUNT_OF(sizes)];
    cumr_resource *mr = source_create(SOURCE_OF(state));
    assert_int_equal(cumr_resource_device(mr), 0);
    assert_true(cumr_resource_is_device_accessible(mr));
    assert_false(cumr_resource_is_host_accessible(mr));
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        ptrs[i] = allocate(mr, sizes[i]);
        assert_int_equal((uintptr_t)ptrs[i] % CUMR_ALIGNMENT, 0);
        assert_usable(ptrs[i], sizes[i]);
        assert_live(CUMR_LIVE_ALLOCATIONS, i + 1);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++) assert_ok(cumr_deallocate(mr, ptrs[i]));
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    cumr_resource_release(mr);
}

TEST(size_zero_gives_null_and_null_can_be_released) {
    cumr_resource *mr = source_create(SOURCE_OF(state));
    void *ptr = mr;
    assert_null(allocate(mr, 0));
    assert_ok(cumr_allocate_aligned(mr, 0, 4096, NULL, &ptr));
    assert_null(ptr);
    assert_ok(cumr_deallocate(mr, NULL));
    assert_ok(cumr_deallocate_on(mr, NULL, NULL));
    cumr_resource_release(mr);
}

TEST(a_huge_size_is_out_of_memory_and_a_negative_one_is_invalid) {
    const size_t sizes[] = {MIB * MIB, (size_t)1 << 47, PTRDIFF_MAX, (size_t)PTRDIFF_MAX + 1,
                            SIZE_MAX};
    cumr_resource *mr = source_create(SOURCE_OF(state));
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        bool fits = sizes[i] <= PTRDIFF_MAX;
        cumr_status status = fits ? CUMR_ERROR_OUT_OF_MEMORY : CUMR_ERROR_INVALID_ARGUMENT;
        const char *cause = fits ? "out of memory" : "too large";
        void *ptr = mr, *aligned = mr;
        cumr_buffer *buffer = ptr;
        assert_fails(cumr_allocate(mr, sizes[i], NULL, &ptr), status, cause);
        assert_fails(cumr_buffer_allocate(mr, sizes[i], NULL, &buffer), status, cause);
        assert_int_not_equal(cumr_allocate_aligned(mr, sizes[i], 4096, NULL, &aligned), CUMR_OK);
        assert_false(ptr || aligned || buffer);
    }
    cumr_resource_release(mr);
}

TEST(only_a_pointer_that_is_out_can_be_released) {
    cumr_resource *mr = source_create(SOURCE_OF(state)), *other = source_create(SOURCE_POOL);
    cumr_buffer *buffer = source_buffer(mr, KIB, NULL);
    char *ptr = allocate(mr, KIB);
    assert_invalid(cumr_deallocate(mr, ptr + 256), "not out");
    assert_invalid(cumr_deallocate(mr, &ptr), "not out");
    assert_invalid(cumr_deallocate(other, ptr), "not out");
    assert_invalid(cumr_deallocate(mr, cumr_buffer_ptr(buffer)), "not out");
    assert_live(CUMR_LIVE_ALLOCATIONS, 2);
    assert_usable(ptr, KIB);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_invalid(cumr_deallocate(mr, ptr), "double free");
    assert_invalid(cumr_deallocate_on(mr, ptr, NULL), "double free");
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
    cumr_resource_release(other);
}

TEST(any_power_of_two_can_be_the_alignment) {
    cumr_resource *mr = source_create(SOURCE_OF(state));
    void *first = allocate(mr, 1);
    for (size_t alignment = 1; alignment <= 16 * MIB; alignment *= 8) {
        void *ptr;
        assert_ok(cumr_allocate_aligned(mr, 1000, alignment, NULL, &ptr));
        assert_int_equal((uintptr_t)ptr % alignment + (uintptr_t)ptr % CUMR_ALIGNMENT, 0);
        assert_usable(ptr, 1000);
        assert_live(CUMR_LIVE_ALLOCATIONS, 2);
        assert_ok(cumr_deallocate(mr, ptr));
        assert_invalid(cumr_deallocate(mr, ptr), "double free");
    }
    assert_ok(cumr_deallocate(mr, first));
    cumr_resource_release(mr);
}

TEST(a_pointer_keeps_its_resource_and_stream_alive) {
    cumr_resource *mr = source_create(SOURCE_OF(state));
    cumr_stream *stream;
    void *ptr;
    assert_ok(cumr_stream_create(0, &stream));
    assert_ok(cumr_allocate(mr, KIB, cumr_stream_handle(stream), &ptr));
    assert_ok(cumr_stream_sync(stream));
    cumr_stream_release(stream);
    cumr_resource_release(mr);
    assert_live(CUMR_LIVE_STREAMS, 1);
    assert_live(SOURCE_OF(state) & SOURCE_VMM ? CUMR_LIVE_RESERVATIONS : CUMR_LIVE_POOLS, 1);
    assert_usable(ptr, KIB);
    assert_ok(cumr_deallocate(mr, ptr));
}

TEST(a_bad_alignment_is_refused) {
    cumr_resource *mr = source_create(SOURCE_POOL);
    void *ptr;
    assert_invalid(cumr_allocate_aligned(mr, 1, 0, NULL, &ptr), "power of two");
    assert_invalid(cumr_allocate_aligned(mr, 1, 768, NULL, &ptr), "power of two");
    assert_invalid(cumr_allocate_aligned(mr, 0, SIZE_MAX, NULL, &ptr), "power of two");
    assert_fails(cumr_allocate_aligned(mr, 1, (size_t)1 << 62, NULL, &ptr),
                 CUMR_ERROR_OUT_OF_MEMORY, "out of memory");
    cumr_resource_release(mr);
}

TEST(a_null_argument_is_named) {
    cumr_resource *mr = source_create(SOURCE_POOL), *made = mr;
    cumr_cuda_pool handle = (void *)mr;
    uint64_t value = 1;
    void *ptr = mr;
    assert_invalid(cumr_allocate(NULL, 1, NULL, &ptr), "mr is NULL");
    assert_invalid(cumr_allocate(mr, 1, NULL, NULL), "ptr is NULL");
    assert_invalid(cumr_allocate_aligned(NULL, 1, 1, NULL, &ptr), "mr is NULL");
    assert_invalid(cumr_allocate_aligned(mr, 1, 1, NULL, NULL), "ptr is NULL");
    assert_invalid(cumr_deallocate(NULL, mr), "mr is NULL");
    assert_invalid(cumr_deallocate_on(NULL, mr, NULL), "mr is NULL");
    assert_invalid(cumr_resource_trim(NULL, 0), "mr is NULL");
    assert_invalid(cumr_adaptor_create(NULL, &made), "upstream is NULL");
    assert_invalid(cumr_adaptor_create(mr, NULL), "mr is NULL");
    assert_invalid(cumr_device_memory_resource_create(0, NULL, NULL), "mr is NULL");
    assert_invalid(cumr_virtual_memory_resource_create(0, NULL, NULL), "mr is NULL");
    assert_invalid(cumr_pool_get_attribute(NULL, CUMR_POOL_USED_MEM_HIGH, &value), "mr is NULL");
    assert_invalid(cumr_pool_get_attribute(mr, CUMR_POOL_USED_MEM_HIGH, NULL), "value is NULL");
    assert_invalid(cumr_pool_set_attribute(NULL, CUMR_POOL_USED_MEM_HIGH, 0), "mr is NULL");
    assert_invalid(cumr_pool_handle(NULL, &handle), "mr is NULL");
    assert_invalid(cumr_pool_handle(mr, NULL), "is NULL");
    assert_false(ptr || made || value || handle);
    cumr_resource_release(mr);
}

TEST(a_null_resource_has_no_properties) {
    cumr_resource_release(NULL);
    assert_null(cumr_resource_retain(NULL));
    assert_int_equal(cumr_resource_device(NULL), CUMR_NO_DEVICE);
    assert_false(cumr_resource_is_device_accessible(NULL) ||
                 cumr_resource_is_host_accessible(NULL));
}

TEST(a_resource_lives_until_its_last_reference) {
    cumr_resource *mr = source_create(SOURCE_POOL);
    assert_ptr_equal(cumr_resource_retain(mr), mr);
    cumr_resource_release(mr);
    void *ptr = allocate(mr, 1);
    cumr_resource_release(mr);
    cumr_resource_retain(mr);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_live(CUMR_LIVE_POOLS, 1);
    cumr_resource_release(mr);
    assert_live(CUMR_LIVE_POOLS, 0);
}

TEST(options_may_be_older_or_newer_than_the_library) {
    struct {
        cumr_device_memory_options known;
        size_t unknown;
    } options = {.known = {.struct_size = sizeof(size_t), .release_threshold = 5}};
    cumr_resource *mr;
    assert_ok(cumr_device_memory_resource_create(0, &options.known, &mr));
    assert_int_equal(source_attribute(mr, CUMR_POOL_RELEASE_THRESHOLD), UINT64_MAX);
    cumr_resource_release(mr);
    options.known.struct_size = sizeof options;
    assert_ok(cumr_device_memory_resource_create(0, &options.known, &mr));
    assert_int_equal(source_attribute(mr, CUMR_POOL_RELEASE_THRESHOLD), 5);
    cumr_resource_release(mr);
    options.unknown = 1;
    assert_fails(cumr_device_memory_resource_create(0, &options.known, &mr),
                 CUMR_ERROR_NOT_SUPPORTED, "does not know");
}

TEST(bad_options_are_refused) {
    cumr_device_memory_options pool = {0};
    cumr_virtual_memory_options mappings = {.struct_size = SIZE_MAX};
    cumr_resource *mr;
    assert_invalid(cumr_device_memory_resource_create(0, &pool, &mr), "struct_size");
    assert_invalid(cumr_virtual_memory_resource_create(0, &mappings, &mr), "struct_size");
    pool = (cumr_device_memory_options){.struct_size = sizeof pool, .max_size = SIZE_MAX};
    assert_invalid(cumr_device_memory_resource_create(0, &pool, &mr), "max_size");
}

TEST(without_options_the_devices_pool_is_borrowed_and_left_as_it_is) {
    cumr_resource *mr;
    cumr_cuda_pool handle, devices;
    cuuint64_t threshold = 1;
    assert_ok(cumr_device_memory_resource_create(0, NULL, &mr));
    assert_live(CUMR_LIVE_POOLS, 0);
    assert_ok(cumr_pool_handle(mr, &handle));
    assert_ok(cumr_deallocate(mr, allocate(mr, KIB)));
    cumr_resource_release(mr);
    context_push();
    assert_driver(cumr_driver.device_get_pool(&devices, 0));
    assert_driver(
        cumr_driver.pool_get_attribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    context_pop();
    assert_ptr_equal(handle, devices);
    assert_int_equal(threshold, 0);
}

static uint64_t reserved_after_use(cumr_resource *mr) {
    assert_ok(cumr_deallocate(mr, allocate(mr, MIB)));
    host_stream_sync(NULL);
    return source_attribute(mr, CUMR_POOL_RESERVED_MEM_CURRENT);
}

TEST(an_owned_pool_keeps_its_memory_until_a_trim_also_through_an_adaptor) {
    cumr_resource *mr = pool_with((cumr_device_memory_options){0}), *adaptor;
    assert_ok(cumr_adaptor_create(mr, &adaptor));
    uint64_t reserved = reserved_after_use(mr);
    assert_true(reserved >= MIB);
    assert_ok(cumr_resource_trim(mr, reserved));
    assert_int_equal(source_attribute(mr, CUMR_POOL_RESERVED_MEM_CURRENT), reserved);
    assert_ok(cumr_resource_trim(adaptor, 0));
    assert_int_equal(source_attribute(mr, CUMR_POOL_RESERVED_MEM_CURRENT), 0);
    cumr_resource_release(mr);
    cumr_resource_release(adaptor);
}

TEST(a_threshold_of_zero_gives_memory_back_at_a_sync) {
    cumr_resource *mr = pool_with((cumr_device_memory_options){.has_release_threshold = true});
    assert_int_equal(reserved_after_use(mr), 0);
    cumr_resource_release(mr);
}

TEST(a_max_size_is_rounded_up_to_32_mib) {
    cumr_resource *mr = pool_with((cumr_device_memory_options){.max_size = 1});
    void *ptr = allocate(mr, 20 * MIB), *more;
    assert_fails(cumr_allocate(mr, 20 * MIB, NULL, &more), CUMR_ERROR_OUT_OF_MEMORY, "20971520");
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
}

TEST(a_pools_figures_follow_its_use) {
    cumr_resource *mr = source_create(SOURCE_POOL);
    void *ptr = allocate(mr, MIB);
    assert_int_equal(source_attribute(mr, CUMR_POOL_USED_MEM_CURRENT), MIB);
    assert_ok(cumr_deallocate(mr, ptr));
    host_stream_sync(NULL);
    assert_ok(cumr_resource_trim(mr, 0));
    assert_int_equal(source_attribute(mr, CUMR_POOL_USED_MEM_CURRENT), 0);
    const cumr_pool_attribute marks[] = {CUMR_POOL_USED_MEM_HIGH, CUMR_POOL_RESERVED_MEM_HIGH};
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        assert_true(source_attribute(mr, marks[i]) >= MIB);
        assert_invalid(cumr_pool_set_attribute(mr, marks[i], 1), "reset to 0");
        assert_ok(cumr_pool_set_attribute(mr, marks[i], 0));
        assert_int_equal(source_attribute(mr, marks[i]), 0);
    }
    cumr_resource_release(mr);
}

TEST(a_pools_settings_can_be_changed_and_its_figures_cannot) {
    cumr_resource *mr = source_create(SOURCE_POOL);
    uint64_t value;
    for (cumr_pool_attribute setting = 1; setting <= CUMR_POOL_RELEASE_THRESHOLD; setting++) {
        assert_ok(cumr_pool_set_attribute(mr, setting, 0));
        assert_int_equal(source_attribute(mr, setting), 0);
        assert_ok(cumr_pool_set_attribute(mr, setting, MIB * MIB));
        assert_int_equal(source_attribute(mr, setting),
                         setting == CUMR_POOL_RELEASE_THRESHOLD ? MIB * MIB : 1);
    }
    assert_invalid(cumr_pool_set_attribute(mr, CUMR_POOL_USED_MEM_CURRENT, 0), "read-only");
    assert_invalid(cumr_pool_set_attribute(mr, CUMR_POOL_RESERVED_MEM_CURRENT, 0), "read-only");
    assert_invalid(cumr_pool_set_attribute(mr, 0, 0), "not a pool attribute");
    assert_invalid(cumr_pool_get_attribute(mr, 9, &value), "not a pool attribute");
    cumr_resource_release(mr);
}

TEST(only_a_pool_has_attributes) {
    cumr_resource *mr = source_create(SOURCE_OF(state));
    cumr_cuda_pool handle;
    uint64_t value;
    assert_invalid(cumr_pool_get_attribute(mr, CUMR_POOL_USED_MEM_HIGH, &value), "not a pool");
    assert_invalid(cumr_pool_set_attribute(mr, CUMR_POOL_USED_MEM_HIGH, 0), "not a pool");
    assert_invalid(cumr_pool_handle(mr, &handle), "not a pool");
    cumr_resource_release(mr);
}

TEST(each_vmm_allocation_has_its_own_range_and_memory) {
    cumr_virtual_memory_options options = {.struct_size = sizeof options};
    cumr_resource *mr;
    assert_ok(cumr_virtual_memory_resource_create(0, &options, &mr));
    void *first = allocate(mr, 1), *second = allocate(mr, 3 * MIB);
    assert_live(CUMR_LIVE_RESERVATIONS, 2);
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 2);
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_resource_trim(mr, 0));
    assert_live(CUMR_LIVE_RESERVATIONS, 1);
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 1);
    assert_usable(second, 3 * MIB);
    assert_ok(cumr_deallocate(mr, second));
    cumr_resource_release(mr);
}

TEST(a_stack_of_adaptors_holds_its_upstream_and_counts_a_block_once) {
    cumr_resource *pool = source_create(SOURCE_POOL), *top = cumr_resource_retain(pool);
    for (int depth = 0; depth < 20; depth++) {
        cumr_resource *below = top;
        assert_ok(cumr_adaptor_create(below, &top));
        cumr_resource_release(below);
    }
    void *ptr = allocate(top, KIB);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_invalid(cumr_deallocate(pool, ptr), "not out");
    cumr_resource_release(pool);
    assert_ok(cumr_deallocate(top, ptr));
    assert_live(CUMR_LIVE_POOLS, 1);
    cumr_resource_release(top);
}

TEST(the_ledger_finds_each_of_many_blocks_as_it_grows_and_shrinks) {
    enum { BLOCKS = 20000, STRIDE = 7919 };
    static void *ptrs[BLOCKS];
    cumr_resource *mr = source_create(SOURCE_POOL);
    for (size_t i = 0; i < BLOCKS; i++) ptrs[i] = allocate(mr, 1);
    assert_live(CUMR_LIVE_ALLOCATIONS, BLOCKS);
    for (size_t i = 0; i < BLOCKS; i++) assert_ok(cumr_deallocate(mr, ptrs[i * STRIDE % BLOCKS]));
    cumr_resource_release(mr);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_SOURCE(CHECKED_WITH,
                    a_resource_gives_aligned_device_memory_and_counts_each_block_once),
        EACH_SOURCE(CHECKED_WITH, size_zero_gives_null_and_null_can_be_released),
        EACH_SOURCE(CHECKED_WITH, a_huge_size_is_out_of_memory_and_a_negative_one_is_invalid),
        EACH_SOURCE(CHECKED_WITH, only_a_pointer_that_is_out_can_be_released),
        EACH_SOURCE(CHECKED_WITH, any_power_of_two_can_be_the_alignment),
        EACH_SOURCE(CHECKED_WITH, a_pointer_keeps_its_resource_and_stream_alive),
        CHECKED_WITH(only_a_pool_has_attributes, "VMM", SOURCE_VMM),
        CHECKED_WITH(only_a_pool_has_attributes, "adapted pool", SOURCE_ADAPTED),
        CHECKED(a_bad_alignment_is_refused),
        CHECKED(a_null_argument_is_named),
        CHECKED(a_null_resource_has_no_properties),
        CHECKED(a_resource_lives_until_its_last_reference),
        CHECKED(options_may_be_older_or_newer_than_the_library),
        CHECKED(bad_options_are_refused),
        CHECKED(without_options_the_devices_pool_is_borrowed_and_left_as_it_is),
        CHECKED(an_owned_pool_keeps_its_memory_until_a_trim_also_through_an_adaptor),
        CHECKED(a_threshold_of_zero_gives_memory_back_at_a_sync),
        CHECKED(a_max_size_is_rounded_up_to_32_mib),
        CHECKED(a_pools_figures_follow_its_use),
        CHECKED(a_pools_settings_can_be_changed_and_its_figures_cannot),
        CHECKED(each_vmm_allocation_has_its_own_range_and_memory),
        CHECKED(a_stack_of_adaptors_holds_its_upstream_and_counts_a_block_once),
        CHECKED(the_ledger_finds_each_of_many_blocks_as_it_grows_and_shrinks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

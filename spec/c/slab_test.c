/* Blocks that from_handle makes inside cumr's own memory, as C sees them. */
#include "c/script.h"

#define PAGE (2 * MIB)

static cumr_buffer *part_of(void *slab, size_t offset, cumr_resource *mr) {
    cumr_buffer *part;
    assert_ok(cumr_buffer_from_handle((char *)slab + offset, KIB, mr, NULL, NULL, &part));
    return part;
}

static void assert_holds_data(cumr_buffer *buffer) {
    char text[5] = "";
    assert_ok(cumr_buffer_write(buffer, 0, "kept", 4, NULL));
    assert_ok(cumr_buffer_read(buffer, 0, text, 4, NULL));
    assert_string_equal(text, "kept");
}

TEST(a_part_of_a_policys_slab_outlives_the_policy) {
    char body[512];
    snprintf(
        body, sizeof body,
        "local mr, vmm = cumr.MemoryResource:extend(), cumr.VirtualMemoryResource:new(0) "
        "local slab = vmm:allocate(2 << 20) local ptr = %s mr.device, mr.slab, mr.vmm = "
        "env.device, slab, vmm "
        "function mr:allocate(size) return cumr.Buffer.from_handle(ptr, size, { mr = self }) end "
        "function mr:deallocate() end return mr:new()",
        (const char *)*state);
    cumr_buffer *part = source_buffer(policy_open(body), KIB, NULL);
    policy_close();
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 1);
    assert_holds_data(part);
    assert_ok(cumr_buffer_release(part));
    release_resources();
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 0);
}

TEST(a_pointer_is_freed_only_after_its_parts) {
    cumr_resource *source = source_create(SOURCE_OF(state)), *mr = source_create(SOURCE_POOL);
    void *slab = allocate(source, PAGE);
    cumr_buffer *parts[] = {part_of(slab, 0, mr), part_of(slab, KIB, mr)};
    assert_ok(cumr_deallocate(source, slab));
    cumr_resource_release(source);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        assert_live(CUMR_LIVE_ALLOCATIONS, 1);
        assert_holds_data(parts[i]);
        assert_ok(cumr_buffer_release(parts[i]));
    }
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    cumr_resource_release(mr);
}

TEST(a_sleep_says_that_a_slab_of_two_tags_stays_awake) {
    cumr_resource *source = source_create(SOURCE_VMM), *mr = source_create(SOURCE_POOL);
    cumr_left_awake left = {.struct_size = sizeof left};
    cumr_sleep_options options = {sizeof options, "a", true, &left};
    size_t bytes;
    assert_ok(cumr_tag_set("a"));
    cumr_buffer *slab = source_buffer(source, PAGE, NULL);
    assert_ok(cumr_tag_set("b"));
    cumr_buffer *part = part_of(cumr_buffer_ptr(slab), KIB, mr);
    assert_ok(cumr_tag_set(NULL));
    assert_ok(cumr_virtual_sleep(source, &options, &bytes));
    assert_int_equal(bytes, 0);
    assert_int_equal(left.bytes, PAGE);
    assert_int_equal(left.other_tags, PAGE);
    options.tag = NULL;
    assert_ok(cumr_virtual_sleep(source, &options, &bytes));
    assert_int_equal(bytes, PAGE);
    assert_int_equal(left.bytes, 0);
    assert_ok(cumr_buffer_release(slab));
    assert_ok(cumr_buffer_release(part));
    cumr_resource_release(source);
    cumr_resource_release(mr);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_WITH(a_part_of_a_policys_slab_outlives_the_policy, "a Buffer", "slab.ptr"),
        SCRIPTED_WITH(a_part_of_a_policys_slab_outlives_the_policy, "kept", "slab:detach()"),
        EACH_SOURCE(CHECKED_WITH, a_pointer_is_freed_only_after_its_parts),
        CHECKED(a_sleep_says_that_a_slab_of_two_tags_stays_awake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

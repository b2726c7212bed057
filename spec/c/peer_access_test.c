/* A device's memory opened to another. That cannot be undone, so each test has a process. */
#include "c/process.h"
#include "c/script.h"

enum { PEER = 1, STRANGER = 2, UNLINKED = 4 };
typedef enum { CACHE, VIRTUAL, OWN_POOL, BORROWED_POOL, SYNCHRONOUS, KINDS } kind;

#define PAGE (2 * MIB)

static void begin(void) {
    configure_simulator(0, UNLINKED + 1);
}

/* It goes to the driver, as a kernel would. */
static bool can_write(int device, const void *ptr, size_t size) {
    cumr_stream *stream;
    assert_ok(cumr_stream_create(device, &stream));
    CUresult result = cumr_driver.fill_8((uintptr_t)ptr, 1, size, cumr_stream_handle(stream));
    assert_ok(cumr_stream_sync(stream));
    cumr_stream_release(stream);
    return result == CUDA_SUCCESS;
}

static void assert_only_the_peer_can_write(const void *ptr, size_t size) {
    assert_true(can_write(PEER, ptr, size));
    assert_false(can_write(STRANGER, ptr, size));
}

static cumr_resource *create(kind wanted) {
    cumr_resource *mr;
    if (wanted == BORROWED_POOL) assert_ok(cumr_device_memory_resource_create(0, NULL, &mr));
    else if (wanted == SYNCHRONOUS) assert_ok(cumr_synchronous_memory_resource_create(0, &mr));
    else
        mr = source_create(wanted == CACHE     ? SOURCE_CACHE
                           : wanted == VIRTUAL ? SOURCE_VMM
                                               : SOURCE_POOL);
    return mr;
}

static void assert_new_blocks_are_open(cumr_resource *mr) {
    static const size_t sizes[] = {KIB, 30 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *ptr = allocate(mr, sizes[i]);
        assert_only_the_peer_can_write(ptr, sizes[i]);
        assert_ok(cumr_deallocate(mr, ptr));
    }
}

TEST(every_kind_opens_with_its_present_and_future_memory) {
    begin();
    cumr_resource *older[KINDS];
    void *blocks[KINDS];
    for (kind each = 0; each < KINDS; each++) {
        older[each] = create(each);
        blocks[each] = allocate(older[each], PAGE);
        assert_false(can_write(PEER, blocks[each], 1));
    }
    assert_ok(cumr_device_enable_peer_access(0, PEER));
    assert_ok(cumr_device_enable_peer_access(0, PEER));
    for (kind each = 0; each < KINDS; each++) {
        cumr_resource *newer = create(each);
        assert_only_the_peer_can_write(blocks[each], PAGE);
        assert_new_blocks_are_open(older[each]);
        assert_new_blocks_are_open(newer);
        assert_ok(cumr_deallocate(older[each], blocks[each]));
        cumr_resource_release(older[each]);
        cumr_resource_release(newer);
    }
}

TEST(it_goes_one_way) {
    begin();
    cumr_resource *mr;
    assert_ok(cumr_caching_memory_resource_create(PEER, NULL, &mr));
    assert_ok(cumr_device_enable_peer_access(0, PEER));
    void *ptr = allocate(mr, KIB);
    assert_false(can_write(0, ptr, 1));
    assert_ok(cumr_device_enable_peer_access(PEER, 0));
    assert_true(can_write(0, ptr, 1));
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
}

TEST(a_page_that_moves_stays_open) {
    begin();
    cumr_resource *mr = source_cache(2 * PAGE);
    assert_ok(cumr_deallocate(mr, allocate(mr, 2 * PAGE)));
    assert_ok(cumr_device_enable_peer_access(0, PEER));
    void *ptr = allocate(mr, KIB);
    assert_int_equal(source_usage(mr).reserved_bytes, 2 * PAGE);
    assert_only_the_peer_can_write(ptr, KIB);
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
}

TEST(memory_wakes_open_and_a_sleep_waits_for_the_peer) {
    begin();
    cumr_stream *stream;
    cumr_resource *mr = create(VIRTUAL);
    void *ptr = allocate(mr, PAGE);
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_ok(cumr_device_enable_peer_access(0, PEER));
    assert_ok(cumr_virtual_wake(mr, NULL, NULL));
    assert_only_the_peer_can_write(ptr, PAGE);
    assert_ok(cumr_stream_create(PEER, &stream));
    assert_ok(cumr_sim_hold(PEER, cumr_stream_handle(stream)));
    assert_driver(cumr_driver.fill_8((uintptr_t)ptr, 'p', KIB, cumr_stream_handle(stream)));
    assert_ok(cumr_virtual_sleep(mr, NULL, NULL));
    assert_ok(cumr_virtual_wake(mr, NULL, NULL));
    assert_true(is_filled(ptr, KIB, 'p', NULL));
    cumr_stream_release(stream);
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
}

TEST(the_cache_keeps_a_block_for_the_peers_stream) {
    begin();
    cumr_stream *stream;
    cumr_resource *mr = source_cache(PAGE);
    assert_ok(cumr_device_enable_peer_access(0, PEER));
    assert_ok(cumr_stream_create(PEER, &stream));
    CUstream theirs = cumr_stream_handle(stream), own = host_stream_create();
    void *ptr = allocate_on(mr, PAGE, own);
    assert_ok(cumr_sim_hold(PEER, theirs));
    assert_driver(cumr_driver.fill_8((uintptr_t)ptr, 'p', KIB, theirs));
    assert_ok(cumr_record_stream(mr, ptr, theirs));
    assert_ok(cumr_deallocate(mr, ptr));
    ptr = allocate_on(mr, PAGE, own);
    queue_fill(ptr, KIB, 'o', own);
    assert_ok(cumr_sim_resume(PEER, theirs));
    assert_true(is_filled(ptr, KIB, 'o', own));
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
    cumr_stream_release(stream);
    host_stream_destroy(own);
}

static cumr_buffer *import(cumr_buffer *buffer, kind source) {
    cumr_ipc_descriptor *descriptor;
    cumr_resource *mr = NULL;
    cumr_buffer *imported;
    assert_ok(cumr_buffer_ipc_descriptor(buffer, &descriptor));
    const cumr_device_memory_options mapping = {sizeof mapping, .ipc_descriptor = descriptor};
    if (source == VIRTUAL) mr = create(VIRTUAL);
    else assert_ok(cumr_device_memory_resource_create(0, &mapping, &mr));
    assert_ok(cumr_buffer_from_ipc_descriptor(mr, descriptor, NULL, &imported));
    cumr_ipc_descriptor_release(descriptor);
    cumr_resource_release(mr);
    return imported;
}

static void check_imports(cumr_resource *mr, kind source) {
    cumr_buffer *own = source_buffer(mr, KIB, NULL), *imported = import(own, source);
    assert_false(can_write(PEER, cumr_buffer_ptr(imported), 1));
    assert_ok(cumr_device_enable_peer_access(0, PEER));
    assert_only_the_peer_can_write(cumr_buffer_ptr(imported), KIB);
    assert_ok(cumr_buffer_release(imported));
    imported = import(own, source);
    assert_only_the_peer_can_write(cumr_buffer_ptr(imported), KIB);
    assert_ok(cumr_buffer_release(imported));
    assert_ok(cumr_buffer_release(own));
    cumr_resource_release(mr);
}

TEST(imports_of_pages_open) {
    begin();
    check_imports(create(CACHE), VIRTUAL);
}

TEST(imports_from_a_pool_open) {
    begin();
    const cumr_device_memory_options shared = {sizeof shared, .ipc_enabled = true};
    cumr_resource *mr;
    assert_ok(cumr_device_memory_resource_create(0, &shared, &mr));
    check_imports(mr, OWN_POOL);
}

TEST(it_outranks_a_resources_own_peers) {
    begin();
    const int peer = PEER;
    const cumr_virtual_memory_options read_only = {
        sizeof read_only, .peer_access = CUMR_ACCESS_READ, .peers = &peer, .peer_count = 1};
    cumr_resource *virtual_memory, *pool = create(OWN_POOL);
    cumr_stream *stream;
    assert_ok(cumr_virtual_memory_resource_create(0, &read_only, &virtual_memory));
    cumr_buffer *buffer = source_buffer(virtual_memory, KIB, NULL);
    assert_ok(cumr_device_enable_peer_access(0, PEER));
    assert_ok(cumr_stream_create(PEER, &stream));
    assert_ok(cumr_buffer_fill(buffer, "p", 1, cumr_stream_handle(stream)));
    assert_ok(cumr_pool_set_peers(pool, NULL, 0));
    assert_new_blocks_are_open(pool);
    assert_ok(cumr_buffer_release(buffer));
    cumr_stream_release(stream);
    cumr_resource_release(virtual_memory);
    cumr_resource_release(pool);
}

TEST(a_capture_survives_and_its_memory_is_open) {
    begin();
    cumr_stream *stream;
    cumr_graph *graph;
    cumr_resource *cache = create(CACHE), *of_graphs;
    assert_ok(cumr_graph_memory_resource_create(0, &of_graphs));
    assert_ok(cumr_stream_create(0, &stream));
    assert_ok(cumr_stream_begin_capture(stream, &graph));
    void *cached = allocate_on(cache, KIB, cumr_stream_handle(stream));
    assert_ok(cumr_device_enable_peer_access(0, PEER));
    void *node = allocate_on(of_graphs, KIB, cumr_stream_handle(stream));
    assert_ok(cumr_graph_end_capture(graph));
    assert_ok(cumr_graph_launch(graph, cumr_stream_handle(stream)));
    assert_only_the_peer_can_write(cached, KIB);
    assert_only_the_peer_can_write(node, KIB);
    assert_ok(cumr_deallocate(cache, cached));
    assert_ok(cumr_deallocate(of_graphs, node));
    cumr_graph_release(graph);
    cumr_stream_release(stream);
    cumr_resource_release(cache);
    cumr_resource_release(of_graphs);
    cumr_poll();
}

TEST(devices_without_a_link_are_refused) {
    begin();
    cumr_resource *mr = create(CACHE);
    assert_fails(cumr_device_enable_peer_access(0, UNLINKED), CUMR_ERROR_NOT_SUPPORTED,
                 "device 4 does not support peer access to device 0");
    void *ptr = allocate(mr, KIB);
    assert_false(can_write(UNLINKED, ptr, 1));
    assert_ok(cumr_deallocate(mr, ptr));
    cumr_resource_release(mr);
}

static void act_as_the_child(void) {
    EXPECT_FAILURE(cumr_device_enable_peer_access(0, 0), CUMR_ERROR_NOT_SUPPORTED, "forked");
}

TEST(a_device_is_its_own_peer_and_both_must_exist) {
    int count;
    assert_ok(cumr_device_count(&count));
    assert_ok(cumr_device_enable_peer_access(0, 0));
    assert_invalid(cumr_device_enable_peer_access(0, count), "does not exist");
    assert_invalid(cumr_device_enable_peer_access(-1, 0), "does not exist");
    run_in_forked_child(act_as_the_child);
}

TEST(two_gpus_reach_each_kind) {
    int count, is_linked = 0;
    skip_unless_gpu();
    assert_ok(cumr_device_count(&count));
    if (count > PEER) assert_driver(cumr_driver.device_can_access_peer(&is_linked, PEER, 0));
    if (!is_linked) skip();
    for (kind each = 0; each < KINDS; each++) {
        cumr_resource *mr = create(each);
        void *ptr = allocate(mr, PAGE);
        host_stream_sync(NULL);
        assert_ok(cumr_device_enable_peer_access(0, PEER));
        assert_true(can_write(PEER, ptr, PAGE) && is_filled(ptr, PAGE, 1, NULL));
        assert_ok(cumr_deallocate(mr, ptr));
        cumr_resource_release(mr);
    }
}

/* On a GPU, a fill without access could end the process. */
TEST(needs_the_simulator) {
    skip();
}

int main(int count, char **arguments) {
    struct CMUnitTest tests[] = {
        ISOLATED(every_kind_opens_with_its_present_and_future_memory),
        ISOLATED(it_goes_one_way),
        ISOLATED(a_page_that_moves_stays_open),
        ISOLATED(memory_wakes_open_and_a_sleep_waits_for_the_peer),
        ISOLATED(the_cache_keeps_a_block_for_the_peers_stream),
        ISOLATED(imports_of_pages_open),
        ISOLATED(imports_from_a_pool_open),
        ISOLATED(it_outranks_a_resources_own_peers),
        ISOLATED(a_capture_survives_and_its_memory_is_open),
        ISOLATED(devices_without_a_link_are_refused),
        SCRIPTED(a_device_is_its_own_peer_and_both_must_exist),
        SCRIPTED(two_gpus_reach_each_kind),
    };
    for (size_t i = 0; i < COUNT_OF(tests) && !gate_is_simulated(); i++)
        if (tests[i].test_func == run_isolated) tests[i].test_func = needs_the_simulator;
    return run_tests_or_one(tests, COUNT_OF(tests), count > 1 ? arguments[1] : NULL);
}

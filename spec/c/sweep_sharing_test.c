/* Sweeps of IPC and DLPack. The simulator lets a process import its own memory. */
#include "c/sweep.h"

#include <dlpack/dlpack.h>
#include <sys/socket.h>
#include <unistd.h>

enum { DEVICE_POOL, PINNED_POOL, VIRTUAL, CACHE };

static const sweep_variant pools[] = {
    {"pool", DEVICE_POOL, NULL}, {"pinned pool", PINNED_POOL, NULL}, {0}};
static const sweep_variant virtual_memory[] = {{"VMM", VIRTUAL, NULL}, {0}};
static const sweep_variant caches[] = {{"cache", CACHE, NULL}, {0}};
static const sweep_variant sharers[] = {
    {"pool", DEVICE_POOL, NULL}, {"pinned pool", PINNED_POOL, NULL}, {"VMM", VIRTUAL, NULL}, {0}};

/* The buffer is mr's and begins with a KIB of 'a'. In virtual memory or a cache it has two chunks.
 */
static cumr_resource *mr, *importer;
static cumr_buffer *buffer;
static cumr_ipc_descriptor *descriptor;
static CUstream stream;

static cumr_status create_resource(const cumr_ipc_descriptor *to_map, cumr_resource **made) {
    const cumr_device_memory_options device = {
        .struct_size = sizeof device, .ipc_enabled = true, .ipc_descriptor = to_map};
    const cumr_pinned_memory_options pinned = {
        .struct_size = sizeof pinned, .ipc_enabled = true, .ipc_descriptor = to_map};
    switch (playing.variant.number) {
    case DEVICE_POOL: return cumr_device_memory_resource_create(0, &device, made);
    case PINNED_POOL: return cumr_pinned_memory_resource_create(0, &pinned, made);
    default: return cumr_virtual_memory_resource_create(0, NULL, made);
    }
}

static void before(void) {
    stream = host_stream_create();
    bool is_cache = playing.variant.number == CACHE;
    if (is_cache) mr = source_cache(8 * MIB);
    else assert_ok(create_resource(NULL, &mr));
    buffer = source_buffer(mr, is_cache ? 3 * MIB : KIB, NULL);
    assert_ok(cumr_buffer_fill(buffer, "a", 1, NULL));
    if (playing.variant.number == VIRTUAL) {
        cumr_buffer *first = buffer;
        assert_ok(cumr_virtual_modify_allocation(mr, first, 4 * MIB, NULL, &buffer));
        assert_ok(cumr_buffer_release(first));
    }
    assert_ok(cumr_buffer_ipc_descriptor(buffer, &descriptor));
    assert_ok(create_resource(descriptor, &importer));
}

static void after(void) {
    cumr_ipc_descriptor_release(descriptor);
    cumr_resource_release(importer);
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
    host_stream_destroy(stream);
}

static cumr_buffer *import(const cumr_ipc_descriptor *from) {
    cumr_buffer *imported;
    assert_ok(cumr_buffer_from_ipc_descriptor(importer, from, NULL, &imported));
    return imported;
}

static void assert_is_the_memory_and_release(cumr_buffer *imported) {
    assert_int_equal(cumr_buffer_size(imported), cumr_buffer_size(buffer));
    assert_true(is_filled(cumr_buffer_ptr(imported), KIB, 'a', NULL));
    assert_ok(cumr_buffer_release(imported));
}

static cumr_ipc_descriptor *made;

static void assert_made_or_null(bool is_made) {
    if (is_made) assert_is_the_memory_and_release(import(made));
    else assert_null(made);
    cumr_ipc_descriptor_release(made);
    made = descriptor;
}

static void an_export_is_all_or_nothing(void) {
    made = descriptor;
    assert_made_or_null(FAULTED(cumr_buffer_ipc_descriptor(buffer, &made)));
}

static void rebuilding_a_descriptor_is_all_or_nothing(void) {
    cumr_ipc_contents parts = {.struct_size = sizeof parts};
    assert_true(FAULTED(cumr_ipc_descriptor_get_contents(descriptor, &parts)));
    made = descriptor;
    assert_made_or_null(FAULTED(cumr_ipc_descriptor_from_message(
        parts.message, parts.message_size, parts.fds, parts.chunk_count, &made)));
    assert_made_or_null(FAULTED(
        cumr_ipc_descriptor_from_fds(parts.fds, parts.sizes, parts.chunk_count, 0, 0, &made)));
}

static void a_descriptor_arrives_whole_or_not_at_all(void) {
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    made = descriptor;
    if (FAULTED(cumr_ipc_send(ends[0], descriptor, 0)))
        assert_made_or_null(FAULTED(cumr_ipc_receive(ends[1], 0, &made)));
    close(ends[0]);
    close(ends[1]);
}

static void retaining_and_releasing_a_descriptor_cannot_fail(void) {
    FAULTED_VOID(cumr_ipc_descriptor_release(cumr_ipc_descriptor_retain(descriptor)));
    assert_live(CUMR_LIVE_IPC_DESCRIPTORS, 1);
    FAULTED_VOID(cumr_ipc_descriptor_release(descriptor));
    descriptor = NULL;
    assert_false(fault_has_struck());
}

static void mapping_a_pool_is_all_or_nothing(void) {
    cumr_resource_release(importer);
    if (FAULTED(create_resource(descriptor, &importer)))
        assert_is_the_memory_and_release(import(descriptor));
    else assert_null(importer);
}

static void a_mapped_pool_that_cannot_be_destroyed_is_reported_and_stays_counted(void) {
    FAULTED_VOID(cumr_resource_release(importer));
    importer = NULL;
    assert_live(CUMR_LIVE_POOLS, 1 + fault_has_struck());
}

static void an_import_is_all_or_nothing_also_beside_another(void) {
    cumr_buffer *imports[] = {buffer, buffer};
    for (size_t i = 0; i < COUNT_OF(imports); i++)
        if (!FAULTED(cumr_buffer_from_ipc_descriptor(importer, descriptor, stream, &imports[i])))
            assert_null(imports[i]);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1 + !!imports[0] + !!imports[1]);
    for (size_t i = 0; i < COUNT_OF(imports); i++)
        if (imports[i]) assert_is_the_memory_and_release(imports[i]);
}

static void an_import_outlasts_its_twin_and_its_pending_work_whatever_fails(void) {
    cumr_buffer *first = import(descriptor), *second = import(descriptor);
    FAULTED(cumr_buffer_release(first));
    hold(stream);
    assert_ok(cumr_buffer_fill(second, "b", 1, stream));
    FAULTED(cumr_buffer_release_on(second, stream));
    cumr_resource_release(importer);
    importer = NULL;
    assert_false(resume());
    assert_true(is_filled(cumr_buffer_ptr(buffer), KIB, 'b', NULL));
}

static void a_tensor_orders_its_consumer_or_is_not_made(void) {
    DLManagedTensorVersioned *tensor = (void *)&tensor;
    CUstream producer = host_stream_create();
    cumr_buffer *memory = source_buffer(mr, KIB, producer);
    hold(producer);
    bool is_made = FAULTED(cumr_buffer_to_dlpack(memory, NULL, stream, &tensor));
    bool is_ordered = !stream_is_idle(stream);
    bool has_waited = !resume();
    assert_int_equal(tensor != NULL, is_made);
    assert_ok(cumr_buffer_release(memory));
    host_stream_destroy(producer);
    assert_live(CUMR_LIVE_ALLOCATIONS, 1 + is_made);
    if (!tensor) return;
    assert_true(is_ordered || has_waited);
    tensor->deleter(tensor);
}

static void a_deleter_waits_for_the_consumer_whatever_fails(void) {
    DLManagedTensorVersioned *tensor;
    cumr_buffer *memory = source_buffer(mr, KIB, NULL);
    assert_ok(cumr_buffer_to_dlpack(memory, NULL, stream, &tensor));
    assert_ok(cumr_buffer_release(memory));
    hold(stream);
    queue_fill(tensor->dl_tensor.data, KIB, 'b', stream);
    FAULTED_VOID(tensor->deleter(tensor));
    assert_serves(mr);
    resume();
}

static const sweep rows[] = {
    SWEEP(an_export_is_all_or_nothing, DRIVER | HOST, .over = sharers),
    SWEEP(an_export_is_all_or_nothing, DRIVER | HOST, .over = caches),
    SWEEP(rebuilding_a_descriptor_is_all_or_nothing, HOST, .over = virtual_memory),
    SWEEP(a_descriptor_arrives_whole_or_not_at_all, HOST, .over = sharers),
    SWEEP(retaining_and_releasing_a_descriptor_cannot_fail, NONE),
    SWEEP(mapping_a_pool_is_all_or_nothing, DRIVER | HOST, .flags = IMPORTS, .over = pools),
    SWEEP(a_mapped_pool_that_cannot_be_destroyed_is_reported_and_stays_counted, DRIVER,
          .flags = MAY_LEAK, .over = pools),
    SWEEP(an_import_is_all_or_nothing_also_beside_another, DRIVER | HOST, .flags = IMPORTS,
          .over = sharers),
    SWEEP(an_import_outlasts_its_twin_and_its_pending_work_whatever_fails, DRIVER, .over = sharers),
    SWEEP(a_tensor_orders_its_consumer_or_is_not_made, DRIVER | HOST),
    SWEEP(a_deleter_waits_for_the_consumer_whatever_fails, DRIVER, .over = sharers),
};

int main(int argc, char **argv) {
    const sweep_table table = {rows, COUNT_OF(rows), .before = before, .after = after};
    return sweep_main(&table, argc, argv);
}

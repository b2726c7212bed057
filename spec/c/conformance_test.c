/* What every resource does for a C caller, as it comes and under a script's subclass. A new
 * resource joins with a row in `kinds`. */
#include "c/adaptors.h"

#include <dlpack/dlpack.h>
#include <stdio.h>
#include <string.h>

#define MAKER(name, class, ...)                                                                    \
    static cumr_status name(cumr_resource **made) {                                                \
        return cumr_##class##_memory_resource_create(__VA_ARGS__, made);                           \
    }
#define OPTIONS(class, ...)                                                                        \
    &(cumr_##class##_memory_options) {                                                             \
        sizeof(cumr_##class##_memory_options), __VA_ARGS__                                         \
    }

MAKER(borrowed_pool, device, 0, NULL)
MAKER(owned_pool, device, 0, OPTIONS(device, .max_size = 0))
MAKER(borrowed_pinned, pinned, 0, NULL)
MAKER(owned_pinned, pinned, 0, OPTIONS(pinned, .max_size = 0))
MAKER(plain_managed, managed, 0, NULL)
MAKER(managed_pool, managed, 0, OPTIONS(managed, .pooled = true))
MAKER(legacy_pinned, legacy_pinned, 0)
MAKER(synchronous, synchronous, 0)
MAKER(graph_memory, graph, 0)
MAKER(device_vmm, virtual, 0, NULL)
MAKER(host_vmm, virtual, 0, OPTIONS(virtual, .location_type = CUMR_LOCATION_HOST))
MAKER(numa_vmm, virtual, 0, OPTIONS(virtual, .location_type = CUMR_LOCATION_HOST_NUMA))
MAKER(cache, caching, 0, NULL)

#define STACK(name, layers, source)                                                                \
    static cumr_status name(cumr_resource **made) {                                                \
        CUMR_TRY(source(made));                                                                    \
        *made = stack_on(layers, *made);                                                           \
        return CUMR_OK;                                                                            \
    }

STACK(adaptor, "A", owned_pinned)
STACK(quota, "Q", cache)
STACK(stats, "S", cache)
STACK(faults, "F", device_vmm)
STACK(trace, "T", graph_memory)

enum { HOST = 1, MANAGED = 2, CUDA_13 = 4, IN_CAPTURE = 8 };

typedef struct {
    const char *label;
    cumr_status (*create)(cumr_resource **made);
    const char *class, *arguments; /* the same resource in Lua */
    unsigned traits;
} resource_kind;

static const resource_kind kinds[] = {
    {"borrowed pool", borrowed_pool, "DeviceMemoryResource", "0", 0},
    {"owned pool", owned_pool, "DeviceMemoryResource", "0, {}", 0},
    {"borrowed pinned", borrowed_pinned, "PinnedMemoryResource", "0", HOST | CUDA_13},
    {"owned pinned", owned_pinned, "PinnedMemoryResource", "0, {}", HOST},
    {"managed", plain_managed, "ManagedMemoryResource", "0", HOST | MANAGED},
    {"managed pool", managed_pool, "ManagedMemoryResource", "0, { pooled = true }",
     HOST | MANAGED | CUDA_13},
    {"legacy pinned", legacy_pinned, "LegacyPinnedMemoryResource", "0", HOST},
    {"synchronous", synchronous, "SynchronousMemoryResource", "0", 0},
    {"graph", graph_memory, "GraphMemoryResource", "0", IN_CAPTURE},
    {"VMM", device_vmm, "VirtualMemoryResource", "0", 0},
    {"host VMM", host_vmm, "VirtualMemoryResource", "0, { location_type = 'host' }",
     HOST | CUDA_13},
    {"NUMA VMM", numa_vmm, "VirtualMemoryResource", "0, { location_type = 'host_numa' }", HOST},
    {"cache", cache, "CachingMemoryResource", "0", 0},
    {"adaptor", adaptor, "Adaptor", "cumr.PinnedMemoryResource:new(0, {})", HOST},
    {"quota", quota, "Quota", "cumr.CachingMemoryResource:new(0)", 0},
    {"stats", stats, "Stats", "cumr.CachingMemoryResource:new(0), { track_live = true }", 0},
    {"faults", faults, "Faults", "cumr.VirtualMemoryResource:new(0)", 0},
    {"trace", trace, "Trace", "cumr.GraphMemoryResource:new(0)", IN_CAPTURE}};

enum { SIZE = 4096 };

typedef struct {
    const resource_kind *kind;
    bool is_subclassed;
    char name[160];
} variant;

static const variant *current;
static cumr_resource *mr, *plain;
static cumr_stream *own, *second;
static CUstream stream, host_stream;

static bool has(unsigned trait) {
    return current->kind->traits & trait;
}

static int setup(void **state) {
    current = *state;
    assert_ok(cumr_stream_create(0, &own));
    assert_ok(cumr_stream_create(0, &second));
    stream = cumr_stream_handle(own);
    host_stream = host_stream_create();
    return script_setup(state);
}

static void let_resource_go(void) {
    policy_close();
    release_resources();
    cumr_resource_release(plain);
    mr = plain = NULL;
}

static int teardown(void **state) {
    let_resource_go();
    cumr_stream_release(own);
    cumr_stream_release(second);
    poll_until_live(CUMR_LIVE_RESERVATIONS, 0);
    int outcome = script_teardown(state);
    host_stream_destroy(host_stream);
    return outcome;
}

/* A subclass notes each release, unless code gives its instance `mr` another deallocate. */
static void open_with(const char *code) {
    char body[1024];
    if (has(CUDA_13)) skip_unless_cuda_13();
    snprintf(body, sizeof body, "local mr = recording(cumr.%s, 'freed'):new(%s)\n%s\nreturn mr",
             current->kind->class, current->kind->arguments, code);
    if (!current->is_subclassed) assert_ok(current->kind->create(&plain));
    mr = plain ? plain : policy_open(body);
}

/* These two surround an allocation. After them its memory exists, and the stream is idle. */
static cumr_graph *begin_allocating(cumr_stream *on) {
    cumr_graph *graph = NULL;
    if (!mr) open_with("");
    if (has(IN_CAPTURE)) assert_ok(cumr_stream_begin_capture(on, &graph));
    return graph;
}

static void end_allocating(cumr_graph *graph, cumr_stream *on) {
    if (graph) {
        assert_ok(cumr_graph_end_capture(graph));
        assert_ok(cumr_graph_launch(graph, cumr_stream_handle(on)));
        cumr_graph_release(graph);
    }
    assert_ok(cumr_stream_sync(on));
}

static cumr_buffer *new_buffer(void) {
    cumr_graph *graph = begin_allocating(own);
    cumr_buffer *buffer = source_buffer(mr, SIZE, stream);
    end_allocating(graph, own);
    return buffer;
}

static void *new_pointer(size_t size, size_t alignment, cumr_stream *on) {
    void *ptr;
    cumr_graph *graph = begin_allocating(on);
    assert_ok(cumr_allocate_aligned(mr, size, alignment, cumr_stream_handle(on), &ptr));
    end_allocating(graph, on);
    return ptr;
}

static void assert_still_out(void *ptr) {
    assert_notes("");
    assert_live(CUMR_LIVE_ALLOCATIONS, 1);
    assert_true(is_usable(ptr, SIZE));
}

static void assert_released_once(void) {
    assert_true(poll_until_live(CUMR_LIVE_ALLOCATIONS, 0));
    assert_notes(current->is_subclassed ? "freed 4096" : "");
}

TEST(it_and_its_buffers_say_who_can_reach_them) {
    cumr_buffer *buffer = new_buffer();
    assert_int_equal(cumr_resource_device(mr), 0);
    assert_true(cumr_resource_is_device_accessible(mr));
    assert_int_equal(cumr_resource_is_host_accessible(mr), has(HOST));
    assert_int_equal(cumr_resource_is_managed(mr), has(MANAGED));
    assert_int_equal(cumr_buffer_device(buffer), 0);
    assert_true(cumr_buffer_is_device_accessible(buffer));
    assert_int_equal(cumr_buffer_is_host_accessible(buffer), has(HOST));
    assert_int_equal(cumr_buffer_is_managed(buffer), has(MANAGED));
    assert_ok(cumr_buffer_release(buffer));
    assert_released_once();
}

TEST(its_memory_holds_what_the_device_or_the_host_puts_there) {
    char text[6] = "";
    cumr_buffer *buffer = new_buffer(), *copy = new_buffer();
    char *bytes = cumr_buffer_ptr(copy);
    assert_ok(cumr_buffer_fill(buffer, "ab", 2, stream));
    assert_ok(cumr_buffer_write(buffer, SIZE - 3, "end", 3, stream));
    assert_ok(cumr_buffer_copy(copy, buffer, stream));
    assert_ok(cumr_buffer_read(copy, SIZE - 5, text, 5, stream));
    assert_string_equal(text, "baend");
    if (has(HOST)) {
        assert_memory_equal(bytes + SIZE - 5, "baend", 5);
        memset(bytes, 'h', SIZE);
        assert_ok(cumr_buffer_copy(buffer, copy, stream));
        assert_true(is_filled(cumr_buffer_ptr(buffer), SIZE, 'h', stream));
    }
    assert_ok(cumr_buffer_release(buffer));
    assert_ok(cumr_buffer_release(copy));
}

TEST(its_pointers_are_aligned_and_apart) {
    const size_t sizes[] = {1, 257, 3, 100}, alignments[] = {256, 256, 256, 64 * KIB};
    char *ptrs[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        ptrs[i] = new_pointer(sizes[i], alignments[i], own);
        assert_int_equal((uintptr_t)ptrs[i] % alignments[i], 0);
        queue_fill(ptrs[i], sizes[i], (unsigned char)i, stream);
    }
    assert_live(CUMR_LIVE_ALLOCATIONS, COUNT_OF(sizes));
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_true(is_filled(ptrs[i], sizes[i], (unsigned char)i, stream));
        assert_ok(cumr_deallocate(mr, ptrs[i]));
    }
}

TEST(no_bytes_and_too_many_leave_nothing_to_release) {
    void *ptr = &ptr;
    cumr_graph *graph = begin_allocating(own);
    assert_null(allocate_on(mr, 0, stream));
    cumr_buffer *empty = source_buffer(mr, 0, stream);
    assert_int_equal(cumr_buffer_size(empty), 0);
    assert_int_equal(cumr_buffer_is_host_accessible(empty), has(HOST));
    assert_ok(cumr_buffer_release(empty));
    assert_fails(cumr_allocate(mr, (size_t)1 << 60, stream, &ptr), CUMR_ERROR_OUT_OF_MEMORY,
                 "1152921504606846976 bytes");
    assert_null(ptr);
    ptr = allocate_on(mr, SIZE, stream);
    end_allocating(graph, own);
    assert_still_out(ptr);
    assert_ok(deallocate_elsewhere(mr, ptr));
    assert_invalid(cumr_deallocate(mr, ptr), "not out");
    assert_released_once();
}

TEST(a_slice_a_tensor_and_two_graphs_each_delay_the_one_release) {
    DLManagedTensorVersioned *tensor;
    cumr_buffer *buffer = new_buffer(), *slice;
    cumr_graph *graph;
    void *ptr = cumr_buffer_ptr(buffer);
    assert_ok(cumr_buffer_slice(buffer, 0, SIZE, &slice));
    assert_ok(cumr_buffer_release(buffer));
    assert_still_out(ptr);

    assert_ok(cumr_stream_begin_capture(second, &graph));
    assert_ok(cumr_buffer_fill(slice, "g", 1, cumr_stream_handle(second)));
    assert_ok(cumr_graph_end_capture(graph));
    capture_begin(host_stream);
    CUgraph hosts = capture_end_with_graph();
    assert_ok(cumr_buffer_keep_in_graph(slice, hosts));
    assert_ok(cumr_buffer_to_dlpack(slice, NULL, stream, &tensor));
    assert_ok(cumr_buffer_release(slice));
    tensor->deleter(tensor);
    assert_ok(cumr_graph_launch(graph, stream));
    assert_true(is_filled(ptr, SIZE, 'g', stream));
    cumr_graph_release(graph);
    assert_still_out(ptr);
    graph_destroy(hosts);
    assert_released_once();
}

TEST(a_consumer_of_a_tensor_can_be_the_last_to_let_go) {
    DLManagedTensorVersioned *tensor;
    cumr_buffer *buffer = new_buffer();
    assert_ok(cumr_buffer_to_dlpack(buffer, NULL, host_stream, &tensor));
    assert_ok(cumr_buffer_release(buffer));
    assert_int_equal(tensor->dl_tensor.device.device_type, has(MANAGED) ? kDLCUDAManaged
                                                           : has(HOST)  ? kDLCUDAHost
                                                                        : kDLCUDA);
    assert_still_out(tensor->dl_tensor.data);
    tensor->deleter(tensor);
    assert_released_once();
}

TEST(a_graph_can_be_the_last_to_let_go) {
    cumr_graph *graph;
    cumr_buffer *buffer = new_buffer();
    void *ptr = cumr_buffer_ptr(buffer);
    assert_ok(cumr_stream_begin_capture(own, &graph));
    assert_ok(cumr_buffer_fill(buffer, "g", 1, stream));
    assert_ok(cumr_buffer_release(buffer));
    assert_ok(cumr_graph_end_capture(graph));
    assert_still_out(ptr);
    assert_ok(cumr_graph_launch(graph, host_stream));
    cumr_graph_release(graph);
    assert_released_once();
}

TEST(nobody_gets_its_memory_before_the_stream_of_the_release_is_done) {
    void *ptr = new_pointer(SIZE, 1, own);
    late_read_begin(ptr, SIZE, host_stream);
    resume_soon();
    assert_ok(cumr_deallocate_on(mr, ptr, host_stream));
    void *next = new_pointer(SIZE, 1, second);
    queue_fill(next, SIZE, 'n', cumr_stream_handle(second));
    late_read_end();
    assert_ok(cumr_deallocate(mr, next));
}

TEST(a_release_in_or_beside_a_capture_does_not_ruin_it) {
    const CUstream captured[] = {stream, host_stream};
    for (size_t i = 0; i < 2 * COUNT_OF(captured); i++) {
        cumr_buffer *buffer = new_buffer();
        capture_begin(captured[i / 2]);
        assert_ok(cumr_buffer_release_on(buffer, captured[i % 2]));
        assert_true(capture_end());
        assert_released_once();
    }
}

TEST(its_memory_outlives_it_and_lua_and_is_freed_from_a_thread_with_no_context) {
    cumr_buffer *buffer = new_buffer();
    let_resource_go();
    assert_still_out(cumr_buffer_ptr(buffer));
    assert_ok(release_elsewhere(buffer));
    assert_notes("");
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    assert_live(CUMR_LIVE_POOLS, 0);
}

TEST(a_block_that_the_override_keeps_can_go_out_again_and_is_freed_at_the_end) {
    cumr_buffer *again;
    open_with("function mr:deallocate(_, size) note('kept', size) end");
    void *ptr = new_pointer(SIZE, 1, own);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_notes("kept 4096");
    assert_still_out(ptr);
    assert_ok(cumr_buffer_from_handle(ptr, 100, mr, NULL, stream, &again));
    assert_ok(cumr_buffer_release(again));
    assert_notes("kept 100");
    let_resource_go();
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

TEST(a_block_whose_override_raises_is_freed_all_the_same) {
    open_with("function mr:deallocate() error('no, thanks') end");
    assert_fails(cumr_deallocate(mr, new_pointer(SIZE, 1, own)), CUMR_ERROR_SCRIPT, "no, thanks");
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
}

#define BOTH(test)                                                                                 \
    { #test, test, false }
#define SUBCLASSED(test)                                                                           \
    { #test, test, true }

static const struct {
    const char *name;
    CMUnitTestFunction function;
    bool needs_script;
} rules[] = {BOTH(it_and_its_buffers_say_who_can_reach_them),
             BOTH(its_memory_holds_what_the_device_or_the_host_puts_there),
             BOTH(its_pointers_are_aligned_and_apart),
             BOTH(no_bytes_and_too_many_leave_nothing_to_release),
             BOTH(a_slice_a_tensor_and_two_graphs_each_delay_the_one_release),
             BOTH(a_consumer_of_a_tensor_can_be_the_last_to_let_go),
             BOTH(a_graph_can_be_the_last_to_let_go),
             BOTH(nobody_gets_its_memory_before_the_stream_of_the_release_is_done),
             BOTH(a_release_in_or_beside_a_capture_does_not_ruin_it),
             BOTH(its_memory_outlives_it_and_lua_and_is_freed_from_a_thread_with_no_context),
             SUBCLASSED(a_block_that_the_override_keeps_can_go_out_again_and_is_freed_at_the_end),
             SUBCLASSED(a_block_whose_override_raises_is_freed_all_the_same)};

int main(void) {
    static variant variants[2 * COUNT_OF(kinds) * COUNT_OF(rules)];
    static struct CMUnitTest tests[COUNT_OF(variants)];
    size_t count = 0;
    for (const resource_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++)
        for (size_t i = 0; i < COUNT_OF(rules); i++)
            for (int is_subclassed = rules[i].needs_script; is_subclassed < 2; is_subclassed++) {
                variant *next = &variants[count];
                *next = (variant){kind, is_subclassed, ""};
                snprintf(next->name, sizeof next->name, "%s (%s%s)", rules[i].name, kind->label,
                         is_subclassed ? ", subclassed" : "");
                tests[count++] =
                    (struct CMUnitTest){next->name, rules[i].function, setup, teardown, next};
            }
    return _cmocka_run_group_tests("tests", tests, count, NULL, NULL);
}

/* PyTorch's allocator against a model, with streams, graphs, pools, tags, limits and reloads. The
 * simulator reports any memory that is reused or unmapped under queued work. */
#include "c/torch_host.h"

#include <stdlib.h>
#include <string.h>

enum { SLOTS = 40, GRAPHS = 4, POOLS = 3, STEPS = 1500, MOST_RANGES = 512 };

typedef struct {
    cumr_torch_extent extent;
    unsigned char byte; /* 0 for a pool's block, which a replay may write */
} tensor;

typedef struct {
    uintptr_t start, end;
} range;

static struct {
    unsigned seed;
    const char *path;
    CUdeviceptr scratch;
    tensor tensors[SLOTS];
    torch_graph graphs[GRAPHS];
    int64_t bytes, peak, allocations;

    /* What the events say, as PyTorch's viewer would have it. */
    range segments[MOST_RANGES];
    size_t segment_count;
    int64_t active;
    bool has_bad_event;
} model;

static size_t below(size_t limit) {
    return (size_t)rand_r(&model.seed) % limit;
}

static void add_range(uintptr_t start, uintptr_t end) {
    if (model.segment_count == MOST_RANGES) model.has_bad_event = true;
    else if (start < end) model.segments[model.segment_count++] = (range){start, end};
}

/* Takes that part out of the segments, and gives how much of it they had. */
static size_t cut_out(uintptr_t start, uintptr_t end) {
    size_t found = 0;
    for (size_t i = model.segment_count; i--;) {
        range old = model.segments[i];
        if (old.end <= start || old.start >= end) continue;
        found += (old.end < end ? old.end : end) - (old.start > start ? old.start : start);
        model.segments[i] = model.segments[--model.segment_count];
        add_range(old.start, start);
        add_range(end, old.end);
    }
    return found;
}

static bool is_covered(uintptr_t start, size_t size) {
    size_t found = cut_out(start, start + size);
    add_range(start, start + size);
    return found == size;
}

static void replay_event(cumr_torch_action action, const cumr_torch_extent *extent) {
    uintptr_t start = extent->address, end = start + extent->size;
    if (action == CUMR_TORCH_SEGMENT_ALLOC || action == CUMR_TORCH_SEGMENT_MAP)
        model.has_bad_event |= is_covered(start, extent->size);
    else if (action == CUMR_TORCH_SEGMENT_FREE || action == CUMR_TORCH_SEGMENT_UNMAP)
        model.has_bad_event |= cut_out(start, end) != extent->size;
    else model.active += (action == CUMR_TORCH_ALLOC) - (action == CUMR_TORCH_FREE_COMPLETED);
}

static void check_snapshot(void) {
    cumr_torch_row *rows;
    size_t count, in_rows = 0, in_events = 0;
    uintptr_t at = 0, end = 0;
    int64_t requested = 0, active = 0;
    assert_ok(cumr_torch_snapshot(0, POOL(0), &rows, &count));
    for (const cumr_torch_row *row = rows; row < rows + count; row++) {
        if (row->kind == CUMR_TORCH_SEGMENT) {
            assert_true(at == end && row->extent.address >= end);
            assert_true(is_covered(row->extent.address, row->extent.size));
            at = row->extent.address;
            end = at + row->extent.size;
            in_rows += row->extent.size;
            continue;
        }
        assert_true(row->extent.address == at && row->extent.size >= row->extent.requested);
        at += row->extent.size;
        active += row->kind != CUMR_TORCH_INACTIVE;
        requested += (int64_t)row->extent.requested;
    }
    free(rows);
    for (size_t i = 0; i < model.segment_count; i++)
        in_events += model.segments[i].end - model.segments[i].start;
    assert_true(at == end && !model.has_bad_event);
    assert_int_equal(in_rows, in_events);
    assert_int_equal(active, model.active);
    assert_int_equal(active, torch_gauge(CUMR_TORCH_ACTIVE).current);
    assert_int_equal(requested, torch_gauge(CUMR_TORCH_REQUESTED_BYTES).current);
    assert_true(policy_bytes(NULL) >= (size_t)requested);
}

static CUstream stream_at(size_t index) {
    return (CUstream[]){NULL, main_stream, side_stream}[index];
}

static CUstream any_stream(void) {
    return stream_at(below(3));
}

/* Only its ends are written, which keeps the simulator quick. */
static void write_ends(const tensor *self, unsigned char byte, CUstream stream) {
    char *ptr = (char *)self->extent.address;
    torch_fill(ptr, 1, byte, stream);
    torch_fill(ptr + self->extent.requested - 1, 1, byte, stream);
}

static void create(tensor *self, CUstream stream) {
    size_t size = 1 + below((size_t[]){4 * KIB, MIB, 6 * MIB, 24 * MIB}[below(4)]);
    cumr_status status = cumr_torch_allocate(0, size, stream, !below(8), &self->extent);
    if (status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_ERROR_REFUSED) return;
    assert_ok(status);
    for (const tensor *other = model.tensors; other < model.tensors + SLOTS; other++)
        assert_true(other == self || other->extent.address >= self->extent.address + size ||
                    other->extent.address + other->extent.requested <= self->extent.address);
    self->byte = self->extent.pool.first ? 0 : (unsigned char)(1 + below(255));
    write_ends(self, self->byte, stream);
    model.allocations++;
    model.bytes += (int64_t)self->extent.size;
    if (model.peak < model.bytes) model.peak = model.bytes;
}

static void release(tensor *self) {
    torch_drop((void *)self->extent.address);
    model.bytes -= (int64_t)self->extent.size;
    *self = (tensor){0};
}

static void toggle(CUstream stream) {
    tensor *self = &model.tensors[below(SLOTS)];
    if (self->extent.address) release(self);
    else create(self, stream);
}

static void read_on_another_stream(void) {
    tensor *self = &model.tensors[below(SLOTS)];
    size_t index = below(3);
    CUstream stream = stream_at(index);
    if (!self->byte) return;
    host_stream_wait(stream, self->extent.stream);
    context_push();
    assert_driver(cumr_driver.copy(model.scratch + 512 * index, self->extent.address, 1, stream));
    context_pop();
    assert_ok(cumr_torch_record_stream((void *)self->extent.address, 0, stream));
}

/* Replays are waited for: which of them may overlap in a shared pool is the program's business. */
static void use_graph(void) {
    torch_graph *graph = &model.graphs[below(GRAPHS)];
    assert_ok(cumr_device_sync(0));
    if (!graph->exec) {
        cumr_torch_pool_id pool = POOL(1 + below(POOLS));
        torch_capture_begin(pool, main_stream);
        for (size_t count = below(12); count; count--) toggle(main_stream);
        if (!below(4)) torch_empty_cache();
        *graph = torch_capture_end(pool);
    } else if (below(3)) {
        torch_graph_replay(*graph, any_stream());
        assert_ok(cumr_device_sync(0));
    } else {
        torch_graph_destroy(*graph);
        graph->exec = NULL;
    }
}

static void use_pool(void) {
    cumr_torch_pool_id pool = POOL(1 + below(POOLS));
    torch_pool_enter(pool);
    for (size_t count = below(6); count; count--) toggle(any_stream());
    torch_pool_leave(pool);
}

static void check_contents(void) {
    for (const tensor *self = model.tensors; self < model.tensors + SLOTS; self++)
        if (self->byte)
            torch_assert_filled((void *)self->extent.address, self->extent.requested, self->byte);
}

/* While a stream is held, a shortage would have the host wait for it. */
static void run_with_a_late_stream(void) {
    hold(side_stream);
    for (size_t count = below(8); count; count--) read_on_another_stream();
    resume_soon();
    for (size_t count = below(16); count; count--) toggle(any_stream());
    has_waited_for_resume();
}

static void step(void) {
    size_t choice = below(200);
    if (choice < 120) toggle(any_stream());
    else if (choice < 145) read_on_another_stream();
    else if (choice < 165) use_graph();
    else if (choice < 175) use_pool();
    else if (choice < 183) assert_ok(cumr_tag_set((const char *[]){NULL, "a", "b"}[below(3)]));
    else if (choice < 187) torch_empty_cache();
    else if (choice < 190) check_contents();
    else if (choice < 192) assert_ok(cumr_instance_reload_with(installed, model.path, NULL, 0));
    else if (choice < 194) run_with_a_late_stream();
    else if (choice < 196) {
        size_t limit, total;
        assert_ok(cumr_torch_get_limit(0, &limit, &total));
        assert_ok(cumr_torch_set_fraction(0, below(2) ? 1 : 300.0 * MIB / (double)total));
    } else {
        assert_ok(cumr_torch_reset_peaks(0));
        model.peak = model.bytes;
    }
}

TEST(blocks_figures_events_and_snapshots_agree_with_a_model) {
    const char *seed = getenv("CUMR_SPEC_SEED");
    memset(&model, 0, sizeof model);
    model.seed = (seed ? (unsigned)strtoul(seed, NULL, 10) : 1) + (unsigned)strlen(*state) -
                 (unsigned)strlen(SOURCE_DIR);
    model.path = *state;
    if (strstr(model.path, "by_size")) torch_open(model.path, "threshold", "8MiB");
    else torch_open(model.path, strstr(model.path, "tenants") ? "limit.a" : NULL, "64MiB");
    context_push();
    model.scratch = raw_map(2 * MIB);
    context_pop();
    torch_observer = replay_event;
    cumr_torch_set_observed(true);
    for (int i = 0; i < STEPS; i++) {
        step();
        cumr_torch_gauge bytes = torch_gauge(CUMR_TORCH_ALLOCATED_BYTES);
        assert_true(bytes.current == model.bytes && bytes.peak == model.peak);
        assert_int_equal(torch_gauge(CUMR_TORCH_ALLOCATIONS).added, model.allocations);
        if (i % 10 == 0) check_snapshot();
    }
    check_contents();
    for (tensor *self = model.tensors; self < model.tensors + SLOTS; self++)
        if (self->extent.address) release(self);
    for (torch_graph *graph = model.graphs; graph < model.graphs + GRAPHS; graph++)
        if (graph->exec) torch_graph_destroy(*graph);
    torch_empty_cache();
    check_snapshot();
    assert_int_equal(policy_bytes(NULL), 0);
    assert_ok(cumr_device_sync(0));
    context_push();
    raw_unmap(model.scratch, 2 * MIB);
    context_pop();
}

#define UNDER(name)                                                                                \
    TORCH_WITH(blocks_figures_events_and_snapshots_agree_with_a_model, name, EXAMPLE(name))

int main(void) {
    const struct CMUnitTest tests[] = {UNDER("tenants"),  UNDER("budget"),    UNDER("by_size"),
                                       UNDER("counting"), UNDER("free_list"), UNDER("guard")};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

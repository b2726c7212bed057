/* The cache against a simple model, over streams of every kind that are held back at random.
 *
 * Each block is filled with a tag, and its last user copies a few of its bytes aside. A block that
 * was reused too early, at any address, shows there. CUMR_SPEC_SEEDS sets the number of seeds. */
#include "c/script.h"

#include <stdio.h>
#include <stdlib.h>

enum { STEPS = 1200, BLOCKS = 48, SAMPLES_PER_USE = 3, MOST_SAMPLES = 8 * STEPS, GATES = 3 };
enum { LEGACY, PER_THREAD, FIRST_OWN, FIRST_HOSTS = FIRST_OWN + 2, STREAMS = FIRST_HOSTS + 4 };
enum { PAGE = 2 << 20, STEPS_PER_GPU_HOLD = 30 };

typedef struct {
    size_t limit, device_memory;
    unsigned replacements; /* of a stream, in a hundred steps */
    int lone_steps;        /* at the start, on one stream alone */
    bool is_repetitive;    /* large sizes recur, on streams that have been busy from their start */
    bool is_crowded;       /* tasks come and go on streams of their own, and leave blocks behind */
    bool changes_limit;    /* between the whole limit and a quarter of it */
} scenario;

typedef struct {
    char *ptr;
    cumr_buffer *buffer; /* NULL for a raw pointer */
    size_t size;
    size_t home;    /* the stream whose later work follows the fill */
    bool has_moved; /* from the stream of its allocation */
    unsigned char tag;
} block;

static struct model {
    const scenario *scenario;
    uint32_t first_seed, seed;
    int step;
    cumr_resource *mr;
    CUstream streams[STREAMS], gate_streams[GATES];
    cumr_stream *own[STREAMS];
    gate *gates[GATES];
    size_t limit, gate_count, others_bytes, live_bytes, allocations, sample_count;
    block blocks[BLOCKS];
    CUdeviceptr samples;
    unsigned char expected[MOST_SAMPLES];
} model;

static size_t below(size_t bound) {
    return (next_random(&model.seed) >> 4) % bound;
}

static size_t any_stream(void) {
    if (model.step < model.scenario->lone_steps) return model.first_seed % STREAMS;
    return below(STREAMS);
}

static size_t any_size(void) {
    static const size_t edges[] = {1, 512, 513, MIB - 1, MIB, MIB + 1, 2 * MIB, 2 * MIB + 1};
    size_t kind = below(16);
    if (model.scenario->is_repetitive && below(2)) return (3 + below(3)) * MIB / 2 - below(512);
    if (model.scenario->is_crowded && below(2)) return below(2) ? 700 * KIB : 1 + below(KIB);
    if (kind < 2) return edges[below(COUNT_OF(edges))];
    if (kind < 7) return 1 + below(8 * KIB);
    if (kind < 11) return 1 + below(MIB);
    return MIB + 1 + below(kind < 15 ? 2 * MIB : 8 * MIB);
}

static size_t capacity(void) {
    return model.limit ? model.limit : model.scenario->device_memory;
}

static void close_stream(size_t i) {
    if (i >= FIRST_HOSTS) host_stream_destroy(model.streams[i]);
    else cumr_stream_release(model.own[i]);
}

static void open_gate(size_t i) {
    gate *opening = model.gates[i];
    model.gates[i] = NULL;
    if (opening) assert_true(gate_open(opening));
}

static void abandon_gates(void) {
    for (size_t i = 0; i < GATES; i++) {
        if (model.gates[i]) gate_open(model.gates[i]);
        model.gates[i] = NULL;
    }
}

static void open_gates(void) {
    for (size_t i = 0; i < GATES; i++) open_gate(i);
}

/* The host waits only when memory has run out: on a full device, or for a block that is pending. */
static cumr_status allocate_block(block *self) {
    bool may_wait = false;
    if (capacity()) {
        cumr_cache_usage usage = source_usage(model.mr);
        may_wait = usage.reserved_bytes + self->size + PAGE > capacity() &&
                   (usage.pending_bytes || model.scenario->device_memory);
    }
    if (may_wait && !gate_is_simulated()) open_gates();
    size_t stalls = cumr_sim_stalls();
    CUstream stream = model.streams[self->home];
    void *ptr = NULL;
    cumr_status status = below(3)
                             ? cumr_allocate(model.mr, self->size, stream, &ptr)
                             : cumr_buffer_allocate(model.mr, self->size, stream, &self->buffer);
    self->ptr = self->buffer ? cumr_buffer_ptr(self->buffer) : ptr;
    if (may_wait && cumr_sim_stalls() != stalls) abandon_gates();
    return status;
}

static void make_busy(size_t stream) {
    for (int i = 0; model.scenario->is_repetitive && i < 70; i++) {
        block passing = {.size = 2 * MIB, .home = stream};
        if (allocate_block(&passing) != CUMR_OK) return;
        assert_ok(passing.buffer ? cumr_buffer_release(passing.buffer)
                                 : cumr_deallocate(model.mr, passing.ptr));
    }
}

static void open_stream(size_t i) {
    if (i < FIRST_HOSTS) assert_ok(cumr_stream_create(0, &model.own[i]));
    model.streams[i] = i < FIRST_HOSTS ? cumr_stream_handle(model.own[i]) : host_stream_create();
}

static void hold_a_stream(void) {
    size_t i = below(model.gate_count);
    if (!model.gates[i]) model.gates[i] = gate_hold(model.gate_streams[i]);
    assert_non_null(model.gates[i]);
    host_stream_wait(model.streams[any_stream()], model.gate_streams[i]);
}

static void sample(const block *self, size_t stream) {
    const size_t offsets[SAMPLES_PER_USE] = {0, below(self->size), self->size - 1};
    context_push();
    for (size_t i = 0; i < SAMPLES_PER_USE; i++) {
        assert_driver(cumr_driver.copy_on_device(model.samples + model.sample_count,
                                                 (CUdeviceptr)self->ptr + offsets[i], 1,
                                                 model.streams[stream]));
        model.expected[model.sample_count++] = self->tag;
    }
    context_pop();
}

/* Counts a page twice if it has two blocks, which errs on the side of allowing a failure. */
static size_t bytes_of_pages_in_use(void) {
    size_t pages = 0;
    for (const block *at = model.blocks; at < model.blocks + BLOCKS; at++)
        if (at->ptr)
            pages += ((uintptr_t)at->ptr + at->size - 1) / PAGE - (uintptr_t)at->ptr / PAGE + 1;
    return pages * PAGE;
}

static void take_on(block *self, size_t stream) {
    block made = {.size = any_size(), .home = stream};
    cumr_status status = allocate_block(&made);
    if (status == CUMR_ERROR_OUT_OF_MEMORY && capacity()) {
        assert_true(bytes_of_pages_in_use() + made.size + PAGE > capacity());
        return;
    }
    assert_ok(status);
    if (model.limit && made.size > MIB) assert_true(model.live_bytes + made.size <= model.limit);
    assert_int_equal((uintptr_t)made.ptr % CUMR_ALIGNMENT, 0);
    for (const block *at = model.blocks; at < model.blocks + BLOCKS; at++)
        assert_true(!at->ptr || at->ptr + at->size <= made.ptr || made.ptr + made.size <= at->ptr);
    made.tag = (unsigned char)(1 + model.allocations++ % 255);
    queue_fill(made.ptr, made.size, made.tag, model.streams[made.home]);
    model.live_bytes += made.size;
    *self = made;
}

static void move(block *self, size_t stream) {
    host_stream_wait(model.streams[stream], model.streams[self->home]);
    self->home = stream;
    self->has_moved = true;
}

static void use_on_the_side(const block *self) {
    size_t side = any_stream();
    CUstream stream = model.streams[side];
    host_stream_wait(stream, model.streams[self->home]);
    assert_ok(self->buffer ? cumr_buffer_record_stream(self->buffer, stream)
                           : cumr_record_stream(model.mr, self->ptr, stream));
    sample(self, side);
}

static void give(block *self) {
    if (!below(4)) move(self, any_stream());
    sample(self, self->home);
    CUstream stream = model.streams[self->home];
    if (self->has_moved || below(2))
        assert_ok(self->buffer ? cumr_buffer_release_on(self->buffer, stream)
                               : cumr_deallocate_on(model.mr, self->ptr, stream));
    else
        assert_ok(self->buffer ? cumr_buffer_release(self->buffer)
                               : cumr_deallocate(model.mr, self->ptr));
    model.live_bytes -= self->size;
    *self = (block){0};
}

static void replace_stream(size_t i) {
    size_t heir = (i + 1 + below(STREAMS - 1)) % STREAMS;
    for (block *at = model.blocks; at < model.blocks + BLOCKS; at++)
        if (at->ptr && at->home == i) move(at, heir);
    close_stream(i);
    open_stream(i);
    make_busy(i);
}

/* Some free more than gets marks, and end with work pending on what they freed. */
static void run_a_task(block *result) {
    size_t i = FIRST_OWN + below(STREAMS - FIRST_OWN);
    replace_stream(i);
    for (size_t count = below(8) ? 0 : 600; count--;) {
        block passing = {.size = KIB, .home = i};
        if (allocate_block(&passing) != CUMR_OK) break;
        assert_ok(passing.buffer ? cumr_buffer_release(passing.buffer)
                                 : cumr_deallocate(model.mr, passing.ptr));
    }
    block scratch = {0};
    take_on(&scratch, i);
    if (scratch.ptr) give(&scratch);
    take_on(result, i);
}

static void change_limit(void) {
    open_gates();
    model.limit = model.scenario->limit / 4 * (1 + below(4));
    assert_ok(cumr_cache_set_limit(model.mr, model.limit));
}

static size_t device_bytes_in_use(void) {
    size_t free_bytes, total_bytes;
    assert_ok(cumr_device_memory_info(0, &free_bytes, &total_bytes));
    return total_bytes - free_bytes;
}

static void check_usage(void) {
    cumr_cache_usage usage = source_usage(model.mr);
    assert_int_equal(usage.live_bytes, model.live_bytes);
    assert_true(usage.live_bytes + usage.pending_bytes + usage.largest_free_block <=
                usage.reserved_bytes);
    size_t most = model.scenario->changes_limit ? model.scenario->limit : capacity();
    if (most) assert_true(usage.reserved_bytes <= most);
    if (gate_is_simulated())
        assert_int_equal(device_bytes_in_use() - model.others_bytes, usage.reserved_bytes);
}

static void take_a_step(void) {
    size_t choice = below(100);
    block *at = &model.blocks[below(BLOCKS)];
    if (choice < 6) hold_a_stream();
    else if (choice < 9) open_gate(below(model.gate_count));
    else if (choice < 17 && at->ptr) use_on_the_side(at);
    else if (at->ptr) give(at);
    else if (model.scenario->is_crowded && below(2)) run_a_task(at);
    else take_on(at, any_stream());
    if (model.step >= model.scenario->lone_steps && below(100) < model.scenario->replacements)
        replace_stream(FIRST_OWN + below(STREAMS - FIRST_OWN));
    if (model.scenario->changes_limit && !below(60)) change_limit();
    /* A trim behind a hold waits a while, so only one is. */
    if (!below(150) || model.step == STEPS / 2) {
        if (model.step != STEPS / 2) open_gates();
        assert_ok(cumr_resource_trim(model.mr, below(2) * below(32 * MIB)));
    }
    /* A GPU's queues are finite. */
    if (!gate_is_simulated() && model.step % STEPS_PER_GPU_HOLD == 0) open_gates();
    if (!below(8)) check_usage();
}

static void begin(const scenario *chosen, uint32_t seed) {
    model = (struct model){.scenario = chosen,
                           .first_seed = seed,
                           .seed = seed * 2654435761U,
                           .mr = source_cache(chosen->limit),
                           .limit = chosen->limit,
                           .streams = {NULL, CU_STREAM_PER_THREAD},
                           .gate_count = gate_is_simulated() ? GATES : 1};
    for (size_t i = FIRST_OWN; i < STREAMS; i++) open_stream(i);
    for (size_t i = 0; i < GATES; i++) model.gate_streams[i] = host_stream_create();
    context_push();
    model.samples = raw_map(PAGE);
    /* The driver may not load what it needs for these behind a hold. */
    for (size_t size = 1; size < PAGE; size = 2 * size + 1)
        assert_driver(cumr_driver.fill_8(model.samples, 0, size, NULL));
    assert_driver(cumr_driver.copy_on_device(model.samples, model.samples + 1, 1, NULL));
    assert_driver(cumr_driver.context_synchronize());
    context_pop();
    model.others_bytes = device_bytes_in_use();
    for (size_t i = 0; i < STREAMS; i++) make_busy(i);
}

static void finish(void) {
    static unsigned char seen[MOST_SAMPLES];
    for (block *at = model.blocks; at < model.blocks + BLOCKS; at++)
        if (at->ptr) give(at);
    open_gates();
    for (size_t i = FIRST_OWN; i < STREAMS; i++) close_stream(i);
    for (size_t i = 0; i < GATES; i++) host_stream_destroy(model.gate_streams[i]);
    source_assert_empty_and_release(model.mr);
    context_push();
    assert_driver(cumr_driver.copy_to_host(seen, model.samples, model.sample_count, NULL));
    raw_unmap(model.samples, PAGE);
    context_pop();
    assert_true(model.allocations > STEPS / 8);
    assert_memory_equal(seen, model.expected, model.sample_count);
    assert_int_equal(report_count(), 0);
    model.first_seed = 0;
}

TEST(blocks_never_overlap_nor_are_reused_early_and_all_come_back) {
    const scenario *chosen = *state;
    if (chosen->device_memory) {
        skip_unless_simulated();
        configure_simulator(device_bytes_in_use() + PAGE + chosen->device_memory, 0);
    }
    const char *wanted = getenv("CUMR_SPEC_SEEDS");
    uint32_t seeds = gate_is_simulated() && !IS_SANITIZED ? 2 : 1;
    if (wanted) seeds = (uint32_t)strtoul(wanted, NULL, 10);
    for (uint32_t seed = 1; seed <= seeds; seed++) {
        for (begin(chosen, seed); model.step < STEPS; model.step++) take_a_step();
        finish();
    }
}

static int teardown(void **state) {
    if (model.first_seed) printf("# at step %d of seed %u\n", model.step, model.first_seed);
    abandon_gates();
    model = (struct model){0};
    if (gate_is_simulated()) configure_simulator(80 * KIB * MIB, 0);
    return check_teardown(state);
}

#define WITH_SCENARIO(test, label, ...)                                                            \
    {                                                                                              \
#test " (" label ")", test, check_setup, teardown, &(scenario) {                           \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define SCENARIO(...)                                                                              \
    WITH_SCENARIO(blocks_never_overlap_nor_are_reused_early_and_all_come_back, __VA_ARGS__)

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO("no limit", .replacements = 2),
        SCENARIO("no limit, one stream at first", .replacements = 2, .lone_steps = STEPS / 2 + 99),
        SCENARIO("no limit, short-lived streams", .replacements = 40),
        SCENARIO("a tight limit", .limit = 36 * MIB, .replacements = 2),
        SCENARIO("a tight limit, one stream at first", .limit = 36 * MIB, .lone_steps = STEPS / 4),
        SCENARIO("a loose limit, short-lived streams", .limit = 80 * MIB, .replacements = 40),
        SCENARIO("no limit, recurring sizes", .replacements = 2, .is_repetitive = true),
        SCENARIO("a tight limit, recurring sizes", .limit = 64 * MIB, .replacements = 2,
                 .is_repetitive = true),
        SCENARIO("no limit, a stream for each task", .is_crowded = true),
        SCENARIO("a tight limit, a stream for each task", .limit = 24 * MIB, .is_crowded = true),
        SCENARIO("a limit that changes", .limit = 64 * MIB, .replacements = 2,
                 .changes_limit = true),
        SCENARIO("a small device", .device_memory = 40 * MIB, .replacements = 5),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

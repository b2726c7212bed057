/* Sweeps of the cache's own paths. The functions that every resource has are in sweep_core_test.c.
 */
#include "c/sweep.h"

#define LIMIT (8 * MIB)

static const sweep_variant sizes[] = {{"small", 4 * KIB, NULL}, {"large", 2 * MIB, NULL}, {0}};

static size_t size;
static cumr_resource *mr;
static CUstream a, b;

static void before(void) {
    size = playing.variant.number;
    a = host_stream_create();
    b = host_stream_create();
    mr = source_cache(LIMIT);
}

static void after(void) {
    if (mr) assert_true(source_usage(mr).reserved_bytes <= LIMIT);
    /* A block whose release failed is kept until the end, and may fill the cache. */
    if (mr && source_usage(mr).live_bytes < LIMIT) assert_serves(mr);
    cumr_resource_release(mr);
    cumr_poll();
    host_stream_destroy(a);
    host_stream_destroy(b);
}

static void *take(size_t bytes, CUstream stream) {
    void *ptr;
    if (FAULTED(cumr_allocate(mr, bytes, stream, &ptr))) queue_fill(ptr, bytes, 'n', stream);
    else assert_null(ptr);
    return ptr;
}

static void give(void *ptr, CUstream stream) {
    FAULTED(cumr_deallocate_on(mr, ptr, stream));
}

static void *take_with_read_pending(CUstream stream) {
    void *ptr = allocate_on(mr, size, a);
    late_read_begin(ptr, size, stream);
    return ptr;
}

/* With no memory to note a stream in, the host may wait for it instead. */
static void finish_read(void) {
    if (playing.fault.kind == HOST && fault_has_struck()) resume();
    late_read_end();
}

static void growing_and_trimming_keep_the_figures_true(void) {
    cumr_cache_usage usage = {.struct_size = sizeof usage};
    void *first = take(size, NULL), *second = take(2 * size, CU_STREAM_PER_THREAD);
    if (FAULTED(cumr_cache_get_usage(mr, &usage)))
        assert_int_equal(usage.live_bytes, (first ? size : 0) + (second ? 2 * size : 0));
    give(first, NULL);
    give(second, CU_STREAM_PER_THREAD);
    FAULTED(cumr_resource_trim(mr, 0));
}

static void a_block_passes_between_streams_in_order(void) {
    void *wall = allocate_on(mr, 4 * MIB, b);
    give(take_with_read_pending(a), a);
    give(take(size, b), b);
    give(take(size, NULL), NULL);
    finish_read();
    give(wall, b);
}

static void pages_move_only_after_their_work(void) {
    void *hole = take_with_read_pending(a), *wall = allocate_on(mr, 2 * MIB, a);
    give(hole, a);
    give(take(6 * MIB, b), b);
    finish_read();
    give(wall, a);
}

static void a_recorded_stream_keeps_its_block(void) {
    void *ptr = take_with_read_pending(b);
    give(ptr, FAULTED(cumr_record_stream(mr, ptr, b)) ? a : b);
    give(take(size, a), a);
    give(take(8 * MIB, a), a);
    resume(); /* running out may have waited for a small block */
    late_read_end();
}

static void a_capture_survives(void) {
    void *older = allocate_on(mr, size, a);
    capture_begin(a);
    give(take(size, a), a);
    give(older, a);
    assert_true(capture_end());
    give(take(size, a), a);
}

static void a_limit_changes_under_live_blocks(void) {
    void *wall = allocate_on(mr, 4 * MIB, b), *ptr = take_with_read_pending(a);
    FAULTED(cumr_cache_set_limit(mr, 2 * MIB));
    give(ptr, a);
    resume();
    late_read_end();
    give(wall, b);
    FAULTED(cumr_cache_set_share(mr, 0.5));
    give(take(size, b), b);
    cumr_cache_set_limit(mr, LIMIT);
}

static void a_spilled_block_keeps_its_order(void) {
    size = 700 * KIB;
    give(take_with_read_pending(a), a);
    give(take(size, b), b);
    finish_read();
}

static void the_end_waits_for_pending_work(void) {
    assert_ok(cumr_deallocate(mr, take_with_read_pending(a)));
    FAULTED_VOID(cumr_resource_release(mr));
    mr = NULL;
    cumr_poll();
    resume();
    late_read_end();
}

static const sweep rows[] = {
    SWEEP(growing_and_trimming_keep_the_figures_true, DRIVER | HOST, .over = sizes),
    SWEEP(a_block_passes_between_streams_in_order, DRIVER | HOST, .over = sizes),
    SWEEP(pages_move_only_after_their_work, DRIVER | HOST, .over = sizes),
    SWEEP(a_recorded_stream_keeps_its_block, DRIVER | HOST, .over = sizes),
    SWEEP(a_capture_survives, DRIVER | HOST, .over = sizes),
    SWEEP(a_limit_changes_under_live_blocks, DRIVER, .over = sizes),
    SWEEP(a_spilled_block_keeps_its_order, DRIVER | HOST),
    SWEEP(the_end_waits_for_pending_work, DRIVER, .over = sizes),
};

int main(int argc, char **argv) {
    const sweep_table table = {rows, COUNT_OF(rows), MAY_LEAK | MAY_RUN_OUT, before, after};
    return sweep_main(&table, argc, argv);
}

/* cumr_virtual_modify_allocation: where the memory goes, and how long it lasts. */
#include "c/script.h"
#include "c/sharing.h"

/* A marked buffer of a page. Its range has room for one more. */
static cumr_resource *mr;
static cumr_buffer *first;

static int setup(void **state) {
    mr = source_create(SOURCE_VMM);
    first = source_buffer(mr, PAGE, NULL);
    put_marks(first, 1);
    return check_setup(state);
}

static void let_go(cumr_buffer **buffer) {
    cumr_buffer *taken = *buffer;
    *buffer = NULL;
    assert_ok(cumr_buffer_release(taken));
}

static int teardown(void **state) {
    let_go(&first);
    cumr_resource_release(mr);
    return check_teardown(state);
}

#define GROWING(test) cmocka_unit_test_setup_teardown(test, setup, teardown)
#define BOTH_WAYS(test)                                                                            \
    {#test " (in place)", test, setup, teardown, (void *)(2 * PAGE)}, {                            \
#test " (moved)", test, setup, teardown, (void *)(5 * PAGE)                                \
    }
#define GROWN_SIZE ((size_t)*state)

TEST(the_new_buffer_is_the_same_memory_and_one_more_chunk) {
    cumr_buffer *grown = grow(mr, first, GROWN_SIZE);
    assert_int_equal(cumr_buffer_ptr(grown) == cumr_buffer_ptr(first), GROWN_SIZE == 2 * PAGE);
    assert_int_equal(cumr_buffer_size(grown), GROWN_SIZE);
    assert_int_equal(cumr_buffer_size(first), PAGE);
    assert_live(CUMR_LIVE_ALLOCATIONS, 2);
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 2);
    assert_true(has_marks(grown, PAGE, 1));
    put_marks(grown, 2);
    assert_true(has_marks(first, PAGE, 2));
    assert_true(is_usable(cumr_buffer_ptr(grown), GROWN_SIZE));
    let_go(&grown);
}

TEST(the_input_may_be_released_first) {
    cumr_buffer *grown = grow(mr, first, GROWN_SIZE);
    let_go(&first);
    assert_live(CUMR_LIVE_RESERVATIONS, 1);
    assert_true(has_marks(grown, PAGE, 1));
    assert_true(is_usable(cumr_buffer_ptr(grown), GROWN_SIZE));
    let_go(&grown);
}

TEST(the_new_buffer_may_be_released_first_and_takes_its_chunk_along) {
    assert_ok(cumr_buffer_release(grow(mr, first, GROWN_SIZE)));
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 1);
    assert_live(CUMR_LIVE_RESERVATIONS, 1);
    assert_true(has_marks(first, PAGE, 1));
}

TEST(growing_waits_for_nothing_and_the_new_buffer_is_released_on_the_inputs_stream) {
    CUstream stream = host_stream_create();
    cumr_buffer *input = source_buffer(mr, PAGE, stream);
    hold(stream);
    assert_ok(cumr_buffer_fill(input, "q", 1, stream));
    cumr_buffer *grown = grow(mr, input, GROWN_SIZE);
    assert_false(stream_is_idle(stream));
    resume_soon();
    let_go(&grown);
    assert_true(has_waited_for_resume());
    assert_true(is_filled(cumr_buffer_ptr(input), PAGE, 'q', stream));
    let_go(&input);
    host_stream_destroy(stream);
}

TEST(growing_does_not_ruin_a_capture) {
    CUstream stream = host_stream_create();
    capture_begin(stream);
    cumr_buffer *grown = grow(mr, first, GROWN_SIZE);
    assert_true(capture_end());
    assert_true(has_marks(grown, PAGE, 1));
    let_go(&grown);
    host_stream_destroy(stream);
}

TEST(a_second_growth_of_one_input_moves_and_has_a_chunk_of_its_own) {
    cumr_buffer *one = grow(mr, first, 2 * PAGE), *other = grow(mr, first, 2 * PAGE);
    assert_ptr_not_equal(cumr_buffer_ptr(other), cumr_buffer_ptr(first));
    put_marks(one, 2);
    put_marks(other, 3);
    assert_true(has_marks(one, PAGE, 3));
    assert_false(has_marks(one, 2 * PAGE, 3));
    let_go(&one);
    let_go(&other);
}

TEST(the_addresses_of_a_released_growth_serve_the_next) {
    assert_ok(cumr_buffer_release(grow(mr, first, 2 * PAGE)));
    cumr_buffer *again = grow(mr, first, 2 * PAGE);
    assert_ptr_equal(cumr_buffer_ptr(again), cumr_buffer_ptr(first));
    let_go(&again);
}

TEST(a_size_that_is_already_mapped_adds_nothing_and_never_shrinks) {
    cumr_buffer *small = source_buffer(mr, 100, NULL);
    cumr_buffer *larger = grow(mr, small, PAGE), *same = grow(mr, small, 0);
    assert_ptr_equal(cumr_buffer_ptr(larger), cumr_buffer_ptr(small));
    assert_int_equal(cumr_buffer_size(larger), PAGE);
    assert_int_equal(cumr_buffer_size(same), 100);
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 2);
    let_go(&small);
    let_go(&same);
    assert_true(is_usable(cumr_buffer_ptr(larger), PAGE));
    let_go(&larger);
}

TEST(an_alias_is_no_raw_pointer) {
    cumr_buffer *grown = grow(mr, first, 2 * PAGE);
    assert_invalid(cumr_deallocate(mr, cumr_buffer_ptr(grown)), "not out from this resource");
    let_go(&grown);
}

static cumr_status try_growing(cumr_resource *resource, cumr_buffer *buffer, size_t size) {
    cumr_buffer *result = first;
    cumr_status status = cumr_virtual_modify_allocation(resource, buffer, size, NULL, &result);
    assert_null(result);
    return status;
}

TEST(only_a_whole_buffer_of_that_resource_can_grow) {
    cumr_resource *pool = source_create(SOURCE_POOL), *other = source_create(SOURCE_VMM);
    cumr_buffer *slice, *borrowed, *empty = source_buffer(mr, 0, NULL);
    assert_ok(cumr_buffer_slice(first, 0, KIB, &slice));
    assert_ok(cumr_buffer_from_handle(cumr_buffer_ptr(first), PAGE, NULL, NULL, NULL, &borrowed));
    assert_invalid(try_growing(pool, first, 2 * PAGE), "not a VirtualMemoryResource");
    assert_invalid(try_growing(other, first, 2 * PAGE), "not this resource's own");
    assert_invalid(try_growing(mr, borrowed, 2 * PAGE), "not this resource's own");
    assert_invalid(try_growing(mr, slice, 2 * PAGE), "is a slice");
    assert_invalid(try_growing(mr, empty, 2 * PAGE), "is empty");
    assert_invalid(try_growing(mr, NULL, 2 * PAGE), "buffer");
    assert_invalid(try_growing(mr, first, SIZE_MAX), "too large");
    let_go(&slice);
    let_go(&borrowed);
    let_go(&empty);
    cumr_resource_release(pool);
    cumr_resource_release(other);
}

TEST(a_growth_beyond_the_device_leaves_the_input_as_it_was) {
    assert_fails(try_growing(mr, first, (size_t)1 << 40), CUMR_ERROR_OUT_OF_MEMORY,
                 "out of memory");
    assert_fails(try_growing(mr, first, (size_t)1 << 60), CUMR_ERROR_OUT_OF_MEMORY,
                 "out of memory");
    cumr_buffer *grown = grow(mr, first, 2 * PAGE);
    assert_ptr_equal(cumr_buffer_ptr(grown), cumr_buffer_ptr(first));
    assert_true(has_marks(grown, PAGE, 1));
    let_go(&grown);
}

TEST(a_block_whose_release_failed_halfway_cannot_be_used_grown_or_shared) {
    skip_unless_simulated();
    size_t refusals = 0;
    for (size_t call = 1; call < 16; call++) {
        cumr_buffer *buffer = shared_buffer(SHARED_VMM, mr, 1), *result;
        cumr_ipc_descriptor *descriptor;
        void *ptr = cumr_buffer_ptr(buffer);
        assert_ok(cumr_sim_fail_call(call));
        cumr_status status = cumr_buffer_release(buffer);
        assert_ok(cumr_sim_fail_call(0));
        if (status == CUMR_OK) continue;
        assert_ok(cumr_buffer_from_handle(ptr, SHARED_SIZE, mr, NULL, NULL, &buffer));
        if (cumr_virtual_modify_allocation(mr, buffer, 4 * PAGE, NULL, &result) == CUMR_OK) {
            assert_true(has_marks(result, SHARED_SIZE, 1));
            let_go(&result);
        } else {
            assert_contains(cumr_last_error(), "no longer all mapped");
            assert_invalid(cumr_buffer_ipc_descriptor(buffer, &descriptor), "no longer all mapped");
            assert_invalid(cumr_buffer_fill(buffer, "x", 1, NULL), "no longer all mapped");
            refusals++;
        }
        let_go(&buffer);
    }
    assert_true(refusals > 0);
}

/* The model: each live buffer lists its chunks, and each chunk has the seed of its marks. */
enum { SLOTS = 6, MOST_CHUNKS = 8, STEPS = 300 };
typedef struct {
    cumr_buffer *buffer;
    size_t count, ends[MOST_CHUNKS];
    uint64_t chunks[MOST_CHUNKS];
} modelled;

static void add_chunk(modelled *self, uint64_t chunk) {
    size_t start = self->count ? self->ends[self->count - 1] : 0;
    self->ends[self->count] = cumr_buffer_size(self->buffer);
    self->chunks[self->count++] = chunk;
    assert_ok(cumr_buffer_write(self->buffer, start, &chunk, sizeof chunk, NULL));
}

static void assert_as_modelled(const modelled *slots) {
    bool is_live[STEPS + 1] = {false};
    size_t live = 1; /* the fixture's */
    for (const modelled *at = slots; at < slots + SLOTS; at++) {
        for (size_t i = 0; at->buffer && i < at->count; i++) {
            uint64_t found;
            assert_ok(
                cumr_buffer_read(at->buffer, i ? at->ends[i - 1] : 0, &found, sizeof found, NULL));
            assert_int_equal(found, at->chunks[i]);
            live += !is_live[found];
            is_live[found] = true;
        }
    }
    assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, live);
}

TEST(any_order_of_growths_and_releases_keeps_the_data_and_only_the_chunks_in_use) {
    modelled slots[SLOTS] = {{0}};
    uint32_t seed = 5;
    size_t moves = 0, stays = 0;
    for (uint64_t step = 1; step <= STEPS; step++) {
        modelled *target = &slots[next_random(&seed) % SLOTS];
        const modelled *source = &slots[next_random(&seed) % SLOTS];
        size_t added = next_random(&seed) % 3 * PAGE;
        if (target->buffer) {
            let_go(&target->buffer);
        } else if (!source->buffer || source->count == MOST_CHUNKS) {
            *target = (modelled){.buffer = source_buffer(mr, PAGE + added, NULL)};
            add_chunk(target, step);
        } else {
            *target = *source;
            target->buffer = grow(mr, source->buffer, cumr_buffer_size(source->buffer) + added);
            if (added) add_chunk(target, step);
            if (cumr_buffer_ptr(target->buffer) != cumr_buffer_ptr(source->buffer)) moves++;
            else if (added) stays++;
        }
        assert_as_modelled(slots);
    }
    assert_true(moves > 5 && stays > 5);
    for (size_t i = 0; i < SLOTS; i++) let_go(&slots[i].buffer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(the_new_buffer_is_the_same_memory_and_one_more_chunk),
        BOTH_WAYS(the_input_may_be_released_first),
        BOTH_WAYS(the_new_buffer_may_be_released_first_and_takes_its_chunk_along),
        BOTH_WAYS(growing_waits_for_nothing_and_the_new_buffer_is_released_on_the_inputs_stream),
        BOTH_WAYS(growing_does_not_ruin_a_capture),
        GROWING(a_second_growth_of_one_input_moves_and_has_a_chunk_of_its_own),
        GROWING(the_addresses_of_a_released_growth_serve_the_next),
        GROWING(a_size_that_is_already_mapped_adds_nothing_and_never_shrinks),
        GROWING(an_alias_is_no_raw_pointer),
        GROWING(only_a_whole_buffer_of_that_resource_can_grow),
        GROWING(a_growth_beyond_the_device_leaves_the_input_as_it_was),
        GROWING(a_block_whose_release_failed_halfway_cannot_be_used_grown_or_shared),
        GROWING(any_order_of_growths_and_releases_keeps_the_data_and_only_the_chunks_in_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Growing a buffer, beside allocating a larger one and copying. Each side starts with a filled
 * buffer, takes its memory from the device, and ends when the old buffer has been released. */
#include "bench/bench.h"

#include <cumr/cumr.h>

#include <string.h>

enum { ROUNDS = 21, MIB = 1 << 20 };

static CUstream stream;
static size_t size = (size_t)1024 * MIB, added = (size_t)64 * MIB;

static cumr_buffer *filled(cumr_resource *mr) {
    cumr_buffer *buffer;
    must(cumr_buffer_allocate(mr, size, stream, &buffer));
    must(cumr_buffer_fill(buffer, "x", 1, stream));
    must_drive(cumr_driver.stream_synchronize(stream));
    return buffer;
}

static double finish(cumr_resource *mr, cumr_buffer *old, cumr_buffer *larger, double start) {
    char last;
    must(cumr_buffer_release(old));
    must_drive(cumr_driver.stream_synchronize(stream));
    double elapsed = now_ns() - start;
    must(cumr_buffer_read(larger, size - 1, &last, 1, stream));
    if (last != 'x') must(cumr_set_error(CUMR_ERROR_DRIVER, "the contents were lost"));
    must(cumr_buffer_release(larger));
    must_drive(cumr_driver.stream_synchronize(stream));
    must(cumr_resource_trim(mr, 0));
    return elapsed / 1000;
}

/* An earlier growth takes the next addresses, and its release counts against the move. */
static double time_growth(cumr_resource *mr, bool must_move) {
    cumr_buffer *old = filled(mr), *obstacle = NULL, *larger;
    if (must_move) must(cumr_virtual_modify_allocation(mr, old, size + 1, NULL, &obstacle));
    double start = now_ns();
    must(cumr_virtual_modify_allocation(mr, old, size + added, NULL, &larger));
    if ((cumr_buffer_ptr(larger) != cumr_buffer_ptr(old)) != must_move)
        must(cumr_set_error(CUMR_ERROR_DRIVER, "the buffer did not grow in the way to be timed"));
    must(cumr_buffer_release(obstacle));
    return finish(mr, old, larger, start);
}

static double time_copy(cumr_resource *mr) {
    cumr_buffer *old = filled(mr), *larger;
    double start = now_ns();
    must(cumr_buffer_allocate(mr, size + added, stream, &larger));
    must_drive(cumr_driver.copy_on_device((CUdeviceptr)cumr_buffer_ptr(larger),
                                          (CUdeviceptr)cumr_buffer_ptr(old), size, stream));
    return finish(mr, old, larger, start);
}

int main(void) {
    double in_place[ROUNDS], moved[ROUNDS], virtual_copy[ROUNDS], pool_copy[ROUNDS];
    cumr_device_memory_options options = {.struct_size = sizeof options};
    cumr_resource *virtual, *pool;
    const char *backend;
    stream = open_device();
    must(cumr_backend_name(&backend));
    if (strcmp(backend, "sim") == 0) size /= 128, added /= 32; /* its memory is the host's */
    must(cumr_virtual_memory_resource_create(0, NULL, &virtual));
    must(cumr_device_memory_resource_create(0, &options, &pool));
    for (int round = 0; round < ROUNDS; round++) {
        in_place[round] = time_growth(virtual, false);
        moved[round] = time_growth(virtual, true);
        virtual_copy[round] = time_copy(virtual);
        pool_copy[round] = time_copy(pool);
    }
    printf("size %zu\nadded %zu\n", size / MIB, added / MIB);
    printf("in_place %.1f\nmoved %.1f\n", median(in_place, ROUNDS), median(moved, ROUNDS));
    printf("virtual_copy %.1f\n", median(virtual_copy, ROUNDS));
    printf("pool_copy %.1f\n", median(pool_copy, ROUNDS));
    cumr_resource_release(virtual);
    cumr_resource_release(pool);
    return 0;
}

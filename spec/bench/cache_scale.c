/* The cache's time for a pair at a thousand live blocks and at a million, with frees in random
 * order. Blocks are replaced a batch at a time, so that free neighbours come about and merge. */
#include "bench/bench.h"

#include <cumr/cumr.h>

enum { ROUNDS = 3, PAIRS = 1000000, BATCH = 100, SIZES = 16, STEP = 512 };

static size_t size_for(uint32_t number, bool are_equal) {
    return are_equal ? 1024 : (size_t)STEP * (1 + number * 2654435761U / 4096 % SIZES);
}

static void measure(CUstream stream, size_t live, bool are_equal) {
    cumr_resource *mr;
    void **slots = calloc(live, sizeof *slots);
    uint32_t *order = shuffled(live), made = 0;
    double times[ROUNDS];
    must(cumr_caching_memory_resource_create(0, NULL, &mr));
    for (size_t i = 0; i < live; i++)
        must(cumr_allocate(mr, size_for(made++, are_equal), stream, &slots[order[i]]));
    for (int round = 0; round < ROUNDS; round++) {
        double start = now_ns();
        for (size_t done = 0; done < PAIRS; done += BATCH) {
            void **batch = &slots[done % live];
            for (int i = 0; i < BATCH; i++) must(cumr_deallocate(mr, batch[i]));
            for (int i = 0; i < BATCH; i++)
                must(cumr_allocate(mr, size_for(made++, are_equal), stream, &batch[i]));
        }
        times[round] = (now_ns() - start) / PAIRS;
    }
    printf("%s.%zu %.1f\n", are_equal ? "equal" : "mixed", live, median(times, ROUNDS));
    for (size_t i = 0; i < live; i++) must(cumr_deallocate(mr, slots[i]));
    cumr_resource_release(mr);
    free(order);
    free(slots);
}

int main(void) {
    CUstream stream = open_device();
    for (int are_equal = 0; are_equal <= 1; are_equal++) {
        measure(stream, 1000, are_equal);
        measure(stream, 1000000, are_equal);
    }
    return 0;
}

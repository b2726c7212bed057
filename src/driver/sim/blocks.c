/* Addresses for all simulated memory but VMM's: lists of power-of-two blocks. A block's record
 * stays when it is free, to catch a late use. */
#include "driver/sim/sim.h"

#include <sys/mman.h>

enum { SIZE_CLASSES = 64, SMALLEST_BLOCK = 512, SLAB_SIZE = 32 << 20 };

static sim_region *free_blocks[2][SIZE_CLASSES]; /* private ones, and those in the backing file */

static uintptr_t map_addresses(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? 0 : (uintptr_t)start;
}

static uintptr_t map_pages(size_t size) {
    uintptr_t start = map_addresses(size + SIM_GRANULARITY);
    return sim_round_up(start, SIM_GRANULARITY);
}

/* As in the driver, a large block begins a page, and small ones share pages. */
static uintptr_t carve(size_t extent) {
    static struct { uintptr_t next, end; } slabs[2];
    if (extent >= SLAB_SIZE) return map_pages(extent);
    __typeof__(*slabs) *slab = &slabs[extent >= SIM_GRANULARITY];
    uintptr_t start = sim_round_up(slab->next, extent < SIM_GRANULARITY ? extent : SIM_GRANULARITY);
    if (start + extent > slab->end) {
        start = map_pages(SLAB_SIZE);
        if (!start) return 0;
        slab->end = start + SLAB_SIZE;
    }
    slab->next = start + extent;
    return start;
}

static uintptr_t map_shareable(sim_region *block) {
    uintptr_t start = map_addresses(block->extent);
    if (!start ||
        (sim_backing_take(block->extent, &block->file_offset) &&
         sim_backing_map(start, block->extent, block->file_offset, PROT_READ | PROT_WRITE)))
        return start;
    munmap((void *)start, block->extent);
    return 0;
}

static int size_class(size_t size) {
    return SIZE_CLASSES - __builtin_clzll(size - 1);
}

sim_region *sim_block_take(size_t size, sim_region_kind kind, sim_device *device,
                           bool is_shareable) {
    size_t smallest = is_shareable ? SIM_LABEL_SPACE : SMALLEST_BLOCK;
    if (size > SIZE_MAX / 2) return NULL;
    int class = size_class(size < smallest ? smallest : size);
    sim_region *block = free_blocks[is_shareable][class];
    if (block) {
        free_blocks[is_shareable][class] = block->next;
    } else {
        sim_region fresh = {.extent = (size_t)1 << class};
        fresh.start = is_shareable ? map_shareable(&fresh) : carve(fresh.extent);
        block = fresh.start ? sim_tree_add(&sim_regions, &fresh) : NULL;
        if (!block) return NULL;
    }
    block->kind = kind;
    block->device = device;
    block->is_managed = false;
    block->managed = (sim_managed){0};
    return block;
}

void sim_block_return(sim_region *block) {
    uintptr_t first_page = sim_round_up(block->start, SIM_MIB);
    uintptr_t end = (block->start + block->extent) / SIM_MIB * SIM_MIB;
    if (block->file_offset) sim_backing_clear(block->file_offset, block->extent);
    else if (first_page < end) madvise((void *)first_page, end - first_page, MADV_DONTNEED);
    sim_region **list = &free_blocks[block->file_offset != 0][size_class(block->extent)];
    block->kind = SIM_UNUSED;
    block->pool = NULL;
    block->next = *list;
    *list = block;
}

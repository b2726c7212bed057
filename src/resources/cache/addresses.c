/* How many addresses the cache reserves. Neither holes nor the old addresses of moved pages cost
 * memory, so it takes plenty where they are plentiful, and makes do where they are not. */
#include "resources/cache/cache.h"

#include <sys/resource.h>

#define GIB ((size_t)1 << 30)
#define USUAL_FEWEST (16 * GIB)
#define LARGEST_SMALL_RANGE (1024 * GIB) /* its units have 32-bit numbers */

enum { ADDRESSES_PER_BYTE = 4 };

/* A range cannot grow, so it has room for the whole device, to which the limit may be raised. Where
 * the process is rationed, it has half of the allowance only if the limit calls for that. */
static size_t large_range_size(const cache *self) {
    size_t needed = self->capacity * ADDRESSES_PER_BYTE;
    size_t size = cumr_max(self->device_bytes * ADDRESSES_PER_BYTE, USUAL_FEWEST);
    struct rlimit most;
    if (getrlimit(RLIMIT_AS, &most) || most.rlim_cur == RLIM_INFINITY) return size;
    return cumr_min(size, cumr_min(cumr_max(needed, most.rlim_cur / 4), most.rlim_cur / 2));
}

/* After a refusal it tries what the limit needs, then half of that, and so on. */
static cumr_status reserve(cache_range *range, size_t size, size_t needed, size_t unit) {
    for (;; size = cumr_min(size / 2, needed)) {
        size = (size + unit - 1) / unit * unit;
        cumr_status status = cumr_address_reserve(size, 0, 0, &range->start);
        if (status == CUMR_OK) range->size = size;
        if (status == CUMR_OK || size <= unit || cumr_driver_is_down) return status;
    }
}

static cumr_status open_for_wing(cache_range *range, size_t size, size_t page) {
    CUMR_TRY(reserve(range, size, size, page));
    range->naps = calloc(range->size / page, sizeof *range->naps);
    return range->naps ? cache_range_open(range, page) : CUMR_NO_HOST_MEMORY();
}

/* The driver's work for each page holds up the copies of a sleep and a wake, so a wing's are large.
 */
static cumr_status open_wing(cache *self) {
    enum { FEWEST_PAGES = 256, LARGEST_PAGE = 64 << 20, SMALL_PAGES_IN_ONE = 4 };
    size_t units = cumr_min(self->head->capacity / FEWEST_PAGES, LARGEST_PAGE) / CACHE_SUPERBLOCK;
    size_t size = self->head->large.size / 2;
    CUMR_TRY(open_for_wing(&self->large, size, cumr_max(units, 1) * CACHE_SUPERBLOCK));
    return open_for_wing(&self->small, cumr_min(size / SMALL_PAGES_IN_ONE, LARGEST_SMALL_RANGE),
                         cumr_max(units / SMALL_PAGES_IN_ONE, 1) * CACHE_SUPERBLOCK);
}

/* Under a limit both ranges have the same pages, so that one can be moved to the other. Small
 * blocks that find no address in their range are promoted. */
cumr_status cache_open_ranges(cache *self) {
    if (self != self->head) return open_wing(self);
    size_t page = cache_page_size_for(self->capacity, self->has_limit);
    size_t unit = 2 * page; /* a multiple of every size that a limit can change them to */
    CUMR_TRY(
        reserve(&self->large, large_range_size(self), self->capacity * ADDRESSES_PER_BYTE, unit));
    CUMR_TRY(cache_range_open(&self->large, page));
    size_t small_size = cumr_min(self->large.size / ADDRESSES_PER_BYTE, LARGEST_SMALL_RANGE);
    CUMR_TRY(reserve(&self->small, small_size, self->capacity, unit));
    return cache_range_open(&self->small, self->has_limit ? page : CACHE_SUPERBLOCK);
}

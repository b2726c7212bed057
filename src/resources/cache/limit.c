/* The cache's limit, which may change while it runs. */
#include "resources/cache/cache.h"

#include "core/front.h"
#include "resources/cache/room.h"

#define MIB ((size_t)1 << 20)

/* Large pages make a cold start short. Under a limit, small ones waste less at the ends of blocks.
 */
#define USUAL_PAGE (20 * MIB)
#define LARGEST_PAGE_UNDER_LIMIT (4 * MIB)

enum { FEWEST_PAGES = 512 };

cumr_status cache_check_limit(size_t limit) {
    if (limit >= CACHE_CHUNK) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "limit %zu is less than the smallest page, which is 2 MiB", limit);
}

void cache_store_limit(cache *self, size_t limit) {
    self->has_limit = limit < self->device_bytes;
    self->capacity = self->has_limit ? limit : self->device_bytes;
}

size_t cache_page_size_for(size_t capacity, bool has_limit) {
    size_t page = capacity / FEWEST_PAGES / CACHE_CHUNK * CACHE_CHUNK;
    size_t largest = has_limit ? LARGEST_PAGE_UNDER_LIMIT : USUAL_PAGE;
    return page < CACHE_CHUNK ? CACHE_CHUNK : page > largest ? largest : page;
}

static cumr_status set_limit(cache *self, size_t limit) {
    CUMR_TRY(cache_check_limit(limit));
    cumr_lock_acquire(&self->lock);
    cache_store_limit(self, limit);
    cumr_lock_release(&self->lock);
    return cache_trim(&self->base, limit);
}

cumr_status cumr_cache_set_limit(cumr_resource *mr, size_t bytes) {
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter_kind(mr, &cache_ops, &entry));
    return cumr_resource_leave(&entry, set_limit((cache *)entry.mr, bytes));
}

cumr_status cumr_cache_share_in_bytes(int device, double share, size_t *limit) {
    size_t free_bytes, total_bytes;
    if (!(share >= 0 && share <= 1))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "a share of the device is from 0 to 100%%, not %g%%", share * 100);
    CUMR_TRY(cumr_device_memory_info(device, &free_bytes, &total_bytes));
    /* A hair more, since a share such as 0.29 is stored as a little less. */
    *limit = (size_t)(share * (double)total_bytes + 0.001);
    return cache_check_limit(*limit);
}

cumr_status cumr_cache_set_share(cumr_resource *mr, double share) {
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    size_t limit = 0;
    CUMR_TRY(cumr_resource_enter_kind(mr, &cache_ops, &entry));
    cumr_status status = cumr_cache_share_in_bytes(entry.mr->context->ordinal, share, &limit);
    if (status == CUMR_OK) status = set_limit((cache *)entry.mr, limit);
    return cumr_resource_leave(&entry, status);
}

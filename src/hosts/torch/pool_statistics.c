/* The reserved bytes of each pool. */
#include "hosts/torch/pools.h"

#include <string.h>

void torch_pool_count(torch_pool *pool, const torch_segment *segment, bool is_gained) {
    const cumr_size_class classes[] = {CUMR_ALL_SIZES, segment->is_large ? CUMR_LARGE : CUMR_SMALL};
    int64_t size = (int64_t)segment->extent.size;
    for (int i = 0; i < 2; i++) {
        cumr_torch_gauge *gauge = &pool->reserved_bytes[classes[i]];
        *(is_gained ? &gauge->added : &gauge->removed) += size;
        gauge->current += is_gained ? size : -size;
        if (gauge->peak < gauge->current) gauge->peak = gauge->current;
    }
}

void torch_pools_reset(int device, bool resets_peaks) {
    pthread_mutex_lock(&torch_pools_of[device].lock);
    for (torch_pool *pool = torch_pools_of[device].list; pool; pool = pool->next)
        for (int i = 0; i < CUMR_SIZE_CLASSES; i++) {
            cumr_torch_gauge *gauge = &pool->reserved_bytes[i];
            if (resets_peaks) gauge->peak = gauge->current;
            else gauge->added = gauge->removed = 0;
        }
    pthread_mutex_unlock(&torch_pools_of[device].lock);
}

/* What is not in the device's pages, as when it has spilled or sleeps, may be all of the free. */
static size_t free_on_device(const torch_pool *pool, int device) {
    size_t bytes = 0;
    for (const torch_arena *at = pool->arenas; at; at = at->next) bytes += at->free_bytes;
    for (const torch_segment *at = pool->segments; at && bytes; at = at->next)
        if (!torch_range_of(device, at->extent.address)) bytes = cumr_less(bytes, at->extent.size);
    return bytes;
}

size_t torch_pools_free_bytes(int device) {
    size_t bytes = 0;
    pthread_mutex_lock(&torch_pools_of[device].lock);
    for (const torch_pool *pool = torch_pools_of[device].list; pool; pool = pool->next)
        if (torch_is_pool(pool->id)) bytes += free_on_device(pool, device);
    pthread_mutex_unlock(&torch_pools_of[device].lock);
    return bytes;
}

cumr_status cumr_torch_get_pool_stats(int device, cumr_torch_pool_stats **pools, size_t *count) {
    *count = 0;
    CUMR_TRY(torch_check_device(device));
    size_t room = 1;
    pthread_mutex_lock(&torch_pools_of[device].lock);
    for (const torch_pool *pool = torch_pools_of[device].list; pool; pool = pool->next) room++;
    *pools = calloc(room, sizeof **pools);
    if (!*pools) return torch_pools_unlock(device, CUMR_NO_HOST_MEMORY());
    for (const torch_pool *pool = torch_pools_of[device].list; pool; pool = pool->next) {
        if (!torch_is_pool(pool->id)) continue;
        cumr_torch_pool_stats *row = &(*pools)[(*count)++];
        row->pool = pool->id;
        memcpy(row->reserved_bytes, pool->reserved_bytes, sizeof row->reserved_bytes);
    }
    return torch_pools_unlock(device, CUMR_OK);
}

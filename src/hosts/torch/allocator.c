/* The life of a block: from the policy or a pool, into the table and the statistics, and back. */
#include "core/allocation/census.h"
#include "core/allocation/trim.h"
#include "hosts/python/native/native.h"
#include "hosts/torch/pending.h"
#include "hosts/torch/pools.h"
#include "hosts/torch/sharing.h"
#include "hosts/torch/statistics.h"

enum { MOST_TRIES = 16, PAUSE_NANOSECONDS = 50 * 1000 };

static void begin(torch_block *block) {
    torch_stats_add(&block->extent);
    torch_tell(CUMR_TORCH_ALLOC, block);
    torch_table_add(block);
}

/* For one that has left the table. */
static void end(torch_block *block, unsigned states) {
    torch_stats_remove(&block->extent, states);
    torch_tell(CUMR_TORCH_FREE_COMPLETED, block);
    if (CUMR_UNLIKELY(block->span)) torch_pool_give(block);
    else cumr_python_free(torch_instance, (void *)block->extent.address, block->extent.device);
    free(block);
}

static void end_pending(torch_block *block) {
    torch_shard *shard;
    torch_table_find(block->extent.address, &shard);
    torch_table_remove(shard, block);
    torch_table_unlock(shard);
    end(block, TORCH_WAS_ACTIVE);
}

/* Memory that one thread is reclaiming is neither idle nor free, so another that finds none must
 * see that out. */
static struct {
    alignas(CUMR_APART) atomic_uint under_way;
    alignas(CUMR_APART) atomic_uint fruitful;
} reclaims[CUMR_MAX_DEVICES];

static bool end_reclaim(int device, bool has_released) {
    if (has_released) reclaims[device].fruitful++;
    reclaims[device].under_way--;
    return has_released;
}

static bool collect(int device, bool may_wait) {
    if (!torch_has_pending(device)) return false;
    reclaims[device].under_way++;
    return end_reclaim(device, torch_pending_collect(device, may_wait, end_pending));
}

CUMR_NOT_INLINE void cumr_torch_poll(int device) {
    if (!cumr_is_forked && device >= 0 && device < CUMR_MAX_DEVICES) collect(device, false);
}

static bool reclaim(int device, bool may_call_out, size_t *pool_bytes) {
    bool has_finished = collect(device, true);
    if (has_finished) cumr_torch_count(device, CUMR_TORCH_SYNCS);
    reclaims[device].under_way++;
    return end_reclaim(device, torch_pools_reclaim(device, may_call_out, pool_bytes)) ||
           has_finished;
}

/* The caller may be inside a script, which must not wait for another's lock, or for the GIL. */
static bool reclaim_within_policy(int device) {
    return reclaim(device, false, &(size_t){0});
}

void cumr_torch_install(cumr_instance *instance, const cumr_torch_host *host) {
    torch_instance = instance;
    torch_host = *host;
    cumr_idle_set_reclaimer(reclaim_within_policy);
    cumr_count_free_in_host_graphs = torch_pools_free_bytes;
}

static cumr_status take(torch_block *block, bool may_stream_end, bool *is_routed) {
    cumr_torch_extent *extent = &block->extent;
    if (CUMR_UNLIKELY(may_stream_end || torch_has_routes(extent->device))) {
        cumr_status status = torch_pool_take_routed(block, may_stream_end);
        *is_routed = status != CUMR_OK || block->span;
        if (*is_routed) return status;
    }
    void *ptr;
    cumr_status status = cumr_python_allocate(torch_instance, extent->requested, extent->device,
                                              extent->stream, &ptr);
    extent->address = (uintptr_t)ptr;
    return status;
}

/* Whether anything has been reclaimed since fruitful was read. A script that refuses by itself has
 * not made cumr try. */
CUMR_SLOW_PATH static bool has_made_room(int device, unsigned fruitful) {
    cumr_saved_error error;
    cumr_error_set_aside(&error);
    cumr_torch_count(device, CUMR_TORCH_RETRIES);
    reclaim(device, true, &(size_t){0});
    while (reclaims[device].under_way) cumr_sleep(PAUSE_NANOSECONDS);
    cumr_error_restore(&error);
    return reclaims[device].fruitful != fruitful;
}

static cumr_status take_with_retries(torch_block *block, bool may_stream_end) {
    int device = block->extent.device;
    for (int tries = 1;; tries++) {
        bool is_routed = false;
        unsigned fruitful = atomic_load_explicit(&reclaims[device].fruitful, memory_order_acquire);
        cumr_status status = take(block, may_stream_end, &is_routed);
        if (!CUMR_UNLIKELY(torch_is_shortage(status))) return status;
        if (!is_routed && torch_pool_take_spare(block)) return CUMR_OK;
        if (tries == MOST_TRIES || !has_made_room(device, fruitful)) return status;
    }
}

CUMR_WARM_PATH cumr_status cumr_torch_allocate(int device, size_t size, cumr_cuda_stream stream,
                                               bool may_stream_end, cumr_torch_extent *extent) {
    CUMR_TRY(torch_check_device(device));
    if (CUMR_UNLIKELY(size > CUMR_MAX_SIZE))
        return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY, "no device has %zu bytes", size);
    if (CUMR_UNLIKELY(torch_has_pending(device))) cumr_torch_poll(device);
    torch_block *block = malloc(sizeof *block);
    if (CUMR_UNLIKELY(!block)) return CUMR_NO_HOST_MEMORY();
    block->extent = (cumr_torch_extent){.size = torch_round_up(size, TORCH_UNIT),
                                        .requested = size,
                                        .stream = stream,
                                        .device = device};
    block->span = NULL;
    block->uses = NULL;
    block->is_pending = block->is_shared = false;
    bool has_stack = cumr_python_begin_stack();
    cumr_status status = cumr_python_end_stack(has_stack, take_with_retries(block, may_stream_end));
    if (CUMR_UNLIKELY(status != CUMR_OK)) {
        free(block);
        return status;
    }
    *extent = block->extent;
    begin(block);
    return CUMR_OK;
}

cumr_status cumr_torch_restore(const cumr_torch_extent *extent) {
    torch_block *block = malloc(sizeof *block);
    if (!block) return CUMR_NO_HOST_MEMORY();
    *block = (torch_block){.extent = *extent};
    cumr_status status = torch_pool_take_at(block);
    if (status == CUMR_ERROR_INVALID_ARGUMENT &&
        cumr_check_device_number(extent->device) == CUMR_OK) {
        collect(extent->device, true);
        status = torch_pool_take_at(block);
    }
    if (status == CUMR_OK) begin(block);
    else free(block);
    return status;
}

static cumr_status lock_allocated(void *ptr, torch_block **block, torch_shard **shard) {
    CUMR_REFUSE_IF_FORKED();
    *block = torch_table_find((uintptr_t)ptr, shard);
    if (*block && !(*block)->is_pending) return CUMR_OK;
    if (*block) torch_table_unlock(*shard);
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "invalid device pointer: %p", ptr);
}

/* A graph may read a block that is freed in its capture, so that must not become its pool's. */
CUMR_SLOW_PATH static void put_off(torch_block *block, bool may_be_captured) {
    int device = block->extent.device;
    cumr_cuda_stream capturing = may_be_captured ? torch_capturing_stream(device) : NULL;
    if (capturing) torch_pending_record(block, device, capturing);
    torch_stats_remove(&block->extent, TORCH_WAS_ALLOCATED);
    if (block->uses) torch_pending_add(block);
    else end_pending(block);
}

CUMR_WARM_PATH cumr_status cumr_torch_free(void *ptr, cumr_torch_extent *extent) {
    torch_block *block;
    torch_shard *shard;
    if (CUMR_UNLIKELY(cumr_is_forked)) {
        *extent = (cumr_torch_extent){0};
        return CUMR_OK;
    }
    CUMR_TRY(lock_allocated(ptr, &block, &shard));
    bool may_be_captured = !block->span && torch_has_routes(block->extent.device);
    if (CUMR_UNLIKELY(block->uses || may_be_captured)) block->is_pending = true;
    else torch_table_remove(shard, block);
    torch_table_unlock(shard);
    *extent = block->extent;
    if (CUMR_UNLIKELY(block->is_shared)) cumr_torch_unshare(ptr);
    torch_tell(CUMR_TORCH_FREE_REQUESTED, block);
    if (CUMR_UNLIKELY(block->is_pending)) put_off(block, may_be_captured);
    else end(block, TORCH_WAS_ALLOCATED | TORCH_WAS_ACTIVE);
    return CUMR_OK;
}

cumr_status cumr_torch_find(void *ptr, bool is_shared, cumr_torch_extent *extent) {
    torch_block *block;
    torch_shard *shard;
    CUMR_TRY(lock_allocated(ptr, &block, &shard));
    *extent = block->extent;
    block->is_shared |= is_shared;
    torch_table_unlock(shard);
    return CUMR_OK;
}

/* The policy hears of a use in a capture, since a cache keeps such a block for the graph. */
cumr_status cumr_torch_record_stream(void *ptr, int stream_device, cumr_cuda_stream stream) {
    torch_block *block;
    torch_shard *shard;
    bool is_captured = torch_is_capturing(stream);
    CUMR_TRY(lock_allocated(ptr, &block, &shard));
    cumr_resource *mr =
        is_captured && !block->span ? torch_instance->resources[block->extent.device] : NULL;
    cumr_status status = mr ? CUMR_OK : torch_pending_record(block, stream_device, stream);
    torch_table_unlock(shard);
    return mr ? cumr_record_stream(mr, ptr, stream) : status;
}

/* Like PyTorch's own, it waits for the device, or pages with work queued would stay; and during a
 * capture it does nothing. */
static cumr_status give_back(int device, size_t bytes) {
    cumr_resource *mr = torch_instance->resources[device];
    cumr_footprint footprint;
    if (!mr || !bytes || torch_instance->is_closed) return CUMR_OK;
    cumr_status status = cumr_device_sync(device);
    if (status != CUMR_OK) return status == CUMR_ERROR_INVALID_ARGUMENT ? CUMR_OK : status;
    cumr_torch_count(device, CUMR_TORCH_SYNCS);
    cumr_footprint_read(device, &footprint);
    size_t held = (size_t)footprint.bytes[CUMR_ALL_SIZES].current;
    return cumr_resource_trim(mr, held > bytes ? held - bytes : 0);
}

cumr_status cumr_torch_empty_cache(cumr_torch_pool_id pool) {
    for (int device = 0; device < CUMR_MAX_DEVICES && !cumr_is_forked; device++) {
        size_t pool_bytes = 0;
        reclaim(device, true, &pool_bytes);
        CUMR_TRY(give_back(device, torch_is_pool(pool) ? pool_bytes : SIZE_MAX));
    }
    return CUMR_OK;
}

/* All that PyTorch's allocator does, over a policy, with none of PyTorch's types. The C++ in c10/
 * only translates. It is compiled on the user's machine, so this includes no internal header.
 *
 * A block comes from the policy and goes back to it, unless a route sends its request to a pool.
 * A pool cuts its blocks from segments, and keeps those until its last user is gone. */
#pragma once

#include <cumr/device.h>

struct cumr_instance;

/* Two zeroes stand for no pool. */
typedef struct {
    uint64_t first, second;
} cumr_torch_pool_id;

/* A block, a segment, or a part of one. */
typedef struct {
    uintptr_t address;
    size_t size;
    size_t requested;
    cumr_cuda_stream stream;
    cumr_torch_pool_id pool;
    int device;
} cumr_torch_extent;

/* The events of PyTorch's history. */
typedef enum {
    CUMR_TORCH_ALLOC,
    CUMR_TORCH_FREE_REQUESTED,
    CUMR_TORCH_FREE_COMPLETED,
    CUMR_TORCH_SEGMENT_ALLOC,
    CUMR_TORCH_SEGMENT_FREE,
    CUMR_TORCH_SEGMENT_MAP,
    CUMR_TORCH_SEGMENT_UNMAP
} cumr_torch_action;

/* The first two may run under any lock of cumr's, and must not call it. */
typedef struct {
    void (*observe)(cumr_torch_action action, const cumr_torch_extent *extent);
    bool (*filter_takes)(void *filter, cumr_cuda_stream stream);
    cumr_status (*source_allocate)(void *source, size_t size, void **ptr);
    void (*source_free)(void *source, void *ptr);
    void (*drop)(void *filter_or_source);
} cumr_torch_host;

/* Before all else. It copies host, and opens no context. */
CUMR_API void cumr_torch_install(struct cumr_instance *instance, const cumr_torch_host *host);

/* Turns the calls of observe on or off. */
CUMR_API void cumr_torch_set_observed(bool is_observed);

/* Blocks */

/* size is above 0. The block's size is rounded up as PyTorch's statistics have it. A policy's free
 * uses the stream, so a block whose stream may end before that comes from a pool. */
CUMR_API cumr_status cumr_torch_allocate(int device, size_t size, cumr_cuda_stream stream,
                                         bool may_stream_end, cumr_torch_extent *block);

/* These fail with INVALID_ARGUMENT unless ptr is the start of a block that is allocated. Once
 * a block has been found with is_shared, its free calls cumr_torch_unshare. */
CUMR_API cumr_status cumr_torch_free(void *ptr, cumr_torch_extent *block);
CUMR_API cumr_status cumr_torch_find(void *ptr, bool is_shared, cumr_torch_extent *block);
CUMR_API cumr_status cumr_torch_record_stream(void *ptr, int stream_device,
                                              cumr_cuda_stream stream);

/* The second is set around what PyTorch allocates once and then uses for every model. That gets no
 * tag that can sleep. */
CUMR_API bool cumr_torch_tag_may_sleep(void);
CUMR_API void cumr_torch_allocate_for_all(bool is_so);

/* Finishes the frees whose recorded streams are done. Every allocation does so too. */
CUMR_API void cumr_torch_poll(int device);

/* Gives the device what pools without users hold, and with no pool's id all other unused memory. */
CUMR_API cumr_status cumr_torch_empty_cache(cumr_torch_pool_id pool);

/* Pools. A function that takes a filter or a source drops it in the end, also after a failure. */

/* Makes the pool or adds a user. With a source, a new pool's segments come from that. */
CUMR_API cumr_status cumr_torch_pool_retain(int device, cumr_torch_pool_id pool, void *source);
CUMR_API cumr_status cumr_torch_pool_release(int device, cumr_torch_pool_id pool);
CUMR_API cumr_status cumr_torch_pool_users(int device, cumr_torch_pool_id pool, int *users);

/* For a pool with no segments yet: they come from this policy, and not from the installed one. */
CUMR_API cumr_status cumr_torch_pool_set_policy(int device, cumr_torch_pool_id pool,
                                                struct cumr_instance *instance);

typedef enum {
    CUMR_TORCH_USE_ON_OOM, /* its free memory serves the requests that the policy cannot */
    CUMR_TORCH_NO_SPLIT    /* a block takes a whole segment */
} cumr_torch_pool_option;

CUMR_API cumr_status cumr_torch_pool_set(int device, cumr_torch_pool_id pool,
                                         cumr_torch_pool_option option, bool value);

/* Adds a user to the pool, and sends it the requests that the filter takes. The newest route is
 * asked first. current is the caller's stream, whose capture the route may be for. */
CUMR_API cumr_status cumr_torch_route_begin(int device, cumr_torch_pool_id pool, void *filter,
                                            cumr_cuda_stream current);
CUMR_API cumr_status cumr_torch_route_end(int device, cumr_torch_pool_id pool);

/* Makes a pool's block again as a snapshot had it, in memory that is free now. */
CUMR_API cumr_status cumr_torch_restore(const cumr_torch_extent *block);

/* Figures */

typedef struct {
    int64_t current, peak, added, removed;
} cumr_torch_gauge;

/* A block is active until its memory can be used again, and its requested bytes count as long. */
typedef enum {
    CUMR_TORCH_ALLOCATIONS,
    CUMR_TORCH_ALLOCATED_BYTES,
    CUMR_TORCH_ACTIVE,
    CUMR_TORCH_ACTIVE_BYTES,
    CUMR_TORCH_REQUESTED_BYTES,
    CUMR_TORCH_SEGMENTS,
    CUMR_TORCH_RESERVED_BYTES,
    CUMR_TORCH_GAUGES
} cumr_torch_gauge_kind;

typedef enum {
    CUMR_TORCH_RETRIES,
    CUMR_TORCH_OOMS,
    CUMR_TORCH_SYNCS,
    CUMR_TORCH_COUNTERS
} cumr_torch_counter;

typedef struct {
    cumr_torch_gauge gauges[CUMR_TORCH_GAUGES][3]; /* all, small and large */
    int64_t counters[CUMR_TORCH_COUNTERS];
} cumr_torch_stats;

typedef struct {
    cumr_torch_pool_id pool;
    cumr_torch_gauge reserved_bytes[3];
} cumr_torch_pool_stats;

/* None of these opens a context. The caller frees *pools, of which there are *count. */
CUMR_API cumr_status cumr_torch_get_stats(int device, cumr_torch_stats *stats);
CUMR_API cumr_status cumr_torch_get_pool_stats(int device, cumr_torch_pool_stats **pools,
                                               size_t *count);
CUMR_API cumr_status cumr_torch_reset_peaks(int device);
CUMR_API cumr_status cumr_torch_reset_totals(int device);
CUMR_API void cumr_torch_count(int device, cumr_torch_counter counter);
CUMR_API cumr_status cumr_torch_set_fraction(int device, double fraction);
CUMR_API cumr_status cumr_torch_get_limit(int device, size_t *limit, size_t *total_bytes);

/* The largest request that the device, the fraction and the policy's limits leave room for. */
CUMR_API cumr_status cumr_torch_largest_request(int device, cumr_cuda_stream stream, size_t *size);

typedef enum {
    CUMR_TORCH_SEGMENT, /* the blocks that follow it fill it without a gap */
    CUMR_TORCH_ALLOCATED,
    CUMR_TORCH_PENDING,
    CUMR_TORCH_INACTIVE
} cumr_torch_row_kind;

typedef struct {
    cumr_torch_row_kind kind;
    cumr_torch_extent extent;
    bool is_large, is_expandable; /* these three are a segment's */
    int serial;                   /* the order in which pools got theirs; else -1 */
} cumr_torch_row;

/* The segments of one pool, or with no pool's id all, by rising address. The caller frees *rows. */
CUMR_API cumr_status cumr_torch_snapshot(int device, cumr_torch_pool_id pool, cumr_torch_row **rows,
                                         size_t *count);

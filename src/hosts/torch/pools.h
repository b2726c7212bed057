/* Private pools, which graphs and MemPool use, and the routes that lead to them. */
#pragma once

#include "core/stream/captures.h"
#include "core/stream/stream.h"
#include "hosts/torch/segments.h"
#include "hosts/torch/spans.h"

typedef struct torch_pool {
    struct torch_pool *next;
    cumr_torch_pool_id id;
    torch_origin origin;
    int users;
    int calls; /* that are using its origin, without the lock */
    bool is_mem_pool, is_used_on_oom, is_unsplit;
    torch_arena *arenas;
    torch_segment *segments;
    void *free_spans;
    cumr_torch_gauge reserved_bytes[CUMR_SIZE_CLASSES];
} torch_pool;

typedef struct torch_route {
    struct torch_route *next;
    torch_pool *pool;
    void *filter;
    cumr_tag_id tag; /* for a thread with none, such as that of a captured backward pass */
    cumr_capture_watch watch;
} torch_route;

/* Those of one device. Neither a policy nor a source is called under the lock. */
typedef struct {
    alignas(CUMR_APART) _Atomic(torch_route *) routes;
    alignas(CUMR_APART) pthread_mutex_t lock;
    torch_pool *list;
    int last_run;
} torch_pools;

extern __attribute__((visibility("hidden"))) torch_pools torch_pools_of[CUMR_MAX_DEVICES];

static inline bool torch_has_routes(int device) {
    return atomic_load_explicit(&torch_pools_of[device].routes, memory_order_relaxed);
}

/* Under the lock. The pool of no id is for the streams that may end: it has no users, so what is
 * free in it goes back at each reclaim. NULL means no host memory. */
torch_pool *torch_pool_of_no_id(int device);

/* Unless it fails, the device's pools are locked, and the pool has users. */
cumr_status torch_pool_lock(int device, cumr_torch_pool_id id, torch_pool **pool);
cumr_status torch_pools_unlock(int device, cumr_status status);

/* pool_statistics.c. The first runs under the lock, and the others take it. */
void torch_pool_count(torch_pool *pool, const torch_segment *segment, bool is_gained);
void torch_pools_reset(int device, bool resets_peaks); /* or else the totals */
size_t torch_pools_free_bytes(int device);             /* in the device's memory */

/* The stream of a capture that a route is for and that is under way; else NULL. */
cumr_cuda_stream torch_capturing_stream(int device);

/* Frees the unused segments of the pools without users, after a wait for the device, and says
 * whether there were any. Those of another policy or a source are left unless may_call_out. It adds
 * to *bytes what the installed policy got. */
bool torch_pools_reclaim(int device, bool may_call_out, size_t *bytes);

/* pool_blocks.c. The block has its device, stream and sizes, and these give it a span. */

/* Leaves it without one if no route takes it, and its stream lasts or is capturing. */
cumr_status torch_pool_take_routed(torch_block *block, bool may_stream_end);

/* From the free memory of the pools that serve others when memory is out. */
bool torch_pool_take_spare(torch_block *block);

/* At the address and in the pool that it has. */
cumr_status torch_pool_take_at(torch_block *block);

void torch_pool_give(const torch_block *block);

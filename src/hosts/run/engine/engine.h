/* What counts, limits and serves a process's device memory under `cumr run`.
 *
 * It has a copy of cumr to itself, so that a program which uses cumr shares nothing with it. That
 * copy calls the driver directly, and its footprint is the one account of all kinds of memory. */
#pragma once

#include "core/allocation/failure.h"
#include "core/allocation/neighbours.h"
#include "core/device/charges.h"
#include "hosts/run/calls.h"

#include <cumr/policy.h>
#include <cumr/trace.h>

/* start.c */
typedef struct {
    size_t limit, share; /* CUMR_NO_LIMIT and RUN_WHOLE_DEVICE if there is none */
    const char *policy, *trace, *trace_folder;
    const cumr_setting *settings;
    size_t setting_count;
    bool has_stacks, is_quiet;
} run_terms;

/* clang-format off */
#define RUN_QUERIES(X) \
    X(context_device, cuCtxGetDevice, 2000) \
    X(primary_state, cuDevicePrimaryCtxGetState, 7000) \
    X(default_pool, cuDeviceGetDefaultMemPool, 11020) \
    X(array_needs, cuArrayGetMemoryRequirements, 11060) \
    X(mipmap_needs, cuMipmappedArrayGetMemoryRequirements, 11060) \
    X(graph_nodes, cuGraphGetNodes, 10000) \
    X(node_type, cuGraphNodeGetType, 10000) \
    X(node_allocation, cuGraphMemAllocNodeGetParams, 11040) \
    X(node_graph, cuGraphChildGraphNodeGetGraph, 10000)
/* clang-format on */

typedef struct {
#define RUN_QUERY_FIELD(field, name, version) PFN_##name##_v##version field;
    RUN_QUERIES(RUN_QUERY_FIELD)
#undef RUN_QUERY_FIELD
} run_queries;

extern run_terms run_job;
extern run_calls run_driver;        /* the functions that the hooks stand in front of */
extern run_queries run_ask;         /* more of the driver than cumr_driver has */
extern atomic_int run_device_count; /* 0 until the start */

/* Each puts its functions into the table. The last three are for a job with a policy. */
void run_add_device_calls(run_calls *calls);
void run_add_plain_calls(run_calls *calls);
void run_add_array_calls(run_calls *calls);
void run_add_pool_calls(run_calls *calls);
void run_add_virtual_calls(run_calls *calls);
void run_add_graph_calls(run_calls *calls);
void run_add_context_calls(run_calls *calls);
void run_add_peer_calls(run_calls *calls);
void run_add_capture_calls(run_calls *calls);
void run_add_pointer_calls(run_calls *calls);

/* Makes a call in relaxed capture mode, in which cumr's own calls ruin no capture. */
#define RUN_RELAXED(call)                                                                          \
    __extension__({                                                                                \
        CUstreamCaptureMode run_mode = CU_STREAM_CAPTURE_MODE_RELAXED;                             \
        cumr_driver.exchange_capture_mode(&run_mode);                                              \
        CUresult run_relaxed = (call);                                                             \
        cumr_driver.exchange_capture_mode(&run_mode);                                              \
        run_relaxed;                                                                               \
    })

static inline size_t run_round_up(size_t size, size_t unit) {
    return size > SIZE_MAX - unit ? size : (size + unit - 1) / unit * unit;
}

/* The driver takes plain memory of the device in pages of this size. */
#define RUN_PAGE ((size_t)2 << 20)

/* contexts.c. Where these give false, the driver will refuse the call itself. */
typedef struct {
    CUcontext context;
    int device;
} run_place;

bool run_primary_is_active(int device);
bool run_current_place(run_place *place);
bool run_place_of_context(CUcontext context, run_place *place);
bool run_place_of_stream(CUstream stream, run_place *place);

/* device.c */
cumr_status run_set_limits(void);
void run_narrow_nvml(const char *uuid, run_view *view);
CUresult run_precharge(int device, size_t bytes);

/* Replaces a precharge with the bytes that were taken. If those do not fit, it fails and leaves
 * nothing charged. */
CUresult run_settle(int device, size_t precharged, size_t bytes);

/* For a driver's call that has failed: it ends the precharge, and gives the result back. */
CUresult run_abandon(int device, size_t precharged, CUresult result);

/* After an attempt that found no memory: true if idle memory has gone back, of this process or of
 * its group. Else it counts a refusal. */
typedef struct {
    cumr_wait wait;
    bool has_reclaimed;
} run_shortage;
bool run_try_again(run_shortage *self, int device, size_t size, CUstream stream);

/* The attempt sets cumr's error if it finds no memory. */
#define RUN_ALLOCATE(device, size, stream, attempt)                                                \
    __extension__({                                                                                \
        run_shortage run_so_far = {cumr_wait_begin(), false};                                      \
        CUresult run_result;                                                                       \
        do run_result = (attempt);                                                                 \
        while (CUMR_UNLIKELY(run_result == CUDA_ERROR_OUT_OF_MEMORY) &&                            \
               run_try_again(&run_so_far, device, size, stream));                                  \
        run_result;                                                                                \
    })

/* table.c and ledger.c */
typedef enum {
    RUN_PLAIN = 1,        /* charged by the pages that it touches; managed memory too */
    RUN_POOLED = 2,       /* charged with its pool, which is the owner */
    RUN_LEFT_BY_POOL = 4, /* charged with what a destroyed pool has left, which is the owner */
    RUN_SERVED = 8,       /* the owner is the policy's resource */
    RUN_ARRAY = 16,
    RUN_PHYSICAL = 32,
    RUN_GRAPHS = 64, /* all graph memory of a device */
    RUN_POINTERS = RUN_PLAIN | RUN_POOLED | RUN_LEFT_BY_POOL | RUN_SERVED
} run_kind;

typedef struct {
    uintptr_t key; /* a device address, or else that of something in host memory; never 0 */
    size_t size;
    void *owner;
    CUcontext context; /* with which it ends, or NULL */
    uint64_t serial;
    int device;
    run_kind kind;
} run_block;

/* Blocks by key. Zeroed, it is empty. An entry moves when another is added or removed. */
typedef struct {
    run_block *entries;
    size_t capacity, count;
} run_table;

run_block *run_table_find(const run_table *self, uintptr_t key);
run_block *run_table_add(run_table *self, uintptr_t key); /* zeroed if new; NULL without memory */
void run_table_remove(run_table *self, run_block *entry);

/* The ledger has every live allocation, and tells the trace. A block is added after the driver has
 * made it and taken before the driver frees it, so no address is ever there twice. The first fails
 * only without host memory, and sets the error. */
bool run_ledger_add(run_block block, CUstream stream);
bool run_ledger_take(uintptr_t key, unsigned kinds, CUstream stream, run_block *block);

/* Takes the blocks that select accepts, and gives them to end. select runs under the ledger's lock,
 * at least once for each block. It may change a block's owner, or its kind among those of pools. */
void run_ledger_take_all(bool (*select)(run_block *block, void *user), void *user,
                         void (*end)(const run_block *block));
void run_ledger_visit(int device, cumr_holder_visitor visit, void *user); /* but for the policy's */
uint64_t run_ledger_last_serial(void);

bool run_ledger_find_served(uintptr_t address, run_block *block); /* the one that has that byte */

typedef struct {
    uint64_t allocations, live_blocks, live_bytes;
} run_totals;
run_totals run_ledger_totals(int device);

/* plain.c. It gives back the charge for a block whose memory is gone. */
void run_refund(const run_block *block);

/* lingering.c. The second refunds those that are gone, and says whether there were any. Unless it
 * is thorough, it stops at the first that is not. */
CUresult run_free_lingering(const run_block *block, CUstream stream);
bool run_sweep_lingering(bool is_thorough);

/* pools.c */
int run_device_of_pool(CUmemoryPool handle); /* or CUMR_NO_DEVICE */
void run_leave_destroyed_pool(const run_block *block);

/* graphs.c */
void run_graphs_refresh(int device);
bool run_graphs_trim(int device); /* true if any memory went back */

/* served.c. A size is not 0. The first two give false if the policy has ended with the process. */
bool run_serve(run_place place, size_t size, CUdeviceptr *ptr, CUresult *result);
bool run_serve_async(run_place place, size_t size, CUstream stream, CUdeviceptr *ptr,
                     CUresult *result);
CUresult run_free_served(const run_block *block);
CUresult run_free_served_async(const run_block *block, CUstream stream);
void run_give_back_served(const run_block *block); /* no work is using it */

/* Before a reset destroys the streams and events that the policy has on the device. */
void run_stop_serving(int device);

/* waits.c: the wait of cuMemFree, for the block's context and its device's peers. */
CUresult run_wait_as_free(int device, CUcontext context);

/* trace.c */
void run_trace(int device, cumr_trace_action action, uintptr_t ptr, size_t size, CUstream stream);
void run_trace_failure(int device, cumr_resource *mr, size_t size, CUstream stream);

/* report.c. The second says a thing once for each place that calls it. */
void run_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define RUN_SAY_ONCE(...)                                                                          \
    do {                                                                                           \
        static atomic_flag run_was_said = ATOMIC_FLAG_INIT;                                        \
        if (!atomic_flag_test_and_set(&run_was_said)) run_say(__VA_ARGS__);                        \
    } while (0)

void run_explain_refusal(int device, size_t size); /* the error has the cause */

/* mr is the policy that has refused it, or NULL. */
void run_count_refusal(int device, cumr_resource *mr, size_t size, CUstream stream);
void run_note_abandoned(const run_block *block); /* it ends with its context */
void run_measure_uncounted(int device);

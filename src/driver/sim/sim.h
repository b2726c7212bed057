/* The simulator's insides. One lock guards all of it; SIM_CALL takes it. */
#pragma once

#include "driver/sim/control.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define SIM_MIB ((size_t)1 << 20)

#define SIM_GRANULARITY (2 * SIM_MIB)

static inline size_t sim_round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

typedef struct sim_capture sim_capture;
typedef struct sim_graph sim_graph;
typedef struct sim_physical sim_physical;
typedef struct sim_pool sim_pool;
typedef struct sim_region sim_region;
typedef struct sim_stream sim_stream;
typedef struct sim_work sim_work;

/* A device is also its own primary context. */
typedef struct {
    size_t used, retains;
    uint32_t peers; /* that can reach its cuMemAlloc blocks, by sim_device_bit */
    sim_stream *legacy;
    sim_pool *default_pool;
    size_t graph_live, graph_reserved, graph_high[2];
} sim_device;

/* How much of each stream's captured work a point in a capture comes after. */
enum { SIM_CLOCK_STREAMS = 16 };
typedef struct {
    uint32_t work[SIM_CLOCK_STREAMS];
} sim_clock;

struct sim_stream {
    size_t references;
    uint64_t id;
    sim_device *device;
    bool blocking; /* synchronizes with the legacy stream */
    sim_work *first, *last;
    sim_stream *next_busy;
    sim_capture *capture;
    sim_stream *next_captured;
    unsigned number;
    sim_clock clock;
};

typedef enum {
    SIM_UNUSED,
    SIM_POOLED,
    SIM_SYNCHRONOUS,
    SIM_GRAPHS,
    SIM_IMPORTED, /* from another process's pool */
    SIM_MAPPING
} sim_region_kind;

typedef struct {
    CUmemLocation preferred, last_prefetch;
    uint32_t accessed_by;
    bool read_mostly;
} sim_managed;

/* A block, a mapping, or a reserved range of addresses. */
struct sim_region {
    sim_region_kind kind;
    uintptr_t start;
    size_t extent;
    size_t size; /* usable bytes; 0 for a free block or a mapping without access */
    sim_device *device;
    sim_physical *physical;
    uint32_t readers, writers; /* of a mapping or a graph's block, by sim_device_bit */
    sim_pool *pool;
    bool has_graph; /* the one that allocates it still exists */
    bool is_managed;
    sim_managed managed;
    off_t file_offset;   /* of a block that can be shared */
    uint64_t generation; /* times allocated */
    uint64_t retired;    /* frees that their streams have reached */
    size_t charged;      /* bytes of the pool that it occupies */
    uint64_t
        freed_on; /* the stream id of its pending free; for cuMemAlloc's, the ticket after it */
    sim_region *next;
};

/* Device memory as one piece of work saw it when queued. */
typedef struct {
    uintptr_t start; /* 0 if the work has no such side */
    sim_region *block;
    uint64_t generation;
} sim_operand;

typedef enum {
    SIM_NOTHING,
    SIM_GATE,
    SIM_WAIT,
    SIM_FILL,
    SIM_COPY,
    SIM_ALLOCATE,
    SIM_FREE
} sim_work_kind;

struct sim_work {
    sim_work *next;
    uint64_t ticket; /* rises over all streams, in the order of submission */
    sim_work_kind kind;
    sim_operand target, source;
    size_t size;
    uint32_t pattern;
    void *staged; /* owned copy of host data */
    void *host_target;
    const void *host_source;
    sim_stream *awaited; /* owned reference */
    uint64_t awaited_ticket;
    sim_graph *graph; /* owned reference, at the end of a launch */
};

/* Built as a library that stands in for the driver, it has the driver's symbols. */
#ifdef SIM_AS_LIBRARY
#define SIM_SYMBOL(name) __asm__(name) __attribute__((visibility("default")))
#else
#define SIM_SYMBOL(name)
#endif

#define SIM_DECLARE(field, name, version, suffix)                                                  \
    __typeof__(*(PFN_##name##_v##version)0) sim_##field SIM_SYMBOL(#name suffix);
CUMR_DRIVER_CALLS(SIM_DECLARE)
#undef SIM_DECLARE
CUresult sim_context_record_event(CUcontext context, CUevent handle) SIM_SYMBOL("cuCtxRecordEvent");
CUresult sim_location_get_pool(CUmemoryPool *handle, CUmemLocation *location,
                               CUmemAllocationType type) SIM_SYMBOL("cuMemGetMemPool");

/* state.c */
int sim_lock(void);
void sim_unlock(const int *guard);
CUresult sim_admit(void);
CUresult sim_admit_query(void);
void sim_unload(void); /* every call fails, as before the load */
bool sim_sleep(void);  /* unlocks until work has moved; false if nothing can be expected to */
void sim_wake(void);
void sim_violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *sim_handle_new(size_t size); /* zeroed, and for free; NULL without host memory */
bool sim_handle_add(void *handle); /* false without host memory */
bool sim_handle_exists(const void *handle);
void sim_handle_remove(const void *handle);

#define SIM_LOCKED() const int sim_guard __attribute__((cleanup(sim_unlock), unused)) = sim_lock()
#define SIM_TRY(call)                                                                              \
    do {                                                                                           \
        CUresult sim_result = (call);                                                              \
        if (sim_result != CUDA_SUCCESS) return sim_result;                                         \
    } while (0)
#define SIM_CALL()                                                                                 \
    SIM_LOCKED();                                                                                  \
    SIM_TRY(sim_admit())

/* For a call that goes on working after a device has faulted. */
#define SIM_QUERY()                                                                                \
    SIM_LOCKED();                                                                                  \
    SIM_TRY(sim_admit_query())

/* device.c */
sim_device *sim_device_at(int ordinal);                /* NULL if there is none */
sim_device *sim_locate(const CUmemLocation *location); /* the host counts as one more device */
int sim_device_ordinal(const sim_device *device);
sim_device *sim_current_device(void); /* NULL without a context */
sim_device *sim_host(void);
uint32_t sim_device_bit(const sim_device *device); /* the host's comes after all devices' */
size_t sim_device_free(const sim_device *device);
bool sim_device_has_room(const sim_device *device, size_t size); /* if its pools give back */
void sim_wait_for_device(const sim_device *device);

/* stream.c */
CUresult sim_stream_find(CUstream handle, sim_device *current, sim_stream **stream);
CUresult sim_stream_for_work(CUstream handle, sim_stream **stream);
void sim_stream_release(sim_stream *stream);

/* queue.c */
sim_stream *sim_busy_streams(void);
CUresult sim_submit(sim_stream *stream, const sim_work *work);
CUresult sim_submit_wait(sim_stream *stream, sim_stream *awaited, uint64_t ticket);
CUresult sim_join_implicit(sim_stream *stream);
uint64_t sim_last_ticket(void);
bool sim_has_reached(const sim_stream *stream, uint64_t ticket);
void sim_wait_for(sim_stream *stream, uint64_t ticket);

/* capture.c */
CUresult sim_capture_check_unsafe_call(void);
CUresult sim_capture_check_implicit(const sim_stream *stream);
CUresult sim_capture_forbid(sim_stream *stream);
CUresult sim_capture_forbid_device(const sim_device *device);
CUresult sim_capture_join(sim_stream *stream, uint64_t capture_id, const sim_clock *after);
CUresult sim_capture_add(sim_stream *stream, const sim_work *work);
CUresult sim_capture_ruin(uint64_t capture_id);
uint64_t sim_capture_id(const sim_stream *stream); /* 0 if it is not capturing */

/* graph.c */
sim_graph *sim_graph_new(void);
void sim_graph_unref(sim_graph *graph);
CUresult sim_graph_add(sim_graph *graph, const sim_work *work);
CUresult sim_graph_allocate(sim_stream *stream, size_t size, uint32_t peers, CUdeviceptr *ptr);
CUresult sim_graph_free(sim_stream *stream, sim_region *block);
void sim_graph_finish_free(const sim_work *work);
const sim_work *sim_graph_first_node(const sim_graph *graph);
CUresult sim_graph_upload(CUgraphExec handle);

/* synchronous.c */
void sim_synchronous_end(sim_region *block); /* with no wait */
CUresult sim_synchronous_free_later(sim_region *block);
void sim_synchronous_sweep(void); /* after a wait of the host's */

/* blocks.c */
sim_region *sim_block_take(size_t size, sim_region_kind kind, sim_device *device,
                           bool is_shareable);
void sim_block_return(sim_region *block);

/* backing.c. An offset is that of some memory, whose label lies before it. */
enum { SIM_LABEL_SPACE = 65536 }; /* a multiple of any page size */
typedef enum { SIM_LABEL_PHYSICAL = 1, SIM_LABEL_POOL, SIM_LABEL_POOL_BLOCK } sim_label_kind;
typedef struct {
    uint64_t magic, kind, size, generation;
    off_t pool_offset;
    CUmemLocation location;
} sim_label;

bool sim_backing_take(size_t size, off_t *offset);
bool sim_backing_map(uintptr_t start, size_t size, off_t offset, int protection);
void sim_backing_clear(off_t offset, size_t size); /* the label too */
bool sim_backing_label(off_t offset, sim_label label);
int sim_backing_export(off_t offset); /* -1 if no descriptor is left */
bool sim_backing_is_shared(off_t offset);
bool sim_backing_read_label(int fd, off_t offset, sim_label_kind kind, sim_label *label);

/* physical.c */
CUresult sim_physical_check_whole(CUmemGenericAllocationHandle handle, size_t offset, size_t size);
bool sim_physical_map(CUmemGenericAllocationHandle handle, sim_region *mapping);
CUresult sim_physical_retain(sim_physical *memory, CUmemGenericAllocationHandle *handle);
void sim_physical_unref(sim_physical *memory);
void sim_physical_sweep(void); /* ends what only other processes had kept */

/* memory.c. A tree owns copies of regions, and finds any that overlaps a range. */
extern void *sim_regions; /* the tree of blocks and mappings, in which sim_region_find looks */
sim_region *sim_tree_add(void **tree, const sim_region *value); /* NULL without host memory */
void sim_tree_delete(void **tree, sim_region *region);
sim_region *sim_tree_find(void *const *tree, uintptr_t start, size_t size);
sim_region *sim_region_find(uintptr_t start, size_t size);
CUresult sim_memory_submit(sim_stream *stream, sim_work work); /* its operands have only a start */
void sim_memory_run(const sim_work *work);
bool sim_memory_cancel(uintptr_t start, size_t size); /* true if queued work touched the range */

/* pool.c and pool_sharing.c */
CUresult sim_pool_unmap_import(sim_region *block);
CUresult sim_pool_free_at_once(sim_region *block);
void sim_pool_finish_free(const sim_work *work);
void sim_pools_synchronized(const sim_device *device);
void sim_pools_give_back(const sim_device *device);

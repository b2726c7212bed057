/* What all resources share, and the hooks by which a script takes part.
 *
 * Three counts keep a resource, each holding the next:
 *   holds       C's handles, raw pointers and buffers. They keep a script's table alive.
 *   references  also Lua's objects. When they are gone, the resource ends.
 *   watchers    only the struct's memory, for those who must be able to find that it has ended. */
#pragma once

#include "core/records/holders.h"
#include "core/records/ledger.h"
#include "core/records/request.h"

#include <cumr/ipc.h>
#include <cumr/managed.h>

/* From a free that has to wait for a capture to end. It never reaches a caller of cumr. */
#define CUMR_PUT_OFF ((cumr_status)-1)

/* From an adaptor's admit, for a request that a release could make room for. It is retried as a
 * lack of memory is, and then becomes REFUSED. */
#define CUMR_OVER_QUOTA ((cumr_status)-2)

#define CUMR_ASLEEP_TEXT "the buffer is asleep; wake it first"

typedef struct {
    const char *name;
    cumr_adaptor_callbacks on; /* an adaptor has only these, its name and perhaps an end */

    /* Sets ptr, and data or kind and backing, in a block that has its size. */
    cumr_status (*allocate)(cumr_resource *mr, cumr_block *block, const cumr_order *order);
    /* For native blocks. After a failure or CUMR_PUT_OFF it may be called again. */
    cumr_status (*free)(cumr_resource *mr, cumr_block *block, const cumr_order *order);
    cumr_status (*trim)(cumr_resource *mr, size_t keep_bytes); /* optional, as are the rest */
    size_t (*reserved_bytes)(cumr_resource *mr);               /* the physical memory it has */
    void (*end)(cumr_resource *mr);
    void (*dispose)(cumr_resource *mr); /* just before the struct is freed */
    bool frees_foreign;
    bool grows_unseen;    /* its reserved bytes change without cumr_footprint_changes */
    bool notifies;        /* it has news for its script, which a poll delivers */
    bool has_aliases;     /* from the start; see the resource's */
    bool is_graph_memory; /* a block's data is a cumr_graph_allocation */

    /* For memory that not every device may read and write. */
    cumr_status (*check_access)(const cumr_resource *mr, const cumr_block *block, uintptr_t ptr,
                                size_t size, int device, bool writes);

    /* For one that has a limit of its own. It lowers the room to what that leaves. */
    void (*measure)(cumr_resource *mr, const cumr_shortage *shortage, cumr_room *room);

    /* For one that reserves more than it hands out. It moves that out of the live bytes. */
    void (*subtract_idle)(cumr_resource *mr, cumr_memory_state *state);

    /* For memory that can sleep. The third says that all or part of a block has a new tag. */
    const struct cumr_sleep_ops *sleep;
    bool (*is_asleep)(const cumr_resource *mr, const cumr_block *block);
    void (*retag)(cumr_resource *mr, cumr_block *block, cumr_tag_id tag, bool is_whole);

    /* Between processes; both run inside a scope. The second sets ptr and data. */
    cumr_status (*export_range)(cumr_resource *mr, const cumr_block *block, uintptr_t ptr,
                                size_t size, cumr_ipc_descriptor **descriptor);
    cumr_status (*import)(cumr_resource *mr, cumr_block *block,
                          const cumr_ipc_descriptor *descriptor);

    /* For a resource that sees to record_stream itself. Otherwise the release's stream waits. */
    cumr_status (*record_stream)(cumr_resource *mr, cumr_block *block, const cumr_order *order);

    /* Whether a graph that still exists, and is not being captured on order, uses the block. */
    bool (*is_in_graph)(cumr_resource *mr, const cumr_block *block, const cumr_order *order);

    /* For a source whose own headers can stand in for the ledger entries of raw pointers. False
     * means that nothing happened. The first sets ptr, and the second size and tag; neither works
     * in a capture. The second takes the request's word for that only if it has an order. */
    bool (*allocate_raw)(cumr_resource *mr, cumr_request *request);
    bool (*release_raw)(cumr_resource *mr, cumr_request *request, const CUstream *stream);
    /* Sets size, tag and a borrowed order, and puts the pointer under other holds. */
    bool (*disown_raw)(cumr_resource *mr, cumr_request *request, cumr_holds *heir,
                       cumr_order *order);
    /* Fills in a block, which takes the header's place as the pointer's record. */
    bool (*surrender_raw)(cumr_resource *mr, uintptr_t ptr, cumr_block *block);
    /* The holds that a pointer was handed out under, or NULL. */
    cumr_holds *(*holder_of_raw)(cumr_resource *mr, uintptr_t ptr);
    /* The pointer that an address may lie in, or 0. */
    uintptr_t (*find_raw)(cumr_resource *mr, uintptr_t address);
    void (*visit_raw)(cumr_resource *mr, cumr_holder_visitor visit, void *user);
} cumr_resource_ops;

enum {
    CUMR_OVERRIDES_ALLOCATE = 1,
    CUMR_OVERRIDES_DEALLOCATE = 2,
    CUMR_OVERRIDES_ON_EXHAUSTED = 4,
    CUMR_OVERRIDES_TRIM = 8,
    CUMR_OVERRIDES_ALL = 15,
    CUMR_OVERRIDES_UNTRACKED = 16 /* a method can change unseen, and is looked up at each call */
};

enum { CUMR_RAW_RANGES = 2 };

typedef struct cumr_hooks cumr_hooks;
struct cumr_branch;
struct cumr_raw_release;

enum {
    CUMR_NOTIFY_ALL = 1,  /* that of all its resources, and not only of those that have asked */
    CUMR_NOTIFY_WAITS = 2 /* else it is left to another thread that is in the script */
};

typedef enum {
    CUMR_NOTICE_GIVEN,  /* it is delivered, or another thread will see to that */
    CUMR_NOTICE_QUEUED, /* this thread is in the script, and has to return first */
    CUMR_NOTICE_UNHEARD /* the script is gone */
} cumr_notice;

/* Another process wants that many bytes until the deadline; with none, it is the timer. */
typedef struct {
    size_t bytes;
    int64_t deadline;
} cumr_signal;

/* None is called under a lock of the core. */
typedef struct {
    /* Gives a buffer, or for a pointer may set the request's ptr instead. It does neither if
     * allocate turns out not to be overridden. */
    cumr_status (*allocate)(cumr_hooks *hooks, cumr_request *request, cumr_buffer **buffer);
    /* May leave it loose, with nothing done, to get it as a block instead. */
    cumr_status (*deallocate_raw)(cumr_hooks *hooks, struct cumr_raw_release *release);
    /* Takes a claimed block, which it must pass to release.h now or later. */
    cumr_status (*deallocate)(cumr_hooks *hooks, cumr_block *block);
    /* Releases what the script has dropped; true if it is worth allocating again. */
    bool (*reclaim)(cumr_hooks *hooks);
    cumr_status (*on_exhausted)(cumr_hooks *hooks, const cumr_shortage *shortage,
                                cumr_remedy *remedy);
    /* Leaves *has_run false if trim turns out not to be overridden, or the script is out of reach.
     * With is_unasked, so is one that is busy. */
    cumr_status (*trim)(cumr_hooks *hooks, size_t keep_bytes, bool is_unasked, bool *has_run);
    /* For a router that has not met the case: gives a branch, entered, or fails. */
    cumr_status (*route)(cumr_hooks *hooks, cumr_request *request, struct cumr_branch **branch);
    /* Has the script's news delivered: now if that is safe, else soon. how has CUMR_NOTIFY_ bits.
     */
    cumr_notice (*notify)(cumr_hooks *hooks, unsigned how);
    /* If the script made the call, writes where. False unless it did so for itself, and not for C.
     */
    bool (*describe_caller)(cumr_hooks *hooks, char *text, size_t size);
    /* From one of cumr's own threads, which need only watch the resource. True if the script has
     * heard of pressure by now. */
    bool (*signal)(cumr_hooks *hooks, const cumr_signal *signal);
    void (*unheld)(cumr_hooks *hooks);
    void (*dispose)(cumr_hooks *hooks);
} cumr_hook_functions;

struct cumr_hooks {
    const cumr_hook_functions *functions;
    const void *script; /* calls that this state makes go to the hooks whatever overrides says */
    atomic_uint overrides;
};

struct cumr_resource {
    const cumr_resource_ops *ops;
    cumr_context *context; /* NULL for no device */
    _Atomic(cumr_hooks *) hooks;
    cumr_resource *upstream;  /* of an adaptor, as are the next four */
    unsigned depth;           /* how many adaptors there are from here down */
    bool has_upstream_handle; /* else a reference */
    bool may_pass_through;    /* its upstream is no front, so it needs no record of a pointer */
    bool needs_address;       /* it or one beneath it must see a release before the source does */
    bool reaches_headers;     /* it, or the source that it passes through to, has allocate_raw */
    bool is_router;           /* see branch.h; it does not pass through as others do */
    size_t page_size;         /* of a source that gives each block whole pages; else 0 */
    struct {
        uintptr_t start;
        size_t size;
    } raw_ranges[CUMR_RAW_RANGES]; /* where the pointers of allocate_raw lie */
    unsigned access;
    cumr_location location; /* of a pool, or the one that managed memory prefers */
    bool is_ipc_enabled;
    atomic_bool is_open; /* a source, Quota or Stats sets this last, since other threads can find it
                            before */
    atomic_bool has_aliases; /* several of its blocks can have one address */
    bool is_ending;
    atomic_bool has_lost_block; /* another resource has freed one */

    alignas(CUMR_CACHE_LINE) atomic_size_t references;
    atomic_size_t watchers;
    cumr_lock handle_lock;
    size_t handles;
    cumr_resource *previous, *next;

    cumr_holds holds;
    cumr_ledger ledger;
};

/* Allocates a zeroed struct that begins with a cumr_resource, and has one handle. */
cumr_status cumr_resource_new(size_t size, const cumr_resource_ops *ops, cumr_context *context,
                              unsigned access, cumr_resource **made);

CUMR_INTERNAL void cumr_resource_ref(cumr_resource *mr);
CUMR_INTERNAL bool cumr_resource_try_ref(cumr_resource *mr);
CUMR_INTERNAL void cumr_resource_unref(cumr_resource *mr);
CUMR_INTERNAL void cumr_resource_watch(cumr_resource *mr);
CUMR_INTERNAL void cumr_resource_unwatch(cumr_resource *mr);

static inline bool cumr_resource_is_held(const cumr_resource *mr) {
    return mr->holds.shared != 0;
}

/* Calls visit on the live resources, under a lock, until it returns true. */
bool cumr_resource_visit(bool (*visit)(cumr_resource *mr, void *user), void *user);

/* A list of those that are wanted, each with a reference, or NULL for none or for lack of memory.
 * is_wanted runs under that lock. */
cumr_resource **cumr_resource_gather(bool (*is_wanted)(cumr_resource *mr, const void *user),
                                     const void *user, size_t *count);

/* Under the shard's lock: the block that a script means by an address and a size. */
static inline cumr_block *cumr_resource_find(const cumr_resource *mr, const cumr_shard *shard,
                                             uintptr_t ptr, size_t size) {
    return CUMR_UNLIKELY(atomic_load_explicit(&mr->has_aliases, memory_order_relaxed))
               ? cumr_shard_find_alias(shard, ptr, size)
               : cumr_shard_find(shard, ptr);
}

/* The hooks, if this call has to go through them. */
static inline cumr_hooks *cumr_resource_hooks_for(cumr_resource *mr, unsigned method) {
    cumr_hooks *hooks = atomic_load_explicit(&mr->hooks, memory_order_acquire);
    if (hooks && (atomic_load_explicit(&hooks->overrides, memory_order_relaxed) & method ||
                  hooks->script == cumr_thread_state.script))
        return hooks;
    return NULL;
}

static inline bool cumr_resource_is_overridden(cumr_resource *mr) {
    return cumr_resource_hooks_for(mr, CUMR_OVERRIDES_ALLOCATE | CUMR_OVERRIDES_DEALLOCATE);
}

/* Whether a deallocate override can do without a record of a pointer at its own level. */
static inline bool cumr_resource_releases_raw(const cumr_resource *mr, const cumr_hooks *hooks) {
    return mr->reaches_headers && !(hooks->overrides & CUMR_OVERRIDES_UNTRACKED) &&
           hooks->script != cumr_thread_state.script;
}

/* Whether a C caller's new pointer has to go by the script, or by this level's ledger for its sake.
 */
static inline bool cumr_resource_stops_pointers(cumr_resource *mr) {
    const cumr_hooks *hooks =
        cumr_resource_hooks_for(mr, CUMR_OVERRIDES_ALLOCATE | CUMR_OVERRIDES_DEALLOCATE);
    return hooks &&
           (hooks->overrides & CUMR_OVERRIDES_ALLOCATE || !cumr_resource_releases_raw(mr, hooks));
}

/* Whether a C caller's new pointer goes through this adaptor without leaving a record in it. */
static inline bool cumr_resource_passes_through(cumr_resource *mr) {
    return mr->may_pass_through && !cumr_resource_stops_pointers(mr);
}

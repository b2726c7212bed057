/* CachingMemoryResource. docs/cache.md describes the design.
 *
 * Locks: the cache's, then at most one stream's. Unless it says otherwise, a function here needs
 * the cache's lock and no stream's. The host's stream handles are used only in the call that
 * brought them; the cache remembers streams by id. */
#pragma once

#include "core/lifetime/resource.h"
#include "core/sleep/sleeper.h"
#include "core/stream/captures.h"
#include "core/stream/deferred.h"
#include "resources/cache/arena.h"
#include "resources/cache/heap.h"
#include "resources/cache/ring.h"
#include "resources/cache/timeline.h"
#include "resources/pages/pages.h"

#include <cumr/memory.h>

typedef struct cache cache;
typedef struct cache_pending cache_pending;

/* The stream of the call in progress. */
typedef struct {
    uint64_t id;
    CUstream handle; /* as the driver takes it on this thread */
    cumr_context *context;
    struct cache_stream *graph; /* if it is capturing */
} cache_caller;

enum { CACHE_STASH_SLOTS = 8, CACHE_WAITERS = 8, CACHE_SHORT_PAUSES = 4 };

typedef struct {
    size_t count, bytes;
    _Atomic size_t most_bytes;
    size_t live;  /* large blocks that the stream has allocated and not freed */
    size_t frees; /* since it last had none */
    size_t sizes[CACHE_STASH_SLOTS];
    cache_span *spans[CACHE_STASH_SLOTS];
} cache_stash;

/* A stream, or one stream's part in a capture. These are reused, and freed only with the cache. */
typedef struct cache_stream {
    alignas(CUMR_CACHE_LINE) cumr_lock lock; /* for the fields down to the arena */
    _Atomic unsigned marked_frees; /* how many more get a mark; until 0, the last covers them all */
    _Atomic uint64_t id;
    cumr_order order;  /* of the raw pointers that it allocated in its arena */
    size_t live_bytes; /* its share of the sum, which may be below zero */
    cache_timeline timeline;
    cache_stash stash;
    cache_arena arena;

    struct cache_stream *next;
    struct cache_stream *next_in_bucket; /* or among the spare records */
    cache_link in_named, in_with_superblocks, in_with_pending;
    CUstream handle; /* to compare; only the legacy stream's and cumr's own are ever used */
    cumr_context *context;
    size_t references; /* live blocks and calls that name it */
    struct {           /* the latest mark that some other streams have been made to wait for */
        uint64_t id, serial;
    } waiters[CACHE_WAITERS];
    size_t latest_superblock;
    bool is_own;        /* cumr created it */
    bool is_quiet;      /* it has not been looked up since its last turn in the ring */
    bool is_stuck;      /* only the last resort can give the mark that is wanted of it */
    bool has_lost_room; /* to another stream, since it last needed some */
    cache_pending *first_pending, *last_pending;

    /* While a graph exists: its only mark is done when the driver destroys it. */
    bool is_graph;
    unsigned long long capture_id;
    size_t promoted_bytes;
    cumr_order capture_stream; /* so that the capture counts as seen */
    cache_span *reusable;      /* large blocks that began and ended in the capture */
    cumr_deferred destroyed;
    cache *cache;
} cache_stream;

/* A page of a wing, as it sleeps. */
typedef struct {
    cumr_slumber slumber;
    cumr_physical *taken; /* for its waking, and not mapped yet */
    bool has_claim;       /* see core/sleep/copies.h */
} cache_nap;

/* What stands in a range for a page that has left the device. */
extern cumr_physical cache_absent_page;

/* See family.h. The last two are under the mutex, and the very last under the cache's lock too. */
typedef struct {
    _Atomic cumr_tag_id cohort;
    atomic_uint calls; /* allocations under way */
    atomic_size_t asleep_bytes;
    _Atomic int64_t used_at;
    atomic_bool is_closed;
    bool is_due, is_frozen;
} cache_wing;

/* A heap and the physical pages behind it. */
typedef struct {
    CUdeviceptr start;
    size_t size;
    size_t page_size;
    uintptr_t dense_end;   /* every page below it is mapped */
    cumr_physical **pages; /* NULL where there is none */
    cache_nap *naps;       /* of a wing */
    size_t page_count;     /* none has been mapped beyond it */
    cache_heap heap;
} cache_range;

/* How a block in the large range is found from the address at which it starts. */
typedef struct {
    cache_span *span;
    /* Its address, while its header is a ledger entry. A release claims it. */
    _Atomic uintptr_t raw;
} cache_start;

/* For the blocks that start in one MiB of it: one, until a small block has been promoted there. */
typedef struct {
    cache_start only;
    _Atomic(cache_start *) each; /* by unit */
} cache_starts;

enum { CACHE_UNITS_PER_MIB = CACHE_LARGEST_SMALL / CACHE_UNIT };
enum { CACHE_STREAM_SLOTS = 1024, CACHE_STREAM_BUCKETS = 4096, CACHE_ID_CLASSES = 4 };

#define CACHE_MULTI_STREAM UINT64_MAX

/* What every call reads is kept off the lines that are written under the lock.
 * NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
struct cache {
    cumr_resource base;
    size_t device_bytes;
    cache *head;                /* itself, unless it is a wing */
    _Atomic(cache *) next_wing; /* the head has a handle to each, and they watch it */
    _Atomic size_t limit;    /* its own, or else the device's memory; these change under the lock */
    _Atomic size_t capacity; /* what it grows to before it reclaims: that, or less for its quotas */
    atomic_bool has_limit;   /* the capacity is less than the device's memory */
    atomic_uint page_abilities;
    cache_superblock *superblocks;
    cache_starts *blocks;
    _Atomic(cache_stream *) recent[CACHE_STREAM_SLOTS];

    /* While one stream has had all large blocks, this is its id, its frees record no events and
     * the large heap has no pieces. Then it is CACHE_MULTI_STREAM for good. */
    _Atomic uint64_t sole_id;

    alignas(CUMR_CACHE_LINE) cumr_lock lock;
    /* A block from a stash may be requested at another size, which its stream makes up for. So the
     * first means something only in cache_live_bytes, and the second has the blocks' true sizes. */
    size_t large_live_bytes, large_span_bytes;
    size_t large_live_count, reserved_bytes, pending_bytes;
    cache_ring with_pending; /* streams; a graph's queue waits for its end */
    bool is_over_limit;      /* it was lowered below what the cache could give back */
    cache_pending *moved;    /* old addresses, during the take that moved their pages */
    cache_stream *sole;      /* kept until its free spans have a mark */
    cache_span *unmarked;    /* those spans, while it cannot be reached to make one */
    cache_range large, small;

    size_t quota_bytes, quotas_without_total; /* of the quotas that stand on it */
    atomic_size_t allowance;                  /* beyond those bytes, for requests in progress */
    bool has_other_users;                     /* that allocate past the quotas */

    atomic_size_t family_bytes; /* of a head: the pages that it and its wings have */
    pthread_mutex_t mutex;      /* a head's for making wings, and a wing's for sleep; recursive */
    cache_wing wing;

    size_t free_on_device;      /* when it was last asked, less what was taken since */
    size_t released_over_limit; /* since pages last went back */
    size_t wasted_units;        /* the sum over the superblocks */
    size_t usual_spare_bytes;   /* of arenas, as streams have shown by coming back for them */
    _Atomic(cache_start *) spare_starts;
    bool has_promoted;

    cache_stream *streams, *spare_records;
    cache_stream *uncaptured; /* stands for what host streams had queued before they captured */
    cache_stream *commons; /* has the superblocks that no stream does; nobody is using their room */
    cache_ring named, with_superblocks;
    size_t graph_count, stuck_count, usual_streams;
    uint64_t newest_retired_id[CACHE_ID_CLASSES], last_own_id;
    cache_stream *buckets[CACHE_STREAM_BUCKETS]; /* streams by id, and graphs by their capture's */
    cumr_capture_listener listener;
    atomic_size_t ended_graphs; /* whose references to the cache are still to be dropped */
    cumr_deferred graphs_ended, ending;
};

/* The driver's failures are reported under the lock, and the host's callback may call the cache. */
static inline void cache_lock(cache *self) {
    cumr_lock_acquire(&self->lock);
    cumr_thread_state.postpones_reports = true;
}

static inline void cache_unlock(cache *self) {
    cumr_thread_state.postpones_reports = false;
    cumr_lock_release(&self->lock);
    if (CUMR_UNLIKELY(cumr_thread_state.postponed)) cumr_report_postponed();
}

static inline bool cache_is_multi_stream(const cache *self) {
    return atomic_load_explicit(&self->sole_id, memory_order_relaxed) == CACHE_MULTI_STREAM;
}

static inline bool cache_range_has(const cache_range *range, uintptr_t ptr) {
    return ptr - range->start < range->size;
}

static inline cache_starts *cache_starts_of(const cache *self, uintptr_t ptr) {
    return &self->blocks[(ptr - self->large.start) / CACHE_LARGEST_SMALL];
}

/* NULL if that MiB has only the one. */
static inline cache_start *cache_unit_start(const cache_starts *starts, uintptr_t ptr) {
    cache_start *each = atomic_load_explicit(&starts->each, memory_order_acquire);
    return CUMR_UNLIKELY(each) ? &each[ptr / CACHE_UNIT % CACHE_UNITS_PER_MIB] : NULL;
}

/* Of a live block, which may be older than the starts of its MiB's units. */
static inline cache_start *cache_block_start(const cache *self, uintptr_t ptr) {
    cache_starts *starts = cache_starts_of(self, ptr);
    cache_start *entry = cache_unit_start(starts, ptr);
    return entry && entry->span ? entry : &starts->only;
}

static inline cache_superblock *cache_superblock_of(const cache *self, uintptr_t ptr) {
    return &self->superblocks[(ptr - self->small.start) / CACHE_SUPERBLOCK];
}

static inline uint32_t cache_unit_of(const cache *self, uintptr_t ptr) {
    return (uint32_t)((ptr - self->small.start) / CACHE_UNIT);
}

static inline cache_unit *cache_header_of(const cache *self, uintptr_t ptr) {
    return &cache_superblock_of(self, ptr)
                ->headers[cache_unit_of(self, ptr) % CACHE_SUPERBLOCK_UNITS];
}

/* Sleeps without the lock, so other threads go on meanwhile. */
static inline void cache_pause(cache *self, long nanoseconds) {
    cache_unlock(self);
    cumr_sleep(nanoseconds);
    cache_lock(self);
}

/* cache.c. With a head it makes a wing. */
extern const cumr_resource_ops cache_ops;
cumr_status cache_create(cumr_context *context, cache *head, size_t limit, cache **made);

/* Whether a trim has anything to look for. A sleeping page that is free goes in any case. */
static inline bool cache_has_more_than(const cache *self, size_t keep_bytes) {
    return self->reserved_bytes > keep_bytes || self->wing.asleep_bytes;
}

/* What the rest of its family leaves it of a limit. */
static inline size_t cache_own_part(const cache *self, size_t limit) {
    return cumr_less(limit, cumr_less(self->head->family_bytes, self->reserved_bytes));
}

/* limit.c */
cumr_status cache_check_limit(size_t limit);
void cache_store_limit(cache *self, size_t limit);
size_t cache_page_size_for(size_t capacity, bool has_limit);
void cache_measure(cumr_resource *mr, const cumr_shortage *shortage, cumr_room *room); /* no lock */

/* While the cache is over its limit: the first gives back what it can at once, and the second does
 * so if enough has been released since. The third says whether a new block would fit under it. */
void cache_shed(cache *self, const cache_caller *caller);
void cache_shed_after_release(cache *self, size_t size, const cache_caller *caller);
bool cache_fits_lowered_limit(cache *self, size_t size, const cache_caller *caller);

/* It needs no lock. As cache_allocate for a block that gets a ledger entry, but it goes beyond what
 * the quotas on the cache add up to if nothing else helps. */
cumr_status cache_allocate_entry(cache *self, size_t size, const cache_caller *caller,
                                 uintptr_t *ptr);

/* Whether a request that finds no room may make the host wait, or use the last resort. Growing is
 * better than either, until the cache would have twice what its quotas add up to. */
bool cache_must_not_grow(const cache *self, size_t size);

/* Gives an empty range the pages that suit the limit. */
void cache_fit_pages_to_limit(cache *self);

/* addresses.c, in a scope. */
cumr_status cache_open_ranges(cache *self);

/* shortage.c. It needs no lock, sets the message and returns the status. */
cumr_status cache_explain_shortage(cache *self, size_t size);

static inline size_t cache_room(const cache *self, size_t reserved_bytes) {
    size_t limit = self->limit;
    return limit > reserved_bytes ? limit - reserved_bytes : 0;
}

/* streams.c */
static inline _Atomic(cache_stream *) *cache_stream_slot(cache *self, uint64_t id) {
    return &self->recent[id * 0x9E3779B97F4A7C15ULL >> 54];
}

/* Needs no lock, and returns with the stream's; NULL if the stream has to be looked for. */
static inline cache_stream *cache_stream_lock_recent(cache *self, uint64_t id) {
    cache_stream *stream = atomic_load_explicit(cache_stream_slot(self, id), memory_order_acquire);
    if (CUMR_UNLIKELY(!stream)) return NULL;
    cumr_lock_acquire(&stream->lock);
    if (atomic_load_explicit(&stream->id, memory_order_relaxed) == id) return stream;
    cumr_lock_release(&stream->lock);
    return NULL;
}

cumr_status cache_stream_get(cache *self, const cache_caller *caller, cache_stream **found);

cache_stream *cache_stream_find(cache *self, uint64_t id); /* NULL if it has no record */

/* A record that no caller's id finds. The second gives it back for reuse, once it has no superblock
 * and no marks to come. */
cumr_status cache_stream_get_unnamed(cache *self, cumr_context *context, cache_stream **stream);
void cache_stream_put_unnamed(cache *self, cache_stream *stream);

static inline cache_stream **cache_bucket(cache *self, uint64_t key) {
    return &self->buckets[key * 0x9E3779B97F4A7C15ULL >> 52];
}

void cache_bucket_add(cache *self, uint64_t key, cache_stream *stream);
void cache_bucket_remove(cache *self, uint64_t key, const cache_stream *stream);

/* marks.c. The first three need the stream's lock and not the cache's. Where a blocking stream's
 * capture keeps the legacy stream from being used, the result is CUMR_PUT_OFF. */
cumr_status cache_mark_caller_locked(cache_stream *stream, const cache_caller *caller,
                                     cache_mark *mark);
void cache_mark_if_wanted(cache_stream *stream, const cache_caller *caller);
void cache_mark_for_free(cache_stream *stream, const cache_caller *caller);
cumr_status cache_mark_caller(cache_stream *stream, const cache_caller *caller, cache_mark *mark);

void cache_mark_visit(cache_stream *stream, const cache_caller *caller); /* if a mark is wanted */

/* Marks a stream that is not the caller's. If its handle cannot be used, that takes the last
 * resort: an event for the whole context, and no capture in sight. */
bool cache_mark_absent(cache_stream *stream, bool last_resort, cache_mark *mark);

/* The mark that the stream's next call, or the last resort, will issue. */
cache_mark cache_mark_promise(cache_stream *stream);

/* Marks the caller's stream, and then that many more of its frees. */
void cache_mark_next_frees(cache_stream *stream, const cache_caller *caller, unsigned count);

/* One that covers all that the stream has freed, but for its stash. The first is issued, if it can
 * be had as cache_mark_absent's can. The second may be a promise, and needs the stream's lock. */
bool cache_mark_frees(cache_stream *stream, bool last_resort, cache_mark *mark);
cache_mark cache_mark_frees_locked(cache_stream *stream);

/* These need no lock. */
bool cache_mark_is_wanted(cache_stream *stream);
cache_mark cache_mark_last(cache_stream *stream);
cumr_status cache_mark_sync(const cache_mark *mark);
bool cache_mark_is_done(const cache_mark *mark);
cumr_status cache_marks_wait(const cache_caller *caller, const cache_mark *marks, size_t count);

/* pending.c: memory that is out of use until some marks are done. */
typedef enum { CACHE_SMALL_BLOCKS, CACHE_SPAN, CACHE_OLD_ADDRESS } cache_pending_kind;

struct cache_pending {
    cache_pending *next;
    cache_pending_kind kind;
    cache_range *range;
    cache_span *span;
    uintptr_t ptr; /* of a small block, or with is_chain of the first in a detached chain */
    bool is_chain;
    size_t bytes; /* for pending_bytes */
    size_t count;
    cache_mark marks[];
};

cache_pending *cache_pending_new(size_t most_marks);
cache_pending *cache_pending_for_pieces(const cache_span *span);
void cache_pending_add(cache *self, cache_pending *entry);
void cache_pending_add_span(cache *self, cache_pending *entry, cache_range *range,
                            cache_span *span);

/* True if any entry got further. The second looks at a few streams' queues, each in its turn. */
bool cache_pending_poll(cache *self);
bool cache_pending_poll_some(cache *self);
void cache_pending_poll_stream(cache *self, cache_stream *stream);
cache_stream *cache_pending_turn(cache *self);
bool cache_pending_will_advance(cache *self); /* without a new mark */

/* Whether a wait on the host would free an entry of that kind. */
bool cache_pending_has(cache *self, cache_pending_kind kind);

/* Puts the spans back to use although their work is not done, by making the caller wait for it. */
cumr_status cache_pending_force(cache *self, const cache_caller *caller);

/* Forgets every entry, at the cache's end. */
void cache_pending_discard(cache *self);

/* pages.c */
cumr_status cache_range_open(cache_range *range, size_t page_size); /* once it has addresses */
void cache_range_close(cache *self, cache_range *range);

/* These need no lock, and run in a scope. A new page counts towards the family's
 * limit. The third asks the driver, and gives at least wanted if that fails. */
cumr_status cache_create_page(cache *self, size_t size, cumr_physical **physical);
cumr_status cache_map_pages(const cache *self, const cache_range *range, size_t page,
                            cumr_physical *const *physical, size_t count);
size_t cache_room_on_device(const cache *self, size_t wanted);

/* For a page of a wing whose contents are of no more use. */
void cache_drop_copy(const cache_range *range, size_t page);

/* How many pages that lie wholly in a free span a part of it would touch. */
size_t cache_whole_pages_touched(const cache_range *range, const cache_span *span, uintptr_t start,
                                 uintptr_t end);

/* False if nothing of the span is mapped. */
bool cache_last_mapped_run(const cache_range *range, const cache_span *span, uintptr_t *start,
                           uintptr_t *end);
bool cache_is_mapped(const cache_range *range, uintptr_t start, uintptr_t end);
size_t cache_largest_mapped(const cache_range *range);

/* Backs part of a free span with memory. With may_move, idle pages are brought from elsewhere when
 * no new ones can be had, along with their pieces. *span follows the part if it is cut. */
cumr_status cache_populate(cache *self, cache_range *range, cache_span **span, uintptr_t start,
                           uintptr_t end, bool may_move);

void cache_finish_moves(cache *self); /* once that header is no longer needed */

/* Gives the device the pages that nobody is using, down to keep_bytes. Sets *is_unfinished if some
 * that it would have given still have work pending. */
cumr_status cache_release_pages(cache *self, cache_range *range, size_t keep_bytes,
                                bool *is_unfinished);

/* multi_stream.c: from one stream to several, and getting memory back from streams. */
cumr_status cache_admit(cache *self, const cache_caller *caller); /* before a large operation */
cumr_status cache_go_multi_stream(cache *self, const cache_caller *caller); /* caller may be NULL */

/* Makes a stream's empty superblocks and its stash pending, and issues the mark that is wanted of
 * it. */
void cache_collect_from(cache *self, cache_stream *stream, const cache_caller *caller,
                        bool last_resort);
void cache_collect_all(cache *self, const cache_caller *caller, bool last_resort);

void cache_collect_stash(cache *self, cache_stream *stream);
void cache_keep_promise(cache *self, cache_stream *stream, const cache_caller *caller,
                        bool last_resort);

/* If much is pending, issues the marks that are wanted of streams within reach. It may let go of
 * the lock for a moment. */
void cache_keep_promises(cache *self, const cache_caller *caller);

/* superblocks.c. They come to an arena, and leave it for the heap or, with live blocks, for the
 * commons. */
cumr_status cache_superblock_add(cache *self, cache_stream *stream, size_t size,
                                 const cache_caller *caller, bool may_reclaim);

/* Gives the stream a superblock of the commons that has room for size. The second first takes what
 * other streams have to spare, if that is much and the cache would have to grow. */
bool cache_superblock_adopt(cache *self, cache_stream *stream, size_t size);
bool cache_superblock_adopt_idle(cache *self, cache_stream *stream, size_t size);

/* Takes the stream's superblocks that have a free block of that many units; with 0, all. */
void cache_superblocks_collect(cache *self, cache_stream *stream, unsigned units);
void cache_superblocks_free_pending(cache *self, const cache_pending *entry);
void cache_superblock_note_need(cache *self, cache_stream *stream);
size_t cache_tolerated_spare(const cache *self); /* free bytes in all arenas together */

/* small.c: a small block that its stream's arena has no room for. It needs no lock. */
cumr_status cache_allocate_small_slowly(cache *self, size_t size, const cache_caller *caller,
                                        const cumr_request *raw, uintptr_t *ptr);

/* take.c. It returns a span whose pieces the caller must wait for. With may_reclaim it does all
 * that it can before it fails, and may let go of the lock for a while. */
cumr_status cache_take(cache *self, cache_range *range, size_t size, const cache_caller *caller,
                       bool may_reclaim, cache_span **span);

/* Waits for every mark that has been issued, without the lock. */
cumr_status cache_wait_on_host(cache *self);

/* blocks.c. These need no lock. With raw, the header is to stand in for a ledger entry, and
 * only the quick way is tried. */
cumr_status cache_allocate(cache *self, size_t size, const cache_caller *caller,
                           const cumr_request *raw, uintptr_t *ptr);

/* A small block in the large range. */
cumr_status cache_promote(cache *self, size_t size, const cache_caller *caller,
                          const cumr_request *raw, bool may_reclaim, uintptr_t *ptr);
bool cache_take_small(cache *self, cache_stream *stream, size_t size, const cumr_request *raw,
                      uintptr_t *ptr);

/* With the cache's lock. After a failure the span is back in its heap. */
cumr_status cache_wait_for_superblock(cache *self, cache_span *span, const cache_caller *caller);

/* Frees a block that only the caller's stream has used. */
cumr_status cache_free_large(cache *self, uintptr_t ptr, const cache_caller *caller);

/* With the cache's lock: the block is no longer live, and entry has it until its marks are done. */
void cache_retire(cache *self, uintptr_t ptr, cache_pending *entry);

/* With the cache's lock: the span is no longer a live block. */
static inline void cache_forget_span(cache *self, const cache_span *span) {
    CUMR_ASSERT(self->lock.taken && !span->is_free);
    CUMR_ASSERT(self->large_live_count && self->large_span_bytes >= span->size);
    self->large_live_bytes -= span->requested;
    self->large_span_bytes -= span->size;
    self->large_live_count--;
}

/* With only the owner's lock. */
static inline void cache_free_small(cache *self, cache_stream *owner, uintptr_t ptr) {
    CUMR_ASSERT(owner->lock.taken && cache_superblock_of(self, ptr)->owner == owner);
    cache_unit *block = cache_header_of(self, ptr);
    owner->live_bytes -= cache_unit_requested(block);
    cache_arena_give(&owner->arena, block, cache_unit_of(self, ptr));
}

/* stash.c. These need only the stream's lock. The last returns how many spans it put in the array;
 * all that come out are live blocks again. */
bool cache_stash_put(cache_stream *stream, cache_span *span);
cache_span *cache_stash_take(cache_stream *stream, size_t size);
size_t cache_stash_empty(cache_stream *stream, cache_span **spans);
void cache_stash_resize(cache_stream *stream, size_t live_bytes); /* needs no lock */

/* graphs.c */
cumr_status cache_graph_get(cache *self, cache_caller *caller, const cumr_order *order);
void cache_graph_expect(cumr_capture_listener *listener, const cumr_order *order); /* no lock */
void cache_graph_let_go(cache *self, cache_stream *graph); /* of one reference */
cache_span *cache_graph_best_fit(const cache_stream *graph, size_t size);
cache_span *cache_graph_reuse(cache *self, cache_stream *graph, size_t size);
void cache_graph_keep(cache *self, cache_stream *graph, cache_span *span);

/* raw.c: the ops for pointers whose headers are their ledger entries. They need no lock. */
bool cache_identify_quickly(const cumr_order *order, cache_caller *caller);
bool cache_allocate_raw(cumr_resource *mr, cumr_request *request);
bool cache_release_raw(cumr_resource *mr, cumr_request *raw, const CUstream *stream);
bool cache_disown_raw(cumr_resource *mr, cumr_request *raw, cumr_holds *heir, cumr_order *order);
bool cache_surrender_raw(cumr_resource *mr, uintptr_t ptr, cumr_block *block);
cumr_holds *cache_holder_of_raw(cumr_resource *mr, uintptr_t ptr);
uintptr_t cache_find_raw(cumr_resource *mr, uintptr_t address);

/* holders.c. They need no lock. */
void cache_visit_raw(cumr_resource *mr, cumr_holder_visitor visit, void *user);
void cache_subtract_idle(cumr_resource *mr, cumr_memory_state *state);

/* export.c. They need no lock. */
cumr_status cache_export(cumr_resource *mr, const cumr_block *block, uintptr_t ptr, size_t size,
                         cumr_ipc_descriptor **descriptor);
cumr_status cache_refuse_import(cumr_resource *mr, cumr_block *block,
                                const cumr_ipc_descriptor *descriptor);

/* upkeep.c. Only the first two need the lock, and they alone leave out the wings. The second may
 * let go of it. */
size_t cache_live_bytes(cache *self);
cumr_status cache_trim_own(cache *self, size_t keep_bytes, bool last_resort);
void cache_read_usage(cache *self, cumr_cache_usage *usage);
cumr_status cache_trim(cumr_resource *mr, size_t keep_bytes);
void cache_end(cumr_resource *mr);

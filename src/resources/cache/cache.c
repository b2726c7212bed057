/* The cache as a resource: its creation, and the ops for blocks that are in the ledger. */
#include "resources/cache/family.h"

#include "core/base/values.h"
#include "core/lifetime/beneath.h"
#include "core/lifetime/front.h"
#include "core/stream/deferred.h"
#include "resources/cache/interface.h"
#include "resources/source/source.h"

#include <stdlib.h>

/* A stream besides the releasing one, or a graph, that a block must outlast. */
typedef struct block_user {
    struct block_user *next;
    cache_stream *stream;
    bool is_graph;  /* when it was listed */
    bool is_origin; /* the block was allocated in that capture */
} block_user;

static cumr_status identify_in_use(cache *self, const cumr_order *order, const cumr_use *use,
                                   cache_caller *caller) {
    *caller = (cache_caller){.handle = use->handle, .context = order->context};
    if (!use->capturing)
        return cumr_stream_identify(order->context, cumr_bind_token(use->handle), &caller->id);
    if (use->lapsed || cumr_is_legacy(use->handle)) return CUMR_PUT_OFF;
    cache_lock(self);
    cumr_status status = cache_graph_get(self, caller, order);
    cache_unlock(self);
    return status;
}

/* A lapsed stream's stand-in counts as a stream of its own. */
static cumr_status identify(cache *self, const cumr_order *order, cache_caller *caller) {
    if (cache_identify_quickly(order, caller)) return CUMR_OK;
    return CUMR_IN_USE(use, order, CUMR_USE_CONTEXT | CUMR_USE_CHECK_CAPTURE,
                       identify_in_use(self, order, &use, caller));
}

bool cumr_cache_is_small(size_t size) {
    return size <= CACHE_LARGEST_SMALL;
}

bool cumr_cache_reuses_in_capture(cumr_resource *mr, const cumr_request *request) {
    cumr_tag_id cohort = cumr_sleep_cohort_of(request->tag);
    cache *self = cohort ? cache_wing_find((cache *)mr, cohort) : (cache *)mr;
    size_t size = request->size;
    cache_caller caller;
    if (!self || identify(self, request->order, &caller) != CUMR_OK || !caller.graph) return false;
    cache_lock(self);
    bool is_found = cache_graph_best_fit(caller.graph, size) != NULL;
    cache_unlock(self);
    return is_found;
}

static void add_user(cumr_block *block, block_user *unused, cache_stream *stream, bool is_origin) {
    *unused = (block_user){block->data, stream, stream->is_graph, is_origin};
    block->data = unused;
    stream->references++;
}

static void drop_users(cache *self, cumr_block *block) {
    while (block->data) {
        block_user *old = block->data;
        block->data = old->next;
        if (old->is_graph) cache_graph_let_go(self, old->stream);
        else old->stream->references--;
        free(old);
    }
}

static cumr_status explain(cache *self, size_t size, cumr_status status) {
    if (status == CUMR_PUT_OFF)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "the stream cannot be used now: a capture that involves it has failed, or "
                         "is on another stream");
    return cumr_source_is_exhausted(status) ? cache_explain_shortage(self, size) : status;
}

static cumr_status allocate_in_capture(cache *self, cumr_block *block, const cache_caller *caller) {
    block_user *origin = malloc(sizeof *origin);
    if (!origin) return CUMR_NO_HOST_MEMORY();
    cumr_status status = cache_allocate_entry(self, block->size, caller, &block->ptr);
    if (status != CUMR_OK) {
        free(origin);
        return status;
    }
    cache_lock(self);
    add_user(block, origin, caller->graph, true);
    cache_unlock(self);
    return CUMR_OK;
}

static cumr_status free_block(cumr_resource *mr, cumr_block *block, const cumr_order *order);

static cumr_status take_block(cache *self, cumr_block *block, const cumr_order *order) {
    cache_caller caller;
    cumr_status status = identify(self, order, &caller);
    if (status == CUMR_OK)
        status = caller.graph ? allocate_in_capture(self, block, &caller)
                              : cache_allocate_entry(self, block->size, &caller, &block->ptr);
    if (CUMR_UNLIKELY(status != CUMR_OK)) return status;
    if (CUMR_UNLIKELY(order->stream && cumr_stream_has_lapsed(order->stream))) {
        /* The host's stream will not wait for what its stand-in was made to. */
        status = cumr_order_sync(order);
        if (status != CUMR_OK) free_block(&self->head->base, block, order);
    }
    return status;
}

static cumr_status allocate_block(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    cumr_tag_id cohort = cumr_sleep_cohort_of(block->tag);
    cache *self = (cache *)mr;
    if (CUMR_UNLIKELY(cohort)) {
        cumr_sleep_note_served(block->tag, cohort);
        CUMR_TRY(cache_wing_enter(self, cohort, &self));
    }
    cumr_error_clear(); /* a full cache sets no error, and an earlier call's would mislead */
    cumr_status status = take_block(self, block, order);
    if (CUMR_UNLIKELY(cohort)) cache_wing_leave(self);
    return CUMR_UNLIKELY(status != CUMR_OK) ? explain(self, block->size, status) : CUMR_OK;
}

/* What was queued before the capture began has to be waited for too, and a capturing stream cannot
 * be asked its id. One of cumr's own knows it; for a host's, only the last resort will do. */
static cumr_status find_uncaptured(cache *self, const cache_caller *caller, cache_stream **found) {
    const cumr_stream *own = caller->graph->capture_stream.stream;
    if (own && own->kind == CUMR_STREAM_OWNED)
        return cache_stream_get(self, &(cache_caller){own->id, own->handle, own->context, NULL},
                                found);
    if (!self->uncaptured)
        CUMR_TRY(cache_stream_get_unnamed(self, self->base.context, &self->uncaptured));
    *found = self->uncaptured;
    return CUMR_OK;
}

static cumr_status mark_release(cache *self, const cache_caller *caller, cache_pending *entry) {
    cache_stream *stream;
    if (!caller->graph) {
        CUMR_TRY(cache_stream_get(self, caller, &stream));
        return cache_mark_caller(stream, caller, &entry->marks[entry->count++]);
    }
    CUMR_TRY(find_uncaptured(self, caller, &stream));
    entry->marks[entry->count++] = cache_mark_promise(stream);
    entry->marks[entry->count++] = cache_mark_promise(caller->graph);
    return CUMR_OK;
}

/* With the cache's lock. */
static cumr_status free_when_done(cache *self, cumr_block *block, const cache_caller *caller) {
    size_t count = 2;
    for (const block_user *user = block->data; user; user = user->next) count++;
    cache_pending *entry = cache_pending_new(count);
    if (!entry) return CUMR_NO_HOST_MEMORY();
    cumr_status status = mark_release(self, caller, entry);
    if (status != CUMR_OK) {
        free(entry);
        return status;
    }
    for (const block_user *user = block->data; user; user = user->next) {
        bool is_ended_graph = user->is_graph && !user->stream->is_graph;
        if (is_ended_graph || user->stream->id == caller->id) continue;
        cache_mark *mark = &entry->marks[entry->count++];
        if (!cache_mark_absent(user->stream, false, mark)) *mark = cache_mark_promise(user->stream);
    }
    drop_users(self, block);
    cache_retire(self, block->ptr, entry);
    if (self->is_over_limit) cache_shed_after_release(self, block->size, caller);
    return CUMR_OK;
}

/* With the cache's lock. Whether anything but the caller's stream may still touch the block. */
static bool has_other_users(const cumr_block *block, const cache_caller *caller) {
    bool is_callers = !caller->graph;
    for (const block_user *user = block->data; user; user = user->next) {
        if (user->stream->id == caller->id) is_callers |= user->is_origin;
        else if (!user->is_graph || user->stream->is_graph) return true;
    }
    return !is_callers;
}

/* False if the block is in another stream's arena. */
static bool free_into_own_arena(cache *self, uintptr_t ptr, const cache_caller *caller) {
    cache_stream *owner = cache_superblock_of(self, ptr)->owner;
    cumr_lock_acquire(&owner->lock);
    bool is_own = owner->id == caller->id && cache_superblock_of(self, ptr)->owner == owner;
    if (is_own) {
        cache_mark_for_free(owner, caller);
        cache_free_small(self, owner, ptr);
    }
    cumr_lock_release(&owner->lock);
    return is_own;
}

static cumr_status give_block(cache *self, cumr_block *block, const cumr_order *order) {
    cache_caller caller;
    bool is_small = cache_range_has(&self->small, block->ptr);
    cumr_status status = identify(self, order, &caller);
    if (status == CUMR_OK && !block->data && !caller.graph) {
        if (!is_small) return cache_free_large(self, block->ptr, &caller);
        if (free_into_own_arena(self, block->ptr, &caller)) return CUMR_OK;
    }
    cache_lock(self);
    bool is_alone = status == CUMR_OK && !has_other_users(block, &caller);
    bool is_plain_large = is_alone && !is_small && !caller.graph;
    if (is_alone && !is_small && caller.graph)
        cache_graph_keep(self, caller.graph, cache_block_start(self, block->ptr)->span);
    else if (status == CUMR_OK && !is_plain_large &&
             !(is_alone && free_into_own_arena(self, block->ptr, &caller)))
        status = free_when_done(self, block, &caller);
    if (cumr_source_is_done_with_block(&self->head->base, status)) drop_users(self, block);
    cache_unlock(self);
    return is_plain_large ? cache_free_large(self, block->ptr, &caller) : status;
}

static cumr_status free_block(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    cache *self = cache_owner(mr, block->ptr);
    cumr_status status = give_block(self, block, order);
    if (CUMR_UNLIKELY(self != self->head && self->wing.asleep_bytes))
        cache_wing_drop_copies_if_empty(self);
    return status;
}

/* With the cache's lock. The call is a chance to mark the stream for blocks released earlier. */
static cumr_status record_caller(cache *self, cumr_block *block, const cache_caller *caller) {
    cache_stream *stream;
    CUMR_TRY(cache_stream_get(self, caller, &stream));
    cache_mark_visit(stream, caller);
    for (const block_user *user = block->data; user; user = user->next)
        if (user->stream == stream) return CUMR_OK;
    block_user *unused = malloc(sizeof *unused);
    if (!unused) return CUMR_NO_HOST_MEMORY();
    add_user(block, unused, stream, false);
    return CUMR_OK;
}

static cumr_status record_stream(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    cache *self = cache_owner(mr, block->ptr);
    cache_caller caller;
    CUMR_TRY(explain(self, 0, identify(self, order, &caller)));
    cache_lock(self);
    cumr_status status = record_caller(self, block, &caller);
    cache_unlock(self);
    return status;
}

static bool is_in_graph(cumr_resource *mr, const cumr_block *block, const cumr_order *order) {
    cache *self = cache_owner(mr, block->ptr);
    cache_caller caller;
    if (!block->data) return false;
    if (identify(self, order, &caller) != CUMR_OK) caller.graph = NULL;
    cache_lock(self);
    const block_user *user = block->data;
    while (user && !(user->is_graph && user->stream->is_graph && user->stream != caller.graph))
        user = user->next;
    cache_unlock(self);
    return user != NULL;
}

static size_t reserved_bytes(cumr_resource *mr) {
    return ((cache *)mr)->family_bytes;
}

const cumr_resource_ops cache_ops = {.name = "CachingMemoryResource",
                                     .allocate = allocate_block,
                                     .free = free_block,
                                     .trim = cache_trim,
                                     .reserved_bytes = reserved_bytes,
                                     .end = cache_end,
                                     .check_access = cache_check_awake,
                                     .measure = cache_measure,
                                     .subtract_idle = cache_subtract_idle,
                                     .sleep = &cache_sleep_ops,
                                     .is_asleep = cache_is_asleep,
                                     .retag = cache_retag,
                                     .export_range = cache_export,
                                     .import = cache_refuse_import,
                                     .record_stream = record_stream,
                                     .is_in_graph = is_in_graph,
                                     .allocate_raw = cache_allocate_raw,
                                     .release_raw = cache_release_raw,
                                     .disown_raw = cache_disown_raw,
                                     .surrender_raw = cache_surrender_raw,
                                     .holder_of_raw = cache_holder_of_raw,
                                     .find_raw = cache_find_raw,
                                     .visit_raw = cache_visit_raw};

static cumr_status open_cache(cache *self, size_t limit) {
    size_t granularity;
    unsigned abilities;
    self->lock.rank = CUMR_LOCK_CACHE;
    CUMR_TRY(cumr_mapping_granularity(self->base.context, &granularity));
    CUMR_TRY(cumr_physical_abilities(self->base.context, &abilities));
    self->page_abilities = abilities;
    self->base.is_ipc_enabled = self->page_abilities & CUMR_PHYSICAL_EXPORTABLE;
    CUMR_TRY(CUMR_DRIVER(memory_get_info, &self->free_on_device, &self->device_bytes));
    if (CACHE_SUPERBLOCK % granularity)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "the cache needs a device that maps memory in units of 2 MiB or less");
    cache_store_limit(self, limit ? limit : CUMR_NO_LIMIT);
    CUMR_TRY(cache_open_ranges(self));
    for (int i = 0; i < CUMR_RAW_RANGES; i++) {
        self->base.raw_ranges[i].start = (i ? &self->large : &self->small)->start;
        self->base.raw_ranges[i].size = (i ? &self->large : &self->small)->size;
    }
    self->blocks = calloc(self->large.size / CACHE_LARGEST_SMALL, sizeof *self->blocks);
    self->superblocks = calloc(self->small.size / CACHE_SUPERBLOCK, sizeof *self->superblocks);
    if (!self->blocks || !self->superblocks) return CUMR_NO_HOST_MEMORY();
    cache_ring_init(&self->named);
    cache_ring_init(&self->with_superblocks);
    cache_ring_init(&self->with_pending);
    self->listener.notice = cache_graph_expect;
    cumr_capture_listen(&self->listener);
    self->base.is_open = self == self->head; /* a wing is reached only through that */
    return CUMR_OK;
}

cumr_status cache_create(cumr_context *context, cache *head, size_t limit, cache **made) {
    cumr_resource *mr;
    CUMR_TRY(cumr_resource_new(sizeof(cache), &cache_ops, context, CUMR_DEVICE_ACCESSIBLE, &mr));
    cache *self = (cache *)mr;
    self->head = head ? head : self;
    self->mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    if (head) cumr_resource_watch(&head->base);
    cumr_status status = CUMR_IN_SCOPE(context, open_cache(self, limit));
    if (status == CUMR_OK) *made = self;
    else cumr_resource_release(mr);
    return status;
}

cumr_status cumr_caching_memory_resource_create(int device,
                                                const cumr_caching_memory_options *options,
                                                cumr_resource **mr) {
    CUMR_REQUIRE_RESULT(mr);
    cumr_caching_memory_options own;
    cumr_context *context;
    cache *made = NULL;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    if (own.limit) CUMR_TRY(cache_check_limit(own.limit));
    CUMR_TRY(cumr_context_get(device, &context));
    CUMR_TRY(cache_create(context, NULL, own.limit, &made));
    *mr = &made->base;
    return CUMR_OK;
}

bool cumr_resource_is_cache(const cumr_resource *mr) {
    return mr->ops == &cache_ops;
}

cumr_status cumr_cache_get_usage(cumr_resource *mr, cumr_cache_usage *usage) {
    CUMR_REQUIRE(usage);
    cumr_cache_usage own = {0};
    CUMR_TRY(cumr_write_struct("usage", &own, sizeof own, usage));
    CUMR_REQUIRE(mr);
    cumr_found caches;
    CUMR_TRY(cumr_find_all(mr, &cache_ops, &caches));
    cumr_deferred_finish();
    for (size_t i = 0; i < caches.count; i++) {
        cumr_cache_usage one;
        cache_read_usage((cache *)caches.items[i], &one);
        own.live_bytes += one.live_bytes;
        own.reserved_bytes += one.reserved_bytes;
        own.pending_bytes += one.pending_bytes;
        own.sleeping_bytes += one.sleeping_bytes;
        own.largest_free_block = cumr_max(own.largest_free_block, one.largest_free_block);
    }
    return cumr_found_drop(&caches, cumr_write_struct("usage", &own, sizeof own, usage));
}

static size_t largest_request(cache *self, size_t room) {
    cumr_cache_usage usage;
    cache_read_usage(self, &usage);
    room = cumr_min(room, cache_room(self, usage.reserved_bytes));
    cache_lock(self);
    room -= room % self->large.page_size;
    cache_unlock(self);
    return cumr_max(room, usage.largest_free_block);
}

cumr_status cumr_cache_largest_request(cumr_resource *mr, size_t room, size_t *size) {
    cumr_found caches;
    CUMR_TRY(cumr_find_all(mr, &cache_ops, &caches));
    *size = SIZE_MAX;
    for (size_t i = 0; i < caches.count; i++)
        *size = cumr_min(*size, largest_request((cache *)caches.items[i], room));
    return cumr_found_drop(&caches, CUMR_OK);
}

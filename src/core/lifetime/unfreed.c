#include "core/lifetime/unfreed.h"

#include "core/base/reserve.h"
#include "core/lifetime/release.h"
#include "core/stream/deferred.h"

/* After these, only a poll tries, as a trim and a lack of memory make one. */
enum { EAGER_TRIES = 4 };

typedef struct debt {
    struct debt *next;
    cumr_resource *adaptor; /* watched */
    cumr_request request;
} debt;

/* It belongs to the deferred list, and outlasts its block until the next try. */
typedef struct unfreed {
    cumr_deferred deferred;
    struct unfreed *next;
    cumr_resource *mr;           /* watched */
    _Atomic(cumr_block *) block; /* NULL once it is settled */
    uintptr_t ptr;
    size_t size;
    unsigned tries;
    debt *debts;
} unfreed;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unfreed *unsettled;

static cumr_block *take(unfreed *self) {
    cumr_shard *shard = cumr_ledger_lock(&self->mr->ledger, self->ptr);
    cumr_block *block = self->block;
    bool is_kept = cumr_shard_has(shard, self->ptr, block) && block->is_unfreed &&
                   cumr_block_state_of(block) == CUMR_BLOCK_KEPT;
    if (is_kept) cumr_shard_unlink(shard, block);
    cumr_shard_unlock(shard);
    return is_kept ? block : NULL;
}

/* The first failure has been returned or reported, so these are not. */
static void retry(cumr_deferred *deferred) {
    unfreed *self = (unfreed *)deferred;
    cumr_saved_error error;
    cumr_error_set_aside(&error);
    if (self->block && cumr_resource_try_ref(self->mr)) {
        cumr_block *block = take(self);
        if (block) cumr_block_free(self->mr, block);
        cumr_resource_unref(self->mr);
    }
    cumr_error_restore(&error);
    if (self->block) {
        if (++self->tries == EAGER_TRIES) deferred->host_stream = (CUstream)self; /* no stream's */
        cumr_deferred_add(deferred);
        return;
    }
    cumr_resource_unwatch(self->mr);
    free(self);
}

void cumr_unfreed_add(cumr_resource *mr, cumr_block *block) {
    CUMR_ASSERT(block->kind == CUMR_BLOCK_NATIVE && cumr_block_state_of(block) == CUMR_BLOCK_KEPT);
    if (block->is_unfreed) return;
    unfreed *self = cumr_or_reserve(malloc(sizeof *self), sizeof *self);
    if (!self) return; /* the resource's end still tries */
    *self = (unfreed){{.retry = retry, .host_stream = cumr_order_host_stream(&block->order)},
                      .mr = mr,
                      .block = block,
                      .ptr = block->ptr,
                      .size = block->capacity};
    block->is_unfreed = true;
    cumr_resource_watch(mr);
    pthread_mutex_lock(&lock);
    self->next = unsettled;
    unsettled = self;
    pthread_mutex_unlock(&lock);
    cumr_deferred_add(&self->deferred);
}

static void tell_held(cumr_resource *adaptor, cumr_request *request, bool is_held) {
    if (adaptor->ops->on.still_held) adaptor->ops->on.still_held(adaptor, request, is_held);
}

/* As in any release, every adaptor stops counting the memory before a quota admits more.
 * NOLINTNEXTLINE(misc-no-recursion): there is one debt for each adaptor of a stack */
static void pay(debt *owed) {
    if (!owed) return;
    cumr_resource *adaptor = owed->adaptor;
    bool is_alive = cumr_resource_try_ref(adaptor);
    if (is_alive) tell_held(adaptor, &owed->request, false);
    pay(owed->next);
    if (is_alive) cumr_tell_released(adaptor, adaptor->upstream, &owed->request);
    if (is_alive) cumr_resource_unref(adaptor);
    cumr_resource_unwatch(adaptor);
    free(owed);
}

CUMR_SLOW_PATH void cumr_unfreed_settle(cumr_block *block) {
    block->is_unfreed = false;
    pthread_mutex_lock(&lock);
    unfreed **link = &unsettled;
    while ((*link)->block != block) link = &(*link)->next;
    unfreed *self = *link;
    debt *debts = self->debts;
    *link = self->next;
    self->block = NULL;
    pthread_mutex_unlock(&lock);
    pay(debts);
}

static bool add_debt(cumr_resource *adaptor, cumr_request *request) {
    pthread_mutex_lock(&lock);
    unfreed *self = unsettled;
    while (self && request->ptr - self->ptr >= self->size) self = self->next;
    debt *owed = self ? malloc(sizeof *owed) : NULL;
    if (owed) {
        *owed = (debt){self->debts, adaptor, *request};
        owed->request.order = NULL;
        owed->request.held = NULL;
        owed->request.capture = CUMR_CAPTURE_NONE;
        tell_held(adaptor, request, true);
        cumr_resource_watch(adaptor);
        self->debts = owed;
    }
    pthread_mutex_unlock(&lock);
    return owed != NULL;
}

CUMR_SLOW_PATH void cumr_unfreed_owe(cumr_resource *top, const cumr_resource *end,
                                     cumr_request *request) {
    for (cumr_resource *at = top; at != end; at = cumr_resource_next(at, request->held))
        if (!at->is_router && !add_debt(at, request))
            CUMR_KEEPING_ERROR(cumr_tell_released(at, at->upstream, request));
}

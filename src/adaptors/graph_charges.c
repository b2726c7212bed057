#include "adaptors/graph_charges.h"

#include "core/ops/graph.h"
#include "core/stream/deferred.h"

#include <search.h>
#include <string.h>

typedef struct {
    uint64_t capture_id, stream, tag, is_small;
} charge_key;

typedef struct user {
    struct user *next;
    cumr_graph_charge *graph;
} user;

/* A block that graphs use. While it is live it is in the tree, and then in its first user's list.
 */
typedef struct used_block {
    uintptr_t ptr;
    struct used_block *next;
    user *users;
    const cumr_graph_charge *origin;
    size_t size;
    cumr_tag_id tag;
} used_block;

struct cumr_graph_charge {
    charge_key key;
    cumr_graph_charges *all;
    cumr_deferred destroyed;
    size_t kept_bytes, last_spent; /* the capture can reuse the first */
    used_block *released;          /* and not these */
    size_t references;             /* the graph's, and one for each block */
    bool is_gone;
};

static int by_key(const void *a, const void *b) {
    return memcmp(a, b, sizeof(charge_key));
}

static int by_address(const void *a, const void *b) {
    return memcmp(a, b, sizeof(uintptr_t));
}

/* This and the next two are under the lock. */
static void let_go(cumr_graph_charge *self) {
    CUMR_ASSERT(self->all->lock.taken && self->references);
    if (--self->references) return;
    self->all->count--;
    free(self);
}

static void drop_first_user(used_block *block) {
    user *first = block->users;
    block->users = first->next;
    let_go(first->graph);
    free(first);
}

/* Gives a released block to the first of its graphs that still exists, if one does. */
static bool pass_on(used_block *block) {
    while (block->users && block->users->graph->is_gone) drop_first_user(block);
    if (!block->users) return false;
    block->next = block->users->graph->released;
    block->users->graph->released = block;
    return true;
}

static void settle(cumr_deferred *deferred) {
    cumr_graph_charge *self = CUMR_CONTAINER_OF(deferred, cumr_graph_charge, destroyed);
    cumr_graph_charges *all = self->all;
    cumr_lock_acquire(&all->lock);
    self->is_gone = true;
    tdelete(self, &all->charges, by_key);
    if (self->kept_bytes) all->refund(all->quota, (cumr_tag_id)self->key.tag, self->kept_bytes);
    for (used_block *block; (block = self->released);) {
        self->released = block->next;
        if (pass_on(block)) continue;
        all->refund(all->quota, block->tag, block->size);
        free(block);
    }
    let_go(self);
    cumr_lock_release(&all->lock);
    cumr_resource_unref(all->quota);
}

/* It runs on a thread of the driver's, where CUDA calls are forbidden. */
static void on_graph_destroyed(void *self) {
    cumr_deferred_add(&((cumr_graph_charge *)self)->destroyed);
}

static cumr_graph_charge *add(cumr_graph_charges *all, charge_key key, CUgraph graph) {
    cumr_graph_charge *self = malloc(sizeof *self);
    if (!self) return NULL;
    *self = (cumr_graph_charge){key, all, {.retry = settle}, .references = 1};
    cumr_resource_ref(all->quota);
    all->count++;
    if (cumr_graph_call_at_end(graph, on_graph_destroyed, self) != CUMR_OK) return NULL;
    cumr_lock_acquire(&all->lock);
    void *node = tsearch(self, &all->charges, by_key);
    cumr_lock_release(&all->lock);
    return node ? self : NULL;
}

static cumr_graph_charge *find_in(cumr_graph_charges *all, const cumr_use *use, cumr_tag_id tag,
                                  bool is_small) {
    CUstreamCaptureStatus state;
    cuuint64_t id = 0;
    CUgraph graph = NULL;
    if (!use->capturing || use->lapsed || cumr_is_legacy(use->handle) ||
        cumr_driver.stream_get_capture_info(use->handle, &state, &id, &graph, NULL, NULL) !=
            CUDA_SUCCESS ||
        state != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return NULL;
    charge_key key = {id, (uintptr_t)cumr_bind_token(use->handle), tag, is_small};
    cumr_lock_acquire(&all->lock);
    cumr_graph_charge **found = tfind(&key, &all->charges, by_key), *self = found ? *found : NULL;
    cumr_lock_release(&all->lock);
    return self ? self : add(all, key, graph);
}

CUMR_SLOW_PATH cumr_graph_charge *cumr_graph_charge_find(cumr_graph_charges *all,
                                                         const cumr_order *order, cumr_tag_id tag,
                                                         bool is_small) {
    cumr_use use;
    if (!order->context || cumr_is_legacy(order->handle) ||
        (order->stream && cumr_stream_has_lapsed(order->stream)) ||
        cumr_use_begin(&use, order, CUMR_USE_CHECK_CAPTURE) != CUMR_OK)
        return NULL;
    cumr_graph_charge *self = find_in(all, &use, tag, is_small);
    cumr_use_end(&use, CUMR_OK);
    return self;
}

size_t cumr_graph_charge_spend(cumr_graph_charge *self, size_t size) {
    cumr_lock_acquire(&self->all->lock);
    size_t paid = size < self->kept_bytes ? size : self->kept_bytes;
    self->kept_bytes -= paid;
    self->last_spent = paid;
    cumr_lock_release(&self->all->lock);
    return paid;
}

size_t cumr_graph_charge_unspend(cumr_graph_charge *self, size_t size) {
    cumr_lock_acquire(&self->all->lock);
    size_t paid = size < self->last_spent ? size : self->last_spent;
    self->kept_bytes += paid;
    self->last_spent = 0;
    cumr_lock_release(&self->all->lock);
    return paid;
}

/* Under the lock. Without host memory the graph goes uncharged. */
static used_block *add_user(cumr_graph_charge *self, uintptr_t ptr) {
    used_block **found = tfind(&ptr, &self->all->blocks, by_address);
    for (const user *at = found ? (*found)->users : NULL; at; at = at->next)
        if (at->graph == self) return *found;
    user *added = malloc(sizeof *added);
    used_block *block = found ? *found : calloc(1, sizeof *block);
    if (block) block->ptr = ptr;
    if (!added || !block || !tsearch(block, &self->all->blocks, by_address)) {
        free(added);
        if (!found) free(block);
        return NULL;
    }
    *added = (user){block->users, self};
    block->users = added;
    self->references++;
    return block;
}

void cumr_graph_charge_own(cumr_graph_charge *self, uintptr_t ptr, bool is_origin) {
    cumr_lock_acquire(&self->all->lock);
    used_block *block = add_user(self, ptr);
    if (block && is_origin) block->origin = self;
    cumr_lock_release(&self->all->lock);
}

CUMR_SLOW_PATH bool cumr_graph_charges_take_over(cumr_graph_charges *all,
                                                 cumr_graph_charge *capture,
                                                 const cumr_request *request, size_t size) {
    cumr_lock_acquire(&all->lock);
    if (capture) add_user(capture, request->ptr);
    used_block **found = tfind(&request->ptr, &all->blocks, by_address);
    used_block *block = found ? *found : NULL;
    bool is_taken = false;
    if (block) {
        tdelete(block, &all->blocks, by_address);
        block->size = size;
        block->tag = request->tag;
        bool is_reusable = capture && block->origin == capture && !block->users->next;
        if (is_reusable) capture->kept_bytes += size;
        if (is_reusable) drop_first_user(block);
        is_taken = is_reusable || pass_on(block);
        if (!block->users) free(block);
    }
    cumr_lock_release(&all->lock);
    return is_taken;
}

#include "adaptors/graph_charges.h"

#include "core/deferred.h"
#include "core/graph.h"

#include <search.h>
#include <string.h>

typedef struct {
    uint64_t capture_id, stream, tag, is_small;
} charge_key;

struct cumr_graph_charge {
    charge_key key;
    cumr_graph_charges *all;
    cumr_deferred destroyed;
    size_t kept_bytes;
    size_t references; /* the graph's, and one for each block */
    bool is_gone;
};

typedef struct {
    const cumr_block *block;
    cumr_graph_charge *charge;
} ownership;

static int by_key(const void *a, const void *b) {
    return memcmp(a, b, sizeof(charge_key));
}

static int by_block(const void *first, const void *second) {
    uintptr_t a = (uintptr_t)((const ownership *)first)->block;
    uintptr_t b = (uintptr_t)((const ownership *)second)->block;
    return (a > b) - (a < b);
}

/* It ends the lock. */
static void let_go(cumr_graph_charge *self) {
    cumr_graph_charges *all = self->all;
    bool is_last = !--self->references;
    cumr_lock_release(&all->lock);
    if (!is_last) return;
    all->count--;
    free(self);
}

static void settle(cumr_deferred *deferred) {
    cumr_graph_charge *self = CUMR_CONTAINER_OF(deferred, cumr_graph_charge, destroyed);
    cumr_graph_charges *all = self->all;
    cumr_lock_acquire(&all->lock);
    size_t bytes = self->kept_bytes;
    cumr_tag_id tag = (cumr_tag_id)self->key.tag;
    self->is_gone = true;
    tdelete(self, &all->charges, by_key);
    let_go(self);
    if (bytes) all->refund(all->quota, tag, bytes);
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

cumr_graph_charge *cumr_graph_charge_find(cumr_graph_charges *all, const cumr_order *order,
                                          cumr_tag_id tag, bool is_small) {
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
    cumr_lock_release(&self->all->lock);
    return paid;
}

void cumr_graph_charge_keep(cumr_graph_charge *self, size_t size) {
    cumr_lock_acquire(&self->all->lock);
    self->kept_bytes += size;
    cumr_lock_release(&self->all->lock);
}

void cumr_graph_charge_own(cumr_graph_charge *self, const cumr_block *block) {
    ownership *entry = malloc(sizeof *entry);
    if (!entry) return;
    *entry = (ownership){block, self};
    cumr_lock_acquire(&self->all->lock);
    bool is_listed = tsearch(entry, &self->all->blocks, by_block);
    self->references += is_listed;
    cumr_lock_release(&self->all->lock);
    if (!is_listed) free(entry);
}

bool cumr_graph_charges_release(cumr_graph_charges *all, const cumr_block *block, size_t size) {
    if (!all->count) return false;
    cumr_lock_acquire(&all->lock);
    ownership **found = tfind(&(ownership){block, NULL}, &all->blocks, by_block);
    if (!found) {
        cumr_lock_release(&all->lock);
        return false;
    }
    ownership *entry = *found;
    cumr_graph_charge *self = entry->charge;
    bool is_kept = !self->is_gone;
    tdelete(entry, &all->blocks, by_block);
    self->kept_bytes += size;
    let_go(self);
    free(entry);
    return is_kept;
}

#include "core/allocation/slab.h"

#include "core/allocation/pointers.h"
#include "core/lifetime/branch.h"
#include "core/lifetime/pins.h"
#include "core/records/ranges.h"

typedef struct {
    uintptr_t ptr;
    size_t size;
    cumr_resource *visiting;

    cumr_resource *mr; /* watched */
    cumr_block *block; /* only to be compared, once its shard is unlocked */
    uintptr_t start;
    size_t capacity, layers;
    cumr_context *context;
    bool is_pointer; /* a C caller's, that has passed through adaptors above mr */
} search;

static cumr_buffer *owner_of(const cumr_block *block) {
    return cumr_block_state_of(block) == CUMR_BLOCK_OUT && !block->held ? block->owner : NULL;
}

/* A foreign block is forgotten without a free, so no pin could hold it back. */
static bool can_hold(const cumr_block *block) {
    if (block->kind == CUMR_BLOCK_FOREIGN) return block->backing && owner_of(block);
    return block->kind != CUMR_BLOCK_ROUTED && cumr_block_state_of(block) != CUMR_BLOCK_CLAIMED;
}

/* The smallest block is best, and of those the uppermost: it keeps all that are beneath it. */
static void consider(cumr_block *block, void *user) {
    search *best = user;
    if (!can_hold(block)) return;
    size_t layers = cumr_block_layers(block);
    if (best->mr && (block->capacity != best->capacity ? block->capacity > best->capacity
                                                       : layers <= best->layers))
        return;
    cumr_resource_watch(best->visiting);
    if (best->mr) cumr_resource_unwatch(best->mr); /* never the last: it is listed */
    best->mr = best->visiting;
    best->block = block;
    best->start = block->ptr;
    best->capacity = block->capacity;
    best->layers = layers;
    best->is_pointer = block->held && cumr_callers_holds(block->held)->resource != best->mr;
    best->context = block->kind == CUMR_BLOCK_ADOPTED ? block->backing->context : best->mr->context;
}

static bool search_ledger(cumr_resource *mr, void *user) {
    search *best = user;
    best->visiting = mr;
    for (int i = 0; i < CUMR_LEDGER_SHARDS; i++) {
        cumr_shard *shard = &mr->ledger.shards[i];
        cumr_lock_acquire(&shard->lock);
        cumr_shard_visit_around(shard, best->ptr, best->size, consider, best);
        cumr_shard_unlock(shard);
    }
    return false;
}

cumr_context *cumr_slab_context(uintptr_t ptr, size_t size) {
    search best = {.ptr = ptr, .size = size};
    cumr_resource_visit(search_ledger, &best);
    if (best.mr) cumr_resource_unwatch(best.mr);
    return best.context;
}

static bool search_headers(cumr_resource *mr, void *user) {
    search *found = user;
    found->start = mr->ops->find_raw && mr->is_open ? mr->ops->find_raw(mr, found->ptr) : 0;
    if (found->start) cumr_resource_watch(found->mr = mr);
    return found->start;
}

/* A C caller's pointer has to be a block, at the top of its stack, before a pin can hold back its
 * free and keep it charged there. Afterwards the search has to be made again. */
static cumr_status enter_pointer(const search *found) {
    if (!cumr_resource_try_ref(found->mr)) return CUMR_OK;
    cumr_status status = cumr_pointer_enter(found->mr, found->start);
    cumr_shard *shard = cumr_ledger_lock(&found->mr->ledger, found->start);
    const cumr_block *block = cumr_shard_find_raw(shard, found->start);
    cumr_holds *held = block ? cumr_callers_holds(block->held) : NULL;
    if (held && !(held->resource && cumr_holds_enter(held))) held = NULL; /* it is being released */
    cumr_shard_unlock(shard);
    if (held && status == CUMR_OK) status = cumr_pointer_enter(held->resource, found->start);
    if (held) cumr_holds_leave(held, 1);
    cumr_resource_unref(found->mr);
    return status;
}

static cumr_status find(search *found) {
    cumr_resource_visit(search_ledger, found);
    if (found->mr ? !found->is_pointer : !cumr_resource_visit(search_headers, found))
        return CUMR_OK;
    cumr_status status = enter_pointer(found);
    cumr_resource_unwatch(found->mr);
    found->mr = NULL;
    if (status == CUMR_OK) cumr_resource_visit(search_ledger, found);
    return status;
}

/* A pool that is given another's kept block frees it itself. */
static bool is_taken_over(const cumr_resource *mr, const search *found) {
    return mr->ops->frees_foreign && found->start == found->ptr &&
           cumr_block_state_of(found->block) == CUMR_BLOCK_KEPT;
}

/* Under the shard's lock. */
static cumr_status hold(const search *found, cumr_buffer **slab) {
    cumr_block *block = found->block;
    *slab = cumr_buffer_retain(owner_of(block));
    if (*slab) return CUMR_OK;
    cumr_buffer *pin = malloc(sizeof *pin);
    if (!pin || !cumr_slab_pin(block)) {
        free(pin);
        return CUMR_NO_HOST_MEMORY();
    }
    if (!block->was_pinned) block->was_pinned = true; /* other parts read its neighbouring bits */
    const cumr_buffer *adopted = block->kind == CUMR_BLOCK_ADOPTED ? block->backing : NULL;
    *pin = (cumr_buffer){.references = 1,
                         .tie = CUMR_TIE_PIN,
                         .access = adopted ? adopted->access : found->mr->access & CUMR_ALL_ACCESS,
                         .ptr = block->ptr,
                         .size = block->capacity,
                         .context = found->context,
                         .order = cumr_order_default(found->context),
                         .resource = found->mr,
                         .block = block};
    cumr_resource_ref(found->mr);
    *slab = pin;
    return CUMR_OK;
}

CUMR_NOT_INLINE cumr_status cumr_slab_hold(const cumr_resource *mr, uintptr_t ptr, size_t size,
                                           cumr_buffer **slab) {
    search found = {.ptr = ptr, .size = size};
    cumr_status status = CUMR_OK;
    *slab = NULL;
    CUMR_TRY(find(&found));
    if (!found.mr) return CUMR_OK;
    if (cumr_resource_try_ref(found.mr)) {
        cumr_shard *shard = cumr_ledger_lock(&found.mr->ledger, found.start);
        if (cumr_shard_has(shard, found.start, found.block) && can_hold(found.block) &&
            !is_taken_over(mr, &found))
            status = hold(&found, slab);
        cumr_shard_unlock(shard);
        cumr_resource_unref(found.mr);
    }
    cumr_resource_unwatch(found.mr);
    return status;
}

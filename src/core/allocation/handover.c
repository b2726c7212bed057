/* Blocks that change owners without a release: from_handle, adopt and detach. */
#include "core/allocation/handover.h"
#include "core/allocation/pointers.h"
#include "core/allocation/raw_release.h"
#include "core/allocation/slab.h"
#include "core/base/tag.h"
#include "core/lifetime/buffer.h"
#include "core/lifetime/front.h"
#include "core/lifetime/release.h"
#include "core/lifetime/unfreed.h"
#include "core/stream/deferred.h"
#include "core/stream/stream_tags.h"

#include <inttypes.h>
#include <stdlib.h>

void cumr_block_back_with(cumr_block *block, cumr_buffer *inner) {
    block->kind = CUMR_BLOCK_ADOPTED;
    block->ptr = inner->ptr;
    block->size = block->capacity = inner->size;
    block->backing = inner;
    block->is_counted = !cumr_buffer_root(inner);
}

cumr_status cumr_block_enter_unique(cumr_resource *mr, cumr_block *block) {
    cumr_shard *shard = cumr_ledger_lock(&mr->ledger, block->ptr);
    bool is_taken = (block->kind != CUMR_BLOCK_ROUTED && cumr_shard_find(shard, block->ptr)) ||
                    (block->held && cumr_shard_find_raw(shard, block->ptr));
    if (!is_taken) cumr_shard_link(shard, block);
    cumr_shard_unlock(shard);
    if (is_taken)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "ptr 0x%" PRIxPTR " is already a block of this resource", block->ptr);
    if (block->is_counted) cumr_live_add(CUMR_LIVE_ALLOCATIONS, 1);
    return CUMR_OK;
}

/* The resource's own block that lies beneath one, and whether nothing else uses any of it. */
typedef struct {
    cumr_resource *mr;
    cumr_block *block; /* NULL if there is none that can sleep */
    bool is_whole;
} origin;

static origin origin_of(cumr_resource *mr, cumr_block *block) {
    origin found = {mr, block, !block->was_pinned};
    while (found.block->kind != CUMR_BLOCK_NATIVE) {
        const cumr_buffer *inner = found.block->backing, *root = cumr_buffer_root(inner);
        if (!root) return (origin){0};
        found = (origin){root->resource, root->block,
                         found.is_whole && inner == root && root->references == 1 &&
                             !root->block->was_pinned};
    }
    bool is_within = block->ptr - found.block->ptr < found.block->capacity;
    return is_within && found.mr->ops->retag ? found : (origin){0};
}

static void pass_tag_down(origin beneath, cumr_tag_id tag) {
    if (beneath.block) beneath.mr->ops->retag(beneath.mr, beneath.block, tag, beneath.is_whole);
}

static cumr_status check_awake(origin beneath) {
    if (!beneath.block || !beneath.mr->ops->is_asleep(beneath.mr, beneath.block)) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, CUMR_ASLEEP_TEXT);
}

/* A graph writes to its blocks at every launch, also to those that were released. A source that
 * knows this holds them back, which it cannot do for one that a deallocate override has kept. */
static cumr_status check_no_graph(cumr_resource *mr, const cumr_block *block,
                                  const cumr_order *order) {
    if (!block->was_released) return CUMR_OK;
    const cumr_block *native = block;
    if (block->kind != CUMR_BLOCK_NATIVE) {
        const cumr_buffer *source = cumr_buffer_source(block->backing);
        if (!source) return CUMR_OK;
        mr = source->resource;
        native = source->block;
    }
    cumr_order bound = order ? cumr_order_within(order, mr->context) : block->order;
    if (!mr->ops->is_in_graph || !mr->ops->is_in_graph(mr, native, &bound)) return CUMR_OK;
    cumr_deferred_finish(); /* the graph may be gone by now */
    if (!mr->ops->is_in_graph(mr, native, &bound)) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "a graph still uses the kept block at 0x%" PRIxPTR
                     "; deallocate must pass a block that a capture has used to its base",
                     block->ptr);
}

static cumr_status check_layers(const cumr_buffer *inner) {
    const cumr_buffer *root = cumr_buffer_root(inner);
    if (!root || cumr_block_layers(root->block) < CUMR_MOST_LAYERS) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "the memory is already adopted or wrapped %d times over, which is the most",
                     CUMR_MOST_LAYERS);
}

void cumr_buffer_note_served(const cumr_buffer *buffer, const cumr_order *order) {
    const cumr_buffer *root = buffer->block ? NULL : cumr_buffer_root(buffer);
    cumr_tag_id tag = root ? cumr_tag_for(order) : CUMR_NO_TAG;
    if (tag == CUMR_NO_TAG) return;
    origin beneath = origin_of(root->resource, root->block);
    beneath.is_whole = false;
    pass_tag_down(beneath, tag);
}

/* Leaves *found NULL if the resource has no block there. */
static cumr_status reissue(cumr_resource *mr, uintptr_t ptr, size_t size, cumr_block **found) {
    cumr_shard *shard = cumr_ledger_lock(&mr->ledger, ptr);
    cumr_block *block = cumr_resource_find(mr, shard, ptr, size);
    bool is_out = block && cumr_block_state_of(block) != CUMR_BLOCK_KEPT;
    size_t capacity = block ? block->capacity : size;
    if (block && !is_out && size <= capacity) {
        cumr_block_leave_release(block);
        cumr_block_set_state(block, CUMR_BLOCK_OUT);
        block->size = size;
        block->is_freed_by_script = false;
    }
    cumr_shard_unlock(shard);
    if (is_out)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "ptr 0x%" PRIxPTR " is already out from this resource", ptr);
    if (size > capacity)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "size %zu is more than the %zu bytes of the block at 0x%" PRIxPTR, size,
                         capacity, ptr);
    if (block && block->is_unfreed) cumr_unfreed_settle(block);
    *found = block;
    return CUMR_OK;
}

/* The block takes over a reference to owner, unless this fails. */
static cumr_status enter_foreign(cumr_resource *mr, uintptr_t ptr, size_t size, cumr_buffer *owner,
                                 bool is_part, cumr_block **made) {
    CUMR_TRY(check_layers(owner));
    cumr_block *block = malloc(sizeof *block);
    if (!block) return CUMR_NO_HOST_MEMORY();
    *block = (cumr_block){.ptr = ptr,
                          .kind = CUMR_BLOCK_FOREIGN,
                          .is_counted = !cumr_buffer_root(owner),
                          .is_part = is_part,
                          .size = size,
                          .capacity = size,
                          .backing = owner};
    cumr_status status = cumr_block_enter_unique(mr, block);
    if (status != CUMR_OK) {
        free(block);
        return status;
    }
    block->order =
        owner && !is_part ? cumr_buffer_copy_order(owner) : cumr_order_default(mr->context);
    if (!block->order.context) block->order.context = mr->context;
    *made = block;
    return CUMR_OK;
}

typedef struct {
    cumr_attachment attachment;
    cumr_buffer *owner;
} owner_link;

static void drop_owner(cumr_attachment *attachment) {
    cumr_buffer_drop_after(((owner_link *)attachment)->owner, CUMR_OK);
    free(attachment);
}

/* Replaces *slab by a view of it that also has a reference to owner. */
static cumr_status add_owner(cumr_buffer **slab, cumr_buffer *owner) {
    cumr_buffer *view = malloc(sizeof *view);
    owner_link *link = malloc(sizeof *link);
    if (!view || !link) {
        free(view);
        free(link);
        return CUMR_NO_HOST_MEMORY();
    }
    *link = (owner_link){{.release = drop_owner}, cumr_buffer_retain(owner)};
    *view = (cumr_buffer){.references = 1,
                          .order = cumr_buffer_copy_order(owner),
                          .parent = *slab,
                          .attachments = &link->attachment};
    *slab = view;
    return CUMR_OK;
}

/* Unless its owner is cumr's memory already, the block stands on whichever of that is around it. */
static cumr_status enter_new(cumr_resource *mr, const cumr_buffer *buffer, cumr_buffer *owner,
                             const cumr_order *order, cumr_block **made) {
    cumr_buffer *slab = NULL;
    if (!cumr_buffer_root(owner)) CUMR_TRY(cumr_slab_hold(mr, buffer->ptr, buffer->size, &slab));
    if (!slab) {
        CUMR_TRY(enter_foreign(mr, buffer->ptr, buffer->size, owner, false, made));
        cumr_buffer_retain(owner);
        return CUMR_OK;
    }
    cumr_status status = check_awake(origin_of(slab->resource, slab->block));
    if (status == CUMR_OK) status = check_no_graph(slab->resource, slab->block, order);
    if (status == CUMR_OK && owner) status = add_owner(&slab, owner);
    if (status == CUMR_OK)
        status = enter_foreign(mr, buffer->ptr, buffer->size, slab, !owner, made);
    if (status != CUMR_OK) cumr_buffer_drop_after(slab, status);
    return status;
}

static cumr_status wrap_owning(cumr_buffer *buffer, cumr_resource *mr, cumr_buffer *owner,
                               const cumr_order *order) {
    cumr_block *block = NULL;
    CUMR_TRY(cumr_pointer_enter(mr, buffer->ptr));
    CUMR_TRY(reissue(mr, buffer->ptr, buffer->size, &block));
    origin beneath = block ? origin_of(mr, block) : (origin){0};
    if (block && (check_awake(beneath) != CUMR_OK || check_no_graph(mr, block, order) != CUMR_OK))
        return CUMR_CLEAN_UP(CUMR_ERROR_INVALID_ARGUMENT, cumr_block_keep(mr, block));
    if (block) block->was_released = false;
    bool is_reissued = block != NULL;
    if (is_reissued) buffer->parent = cumr_buffer_retain(owner);
    else CUMR_TRY(enter_new(mr, buffer, owner, order, &block));
    if (order) {
        cumr_order bound = cumr_order_within(order, mr->context);
        cumr_order_assign(&block->order, &bound);
    } else if (cumr_order_is_bare(&block->order)) {
        cumr_order_outlive(&block->order);
    }
    if (!block->metered)
        block->tag = cumr_tag_for(&block->order); /* else that is what it is charged to */
    if (!is_reissued) {
        beneath = origin_of(mr, block);
        beneath.is_whole = false;
    }
    pass_tag_down(beneath, block->tag);
    cumr_buffer_own(buffer, mr, block, false);
    return CUMR_OK;
}

static cumr_status ask_access(cumr_buffer *buffer) {
    unsigned type = 0, is_managed = 0;
    CUMR_TRY(
        CUMR_DRIVER(pointer_get_attribute, &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, buffer->ptr));
    CUMR_TRY(CUMR_DRIVER(pointer_get_attribute, &is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                         buffer->ptr));
    buffer->access = CUMR_DEVICE_ACCESSIBLE;
    if (is_managed || type == CU_MEMORYTYPE_HOST) buffer->access |= CUMR_HOST_ACCESSIBLE;
    if (is_managed) buffer->access |= CUMR_MANAGED;
    return CUMR_OK;
}

/* With no resource to say where the memory lives, its owner or else the driver is asked. */
static cumr_status locate(cumr_buffer *buffer, const cumr_buffer *owner) {
    if (owner && buffer->ptr - owner->ptr < owner->size) {
        buffer->context = owner->context;
        buffer->access = owner->access;
    } else if (buffer->ptr) {
        CUMR_TRY(cumr_context_of_pointer(buffer->ptr, &buffer->context));
        if (buffer->context) CUMR_TRY(ask_access(buffer));
        /* Pinned and managed memory is on no device, so only its block knows whose it is. */
        cumr_context *own = buffer->context && buffer->access & CUMR_HOST_ACCESSIBLE
                                ? cumr_slab_context(buffer->ptr, buffer->size)
                                : NULL;
        if (own) buffer->context = own;
    }
    return CUMR_OK;
}

static cumr_status wrap_borrowing(cumr_buffer *buffer, cumr_buffer *owner,
                                  const cumr_order *order) {
    CUMR_TRY(locate(buffer, owner));
    buffer->parent = cumr_buffer_retain(owner);
    if (order) buffer->order = cumr_order_copy(order);
    else if (owner) buffer->order = cumr_buffer_copy_order(owner);
    if (!buffer->order.context) buffer->order.context = buffer->context;
    return CUMR_OK;
}

cumr_status cumr_buffer_wrap(uintptr_t ptr, size_t size, cumr_resource *mr, cumr_buffer *owner,
                             const cumr_order *order, cumr_buffer **made) {
    CUMR_REFUSE_IF_FORKED();
    if (!ptr && size)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "ptr is null but size is %zu", size);
    if (size > CUMR_MAX_SIZE || size > UINTPTR_MAX - ptr)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "size %zu overflows the address space", size);
    cumr_buffer *buffer = cumr_buffer_new();
    if (!buffer) return CUMR_ERROR_OUT_OF_MEMORY;
    if (mr) cumr_raw_release_settle();
    buffer->ptr = ptr;
    buffer->size = size;
    cumr_status status =
        mr && ptr ? wrap_owning(buffer, mr, owner, order) : wrap_borrowing(buffer, owner, order);
    if (status != CUMR_OK) {
        cumr_buffer_discard(buffer);
        return status;
    }
    *made = buffer;
    return CUMR_OK;
}

cumr_status cumr_buffer_from_handle(void *ptr, size_t size, cumr_resource *mr, cumr_buffer *owner,
                                    cumr_cuda_stream stream, cumr_buffer **buffer) {
    CUMR_REQUIRE_RESULT(buffer);
    CUMR_REFUSE_IF_FORKED();
    cumr_entry entry = {0};
    if (mr) CUMR_TRY(cumr_resource_enter(mr, &entry));
    cumr_order order = cumr_order_of_handle(stream, mr ? entry.mr->context : NULL);
    cumr_status status = cumr_buffer_wrap((uintptr_t)ptr, size, entry.mr, owner, &order, buffer);
    if (status == CUMR_OK) (*buffer)->held = entry.holds;
    else if (mr) cumr_holds_leave(entry.holds, 1);
    return status;
}

cumr_status cumr_buffer_adopt(cumr_resource *mr, cumr_buffer *inner, cumr_buffer **made) {
    CUMR_REFUSE_IF_FORKED();
    if (inner->resource == mr || !inner->ptr) {
        *made = inner;
        return CUMR_OK;
    }
    const cumr_buffer *root = cumr_buffer_root(inner);
    if (root && root->resource == mr)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "a resource cannot adopt a slice of its own block; take the outer buffer "
                         "from an upstream resource");
    CUMR_TRY(check_layers(inner));
    cumr_buffer *buffer = cumr_buffer_new();
    cumr_block *block = calloc(1, sizeof *block);
    cumr_status status = buffer && block ? CUMR_OK : CUMR_NO_HOST_MEMORY();
    if (status == CUMR_OK) {
        cumr_block_back_with(block, inner);
        status = cumr_block_enter_unique(mr, block);
    }
    if (status != CUMR_OK) {
        free(buffer);
        free(block);
        return status;
    }
    block->order = cumr_buffer_copy_order(inner);
    if (!block->order.context) block->order.context = mr->context;
    /* A whole buffer is still the same allocation, but a part of a slab is a new one. */
    block->tag =
        inner->block && inner->block->tag ? inner->block->tag : cumr_tag_for(&block->order);
    pass_tag_down(origin_of(mr, block), block->tag);
    cumr_buffer_own(buffer, mr, block, false);
    buffer->is_order_set = inner->is_order_set;
    *made = buffer;
    return CUMR_OK;
}

cumr_status cumr_buffer_check_detach(cumr_buffer *buffer) {
    CUMR_REFUSE_IF_FORKED();
    if (!buffer->block && cumr_buffer_root(buffer))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "cannot detach a slice or view: its memory belongs to another buffer");
    if (buffer->references != 1)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "cannot detach a buffer that a slice or C still holds");
    const cumr_block *block = buffer->block;
    const cumr_buffer *root = block && block->kind != CUMR_BLOCK_NATIVE && !block->is_part
                                  ? cumr_buffer_root(block->backing)
                                  : NULL;
    if (root && root->resource == buffer->resource)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "cannot detach a buffer whose owner is a block of the same resource");
    return cumr_buffer_wait_for_users(buffer);
}

void cumr_buffer_detach(cumr_buffer *buffer) {
    cumr_block *block = buffer->block;
    if (block) {
        /* The block stays behind, so what keeps its memory alive must too. */
        while (block->kind != CUMR_BLOCK_NATIVE && !block->is_part && block->backing &&
               buffer->attachments) {
            cumr_attachment *attachment = buffer->attachments;
            buffer->attachments = attachment->next;
            cumr_buffer_attach(block->backing, attachment);
        }
        cumr_order_assign(&block->order, &buffer->order);
        cumr_block_keep(buffer->resource, block);
        buffer->block = NULL;
    }
    cumr_buffer_drop_after(buffer, CUMR_OK);
}

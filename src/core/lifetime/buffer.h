/* A buffer owns one out block, or is a view that keeps its parent alive, or merely borrows. */
#pragma once

#include "core/lifetime/resource.h"
#include "core/stream/users.h"

/* Something of a script's that must live as long as a buffer does. */
typedef struct cumr_attachment {
    struct cumr_attachment *next;
    void (*release)(struct cumr_attachment *attachment); /* on any thread */
} cumr_attachment;

typedef enum {
    CUMR_TIE_NONE,      /* it has no block, or held keeps the resource alive */
    CUMR_TIE_REFERENCE, /* to the resource */
    CUMR_TIE_PIN        /* that too, but it does not own the block: see pins.h */
} cumr_buffer_tie;

enum { CUMR_ALL_ACCESS = CUMR_DEVICE_ACCESSIBLE | CUMR_HOST_ACCESSIBLE | CUMR_MANAGED };

struct cumr_buffer {
    atomic_uint references;
    cumr_lock lock; /* for the order and the two lists, while there are several references */
    bool is_order_set;
    unsigned tie : 2; /* a cumr_buffer_tie */
    unsigned access : 3;
    uintptr_t ptr;
    size_t size;
    cumr_context *context;
    cumr_order order;
    cumr_resource *resource; /* the block's */
    cumr_block *block;
    cumr_buffer *parent;
    cumr_holds *held; /* on the resource that a C caller got it from */
    cumr_attachment *attachments;
    struct cumr_user *users; /* the streams on which its other holders let go */
};

/* A buffer of nothing, for the caller to fill in. NULL, with the error set, without host memory. */
CUMR_INTERNAL cumr_buffer *cumr_buffer_new(void);

/* Makes a new buffer the owner of an out block, with a reference to the resource unless is_held. */
void cumr_buffer_own(cumr_buffer *buffer, cumr_resource *mr, cumr_block *block, bool is_held);

/* Frees a buffer that has one reference and whose block, if any, has another owner now. */
void cumr_buffer_discard(cumr_buffer *buffer);

/* Drops a reference. order, if any, is the stream of the holder that lets go; with is_given, a
 * release that this causes is ordered on it. */
CUMR_INTERNAL cumr_status cumr_buffer_drop(cumr_buffer *buffer, const cumr_order *order,
                                           bool is_given);

/* Drops a buffer that a failed call has no use for, and returns that failure, text and all. */
CUMR_INTERNAL cumr_status cumr_buffer_drop_after(cumr_buffer *buffer, cumr_status failure);

static inline void cumr_buffer_attach(cumr_buffer *buffer, cumr_attachment *attachment) {
    cumr_lock_acquire(&buffer->lock);
    attachment->next = buffer->attachments;
    buffer->attachments = attachment;
    cumr_lock_release(&buffer->lock);
}

/* The nearest buffer, itself or above it, that owns a block; or NULL. */
static inline const cumr_buffer *cumr_buffer_root(const cumr_buffer *buffer) {
    while (buffer && !buffer->block) buffer = buffer->parent;
    return buffer;
}

/* The one at the bottom of all adaptors, whose block is a resource's own memory and has all of this
 * buffer's; or NULL. */
static inline const cumr_buffer *cumr_buffer_source(const cumr_buffer *buffer) {
    const cumr_buffer *root = cumr_buffer_root(buffer);
    while (root && root->block->kind != CUMR_BLOCK_NATIVE)
        root = cumr_buffer_root(root->block->backing);
    size_t offset = root ? buffer->ptr - root->ptr : 0;
    return root && offset <= root->size && buffer->size <= root->size - offset ? root : NULL;
}

/* The whole pages behind a buffer that is all of a block of a source with such pages; else 0. */
static inline size_t cumr_buffer_page_bytes(const cumr_buffer *buffer) {
    const cumr_buffer *source = cumr_buffer_source(buffer);
    size_t page = source && source->size == buffer->size ? source->resource->page_size : 0;
    return page ? (buffer->size + page - 1) / page * page : 0;
}

static inline size_t cumr_block_page_bytes(const cumr_block *block) {
    return block->kind == CUMR_BLOCK_NATIVE ? 0 : cumr_buffer_page_bytes(block->backing);
}

/* A release passes down through blocks by recursion, so their number is limited. */
enum { CUMR_MOST_LAYERS = 256 };

/* How many blocks lie beneath one. */
static inline size_t cumr_block_layers(const cumr_block *block) {
    size_t count = 0;
    for (; block->kind != CUMR_BLOCK_NATIVE; count++) {
        const cumr_buffer *root = cumr_buffer_root(block->backing);
        if (!root) break;
        block = root->block;
    }
    return count;
}

/* Orders an unshared buffer's stream after those on which its slices were let go. */
cumr_status cumr_buffer_wait_for_users(cumr_buffer *buffer);

CUMR_INTERNAL cumr_status cumr_buffer_check_range(const cumr_buffer *buffer, size_t offset,
                                                  size_t size);

/* The caller owns the copy. */
cumr_order cumr_buffer_copy_order(cumr_buffer *buffer);
CUMR_INTERNAL void cumr_buffer_set_order(cumr_buffer *buffer, const cumr_order *order);

/* record.c */
cumr_status cumr_block_record(cumr_resource *mr, cumr_block *block, const cumr_order *requested);
CUMR_INTERNAL cumr_status cumr_buffer_record(cumr_buffer *buffer, const cumr_order *order);

/* Orders a claimed block's stream after those recorded on it, or gives CUMR_PUT_OFF. */
cumr_status cumr_block_join_users(cumr_block *block);

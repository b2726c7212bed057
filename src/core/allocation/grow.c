#include "core/allocation/grow.h"

#include "core/allocation/handover.h"

typedef struct {
    cumr_buffer *old, *buffer;
    cumr_block *block;
} level;

typedef struct {
    level *levels; /* from the top down */
    size_t count;
    cumr_request before, after;
} growth;

cumr_status cumr_grow_find_source(cumr_buffer *buffer, cumr_buffer **own) {
    for (*own = buffer; (*own)->block->kind != CUMR_BLOCK_NATIVE; *own = (*own)->block->backing) {
        const cumr_block *block = (*own)->block;
        if (block->kind != CUMR_BLOCK_ADOPTED || !block->backing->block ||
            block->backing->size != buffer->size)
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                             "the buffer is not this resource's own memory, or is only part of a "
                             "block of it");
    }
    return CUMR_OK;
}

/* A block that a script has adopted has passed no adaptor's callbacks. */
static const cumr_adaptor_callbacks *callbacks_of(const level *at) {
    static const cumr_adaptor_callbacks none;
    return at->old->block->metered ? &at->old->resource->ops->on : &none;
}

static cumr_status admit(growth *self, level *at) {
    const cumr_adaptor_callbacks *on = callbacks_of(at);
    at->buffer = cumr_buffer_new();
    at->block = calloc(1, sizeof *at->block);
    if (!at->buffer || !at->block) return CUMR_NO_HOST_MEMORY();
    if (at->old->block->metered && at->old->block->metered != self->before.size)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the buffer is larger than was asked for, since a script has served it");
    if (on->resize) return on->resize(at->old->resource, &self->before, &self->after);
    return on->admit ? on->admit(at->old->resource, &self->after) : CUMR_OK;
}

static void withdraw(growth *self, size_t admitted) {
    for (size_t i = self->count; i-- > 0;) {
        const level *at = &self->levels[i];
        const cumr_adaptor_callbacks *on = callbacks_of(at);
        if (i < admitted && on->resize) on->resize(at->old->resource, &self->after, &self->before);
        else if (i < admitted && on->failed) on->failed(at->old->resource, &self->after);
        free(at->buffer);
        free(at->block);
    }
}

/* False if the adaptor had no host memory to count the new block. */
static bool exchange(growth *self, const level *at) {
    const cumr_adaptor_callbacks *on = callbacks_of(at);
    cumr_resource *mr = at->old->resource;
    if (on->resize) return true;
    if (on->releasing) on->releasing(mr, &self->before);
    if (on->released) on->released(mr, &self->before);
    cumr_status status = on->allocated ? on->allocated(mr, &self->after) : CUMR_OK;
    if (status != CUMR_OK)
        cumr_report(status, "a %s does not count a grown buffer: %s", mr->ops->name,
                    cumr_last_error());
    return status == CUMR_OK;
}

static cumr_buffer *stand_on(growth *self, const level *at, cumr_buffer *inner) {
    cumr_resource *mr = at->old->resource;
    cumr_block *block = at->block;
    bool is_counted = exchange(self, at) && at->old->block->metered;
    at->old->block->metered = 0;
    block->tag = at->old->block->tag;
    block->metered = is_counted ? inner->size : 0;
    block->order = cumr_order_copy(self->after.order);
    cumr_block_back_with(block, inner);
    mr->has_aliases = true;
    cumr_ledger_add(&mr->ledger, block);
    cumr_buffer_own(at->buffer, mr, block, false);
    if (at->old->held && cumr_holds_enter(at->old->held)) at->buffer->held = at->old->held;
    return at->buffer;
}

static cumr_status run(growth *self, cumr_buffer *own, cumr_grower grow, const void *user,
                       cumr_buffer **grown) {
    cumr_status status = CUMR_OK;
    size_t admitted = 0;
    while (admitted < self->count && (status = admit(self, &self->levels[admitted])) == CUMR_OK)
        admitted++;
    if (status == CUMR_OK) status = grow(own, self->after.size, user, grown);
    if (status != CUMR_OK)
        return CUMR_CLEAN_UP(status == CUMR_OVER_QUOTA ? CUMR_ERROR_REFUSED : status,
                             withdraw(self, admitted));
    if (own->held && cumr_holds_enter(own->held)) (*grown)->held = own->held;
    self->after.ptr = (*grown)->ptr;
    for (size_t i = self->count; i-- > 0;) *grown = stand_on(self, &self->levels[i], *grown);
    return CUMR_OK;
}

static cumr_status grow_claimed(cumr_buffer *buffer, size_t size, cumr_grower grow,
                                const void *user, cumr_buffer **grown) {
    growth self = {.count = cumr_block_layers(buffer->block)};
    cumr_buffer *own = buffer;
    self.levels = calloc(self.count + 1, sizeof *self.levels);
    if (!self.levels) return CUMR_NO_HOST_MEMORY();
    for (size_t i = 0; i < self.count; i++, own = own->block->backing) self.levels[i].old = own;
    size_t page = own->resource->page_size;
    cumr_order order = cumr_buffer_copy_order(buffer);
    self.before = (cumr_request){.ptr = buffer->ptr,
                                 .size = buffer->size,
                                 .tag = buffer->block->tag,
                                 .order = &order,
                                 .page_bytes = cumr_buffer_page_bytes(own)};
    self.after = (cumr_request){.size = size,
                                .tag = self.before.tag,
                                .order = &order,
                                .page_bytes = (size + page - 1) / page * page};
    cumr_status status = run(&self, own, grow, user, grown);
    cumr_order_drop(&order);
    free(self.levels);
    return status;
}

static bool exchange_parent(cumr_buffer *buffer, const cumr_buffer *expected, cumr_buffer *parent) {
    cumr_lock_acquire(&buffer->lock);
    bool is_so = buffer->parent == expected;
    if (is_so) buffer->parent = parent;
    cumr_lock_release(&buffer->lock);
    return is_so;
}

/* The buffer is its own parent while it grows, which keeps a second thread out. */
cumr_status cumr_grow_through(cumr_buffer *buffer, size_t size, cumr_grower grow, const void *user,
                              cumr_buffer **grown) {
    if (!exchange_parent(buffer, NULL, buffer))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the buffer has been grown already, or has an owner; grow the newest one");
    cumr_status status = grow_claimed(buffer, size, grow, user, grown);
    exchange_parent(buffer, buffer, status == CUMR_OK ? cumr_buffer_retain(*grown) : NULL);
    return status;
}

/* Buffers whose blocks come from elsewhere than a resource's allocate: imports and aliases. */
#include "core/allocation/allocate.h"
#include "core/allocation/trim.h"
#include "core/lifetime/buffer.h"
#include "core/stream/deferred.h"
#include "core/stream/stream_tags.h"

CUMR_SLOW_PATH static cumr_status retry(cumr_resource *mr, cumr_block *block, cumr_block_maker make,
                                        const void *argument) {
    return cumr_resource_make_room(mr) ? make(mr, block, argument) : CUMR_ERROR_OUT_OF_MEMORY;
}

cumr_status cumr_buffer_make(cumr_resource *mr, cumr_holds *held, const cumr_order *order,
                             cumr_block_maker make, const void *argument, cumr_buffer **buffer) {
    CUMR_REFUSE_IF_FORKED();
    cumr_deferred_poll(order);
    cumr_buffer *self = cumr_buffer_new();
    cumr_block *block = calloc(1, sizeof *block);
    if (block) block->tag = cumr_tag_for(order);
    cumr_status status = self && block ? make(mr, block, argument) : CUMR_NO_HOST_MEMORY();
    if (status == CUMR_ERROR_OUT_OF_MEMORY && self && block)
        status = retry(mr, block, make, argument);
    if (status != CUMR_OK) {
        free(self);
        free(block);
        return status;
    }
    block->capacity = block->size;
    block->is_counted = true;
    block->order = cumr_order_copy(order);
    cumr_live_add(CUMR_LIVE_ALLOCATIONS, 1);
    cumr_ledger_add(&mr->ledger, block);
    cumr_buffer_own(self, mr, block, held != NULL);
    self->held = held;
    *buffer = self;
    return CUMR_OK;
}

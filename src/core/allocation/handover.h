/* Blocks that change owners without a release. The caller keeps mr alive. */
#pragma once

#include "core/lifetime/buffer.h"

/* With no order, the buffer takes its kept block's, its owner's or the default stream. */
CUMR_INTERNAL cumr_status cumr_buffer_wrap(uintptr_t ptr, size_t size, cumr_resource *mr,
                                           cumr_buffer *owner, const cumr_order *order,
                                           cumr_buffer **buffer);

/* Makes inner a block of mr. It takes over the caller's reference, unless it fails. */
CUMR_INTERNAL cumr_status cumr_buffer_adopt(cumr_resource *mr, cumr_buffer *inner,
                                            cumr_buffer **buffer);

/* For what a script's allocate has returned. A mere slice has no tag of its own, yet its memory now
 * serves the caller's. */
CUMR_INTERNAL void cumr_buffer_note_served(const cumr_buffer *buffer, const cumr_order *order);

/* Ends a buffer that has passed the check, without a release; its block is then kept. */
CUMR_INTERNAL cumr_status cumr_buffer_check_detach(cumr_buffer *buffer);
CUMR_INTERNAL void cumr_buffer_detach(cumr_buffer *buffer);

/* Sets up a block to stand for inner, and adds it to the ledger unless that has the address. */
void cumr_block_back_with(cumr_block *block, cumr_buffer *inner);
cumr_status cumr_block_enter_unique(cumr_resource *mr, cumr_block *block);

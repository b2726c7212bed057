/* The steps of serving a request, which allocate.c, routed.c and shortage.c share. */
#pragma once

#include "core/allocation/handover.h"

/* allocate.c. The first is one try at one level, where an adaptor that needs no record of the
 * request has no block. The second serves a C caller's pointer from mr down. */
cumr_status cumr_serve_once(cumr_resource *mr, cumr_request *request, cumr_block *block);
cumr_status cumr_serve_pointer(cumr_resource *mr, cumr_request *request);

/* Each consumes what it is given if it fails. method names what gave the buffer. */
cumr_status cumr_serve_check_scripted(const cumr_resource *mr, const char *method,
                                      cumr_buffer *buffer, size_t size);
cumr_status cumr_serve_enter_adopted(cumr_resource *mr, cumr_block *block);

/* routed.c. As cumr_serve_once, for a router. */
cumr_status cumr_serve_routed(cumr_resource *mr, cumr_request *request, cumr_block *block);

/* shortage.c. After a try that has failed with status. injected_faults is the thread's count from
 * before it. It may succeed with a substitute from on_exhausted. */
cumr_status cumr_serve_again(cumr_resource *mr, cumr_request *request, cumr_block *block,
                             cumr_status status, uint16_t injected_faults,
                             cumr_buffer **substitute);

/* Returns the failure, once the script has heard of all that led up to it. */
cumr_status cumr_serve_give_up(cumr_resource *mr, cumr_status failure);

/* The block is made first, so that nothing can fail after the driver has been called. */
static inline cumr_block *cumr_serve_new_block(const cumr_request *request) {
    cumr_block *block = cumr_block_new();
    if (block)
        *block = (cumr_block){.held = request->held,
                              .is_counted = true,
                              .tag = request->tag,
                              .size = request->size,
                              .capacity = request->size};
    return block;
}

static inline cumr_status cumr_serve_adopt(cumr_request *request, cumr_block *block,
                                           cumr_buffer *inner) {
    block->metered = request->size;
    cumr_block_back_with(block, inner);
    request->ptr = inner->ptr;
    request->page_bytes = cumr_buffer_page_bytes(inner);
    return CUMR_OK;
}
